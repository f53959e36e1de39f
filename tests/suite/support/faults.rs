//! A back end wrapper with which a test observes, delays, fails and reorders the requests of the code under test.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures::FutureExt;
use futures::future::{BoxFuture, maybe_done, ready};
use mango_layer::kv::*;
use mango_layer::{Result, StorageError};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

/// A summary of a transaction that is about to commit.
#[derive(Debug, Clone, Copy)]
pub struct Commit {
    pub is_background: bool,
    pub changes_catalog: bool,
    pub sets: usize,
    /// Sets, clears and atomic operations.
    pub mutations: usize,
}

/// What happens to a commit.
#[derive(Debug, Clone)]
pub enum Verdict {
    Proceed,
    /// It is not applied, and the client gets this error.
    Reject(StorageError),
    /// It is applied, and the client gets [`StorageError::CommitUnknown`].
    LoseReply,
    /// It is applied, and the client gets this error.
    FailAfterApplying(StorageError),
    /// The client gets this error while the commit is still in flight; see [`Faults::delay_commit`].
    FailBeforeApplying(StorageError),
}

/// The hooks of a [`Faulty`] back end.
pub trait Faults: Send + Sync + 'static {
    /// Called when a point read or a range read is requested, even if it is never awaited.
    fn on_read_request(&self) {}
    /// Delays or fails the reply to a read.
    fn before_read(&self) -> StorageFuture<'_, ()> {
        ready(Ok(())).boxed()
    }
    fn after_read(&self, _key_count: usize, _byte_count: usize) {}
    /// Called when a transaction commits or is dropped, with the number of bytes that it has read.
    fn on_transaction_end(&self, _byte_count: usize) {}
    fn page_limit(&self, requested: usize) -> usize {
        requested
    }
    fn before_commit(&self, _: Commit) -> BoxFuture<'_, Verdict> {
        ready(Verdict::Proceed).boxed()
    }
    /// Runs the real commit.
    fn commit(&self, commit: StorageFuture<'static, ()>) -> StorageFuture<'_, ()> {
        commit
    }
    /// Takes a commit whose client has given up on it. It is submitted when it is first polled.
    fn delay_commit(&self, _: StorageFuture<'static, ()>) {
        panic!("`Verdict::FailBeforeApplying` requires `delay_commit`");
    }
    /// By default no watch ever fires, so that nothing can rely on one.
    fn watch(&self, _: StorageFuture<'static, ()>) -> StorageFuture<'static, ()> {
        std::future::pending().boxed()
    }
}

/// A function that decides each commit.
impl<F: Fn(Commit) -> Verdict + Send + Sync + 'static> Faults for F {
    fn before_commit(&self, commit: Commit) -> BoxFuture<'_, Verdict> {
        ready(self(commit)).boxed()
    }
}

/// Fails one chosen read.
#[derive(Default)]
pub struct ReadFailure(Mutex<Option<(usize, StorageError)>>);

impl ReadFailure {
    /// Makes the read that follows `success_count` more reads fail with `error`.
    pub fn schedule(&self, success_count: usize, error: StorageError) {
        *self.0.lock() = Some((success_count, error));
    }

    /// Makes the next read fail as if its snapshot had expired.
    pub fn expire_snapshot(&self) {
        self.schedule(0, StorageError::TooOld);
    }

    pub fn cancel(&self) {
        *self.0.lock() = None;
    }
}

impl Faults for ReadFailure {
    fn before_read(&self) -> StorageFuture<'_, ()> {
        let mut scheduled = self.0.lock();
        let failure = scheduled.take_if(|(success_count, _)| *success_count == 0);
        scheduled.iter_mut().for_each(|(success_count, _)| *success_count -= 1);
        ready(failure.map_or(Ok(()), |(_, error)| Err(error.into()))).boxed()
    }
}

/// The work that a [`RequestCounter`] has seen.
#[derive(Debug, Clone, Copy, Default)]
pub struct RequestCounts {
    pub read_requests: usize,
    pub keys_read: usize,
    pub bytes_read: usize,
    /// The maximum of the bytes that all open transactions had read.
    pub peak_open_bytes: usize,
    open_bytes: usize,
    pub commits: usize,
}

