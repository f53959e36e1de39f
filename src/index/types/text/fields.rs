//! The settings of a text index, and the analysis of a document under them.

use std::collections::BTreeMap;

use super::analyzer::Analyzer;
use super::posting::{PostingBuilder, compute_field_number};
use crate::catalog::Definition;
use crate::error::Result;
use crate::index::properties::parse_property;
use crate::json::{Fields, Json, Kind, MAX_DEPTH, Path};

#[derive(Clone)]
pub(super) struct TextFields {
    /// Empty for all fields. Every element of an array on the path is indexed.
    paths: Vec<Path>,
    pub(super) analyzer: Analyzer,
    /// Whether a query term without `field:` matches in any field.
    pub(super) has_default_field: bool,
}

/// The terms of one document.
#[derive(Default)]
pub(super) struct AnalyzedDocument {
    pub(super) postings: BTreeMap<String, PostingBuilder>,
    /// The number of tokens.
    pub(super) length: u32,
    pub(super) next_position: u32,
}

/// Parses a field name. `[]` is redundant, because arrays are always traversed.
pub(super) fn parse_field_path(field: &str) -> Result<Path> {
    Path::parse(field).map(|Path(segments)| Path(segments.into_iter().filter(|segment| segment != "[]").collect()))
}

impl TextFields {
    pub(super) fn parse(definition: &Definition) -> Result<Self> {
        let analyzers = "standard, keyword, cjk or a language such as english";
        Ok(Self {
            paths: definition.fields.iter().map(|key| parse_field_path(&key.field)).collect::<Result<_>>()?,
            analyzer: parse_property(definition, "analyzer", analyzers, |_| true)?.unwrap_or_default(),
            has_default_field: parse_property(definition, "default_field", "true or false", |_| true)?.unwrap_or(true),
        })
    }

    pub(super) fn is_indexed(&self, path: &Path) -> bool {
        match &self.paths[..] {
            [] => !path.is_id() && !path.is_field("_rev"),
            paths => paths.iter().any(|indexed| path.strip_prefix(indexed).is_some()),
        }
    }

    pub(super) fn analyze(&self, document: &dyn Fields) -> AnalyzedDocument {
        let (mut analyzed, mut path) = (AnalyzedDocument::default(), Path::default());
        if let Some(body) = document.field(&path).found() {
            self.analyze_value(body, &mut path, 0, &mut analyzed);
        }
        analyzed
    }

    fn analyze_value(&self, value: Json<'_>, path: &mut Path, depth: usize, analyzed: &mut AnalyzedDocument) {
        match value.kind() {
            _ if depth > MAX_DEPTH => {}
            Kind::Null => {}
            Kind::Array => value.elements().for_each(|element| self.analyze_value(element, path, depth + 1, analyzed)),
            Kind::Object => {
                for (name, member) in value.members() {
                    path.0.push(name.as_str().unwrap_or_default().into());
                    if self.is_indexed(path) || self.paths.iter().any(|indexed| indexed.strip_prefix(path).is_some()) {
                        self.analyze_value(member, path, depth + 1, analyzed);
                    }
                    path.0.pop();
                }
            }
            _ if !self.is_indexed(path) => {}
            _ => {
                let field_number = compute_field_number(path);
                for term in self.analyzer.tokenize(&value.as_str().unwrap_or_else(|| String::from_utf8_lossy(value.0)))
                {
                    analyzed.postings.entry(term).or_default().add_occurrence(field_number, analyzed.next_position);
                    analyzed.next_position += 1;
                    analyzed.length += 1;
                }
                // The gap prevents a phrase from spanning two values.
                analyzed.next_position += 1;
            }
        }
    }
}
