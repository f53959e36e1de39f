//! Lists the candidates of a query: one for each access path, and a union for each suitable `$or`.

use std::cmp::Reverse;
use std::sync::Arc;

use super::candidate::Candidate;
use super::order::RequiredOrder;
use crate::index::{
    AccessPath, AccessRequest, Generation, KeyOrder, PredicateSet, Search, Source, create_id_access_path,
};
use crate::selector::{Predicate, implies};

const MAX_ALTERNATIVES: usize = 4;
const MAX_UNION_OPERANDS: usize = 200;
/// Bounds the work of planning unions: each operand asks each index about the rest of the selector.
const MAX_PLANNED_VALUES: usize = 300_000;

/// Whether `index` contains every document that satisfies `request`.
pub(super) fn contains_all_matches(index: &Generation, request: &AccessRequest<'_>) -> bool {
    let implies_filter = |filter| {
        let known: Vec<&Predicate> = request.predicates.iter().map(Arc::as_ref).collect();
        implies(&known, filter, request.collator)
    };
    index.filter.as_ref().is_none_or(implies_filter)
}

pub(super) fn list_candidates(
    indexes: &[&Generation],
    request: &AccessRequest<'_>,
    searches: &[Arc<dyn Search>],
    required_order: &RequiredOrder,
) -> Vec<Candidate> {
    // An approximate path omits matches, which is acceptable only when the query is for the best by that search.
    let is_acceptable = |path: &AccessPath| match (&path.key_order, required_order) {
        (KeyOrder::AnnCandidates(field), RequiredOrder::Rank(search)) => *field == search.field(),
        (KeyOrder::AnnCandidates(_), _) => false,
        _ => true,
    };
    let search_paths = searches.iter().filter_map(|search| search.create_access_path()).filter(is_acceptable);
    let single_paths = list_access_paths(indexes, request).into_iter().chain(search_paths).map(|path| vec![path]);
    let unions = list_plannable_disjunctions(request).filter_map(|position| plan_union(indexes, request, position));
    single_paths.chain(unions).map(|paths| Candidate::new(paths, required_order)).collect()
}

/// Returns every alternative of every index, followed by the path over the documents.
fn list_access_paths(indexes: &[&Generation], request: &AccessRequest<'_>) -> Vec<AccessPath> {
    let mut paths = Vec::new();
    for index in indexes {
        for alternative in 0..MAX_ALTERNATIVES {
            let Ok(mut path) = index.create_access_path(&AccessRequest { alternative, ..*request }) else { break };
            if let (Some(filter), Source::Entries(_)) = (&index.filter, &path.source) {
                let is_implied = |position: &usize| {
                    implies(&filter.list_conjuncts(), &request.predicates[*position], request.collator)
                };
                let implied: PredicateSet = (0..request.predicates.len()).filter(is_implied).collect();
                path.ranges.iter_mut().for_each(|range| range.satisfied_predicates |= implied);
            }
            if alternative + 1 >= paths.push_mut(path).alternative_count {
                break;
            }
        }
    }
    paths.push(create_id_access_path(request));
    paths
}

/// Returns the positions of the `$or` predicates whose union is cheap enough to plan.
fn list_plannable_disjunctions(request: &AccessRequest<'_>) -> impl Iterator<Item = usize> {
    let mut planned_values = 0;
    request.predicates.iter().enumerate().filter_map(move |(position, predicate)| {
        let Predicate::Or(operands) = &**predicate else { return None };
        let own_values = predicate.count_values();
        let other_values = request.predicates.iter().map(|other| other.count_values()).sum::<usize>() - own_values;
        planned_values += (operands.len() * other_values + own_values) * (request.indexes.len() + 1);
        (operands.len() <= MAX_UNION_OPERANDS && planned_values <= MAX_PLANNED_VALUES).then_some(position)
    })
}

/// Returns the best access path for each operand of the `$or` at `position`, or `None` if one has no selective path.
fn plan_union(indexes: &[&Generation], request: &AccessRequest<'_>, position: usize) -> Option<Vec<AccessPath>> {
    let Predicate::Or(operands) = &*request.predicates[position] else { return None };
    let plan_operand = |operand: &Predicate| {
        let mut predicates = request.predicates.to_vec();
        predicates[position] = Arc::new(operand.clone());
        let operand_only = AccessRequest { predicates: &predicates[position..=position], ..*request };
        let uses_operand = |path: &AccessPath| match &path.source {
            Source::Documents => create_id_access_path(&operand_only).is_selective,
            Source::Entries(used) => {
                let is_restricted = |index: &&Generation| {
                    index.is_same_generation(used) && index.create_access_path(&operand_only).is_ok()
                };
                let satisfies_operand = path.ranges.iter().any(|range| range.satisfied_predicates.contains(position));
                path.is_selective && (satisfies_operand || indexes.iter().any(is_restricted))
            }
            Source::Computed(_) => false,
        };
        let paths = list_access_paths(indexes, &AccessRequest { predicates: &predicates, ..*request });
        paths
            .into_iter()
            .filter(uses_operand)
            .min_by_key(|path| (!path.is_unique, Reverse(count_constrained_columns(path))))
    };
    operands.iter().map(plan_operand).collect()
}

/// Returns how many columns have an equality, and how many have any constraint. A path without ranges is the best.
pub(super) fn count_constrained_columns(path: &AccessPath) -> (usize, usize) {
    let counts = path.ranges.iter().map(|range| (range.equality_column_count, range.constrained_column_count));
    counts.max().unwrap_or((usize::MAX, 0))
}
