//! The keys and chunks of a bitmap.

use crate::collation::END_TAG;
use crate::error::{Error, Result};
use crate::index::entry::BIT_ARRAY_BYTES;
use crate::keyspace::{push_sort_key, split_element};

pub(super) const TYPE_NAME: &str = "bitmap";
/// The tuple encoding of 1.
pub(super) const SET_PREFIX: &[u8] = &[0x15, 0x01];
/// The sort key of the set of rows that have the field.
pub(super) const PRESENT_TAG: u8 = END_TAG;
pub(super) const ROWS_PER_CHUNK: u64 = 8 * BIT_ARRAY_BYTES as u64;

/// Returns the prefix of the chunks of the set for `sort_key`.
pub(super) fn encode_set_key(sort_key: &[u8]) -> Vec<u8> {
    let mut key = SET_PREFIX.to_vec();
    push_sort_key(&mut key, sort_key, false);
    key
}

pub(super) fn decode_chunk_number(key: &[u8]) -> Result<u64> {
    let encoded = key.strip_prefix(SET_PREFIX).and_then(split_element).map(|(_, chunk_number)| chunk_number);
    let chunk_number = encoded.and_then(|encoded| foundationdb_tuple::unpack(encoded).ok());
    chunk_number.ok_or_else(|| Error::corruption(format!("bitmap key {} has no chunk number", key.escape_ascii())))
}

/// Returns the row numbers whose bits are set in a chunk.
pub(super) fn list_rows(chunk_number: u64, bits: &[u8]) -> impl Iterator<Item = u64> {
    let bytes = (0..).zip(bits.iter().take(BIT_ARRAY_BYTES)).filter(|(_, byte)| **byte != 0);
    let offsets =
        bytes.flat_map(|(index, &byte)| (0..8).filter(move |bit| byte >> bit & 1 == 1).map(move |bit| index * 8 + bit));
    offsets.map(move |offset: u64| chunk_number.wrapping_mul(ROWS_PER_CHUNK).wrapping_add(offset))
}
