//! A transaction: read-your-writes over a snapshot, with FoundationDB's limits.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::ready;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::commit_request::{CommitRequest, MAX_TRANSACTION_AGE, Watch};
use super::engine::{Engine, make_stopped_error};
use super::read_ahead::ReadAhead;
use super::read_set::ReadSet;
use super::size_estimate::estimate_range_bytes;
use super::snapshot::{Row, Snapshot, collect_page};
use super::transaction_size::exceeds_size_limit;
use super::write_set::{Write, WriteSet};
use crate::error::{Result, StorageError};
use crate::kv::range::{KeyRange, Page, Scan, key_after};
use crate::kv::transaction::{
    Attempt, Isolation, MAX_KEY, MAX_VALUE, MetadataVersion, MutationType, StorageFuture, Transaction,
};

pub(super) struct EmbeddedTransaction {
    snapshot: Arc<Snapshot>,
    started_at: Instant,
    state: Mutex<State>,
    // Dropped last: the last reference closes the database, which requires that no snapshot is in use.
    engine: Arc<Engine>,
}

#[derive(Default)]
struct State {
    write_set: WriteSet,
    read_set: ReadSet,
    watches: Vec<Watch>,
    /// The error of an invalid write, which the commit returns.
    deferred_error: Option<StorageError>,
    read_ahead: Option<ReadAhead>,
}

impl State {
    fn validate_write(&mut self, key: &[u8], value: &[u8]) {
        if key.len() > MAX_KEY {
            self.deferred_error = Some(StorageError::KeyTooLarge);
        } else if value.len() > MAX_VALUE {
            self.deferred_error = Some(StorageError::ValueTooLarge);
        } else if let Err(error) = check_key(key) {
            self.deferred_error = Some(error);
        }
    }

    /// As on FoundationDB, keys that the transaction has already overwritten or cleared cannot conflict.
    fn add_read_conflict(&mut self, range: KeyRange) {
        self.write_set.collect_dependent_ranges(range, &mut self.read_set.ranges);
    }
}

impl EmbeddedTransaction {
    pub(super) fn new(snapshot: Arc<Snapshot>, engine: Arc<Engine>) -> Self {
        Self { snapshot, started_at: Instant::now(), state: Mutex::default(), engine }
    }

    fn check_age(&self) -> Result<(), StorageError> {
        if self.started_at.elapsed() > MAX_TRANSACTION_AGE { Err(StorageError::TooOld) } else { Ok(()) }
    }

    fn read_value(&self, key: &[u8], isolation: Isolation) -> Result<Option<Bytes>> {
        self.check_age()?;
        check_key(key)?;
        let mut state = self.state.lock();
        let own_write = state.write_set.get(key).cloned();
        if let Some(Write::Value(value)) = own_write {
            return Ok(value);
        }
        if isolation == Isolation::Serializable {
            state.read_set.keys.push(key.to_vec());
        }
        drop(state);
        let stored = match isolation {
            Isolation::Snapshot => self.snapshot.get_cached(key),
            Isolation::Serializable => self.snapshot.get(key),
        }?;
        Ok(match own_write {
            Some(write) => write.apply_to(stored),
            None => stored,
        })
    }

    /// Reads a page through the cache and the read-ahead. It ignores the write set and adds no conflict range.
    async fn read_snapshot_page(&self, scan: Scan) -> Result<Page> {
        let read_ahead = self.state.lock().read_ahead.take_if(|read_ahead| read_ahead.matches(&scan));
        let is_sequential = read_ahead.is_some();
        if let Some(mut read_ahead) = read_ahead
            && let Some(page) = read_ahead.take_page(&self.snapshot, &scan).await?
        {
            self.state.lock().read_ahead = Some(read_ahead);
            return Ok(page);
        }
        let page = self.snapshot.read_page(&scan)?;
        if let Some(read_ahead) = ReadAhead::predict(&self.snapshot, scan, &page, is_sequential) {
            self.state.lock().read_ahead = Some(read_ahead);
        }
        Ok(page)
    }

    /// Reads a page with the write set applied.
    fn read_merged_page(&self, Scan { mut range, limit, reverse }: Scan, isolation: Isolation) -> Result<Page> {
        let mut state = self.state.lock();
        let stored = self.snapshot.iter_rows(&range, &state.write_set.cleared_ranges);
        let writes = state.write_set.iter_range(&range);
        let page = match reverse {
            true => collect_page(merge_writes(stored.rev(), writes.rev(), Ordering::Greater), limit),
            false => collect_page(merge_writes(stored, writes, Ordering::Less), limit),
        }?;
        if isolation == Isolation::Serializable {
            match page.rows.last().filter(|_| page.more) {
                Some((last_key, _)) if reverse => range.begin = last_key.to_vec(),
                Some((last_key, _)) => range.end = key_after(last_key),
                None => {}
            }
            state.add_read_conflict(range);
        }
        Ok(page)
    }

    fn write_value(&self, key: &[u8], value: Option<&[u8]>) {
        let mut state = self.state.lock();
        state.validate_write(key, value.unwrap_or_default());
        state.write_set.writes.insert(Bytes::copy_from_slice(key), Write::Value(value.map(Bytes::copy_from_slice)));
    }
}

fn check_key(key: &[u8]) -> Result<(), StorageError> {
    if key.first() == Some(&0xFF) { Err(StorageError::ReservedKey) } else { Ok(()) }
}

