//! Orders commits, detects conflicts, and writes all queued commits with one sync.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fjall::PersistMode;
use parking_lot::RwLock;

use super::commit_group::CommitGroup;
use super::commit_request::{CommitRequest, MAX_TRANSACTION_AGE, ReplySender, Watch};
use super::compaction::{CompactionScheduler, Erasure, IDLE_INTERVAL};
use super::read_cache::ReadCache;
use super::snapshot::Snapshot;
use super::storage::{EMPTY_KEY_ALIAS, Storage, convert_error};
use super::write_set::WriteSet;
use crate::error::{Result, StorageError};
use crate::kv::transaction::MetadataVersion;

/// The number of range-deleted keys that one batch purges: with commits, without commits, and during shutdown.
const PURGE_LIMIT_WITH_COMMITS: usize = 64;
const PURGE_LIMIT_WHEN_IDLE: usize = 2048;
const PURGE_LIMIT_ON_CLOSE: usize = 65_536;
/// How often an idle committer checks whether fjall's background work has failed.
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The snapshot that new transactions read, or the reason why the storage is closed.
pub(super) type PublishedSnapshot = RwLock<Result<Arc<Snapshot>, StorageError>>;

/// The state that carries over from one open [`Storage`] to the next in the same process.
#[derive(Default)]
pub(super) struct RetainedState {
    version: u64,
    metadata_version: MetadataVersion,
    watches: Vec<Watch>,
    next_erasure_at: Option<Instant>,
}

/// A written group, retained while a transaction that started before it may still commit.
struct HistoryEntry {
    write_set: WriteSet,
    base: Weak<Snapshot>,
    version: u64,
    committed_at: Instant,
}

pub(super) struct Committer {
    latest: Arc<Snapshot>,
    published: Arc<PublishedSnapshot>,
    history: VecDeque<HistoryEntry>,
    watches: Vec<Watch>,
    compaction: CompactionScheduler,
    /// Whether the last batch in the journal has acknowledged commits.
    is_last_batch_acknowledged: bool,
    storage: Storage,
}

impl Committer {
    /// Takes over `retained` on success. The caller must store [`latest`](Self::latest) in `published`.
    pub(super) fn new(
        storage: Storage,
        cache: ReadCache,
        published: Arc<PublishedSnapshot>,
        retained: &mut RetainedState,
    ) -> Result<Self> {
        let stored = storage.database.snapshot();
        let latest = Arc::new(Snapshot {
            version: stored.seqno().max(retained.version + 1),
            stored,
            keyspace: storage.keyspace.clone(),
            metadata_version: retained.metadata_version,
            range_tombstones: storage.read_range_tombstones()?,
            cache: cache.into(),
        });
        let mut compaction = CompactionScheduler::default();
        compaction.next_erasure_at = retained.next_erasure_at;
        if storage.directory.is_erasure_pending() {
            compaction.erasure = Erasure::Requested;
        }
        let (history, watches) = (VecDeque::new(), Vec::new());
        let mut committer =
            Self { latest, published, history, watches, compaction, is_last_batch_acknowledged: false, storage };
        committer.evaluate_watches(std::mem::take(&mut retained.watches));
        Ok(committer)
    }

    pub(super) fn latest(&self) -> &Arc<Snapshot> {
        &self.latest
    }

    /// Whether no transaction is open. The result stays true only while the caller holds the write lock on `published`.
    pub(super) fn is_unused(&self) -> bool {
        // This committer and `published` each hold a reference.
        Arc::strong_count(&self.latest) == 2 && self.latest.is_only_snapshot()
    }

    /// Whether the journals contain dropped data, which only closing the storage can remove.
    pub(super) fn needs_journal_truncation(&self) -> bool {
        self.compaction.erasure == Erasure::AwaitingJournalTruncation && self.compaction.is_idle()
    }

    /// Returns the time without commits after which [`run_idle_step`](Self::run_idle_step) is due.
    pub(super) fn get_idle_timeout(&self) -> Duration {
        if !self.latest.range_tombstones.is_empty() {
            Duration::ZERO
        } else if self.compaction.has_work() {
            IDLE_INTERVAL
        } else {
            HEALTH_CHECK_INTERVAL
        }
    }

