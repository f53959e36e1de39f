//! Buffered writes: those of one transaction, or those of a commit group.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;

use crate::kv::range::{KeyRange, key_after};
use crate::kv::transaction::MutationType;

/// The buffered state of one key.
#[derive(Clone)]
pub(super) enum Write {
    /// The new value, or `None` for a cleared key. It does not depend on the stored value.
    Value(Option<Bytes>),
    /// Atomic operations and their operands, to be applied in order to the stored value.
    Atomic(Vec<(MutationType, Bytes)>),
}

impl Write {
    /// Returns the key's value after this write, given its value before.
    pub(super) fn apply_to(&self, stored: Option<Bytes>) -> Option<Bytes> {
        match self {
            Self::Value(value) => value.clone(),
            Self::Atomic(operations) => {
                operations.iter().fold(stored, |value, (mutation, operand)| apply_atomic(*mutation, value, operand))
            }
        }
    }
}

fn apply_atomic(mutation: MutationType, value: Option<Bytes>, operand: &[u8]) -> Option<Bytes> {
    let byte_pairs = operand.iter().zip(value.iter().flatten().chain(std::iter::repeat(&0)));
    Some(match mutation {
        MutationType::CompareAndClear => return value.filter(|value| value != operand),
        _ if value.is_none() => Bytes::copy_from_slice(operand),
        MutationType::BitOr => byte_pairs.map(|(a, b)| a | b).collect(),
        MutationType::BitAnd => byte_pairs.map(|(a, b)| a & b).collect(),
        MutationType::Add => {
            let mut carry = 0;
            let add_with_carry = |(&a, &b): (&u8, &u8)| {
                let [low, high] = (u16::from(a) + u16::from(b) + u16::from(carry)).to_le_bytes();
                carry = high;
                low
            };
            byte_pairs.map(add_with_carry).collect()
        }
    })
}

/// Point writes and cleared ranges. `writes` apply after `cleared_ranges`: clearing a range removes the writes in it.
#[derive(Default)]
pub(super) struct WriteSet {
    pub(super) writes: BTreeMap<Bytes, Write>,
    pub(super) cleared_ranges: Vec<KeyRange>,
    pub(super) increments_metadata_version: bool,
}

impl WriteSet {
    pub(super) fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.cleared_ranges.is_empty() && !self.increments_metadata_version
    }

    /// Returns the write that affects `key`, which may be the clear of a range.
    pub(super) fn get(&self, key: &[u8]) -> Option<&Write> {
        const CLEARED: &Write = &Write::Value(None);
        self.writes.get(key).or_else(|| self.cleared_ranges.iter().any(|range| range.contains(key)).then_some(CLEARED))
    }

    /// Returns the point writes in `range`, in key order.
    pub(super) fn iter_range<'a>(
        &'a self,
        range: &KeyRange,
    ) -> impl DoubleEndedIterator<Item = (&'a Bytes, &'a Write)> + use<'a> {
        let end = (&range.end).max(&range.begin);
        self.writes.range::<[u8], _>((Bound::Included(&range.begin[..]), Bound::Excluded(&end[..])))
    }

    /// Whether any write affects a key in `range`.
    pub(super) fn overlaps(&self, range: &KeyRange) -> bool {
        self.iter_range(range).next().is_some() || self.cleared_ranges.iter().any(|cleared| cleared.overlaps(range))
    }

    /// Appends to `output` the parts of `range` in which a read depends on stored data rather than on these writes.
    pub(super) fn collect_dependent_ranges(&self, range: KeyRange, output: &mut Vec<KeyRange>) {
        for mut part in subtract_ranges(range, &self.cleared_ranges) {
            for (key, _) in self.iter_range(&part).filter(|(_, write)| matches!(write, Write::Value(_))) {
                let begin = std::mem::replace(&mut part.begin, key_after(key));
                output.extend((begin[..] < key[..]).then(|| KeyRange { begin, end: key.to_vec() }));
            }
            output.extend((!part.is_empty()).then_some(part));
        }
    }

    pub(super) fn clear_range(&mut self, range: KeyRange) {
        let keys: Vec<Bytes> = self.iter_range(&range).map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.writes.remove(&key);
        }
        self.cleared_ranges.push(range);
    }

    pub(super) fn add_atomic(&mut self, key: &[u8], mutation: MutationType, operand: &[u8]) {
        if let Some(Write::Atomic(operations)) = self.writes.get_mut(key) {
            return operations.push((mutation, Bytes::copy_from_slice(operand)));
        }
        let write = match self.get(key) {
            Some(earlier) => Write::Value(apply_atomic(mutation, earlier.apply_to(None), operand)),
            None => Write::Atomic(vec![(mutation, Bytes::copy_from_slice(operand))]),
        };
        self.writes.insert(Bytes::copy_from_slice(key), write);
    }
}

/// Returns the non-empty parts of `range` that are outside all `excluded` ranges, in key order.
pub(super) fn subtract_ranges<'a>(range: KeyRange, excluded: impl IntoIterator<Item = &'a KeyRange>) -> Vec<KeyRange> {
    let mut parts = if range.is_empty() { Vec::new() } else { vec![range] };
    for gap in excluded {
        if parts.iter().any(|part| part.overlaps(gap)) {
            let split = |part: KeyRange| {
                let before = KeyRange { begin: part.begin.clone(), end: part.end.clone().min(gap.begin.clone()) };
                [before, KeyRange { begin: part.begin.max(gap.end.clone()), end: part.end }]
            };
            parts = parts.into_iter().flat_map(split).filter(|part| !part.is_empty()).collect();
        }
    }
    parts
}
