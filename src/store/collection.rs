//! One collection, with a transaction for each call.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::layout::{Layout, is_system_id, scan_system_documents};
use super::write_path::write_document;
use super::{DocumentWrite, WriteResult};
use crate::json::normalize_object;
use crate::kv::{Batch, BatchLimits, Cursor, Isolation, KeyRange, Page, Scan, Transaction, Tx};
use crate::{
    Document, Documents, Error, Explanation, Indexes, InvalidKind, Layer, Query, QueryPage, QueryStream, Result,
};

const SYSTEM_BATCH_LIMITS: BatchLimits = BatchLimits { rows: 1000, bytes: 4 << 20 };

/// A collection of a [`Store`](super::Store). Clones are cheap.
#[derive(Debug, Clone)]
pub struct Collection {
    pub(super) layer: Layer,
    pub(super) name: Arc<str>,
}

impl Collection {
    /// Returns the name of the collection.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the handle on its indexes.
    pub fn indexes(&self) -> Indexes {
        self.layer.indexes(&self.name)
    }

    /// Returns the number of documents, excluding design and local documents.
    pub async fn len(&self) -> Result<u64> {
        let read = |tx: Tx| async move {
            Layout.count(self.layer.bind(&*tx, &self.name).await?.scope(Isolation::Snapshot)?).await
        };
        Ok(self.layer.database().read(read).await?.unwrap_or(0))
    }

    /// Reads and deserializes a document. Its fields include `_id` and `_rev`.
    pub async fn get<T: DeserializeOwned>(&self, id: &str) -> Result<Option<T>> {
        Ok(self.get_json(id).await?.map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    /// Reads the JSON text of a document.
    pub async fn get_json(&self, id: &str) -> Result<Option<Bytes>> {
        let read = |tx: Tx| async move {
            Layout.get(self.layer.bind(&*tx, &self.name).await?.scope(Isolation::Snapshot)?, id).await
        };
        self.layer.database().read(read).await
    }

    /// Reads a prefix of `ids` in parallel: all of them unless the documents are large, and at least one.
    pub async fn get_many(&self, ids: &[&str]) -> Result<Vec<Option<Bytes>>> {
        let read = |tx: Tx| async move {
            self.layer.bind(&*tx, &self.name).await?.get_documents(ids, Isolation::Snapshot).await
        };
        self.layer.database().read(read).await
    }

    /// Reads one page of documents in the byte order of their ids. A [`Cursor`] provides the requests for all pages.
    pub async fn scan(&self, ids: &Scan) -> Result<Page<Document>> {
        let read = |tx: Tx| async move {
            Layout.scan(self.layer.bind(&*tx, &self.name).await?.scope(Isolation::Snapshot)?, ids.clone()).await
        };
        self.layer.database().read(read).await
    }

    /// Returns the stored documents whose ids start with `_design/`, which [`scan`](Self::scan) and queries omit.
    pub async fn list_design_documents(&self) -> Result<Vec<Document>> {
        let cursor = Cursor::new(KeyRange::prefixed(b"_design/"));
        Ok(self.read_system_documents(&cursor, BatchLimits::UNLIMITED).await?.rows)
    }

    /// Returns the number of documents whose ids start with `_local/`, which [`scan`](Self::scan) and queries omit.
    pub async fn count_local_documents(&self) -> Result<u64> {
        let (mut cursor, mut document_count) = (Cursor::new(KeyRange::prefixed(b"_local/")), 0);
        while !cursor.is_exhausted() {
            let batch = self.read_system_documents(&cursor, SYSTEM_BATCH_LIMITS).await?;
            (cursor, document_count) = (batch.continuation, document_count + batch.rows.len() as u64);
        }
        Ok(document_count)
    }

    async fn read_system_documents(&self, cursor: &Cursor, limits: BatchLimits) -> Result<Batch<Document>> {
        let read = |tx: Tx| async move {
            let bound = self.layer.bind(&*tx, &self.name).await?;
            let scope = bound.scope(Isolation::Snapshot)?;
            cursor.read_batch(limits, |ids| scan_system_documents(scope, ids)).await
        };
        self.layer.database().read(read).await
    }

    /// Reads the JSON text of a document serializably in `tx`, a transaction of [`Store::layer`](super::Store::layer).
    pub async fn get_json_in(&self, tx: &dyn Transaction, id: &str) -> Result<Option<Bytes>> {
        Layout.get(self.layer.bind(tx, &self.name).await?.scope(Isolation::Serializable)?, id).await
    }

    /// Stores a JSON object without a revision under an `id` that starts with `_`, such as `_security`. It increments
    /// the metadata version, so that the object can be cached.
    pub async fn set_system_document(&self, id: &str, json: &[u8]) -> Result<()> {
        crate::validate_id(id)?;
        if !is_system_id(id) {
            return Err(Error::invalid(
                InvalidKind::DocumentId,
                format!("the id of a system document must start with _, not {id:?}"),
            ));
        }
        let json = &*normalize_object(json, &"the document")?;
        let write = |tx: Tx| async move {
            let bound = self.layer.bind(&*tx, &self.name).await?;
            let scope = bound.scope(Isolation::Serializable)?;
            Layout.write(scope, id, Layout.get(scope, id).await?.as_deref(), Some(json));
            tx.increment_metadata_version();
            Ok(())
        };
        self.layer.transact(write).await
    }

    /// Writes a document, as [`DocumentWrite::new`] describes.
    pub async fn put(&self, document: &impl Serialize) -> Result<WriteResult> {
        self.write(&DocumentWrite::new(document)?).await
    }

    /// Deletes a document at its current revision.
    pub async fn delete(&self, id: &str, rev: &str) -> Result<WriteResult> {
        self.write(&DocumentWrite::delete(id, rev)?).await
    }

    /// Writes or deletes a document.
    pub async fn write(&self, write: &DocumentWrite) -> Result<WriteResult> {
        self.layer.transact(|tx| async move { self.write_in(&*tx, write).await }).await
    }

    /// Like [`write`](Self::write), in `tx`, a transaction of [`Store::layer`](super::Store::layer).
    pub async fn write_in(&self, tx: &dyn Transaction, write: &DocumentWrite) -> Result<WriteResult> {
        write_document(&self.layer, tx, &self.name, write).await
    }

    /// Runs a query and returns one page of results.
    pub async fn find(&self, query: &Query) -> Result<QueryPage> {
        self.stream(query).await?.collect().await
    }

    /// Starts a query whose results need not fit in memory.
    pub async fn stream(&self, query: &Query) -> Result<QueryStream> {
        self.layer.find(&self.name, query).await
    }

    /// Counts all matches, regardless of the query's `skip`, `limit` and bookmark.
    pub async fn count(&self, query: &Query) -> Result<u64> {
        self.layer.count(&self.name, query).await
    }

    /// Returns the plan of a query; see [`Layer::explain`].
    pub async fn explain(&self, query: &Query, analyze: bool) -> Result<Explanation> {
        self.layer.explain(&self.name, query, analyze).await
    }
}
