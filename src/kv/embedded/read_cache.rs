//! A cache of values and short pages, which serves them several times faster than fjall's block cache.
//!
//! Entries are validated on use instead of being invalidated. A key, and each of several of its prefixes, hashes to a
//! slot that holds the version of the last write to a key of that slot. A value depends on the slot of its key, and a
//! page on the slot of a prefix that its whole range shares. An entry is valid for a reader if the slot's version is at
//! most both the reader's version and the version at which the entry was read.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use crate::kv::range::{KeyRange, Page, Scan};

const SLOT_COUNT: usize = 1 << 16;
/// A prefix has a slot if its length is a multiple of this, up to [`MAX_PREFIX_BYTES`].
const PREFIX_STEP_BYTES: usize = 4;
const MAX_PREFIX_BYTES: usize = 48;
/// The maximum size of a cached value, or of a cached page that does not reach the end of its range.
const MAX_ENTRY_BYTES: usize = 32 << 10;
const MAX_PARTIAL_PAGE_ROWS: usize = 64;
const ENTRY_OVERHEAD_BYTES: usize = 128;

#[derive(Clone)]
enum Entry {
    Value(Bytes),
    Page { rows: Arc<[(Bytes, Bytes)]>, is_complete: bool },
}

pub(super) struct ReadCache {
    /// Maps the 128-bit hash of a key or a range to the version at which it was read, and the result.
    entries: Cache<u128, (u64, Entry), ByteWeighter>,
    last_write_versions: Box<[AtomicU64]>,
}

#[derive(Clone)]
struct ByteWeighter;

impl Weighter<u128, (u64, Entry)> for ByteWeighter {
    fn weight(&self, _: &u128, (_, entry): &(u64, Entry)) -> u64 {
        let byte_count = match entry {
            Entry::Value(value) => value.len(),
            Entry::Page { rows, .. } => rows.iter().map(|row| size_of_val(row) + row.0.len() + row.1.len()).sum(),
        };
        (byte_count + ENTRY_OVERHEAD_BYTES) as u64
    }
}

fn common_prefix_len(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take(MAX_PREFIX_BYTES).take_while(|(a, b)| a == b).count()
}

impl ReadCache {
    pub(super) fn new(capacity_bytes: u64) -> Self {
        let entries = Cache::with_weighter((capacity_bytes / 1024) as usize, capacity_bytes, ByteWeighter);
        Self { entries, last_write_versions: (0..SLOT_COUNT).map(|_| AtomicU64::new(0)).collect() }
    }

    fn get_slot(&self, prefix: &[u8]) -> &AtomicU64 {
        &self.last_write_versions[xxh3_64(prefix) as usize % SLOT_COUNT]
    }

    /// Records that `keys` were written at `version`. Call it before publishing that version.
    ///
    /// A prefix that adjacent keys share is hashed once, so sorted keys are the fastest.
    pub(super) fn record_writes<'a>(&self, keys: impl Iterator<Item = &'a Bytes>, version: u64) {
        self.get_slot(&[]).store(version, Release);
        let mut previous_key = &[][..];
        for key in keys {
            let first_length = (common_prefix_len(previous_key, key) + 1).next_multiple_of(PREFIX_STEP_BYTES);
            let prefix_lengths = (first_length..=key.len().min(MAX_PREFIX_BYTES)).step_by(PREFIX_STEP_BYTES);
            for length in prefix_lengths.chain([key.len()]) {
                self.get_slot(&key[..length]).store(version, Release);
            }
            previous_key = key;
        }
    }

    fn get_valid_entry(&self, hash: u128, prefix: &[u8], version: u64) -> Option<Entry> {
        // The slot is loaded second, so that it reflects every write up to the entry's version.
        let (entry_version, entry) = self.entries.get(&hash)?;
        (self.get_slot(prefix).load(Acquire) <= version.min(entry_version)).then_some(entry)
    }

    /// Returns the value of `key` at `version`, calling `read` on a cache miss.
    pub(super) fn get_value<E>(
        &self,
        key: &[u8],
        version: u64,
        read: impl FnOnce() -> Result<Option<Bytes>, E>,
    ) -> Result<Option<Bytes>, E> {
        let hash = xxh3_128(key);
        if let Some(Entry::Value(value)) = self.get_valid_entry(hash, key, version) {
            return Ok(Some(value));
        }
        let value = read()?;
        if let Some(value) = value.as_ref().filter(|value| value.len() <= MAX_ENTRY_BYTES) {
            // A slice would keep its whole block in memory.
            self.entries.insert(hash, (version, Entry::Value(Bytes::copy_from_slice(value))));
        }
        Ok(value)
    }

    /// Returns the page of `scan` at `version`, calling `read` on a cache miss.
    ///
    /// Only a page that is short or reaches the end of its range is cached, so that long scans evict little.
    pub(super) fn get_page<E>(
        &self,
        scan: &Scan,
        version: u64,
        read: impl FnOnce() -> Result<Page, E>,
    ) -> Result<Page, E> {
        let (KeyRange { begin, end }, limit) = (&scan.range, scan.limit.max(1));
        let seed = 2 * (begin.len() as u64 + 1) + u64::from(scan.reverse);
        let hash = xxh3_128_with_seed(&[&begin[..], end].concat(), seed);
        let prefix = &begin[..common_prefix_len(begin, end) / PREFIX_STEP_BYTES * PREFIX_STEP_BYTES];
        if let Some(Entry::Page { rows, is_complete }) = self.get_valid_entry(hash, prefix, version)
            && (is_complete || rows.len() >= limit)
        {
            return Ok(Page { rows: rows.iter().take(limit).cloned().collect(), more: rows.len() >= limit });
        }
        let page = read()?;
        if !page.more || (limit <= MAX_PARTIAL_PAGE_ROWS && page.byte_len() <= MAX_ENTRY_BYTES) {
            let rows = Page::copy_rows(page.rows.iter().map(|(key, value)| (&key[..], &value[..]))).into();
            self.entries.insert(hash, (version, Entry::Page { rows, is_complete: !page.more }));
        }
        Ok(page)
    }
}
