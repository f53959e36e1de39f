//! Reads the next rows of a long scan on another thread while the caller processes the current ones.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::JoinHandle;

use super::snapshot::Snapshot;
use crate::error::{Result, StorageError};
use crate::kv::range::{KeyRange, Page, Scan, key_after};

/// A smaller page takes less time to read than to transfer between threads.
const MIN_PAGE_BYTES: usize = 32 << 10;
/// One task reads this many of the caller's pages, to amortize the seek and the two thread wake-ups.
const PAGES_PER_TASK: usize = 4;

/// The rows after the last large page that a transaction read in ascending order.
pub(super) struct ReadAhead {
    /// The keys that have not been returned.
    remaining: KeyRange,
    /// The first rows of `remaining`.
    rows: VecDeque<(Bytes, Bytes)>,
    /// Whether `rows` extends to the end of `remaining`.
    is_complete: bool,
    /// Reads the rows that follow `rows`.
    task: Option<JoinHandle<Result<Page>>>,
}

impl ReadAhead {
    /// Predicts the scan that follows `page`. Starts reading only if `scan` was itself predicted (`is_sequential`).
    pub(super) fn predict(snapshot: &Arc<Snapshot>, scan: Scan, page: &Page, is_sequential: bool) -> Option<Self> {
        if !page.more || scan.reverse || page.byte_len() < MIN_PAGE_BYTES {
            return None;
        }
        let (last_key, _) = page.rows.last()?;
        let task = is_sequential.then(|| spawn_read(snapshot, &scan, last_key));
        Some(Self {
            remaining: KeyRange { begin: key_after(last_key), ..scan.range },
            rows: VecDeque::new(),
            is_complete: false,
            task,
        })
    }

    /// Whether `scan` is the predicted one. It may start later, since a caller can skip keys.
    pub(super) fn matches(&self, scan: &Scan) -> bool {
        !scan.reverse && scan.range.end == self.remaining.end && scan.range.begin >= self.remaining.begin
    }

    /// Returns the page for a `scan` that [`matches`](Self::matches), or `None` if none of its rows were read ahead.
    pub(super) async fn take_page(&mut self, snapshot: &Arc<Snapshot>, scan: &Scan) -> Result<Option<Page>> {
        if let Some(task) = self.task.take_if(|_| self.rows.back().is_none_or(|(key, _)| *key < scan.range.begin)) {
            let page = task.await.map_err(StorageError::backend)??;
            let last_key = page.rows.last().map(|(key, _)| key).filter(|key| page.more && **key >= scan.range.begin);
            self.task = last_key.map(|last_key| spawn_read(snapshot, scan, last_key));
            (self.rows, self.is_complete) = (page.rows.into(), !page.more);
        }
        self.rows.drain(..self.rows.partition_point(|(key, _)| *key < scan.range.begin));
        let rows: Vec<_> = self.rows.drain(..self.rows.len().min(scan.limit.max(1))).collect();
        let Some((last_key, _)) = rows.last() else { return Ok(None) };
        self.remaining.begin = key_after(last_key);
        Ok(Some(Page { more: !self.is_complete || !self.rows.is_empty(), rows }))
    }
}

fn spawn_read(snapshot: &Arc<Snapshot>, scan: &Scan, last_key: &[u8]) -> JoinHandle<Result<Page>> {
    let range = KeyRange { begin: key_after(last_key), end: scan.range.end.clone() };
    let (snapshot, scan) = (snapshot.clone(), Scan::new(range, scan.limit.saturating_mul(PAGES_PER_TASK)));
    tokio::task::spawn_blocking(move || snapshot.read_uncached_page(&scan))
}