    /// Runs one step of background work. After an error, the storage must be reopened.
    pub(super) fn run_idle_step(&mut self) -> Result<(), StorageError> {
        self.storage.check_health()?;
        if !self.latest.range_tombstones.is_empty() || self.compaction.run_step(&self.latest)? {
            self.write_maintenance_batch(PURGE_LIMIT_WHEN_IDLE)?;
        }
        Ok(())
    }

    /// Purges up to `purge_limit` range-deleted keys and publishes a snapshot. Writes a batch even if there are none.
    fn write_maintenance_batch(&mut self, purge_limit: usize) -> Result<(), StorageError> {
        let mut group = CommitGroup::new(self.latest.clone());
        group.purge_range_tombstone(purge_limit)?;
        self.storage.wait_for_write_capacity()?;
        self.write_group(group, false).map_err(convert_error)
    }

    /// Commits `requests` as one group, and appends the result of each to `replies`.
    ///
    /// Returns an error if the storage must be reopened. The caller sends the replies after this returns, so that the
    /// retry of a conflicting transaction reads the commit that it conflicted with.
    pub(super) fn commit(
        &mut self,
        requests: impl Iterator<Item = CommitRequest>,
        replies: &mut Vec<(ReplySender, Result<(), StorageError>)>,
    ) -> Result<(), StorageError> {
        let mut group = CommitGroup::new(self.latest.clone());
        let (mut accepted, mut watches, mut preparation) = (Vec::new(), Vec::new(), Ok(()));
        for request in requests {
            if let Err(rejection) = self.check_conflicts(&request, &group) {
                replies.push((request.reply, Err(rejection)));
                continue;
            }
            accepted.push(request.reply);
            watches.extend(request.watches);
            preparation = preparation.and_then(|()| group.add_commit(request.write_set));
        }
        if accepted.is_empty() {
            return Ok(());
        }
        let not_committed = |cause: &StorageError| StorageError::NotCommitted(cause.clone().into());
        let preparation = preparation.and_then(|()| group.purge_range_tombstone(PURGE_LIMIT_WITH_COMMITS));
        let (result, storage_error) = if let Err(read_error) = preparation {
            (Err(not_committed(&read_error)), None)
        } else if let Err(error) = self.storage.wait_for_write_capacity() {
            (Err(not_committed(&error)), Some(error))
        } else if let Err(error) = self.write_group(group, true) {
            // fjall reports an earlier failure before it writes to the journal.
            let is_rejected = matches!(error, fjall::Error::Poisoned);
            let error = convert_error(error);
            (Err(if is_rejected { not_committed(&error) } else { error.clone() }), Some(error))
        } else {
            self.evaluate_watches(watches);
            (Ok(()), None)
        };
        replies.extend(accepted.into_iter().map(|reply| (reply, result.clone())));
        storage_error.map_or(Ok(()), Err)
    }

    fn check_conflicts(&self, request: &CommitRequest, group: &CommitGroup) -> Result<(), StorageError> {
        if request.read_set.is_empty() {
            return Ok(());
        }
        if request.started_at.elapsed() > MAX_TRANSACTION_AGE {
            return Err(StorageError::TooOld);
        }
        let concurrent = self.history.iter().rev().take_while(|entry| entry.version > request.snapshot.version);
        let mut write_sets = concurrent.map(|entry| &entry.write_set).chain([&group.write_set]);
        let has_conflict = write_sets.any(|write_set| request.read_set.conflicts_with(write_set));
        if has_conflict { Err(StorageError::Conflict) } else { Ok(()) }
    }

