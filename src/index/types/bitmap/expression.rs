//! Boolean expressions over bitmaps, and their evaluation to sets of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{try_join_all, try_join3};
use parking_lot::Mutex;

use super::layout::{
    PRESENT_TAG, ROWS_PER_CHUNK, SET_PREFIX, TYPE_NAME, decode_chunk_number, encode_set_key, list_rows,
};
use crate::collation::MISSING_TAG;
use crate::error::Result;
use crate::index::access_path::AccessRequest;
use crate::index::context::Context;
use crate::index::descriptor::IndexDescriptor;
use crate::index::entry::BIT_ARRAY_BYTES;
use crate::index::scan_ranges::{create_key_range, widen_to_truncated_keys};
use crate::json::Path;
use crate::kv::{BatchLimits, Cursor, KeyRange, StorageFuture};
use crate::selector::{Condition, Interval, Predicate, derive_field_intervals};

/// A set of row numbers, by chunk.
#[derive(Default)]
pub(super) struct RowSet(BTreeMap<u64, [u8; BIT_ARRAY_BYTES]>);

impl RowSet {
    fn insert_chunk(&mut self, chunk_number: u64, bits: &[u8]) {
        self.0.entry(chunk_number).or_insert([0; _]).iter_mut().zip(bits).for_each(|(own, other)| *own |= other);
    }

    fn union(mut self, other: Self) -> Self {
        other.0.iter().for_each(|(chunk_number, bits)| self.insert_chunk(*chunk_number, bits));
        self
    }

    /// Keeps the rows that are in `other`, or those that are not if `is_negated`.
    fn intersect(mut self, other: &Self, is_negated: bool) -> Self {
        let negation = if is_negated { 0xFF } else { 0 };
        self.0.retain(|chunk_number, bits| {
            let Some(other) = other.0.get(chunk_number) else { return is_negated };
            bits.iter_mut().zip(other).for_each(|(own, other)| *own &= other ^ negation);
            true
        });
        self
    }

    pub(super) fn intersect_all(sets: impl Iterator<Item = Self>) -> Self {
        sets.reduce(|all, next| all.intersect(&next, false)).unwrap_or_default()
    }

    pub(super) fn count_rows(&self) -> u64 {
        let words = self.0.values().flat_map(|bits| bits.as_chunks().0);
        words.map(|word| u64::from(u64::from_le_bytes(*word).count_ones())).sum()
    }

    /// Returns the rows from `first_row` on, in ascending order.
    pub(super) fn list_rows_from(&self, first_row: u64) -> impl Iterator<Item = u64> {
        let chunks = self.0.range(first_row / ROWS_PER_CHUNK..);
        chunks.flat_map(|(chunk_number, bits)| list_rows(*chunk_number, bits)).filter(move |row| *row >= first_row)
    }
}

/// Evaluates to a superset of the rows that satisfy one predicate.
pub(super) enum Expression {
    Values {
        index: Arc<IndexDescriptor>,
        included: Vec<KeyRange>,
        excluded: Vec<KeyRange>,
        /// The result is exact if no document has a value in these ranges.
        inexact: Vec<KeyRange>,
    },
    Union(Vec<Expression>),
    Intersection {
        operands: Vec<Expression>,
        /// Whether every operand of the `$and` has an expression.
        is_complete: bool,
    },
}