/// Counts requests. As on a remote cluster, no read completes when it is first polled.
#[derive(Default)]
pub struct RequestCounter(Mutex<RequestCounts>);

impl RequestCounter {
    /// Returns the counts since the previous call.
    pub fn take_counts(&self) -> RequestCounts {
        std::mem::take(&mut self.0.lock())
    }
}

impl Faults for RequestCounter {
    fn on_read_request(&self) {
        self.0.lock().read_requests += 1;
    }

    fn before_read(&self) -> StorageFuture<'_, ()> {
        tokio::task::yield_now().map(Ok).boxed()
    }

    fn after_read(&self, key_count: usize, byte_count: usize) {
        let mut counts = self.0.lock();
        counts.keys_read += key_count;
        counts.bytes_read += byte_count;
        counts.open_bytes += byte_count;
        counts.peak_open_bytes = counts.peak_open_bytes.max(counts.open_bytes);
    }

    fn on_transaction_end(&self, byte_count: usize) {
        let mut counts = self.0.lock();
        counts.open_bytes = counts.open_bytes.saturating_sub(byte_count);
    }

    fn before_commit(&self, _: Commit) -> BoxFuture<'_, Verdict> {
        self.0.lock().commits += 1;
        ready(Verdict::Proceed).boxed()
    }
}

/// Blocks the commits that match a predicate, until the test releases each.
pub struct Gate {
    should_block: fn(Commit) -> bool,
    sender: mpsc::UnboundedSender<oneshot::Sender<Verdict>>,
}

/// The commits that a [`Gate`] blocks. After it is dropped, the gate blocks no more.
pub struct Held(mpsc::UnboundedReceiver<oneshot::Sender<Verdict>>);

pub fn gate(should_block: fn(Commit) -> bool) -> (Arc<Gate>, Held) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Arc::new(Gate { should_block, sender }), Held(receiver))
}

impl Held {
    /// Waits for the next blocked commit. Dropping the returned sender lets it proceed.
    pub async fn next(&mut self) -> oneshot::Sender<Verdict> {
        self.0.recv().await.unwrap()
    }
}

impl Faults for Gate {
    fn before_commit(&self, commit: Commit) -> BoxFuture<'_, Verdict> {
        let (sender, receiver) = oneshot::channel();
        if (self.should_block)(commit) {
            let _ = self.sender.send(sender);
        }
        receiver.map(|verdict| verdict.unwrap_or(Verdict::Proceed)).boxed()
    }
}

/// A back end that calls [`Faults`] around the requests to another.
pub struct Faulty(Arc<dyn Backend>, Arc<dyn Faults>);

impl Faulty {
    pub fn new(backend: Arc<dyn Backend>, faults: Arc<dyn Faults>) -> Self {
        Self(backend, faults)
    }
}

impl Backend for Faulty {
    fn begin(&self, priority: Priority) -> Result<Tx> {
        Ok(Arc::new(FaultyTransaction {
            inner: self.0.begin(priority)?,
            observer: Observer { faults: self.1.clone(), bytes_read: 0.into() },
            priority,
            changes_catalog: false.into(),
            sets: 0.into(),
            mutations: 0.into(),
        }))
    }
}

/// Reports the end of its transaction when it is dropped.
struct Observer {
    faults: Arc<dyn Faults>,
    bytes_read: AtomicUsize,
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.faults.on_transaction_end(*self.bytes_read.get_mut());
    }
}

struct FaultyTransaction {
    inner: Tx,
    observer: Observer,
    priority: Priority,
    changes_catalog: AtomicBool,
    sets: AtomicUsize,
    mutations: AtomicUsize,
}

