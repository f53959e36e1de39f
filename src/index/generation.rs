//! One generation of an index, opened: its descriptor with its maintainer.

use std::ops::Deref;
use std::sync::Arc;

use super::access_path::{AccessPath, AccessRequest, Unusable};
use super::context::Context;
use super::descriptor::IndexDescriptor;
use super::entry::Entry;
use super::maintainer::{DocumentStateStore, IndexMaintainer, IndexMaintainerFactory};
use super::normalize::{find_factory, parse_filter};
use super::properties::is_deferred;
use crate::catalog::{GenerationRecord, IndexRecord, IndexState, encode_key_layout};
use crate::collation::Collator;
use crate::error::Result;
use crate::json::DocumentView;
use crate::keyspace::CollectionKeys;
use crate::kv::MAX_KEY;

/// The limit on one document's entries in one index. It leaves room in a transaction to remove as much again.
const MAX_ENTRY_BYTES: usize = 4_000_000;
/// No document up to this size can exceed a limit on its entries.
const SMALL_DOCUMENT_BYTES: usize = 1000;

pub(crate) struct Generation {
    pub(crate) descriptor: Arc<IndexDescriptor>,
    pub(crate) factory: &'static dyn IndexMaintainerFactory,
    pub(crate) maintainer: Box<dyn IndexMaintainer>,
    /// Shared by the generations of one type in one schema.
    pub(crate) state_store: Option<Arc<dyn DocumentStateStore>>,
    /// The collator or analyzer that its keys require and that this program lacks.
    pub(crate) missing_dependency: Option<String>,
    pub(crate) has_forward_index: bool,
}

impl Deref for Generation {
    type Target = IndexDescriptor;

    fn deref(&self) -> &IndexDescriptor {
        &self.descriptor
    }
}

impl Generation {
    /// `siblings` are the generations of the same schema that are already open.
    pub(super) fn open(
        index: &IndexRecord,
        record: &GenerationRecord,
        keys: &CollectionKeys,
        siblings: &[Arc<Self>],
    ) -> Result<Self> {
        let definition = index.get_version(record.version)?.definition.clone();
        let factory = find_factory(&definition.kind)?;
        let own_collator = Collator::find_by_id(&record.collator);
        let collator = own_collator.or(Collator::find(record.collator.name)).unwrap_or(Collator::built_in());
        let maintainer = factory.open(&definition, collator)?;
        let state_store = match siblings.iter().find(|sibling| sibling.factory.name() == factory.name()) {
            Some(sibling) => sibling.state_store.clone(),
            None => factory.create_state_store(),
        };
        let mut key_layout = encode_key_layout(&index.name, &definition);
        if state_store.is_some() {
            // The state is reassigned if the index is dropped and created again, and the keys change with it.
            key_layout.extend(index.uuid.as_bytes());
        }
        let descriptor = IndexDescriptor {
            name: index.name.clone(),
            uuid: index.uuid,
            index_number: index.number,
            record: record.clone(),
            keys: keys.generation(record.number),
            is_current: index.current.as_ref() == Some(record),
            is_deferred: is_deferred(&definition),
            filter: definition.filter.as_deref().map(parse_filter).transpose()?,
            collator,
            fingerprint: xxhash_rust::xxh3::xxh3_64(&key_layout) as u32,
            definition,
        };
        let mut generation = Self {
            has_forward_index: descriptor.is_deferred || maintainer.counter_range().is_some(),
            descriptor: descriptor.into(),
            factory,
            maintainer,
            state_store,
            missing_dependency: None,
        };
        if own_collator.is_none() && generation.uses_collator() {
            generation.missing_dependency = Some(format!("collator {}", record.collator));
        } else if !generation.maintainer.has_analyzer(&record.analyzer) {
            generation.missing_dependency = Some(format!("analyzer {}", record.analyzer));
        }
        Ok(generation)
    }

    pub(crate) fn uses_collator(&self) -> bool {
        !self.factory.is_search_type() || self.filter.is_some()
    }

