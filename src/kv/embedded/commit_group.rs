//! Merges the commits that share one sync into a single set of plain values.

use std::sync::Arc;

use bytes::Bytes;

use super::snapshot::Snapshot;
use super::write_set::{Write, WriteSet};
use crate::error::StorageError;
use crate::kv::range::{KeyRange, key_after};

/// The number of keys of a cleared range that its own commit deletes. A range tombstone hides the rest.
const MAX_IMMEDIATE_DELETIONS: usize = 1024;

pub(super) struct CommitGroup {
    /// The snapshot to which the group applies.
    pub(super) base: Arc<Snapshot>,
    /// Contains no [`Write::Atomic`].
    pub(super) write_set: WriteSet,
    /// The range tombstones of the next snapshot.
    pub(super) range_tombstones: Vec<KeyRange>,
    /// Whether a commit dropped data: it changed the metadata version and cleared a range that had keys.
    pub(super) drops_data: bool,
}

impl CommitGroup {
    pub(super) fn new(base: Arc<Snapshot>) -> Self {
        let range_tombstones = base.range_tombstones.clone();
        Self { base, write_set: WriteSet::default(), range_tombstones, drops_data: false }
    }

    /// Applies `write_set` after the commits that were added earlier.
    pub(super) fn add_commit(&mut self, mut write_set: WriteSet) -> Result<(), StorageError> {
        self.write_set.increments_metadata_version |= write_set.increments_metadata_version;
        for range in std::mem::take(&mut write_set.cleared_ranges) {
            self.write_set.clear_range(range.clone());
            let deleted_count = self.delete_keys(range, MAX_IMMEDIATE_DELETIONS)?;
            self.drops_data |= deleted_count > 0 && write_set.increments_metadata_version;
        }
        for (key, write) in &mut write_set.writes {
            if let Write::Atomic(_) = write {
                let current = match self.write_set.get(key) {
                    Some(earlier) => earlier.apply_to(None),
                    None => self.base.get(key)?,
                };
                *write = Write::Value(write.apply_to(current));
            }
        }
        // A range tombstone would hide a new key, so its keys are deleted first.
        while let Some(index) = self.range_tombstones.iter().position(|range| write_set.overlaps(range)) {
            let range = self.range_tombstones.remove(index);
            self.delete_keys(range, usize::MAX)?;
        }
        if self.write_set.writes.is_empty() {
            self.write_set.writes = write_set.writes;
        } else {
            self.write_set.writes.extend(write_set.writes);
        }
        Ok(())
    }

    /// Deletes up to `limit` of the keys that the last range tombstone hides.
    pub(super) fn purge_range_tombstone(&mut self, limit: usize) -> Result<(), StorageError> {
        self.range_tombstones.pop().map_or(Ok(0), |range| self.delete_keys(range, limit)).map(drop)
    }

    /// Deletes up to `limit` stored keys of `range`, adds a range tombstone for the rest, and returns the count.
    fn delete_keys(&mut self, range: KeyRange, limit: usize) -> Result<usize, StorageError> {
        let mut deleted_count = 0;
        for row in self.base.iter_stored_rows(range.clone()) {
            let (key, _) = row?;
            // A slice would keep the key's whole block, with its values, in memory.
            self.write_set.writes.entry(Bytes::copy_from_slice(&key)).or_insert(Write::Value(None));
            deleted_count += 1;
            if deleted_count == limit {
                let rest = KeyRange { begin: key_after(&key), end: range.end };
                self.range_tombstones.extend((!rest.is_empty()).then_some(rest));
                break;
            }
        }
        Ok(deleted_count)
    }
}
