//! Several reads, writes and queries as one transaction.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::layout::Layout;
use super::write_path::write_document;
use super::{DocumentWrite, WriteResult};
use crate::kv::{Isolation, Tx};
use crate::{Documents, Layer, Query, QueryPage, Result};

/// One attempt of [`Store::transact`](super::Store::transact). It sees its own writes, and expires after five seconds.
pub struct StoreTransaction {
    pub(super) layer: Layer,
    pub(super) tx: Tx,
}

impl std::fmt::Debug for StoreTransaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoreTransaction").finish_non_exhaustive()
    }
}

impl StoreTransaction {
    /// Reads a document.
    pub async fn get<T: DeserializeOwned>(&self, collection: &str, id: &str) -> Result<Option<T>> {
        let bound = self.layer.bind(&*self.tx, collection).await?;
        let json = Layout.get(bound.scope(Isolation::Serializable)?, id).await?;
        Ok(json.map(|json| serde_json::from_slice(&json)).transpose()?)
    }

    /// Writes a document, as [`DocumentWrite::new`] describes.
    pub async fn put(&mut self, collection: &str, document: &impl Serialize) -> Result<WriteResult> {
        self.write(collection, &DocumentWrite::new(document)?).await
    }

    /// Writes or deletes a document.
    pub async fn write(&mut self, collection: &str, write: &DocumentWrite) -> Result<WriteResult> {
        write_document(&self.layer, &*self.tx, collection, write).await
    }

    /// Runs a query.
    pub async fn find(&self, collection: &str, query: &Query) -> Result<QueryPage> {
        self.layer.bind(&*self.tx, collection).await?.find(query).await
    }

    /// Counts a query's matches.
    pub async fn count(&self, collection: &str, query: &Query) -> Result<u64> {
        self.layer.bind(&*self.tx, collection).await?.count(query).await
    }
}
