//! The size of a transaction, as FoundationDB's client computes it at commit.
//!
//! The client sums its mutations, write conflict ranges and read conflict ranges, each with a fixed overhead. Before
//! that it coalesces writes to one key, and ranges that overlap or adjoin.

use super::read_set::ReadSet;
use super::write_set::{Write, WriteSet};
use crate::kv::range::KeyRange;
use crate::kv::transaction::{MAX_TRANSACTION, MUTATION_OVERHEAD_BYTES, MutationType};

/// `sizeof(KeyRangeRef)`.
const CONFLICT_RANGE_BYTES: usize = 24;
/// `sizeof(MutationRef)`.
const MUTATION_BYTES: usize = MUTATION_OVERHEAD_BYTES - CONFLICT_RANGE_BYTES;
/// One mutation of `\xff/metadataVersion` with an operand of 14 bytes.
const METADATA_VERSION_BYTES: usize = MUTATION_OVERHEAD_BYTES + 3 * b"\xff/metadataVersion".len() + 1 + 14;

/// Whether FoundationDB would reject the transaction as too large.
pub(super) fn exceeds_size_limit(write_set: &WriteSet, read_set: &ReadSet) -> bool {
    // Coalescing allocates and sorts, so it is skipped if the upper bound is within the limit.
    [false, true].into_iter().all(|coalesce| compute_size(write_set, read_set, coalesce) > MAX_TRANSACTION)
}

fn compute_size(write_set: &WriteSet, read_set: &ReadSet, coalesce: bool) -> usize {
    let WriteSet { writes, cleared_ranges, increments_metadata_version } = write_set;
    let written_keys = writes.keys().map(|key| &key[..]);
    let cleared_keys = writes.iter().filter(|(_, write)| matches!(write, Write::Value(None))).map(|(key, _)| &key[..]);
    let read_keys = read_set.keys.iter().map(Vec::as_slice);
    writes.iter().map(|(key, write)| compute_write_size(key, write)).sum::<usize>()
        + compute_ranges_size(cleared_keys, cleared_ranges, MUTATION_BYTES, coalesce)
        + compute_ranges_size(written_keys, cleared_ranges, CONFLICT_RANGE_BYTES, coalesce)
        + compute_ranges_size(read_keys, &read_set.ranges, CONFLICT_RANGE_BYTES, coalesce)
        + usize::from(*increments_metadata_version) * METADATA_VERSION_BYTES
}

/// Returns the size of the mutations of one key. A cleared key is counted as a range instead.
fn compute_write_size(key: &[u8], write: &Write) -> usize {
    let mutation_size = |value: &[u8]| MUTATION_BYTES + key.len() + value.len();
    match write {
        Write::Value(value) => value.as_deref().map_or(0, mutation_size),
        Write::Atomic(operations) => operations
            .chunk_by(|a, b| a.0 == b.0 && a.0 != MutationType::CompareAndClear && a.1.len() == b.1.len())
            .map(|coalesced| mutation_size(&coalesced[0].1))
            .sum(),
    }
}

/// Returns the size of `ranges` and of the single-key ranges of `keys`, with `overhead` bytes for each range.
fn compute_ranges_size<'a>(
    keys: impl Iterator<Item = &'a [u8]>,
    ranges: &[KeyRange],
    overhead: usize,
    coalesce: bool,
) -> usize {
    let range_size = |range: &KeyRange| overhead + range.begin.len() + range.end.len();
    if !coalesce {
        return keys.map(|key| overhead + 2 * key.len() + 1).chain(ranges.iter().map(range_size)).sum();
    }
    let mut ranges: Vec<_> = keys.map(KeyRange::single).chain(ranges.iter().cloned()).collect();
    ranges.sort_unstable();
    ranges.dedup_by(|next, merged| {
        let adjoins = next.begin <= merged.end;
        if adjoins && next.end > merged.end {
            merged.end = std::mem::take(&mut next.end);
        }
        adjoins
    });
    ranges.iter().map(range_size).sum()
}
