//! The traits that an index type implements.

use std::sync::Arc;

use bytes::Bytes;
use bytestring::ByteString;
use futures::FutureExt;
use futures::future::ready;

use super::access_path::{AccessPath, AccessRequest, Unusable};
use super::context::Context;
use super::descriptor::IndexDescriptor;
use super::entry::{Effect, Entry};
use super::search::Search;
use crate::catalog::Definition;
use crate::collation::Collator;
use crate::config::Knobs;
use crate::documents::Document;
use crate::error::Result;
use crate::json::DocumentView;
use crate::keyspace::{CollectionKeys, split_id};
use crate::kv::{KeyRange, StorageFuture, Transaction};
use crate::selector::Predicate;

/// An index type. The optional methods have defaults that suit a plain ordered index.
pub(crate) trait IndexMaintainerFactory: Sync {
    /// The value of [`Definition::kind`].
    fn name(&self) -> &'static str;

    /// Validates `definition` and creates the maintainer of one generation.
    fn open(&self, definition: &Definition, collator: &'static Collator) -> Result<Box<dyn IndexMaintainer>>;

    /// Other names of the type, each with the property that it implies.
    fn aliases(&self) -> &'static [(&'static str, Option<(&'static str, &'static str)>)] {
        &[]
    }

    /// The properties that determine the entries. Changing one requires a build.
    fn build_properties(&self) -> &'static [&'static str] {
        &[]
    }

    /// The properties that only queries read.
    fn query_properties(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether the type supports `unique`, `include` and descending fields.
    fn is_ordered(&self) -> bool {
        false
    }

    /// Fills in the properties that `open` requires and that can be inferred from a sample of the documents.
    fn infer_properties(&self, _definition: &mut Definition, _sample: &[Document]) {}

    /// Returns the per-document state that all of a collection's indexes of this type share, if there is any.
    fn create_state_store(&self) -> Option<Arc<dyn DocumentStateStore>> {
        None
    }

    /// Removes that state, when the collection has no index of this type that writers maintain.
    fn clear_state(&self, _tx: &dyn Transaction, _keys: &CollectionKeys) {}

    /// Whether the type serves a search operator rather than ordinary predicates. Its keys then use no collator.
    fn is_search_type(&self) -> bool {
        false
    }

    /// Plans the type's search operator, if the query has it.
    fn plan_search(&self, _request: &SearchRequest<'_>) -> Result<Option<Arc<dyn Search>>> {
        Ok(None)
    }
}

/// One generation of an index.
pub(crate) trait IndexMaintainer: Send + Sync {
    /// Appends the entries of `document`, or returns why it cannot be indexed. It must be deterministic.
    fn compute_entries(&self, document: &DocumentView<'_>, entries: &mut Vec<Entry>) -> Result<(), String>;

    /// Rejects what [`compute_entries`](Self::compute_entries) would reject for a reason other than size, at less
    /// cost. A deferred index calls this on write, because it cannot reject a document when it catches up.
    fn validate_document(&self, _document: &DocumentView<'_>) -> Result<(), String> {
        Ok(())
    }

    /// Returns a way to find a superset of the matches of `request`.
    fn create_access_path(&self, _: &Arc<IndexDescriptor>, _: &AccessRequest<'_>) -> Result<AccessPath, Unusable> {
        Err(Unusable::SearchOnly)
    }

    /// Plans the type's search operator on this index, if the index fits it.
    fn create_search(&self, _: &SearchIndex<'_>, _: &SearchRequest<'_>) -> Result<Option<Arc<dyn Search>>> {
        Ok(None)
    }

    /// For a unique index, returns the prefix of `key` that no other document's entry may have, if it has one.
    fn get_unique_prefix<'k>(&self, _key: &'k [u8]) -> Result<Option<&'k [u8]>> {
        Ok(None)
    }

    /// For an error message, returns the JSON of each key field from which the entry of `document` at `key` was computed.
    fn describe_key(&self, _document: &DocumentView<'_>, _key: &[u8]) -> Vec<String> {
        Vec::new()
    }

    /// The keys to which entries apply [`Effect::Add`]. An index that has any keeps a forward index.
    fn counter_range(&self) -> Option<KeyRange> {
        None
    }

    /// Lists the entries that a stored key outside [`counter_range`](Self::counter_range) holds, for `check`.
    fn list_stored_entries<'a>(
        &'a self,
        _: Context<'a>,
        key: &'a [u8],
        _: &'a [u8],
    ) -> StorageFuture<'a, Vec<StoredEntry>> {
        let id = split_id(key).ok().map(|(_, id)| id.into());
        ready(Ok(vec![StoredEntry { id, entry: Entry { key: key.to_vec(), effect: Effect::Digest(0) } }])).boxed()
    }

    /// Identifies the behavior of the libraries, other than the collator, on which the keys depend.
    fn analyzer_fingerprint(&self) -> String {
        String::new()
    }

    /// Whether this program computes the same keys as one that recorded `fingerprint`.
    fn has_analyzer(&self, fingerprint: &str) -> bool {
        fingerprint == self.analyzer_fingerprint()
    }

    fn as_trainable(&self) -> Option<&dyn TrainableIndex> {
        None
    }
}

