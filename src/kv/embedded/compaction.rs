//! Major compactions while no commits arrive, for scan speed and to erase dropped data.
//!
//! fjall merges tables only as new ones are flushed. Without this, the tombstones of the last writes would slow every
//! scan, and a dropped collection would stay readable on disk, until enough further data is written.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::snapshot::Snapshot;
use super::storage::convert_error;
use crate::error::StorageError;

/// The time without commits before each step.
pub(super) const IDLE_INTERVAL: Duration = Duration::from_millis(40);
const MIN_WRITES_TO_FLUSH: u64 = 20_000;
/// A major compaction blocks other compactions and shutdown, so a larger database gets one only for an erasure.
const MAX_COMPACTED_BYTES: u64 = 1 << 30;
/// After a compaction, the next erasure waits for this multiple of its duration.
const ERASURE_BACKOFF_FACTOR: u32 = 10;

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    /// A snapshot was published after the last deletion, so that a rotation lets fjall discard the deleted versions.
    PreparingErasure,
    Flushing,
    Compacting(JoinHandle<fjall::Result<()>>, Instant),
    ReleasingTables,
}

/// The progress of removing dropped data from the files.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Erasure {
    /// No erasure is due in this process.
    #[default]
    None,
    /// Tables and journals may contain dropped data.
    Requested,
    /// The current cycle of stages removes it from the tables.
    Compacting,
    /// Only the journals may contain it.
    AwaitingJournalTruncation,
}

#[derive(Default)]
pub(super) struct CompactionScheduler {
    pub(super) erasure: Erasure,
    stage: Stage,
    writes_since_flush: u64,
    writes_since_compaction: u64,
    /// The earliest time for the next erasure.
    pub(super) next_erasure_at: Option<Instant>,
}

impl CompactionScheduler {
    pub(super) fn record_writes(&mut self, write_count: usize) {
        self.writes_since_flush += write_count as u64;
    }

    pub(super) fn has_work(&self) -> bool {
        self.writes_since_flush >= MIN_WRITES_TO_FLUSH
            || self.erasure != Erasure::None
            || !matches!(self.stage, Stage::Idle)
    }

    /// Advances by one stage without blocking. `latest` must have no range tombstones.
    ///
    /// Returns whether the caller must publish a new snapshot before the next step.
    pub(super) fn run_step(&mut self, latest: &Snapshot) -> Result<bool, StorageError> {
        let keyspace = &latest.keyspace;
        self.stage = match std::mem::take(&mut self.stage) {
            Stage::Idle if self.can_start_erasure(latest) => {
                (self.erasure, self.stage) = (Erasure::Compacting, Stage::PreparingErasure);
                return Ok(true);
            }
            Stage::Idle if self.writes_since_flush < MIN_WRITES_TO_FLUSH => Stage::Idle,
            Stage::Idle | Stage::PreparingErasure => {
                self.writes_since_compaction += std::mem::take(&mut self.writes_since_flush);
                keyspace.rotate_memtable().map_err(convert_error)?;
                Stage::Flushing
            }
            Stage::Flushing if keyspace.sealed_memtable_count() > 0 => Stage::Flushing,
            Stage::Flushing if self.should_compact(keyspace) => {
                self.writes_since_compaction = 0;
                let keyspace = keyspace.clone();
                let thread = std::thread::Builder::new().name("mango-compact".into());
                let thread = thread.spawn(move || keyspace.major_compact()).map_err(StorageError::backend)?;
                Stage::Compacting(thread, Instant::now())
            }
            Stage::Compacting(thread, started_at) if !thread.is_finished() => Stage::Compacting(thread, started_at),
            finished @ (Stage::Flushing | Stage::Compacting(..)) => {
                self.finish_compaction(finished);
                // The latest snapshot still reads the replaced tables.
                self.stage = Stage::ReleasingTables;
                return Ok(true);
            }
            Stage::ReleasingTables => {
                // On a rotation, fjall deletes the tables that no snapshot reads.
                keyspace.rotate_memtable().map_err(convert_error)?;
                Stage::Idle
            }
        };
        Ok(false)
    }

    /// An older snapshot would make the compaction retain the deleted versions.
    fn can_start_erasure(&self, latest: &Snapshot) -> bool {
        self.erasure == Erasure::Requested
            && latest.is_only_snapshot()
            && self.next_erasure_at.is_none_or(|time| time <= Instant::now())
    }

    /// Waiting until a quarter of the keys have changed bounds the compaction work for each write.
    fn should_compact(&self, keyspace: &fjall::Keyspace) -> bool {
        self.erasure == Erasure::Compacting
            || (self.writes_since_compaction * 4 >= keyspace.approximate_len() as u64
                && keyspace.disk_space() <= MAX_COMPACTED_BYTES)
    }

    /// Blocks until a running compaction has finished.
    pub(super) fn wait_for_compaction(&mut self) {
        let stage = std::mem::take(&mut self.stage);
        self.finish_compaction(stage);
    }

    fn finish_compaction(&mut self, stage: Stage) {
        let Stage::Compacting(thread, started_at) = stage else { return };
        let result = thread.join().unwrap_or(Err(fjall::Error::Poisoned)).map_err(convert_error);
        if let Err(error) = &result {
            tracing::warn!(%error, "a major compaction failed");
        }
        self.next_erasure_at = Some(Instant::now() + started_at.elapsed() * ERASURE_BACKOFF_FACTOR);
        if self.erasure == Erasure::Compacting {
            // After a failure, the erasure marker makes the next open try again.
            self.erasure = if result.is_ok() { Erasure::AwaitingJournalTruncation } else { Erasure::None };
        }
    }

    /// Whether no stage is in progress.
    pub(super) fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle)
    }
}

impl Drop for CompactionScheduler {
    fn drop(&mut self) {
        self.wait_for_compaction();
    }
}