    /// Whether every write must update it.
    pub(crate) fn is_maintained(&self) -> bool {
        self.state() != IndexState::Disabled
    }

    /// Whether it is the current generation, and a changed collator or analyzer has disabled it.
    pub(crate) fn awaits_rebuild(&self) -> bool {
        self.is_current && !self.is_maintained()
    }

    /// Whether this program can neither maintain nor build it, so that it must be disabled before a write.
    pub(crate) fn is_incompatible(&self) -> bool {
        self.missing_dependency.is_some() && !self.awaits_rebuild()
    }

    pub(crate) fn create_access_path(&self, request: &AccessRequest<'_>) -> Result<AccessPath, Unusable> {
        self.maintainer.create_access_path(&self.descriptor, request)
    }

    /// Loads the model that [`compute_entries`](Self::compute_entries) requires, if the index type has one.
    pub(crate) async fn load_model(&self, cx: Context<'_>) -> Result<()> {
        match self.maintainer.as_trainable().filter(|trainable| !trainable.has_model()) {
            Some(trainable) => trainable.load_model(cx, self).await,
            None => Ok(()),
        }
    }

    /// Returns the entries of a document, sorted by key; none if `json` is `None`.
    /// If the generation has a [`state_store`](Self::state_store), they must be resolved before they are written.
    pub(crate) fn compute_entries(&self, id: &str, json: Option<&[u8]>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let Some(document) = json.map(|json| DocumentView::from_json(id, json)) else { return Ok(entries) };
        if self.matches_filter(&document)? {
            self.maintainer.compute_entries(&document, &mut entries).map_err(|reason| self.reject(id, reason))?;
        }
        entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        entries.dedup_by(|a, b| a.key == b.key);
        if entries.iter().any(|entry| self.keys.entry_prefix.len() + entry.key.len() > MAX_KEY) {
            return Err(self.reject(id, format!("a key would exceed the limit of {MAX_KEY} bytes")));
        }
        if entries.iter().map(Entry::nominal_bytes).sum::<usize>() > MAX_ENTRY_BYTES {
            return Err(self.reject(id, format!("its entries would exceed the limit of {MAX_ENTRY_BYTES} bytes")));
        }
        Ok(entries)
    }

    /// Fails if [`compute_entries`](Self::compute_entries) would, usually without computing the entries.
    pub(super) fn validate_document(&self, id: &str, json: &[u8]) -> Result<()> {
        let document = DocumentView::from_json(id, json);
        if json.len() + id.len() > SMALL_DOCUMENT_BYTES && self.maintainer.as_trainable().is_none() {
            self.compute_entries(id, Some(json))?;
        } else if self.matches_filter(&document)? {
            self.maintainer.validate_document(&document).map_err(|reason| self.reject(id, reason))?;
        }
        Ok(())
    }

    /// Returns the transaction size of inserting `entries`, including their forward index record.
    pub(crate) fn measure_insertion<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> usize {
        const RECORD_OVERHEAD_BYTES: usize = 14;
        let record_bytes =
            |entry: &Entry| usize::from(self.has_forward_index) * (entry.key.len() + RECORD_OVERHEAD_BYTES);
        entries.into_iter().map(|entry| entry.insertion_bytes(self.keys.entry_prefix.len()) + record_bytes(entry)).sum()
    }

    /// Returns the transaction size of removing `entries`.
    pub(crate) fn measure_removal<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> usize {
        entries.into_iter().map(|entry| entry.removal_bytes(self.keys.entry_prefix.len())).sum()
    }

    /// Returns the transaction size of replacing `old` with `new`, both sorted by key.
    pub(super) fn measure_replacement(&self, old: &[Entry], new: &[Entry]) -> usize {
        let removed = old.iter().filter(|entry| Entry::find(new, &entry.key).is_none());
        self.measure_removal(removed) + self.measure_insertion(new)
    }
}
