//! The text index type and its entries.

use std::sync::Arc;

use super::fields::{AnalyzedDocument, TextFields};
use super::posting::encode_term_prefix;
use super::search::TextSearch;
use crate::catalog::Definition;
use crate::collation::Collator;
use crate::error::{Error, InvalidKind, Result};
use crate::index::entry::{Effect, Entry};
use crate::index::maintainer::{IndexMaintainer, IndexMaintainerFactory, SearchIndex, SearchRequest};
use crate::index::search::Search;
use crate::index::types::counter::Counter;
use crate::json::DocumentView;
use crate::keyspace::push_id;
use crate::kv::KeyRange;
use crate::selector::Predicate;

/// A larger posting is stored empty, and a query that reads it analyzes the document instead.
const MAX_POSTING_BYTES: usize = 20_000;

pub(crate) struct TextFactory;

impl IndexMaintainerFactory for TextFactory {
    fn name(&self) -> &'static str {
        "text"
    }

    fn aliases(&self) -> &'static [(&'static str, Option<(&'static str, &'static str)>)] {
        &[("inverted", None), ("term", None)]
    }

    fn build_properties(&self) -> &'static [&'static str] {
        &["analyzer"]
    }

    fn query_properties(&self) -> &'static [&'static str] {
        &["default_field", "field_types"]
    }

    fn open(&self, definition: &Definition, _: &'static Collator) -> Result<Box<dyn IndexMaintainer>> {
        Ok(Box::new(TextIndex(TextFields::parse(definition)?)))
    }

    fn is_search_type(&self) -> bool {
        true
    }

    /// `$text` takes its fields and analyzer from an index, so exactly one must apply. It need not be readable.
    fn plan_search(&self, request: &SearchRequest<'_>) -> Result<Option<Arc<dyn Search>>> {
        let has_text =
            |predicate: &Arc<Predicate>| !predicate.all_leaves(&mut |leaf| !matches!(leaf, Predicate::Text(_)));
        if !request.predicates.iter().any(has_text) {
            return Ok(None);
        }
        match request.indexes {
            [a, b, ..] if b.descriptor.is_current => {
                let reason = format!(
                    "$text could use index {} or {}; name one in use_index",
                    a.descriptor.name, b.descriptor.name
                );
                Err(Error::invalid(InvalidKind::AmbiguousTextIndex, reason))
            }
            [index, ..] if index.descriptor.is_current => index.maintainer.create_search(index, request),
            [building, ..] => Err(Error::IndexBuilding { name: building.descriptor.name.to_string() }),
            [] => {
                let reason = "$text needs a text index that covers the selector; create one";
                Err(Error::invalid(InvalidKind::NoUsableIndex, reason))
            }
        }
    }
}

struct TextIndex(TextFields);

impl IndexMaintainer for TextIndex {
    fn compute_entries(&self, document: &DocumentView<'_>, entries: &mut Vec<Entry>) -> Result<(), String> {
        let AnalyzedDocument { postings, length, .. } = self.0.analyze(document);
        if length > 0 {
            entries.push(Counter::Documents.create_entry(document.id, 1));
            entries.push(Counter::TotalLength.create_entry(document.id, length.into()));
        }
        for (term, builder) in postings {
            let mut key = encode_term_prefix(&term);
            push_id(&mut key, document.id);
            let posting = Some(builder.encode(length)).filter(|posting| posting.len() <= MAX_POSTING_BYTES);
            entries.push(Entry { key, effect: Effect::Value(posting.unwrap_or_default()) });
            entries.push(Counter::DocumentFrequency(&term).create_entry(document.id, 1));
        }
        Ok(())
    }

    fn create_search(&self, index: &SearchIndex<'_>, request: &SearchRequest<'_>) -> Result<Option<Arc<dyn Search>>> {
        Ok(Some(Arc::new(TextSearch::new(&self.0, index, request.predicates)?)))
    }

    fn counter_range(&self) -> Option<KeyRange> {
        Some(Counter::key_range())
    }

    fn analyzer_fingerprint(&self) -> String {
        self.0.analyzer.compute_fingerprint()
    }

    fn has_analyzer(&self, fingerprint: &str) -> bool {
        self.0.analyzer.has_fingerprint(fingerprint)
    }
}
