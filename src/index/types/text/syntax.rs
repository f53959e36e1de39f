//! The syntax of `$text`: words, "phrases", prefixes*, `field:`, `AND`, `OR`, `NOT`, `+`, `-` and parentheses.
//!
//! Adjacent words are alternatives, and a document with more of them ranks higher. `AND` has higher precedence.

use super::analyzer::Analyzer;
use super::fields::{TextFields, parse_field_path};
use super::posting::compute_field_number;
use crate::error::{Error, InvalidKind, Limit, Result};
use crate::keyspace::MAX_SORT_KEY_BYTES;

const MAX_TERMS: usize = 256;
const MAX_NESTING_DEPTH: usize = 32;
const OPERATOR_WORDS: [&str; 5] = ["AND", "OR", "NOT", "&&", "||"];

/// A lookup in the index.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Term {
    Exact(String),
    Prefix { prefix: String, field_number: Option<u32> },
}

/// Refers to [`Term`]s by their position in the query's list.
#[derive(Debug)]
pub(super) enum Expression {
    /// One or more consecutive terms, in one field or in any.
    Phrase {
        terms: Vec<usize>,
        field_number: Option<u32>,
    },
    Prefix(usize),
    Boolean(BooleanQuery),
    MatchNone,
}

/// If `must` is empty, one of `should` must match, unless that is empty too.
#[derive(Debug, Default)]
pub(super) struct BooleanQuery {
    pub(super) must: Vec<Expression>,
    pub(super) should: Vec<Expression>,
    pub(super) must_not: Vec<Expression>,
}

impl BooleanQuery {
    fn simplify(mut self) -> Option<Expression> {
        match (self.must.len() + self.should.len(), self.must_not.len()) {
            (0, 0) => None,
            (1, 0) => self.must.pop().or(self.should.pop()),
            _ => Some(Expression::Boolean(self)),
        }
    }
}

enum Modifier {
    None,
    Required,
    Excluded,
}

/// Parses `query`, and appends to `terms` those that it does not contain yet.
pub(super) fn parse_text_query(query: &str, fields: &TextFields, terms: &mut Vec<Term>) -> Result<Expression> {
    let mut parser = Parser { query, rest: query, fields, terms, depth: 0 };
    let expression = parser.parse_disjunction(None)?;
    if parser.rest.is_empty() { Ok(expression) } else { Err(parser.syntax_error("this bracket was never opened")) }
}

/// Each `field` parameter is the number of the field that an enclosing `field:` has named.
struct Parser<'a> {
    query: &'a str,
    rest: &'a str,
    fields: &'a TextFields,
    terms: &'a mut Vec<Term>,
    depth: usize,
}

fn is_word_boundary(character: char) -> bool {
    character.is_whitespace() || matches!(character, '(' | ')' | '"')
}

