//! Idempotency keys, which determine whether a commit with an unknown result was applied.
//!
//! Each transaction in flight has exclusive use of one key and writes a new serial number there. A later transaction
//! reuses the key, so no commit has to clear one. Keys start with the day of their creation, and the first use of a new
//! key clears the keys of expired days.

use std::sync::Arc;

use foundationdb_tuple::Subspace;
use parking_lot::Mutex;

use super::range::KeyRange;
use super::transaction::{Isolation, Transaction};
use crate::error::Result;
use crate::runtime::Runtime;

/// Far longer than any deadline or clock skew.
const RETENTION_DAYS: u64 = 2;

/// The idle idempotency keys of one process. Clones share them.
#[derive(Clone)]
pub(crate) struct IdempotencyKeyPool {
    subspace: Arc<Subspace>,
    idle: Arc<Mutex<Vec<IdempotencyKey>>>,
}

/// Dropping a key instead of releasing it retires it, which is required while a commit that writes it may be in flight.
pub(super) struct IdempotencyKey {
    key: Vec<u8>,
    day: u64,
    serial: u64,
}

impl IdempotencyKeyPool {
    pub(crate) fn new(subspace: Subspace) -> Self {
        Self { subspace: subspace.into(), idle: Arc::default() }
    }

    pub(super) fn acquire(&self, runtime: &dyn Runtime) -> IdempotencyKey {
        let day = runtime.unix_time().as_secs() / 86_400;
        match self.idle.lock().pop() {
            Some(idle) if idle.day == day => IdempotencyKey { serial: idle.serial + 1, ..idle },
            _ => IdempotencyKey { key: self.subspace.pack(&(day, runtime.random_u64())), day, serial: 0 },
        }
    }

    pub(super) fn release(&self, key: IdempotencyKey) {
        self.idle.lock().push(key);
    }

    /// Writes `key` in `tx`. The read conflict range lets [`IdempotencyKey::fence`] abort this commit.
    pub(super) fn attach(&self, key: &IdempotencyKey, tx: &dyn Transaction) -> Result<()> {
        if key.serial == 0 {
            let end = self.subspace.pack(&key.day.saturating_sub(RETENTION_DAYS));
            tx.clear_range(&KeyRange { begin: self.subspace.bytes().to_vec(), end });
        }
        tx.add_read_conflict(&KeyRange::single(&key.key))?;
        tx.set(&key.key, &key.serial.to_le_bytes());
        Ok(())
    }
}

impl IdempotencyKey {
    /// Whether a transaction to which this key was attached has committed.
    pub(super) async fn is_committed(&self, tx: &dyn Transaction) -> Result<bool> {
        let stored = tx.get(&self.key, Isolation::Serializable).await?;
        Ok(stored.is_some_and(|serial| serial[..] == self.serial.to_le_bytes()))
    }

    /// Once `tx` commits, every earlier commit with this key that is still in flight conflicts.
    pub(super) fn fence(&self, tx: &dyn Transaction) {
        tx.clear(&self.key);
    }
}
