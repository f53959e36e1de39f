//! The description of one generation of an index, which index types and query plans refer to.

use uuid::Uuid;

use crate::catalog::{Definition, GenerationRecord, IndexName, IndexState};
use crate::collation::Collator;
use crate::error::{Error, Result};
use crate::json::DocumentView;
use crate::keyspace::GenerationKeys;
use crate::selector::{Matcher, Predicate};

pub(crate) struct IndexDescriptor {
    pub(crate) name: IndexName,
    pub(crate) uuid: Uuid,
    pub(crate) index_number: u64,
    pub(crate) record: GenerationRecord,
    pub(crate) definition: Definition,
    pub(crate) keys: GenerationKeys,
    /// Whether this is the index's current generation rather than the one that is building.
    pub(crate) is_current: bool,
    /// Whether writers only record pending updates, which a worker applies.
    pub(crate) is_deferred: bool,
    /// The parsed filter of a partial index.
    pub(crate) filter: Option<Predicate>,
    /// The generation's own collator, or a substitute if this program lacks it.
    pub(crate) collator: &'static Collator,
    /// Equal for generations with the same keys, so that a bookmark survives a rebuild.
    pub(crate) fingerprint: u32,
}

impl IndexDescriptor {
    pub(crate) fn state(&self) -> IndexState {
        self.record.state
    }

    /// Whether `other` describes the same physical generation. Numbers alone repeat in a recreated collection.
    pub(crate) fn is_same_generation(&self, other: &Self) -> bool {
        self.uuid == other.uuid && self.record.number == other.record.number
    }

    pub(crate) fn matches_filter(&self, document: &DocumentView<'_>) -> Result<bool> {
        let matches = |filter| Matcher::new(self.collator).matches(filter, document);
        self.filter.as_ref().map_or(Ok(true), matches).map_err(|error| self.reject(document.id, error.to_string()))
    }

    /// Returns the error for a document that this index cannot store.
    pub(crate) fn reject(&self, id: &str, reason: String) -> Error {
        Error::Unindexable { index: self.name.to_string(), id: id.into(), reason }
    }
}
