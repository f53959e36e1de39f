//! Search operators, such as `$text` and `$nearest`, which rank the documents that they match.

use super::access_path::AccessPath;
use super::context::Context;
use crate::json::Fields;
use crate::keyspace::{push_element, push_id};
use crate::kv::StorageFuture;
use crate::selector::TextMatcher;

/// A search operator of one query, as its index type has planned it. It is immutable.
pub(crate) trait Search: Send + Sync {
    /// The name under which `fields` can request [`compute_value`](Self::compute_value).
    fn field(&self) -> &'static str;

    /// Returns the score or distance of a matching document.
    fn compute_value(&self, document: &dyn Fields, statistics: &[u64]) -> f64;

    /// Returns the sort value of a matching document. Lower comes first.
    fn compute_rank(&self, document: &dyn Fields, statistics: &[u64]) -> f64 {
        self.compute_value(document, statistics)
    }

    /// Returns the way to find the matches through an index, if there is one.
    fn create_access_path(&self) -> Option<AccessPath>;

    fn text_matcher(&self) -> Option<&dyn TextMatcher> {
        None
    }

    /// The number of collection-wide statistics on which the ranking depends.
    fn statistics_len(&self) -> usize {
        0
    }

    /// Returns the task that reads those statistics. Unless `is_exact`, no result depends on them.
    fn create_statistics_collector(&self, _is_exact: bool) -> Option<Box<dyn StatisticsCollector>> {
        None
    }
}

/// Reads the statistics of a [`Search`], in as many steps and transactions as it takes.
pub(crate) trait StatisticsCollector: Send + Sync {
    /// Does a bounded amount of work. Returns the statistics when they are complete.
    fn step<'a>(&'a mut self, cx: Context<'a>) -> StorageFuture<'a, Option<Vec<u64>>>;

    /// Called before a step in a later snapshot, in which the index may no longer be readable.
    fn change_snapshot(&mut self);
}

/// Returns a key that sorts by `rank` and then by `id`.
pub(crate) fn encode_rank_key(rank: f64, id: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(id.len() + 20);
    push_element(&mut key, &to_ordered_bits(rank).to_be_bytes(), false);
    push_id(&mut key, id);
    key
}

/// Maps a float to an integer with the same order. Both zeros map to the same integer.
pub(super) fn to_ordered_bits(number: f64) -> u64 {
    let bits = (number + 0.0).to_bits();
    if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }
}
