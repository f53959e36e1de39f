//! Key ranges, range read requests and their replies.

use bytes::Bytes;

/// The half-open range of keys from `begin` to `end`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyRange {
    /// The inclusive lower bound.
    pub begin: Vec<u8>,
    /// The exclusive upper bound.
    pub end: Vec<u8>,
}

impl KeyRange {
    /// Returns the range of all keys that are not reserved. It also contains every UTF-8 document id.
    pub fn all() -> Self {
        Self::prefixed(&[])
    }

    /// Returns the range of all keys that start with `prefix`, including `prefix`.
    pub fn prefixed(prefix: &[u8]) -> Self {
        Self { begin: prefix.to_vec(), end: prefix_end(prefix) }
    }

    /// Returns the range that contains only `key`.
    pub fn single(key: &[u8]) -> Self {
        Self { begin: key.to_vec(), end: key_after(key) }
    }

    /// Whether `key` is in the range.
    pub fn contains(&self, key: &[u8]) -> bool {
        self.begin.as_slice() <= key && key < self.end.as_slice()
    }

    /// Whether two non-empty ranges have a key in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.begin < other.end && other.begin < self.end
    }

    /// Whether the range contains no key.
    pub fn is_empty(&self) -> bool {
        self.begin >= self.end
    }
}

/// Returns the smallest key that is greater than `key`.
pub(crate) fn key_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// Returns the smallest key that is greater than every key that starts with `prefix`.
pub(crate) fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let Some(last) = prefix.iter().rposition(|&byte| byte != 0xFF) else { return vec![0xFF] };
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    end
}

/// A request for one page of a range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scan {
    /// The keys to read.
    pub range: KeyRange,
    /// The maximum number of rows in the page; at least 1.
    pub limit: usize,
    /// Whether to read in descending order from the end of `range`.
    pub reverse: bool,
}

impl Scan {
    /// Requests the first `limit` rows of `range`.
    pub fn new(range: KeyRange, limit: usize) -> Self {
        Self { range, limit, reverse: false }
    }

    /// Returns the same scan with `prefix` prepended to both bounds.
    #[must_use]
    pub fn within(&self, prefix: &[u8]) -> Self {
        let range = KeyRange { begin: [prefix, &self.range.begin].concat(), end: [prefix, &self.range.end].concat() };
        Self { range, ..*self }
    }
}

/// The reply to a [`Scan`], in the scan's order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page<Row = (Bytes, Bytes)> {
    /// The rows, which are key-value pairs by default.
    pub rows: Vec<Row>,
    /// Whether the range may have more rows. It is false for an empty page.
    pub more: bool,
}

impl Page {
    /// Returns the total size of the keys and values.
    pub fn byte_len(&self) -> usize {
        self.rows.iter().map(|(key, value)| key.len() + value.len()).sum()
    }

    /// Copies rows into one shared allocation.
    #[cfg(any(feature = "embedded", feature = "fdb"))]
    pub(super) fn copy_rows<'a>(rows: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone) -> Vec<(Bytes, Bytes)> {
        let mut bytes = bytes::BytesMut::with_capacity(rows.clone().map(|(key, value)| key.len() + value.len()).sum());
        let mut copy = |part: &[u8]| {
            bytes.extend_from_slice(part);
            bytes.split().freeze()
        };
        rows.map(|(key, value)| (copy(key), copy(value))).collect()
    }
}
