//! The FoundationDB back end. Every request starts when it is made, not when it is polled.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use bytes::Bytes;
use foundationdb::options::{self, ConflictRangeType, StreamingMode, TransactionOption};
use foundationdb::{FdbBindingError, FdbError, RangeOption};
use futures::future::{ready, try_join};
use futures::{FutureExt, TryFutureExt};

use super::range::{KeyRange, Page, Scan, key_after};
use super::transaction::{
    Attempt, Backend, Isolation, MetadataVersion, MutationType, Priority, StorageFuture, Transaction, Tx,
};
use crate::error::{Error, Result, StorageError};

const METADATA_VERSION_KEY: &[u8] = b"\xff/metadataVersion";
/// The client serves this special key range from the transaction's own state.
const WRITE_CONFLICT_RANGES: &[u8] = b"\xff\xff/transaction/write_conflict_range/";

const TOO_OLD: i32 = 1007;
const CONFLICT: i32 = 1020;
const COMMIT_UNKNOWN: i32 = 1021;
const TIMED_OUT: i32 = 1031;
const DATABASE_LOCKED: i32 = 1038;
const RESERVED_KEY: i32 = 2004;
const TRANSACTION_TOO_LARGE: i32 = 2101;
const KEY_TOO_LARGE: i32 = 2102;
const VALUE_TOO_LARGE: i32 = 2103;

impl From<FdbError> for Error {
    fn from(error: FdbError) -> Self {
        Self::Storage(match error.code() {
            TOO_OLD => StorageError::TooOld,
            CONFLICT => StorageError::Conflict,
            TIMED_OUT => StorageError::Timeout,
            DATABASE_LOCKED => StorageError::ClusterLocked,
            RESERVED_KEY => StorageError::ReservedKey,
            TRANSACTION_TOO_LARGE => StorageError::TransactionTooLarge,
            KEY_TOO_LARGE => StorageError::KeyTooLarge,
            VALUE_TOO_LARGE => StorageError::ValueTooLarge,
            _ if error.is_maybe_committed() => StorageError::CommitUnknown,
            code if error.is_retryable() => StorageError::Busy(code),
            _ => StorageError::backend(error),
        })
    }
}

impl From<Error> for FdbBindingError {
    fn from(error: Error) -> Self {
        // `Database::run` retries only an unwrapped `FdbError`.
        let code = match error {
            Error::Storage(StorageError::TooOld) => TOO_OLD,
            Error::Storage(StorageError::Conflict) => CONFLICT,
            Error::Storage(StorageError::CommitUnknown) => COMMIT_UNKNOWN,
            Error::Storage(StorageError::Timeout) => TIMED_OUT,
            Error::Storage(StorageError::ClusterLocked) => DATABASE_LOCKED,
            Error::Storage(StorageError::Busy(code)) => code,
            other => return Self::new_custom_error(Box::new(other)),
        };
        FdbError::from_code(code).into()
    }
}

impl Backend for foundationdb::Database {
    fn begin(&self, priority: Priority) -> Result<Tx> {
        let inner = self.create_trx()?;
        if priority == Priority::Batch {
            inner.set_option(TransactionOption::PriorityBatch)?;
        }
        // Cancels a `snapshot_ryw_disable` that the service may have set on the shared handle.
        inner.set_option(TransactionOption::SnapshotRywEnable)?;
        Ok(Arc::new(FdbAttempt { inner, has_incremented_metadata_version: AtomicBool::new(false) }))
    }
}

/// Lets a service keep using the handle that it gives to the layer.
impl Backend for Arc<foundationdb::Database> {
    fn begin(&self, priority: Priority) -> Result<Tx> {
        Backend::begin(&**self, priority)
    }
}

/// Polls a future of the `foundationdb` crate a second time if it is pending.
///
/// That crate tests for readiness before it registers the waker. A reply that arrives in between wakes only the
/// previous waker, so a future that has moved to another waker, as in `FuturesOrdered`, would never be polled again.
fn recheck_readiness<F: Future + Unpin>(mut future: F) -> impl Future<Output = F::Output> + Unpin {
    std::future::poll_fn(move |context| match future.poll_unpin(context) {
        Poll::Pending => future.poll_unpin(context),
        ready => ready,
    })
}

fn read_metadata_version(tx: &foundationdb::Transaction) -> StorageFuture<'_, Option<MetadataVersion>> {
    let mut read = recheck_readiness(tx.get(METADATA_VERSION_KEY, true));
    async move {
        let versionstamp = match (&mut read).now_or_never() {
            Some(reply) => reply?,
            // The client never completes this read if the read version request fails, so wait for both.
            None => try_join(recheck_readiness(tx.get_read_version()), read).await?.1,
        };
        let bytes = versionstamp.as_deref().unwrap_or_default();
        Ok(Some(MetadataVersion(bytes.iter().fold(0, |version, &byte| version << 8 | u128::from(byte)))))
    }
    .boxed()
}

