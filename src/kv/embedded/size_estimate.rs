//! Estimates the size of a key range from the block indexes of fjall's tables, without reading a data block.

use std::fs::File;

use fjall::AbstractTree;
use lsm_tree::Table;
use lsm_tree::table::{Block, IndexBlock};

use super::snapshot::Snapshot;
use super::storage::convert_error;
use super::write_set::subtract_ranges;
use crate::error::StorageError;
use crate::kv::range::KeyRange;

/// fjall ends a data block when its keys and values reach this size.
const DATA_BLOCK_BYTES: u64 = 4096;

/// Estimates the bytes of the keys and values in `range`. Overwritten versions count until they are compacted.
pub(super) fn estimate_range_bytes(snapshot: &Snapshot, range: KeyRange) -> Result<u64, StorageError> {
    let tree = &snapshot.keyspace.tree;
    let (memtable, version) = (tree.active_memtable(), tree.current_version());
    let mut byte_count = 0;
    for part in subtract_ranges(range, &snapshot.range_tombstones) {
        let entries = memtable.items.iter().skip_while(|entry| entry.key().user_key[..] < part.begin[..]);
        let entries = entries.take_while(|entry| entry.key().user_key[..] < part.end[..]);
        byte_count += entries.map(|entry| (entry.key().user_key.len() + entry.value().len()) as u64).sum::<u64>();
        for table in version.iter_tables() {
            byte_count += estimate_table_bytes(table, &part).map_err(|error| convert_error(error.into()))?;
        }
    }
    Ok(byte_count)
}

fn estimate_table_bytes(table: &Table, range: &KeyRange) -> lsm_tree::Result<u64> {
    let metadata = &table.metadata;
    let (first_key, last_key) = (&metadata.key_range.min()[..], &metadata.key_range.max()[..]);
    if last_key < &range.begin[..] || first_key >= &range.end[..] {
        return Ok(0);
    }
    let table_bytes = metadata.file_size.max(metadata.data_block_count.saturating_sub(1) * DATA_BLOCK_BYTES);
    if range.contains(first_key) && range.contains(last_key) {
        return Ok(table_bytes);
    }
    // Each entry of the top-level index covers about the same amount of data.
    let index = Block::from_file(&File::open(&*table.path)?, table.regions.tli, metadata.index_block_compression)?;
    let index = IndexBlock::new(index);
    let count_entries_from = |key: &[u8]| {
        let mut entries = index.iter();
        if entries.seek(key, lsm_tree::SeqNo::MAX) { entries.count() } else { 0 }
    };
    let entry_count = count_entries_from(&range.begin).saturating_sub(count_entries_from(&range.end));
    Ok(table_bytes * entry_count as u64 / index.len().max(1) as u64)
}
