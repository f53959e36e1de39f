//! The forward index: for each document, the entries that were last written for it.
//!
//! A deferred index needs it because the old document is gone when the update is applied. An index with counters needs
//! it because an addition must be neither repeated nor lost when a build and a writer index the same document.

use bytes::Bytes;
use foundationdb_tuple::{Element, pack_into, unpack};
use xxhash_rust::xxh3::xxh3_64;

use super::context::Context;
use super::entry::{BIT_ARRAY_BYTES, Effect, Entry};
use crate::error::{Error, Result};
use crate::keyspace::GenerationKeys;
use crate::kv::{Transaction, chunked_value};

const DIGEST_TAG: i64 = 0;
const ADD_TAG: i64 = 1;
const SET_BIT_TAG: i64 = 2;

/// The record of one document. An absent record has no entries.
#[derive(Default)]
pub(crate) struct ForwardIndexRecord {
    /// Sorted by key.
    pub(crate) entries: Vec<Entry>,
    pub(crate) stored_len: usize,
}

impl ForwardIndexRecord {
    pub(crate) async fn read(cx: Context<'_>, keys: &GenerationKeys, id: &str) -> Result<Self> {
        match cx.get(&keys.forward_record(id)).await? {
            Some(stored) => Self::assemble(cx.tx, keys, id, stored).await,
            None => Ok(Self::default()),
        }
    }

    /// Decodes the record whose key holds `stored`, reading its chunks if it has any.
    pub(crate) async fn assemble(tx: &dyn Transaction, keys: &GenerationKeys, id: &str, stored: Bytes) -> Result<Self> {
        let record = chunked_value::assemble(tx, stored, || keys.forward_record_chunk_prefix(id)).await?;
        let corruption = || Error::corruption(format!("cannot decode the forward index record of document {id:?}"));
        Ok(Self { entries: decode_entries(&record).ok_or_else(corruption)?, stored_len: record.len() })
    }

    /// Replaces this record with one of `entries`.
    pub(super) fn replace(&self, tx: &dyn Transaction, keys: &GenerationKeys, id: &str, entries: &[Entry]) {
        let mut record = Vec::new();
        for Entry { key, effect } in entries {
            let (tag, number) = match effect {
                Effect::Value(value) => (DIGEST_TAG, xxh3_64(value).cast_signed()),
                Effect::Digest(digest) => (DIGEST_TAG, digest.cast_signed()),
                Effect::Add(amount) => (ADD_TAG, *amount),
                Effect::SetBit(bit) => (SET_BIT_TAG, i64::from(*bit)),
            };
            pack_into(&(key, tag, number), &mut record);
        }
        let record = Some(&record[..]).filter(|record| !record.is_empty());
        let chunk_prefix = || keys.forward_record_chunk_prefix(id);
        chunked_value::write(tx, &keys.forward_record(id), chunk_prefix, self.stored_len, record);
    }

    /// Whether this record lists exactly `entries`.
    pub(crate) fn lists(&self, entries: &[Entry]) -> bool {
        self.entries.len() == entries.len()
            && self.entries.iter().zip(entries).all(|(a, b)| a.key == b.key && a.effect.is_equivalent(&b.effect))
    }
}

fn decode_entries(record: &[u8]) -> Option<Vec<Entry>> {
    let decode_entry = |triple: &[Element<'_>]| {
        let [Element::Bytes(key), Element::Int(tag), Element::Int(number)] = triple else { return None };
        let effect = match *tag {
            DIGEST_TAG => Effect::Digest(number.cast_unsigned()),
            ADD_TAG => Effect::Add(*number),
            SET_BIT_TAG => {
                Effect::SetBit(u16::try_from(*number).ok().filter(|&bit| usize::from(bit / 8) < BIT_ARRAY_BYTES)?)
            }
            _ => return None,
        };
        Some(Entry { key: key.0.to_vec(), effect })
    };
    unpack::<Vec<Element<'_>>>(record).ok()?.chunks(3).map(decode_entry).collect()
}
