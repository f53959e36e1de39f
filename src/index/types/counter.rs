//! Sharded counters, which the text and vector indexes keep among their entries.

use foundationdb_tuple::pack_into;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::index::context::Context;
use crate::index::descriptor::IndexDescriptor;
use crate::index::entry::{Effect, Entry};
use crate::keyspace::push_sort_key;
use crate::kv::{KeyRange, decode_counter};

/// The tuple encoding of 0.
const COUNTER_PREFIX: &[u8] = &[0x14];
/// A counter is the sum of this many keys, so that no single key is written by every transaction.
const SHARD_COUNT: u64 = 16;

#[derive(Clone, Copy)]
pub(super) enum Counter<'a> {
    /// The number of documents in the index.
    Documents,
    /// The sum of their lengths in tokens.
    TotalLength,
    /// The number of documents that contain this term.
    DocumentFrequency(&'a str),
}

impl Counter<'_> {
    /// Returns the range that contains all counters.
    pub(super) fn key_range() -> KeyRange {
        KeyRange::prefixed(COUNTER_PREFIX)
    }

    fn encode_key(self, shard: u64) -> Vec<u8> {
        let mut key = COUNTER_PREFIX.to_vec();
        match self {
            Self::Documents => _ = pack_into(&0, &mut key),
            Self::TotalLength => _ = pack_into(&1, &mut key),
            Self::DocumentFrequency(term) => push_sort_key(&mut key, term.as_bytes(), false),
        }
        pack_into(&shard, &mut key);
        key
    }

    /// Returns the entry by which document `id` adds `amount`.
    pub(super) fn create_entry(self, id: &str, amount: i64) -> Entry {
        Entry { key: self.encode_key(xxh3_64(id.as_bytes()) % SHARD_COUNT), effect: Effect::Add(amount) }
    }

    /// Returns the amount that the sorted `entries` of document `id` add.
    pub(super) fn find_amount(self, id: &str, entries: &[Entry]) -> i64 {
        match Entry::find(entries, &self.create_entry(id, 0).key) {
            Some(Entry { effect: Effect::Add(amount), .. }) => *amount,
            _ => 0,
        }
    }

    pub(super) async fn read_sum(self, cx: Context<'_>, index: &IndexDescriptor) -> Result<i64> {
        let range = KeyRange { begin: self.encode_key(0), end: self.encode_key(SHARD_COUNT) };
        let shards = cx.read_rows(&index.keys.entry_prefix, range, usize::MAX).await?;
        shards.iter().try_fold(0_i64, |sum, (_, shard)| Ok(sum.wrapping_add(decode_counter(Some(shard))?)))
    }
}