fn check_range(range: &KeyRange) -> Result<(), StorageError> {
    if range.end[..] > [0xFF][..] { Err(StorageError::ReservedKey) } else { Ok(()) }
}

/// Applies `writes` to the `stored` rows. In both iterators, `order` is how a key compares with a later one.
fn merge_writes<'a>(
    stored: impl Iterator<Item = Row>,
    writes: impl Iterator<Item = (&'a Bytes, &'a Write)>,
    order: Ordering,
) -> impl Iterator<Item = Row> {
    let (mut stored, mut writes) = (stored.peekable(), writes.peekable());
    std::iter::from_fn(move || {
        loop {
            let Some(&(key, write)) = writes.peek() else { return stored.next() };
            let precedes_write = |row: &Row| row.as_ref().map_or(true, |(stored_key, _)| stored_key.cmp(key) == order);
            if let Some(row) = stored.next_if(precedes_write) {
                return Some(row);
            }
            writes.next();
            let overwritten = stored.next_if(|row| row.as_ref().is_ok_and(|(stored_key, _)| stored_key == key));
            if let Some(value) = write.apply_to(overwritten.and_then(Result::ok).map(|(_, value)| value)) {
                return Some(Ok((key.clone(), value)));
            }
        }
    })
}

impl Transaction for EmbeddedTransaction {
    fn get(&self, key: &[u8], isolation: Isolation) -> StorageFuture<'_, Option<Bytes>> {
        ready(self.read_value(key, isolation)).boxed()
    }

    fn scan(&self, scan: Scan, isolation: Isolation) -> StorageFuture<'_, Page> {
        // Lazy, so that a prefetched page costs nothing unless it is awaited.
        async move {
            self.check_age()?;
            check_range(&scan.range)?;
            let is_cacheable = isolation == Isolation::Snapshot && self.state.lock().write_set.is_empty();
            if is_cacheable { self.read_snapshot_page(scan).await } else { self.read_merged_page(scan, isolation) }
        }
        .boxed()
    }

    fn estimate_bytes(&self, range: &KeyRange) -> StorageFuture<'_, u64> {
        let (snapshot, range) = (self.snapshot.clone(), range.clone());
        let task = tokio::task::spawn_blocking(move || estimate_range_bytes(&snapshot, range));
        async { Ok(task.await.map_err(StorageError::backend)??) }.boxed()
    }

    fn read_version(&self) -> StorageFuture<'_, u64> {
        ready(Ok(self.snapshot.version)).boxed()
    }

    fn metadata_version(&self) -> StorageFuture<'_, Option<MetadataVersion>> {
        let is_unchanged = !self.state.lock().write_set.increments_metadata_version;
        ready(Ok(is_unchanged.then_some(self.snapshot.metadata_version))).boxed()
    }

    fn set(&self, key: &[u8], value: &[u8]) {
        self.write_value(key, Some(value));
    }

    fn clear(&self, key: &[u8]) {
        self.write_value(key, None);
    }

    fn clear_range(&self, range: &KeyRange) {
        let mut state = self.state.lock();
        match check_range(range) {
            Err(error) => state.deferred_error = Some(error),
            Ok(()) if range.is_empty() => {}
            Ok(()) => state.write_set.clear_range(range.clone()),
        }
    }

    fn atomic(&self, key: &[u8], mutation: MutationType, operand: &[u8]) {
        let mut state = self.state.lock();
        state.validate_write(key, operand);
        state.write_set.add_atomic(key, mutation, operand);
    }

    fn add_read_conflict(&self, range: &KeyRange) -> Result<()> {
        self.state.lock().add_read_conflict(range.clone());
        Ok(())
    }

    fn increment_metadata_version(&self) {
        self.state.lock().write_set.increments_metadata_version = true;
    }
}

impl Attempt for EmbeddedTransaction {
    fn watch(&self, key: &[u8]) -> StorageFuture<'static, ()> {
        let (notify, notification) = oneshot::channel();
        let registration = self.read_value(key, Isolation::Serializable).map(|observed_value| {
            self.state.lock().watches.push(Watch { key: key.to_vec(), observed_value, notify });
        });
        async {
            registration?;
            Ok(notification.await.map_err(|_| StorageError::backend("the watch's transaction did not commit"))?)
        }
        .boxed()
    }

    fn commit(self: Arc<Self>) -> StorageFuture<'static, ()> {
        async move {
            // `engine` is bound first, so that it is dropped last.
            let Self { engine, snapshot, started_at, state } =
                Arc::into_inner(self).ok_or(StorageError::TransactionKept)?;
            let State { write_set, mut read_set, watches, deferred_error, .. } = state.into_inner();
            if let Some(error) = deferred_error {
                return Err(error.into());
            }
            if write_set.is_empty() {
                if watches.is_empty() {
                    return Ok(());
                }
                read_set = ReadSet::default();
            }
            if exceeds_size_limit(&write_set, &read_set) {
                return Err(StorageError::TransactionTooLarge.into());
            }
            let (reply, result) = oneshot::channel();
            engine.submit(CommitRequest { snapshot, started_at, write_set, read_set, watches, reply })?;
            Ok(result.await.map_err(|_| make_stopped_error())??)
        }
        .boxed()
    }
}
