//! The context of an operation: one collection in one transaction, with the reads that index code shares.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, Bytes};

use super::parallel_read::read_in_parallel;
use crate::collation::Collator;
use crate::config::{Config, Knobs};
use crate::documents::{Document, DynDocuments, Scope};
use crate::error::{Error, Result};
use crate::json;
use crate::keyspace::{CollectionKeys, Keyspace};
use crate::kv::{Batch, BatchLimits, Cursor, Database, Isolation, KeyRange, Page, Scan, StorageFuture, Transaction};
use crate::runtime::Runtime;

/// The assumed size of a document before any has been read or written.
const INITIAL_DOCUMENT_BYTES: usize = 16 << 10;

/// The immutable dependencies of one layer.
pub(crate) struct Environment {
    pub(crate) database: Database,
    pub(crate) config: Config,
    pub(crate) keys: Keyspace,
    pub(crate) documents: Box<dyn DynDocuments>,
}

impl Environment {
    pub(crate) fn runtime(&self) -> &dyn Runtime {
        self.database.runtime()
    }

    pub(crate) fn get_timestamp(&self) -> jiff::Timestamp {
        self.runtime().system_time().try_into().unwrap_or_default()
    }
}

/// The properties of a collection that do not depend on one index.
pub(crate) struct CollectionInfo {
    pub(crate) name: String,
    pub(crate) number: u64,
    pub(crate) keys: CollectionKeys,
    /// Defines the meaning of selectors and sorts in this process.
    pub(crate) collator: &'static Collator,
    /// The average size of recently read or written documents. It only sizes parallel fetches.
    document_bytes: AtomicUsize,
}

impl CollectionInfo {
    pub(super) fn new(name: String, number: u64, keys: CollectionKeys, collator: &'static Collator) -> Self {
        Self { name, number, keys, collator, document_bytes: INITIAL_DOCUMENT_BYTES.into() }
    }

    /// Returns how many documents are expected to total `bytes`; at least 1.
    pub(super) fn estimate_document_count(&self, bytes: usize) -> usize {
        bytes.div_ceil(self.document_bytes.load(Relaxed)).max(1)
    }

    pub(super) fn observe_document_sizes(&self, sizes: impl Iterator<Item = usize>) {
        let (count, total) = sizes.fold((0, 0), |(count, total), size| (count + 1, total + size));
        let Some(average) = total.checked_div(count).map(|average: usize| average.max(1)) else { return };
        // Ignoring small changes keeps the cache line shared between threads.
        let estimate = self.document_bytes.load(Relaxed);
        if average > 2 * estimate || estimate > 4 * average {
            self.document_bytes.store(average, Relaxed);
        }
    }
}

/// One collection in one transaction, at one isolation level.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) environment: &'a Environment,
    pub(crate) collection: &'a CollectionInfo,
    pub(crate) tx: &'a dyn Transaction,
    pub(crate) isolation: Isolation,
}

impl<'a> Context<'a> {
    pub(crate) fn with_isolation(self, isolation: Isolation) -> Self {
        Self { isolation, ..self }
    }

    pub(crate) fn knobs(self) -> &'a Knobs {
        &self.environment.config.knobs
    }

    pub(crate) fn scope(self) -> Scope<'a> {
        let Self { tx, collection, isolation, .. } = self;
        Scope { transaction: tx, isolation, collection: &collection.name, space: &collection.keys.host_prefix }
    }

    /// Makes the commit fail if the catalog changes first. This is what makes a cached catalog safe for writers.
    pub(crate) fn add_catalog_conflict(self) -> Result<()> {
        self.tx.add_read_conflict(&KeyRange::single(&self.environment.keys.collection_record(&self.collection.name)))
    }

    pub(crate) fn get(self, key: &[u8]) -> StorageFuture<'a, Option<Bytes>> {
        self.tx.get(key, self.isolation)
    }

    /// Reads one page of the keys under `prefix`. `scan` and the result omit the prefix. The request starts at once.
    pub(crate) fn scan_prefix(self, prefix: &[u8], scan: &Scan) -> impl Future<Output = Result<Page>> + use<'a> {
        let (page, prefix_len) = (self.tx.scan(scan.within(prefix), self.isolation), prefix.len());
        async move {
            let mut page = page.await?;
            page.rows.iter_mut().for_each(|(key, _)| key.advance(prefix_len.min(key.len())));
            Ok(page)
        }
    }

    /// Reads a batch of the keys under `prefix`. `cursor` and the result omit the prefix.
    pub(crate) async fn read_prefix(self, prefix: &[u8], cursor: &Cursor, limits: BatchLimits) -> Result<Batch> {
        cursor.read_batch(limits, |scan| self.scan_prefix(prefix, &scan)).await
    }

    /// Reads the first `row_limit` rows of `range` under `prefix`.
    pub(crate) async fn read_rows(
        self,
        prefix: &[u8],
        range: KeyRange,
        row_limit: usize,
    ) -> Result<Vec<(Bytes, Bytes)>> {
        Ok(self.read_prefix(prefix, &Cursor::new(range), BatchLimits::rows(row_limit)).await?.rows)
    }

    pub(crate) fn get_document(self, id: &'a str) -> StorageFuture<'a, Option<Bytes>> {
        self.environment.documents.get(self.scope(), id)
    }

    /// Fetches a prefix of `ids` in parallel: all of them unless they exceed [`Knobs::fetch_bytes`], and at least one.
    pub(crate) async fn fetch_documents(self, ids: &[&'a str]) -> Result<Vec<Option<Bytes>>> {
        if let [only] = ids {
            return Ok(vec![self.get_document(only).await?]);
        }
        let max_bytes = self.knobs().fetch_bytes;
        let ids = &ids[..ids.len().min(self.collection.estimate_document_count(max_bytes))];
        let reads = (0..ids.len()).map(|position| self.get_document(ids[position]));
        let documents = read_in_parallel(reads, max_bytes, |json| json.as_ref().map_or(0, Bytes::len)).await?;
        self.collection.observe_document_sizes(documents.iter().flatten().map(Bytes::len));
        Ok(documents)
    }

    pub(crate) fn scan_documents(self, ids: Scan) -> StorageFuture<'a, Page<Document>> {
        self.environment.documents.scan(self.scope(), ids)
    }

    pub(crate) async fn read_documents(self, cursor: &Cursor, limits: BatchLimits) -> Result<Batch<Document>> {
        cursor.read_batch(limits, |scan| self.scan_documents(scan)).await
    }

    pub(crate) fn count_documents(self) -> StorageFuture<'a, Option<u64>> {
        self.environment.documents.count(self.scope())
    }

    /// Fails unless a stored document is a JSON object without repeated names. It parses the document only if the host
    /// does not guarantee that.
    pub(crate) fn validate_document(self, id: &str, json: &[u8]) -> Result<()> {
        if self.environment.documents.stores_validated_json() && json::has_object_delimiters(json) {
            return Ok(());
        }
        json::validate_stored_object(json).map_err(|reason| Error::InvalidStoredDocument { id: id.into(), reason })
    }
}
