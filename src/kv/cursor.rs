//! The cursor that every paged read uses.

use bytes::Bytes;

use super::range::{KeyRange, Page, Scan, key_after};
use super::transaction::{Isolation, Transaction};
use crate::error::Result;

/// A row that a [`Cursor`] can page through: a key-value pair or a [`Document`](crate::Document).
pub trait CursorRow {
    /// Returns the key that orders the row.
    fn key(&self) -> &[u8];
    /// Returns the size that counts against [`BatchLimits::bytes`].
    fn byte_len(&self) -> usize;
    /// Returns the smallest lower bound that excludes the row with `key`.
    fn bound_after(key: &[u8]) -> Vec<u8>;
}

impl CursorRow for (Bytes, Bytes) {
    fn key(&self) -> &[u8] {
        &self.0
    }

    fn byte_len(&self) -> usize {
        self.0.len() + self.1.len()
    }

    fn bound_after(key: &[u8]) -> Vec<u8> {
        key_after(key)
    }
}

/// The maximum size of a batch. A batch always admits one row, and may exceed `bytes` by its last row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchLimits {
    /// The maximum number of rows.
    pub rows: usize,
    /// The number of bytes after which the batch ends.
    pub bytes: usize,
}

impl BatchLimits {
    /// No limit.
    pub const UNLIMITED: Self = Self::rows(usize::MAX);

    /// Limits only the number of rows.
    pub const fn rows(rows: usize) -> Self {
        Self { rows, bytes: usize::MAX }
    }
}

/// The reason why [`Cursor::read_batch`] stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The range has no more rows.
    Exhausted,
    /// The batch reached [`BatchLimits::rows`].
    RowLimit,
    /// The batch reached [`BatchLimits::bytes`].
    ByteLimit,
}

/// The result of [`Cursor::read_batch`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch<Row = (Bytes, Bytes)> {
    /// The rows, in the cursor's order.
    pub rows: Vec<Row>,
    /// Why the batch ends here.
    pub stop_reason: StopReason,
    /// A cursor over the rows after these. It is valid in any transaction.
    pub continuation: Cursor,
}

impl<Row: CursorRow> Batch<Row> {
    /// Returns a cursor over the rows after the first `row_count`, for a consumer that stopped early.
    pub fn continuation_after(&self, row_count: usize) -> Cursor {
        let mut continuation = self.continuation.clone();
        if let Some(first_unconsumed) = self.rows.get(row_count) {
            continuation.rewind_to::<Row>(first_unconsumed.key());
        }
        continuation
    }
}

/// The unread part of a range. It holds no transaction, so it is also the continuation of an interrupted read.
///
/// ```
/// # #[tokio::main] async fn main() -> mango_layer::Result<()> {
/// use mango_layer::kv::{BatchLimits, Cursor, Database, Isolation, KeyRange, StopReason};
/// # let directory = tempfile::tempdir().unwrap();
/// let database = Database::embedded(&directory)?;
/// database.run(|tx| async move { Ok([b"a", b"b", b"c"].iter().for_each(|key| tx.set(*key, b""))) }).await?;
///
/// let tx = database.begin()?;
/// let read_page = |scan| tx.scan(scan, Isolation::Snapshot);
/// let first = Cursor::new(KeyRange::all()).read_batch(BatchLimits::rows(2), read_page).await?;
/// assert_eq!((first.rows.len(), first.stop_reason), (2, StopReason::RowLimit));
/// let rest = first.continuation.read_batch(BatchLimits::rows(2), read_page).await?;
/// assert_eq!((rest.rows.len(), rest.stop_reason), (1, StopReason::Exhausted));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    remaining: KeyRange,
    reverse: bool,
    is_exhausted: bool,
}

impl Cursor {
    /// Creates a cursor that reads `range` in ascending order.
    pub fn new(range: KeyRange) -> Self {
        Self::with_direction(range, false)
    }

