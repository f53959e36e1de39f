//! Row numbers: dense integers that stand for document ids in all bitmaps of a collection.

use std::ops::Range;

use bytes::Bytes;
use bytestring::ByteString;
use foundationdb_tuple::{pack, pack_into, unpack};
use futures::FutureExt;
use tokio::sync::Mutex;

use super::layout::ROWS_PER_CHUNK;
use crate::catalog::{decode_json, encode_json, read_collection_record};
use crate::error::{Error, Result, StorageError};
use crate::index::context::Context;
use crate::index::entry::{Effect, Entry};
use crate::index::maintainer::DocumentStateStore;
use crate::kv::{Isolation, StorageFuture, Tx};

/// A document's state is its row number as a tuple.
#[derive(Default)]
pub(super) struct RowNumbers {
    /// The unused numbers of the chunk that this process has reserved. One shared counter would serialize all inserts.
    reserved: Mutex<Range<u64>>,
}

pub(super) async fn read_row_number(cx: Context<'_>, id: &str) -> Result<Option<u64>> {
    let corruption = |_| Error::corruption(format!("cannot decode the row number of document {id:?}"));
    cx.get(&cx.collection.keys.row_by_id(id)).await?.map(|row| unpack(&row).map_err(corruption)).transpose()
}

pub(super) async fn read_id(cx: Context<'_>, row: u64) -> Result<Option<ByteString>> {
    let corruption = |_| Error::corruption(format!("the document id of row {row} is not UTF-8"));
    cx.get(&cx.collection.keys.id_by_row(row)).await?.map(|id| id.try_into().map_err(corruption)).transpose()
}

/// Reserves a chunk in a transaction of its own, so that an aborted write only leaves a gap.
async fn reserve_chunk(cx: Context<'_>) -> Result<Range<u64>> {
    let Context { environment, collection, .. } = cx;
    let key = &collection.keys.next_bitmap_chunk();
    let reserve = |tx: Tx| async move {
        // A write to a dropped collection would leave a key behind.
        match read_collection_record(&*tx, &environment.keys, &collection.name, Isolation::Serializable).await {
            Ok(record) if record.number == collection.number => {}
            Ok(_) | Err(Error::NoCollection { .. }) => return Ok(None),
            Err(error) => return Err(error),
        }
        let stored = tx.get(key, Isolation::Serializable).await?;
        let chunk_number: u32 = stored.map_or(Ok(0), |stored| decode_json(&stored, "the next bitmap chunk number"))?;
        tx.set(key, &encode_json(&(u64::from(chunk_number) + 1)));
        Ok(Some(u64::from(chunk_number) * ROWS_PER_CHUNK))
    };
    // If the collection is gone, it is the caller's transaction that must be retried, not this one.
    let first_row = environment.database.run(reserve).await?.ok_or(StorageError::Conflict)?;
    Ok(first_row..first_row + (cx.knobs().rows_per_bitmap_chunk as u64).clamp(1, ROWS_PER_CHUNK))
}

/// Every state that reaches this has been decoded by `read_state` or encoded by `allocate_state`.
fn decode_state(state: &[u8]) -> u64 {
    unpack(state).unwrap_or_default()
}

impl DocumentStateStore for RowNumbers {
    fn read_state<'a>(&self, cx: Context<'a>, id: &'a str) -> StorageFuture<'a, Option<Bytes>> {
        read_row_number(cx, id).map(|row| Ok(row?.map(|row| pack(&row).into()))).boxed()
    }

    fn allocate_state<'a>(&'a self, cx: Context<'a>) -> StorageFuture<'a, Bytes> {
        async move {
            let mut reserved = self.reserved.lock().await;
            loop {
                match reserved.next() {
                    Some(row) => return Ok(pack(&row).into()),
                    None => *reserved = reserve_chunk(cx).await?,
                }
            }
        }
        .boxed()
    }

    fn insert_state(&self, cx: Context<'_>, id: &str, state: &[u8]) {
        cx.tx.set(&cx.collection.keys.row_by_id(id), state);
        cx.tx.set(&cx.collection.keys.id_by_row(decode_state(state)), id.as_bytes());
    }

    fn remove_state(&self, cx: Context<'_>, id: &str, state: &[u8]) {
        cx.tx.clear(&cx.collection.keys.row_by_id(id));
        cx.tx.clear(&cx.collection.keys.id_by_row(decode_state(state)));
    }

    fn resolve_entries(&self, entries: &mut [Entry], state: &[u8]) {
        let row = decode_state(state);
        for entry in entries {
            pack_into(&(row / ROWS_PER_CHUNK), &mut entry.key);
            entry.effect = Effect::SetBit((row % ROWS_PER_CHUNK) as u16);
        }
    }
}