impl Expression {
    /// Returns the expression for `predicate`, if bitmaps can restrict it, and appends the indexes that it reads to `used`.
    pub(super) fn derive(
        predicate: &Predicate,
        request: &AccessRequest<'_>,
        used: &mut Vec<Arc<IndexDescriptor>>,
    ) -> Option<Self> {
        match predicate {
            Predicate::Field(path, condition) => {
                let is_on_field = |index: &&Arc<IndexDescriptor>| {
                    let has_path = |field: &str| Path::parse(field).is_ok_and(|indexed| indexed == *path);
                    index.definition.kind == TYPE_NAME && index.definition.fields.iter().any(|key| has_path(&key.field))
                };
                let index = request.indexes.iter().find(is_on_field)?.clone();
                if !used.iter().any(|other| Arc::ptr_eq(other, &index)) {
                    used.push(index.clone());
                }
                let whole_set = |tag| vec![KeyRange::prefixed(&encode_set_key(&[tag]))];
                if *condition == Condition::Exists(false) {
                    let included = whole_set(MISSING_TAG);
                    return Some(Self::Values { index, included, excluded: Vec::new(), inexact: Vec::new() });
                }
                let allowed = derive_field_intervals(predicate, path, request.collator)?;
                let allowed = widen_to_truncated_keys(&allowed).unwrap_or(allowed);
                let to_keys = |interval: &Interval| create_key_range(SET_PREFIX, interval, false);
                let inexact = allowed.0.iter().filter(|interval| !interval.is_exact).map(to_keys).collect();
                // A negation reads the few values that it excludes rather than the many that it allows.
                let complement = allowed.complement();
                let (included, excluded) = match complement.0.iter().all(Interval::is_point) {
                    true => (whole_set(PRESENT_TAG), complement.0.iter().map(to_keys).collect()),
                    false => (allowed.0.iter().map(to_keys).collect(), Vec::new()),
                };
                Some(Self::Values { index, included, excluded, inexact })
            }
            Predicate::Or(operands) if !operands.is_empty() => {
                let used_count = used.len();
                let operands =
                    operands.iter().map(|operand| Self::derive(operand, request, used)).collect::<Option<_>>();
                if operands.is_none() {
                    used.truncate(used_count);
                }
                operands.map(Self::Union)
            }
            Predicate::And(all) => {
                let operands: Vec<_> = all.iter().filter_map(|operand| Self::derive(operand, request, used)).collect();
                (!operands.is_empty())
                    .then_some(Self::Intersection { is_complete: operands.len() == all.len(), operands })
            }
            _ => None,
        }
    }

    /// Whether the result is exact for any data.
    pub(super) fn is_always_exact(&self) -> bool {
        match self {
            Self::Values { inexact, .. } => inexact.is_empty(),
            Self::Union(operands) => operands.iter().all(Self::is_always_exact),
            Self::Intersection { operands, is_complete } => *is_complete && operands.iter().all(Self::is_always_exact),
        }
    }

    /// Returns the rows, and whether they are exact for the current data.
    pub(super) fn evaluate<'a>(&'a self, cx: Context<'a>) -> StorageFuture<'a, (RowSet, bool)> {
        async move {
            let operands = match self {
                Self::Union(operands) | Self::Intersection { operands, .. } => operands,
                Self::Values { index, included, excluded, inexact } => {
                    let probe = |range: &KeyRange| cx.read_rows(&index.keys.entry_prefix, range.clone(), 1);
                    let probes = try_join_all(inexact.iter().map(probe).collect::<Vec<_>>());
                    let reads = try_join3(read_union(cx, index, included), read_union(cx, index, excluded), probes);
                    let (included, excluded, probes) = reads.await?;
                    return Ok((included.intersect(&excluded, true), probes.iter().all(Vec::is_empty)));
                }
            };
            let results = try_join_all(operands.iter().map(|operand| operand.evaluate(cx)).collect::<Vec<_>>()).await?;
            let is_exact = results.iter().all(|(_, is_exact)| *is_exact);
            let sets = results.into_iter().map(|(rows, _)| rows);
            Ok(match self {
                Self::Intersection { is_complete, .. } => (RowSet::intersect_all(sets), is_exact && *is_complete),
                _ => (sets.reduce(RowSet::union).unwrap_or_default(), is_exact),
            })
        }
        .boxed()
    }
}

/// Merges each batch as it arrives, so that memory depends on the number of rows and not on the number of values.
async fn read_union(cx: Context<'_>, index: &IndexDescriptor, ranges: &[KeyRange]) -> Result<RowSet> {
    const BATCH_CHUNKS: usize = 4096;
    let union = Mutex::new(RowSet::default());
    let read_range = async |range: KeyRange| {
        let mut cursor = Cursor::new(range);
        while !cursor.is_exhausted() {
            let batch = cx.read_prefix(&index.keys.entry_prefix, &cursor, BatchLimits::rows(BATCH_CHUNKS)).await?;
            let mut union = union.lock();
            for (key, bits) in &batch.rows {
                union.insert_chunk(decode_chunk_number(key)?, bits);
            }
            cursor = batch.continuation;
        }
        Result::<()>::Ok(())
    };
    try_join_all(ranges.iter().cloned().map(&read_range).collect::<Vec<_>>()).await?;
    Ok(union.into_inner())
}
