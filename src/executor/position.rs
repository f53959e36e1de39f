//! The position of a row in the results.
//!
//! A scan returns rows in the order of their *bounds*. The bound of a row is a position before which no later row of
//! the same range can be. It is the row's exact position if the keys are in the order of the results, the part before
//! the truncation point for a truncated key, and empty for keys in any other order.

use super::context::StepContext;
use super::row::{Origin, Payload, Row};
use crate::error::Result;
use crate::index::{AccessPath, Source};
use crate::json::DocumentView;
use crate::keyspace::{find_truncation_point, push_id, split_id};
use crate::kv::{Cursor, prefix_end};
use crate::planner::{PhysicalPlan, ResultOrder};

/// Returns the offset from which the keys of a range are in the order of the results, if there is one.
fn get_position_offset(plan: &PhysicalPlan, path: usize, range: usize) -> Option<usize> {
    plan.paths[path].ranges[range].get_column_offset(plan.tree.usages[path].ordered_from?)
}

/// Replaces `bound` with the bound of `row`. Returns whether that is the row's exact position.
pub(super) fn write_bound(plan: &PhysicalPlan, row: &Row, bound: &mut Vec<u8>) -> bool {
    bound.clear();
    let (path, range) = match &row.origin {
        Origin::Scan { path, range } => (*path, *range),
        Origin::PendingUpdate(_) => return false,
        Origin::SortBuffer(position) => {
            bound.extend_from_slice(position);
            return true;
        }
    };
    let Some(offset) = get_position_offset(plan, path, range) else { return false };
    match (&plan.tree.order, &plan.paths[path].source) {
        (ResultOrder::AccessPaths, _) => {
            write_path_position(path, &row.key, bound);
            return true;
        }
        (_, Source::Documents) => push_id(bound, &row.key),
        _ => bound.extend_from_slice(row.key.get(offset..).unwrap_or_default()),
    }
    let truncation_point = find_truncation_point(bound);
    bound.truncate(truncation_point.unwrap_or(usize::MAX));
    plan.tree.order.orient(bound);
    truncation_point.is_none()
}

fn write_path_position(path: usize, key: &[u8], position: &mut Vec<u8>) {
    position.push(path as u8);
    position.extend_from_slice(key);
}

/// Whether the key of `row` alone determines its position.
pub(super) fn has_exact_bound(plan: &PhysicalPlan, row: &Row) -> bool {
    let Origin::Scan { path, range } = row.origin else { return false };
    let is_whole = |offset| find_truncation_point(row.key.get(offset..).unwrap_or_default()).is_none();
    get_position_offset(plan, path, range).is_some_and(is_whole)
}

/// Computes the position of `row` from its fields. In the order of the access paths, that is its first key in any of
/// them, and `None` if it has none.
pub(super) async fn compute_position(step: &StepContext<'_>, row: &Row) -> Result<Option<Vec<u8>>> {
    let plan = step.plan;
    if !matches!(plan.tree.order, ResultOrder::AccessPaths) {
        let (collator, statistics) = (plan.schema.collection.collator, &step.shared.statistics);
        return Ok(row.view(plan).and_then(|view| plan.tree.order.compute_position(&view, collator, statistics)));
    }
    let Payload::Document(json) = &row.payload else { return Ok(None) };
    for (path_position, path) in plan.paths[..plan.tree.union_len].iter().enumerate() {
        if let Some(key) = find_first_key(step, path, &row.id, json).await? {
            let mut position = Vec::with_capacity(key.len() + 1);
            write_path_position(path_position, &key, &mut position);
            return Ok(Some(position));
        }
    }
    Ok(None)
}

async fn find_first_key(step: &StepContext<'_>, path: &AccessPath, id: &str, json: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(match &path.source {
        Source::Documents => path.contains_key(id.as_bytes()).then(|| id.into()),
        Source::Computed(source) => source.locate(step.source_context(), &DocumentView::from_json(id, json)).await?,
        Source::Entries(index) => {
            let generation = step.plan.schema.find_generation(index);
            let entries = generation.map(|generation| generation.compute_entries(id, Some(json))).transpose()?;
            entries.into_iter().flatten().map(|entry| entry.key).find(|key| path.contains_key(key))
        }
    })
}

/// Returns a cursor over the keys of a range that can follow the plan's `start_after`, in the order of their bounds.
pub(super) fn open_range(plan: &PhysicalPlan, path: usize, range: usize) -> Cursor {
    let (source, mut keys) = (&plan.paths[path].source, plan.paths[path].ranges[range].keys.clone());
    let offset = get_position_offset(plan, path, range);
    let is_reverse = offset.is_some() && plan.tree.order.is_reverse();
    let (Some(offset), Some(start_after)) = (offset, &plan.start_after) else {
        return Cursor::with_direction(keys, is_reverse);
    };
    let mut suffix = start_after.clone();
    plan.tree.order.orient(&mut suffix);
    let last_key = match (&plan.tree.order, source) {
        (ResultOrder::AccessPaths, _) => {
            let (&last_path, last_key) = suffix.split_first().unwrap_or((&0, &[]));
            if usize::from(last_path) > path {
                keys.end.clear();
            }
            (usize::from(last_path) == path).then(|| last_key.to_vec())
        }
        (_, Source::Documents) => split_id(&suffix).ok().map(|(_, id)| id.into()),
        _ => match find_truncation_point(&suffix) {
            None => Some([&keys.begin[..offset], &suffix].concat()),
            // The keys with this prefix are unordered, so all of them are read again.
            Some(truncation_point) => {
                let prefix = [&keys.begin[..offset], &suffix[..truncation_point]].concat();
                if is_reverse {
                    keys.end = prefix_end(&prefix).min(keys.end);
                } else {
                    keys.begin = prefix.max(keys.begin);
                }
                None
            }
        },
    };
    let mut cursor = Cursor::with_direction(keys, is_reverse);
    last_key.inspect(|key| source.skip_past(&mut cursor, key));
    cursor
}
