//! `$regex`, with the meaning that it has in CouchDB: PCRE over bytes, or over characters after `(*UTF8)`.

use std::sync::Arc;

use super::pcre::Program;
use super::regex_budget::{CostModel, MAX_STEPS, run_match_without_callouts};
use crate::error::{Error, InvalidKind, Limit, Result};

const MAX_SOURCE_BYTES: usize = 10_000;

/// A compiled regular expression. Clones are cheap.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    pub(super) source: String,
    /// A program without a cost model has no callouts.
    compiled: Arc<(Program, Option<CostModel>)>,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Pattern {
    pub(super) fn compile(source: &str) -> Result<Self> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(Error::limit_exceeded(
                Limit::InputBytes,
                "a regular expression",
                source.len(),
                MAX_SOURCE_BYTES,
            ));
        }
        let compiled = match Program::compile_with_callouts(source) {
            Ok(program) => {
                let cost_model = CostModel::new(source, &program);
                Ok((program, Some(cost_model)))
            }
            Err(cause) if cause.is_too_large() => Program::compile(source).map(|program| (program, None)),
            Err(cause) => Err(cause),
        };
        let compiled = compiled.map_err(|cause| {
            Error::invalid(
                InvalidKind::OperatorArgument,
                format!("Bad argument for operator $regex: {source:?}: {cause}"),
            )
        })?;
        Ok(Self { source: source.into(), compiled: Arc::new(compiled) })
    }

    /// Returns whether the pattern matches anywhere in `text`. Fails with [`Limit::RegexSteps`] if it cannot decide
    /// within its bounds on work and memory.
    pub(super) fn is_match(&self, text: &str) -> Result<bool> {
        let outcome = match &*self.compiled {
            (program, Some(cost_model)) => cost_model.run_match(program, text),
            (program, None) => run_match_without_callouts(program, &self.source, text),
        };
        outcome.ok_or_else(|| {
            let subject = format!("matching $regex {:?} against a string of {} bytes", self.source, text.len());
            Error::limit_exceeded(Limit::RegexSteps, subject, None, MAX_STEPS as usize)
        })
    }

    /// Returns a prefix of every string that matches, which may be empty.
    pub(crate) fn literal_start(&self) -> String {
        let Some(rest) = self.source.strip_prefix('^').filter(|rest| !rest.contains('|')) else { return String::new() };
        let mut prefix = String::new();
        let mut characters = rest.chars();
        while let Some(character) = characters.next() {
            let may_quantify_previous = match character {
                '\\' => match characters.next() {
                    Some(escaped) if escaped.is_ascii_punctuation() => {
                        prefix.push(escaped);
                        continue;
                    }
                    // `\E`, `\Q\E` and comment groups can separate a character from its quantifier.
                    escaped => matches!(escaped, Some('E' | 'Q')),
                },
                '?' | '*' | '+' | '{' | '(' => true,
                '.' | '[' | ')' | '^' | '$' => false,
                literal => {
                    prefix.push(literal);
                    continue;
                }
            };
            if may_quantify_previous {
                prefix.pop();
            }
            break;
        }
        prefix
    }
}
