//! The options and the report of an upsert.

use std::time::Duration;

use crate::Error;

/// The options of [`Collection::upsert`](crate::Collection::upsert).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BulkOptions {
    /// Takes each id from this field, a string or an integer, instead of from `_id`.
    pub id_field: Option<String>,
    /// Continues after a rejected document instead of stopping.
    pub skip_bad: bool,
    /// With `None`, every id is read before it is written.
    pub bloom: Option<BloomSettings>,
}

impl Default for BulkOptions {
    fn default() -> Self {
        Self { id_field: None, skip_bad: false, bloom: Some(BloomSettings::default()) }
    }
}

/// The Bloom filters of stored ids, with which an upsert skips the read of a new id. They never change a result.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BloomSettings {
    /// The number of new ids that a filter has capacity for; a million by default. A full filter is rebuilt larger.
    pub expected_records: usize,
    /// The probability that a new id is read anyway; 0.01 by default.
    pub false_positive_probability: f64,
    /// How long an unused filter is kept; five minutes by default.
    pub time_to_live: Duration,
}

impl Default for BloomSettings {
    fn default() -> Self {
        Self { expected_records: 1_000_000, false_positive_probability: 0.01, time_to_live: Duration::from_secs(300) }
    }
}

/// A document that was not stored.
#[derive(Debug)]
#[non_exhaustive]
pub struct RejectedDocument<T> {
    /// Its tag in the input.
    pub tag: T,
    /// The reason.
    pub error: Error,
}

/// The result of an upsert.
#[derive(Debug)]
#[non_exhaustive]
pub struct BulkReport<T> {
    /// The number of documents that were stored, or superseded by a later one with the same id.
    pub stored: u64,
    /// How many of those had an id that was already stored, or that occurs again later in the input.
    pub replaced: u64,
    /// The number of documents that were rejected.
    pub rejected: u64,
    /// Every document up to this one was stored or rejected. No later one was written, unless `failure` is set.
    pub through: Option<T>,
    /// The number of reads that the filters avoided.
    pub reads_skipped: u64,
    /// The number of new ids that the filters reported as possibly stored.
    pub false_positives: u64,
    /// The database error that stopped the upsert, if one did.
    pub failure: Option<Error>,
}

impl<T> BulkReport<T> {
    /// Returns the fraction of the new ids in the filters' ranges that were read anyway.
    pub fn false_positive_rate(&self) -> f64 {
        self.false_positives as f64 / (self.false_positives + self.reads_skipped).max(1) as f64
    }
}
