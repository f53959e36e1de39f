//! Values that may exceed the size limit of one key-value pair.
//!
//! A small value is stored as is, so that a scan returns one row for each value. For a large value the key holds a
//! header with the length, and numbered chunks are stored under a second prefix. A value must not start with a zero byte.

use bytes::Bytes;
use futures::future::try_join_all;

use super::range::KeyRange;
use super::transaction::{Isolation, MAX_TRANSACTION, Transaction};
use crate::error::{Error, Result};

const CHUNK_BYTES: usize = 90_000;
const HEADER_TAG: u8 = 0;

/// Writes `value` at `key`, or removes it. `chunk_prefix` returns a prefix that only this key uses, and `old_len` is
/// the length of the current value.
pub fn write(
    tx: &dyn Transaction,
    key: &[u8],
    chunk_prefix: impl Fn() -> Vec<u8>,
    old_len: usize,
    value: Option<&[u8]>,
) {
    if old_len > CHUNK_BYTES {
        tx.clear_range(&KeyRange::prefixed(&chunk_prefix()));
    }
    match value {
        None => tx.clear(key),
        Some(value) if value.len() <= CHUNK_BYTES => tx.set(key, value),
        Some(value) => {
            tx.set(key, &[&[HEADER_TAG][..], &(value.len() as u64).to_be_bytes()].concat());
            let chunk_prefix = chunk_prefix();
            for (chunk_number, chunk) in value.chunks(CHUNK_BYTES).enumerate() {
                tx.set(&make_chunk_key(&chunk_prefix, chunk_number), chunk);
            }
        }
    }
}

/// Whether `stored` is the header of a chunked value.
pub fn is_chunked(stored: &[u8]) -> bool {
    stored.first() == Some(&HEADER_TAG)
}

/// Returns the whole value, given the bytes `stored` at its key. Reads the chunks in parallel if there are any.
pub async fn assemble(tx: &dyn Transaction, stored: Bytes, chunk_prefix: impl FnOnce() -> Vec<u8>) -> Result<Bytes> {
    let [HEADER_TAG, length @ ..] = &stored[..] else { return Ok(stored) };
    let chunk_prefix = chunk_prefix();
    let corruption =
        |problem: String| Error::corruption(format!("chunked value at {}: {problem}", chunk_prefix.escape_ascii()));
    let length = length.try_into().ok().and_then(|length| usize::try_from(u64::from_be_bytes(length)).ok());
    let length =
        length.filter(|&length| length <= MAX_TRANSACTION).ok_or_else(|| corruption("invalid header".into()))?;
    // Every write rewrites the header, so a conflict range on the header covers the chunks.
    let read_chunk = |chunk_number| tx.get(&make_chunk_key(&chunk_prefix, chunk_number), Isolation::Snapshot);
    let chunks = try_join_all((0..length.div_ceil(CHUNK_BYTES)).map(read_chunk)).await?;
    let value = chunks.into_iter().flatten().collect::<Vec<Bytes>>().concat();
    if value.len() != length {
        return Err(corruption(format!("the header says {length} bytes, and the chunks contain {}", value.len())));
    }
    Ok(value.into())
}

fn make_chunk_key(chunk_prefix: &[u8], chunk_number: usize) -> Vec<u8> {
    [chunk_prefix, &foundationdb_tuple::pack(&chunk_number)].concat()
}
