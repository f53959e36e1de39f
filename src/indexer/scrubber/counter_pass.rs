//! Compares the counters of a generation with the sums over its forward index, which the other passes have verified.

use std::collections::BTreeMap;

use super::batch::ScrubBatch;
use super::report::InconsistencyKind;
use crate::error::Result;
use crate::index::{Effect, ForwardIndexRecord, Generation};
use crate::keyspace::split_id;
use crate::kv::{BatchLimits, Cursor, KeyRange, MutationType, decode_counter};

/// All documents share the counters, so the sums must come from one snapshot. A larger index is reported as unchecked.
pub(super) const SNAPSHOT_LIMITS: BatchLimits = BatchLimits { rows: 20_000, bytes: 32 << 20 };
const MAX_REPAIRS_PER_BATCH: usize = 5000;

/// Returns the amount by which each counter is too low, or `None` if the index exceeds the limits of the batch.
async fn compute_deficits(batch: &ScrubBatch<'_>, generation: &Generation) -> Result<Option<BTreeMap<Vec<u8>, i64>>> {
    let (cx, keys) = (batch.cx, &generation.keys);
    let records = cx.read_prefix(&keys.forward_record_prefix(), &Cursor::new(KeyRange::all()), batch.limits).await?;
    let counter_cursor = Cursor::new(generation.maintainer.counter_range().unwrap_or_default());
    let counter_limits = BatchLimits { rows: usize::MAX, ..batch.limits };
    let (mut deficits, mut byte_count) = (BTreeMap::<Vec<u8>, i64>::new(), 0);
    for (key, stored) in records.rows {
        let record = ForwardIndexRecord::assemble(cx.tx, keys, split_id(&key)?.1, stored).await?;
        byte_count += record.stored_len;
        if byte_count > batch.limits.bytes || !records.continuation.is_exhausted() {
            return Ok(None);
        }
        for entry in record.entries {
            if let Effect::Add(amount) = entry.effect {
                deficits.entry(entry.key).and_modify(|sum| *sum = sum.wrapping_add(amount)).or_insert(amount);
            }
        }
    }
    let counters = cx.read_prefix(&keys.entry_prefix, &counter_cursor, counter_limits).await?;
    for (key, value) in counters.rows {
        let deficit = deficits.entry(key.into()).or_default();
        *deficit = deficit.wrapping_sub(decode_counter(Some(&value))?);
    }
    Ok(counters.continuation.is_exhausted().then_some(deficits))
}

/// Returns a continuation if more counters need repair than one transaction can write.
pub(super) async fn check_counters(batch: &mut ScrubBatch<'_>, generation: &Generation) -> Result<Option<Cursor>> {
    let Some(deficits) = compute_deficits(batch, generation).await? else {
        let description =
            format!("the counters of index {} (they affect only ranking and retraining)", generation.name);
        batch.output.report.unchecked.push(description);
        return Ok(None);
    };
    let (tx, remaining) = (batch.cx.tx, batch.cursor.remaining());
    let wrong = deficits
        .into_iter()
        .filter(|(key, deficit)| *deficit != 0 && remaining.is_some_and(|range| range.contains(key)));
    for (position, (key, deficit)) in wrong.enumerate() {
        if batch.repairs && position == MAX_REPAIRS_PER_BATCH {
            return Ok(Some(Cursor::new(KeyRange { begin: key, ..KeyRange::all() })));
        }
        batch.output.report.add_inconsistency(Some(generation), None, InconsistencyKind::Stale, batch.repairs);
        if batch.repairs {
            // The conflict range prevents two concurrent repairs from both adding the deficit.
            let key = generation.keys.entry(&key);
            tx.add_read_conflict(&KeyRange::single(&key))?;
            tx.atomic(&key, MutationType::Add, &deficit.to_le_bytes());
            tx.atomic(&key, MutationType::CompareAndClear, &0_i64.to_le_bytes());
        }
    }
    Ok(None)
}