    /// Writes and syncs `group`, then publishes the snapshot that includes it.
    fn write_group(&mut self, group: CommitGroup, has_commits: bool) -> fjall::Result<()> {
        let CommitGroup { base, write_set, range_tombstones, drops_data } = group;
        let Storage { database, keyspace, directory } = &self.storage;
        if drops_data {
            directory.set_erasure_pending(true);
            self.compaction.erasure = Erasure::Requested;
        }
        let mut batch = fjall::OwnedWriteBatch::with_capacity(database.clone(), write_set.writes.len() + 1);
        for (key, write) in &write_set.writes {
            let key = if key.is_empty() { EMPTY_KEY_ALIAS.into() } else { key.clone() };
            match write.apply_to(None) {
                Some(value) => batch.insert(keyspace, key, value),
                None => batch.remove(keyspace, key),
            }
        }
        // Rotating an empty memtable has no effect, so a maintenance batch always writes this key.
        if range_tombstones != base.range_tombstones || !has_commits {
            self.storage.write_range_tombstones(&mut batch, &range_tombstones);
        }
        if !batch.is_empty() {
            self.is_last_batch_acknowledged = has_commits;
        }
        batch.durability(Some(PersistMode::SyncData)).commit()?;

        let stored = database.snapshot();
        let version = stored.seqno().max(base.version + 1);
        base.cache.record_writes(write_set.writes.keys(), version);
        let metadata_version = base.metadata_version.0 + u128::from(write_set.increments_metadata_version);
        self.latest = Arc::new(Snapshot {
            stored,
            keyspace: keyspace.clone(),
            version,
            metadata_version: MetadataVersion(metadata_version),
            range_tombstones,
            cache: base.cache.clone(),
        });
        *self.published.write() = Ok(self.latest.clone());

        self.watches.retain(|watch| !watch.notify.is_closed());
        let affected = self.watches.extract_if(.., |watch| write_set.get(&watch.key).is_some()).collect();
        self.evaluate_watches(affected);
        self.compaction.record_writes(write_set.writes.len());
        let committed_at = Instant::now();
        self.history.push_back(HistoryEntry { write_set, base: Arc::downgrade(&base), version, committed_at });
        Ok(())
    }

    /// Notifies each of `watches` whose key has changed, and registers the others.
    fn evaluate_watches(&mut self, watches: Vec<Watch>) {
        for watch in watches {
            if self.latest.get(&watch.key).is_ok_and(|value| value == watch.observed_value) {
                self.watches.push(watch);
            } else {
                let _ = watch.notify.send(());
            }
        }
    }

    /// Discards the history that no transaction can conflict with.
    pub(super) fn trim_history(&mut self) {
        let is_obsolete = |entry: &mut HistoryEntry| {
            entry.base.strong_count() == 0 || entry.committed_at.elapsed() > MAX_TRANSACTION_AGE
        };
        while self.history.pop_front_if(is_obsolete).is_some() {}
    }

    /// Closes the storage. If it `is_writable`, first completes a pending erasure and empties a large journal.
    ///
    /// No transaction may be open, and `published` must not hold a snapshot.
    pub(super) fn close(mut self, is_writable: bool) -> RetainedState {
        self.compaction.wait_for_compaction();
        let retained = RetainedState {
            version: self.latest.version,
            // Recovery may apply a commit that failed.
            metadata_version: MetadataVersion(self.latest.metadata_version.0 + u128::from(!is_writable)),
            watches: std::mem::take(&mut self.watches),
            next_erasure_at: self.compaction.next_erasure_at,
        };
        // A shutdown publishes its remaining batches to no reader.
        self.published = Arc::new(RwLock::new(Ok(self.latest.clone())));
        if is_writable
            && self.storage.directory.check_database_exists().is_ok()
            && let Err(error) = self.shut_down_storage()
        {
            tracing::warn!(%error, "cannot compact the database on close; all commits are durable");
        }
        retained
    }

    fn shut_down_storage(mut self) -> Result<(), StorageError> {
        if matches!(self.compaction.erasure, Erasure::Requested | Erasure::Compacting) {
            while !self.latest.range_tombstones.is_empty() {
                self.write_maintenance_batch(PURGE_LIMIT_ON_CLOSE)?;
                self.history.clear();
            }
            self.write_maintenance_batch(0)?;
            self.storage.flush()?;
            self.storage.keyspace.major_compact().map_err(convert_error)?;
        }
        let is_erasing = self.compaction.erasure != Erasure::None;
        if !is_erasing && !self.storage.has_large_journal() {
            // Recovery takes an invalid last batch for a torn write, so the last batch must have no commits.
            return if self.is_last_batch_acknowledged { self.write_maintenance_batch(0) } else { Ok(()) };
        }
        let Self { storage, latest, published, .. } = self;
        drop((latest, published));
        let directory = storage.directory.clone();
        storage.close_and_truncate_journals()?;
        if is_erasing {
            directory.set_erasure_pending(false);
        }
        Ok(())
    }
}
