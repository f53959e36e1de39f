//! The database as of one durable commit.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use fjall::Readable;

use super::read_cache::ReadCache;
use super::storage::{EMPTY_KEY_ALIAS, convert_error, encode_key};
use super::write_set::subtract_ranges;
use crate::error::{Result, StorageError};
use crate::kv::range::{KeyRange, Page, Scan};
use crate::kv::transaction::{MAX_KEY, MetadataVersion};

/// A page ends with the row that reaches this size.
const TARGET_PAGE_BYTES: usize = 1 << 20;

pub(super) type Row = Result<(Bytes, Bytes), StorageError>;

pub(super) struct Snapshot {
    pub(super) stored: fjall::Snapshot,
    pub(super) keyspace: fjall::Keyspace,
    /// Increases with each published snapshot.
    pub(super) version: u64,
    pub(super) metadata_version: MetadataVersion,
    /// Cleared ranges whose keys are still stored. fjall has no range deletion, so they are purged gradually.
    pub(super) range_tombstones: Vec<KeyRange>,
    /// Shared by all snapshots of one open storage, and dropped last, so its reference count is their number.
    pub(super) cache: Arc<ReadCache>,
}

impl Snapshot {
    /// Whether all other snapshots of the same storage have been dropped.
    pub(super) fn is_only_snapshot(&self) -> bool {
        Arc::strong_count(&self.cache) == 1
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StorageError> {
        // fjall panics on a very long key.
        if key.len() > MAX_KEY || self.is_range_deleted(key) {
            return Ok(None);
        }
        Ok(self.stored.get(&self.keyspace, encode_key(key)).map_err(convert_error)?.map(Bytes::from))
    }

    /// Like [`get`](Self::get), through the read cache. Use it for a key that is not about to be written.
    pub(super) fn get_cached(&self, key: &[u8]) -> Result<Option<Bytes>, StorageError> {
        if self.is_range_deleted(key) { Ok(None) } else { self.cache.get_value(key, self.version, || self.get(key)) }
    }

    /// Reads one page through the read cache.
    pub(super) fn read_page(&self, scan: &Scan) -> Result<Page> {
        let read = || self.read_uncached_page(scan);
        // The cache learns of a cleared range only as its keys are purged.
        if self.range_tombstones.iter().any(|range| range.overlaps(&scan.range)) {
            read()
        } else {
            self.cache.get_page(scan, self.version, read)
        }
    }

    pub(super) fn read_uncached_page(&self, scan: &Scan) -> Result<Page> {
        let rows = self.iter_rows(&scan.range, &[]);
        if scan.reverse { collect_page(rows.rev(), scan.limit) } else { collect_page(rows, scan.limit) }
    }

    fn is_range_deleted(&self, key: &[u8]) -> bool {
        self.range_tombstones.iter().any(|range| range.contains(key))
    }

    /// Returns the rows of `range` that are in neither a range tombstone nor an `excluded` range.
    pub(super) fn iter_rows(
        &self,
        range: &KeyRange,
        excluded: &[KeyRange],
    ) -> impl DoubleEndedIterator<Item = Row> + use<'_> {
        let parts = subtract_ranges(range.clone(), self.range_tombstones.iter().chain(excluded));
        parts.into_iter().flat_map(|part| self.iter_stored_rows(part))
    }

    /// Returns the rows of a non-empty `range`, including those that a range tombstone hides.
    pub(super) fn iter_stored_rows(&self, mut range: KeyRange) -> impl DoubleEndedIterator<Item = Row> + use<> {
        // fjall panics on a very long bound. A truncated one orders the same way against every valid key.
        range.begin.truncate(MAX_KEY + 1);
        range.end.truncate(MAX_KEY + 1);
        let empty_key_value = range.begin.is_empty().then(|| self.stored.get(&self.keyspace, EMPTY_KEY_ALIAS));
        let empty_key_row = empty_key_value.and_then(Result::transpose);
        let empty_key_row = empty_key_row.map(|value| Ok((Bytes::new(), value.map_err(convert_error)?.into())));
        let rows = self.stored.range(&self.keyspace, range.begin..range.end);
        let rows =
            rows.map(|row| row.into_inner().map(|(key, value)| (key.into(), value.into())).map_err(convert_error));
        empty_key_row.into_iter().chain(rows)
    }
}

/// Collects `source` until the page has `limit` rows or [`TARGET_PAGE_BYTES`].
pub(super) fn collect_page(mut source: impl Iterator<Item = Row>, limit: usize) -> Result<Page> {
    let (mut rows, mut byte_count) = (Vec::with_capacity(limit.min(32)), 0);
    // Internal iteration, which avoids the state checks of the chained iterators for each row.
    let outcome = source.try_for_each(|row| match row {
        Ok((key, value)) => {
            byte_count += key.len() + value.len();
            rows.push((key, value));
            let is_full = rows.len() >= limit || byte_count >= TARGET_PAGE_BYTES;
            if is_full { ControlFlow::Break(Ok(())) } else { ControlFlow::Continue(()) }
        }
        Err(error) => ControlFlow::Break(Err(error)),
    });
    Ok(Page { more: outcome.break_value().transpose()?.is_some(), rows })
}
