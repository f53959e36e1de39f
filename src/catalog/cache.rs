//! The in-memory cache of catalogs. The metadata version validates it for each transaction without a read.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::record::Catalog;
use super::storage::{read_collection_record, read_indexes};
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use crate::kv::{Isolation, MetadataVersion, Transaction};

/// Holds each collection's catalog in the compiled form `T`.
pub(crate) struct CatalogCache<T>(RwLock<BTreeMap<String, (MetadataVersion, Arc<T>)>>);

impl<T: AsRef<Catalog>> CatalogCache<T> {
    pub(crate) fn new() -> Self {
        Self(RwLock::default())
    }

    /// Returns the catalog as `tx` sees it. An entry is valid only for its own metadata version, because an entry that
    /// is newer than the transaction is as incorrect as one that is older.
    pub(crate) async fn get(
        &self,
        tx: &dyn Transaction,
        keys: &Keyspace,
        name: &str,
        compile: impl FnOnce(Catalog) -> Result<T>,
    ) -> Result<Arc<T>> {
        let version = tx.metadata_version().await?;
        let cached = match self.get_unvalidated(name) {
            Some((cached_version, cached)) if Some(cached_version) == version => return Ok(cached),
            other => other.map(|(_, cached)| cached),
        };
        let record = read_collection_record(tx, keys, name, Isolation::Snapshot).await.inspect_err(|error| {
            if matches!(error, Error::NoCollection { .. }) {
                self.0.write().remove(name);
            }
        })?;
        // The whole cluster shares the metadata version, so most changes to it leave this collection unchanged. Without
        // a version the record may be uncommitted, and equal to a different one that another transaction has committed.
        let compiled = match cached.filter(|cached| version.is_some() && T::as_ref(cached).collection == record) {
            Some(unchanged) => unchanged,
            None => Arc::new(compile(read_indexes(tx, keys, record).await?)?),
        };
        let mut entries = self.0.write();
        if let Some(version) = version.filter(|version| entries.get(name).is_none_or(|(cached, _)| cached < version)) {
            entries.insert(name.into(), (version, compiled.clone()));
        }
        Ok(compiled)
    }

    /// Returns the cached entry with the metadata version for which it is valid.
    pub(crate) fn get_unvalidated(&self, name: &str) -> Option<(MetadataVersion, Arc<T>)> {
        self.0.read().get(name).cloned()
    }
}
