//! The `$text` predicates of one query, with their matching and BM25 scoring.
//!
//! One function scores a document from its postings, whether those were read from the index or computed from the
//! document, so the two always agree.

use std::sync::Arc;

use super::fields::TextFields;
use super::posting::Posting;
use super::syntax::{BooleanQuery, Expression, Term, parse_text_query};
use crate::error::Result;
use crate::index::access_path::PredicateSet;
use crate::index::descriptor::IndexDescriptor;
use crate::index::types::counter::Counter;
use crate::json::Fields;
use crate::selector::Predicate;

const K1: f64 = 1.2;
const B: f64 = 0.75;

/// One `$text` of the selector.
pub(super) struct Clause {
    pub(super) text: String,
    pub(super) expression: Expression,
    /// Its position among the top-level predicates, unless it is nested in one.
    pub(super) position: Option<usize>,
}

pub(super) struct TextQuery {
    pub(super) index: Arc<IndexDescriptor>,
    pub(super) fields: TextFields,
    pub(super) terms: Vec<Term>,
    pub(super) clauses: Vec<Clause>,
}

/// A document's posting for each of a query's terms, if it has the term.
pub(super) type Postings<'a> = [Option<Posting<'a>>];

/// The values of [`TextQuery::list_counters`]. A bookmark carries them, so that writes between pages do not move scores.
#[derive(Clone, Copy)]
pub(super) struct Statistics<'a>(pub(super) &'a [u64]);

impl Statistics<'_> {
    fn get(self, position: usize) -> u64 {
        self.0.get(position).copied().unwrap_or_default()
    }

    fn document_count(self) -> u64 {
        self.get(0)
    }

    fn document_frequency(self, term: usize) -> u64 {
        self.get(2 + term)
    }
}

/// The BM25 parameters that follow from the statistics.
pub(super) struct Weights {
    inverse_document_frequencies: Vec<f64>,
    average_length: f64,
}

impl TextQuery {
    pub(super) fn parse(
        fields: &TextFields,
        index: &Arc<IndexDescriptor>,
        predicates: &[Arc<Predicate>],
    ) -> Result<Self> {
        let (mut terms, mut clauses) = (Vec::new(), Vec::new());
        for (position, predicate) in predicates.iter().enumerate() {
            let position = matches!(**predicate, Predicate::Text(_)).then_some(position);
            for leaf in predicate.list_leaves() {
                if let Predicate::Text(text) = leaf {
                    let expression = parse_text_query(text, fields, &mut terms)?;
                    clauses.push(Clause { text: text.clone(), expression, position });
                }
            }
        }
        Ok(Self { index: index.clone(), fields: fields.clone(), terms, clauses })
    }

