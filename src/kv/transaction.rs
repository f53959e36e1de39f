//! The traits that a back end implements, and FoundationDB's limits, which every back end enforces.

use std::sync::Arc;

use bytes::Bytes;

use super::range::{KeyRange, Page, Scan};
use crate::error::{Error, Result};

/// The maximum size of a key, in bytes.
pub const MAX_KEY: usize = 10_000;
/// The maximum size of a value, in bytes.
pub const MAX_VALUE: usize = 100_000;
/// The maximum size of one transaction's mutations and conflict ranges, in bytes.
pub const MAX_TRANSACTION: usize = 10_000_000;
/// The bytes that FoundationDB counts for each mutation and its write conflict range, beyond their keys and value.
pub const MUTATION_OVERHEAD_BYTES: usize = 68;

/// A request to the database. A back end may start it at once or when it is first polled.
pub type StorageFuture<'a, T> = futures::future::BoxFuture<'a, Result<T>>;

/// One attempt of a transaction, as [`Database::run`](super::Database::run) passes it to its closure.
pub type Tx = Arc<dyn Attempt>;

/// Whether a read adds a conflict range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// The commit fails if a key that was read has changed.
    Serializable,
    /// The read adds no conflict range.
    Snapshot,
}

/// The order in which a saturated cluster admits transactions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Foreground work.
    Normal,
    /// Background work, which is throttled first.
    Batch,
}

/// An atomic operation. The database applies it at commit, so it needs no read and causes no conflict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MutationType {
    /// Adds little-endian integers of the operand's width.
    Add,
    /// Bitwise OR, of the operand's width.
    BitOr,
    /// Bitwise AND, of the operand's width. An absent key is set to the operand.
    BitAnd,
    /// Clears the key if its value equals the operand.
    CompareAndClear,
}

/// Identifies the last commit in the whole database that called [`Transaction::increment_metadata_version`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MetadataVersion(pub u128);

/// Reads and writes in a transaction that its owner commits.
///
/// Writes return no error: a write that exceeds a limit fails the commit.
pub trait Transaction: Send + Sync {
    /// Reads one key.
    fn get(&self, key: &[u8], isolation: Isolation) -> StorageFuture<'_, Option<Bytes>>;
    /// Reads one page of a range. A short page is the last only if [`Page::more`] is false.
    fn scan(&self, scan: Scan, isolation: Isolation) -> StorageFuture<'_, Page>;
    /// Estimates the size of a range without reading it. The estimate for a small range may be 0.
    fn estimate_bytes(&self, range: &KeyRange) -> StorageFuture<'_, u64>;
    /// Returns the version of the snapshot that this transaction reads.
    fn read_version(&self) -> StorageFuture<'_, u64>;
    /// Returns the snapshot's metadata version, which arrives with the read version and adds no conflict range.
    /// Returns `None` if this transaction has incremented it; nothing that it reads may then be cached.
    fn metadata_version(&self) -> StorageFuture<'_, Option<MetadataVersion>>;

    /// Writes one key.
    fn set(&self, key: &[u8], value: &[u8]);
    /// Removes one key.
    fn clear(&self, key: &[u8]);
    /// Removes a range of any size.
    fn clear_range(&self, range: &KeyRange);
    /// Applies an atomic operation to `key`.
    fn atomic(&self, key: &[u8], mutation: MutationType, operand: &[u8]);
    /// Adds a read conflict range. Call it after the first read and before any write in `range`.
    fn add_read_conflict(&self, range: &KeyRange) -> Result<()>;
    /// Invalidates, on commit, every cache that is validated by the metadata version.
    fn increment_metadata_version(&self);

    /// Returns a value that is equal for all wrappers of one transaction, and differs between live transactions.
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Whether the transaction's owner could have disabled read-your-writes, so that a writer must verify it.
    fn may_hide_own_writes(&self) -> bool {
        false
    }
}

/// A transaction that this crate created and may therefore commit.
pub trait Attempt: Transaction {
    /// Completes some time after the value of `key` differs from the value that this transaction reads.
    /// The watch becomes active when the transaction commits.
    fn watch(&self, key: &[u8]) -> StorageFuture<'static, ()>;
    /// Makes the writes durable and visible. No other clone of the transaction may exist.
    fn commit(self: Arc<Self>) -> StorageFuture<'static, ()>;
}

/// A transactional key-value store on which the layer can run.
pub trait Backend: Send + Sync + 'static {
    /// Starts a transaction.
    fn begin(&self, priority: Priority) -> Result<Tx>;

    /// Whether the result of a commit can be lost while the back end stays usable. Writes then carry idempotency keys.
    fn loses_commit_results(&self) -> bool {
        true
    }

    /// Fails if the back end is known to reject all writes, for example after a disk error. Performs no I/O.
    fn check_writable(&self) -> Result<()> {
        Ok(())
    }
}

/// Decodes a counter that [`MutationType::Add`] maintains. An absent counter is 0.
pub fn decode_counter(value: Option<&[u8]>) -> Result<i64> {
    let Some(value) = value else { return Ok(0) };
    let corruption = |_| Error::corruption(format!("a counter has {} bytes instead of 8", value.len()));
    value.try_into().map(i64::from_le_bytes).map_err(corruption)
}