/// A stored entry, with the document to which it belongs if that can be determined.
pub(crate) struct StoredEntry {
    pub(crate) id: Option<ByteString>,
    pub(crate) entry: Entry,
}

/// The input to planning a search operator.
pub(crate) struct SearchRequest<'a> {
    pub(crate) predicates: &'a [Arc<Predicate>],
    /// The generations of this index type that contain every match, in any state. Current generations come first.
    pub(crate) indexes: &'a [SearchIndex<'a>],
    /// `skip` plus `limit`.
    pub(crate) required_rows: u64,
}

pub(crate) struct SearchIndex<'a> {
    pub(crate) descriptor: &'a Arc<IndexDescriptor>,
    pub(crate) maintainer: &'a dyn IndexMaintainer,
    /// If not, the index only defines the meaning of the operator.
    pub(crate) is_readable: bool,
}

/// An opaque value for each document, from which an index type derives the final keys of its entries.
pub(crate) trait DocumentStateStore: Send + Sync {
    fn read_state<'a>(&self, cx: Context<'a>, id: &'a str) -> StorageFuture<'a, Option<Bytes>>;
    /// Returns the state for a document that has none. It writes nothing in the transaction of `cx`.
    fn allocate_state<'a>(&'a self, cx: Context<'a>) -> StorageFuture<'a, Bytes>;
    fn insert_state(&self, cx: Context<'_>, id: &str, state: &[u8]);
    fn remove_state(&self, cx: Context<'_>, id: &str, state: &[u8]);
    /// Completes the output of [`IndexMaintainer::compute_entries`], preserving its order.
    fn resolve_entries(&self, entries: &mut [Entry], state: &[u8]);
}

/// An index whose entries depend on a model of the data. The model of a generation never changes.
pub(crate) trait TrainableIndex: Send + Sync {
    fn create_trainer(&self, knobs: &Knobs) -> Box<dyn Trainer>;
    /// Reads the model unless it is in memory. `cx` must be a snapshot in which the generation is not disabled.
    fn load_model<'a>(&'a self, cx: Context<'a>, index: &'a IndexDescriptor) -> StorageFuture<'a, ()>;
    fn has_model(&self) -> bool;
    /// Whether the collection has outgrown the model.
    fn needs_retraining<'a>(&'a self, cx: Context<'a>, index: &'a IndexDescriptor) -> StorageFuture<'a, bool>;
}

/// Receives every document and keeps a bounded sample.
pub(crate) trait Trainer: Send {
    fn add_document(&mut self, document: &DocumentView<'_>);
    /// Returns the encoded model and the number of documents that it represents, or `None` if there were too few.
    fn train(self: Box<Self>) -> Option<(Vec<u8>, u64)>;
}
