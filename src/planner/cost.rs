//! Orders candidates by what can be known without reading the database.

use std::cmp::Reverse;

use super::candidate::Candidate;
use super::candidates::count_constrained_columns;
use super::coverage::Requirements;
use super::order::RequiredOrder;
use super::query::QueryMode;
use crate::index::KeyOrder;

/// Greater is better. Fields are compared in the order of their declaration.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Benefit {
    is_point_lookup: bool,
    can_stop_early: bool,
    avoids_full_scan: bool,
    satisfied_predicate_count: u32,
    is_selective: bool,
    counts_without_scan: bool,
    constrained_columns: Option<(usize, usize)>,
    is_covering: bool,
    uses_index: bool,
    path_count: Reverse<usize>,
    key_field_count: Reverse<usize>,
}

/// Sorts the most promising candidate first. Equal candidates stay in the order of their indexes' names.
pub(super) fn sort_by_cost(candidates: &mut [Candidate], requirements: Requirements<'_>) {
    if candidates.len() < 2 {
        return;
    }
    candidates.sort_by_cached_key(|candidate| {
        let paths = &candidate.paths;
        Reverse(Benefit {
            is_point_lookup: candidate.is_point_lookup(),
            can_stop_early: candidate.can_stop_early(),
            avoids_full_scan: !candidate.is_full_scan(),
            satisfied_predicate_count: candidate.typically_satisfied(requirements.all_predicates()).len(),
            is_selective: paths.iter().all(|path| path.is_selective),
            counts_without_scan: requirements.mode == QueryMode::Count
                && paths.iter().all(|path| matches!(path.key_order, KeyOrder::Unspecified)),
            constrained_columns: paths.iter().map(count_constrained_columns).min(),
            is_covering: candidate.is_covering(requirements),
            uses_index: candidate.indexes().next().is_some(),
            path_count: Reverse(paths.len()),
            key_field_count: Reverse(candidate.indexes().map(|index| index.definition.fields.len()).sum()),
        })
    });
}

/// Removes the full scan, unless it is the only candidate or it provides a requested sort by `_id`.
pub(super) fn remove_dominated_scan(
    candidates: &mut Vec<Candidate>,
    required_order: &RequiredOrder,
    forbids_fallback: bool,
) {
    if candidates.iter().any(|candidate| !candidate.is_full_scan()) {
        let may_provide_sort = matches!(required_order, RequiredOrder::Sort { .. }) && !forbids_fallback;
        candidates.retain(|candidate| !candidate.is_full_scan() || (may_provide_sort && candidate.can_stop_early()));
    }
}
