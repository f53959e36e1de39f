//! The commit thread: it feeds the committer, and reopens the storage after a disk error or an erasure.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::commit_request::CommitRequest;
use super::committer::{Committer, PublishedSnapshot, RetainedState};
use super::compaction::IDLE_INTERVAL;
use super::directory::DirectoryLock;
use super::read_cache::ReadCache;
use super::snapshot::Snapshot;
use super::storage::{MAX_MEMTABLE_BYTES, Storage};
use crate::error::{Error, Result, StorageError};

const MAX_GROUP_COMMITS: usize = 1024;
/// After a disk error, the time between write probes, and between attempts to reopen.
const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);

/// The handle on a running commit thread. Dropping it closes the database.
pub(super) struct Engine {
    published: Arc<PublishedSnapshot>,
    write_error: Arc<Mutex<Option<StorageError>>>,
    // Dropped before `thread`: closing the queue stops the thread.
    queue: Sender<CommitRequest>,
    thread: JoinOnDrop,
}

/// Ensures that the directory is unlocked when the engine's drop returns.
struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

impl Engine {
    pub(super) fn start(path: &Path, cache_bytes: u64) -> Result<Self> {
        let (queue, requests) = mpsc::channel();
        let thread = CommitThread {
            directory: Arc::new(DirectoryLock::acquire(path)?),
            cache_bytes,
            published: Arc::new(RwLock::new(Err(make_stopped_error()))),
            write_error: Arc::default(),
            requests,
        };
        let committer = thread.open_committer(&mut RetainedState::default())?;
        *thread.published.write() = Ok(committer.latest().clone());
        let (published, write_error) = (thread.published.clone(), thread.write_error.clone());
        let builder = std::thread::Builder::new().name("mango-commit".into());
        let thread = builder.spawn(move || thread.run(committer)).map_err(StorageError::backend)?;
        Ok(Self { published, write_error, queue, thread: JoinOnDrop(Some(thread)) })
    }

    pub(super) fn get_latest_snapshot(&self) -> Result<Arc<Snapshot>, StorageError> {
        self.published.read().clone()
    }

    pub(super) fn submit(&self, request: CommitRequest) -> Result<(), StorageError> {
        self.queue.send(request).map_err(|_| StorageError::NotCommitted(make_stopped_error().into()))
    }

    pub(super) fn check_writable(&self) -> Result<(), StorageError> {
        if self.thread.0.as_ref().is_none_or(JoinHandle::is_finished) {
            return Err(make_stopped_error());
        }
        self.write_error.lock().clone().map_or(Ok(()), Err)
    }
}

pub(super) fn make_stopped_error() -> StorageError {
    StorageError::backend("the commit thread has stopped")
}

enum Health {
    Writable,
    /// A write failed. Reads continue on the last snapshot, and the disk is probed again at `probe_at`.
    Failed {
        probe_at: Instant,
    },
    /// The disk accepts writes again. The storage is reopened as soon as no transaction is open.
    Recoverable,
}

struct CommitThread {
    directory: Arc<DirectoryLock>,
    cache_bytes: u64,
    published: Arc<PublishedSnapshot>,
    /// The reason why commits are rejected.
    write_error: Arc<Mutex<Option<StorageError>>>,
    requests: Receiver<CommitRequest>,
}

impl CommitThread {
    fn open_committer(&self, retained: &mut RetainedState) -> Result<Committer> {
        let storage = Storage::open(self.directory.clone(), self.cache_bytes / 2)?;
        Committer::new(storage, ReadCache::new(self.cache_bytes / 2), self.published.clone(), retained)
    }

    fn run(self, mut committer: Committer) {
        let mut health = Health::Writable;
        loop {
            let is_writable = matches!(health, Health::Writable);
            let timeout = if is_writable { committer.get_idle_timeout() } else { IDLE_INTERVAL };
            let request = match self.requests.recv_timeout(timeout) {
                Ok(request) => Some(request),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => {
                    *self.published.write() = Err(make_stopped_error());
                    committer.close(is_writable);
                    return;
                }
            };
            health = match health {
                Health::Writable => self.process_request(&mut committer, request),
                unwritable => self.reject_request(request, unwritable),
            };
            let needs_reopen = match health {
                Health::Writable => committer.needs_journal_truncation(),
                Health::Failed { .. } => false,
                Health::Recoverable => true,
            };
            if needs_reopen {
                let Some(reopened) = self.reopen_if_unused(committer, &mut health) else { return };
                committer = reopened;
            }
        }
    }

    /// Commits `request` together with all queued ones, or runs background work if there is none.
    fn process_request(&self, committer: &mut Committer, request: Option<CommitRequest>) -> Health {
        let mut replies = Vec::new();
        let result = match request {
            Some(first) => {
                let requests = std::iter::once(first).chain(self.requests.try_iter()).take(MAX_GROUP_COMMITS);
                committer.commit(requests, &mut replies)
            }
            None => committer.run_idle_step(),
        };
        let health = result.map_or_else(|error| self.record_failure(error), |()| Health::Writable);
        for (reply, result) in replies {
            let _ = reply.send(result);
        }
        committer.trim_history();
        health
    }

    fn record_failure(&self, error: StorageError) -> Health {
        let directory = self.directory.path().display();
        tracing::error!(%directory, %error, "the database rejects writes until the disk accepts them again");
        *self.write_error.lock() = Some(error);
        Health::Failed { probe_at: Instant::now() + RECOVERY_INTERVAL }
    }

    /// Rejects `request`, and probes the disk if that is due.
    fn reject_request(&self, request: Option<CommitRequest>, health: Health) -> Health {
        if let Some(request) = request {
            let cause = self.write_error.lock().clone().unwrap_or_else(make_stopped_error);
            let _ = request.reply.send(Err(StorageError::NotCommitted(cause.into())));
        }
        match health {
            Health::Failed { probe_at } if probe_at <= Instant::now() => {
                // Recovery may have to flush a full memtable.
                if self.directory.can_write(MAX_MEMTABLE_BYTES) {
                    Health::Recoverable
                } else {
                    Health::Failed { probe_at: Instant::now() + RECOVERY_INTERVAL }
                }
            }
            unchanged => unchanged,
        }
    }

    /// Closes and reopens the storage if no transaction is open. New transactions block during the first attempt, and
    /// fail between later attempts. Returns `None` if the engine was dropped while the storage was closed.
    fn reopen_if_unused(&self, committer: Committer, health: &mut Health) -> Option<Committer> {
        let mut published = self.published.write();
        if !committer.is_unused() {
            return Some(committer);
        }
        *published = Err(make_stopped_error());
        let mut retained = committer.close(matches!(health, Health::Writable));
        loop {
            let exists = self.directory.check_database_exists().map_err(Error::from);
            match exists.and_then(|()| self.open_committer(&mut retained)) {
                Ok(committer) => {
                    *published = Ok(committer.latest().clone());
                    *health = Health::Writable;
                    if self.write_error.lock().take().is_some() {
                        tracing::warn!("the database was reopened and accepts writes again");
                    }
                    return Some(committer);
                }
                Err(error) => {
                    let error = if let Error::Storage(error) = error { error } else { StorageError::backend(error) };
                    *published = Err(error.clone());
                    self.record_failure(error);
                }
            }
            drop(published);
            // No transaction can start, so the queue only reports the engine's drop.
            if let Err(RecvTimeoutError::Disconnected) = self.requests.recv_timeout(RECOVERY_INTERVAL) {
                return None;
            }
            published = self.published.write();
        }
    }
}
