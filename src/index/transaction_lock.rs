//! Mutual exclusion between operations that share a transaction.
//!
//! A transaction never conflicts with itself, so two concurrent updates in one transaction could both pass a uniqueness
//! check, and a query could see an entry before an update and its document after it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::RwLock;

use crate::kv::Transaction;

/// The transaction's identity and the collection's number.
type LockKey = (usize, u64);

/// Has an entry only while an operation holds or awaits its lock.
#[derive(Default)]
pub(crate) struct TransactionLocks(Mutex<HashMap<LockKey, Arc<RwLock<()>>>>);

/// A reference to the lock of one collection in one transaction. Updates lock it for writing, queries for reading.
pub(crate) struct TransactionLock<'a> {
    table: &'a TransactionLocks,
    key: LockKey,
    lock: Option<Arc<RwLock<()>>>,
}

impl TransactionLocks {
    pub(crate) fn get(&self, tx: &dyn Transaction, collection_number: u64) -> TransactionLock<'_> {
        let key = (tx.identity(), collection_number);
        TransactionLock { table: self, key, lock: Some(self.0.lock().entry(key).or_default().clone()) }
    }
}

impl TransactionLock<'_> {
    /// Runs `work` while no other operation runs.
    pub(crate) async fn run_exclusive<T>(self, work: impl Future<Output = T>) -> T {
        let _guard = futures::future::OptionFuture::from(self.lock.as_deref().map(RwLock::write)).await;
        work.await
    }

    /// Runs `work` while no exclusive operation runs.
    pub(crate) async fn run_shared<T>(self, work: impl Future<Output = T>) -> T {
        let _guard = futures::future::OptionFuture::from(self.lock.as_deref().map(RwLock::read)).await;
        work.await
    }
}

impl Drop for TransactionLock<'_> {
    fn drop(&mut self) {
        // The reference is released under the table's mutex, so that exactly one holder sees itself as the last.
        let mut table = self.table.0.lock();
        self.lock = None;
        if table.get(&self.key).is_some_and(|lock| Arc::strong_count(lock) == 1) {
            table.remove(&self.key);
        }
    }
}
