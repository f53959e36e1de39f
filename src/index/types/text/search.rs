//! `$text` as the planner and the executor see it.

use std::sync::Arc;

use super::fields::TextFields;
use super::query::{Statistics, TextQuery};
use super::source::TextSource;
use super::statistics::TextStatisticsCollector;
use crate::error::Result;
use crate::index::access_path::{AccessPath, KeyOrder};
use crate::index::maintainer::SearchIndex;
use crate::index::search::{Search, StatisticsCollector};
use crate::json::Fields;
use crate::selector::{Predicate, TextMatcher};

const SCORE_FIELD: &str = "_score";

pub(super) struct TextSearch {
    query: Arc<TextQuery>,
    is_index_readable: bool,
}

impl TextSearch {
    pub(super) fn new(fields: &TextFields, index: &SearchIndex<'_>, predicates: &[Arc<Predicate>]) -> Result<Self> {
        Ok(Self {
            query: TextQuery::parse(fields, index.descriptor, predicates)?.into(),
            is_index_readable: index.is_readable,
        })
    }
}

impl Search for TextSearch {
    fn field(&self) -> &'static str {
        SCORE_FIELD
    }

    fn compute_value(&self, document: &dyn Fields, statistics: &[u64]) -> f64 {
        self.query.score_document(document, &self.query.compute_weights(Statistics(statistics))).unwrap_or(0.0)
    }

    fn compute_rank(&self, document: &dyn Fields, statistics: &[u64]) -> f64 {
        -self.compute_value(document, statistics)
    }

    fn create_access_path(&self) -> Option<AccessPath> {
        // Whether driving terms exist depends only on the structure of the query.
        self.query.choose_driving_terms(Statistics(&[])).filter(|_| self.is_index_readable)?;
        let source = Arc::new(TextSource(self.query.clone()));
        Some(AccessPath::computed(source, KeyOrder::Rank(SCORE_FIELD), self.query.satisfied_predicates()))
    }

    fn text_matcher(&self) -> Option<&dyn TextMatcher> {
        Some(self)
    }

    fn statistics_len(&self) -> usize {
        self.query.list_counters().len()
    }

    fn create_statistics_collector(&self, is_exact: bool) -> Option<Box<dyn StatisticsCollector>> {
        Some(Box::new(TextStatisticsCollector::new(self.query.clone(), is_exact, self.is_index_readable)))
    }
}

impl TextMatcher for TextSearch {
    fn matches_text(&self, text: &str, document: &dyn Fields) -> bool {
        let Some(clause) = self.query.clauses.iter().find(|clause| clause.text == text) else { return false };
        let weights = self.query.compute_weights(Statistics(&[]));
        self.query.with_postings(document, |postings| weights.score(&clause.expression, postings)).is_some()
    }
}