impl FaultyTransaction {
    /// `measure` returns the number of keys and of bytes in a reply.
    fn wrap_read<'a, T: Send + 'a>(
        &'a self,
        read: StorageFuture<'a, T>,
        measure: fn(&T) -> (usize, usize),
    ) -> StorageFuture<'a, T> {
        let Observer { faults, bytes_read } = &self.observer;
        async move {
            // As on a remote cluster, the read does not see writes that the transaction makes while it is delayed.
            let mut read = pin!(maybe_done(read));
            let _ = futures::poll!(&mut read);
            faults.before_read().await?;
            (&mut read).await;
            let reply = read.take_output().unwrap()?;
            let (key_count, byte_count) = measure(&reply);
            bytes_read.fetch_add(byte_count, Relaxed);
            faults.after_read(key_count, byte_count);
            Ok(reply)
        }
        .boxed()
    }

    fn count_mutation(&self) -> &dyn Attempt {
        self.mutations.fetch_add(1, Relaxed);
        &*self.inner
    }
}

impl Transaction for FaultyTransaction {
    fn get(&self, key: &[u8], isolation: Isolation) -> StorageFuture<'_, Option<Bytes>> {
        self.observer.faults.on_read_request();
        self.wrap_read(self.inner.get(key, isolation), |value| (1, value.as_ref().map_or(0, Bytes::len)))
    }
    fn scan(&self, scan: Scan, isolation: Isolation) -> StorageFuture<'_, Page> {
        self.observer.faults.on_read_request();
        let scan = Scan { limit: self.observer.faults.page_limit(scan.limit), ..scan };
        self.wrap_read(self.inner.scan(scan, isolation), |page| (page.rows.len(), page.byte_len()))
    }
    fn estimate_bytes(&self, range: &KeyRange) -> StorageFuture<'_, u64> {
        self.inner.estimate_bytes(range)
    }
    fn read_version(&self) -> StorageFuture<'_, u64> {
        self.inner.read_version()
    }
    fn metadata_version(&self) -> StorageFuture<'_, Option<MetadataVersion>> {
        self.wrap_read(self.inner.metadata_version(), |_| (0, 0))
    }
    fn set(&self, key: &[u8], value: &[u8]) {
        self.sets.fetch_add(1, Relaxed);
        self.count_mutation().set(key, value);
    }
    fn clear(&self, key: &[u8]) {
        self.count_mutation().clear(key);
    }
    fn clear_range(&self, range: &KeyRange) {
        self.count_mutation().clear_range(range);
    }
    fn atomic(&self, key: &[u8], mutation: MutationType, operand: &[u8]) {
        self.count_mutation().atomic(key, mutation, operand);
    }
    fn add_read_conflict(&self, range: &KeyRange) -> Result<()> {
        self.inner.add_read_conflict(range)
    }
    fn increment_metadata_version(&self) {
        self.changes_catalog.store(true, Relaxed);
        self.inner.increment_metadata_version();
    }
    fn identity(&self) -> usize {
        self.inner.identity()
    }
}

impl Attempt for FaultyTransaction {
    fn watch(&self, key: &[u8]) -> StorageFuture<'static, ()> {
        self.observer.faults.watch(self.inner.watch(key))
    }

    fn commit(self: Arc<Self>) -> StorageFuture<'static, ()> {
        let Self { inner, observer, priority, changes_catalog, sets, mutations } = Arc::into_inner(self).unwrap();
        let summary = Commit {
            is_background: priority == Priority::Batch,
            changes_catalog: changes_catalog.into_inner(),
            sets: sets.into_inner(),
            mutations: mutations.into_inner(),
        };
        async move {
            let observer = observer;
            let faults = &observer.faults;
            let verdict = faults.before_commit(summary).await;
            if let Verdict::FailBeforeApplying(_) = verdict {
                // A commit that is in flight has a read version, even if its transaction has read nothing.
                inner.read_version().await?;
            }
            let commit = async move { inner.commit().await }.boxed();
            match verdict {
                Verdict::Proceed => faults.commit(commit).await,
                Verdict::Reject(error) => Err(error.into()),
                Verdict::LoseReply => faults.commit(commit).await.and(Err(StorageError::CommitUnknown.into())),
                Verdict::FailAfterApplying(error) => faults.commit(commit).await.and(Err(error.into())),
                Verdict::FailBeforeApplying(error) => {
                    faults.delay_commit(commit);
                    Err(error.into())
                }
            }
        }
        .boxed()
    }
}
