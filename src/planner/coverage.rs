//! Which parts of a query the stored fields of an entry can answer without the document.

use std::sync::Arc;

use super::order::ResultOrder;
use super::query::{Query, QueryMode};
use crate::index::{AccessPath, PredicateSet, Source, StoredFields};
use crate::json::Path;
use crate::selector::Predicate;

/// What a plan must compute.
#[derive(Clone, Copy)]
pub(super) struct Requirements<'a> {
    pub(super) query: &'a Query,
    pub(super) mode: QueryMode,
    /// The query's predicates, and those of a partial index that it names.
    pub(super) predicates: &'a [Arc<Predicate>],
}

impl Requirements<'_> {
    pub(super) fn all_predicates(&self) -> PredicateSet {
        PredicateSet::all(self.predicates.len())
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Coverage {
    /// The predicates that can be evaluated on an entry.
    pub(crate) predicates: PredicateSet,
    /// Whether an entry has every field of the result.
    pub(crate) has_output: bool,
    /// Whether an entry has every field of the position.
    pub(crate) has_position: bool,
}

impl Coverage {
    pub(super) fn compute(path: &AccessPath, order: &ResultOrder, requirements: Requirements<'_>) -> Self {
        let is_stored = |field: &Path| StoredFields::covers(path.stored_fields(), field);
        let can_evaluate = |predicate: &Predicate| {
            predicate.all_leaves(&mut |leaf| matches!(leaf, Predicate::Field(field, _) if is_stored(field)))
        };
        let Requirements { query, mode, predicates } = requirements;
        let projection = query.body.projection.as_ref();
        Self {
            predicates: (0..predicates.len()).filter(|&position| can_evaluate(&predicates[position])).collect(),
            has_output: mode == QueryMode::Count
                || projection.is_some_and(|fields| fields.paths().iter().all(is_stored)),
            has_position: match order {
                ResultOrder::AccessPaths => true,
                ResultOrder::Columns { columns, .. } => columns.iter().all(|column| is_stored(&column.path)),
                ResultOrder::Rank(_) => false,
            },
        }
    }

    /// Whether `path` needs no document, except for an entry whose values were too large to store.
    pub(super) fn is_complete(self, path: &AccessPath, all_predicates: PredicateSet) -> bool {
        let residual = all_predicates - self.predicates;
        let has_predicates = path.ranges.iter().all(|range| (residual - range.satisfied_predicates).is_empty());
        !matches!(path.source, Source::Documents) && self.has_output && self.has_position && has_predicates
    }
}