    /// Returns the counter behind each statistic. A prefix has none.
    pub(super) fn list_counters(&self) -> Vec<Option<Counter<'_>>> {
        let frequencies = self.terms.iter().map(|term| match term {
            Term::Exact(term) => Some(Counter::DocumentFrequency(term)),
            Term::Prefix { .. } => None,
        });
        [Some(Counter::Documents), Some(Counter::TotalLength)].into_iter().chain(frequencies).collect()
    }

    /// Returns the top-level predicates that hold for every document that [`score_document`](Self::score_document) accepts.
    pub(super) fn satisfied_predicates(&self) -> PredicateSet {
        self.clauses.iter().filter_map(|clause| clause.position).collect()
    }

    pub(super) fn compute_weights(&self, statistics: Statistics<'_>) -> Weights {
        let document_count = statistics.document_count().max(1) as f64;
        let compute_idf = |term| {
            let frequency = statistics.document_frequency(term) as f64;
            (1.0 + ((document_count - frequency).max(0.0) + 0.5) / (frequency + 0.5)).ln()
        };
        Weights {
            inverse_document_frequencies: (0..self.terms.len()).map(compute_idf).collect(),
            average_length: (statistics.get(1) as f64 / document_count).max(1.0),
        }
    }

    /// Returns the sum of the scores of all clauses, or `None` if a top-level clause does not match.
    pub(super) fn score_postings(&self, postings: &Postings<'_>, weights: &Weights) -> Option<f64> {
        let score =
            |clause: &Clause| weights.score(&clause.expression, postings).or(clause.position.is_none().then_some(0.0));
        self.clauses.iter().map(score).sum()
    }

    pub(super) fn score_document(&self, document: &dyn Fields, weights: &Weights) -> Option<f64> {
        self.with_postings(document, |postings| self.score_postings(postings, weights))
    }

    /// Analyzes `document` and passes its postings to `consume`.
    pub(super) fn with_postings<T>(&self, document: &dyn Fields, consume: impl FnOnce(&Postings<'_>) -> T) -> T {
        let analyzed = self.fields.analyze(document);
        let encode_posting = |term: &Term| match term {
            Term::Exact(term) => analyzed.postings.get(term).map(|builder| builder.encode(analyzed.length)),
            Term::Prefix { prefix, field_number } => {
                let candidates =
                    analyzed.postings.range(prefix.clone()..).take_while(|(term, _)| term.starts_with(prefix));
                let mut postings = candidates.map(|(_, builder)| builder.encode(analyzed.length));
                postings.find(|posting| Posting(posting).may_be_in_field(*field_number))
            }
        };
        let encoded: Vec<_> = self.terms.iter().map(encode_posting).collect();
        consume(&encoded.iter().map(|posting| posting.as_deref().map(Posting)).collect::<Vec<_>>())
    }

    /// Returns the expected number of postings of `term`.
    pub(super) fn estimate_frequency(&self, term: usize, statistics: Statistics<'_>) -> u64 {
        match self.terms[term] {
            Term::Exact(_) => statistics.document_frequency(term),
            Term::Prefix { .. } => statistics.document_count() / 10,
        }
    }

    /// Returns the rarest set of terms of which every match contains one, or `None` if a match may contain no term.
    pub(super) fn choose_driving_terms(&self, statistics: Statistics<'_>) -> Option<Vec<usize>> {
        let required = self.clauses.iter().filter(|clause| clause.position.is_some());
        self.choose_rarest(required.map(|clause| &clause.expression).collect(), statistics)
    }

    fn choose_rarest(&self, required: Vec<&Expression>, statistics: Statistics<'_>) -> Option<Vec<usize>> {
        let frequency = |term: &usize| self.estimate_frequency(*term, statistics);
        let term_sets = required.into_iter().filter_map(|expression| match expression {
            Expression::MatchNone => Some(Vec::new()),
            Expression::Prefix(term) => Some(vec![*term]),
            Expression::Phrase { terms, .. } => terms.iter().copied().min_by_key(frequency).map(|term| vec![term]),
            Expression::Boolean(BooleanQuery { must, should, .. }) if must.is_empty() && !should.is_empty() => {
                let sets = should.iter().map(|operand| self.choose_rarest(vec![operand], statistics));
                sets.collect::<Option<Vec<_>>>().map(|sets| sets.concat())
            }
            Expression::Boolean(query) => self.choose_rarest(query.must.iter().collect(), statistics),
        });
        term_sets.min_by_key(|terms| terms.iter().map(frequency).fold(0, u64::saturating_add))
    }
}

impl Weights {
    /// Returns `None` if the document does not match `expression`.
    pub(super) fn score(&self, expression: &Expression, postings: &Postings<'_>) -> Option<f64> {
        match expression {
            Expression::MatchNone => None,
            // The terms with a prefix have no common frequency, so a prefix has a constant score.
            Expression::Prefix(term) => postings[*term].map(|_| 1.0),
            Expression::Phrase { terms, field_number } => {
                let frequency = count_phrases(terms, *field_number, postings)? as f64;
                let idf: f64 = terms.iter().map(|term| self.inverse_document_frequencies[*term]).sum();
                let relative_length = f64::from(postings[terms[0]]?.document_length()) / self.average_length;
                (frequency > 0.0)
                    .then(|| idf * frequency * (K1 + 1.0) / (frequency + K1 * (1.0 - B + B * relative_length)))
            }
            Expression::Boolean(BooleanQuery { must, should, must_not }) => {
                let required: f64 = must.iter().map(|operand| self.score(operand, postings)).sum::<Option<_>>()?;
                let optional = should.iter().filter_map(|operand| self.score(operand, postings)).reduce(|a, b| a + b);
                let is_excluded = must_not.iter().any(|operand| self.score(operand, postings).is_some());
                let is_match = !is_excluded && (optional.is_some() || should.is_empty() || !must.is_empty());
                is_match.then(|| required + optional.unwrap_or(0.0))
            }
        }
    }
}

/// Counts the positions at which `terms` occur consecutively. Returns `None` if the document lacks one of them.
fn count_phrases(terms: &[usize], field_number: Option<u32>, postings: &Postings<'_>) -> Option<usize> {
    let starts = postings[terms[0]]?.positions(field_number);
    if terms.len() == 1 {
        return Some(starts.count());
    }
    let mut starts: Vec<u64> = starts.collect();
    for (offset, term) in (1..).zip(&terms[1..]) {
        let mut positions = postings[*term]?.positions(None).peekable();
        starts.retain(|start| {
            let expected = start.saturating_add(offset);
            while positions.next_if(|position| *position < expected).is_some() {}
            positions.peek() == Some(&expected)
        });
    }
    Some(starts.len())
}
