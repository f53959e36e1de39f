//! The write phase: converts the difference between two lists of entries into mutations. Nothing here waits or fails.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::entry::{BIT_ARRAY_BYTES, Effect, Entry};
use crate::keyspace::GenerationKeys;
use crate::kv::{MutationType, Transaction};

type BitArray = [u8; BIT_ARRAY_BYTES];
const NO_BITS: BitArray = [0; _];

struct BitChanges {
    cleared: BitArray,
    set: BitArray,
}

/// Combines a batch's changes to shared keys, so that each is mutated once. Dropping it writes them.
pub(crate) struct EntryWriter<'a> {
    tx: &'a dyn Transaction,
    additions: BTreeMap<Vec<u8>, i64>,
    bit_changes: BTreeMap<Vec<u8>, Box<BitChanges>>,
    key_buffer: Vec<u8>,
}

impl<'a> EntryWriter<'a> {
    pub(crate) fn new(tx: &'a dyn Transaction) -> Self {
        Self { tx, additions: BTreeMap::new(), bit_changes: BTreeMap::new(), key_buffer: Vec::new() }
    }

    /// Replaces `old` with `new`, both sorted by key. Entries that are in both are skipped unless `rewrites` is set.
    pub(super) fn replace(&mut self, keys: &GenerationKeys, mut old: &[Entry], mut new: &[Entry], rewrites: bool) {
        while !(old.is_empty() && new.is_empty()) {
            let order = match (old.first(), new.first()) {
                (Some(old), Some(new)) => old.key.cmp(&new.key),
                (Some(_), None) => Ordering::Less,
                _ => Ordering::Greater,
            };
            let removed = if order.is_le() { old.split_off_first() } else { None };
            let added = if order.is_ge() { new.split_off_first() } else { None };
            if !rewrites && removed.zip(added).is_some_and(|(a, b)| a.effect.is_equivalent(&b.effect)) {
                continue;
            }
            let is_overwritten = added.is_some_and(|added| matches!(added.effect, Effect::Value(_)));
            if let Some(removed) = removed.filter(|_| !is_overwritten) {
                self.remove(keys, removed);
            }
            if let Some(added) = added {
                self.apply(keys, added, true);
            }
        }
    }

    pub(crate) fn remove(&mut self, keys: &GenerationKeys, entry: &Entry) {
        self.apply(keys, entry, false);
    }

    fn apply(&mut self, keys: &GenerationKeys, entry: &Entry, is_insertion: bool) {
        let key = &mut self.key_buffer;
        key.clear();
        key.extend_from_slice(&keys.entry_prefix);
        key.extend_from_slice(&entry.key);
        match &entry.effect {
            Effect::Value(value) if is_insertion => self.tx.set(key, value),
            Effect::Value(_) | Effect::Digest(_) => self.tx.clear(key),
            Effect::Add(amount) => {
                let sum = self.additions.entry(key.clone()).or_default();
                *sum = if is_insertion { sum.wrapping_add(*amount) } else { sum.wrapping_sub(*amount) };
            }
            Effect::SetBit(bit) => {
                let no_changes = || Box::new(BitChanges { cleared: NO_BITS, set: NO_BITS });
                let changes = self.bit_changes.entry(key.clone()).or_insert_with(no_changes);
                let bits = if is_insertion { &mut changes.set } else { &mut changes.cleared };
                bits[usize::from(bit / 8)] |= 1 << (bit % 8);
            }
        }
    }
}

impl Drop for EntryWriter<'_> {
    fn drop(&mut self) {
        for (key, &amount) in self.additions.iter().filter(|(_, amount)| **amount != 0) {
            self.tx.atomic(key, MutationType::Add, &amount.to_le_bytes());
            if amount < 0 {
                self.tx.atomic(key, MutationType::CompareAndClear, &0_i64.to_le_bytes());
            }
        }
        for (key, changes) in &self.bit_changes {
            // Required even if no bit is set, because `BitAnd` on an absent key would store its operand.
            self.tx.atomic(key, MutationType::BitOr, &changes.set);
            if changes.cleared != NO_BITS {
                let retained: BitArray = std::array::from_fn(|byte| !changes.cleared[byte] | changes.set[byte]);
                self.tx.atomic(key, MutationType::BitAnd, &retained);
                self.tx.atomic(key, MutationType::CompareAndClear, &NO_BITS);
            }
        }
    }
}
