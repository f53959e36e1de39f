//! The read conflict ranges of a transaction.

use super::write_set::WriteSet;
use crate::kv::range::KeyRange;

/// The keys and non-empty ranges that must be unchanged when the transaction commits.
#[derive(Default)]
pub(super) struct ReadSet {
    pub(super) keys: Vec<Vec<u8>>,
    pub(super) ranges: Vec<KeyRange>,
}

impl ReadSet {
    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.ranges.is_empty()
    }

    pub(super) fn conflicts_with(&self, write_set: &WriteSet) -> bool {
        self.keys.iter().any(|key| write_set.get(key).is_some())
            || self.ranges.iter().any(|range| write_set.overlaps(range))
    }
}
