//! Order-independent checksums of entries, by generation and by a hash of the document id.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::index::{Effect, Entry};

const BUCKET_COUNT: u64 = 4096;

/// An entry that belongs to no id has a bucket of its own.
pub(super) fn compute_bucket(id: Option<&str>) -> u64 {
    id.map_or(BUCKET_COUNT, |id| xxh3_64(id.as_bytes()) % BUCKET_COUNT)
}

/// For each generation and bucket, the sum of the hashes of the stored entries minus that of the expected ones.
#[derive(Default)]
pub(super) struct Checksums(BTreeMap<(usize, u64), u64>);

/// Hashes the identity of an entry, without its value. Counters are compared by another pass.
fn hash_entry(entry: &Entry) -> u64 {
    match entry.effect {
        Effect::Add(_) => 0,
        Effect::SetBit(bit) => xxh3_64_with_seed(&entry.key, 1 + u64::from(bit)),
        Effect::Value(_) | Effect::Digest(_) => xxh3_64(&entry.key),
    }
}

impl Checksums {
    fn add(&mut self, key: (usize, u64), amount: u64) {
        let sum = self.0.entry(key).or_default();
        *sum = sum.wrapping_add(amount);
    }

    pub(super) fn add_stored(&mut self, generation: usize, id: Option<&str>, entry: &Entry) {
        self.add((generation, compute_bucket(id)), hash_entry(entry));
    }

    pub(super) fn subtract_expected(&mut self, generation: usize, id: &str, entries: &[Entry]) {
        self.add((generation, compute_bucket(Some(id))), entries.iter().map(hash_entry).fold(0, u64::wrapping_sub));
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, amount)| self.add(key, amount));
    }

    /// Returns the buckets of `generation` whose stored and expected entries differ.
    pub(super) fn list_mismatches(&self, generation: usize) -> BTreeSet<u64> {
        let sums = self.0.range((generation, 0)..=(generation, BUCKET_COUNT));
        sums.filter(|(_, sum)| **sum != 0).map(|((_, bucket), _)| *bucket).collect()
    }
}
