//! A transaction wrapper that counts keys and round trips.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use bytes::Bytes;
use futures::FutureExt;

use super::range::{KeyRange, Page, Scan};
use super::transaction::{Isolation, MetadataVersion, MutationType, StorageFuture, Transaction};
use crate::error::Result;

/// A transaction that counts the keys it reads and the round trips it would take to a remote cluster.
pub struct InstrumentedTransaction<'a> {
    inner: &'a dyn Transaction,
    keys: AtomicU64,
    round_trips: AtomicU64,
}

impl<'a> InstrumentedTransaction<'a> {
    /// Wraps `inner`, with both counts at 0.
    pub fn new(inner: &'a dyn Transaction) -> Self {
        Self { inner, keys: AtomicU64::new(0), round_trips: AtomicU64::new(0) }
    }

    /// Returns the number of point reads plus the number of rows in all pages.
    pub fn keys_read(&self) -> u64 {
        self.keys.load(Relaxed)
    }

    /// Returns the length of the longest chain of reads in which each started after the previous one completed.
    pub fn round_trips(&self) -> u64 {
        self.round_trips.load(Relaxed)
    }

    fn count_read<'b, T: Send + 'b>(
        &'b self,
        read: StorageFuture<'b, T>,
        keys: fn(&T) -> usize,
    ) -> StorageFuture<'b, T> {
        let round_trip = self.round_trips() + 1;
        async move {
            // The embedded back end completes reads at once, which would make parallel reads appear sequential.
            yield_once().await;
            let reply = read.await?;
            self.round_trips.fetch_max(round_trip, Relaxed);
            self.keys.fetch_add(keys(&reply) as u64, Relaxed);
            Ok(reply)
        }
        .boxed()
    }
}

async fn yield_once() {
    let mut has_yielded = false;
    let poll = |context: &mut std::task::Context<'_>| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    };
    std::future::poll_fn(poll).await;
}

impl std::fmt::Debug for InstrumentedTransaction<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InstrumentedTransaction")
            .field("keys", &self.keys)
            .field("round_trips", &self.round_trips)
            .finish()
    }
}

impl Transaction for InstrumentedTransaction<'_> {
    fn get(&self, key: &[u8], isolation: Isolation) -> StorageFuture<'_, Option<Bytes>> {
        self.count_read(self.inner.get(key, isolation), |_| 1)
    }

    fn scan(&self, scan: Scan, isolation: Isolation) -> StorageFuture<'_, Page> {
        self.count_read(self.inner.scan(scan, isolation), |page| page.rows.len())
    }

    fn estimate_bytes(&self, range: &KeyRange) -> StorageFuture<'_, u64> {
        self.inner.estimate_bytes(range)
    }

    fn read_version(&self) -> StorageFuture<'_, u64> {
        self.inner.read_version()
    }

    fn metadata_version(&self) -> StorageFuture<'_, Option<MetadataVersion>> {
        self.inner.metadata_version()
    }

    fn set(&self, key: &[u8], value: &[u8]) {
        self.inner.set(key, value);
    }

    fn clear(&self, key: &[u8]) {
        self.inner.clear(key);
    }

    fn clear_range(&self, range: &KeyRange) {
        self.inner.clear_range(range);
    }

    fn atomic(&self, key: &[u8], mutation: MutationType, operand: &[u8]) {
        self.inner.atomic(key, mutation, operand);
    }

    fn add_read_conflict(&self, range: &KeyRange) -> Result<()> {
        self.inner.add_read_conflict(range)
    }

    fn increment_metadata_version(&self) {
        self.inner.increment_metadata_version();
    }

    fn identity(&self) -> usize {
        self.inner.identity()
    }

    fn may_hide_own_writes(&self) -> bool {
        self.inner.may_hide_own_writes()
    }
}
