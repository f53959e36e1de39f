//! The open fjall database: its configuration, its reserved keys, recovery and shutdown.

use std::sync::Arc;
use std::time::Duration;

use fjall::config::{CompressionPolicy, HashRatioPolicy, PinningPolicy};
use fjall::{AbstractTree, CompressionType, KeyspaceCreateOptions, PersistMode};

use super::directory::DirectoryLock;
use super::journal;
use crate::error::{Error, Result, StorageError};
use crate::kv::range::KeyRange;

/// Stores the range tombstones. Transactions cannot access keys that start with `0xFF`.
const RANGE_TOMBSTONES_KEY: &[u8] = b"\xffcleared";
/// Stores the value of the empty key, which fjall rejects.
pub(super) const EMPTY_KEY_ALIAS: &[u8] = b"\xffempty";
pub(super) const MAX_MEMTABLE_BYTES: u64 = 16 << 20;
/// Replaying a journal of this size takes about as long as the flush that would make it unnecessary.
const MAX_RETAINED_JOURNAL_BYTES: u64 = 256 << 10;
/// Well below half of the platform's default descriptor limit, which leaves the rest for connections.
const MAX_OPEN_TABLES: usize = if cfg!(target_os = "macos") { 48 } else { 320 };
/// One less than the counts at which fjall blocks a writer, which it does without checking for a failed worker.
const MAX_SEALED_MEMTABLES: usize = 3;
const MAX_LEVEL_0_RUNS: usize = 29;

pub(super) struct Storage {
    pub(super) keyspace: fjall::Keyspace,
    pub(super) database: fjall::Database,
    pub(super) directory: Arc<DirectoryLock>,
}

impl Storage {
    /// Verifies the journals, then opens or creates the database with a block cache of `cache_bytes`.
    pub(super) fn open(directory: Arc<DirectoryLock>, cache_bytes: u64) -> Result<Self> {
        let has_journaled_commits = journal::verify_journals(directory.path())?;
        directory.discard_incomplete_creation(has_journaled_commits)?;
        // With fewer workers, fjall's first one spins on compactions that no other is free to take.
        let builder = fjall::Database::builder(directory.path()).cache_size(cache_bytes).worker_threads(4);
        let database = builder.max_cached_files(Some(MAX_OPEN_TABLES)).open().map_err(convert_error)?;
        let keyspace = database.keyspace("keys", make_keyspace_options).map_err(convert_error)?;
        directory.restrict_permissions();
        Ok(Self { keyspace, database, directory })
    }

    pub(super) fn read_range_tombstones(&self) -> Result<Vec<KeyRange>> {
        let Some(value) = self.keyspace.get(RANGE_TOMBSTONES_KEY).map_err(convert_error)? else {
            return Ok(Vec::new());
        };
        let bounds: Vec<(Vec<u8>, Vec<u8>)> = foundationdb_tuple::unpack(&value)
            .map_err(|error| Error::corruption(format!("cannot decode the range tombstones: {error}")))?;
        Ok(bounds.into_iter().map(|(begin, end)| KeyRange { begin, end }).collect())
    }

    pub(super) fn write_range_tombstones(&self, batch: &mut fjall::OwnedWriteBatch, range_tombstones: &[KeyRange]) {
        let bounds: Vec<_> = range_tombstones.iter().map(|range| (&range.begin, &range.end)).collect();
        batch.insert(&self.keyspace, RANGE_TOMBSTONES_KEY, foundationdb_tuple::pack(&bounds));
    }

    /// Fails if a journal write, a flush or a compaction has failed. fjall then rejects all writes until it is reopened.
    pub(super) fn check_health(&self) -> Result<(), StorageError> {
        self.database.persist(PersistMode::Buffer).map_err(convert_error)
    }

    /// Blocks until flushes and compactions have caught up enough for another batch.
    pub(super) fn wait_for_write_capacity(&self) -> Result<(), StorageError> {
        self.wait_until(|| {
            self.keyspace.sealed_memtable_count() < MAX_SEALED_MEMTABLES
                && self.keyspace.tree.l0_run_count() < MAX_LEVEL_0_RUNS
        })
    }

    /// Blocks until all writes are in tables.
    pub(super) fn flush(&self) -> Result<(), StorageError> {
        self.keyspace.rotate_memtable().map_err(convert_error)?;
        self.wait_until(|| self.keyspace.sealed_memtable_count() == 0)
    }

    fn wait_until(&self, condition: impl Fn() -> bool) -> Result<(), StorageError> {
        while !condition() {
            self.check_health()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Whether replaying the journals would noticeably delay the next open. fjall reads them in full, even if flushed.
    pub(super) fn has_large_journal(&self) -> bool {
        self.database.journal_disk_space().is_ok_and(|bytes| bytes > MAX_RETAINED_JOURNAL_BYTES)
    }

    /// Flushes, closes the database and empties its journals.
    pub(super) fn close_and_truncate_journals(self) -> Result<(), StorageError> {
        self.flush()?;
        let Self { keyspace, database, directory } = self;
        drop((keyspace, database));
        journal::truncate_journals(directory.path()).map_err(StorageError::backend)
    }
}

/// Most reads are point reads of documents that an index has named, which hashed blocks serve without a search.
fn make_keyspace_options() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .max_memtable_size(MAX_MEMTABLE_BYTES)
        .data_block_hash_ratio_policy(HashRatioPolicy::all(1.5))
        .data_block_compression_policy(CompressionPolicy::new([CompressionType::None, CompressionType::Lz4]))
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .index_block_pinning_policy(PinningPolicy::all(true))
}

/// Returns the fjall key that stores `key`.
pub(super) fn encode_key(key: &[u8]) -> &[u8] {
    if key.is_empty() { EMPTY_KEY_ALIAS } else { key }
}

pub(super) fn convert_error(error: fjall::Error) -> StorageError {
    match error {
        fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => StorageError::backend(error),
        fjall::Error::Poisoned => {
            StorageError::backend("a background flush or compaction failed; the log has the cause, such as a full disk")
        }
        other => StorageError::backend(other),
    }
}