/// A transaction that the caller owns. Its options and earlier writes are unknown.
impl Transaction for foundationdb::Transaction {
    fn get(&self, key: &[u8], isolation: Isolation) -> StorageFuture<'_, Option<Bytes>> {
        let value = recheck_readiness(self.get(key, isolation == Isolation::Snapshot));
        value.map(|value| Ok(value?.map(|value| Bytes::copy_from_slice(&value)))).boxed()
    }

    fn scan(&self, scan: Scan, isolation: Isolation) -> StorageFuture<'_, Page> {
        if scan.range.is_empty() {
            return ready(Ok(Page { rows: Vec::new(), more: false })).boxed();
        }
        let options = RangeOption {
            limit: Some(scan.limit.clamp(1, i32::MAX as usize)),
            reverse: scan.reverse,
            mode: StreamingMode::WantAll,
            ..RangeOption::from((scan.range.begin, scan.range.end))
        };
        let reply = recheck_readiness(self.get_range(&options, 1, isolation == Isolation::Snapshot));
        reply
            .map(|reply| {
                let reply = reply?;
                let rows = Page::copy_rows(reply.iter().map(|row| (row.key(), row.value())));
                Ok(Page { more: reply.more() && !rows.is_empty(), rows })
            })
            .boxed()
    }

    fn estimate_bytes(&self, range: &KeyRange) -> StorageFuture<'_, u64> {
        recheck_readiness(self.get_estimated_range_size_bytes(&range.begin, &range.end))
            .map(|size| Ok(size?.unsigned_abs()))
            .boxed()
    }

    fn read_version(&self) -> StorageFuture<'_, u64> {
        recheck_readiness(self.get_read_version()).map(|version| Ok(version?.unsigned_abs())).boxed()
    }

    /// Reading the key after the caller has incremented it would fail with error 1036 and also fail the commit. The
    /// write conflict ranges show such an increment without a request to the cluster.
    fn metadata_version(&self) -> StorageFuture<'_, Option<MetadataVersion>> {
        let begin = [WRITE_CONFLICT_RANGES, METADATA_VERSION_KEY].concat();
        let range = KeyRange { end: key_after(&key_after(&begin)), begin };
        let own_writes = Transaction::scan(self, Scan::new(range, 2), Isolation::Snapshot);
        let read_version = Transaction::read_version(self);
        async move {
            let (own_writes, _) = try_join(own_writes, read_version).await?;
            if own_writes.rows.is_empty() { read_metadata_version(self).await } else { Ok(None) }
        }
        .boxed()
    }

    fn set(&self, key: &[u8], value: &[u8]) {
        self.set(key, value);
    }

    fn clear(&self, key: &[u8]) {
        self.clear(key);
    }

    fn clear_range(&self, range: &KeyRange) {
        if !range.is_empty() {
            self.clear_range(&range.begin, &range.end);
        }
    }

    fn atomic(&self, key: &[u8], mutation: MutationType, operand: &[u8]) {
        let mutation = match mutation {
            MutationType::Add => options::MutationType::Add,
            MutationType::BitOr => options::MutationType::BitOr,
            MutationType::BitAnd => options::MutationType::BitAnd,
            MutationType::CompareAndClear => options::MutationType::CompareAndClear,
        };
        self.atomic_op(key, operand, mutation);
    }

    fn add_read_conflict(&self, range: &KeyRange) -> Result<()> {
        Ok(self.add_conflict_range(&range.begin, &range.end, ConflictRangeType::Read)?)
    }

    fn increment_metadata_version(&self) {
        self.atomic_op(METADATA_VERSION_KEY, &[0; 14], options::MutationType::SetVersionstampedValue);
    }

    fn may_hide_own_writes(&self) -> bool {
        true
    }
}

/// A transaction that this crate created, and whose options and writes it therefore knows.
struct FdbAttempt {
    inner: foundationdb::Transaction,
    has_incremented_metadata_version: AtomicBool,
}

impl Transaction for FdbAttempt {
    fn get(&self, key: &[u8], isolation: Isolation) -> StorageFuture<'_, Option<Bytes>> {
        Transaction::get(&self.inner, key, isolation)
    }

    fn scan(&self, scan: Scan, isolation: Isolation) -> StorageFuture<'_, Page> {
        self.inner.scan(scan, isolation)
    }

    fn estimate_bytes(&self, range: &KeyRange) -> StorageFuture<'_, u64> {
        self.inner.estimate_bytes(range)
    }

    fn read_version(&self) -> StorageFuture<'_, u64> {
        self.inner.read_version()
    }

    fn metadata_version(&self) -> StorageFuture<'_, Option<MetadataVersion>> {
        if self.has_incremented_metadata_version.load(Relaxed) {
            return ready(Ok(None)).boxed();
        }
        read_metadata_version(&self.inner)
    }

    fn set(&self, key: &[u8], value: &[u8]) {
        self.inner.set(key, value);
    }

    fn clear(&self, key: &[u8]) {
        self.inner.clear(key);
    }

    fn clear_range(&self, range: &KeyRange) {
        Transaction::clear_range(&self.inner, range);
    }

    fn atomic(&self, key: &[u8], mutation: MutationType, operand: &[u8]) {
        self.inner.atomic(key, mutation, operand);
    }

    fn add_read_conflict(&self, range: &KeyRange) -> Result<()> {
        self.inner.add_read_conflict(range)
    }

    fn increment_metadata_version(&self) {
        self.has_incremented_metadata_version.store(true, Relaxed);
        self.inner.increment_metadata_version();
    }
}

impl Attempt for FdbAttempt {
    fn watch(&self, key: &[u8]) -> StorageFuture<'static, ()> {
        recheck_readiness(self.inner.watch(key)).err_into().boxed()
    }

    fn commit(self: Arc<Self>) -> StorageFuture<'static, ()> {
        async move {
            let attempt = Arc::into_inner(self).ok_or(StorageError::TransactionKept)?;
            recheck_readiness(attempt.inner.commit()).await.map_err(FdbError::from)?;
            Ok(())
        }
        .boxed()
    }
}