impl Parser<'_> {
    fn syntax_error(&self, problem: &str) -> Error {
        let column = self.query[..self.query.len() - self.rest.len()].chars().count() + 1;
        let reason = format!("Bad argument for operator $text: at character {column}, {problem}");
        Error::invalid(InvalidKind::OperatorArgument, reason)
    }

    fn consume_symbol(&mut self, symbol: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn consume_keyword(&mut self, keywords: &[&str]) -> bool {
        self.rest = self.rest.trim_start();
        let (word, rest) = self.rest.split_at(self.rest.find(is_word_boundary).unwrap_or(self.rest.len()));
        keywords.contains(&word).then(|| self.rest = rest).is_some()
    }

    /// A backslash escapes the next character.
    fn consume_until(&mut self, is_delimiter: impl Fn(char) -> bool) -> String {
        let mut text = String::new();
        let mut characters = self.rest.chars();
        while let Some(character) = characters.next().filter(|&character| !is_delimiter(character)) {
            text.extend(if character == '\\' { characters.next() } else { Some(character) });
            self.rest = characters.as_str();
        }
        text
    }

    fn is_at_group_end(&mut self) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.is_empty() || self.rest.starts_with(')')
    }

    fn parse_disjunction(&mut self, field: Option<u32>) -> Result<Expression> {
        let mut disjunction = BooleanQuery::default();
        let mut follows_or = false;
        while follows_or || !self.is_at_group_end() {
            let mut operands = vec![self.parse_modified_operand(field)?];
            while self.consume_keyword(&["AND", "&&"]) {
                operands.push(self.parse_modified_operand(field)?);
            }
            let precedes_or = self.consume_keyword(&["OR", "||"]);
            let has_no_operator = operands.len() == 1 && !follows_or && !precedes_or;
            follows_or = precedes_or;
            let mut conjunction = BooleanQuery::default();
            // An operand without terms, such as punctuation, has no expression.
            for (modifier, expression) in operands {
                let clauses = match modifier {
                    Modifier::None if has_no_operator => &mut disjunction.should,
                    Modifier::Required if has_no_operator => &mut disjunction.must,
                    Modifier::Excluded if has_no_operator => &mut disjunction.must_not,
                    Modifier::Excluded => &mut conjunction.must_not,
                    Modifier::None | Modifier::Required => &mut conjunction.must,
                };
                clauses.extend(expression);
            }
            disjunction.should.extend(conjunction.simplify());
        }
        Ok(disjunction.simplify().unwrap_or(Expression::MatchNone))
    }

    fn parse_modified_operand(&mut self, field: Option<u32>) -> Result<(Modifier, Option<Expression>)> {
        self.rest = self.rest.trim_start();
        let precedes_operand = self.rest.chars().nth(1).is_some_and(|next| !next.is_whitespace() && next != ')');
        let modifier = if self.consume_keyword(&["NOT"]) || (precedes_operand && self.consume_symbol('-')) {
            Modifier::Excluded
        } else if precedes_operand && self.consume_symbol('+') {
            Modifier::Required
        } else {
            Modifier::None
        };
        Ok((modifier, self.parse_operand(field, true)?))
    }

    fn parse_operand(&mut self, field: Option<u32>, allows_field_name: bool) -> Result<Option<Expression>> {
        if self.is_at_group_end() || self.consume_keyword(&OPERATOR_WORDS) {
            return Err(self.syntax_error("a word is missing"));
        }
        if self.consume_symbol('(') {
            return self.parse_group(field).map(Some);
        }
        if self.consume_symbol('"') {
            let phrase = self.consume_until(|character| character == '"');
            if !self.consume_symbol('"') {
                return Err(self.syntax_error("a closing quote is missing"));
            }
            return self.create_phrase(&phrase, field);
        }
        let mut word =
            self.consume_until(|next| is_word_boundary(next) || next == '*' || (next == ':' && allows_field_name));
        if let Some(rest) = self.rest.strip_prefix(':') {
            if rest.starts_with(|next: char| !next.is_whitespace() && next != ')') {
                let field = self.resolve_field(&word)?;
                self.rest = rest;
                return self.parse_operand(Some(field), false);
            }
            self.rest = rest;
        } else if let Some(rest) = self.rest.strip_prefix('*') {
            self.rest = rest;
            if word.is_empty() || rest.starts_with(|next| !is_word_boundary(next)) {
                return Err(self.syntax_error("a * can only end a word"));
            }
            return self.create_prefix(&word, field);
        } else if self.fields.analyzer == Analyzer::Keyword {
            self.extend_keyword_term(&mut word);
        }
        self.create_phrase(&word, field)
    }

    fn parse_group(&mut self, field: Option<u32>) -> Result<Expression> {
        self.depth += 1;
        if self.depth > MAX_NESTING_DEPTH {
            return Err(Error::limit_exceeded(Limit::NestingDepth, "the nesting of $text", None, MAX_NESTING_DEPTH));
        }
        let expression = self.parse_disjunction(field)?;
        self.depth -= 1;
        if self.consume_symbol(')') { Ok(expression) } else { Err(self.syntax_error("a closing bracket is missing")) }
    }

    /// A term of the keyword analyzer may contain spaces, so adjacent plain words form one term.
    fn extend_keyword_term(&mut self, term: &mut String) {
        while let Some(next) = self.rest.strip_prefix(' ').and_then(|rest| rest.split([' ', ')']).next()) {
            let is_operator = next.is_empty() || OPERATOR_WORDS.contains(&next) || next.starts_with(['+', '-']);
            if is_operator || next.contains(['(', '"', ':', '*', '\\']) {
                return;
            }
            term.push_str(&self.rest[..=next.len()]);
            self.rest = &self.rest[next.len() + 1..];
        }
    }

    fn resolve_field(&self, name: &str) -> Result<u32> {
        let path = parse_field_path(name).ok().filter(|path| self.fields.is_indexed(path));
        let unknown =
            || self.syntax_error(&format!("the text index has no field {name:?}; quote a word that has a colon"));
        path.map(|path| compute_field_number(&path)).ok_or_else(unknown)
    }

    fn create_phrase(&mut self, text: &str, field_number: Option<u32>) -> Result<Option<Expression>> {
        if field_number.is_none() && !self.fields.has_default_field {
            return Ok(Some(Expression::MatchNone));
        }
        let terms = self.fields.analyzer.tokenize(text);
        if terms.len() > MAX_TERMS {
            return Err(Error::limit_exceeded(Limit::Terms, "a phrase in $text", terms.len(), MAX_TERMS));
        }
        let terms = terms.into_iter().map(|term| self.intern_term(Term::Exact(term))).collect::<Result<Vec<_>>>()?;
        Ok((!terms.is_empty()).then_some(Expression::Phrase { terms, field_number }))
    }

    fn create_prefix(&mut self, text: &str, field_number: Option<u32>) -> Result<Option<Expression>> {
        match &self.fields.analyzer.tokenize_prefix(text)[..] {
            _ if field_number.is_none() && !self.fields.has_default_field => Ok(Some(Expression::MatchNone)),
            [prefix] if prefix.len() > MAX_SORT_KEY_BYTES => {
                Err(Error::limit_exceeded(Limit::InputBytes, "a prefix in $text", prefix.len(), MAX_SORT_KEY_BYTES))
            }
            [prefix] => {
                Ok(Some(Expression::Prefix(self.intern_term(Term::Prefix { prefix: prefix.clone(), field_number })?)))
            }
            _ if !text.is_ascii() => self.create_phrase(text, field_number),
            _ => Err(self.syntax_error("a prefix must be the start of one word")),
        }
    }

    /// Returns the position of `term` in the query's list, adding it if necessary.
    fn intern_term(&mut self, term: Term) -> Result<usize> {
        if let Some(position) = self.terms.iter().position(|known| *known == term) {
            return Ok(position);
        }
        if self.terms.len() == MAX_TERMS {
            return Err(Error::limit_exceeded(Limit::Terms, "$text", None, MAX_TERMS));
        }
        self.terms.push(term);
        Ok(self.terms.len() - 1)
    }
}
