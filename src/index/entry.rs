//! An index entry: one key, and one document's effect on it.

use xxhash_rust::xxh3::xxh3_64;

use crate::kv::{MAX_TRANSACTION, MUTATION_OVERHEAD_BYTES};

/// The width of a value that [`Effect::SetBit`] changes. It is fixed because a shorter operand would truncate the value.
pub(crate) const BIT_ARRAY_BYTES: usize = 256;

/// The most mutation bytes for one document. The remainder of a transaction is left for conflict ranges and the host.
pub(crate) const MAX_DOCUMENT_MUTATION_BYTES: usize = MAX_TRANSACTION - 100_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    /// The key without the generation's entry prefix.
    pub(crate) key: Vec<u8>,
    pub(crate) effect: Effect,
}

/// Shared keys are changed by atomic operations, so writers of different documents do not conflict.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Effect {
    /// The key belongs to this document and has this value.
    Value(Vec<u8>),
    /// A [`Value`](Self::Value) of which only the hash is known, as in a forward index record.
    Digest(u64),
    /// The key is a shared counter that includes this amount. Unlike the other effects, this is not idempotent.
    Add(i64),
    /// The key is a shared bit array in which this bit is set.
    SetBit(u16),
}

impl Effect {
    /// Like `==`, but a value also equals its digest.
    pub(crate) fn is_equivalent(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Value(value), Self::Digest(digest)) | (Self::Digest(digest), Self::Value(value)) => {
                xxh3_64(value) == *digest
            }
            _ => self == other,
        }
    }
}

impl Entry {
    /// The size that counts against the limit on one document's entries in one index.
    ///
    /// The formula is part of the format: a stored document that a later release rejected would keep its old entries.
    pub(super) fn nominal_bytes(&self) -> usize {
        const PREFIX_ALLOWANCE: usize = 32;
        3 * (self.key.len() + PREFIX_ALLOWANCE) + self.operand_bytes()
    }

    /// The transaction size of writing the entry. FoundationDB counts a key once more for each end of its conflict range.
    pub(crate) fn insertion_bytes(&self, prefix_len: usize) -> usize {
        3 * (prefix_len + self.key.len()) + self.operand_bytes() + MUTATION_OVERHEAD_BYTES
    }

    /// The transaction size of removing the entry.
    pub(crate) fn removal_bytes(&self, prefix_len: usize) -> usize {
        match self.effect {
            Effect::Value(_) | Effect::Digest(_) => 4 * (prefix_len + self.key.len()) + MUTATION_OVERHEAD_BYTES,
            Effect::Add(_) => 2 * self.insertion_bytes(prefix_len),
            Effect::SetBit(_) => 3 * self.insertion_bytes(prefix_len),
        }
    }

    fn operand_bytes(&self) -> usize {
        match &self.effect {
            Effect::Value(value) => value.len(),
            Effect::SetBit(_) => BIT_ARRAY_BYTES,
            Effect::Digest(_) | Effect::Add(_) => size_of::<u64>(),
        }
    }

    /// Returns the entry with `key` from `entries`, which are sorted by key.
    pub(crate) fn find<'a>(entries: &'a [Self], key: &[u8]) -> Option<&'a Self> {
        entries.binary_search_by(|entry| entry.key[..].cmp(key)).ok().map(|position| &entries[position])
    }
}
