//! The state that all operations of one layer in one process share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::context::Environment;
use super::schema::Schema;
use super::transaction_lock::TransactionLocks;
use crate::catalog::CatalogCache;
use crate::error::Result;
use crate::kv::{BatchLimits, BatchRunner, IdempotencyKeyPool, Transaction};

pub(crate) struct LayerState {
    pub(crate) environment: Environment,
    pub(crate) idempotency_keys: IdempotencyKeyPool,
    pub(crate) transaction_locks: TransactionLocks,
    /// Counts foreground transactions, so that builds can throttle themselves.
    pub(crate) foreground_count: AtomicU64,
    /// Distinguishes this process from concurrent builders.
    pub(crate) builder_id: u64,
    schemas: CatalogCache<Schema>,
    /// The collections that a task of this process is building.
    locked_builds: Mutex<BTreeSet<String>>,
}

impl LayerState {
    pub(crate) fn new(environment: Environment) -> Self {
        Self {
            idempotency_keys: IdempotencyKeyPool::new(environment.keys.idempotency_keys()),
            transaction_locks: TransactionLocks::default(),
            foreground_count: AtomicU64::new(0),
            builder_id: environment.runtime().random_u64(),
            schemas: CatalogCache::new(),
            locked_builds: Mutex::default(),
            environment,
        }
    }

    /// Returns the schema of `collection` as `tx` sees it.
    pub(crate) async fn get_schema(&self, tx: &dyn Transaction, collection: &str) -> Result<Arc<Schema>> {
        let keys = &self.environment.keys;
        self.schemas.get(tx, keys, collection, |catalog| Schema::compile(catalog, keys)).await
    }

    /// Returns the schema of `collection` as a new transaction sees it.
    pub(crate) async fn get_latest_schema(&self, collection: &str) -> Result<Arc<Schema>> {
        self.environment.database.read(|tx| async move { self.get_schema(&*tx, collection).await }).await
    }

    /// Runs `read` on the cached schema while that is being validated, and again if it was stale. Validating first
    /// would cost each query one more thread wake-up.
    pub(crate) async fn read_optimistically<T, F: Future<Output = Result<T>>>(
        &self,
        tx: &dyn Transaction,
        collection: &str,
        read: impl Fn(Arc<Schema>) -> F,
    ) -> Result<T> {
        // A model is loaded only once, so it must not be read from a snapshot in which its index does not exist.
        let has_all_models = |schema: &Schema| {
            schema.generations.iter().all(|index| index.maintainer.as_trainable().is_none_or(|index| index.has_model()))
        };
        let cached = self.schemas.get_unvalidated(collection).filter(|(_, schema)| has_all_models(schema));
        if let Some((cached_version, schema)) = cached {
            let (version, outcome) = (tx.metadata_version(), read(schema).await);
            if version.await? == Some(cached_version) {
                return outcome;
            }
        }
        Box::pin(async { read(self.get_schema(tx, collection).await?).await }).await
    }

    /// Returns a runner for idempotent background batches of at most `max_rows` rows.
    pub(crate) fn create_background_runner(&self, max_rows: usize) -> BatchRunner {
        let Environment { database, config, .. } = &self.environment;
        BatchRunner::new(
            database.with_batch_priority(),
            BatchLimits { rows: max_rows, bytes: config.knobs.batch_bytes },
        )
    }

    /// Returns `None` if another task of this process is building indexes of `collection`.
    pub(crate) fn try_lock_builds(&self, collection: &str) -> Option<BuildLock<'_>> {
        let is_acquired = self.locked_builds.lock().insert(collection.into());
        is_acquired.then(|| BuildLock { state: self, collection: collection.into() })
    }
}

/// The exclusive right within this process to build the indexes of one collection.
pub(crate) struct BuildLock<'a> {
    state: &'a LayerState,
    collection: String,
}

impl Drop for BuildLock<'_> {
    fn drop(&mut self) {
        self.state.locked_builds.lock().remove(&self.collection);
    }
}