    /// Creates a cursor that reads `range` in descending order if `reverse` is set.
    pub fn with_direction(range: KeyRange, reverse: bool) -> Self {
        Self { is_exhausted: range.is_empty(), remaining: range, reverse }
    }

    /// Whether all rows have been read.
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    /// Returns the unread range, or `None` if all rows have been read.
    pub fn remaining(&self) -> Option<&KeyRange> {
        (!self.is_exhausted).then_some(&self.remaining)
    }

    /// Returns the request for the next page. Use it with [`advance`](Self::advance) to read several cursors in parallel.
    pub fn next_scan(&self, limit: usize) -> Option<Scan> {
        self.remaining().map(|range| Scan { range: range.clone(), limit: limit.max(1), reverse: self.reverse })
    }

    /// Moves past `page`, which is the reply to [`next_scan`](Self::next_scan).
    pub fn advance<Row: CursorRow>(&mut self, page: &Page<Row>) {
        match page.rows.last().filter(|_| page.more) {
            Some(last) => self.skip_past::<Row>(last.key()),
            None => self.is_exhausted = true,
        }
    }

    /// Excludes `key` and the keys before it in the cursor's order. It never widens the unread range.
    pub fn skip_past<Row: CursorRow>(&mut self, key: &[u8]) {
        let KeyRange { begin, end } = &mut self.remaining;
        if !self.reverse {
            *begin = Row::bound_after(key).max(std::mem::take(begin));
        } else if key < &end[..] {
            *end = key.to_vec();
        }
        self.is_exhausted |= self.remaining.is_empty();
    }

    /// Moves back so that the row with `key`, which this cursor has returned, is read next.
    pub fn rewind_to<Row: CursorRow>(&mut self, key: &[u8]) {
        if self.reverse {
            self.remaining.end = Row::bound_after(key);
        } else {
            self.remaining.begin = key.to_vec();
        }
        self.is_exhausted = false;
    }

    /// Calls `read_page` until the range is exhausted or the rows reach `limits`.
    pub async fn read_batch<Row: CursorRow, F: Future<Output = Result<Page<Row>>>>(
        &self,
        limits: BatchLimits,
        mut read_page: impl FnMut(Scan) -> F,
    ) -> Result<Batch<Row>> {
        let (mut continuation, mut rows, mut byte_count) = (self.clone(), Vec::new(), 0_usize);
        let max_rows = limits.rows.max(1);
        while let Some(scan) = continuation.next_scan(max_rows - rows.len()) {
            let mut page = read_page(scan).await?;
            let is_admitted = |row: &&Row| {
                let has_room = byte_count == 0 || byte_count < limits.bytes;
                byte_count += if has_room { row.byte_len() } else { 0 };
                has_room
            };
            let admitted_count = page.rows.iter().take(max_rows - rows.len()).take_while(is_admitted).count();
            page.more |= admitted_count < page.rows.len();
            page.rows.truncate(admitted_count);
            continuation.advance(&page);
            rows.append(&mut page.rows);
            let stop_reason = match () {
                () if continuation.is_exhausted => break,
                () if rows.len() == max_rows => StopReason::RowLimit,
                () if byte_count >= limits.bytes => StopReason::ByteLimit,
                () => continue,
            };
            return Ok(Batch { rows, stop_reason, continuation });
        }
        Ok(Batch { rows, stop_reason: StopReason::Exhausted, continuation })
    }
}

/// Reads pages until `scan.limit` rows or the end of the range.
pub async fn read_all(tx: &dyn Transaction, scan: Scan, isolation: Isolation) -> Result<Page> {
    let cursor = Cursor::with_direction(scan.range, scan.reverse);
    let batch = cursor.read_batch(BatchLimits::rows(scan.limit), |scan| tx.scan(scan, isolation)).await?;
    Ok(Page { rows: batch.rows, more: batch.stop_reason != StopReason::Exhausted })
}
