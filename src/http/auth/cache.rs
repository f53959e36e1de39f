//! A cache for records that every request reads, so that their keys do not become hot.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::Result;
use crate::kv::{Database, MetadataVersion};

/// Every writer of a cached record must call [`increment_metadata_version`].
///
/// [`increment_metadata_version`]: crate::kv::Transaction::increment_metadata_version
pub(super) struct MetadataVersionCache<T> {
    database: Database,
    records: RwLock<HashMap<String, (MetadataVersion, Arc<T>)>>,
}

impl<T> MetadataVersionCache<T> {
    pub(super) fn new(database: &Database) -> Self {
        Self { database: database.clone(), records: RwLock::default() }
    }

    /// Returns the record as of this call or later. Awaits `read` unless it is cached at the current metadata version.
    pub(super) async fn get(
        &self,
        name: &str,
        read: impl Future<Output = Result<Option<T>>>,
    ) -> Result<Option<Arc<T>>> {
        let version = self.database.read(|tx| async move { tx.metadata_version().await }).await?.unwrap_or_default();
        if let Some((_, record)) = self.records.read().get(name).filter(|(cached, _)| *cached == version) {
            return Ok(Some(record.clone()));
        }
        let result = read.await.map(|record| record.map(Arc::new));
        match &result {
            Ok(Some(record)) => self.records.write().insert(name.into(), (version, record.clone())),
            Ok(None) | Err(_) => self.records.write().remove(name),
        };
        result
    }
}
