//! A candidate: one choice of access paths that reaches every match of a query.

use std::sync::Arc;

use super::coverage::{Coverage, Requirements};
use super::order::{RequiredOrder, ResultOrder};
use crate::index::{AccessPath, IndexDescriptor, KeyOrder, PredicateSet, Source};

#[derive(Clone)]
pub(super) struct Candidate {
    /// The results are in the union of these.
    pub(super) paths: Vec<AccessPath>,
    pub(super) order: ResultOrder,
    /// For each path, the column from which its keys are in `order`, if there is one.
    pub(super) ordered_from: Vec<Option<usize>>,
    /// A second range in id order, which also contains every match.
    pub(super) probe: Option<AccessPath>,
}

impl Candidate {
    pub(super) fn new(paths: Vec<AccessPath>, required_order: &RequiredOrder) -> Self {
        let (order, ordered_from) = required_order.resolve(&paths);
        Self { paths, order, ordered_from, probe: None }
    }

    pub(super) fn indexes(&self) -> impl Iterator<Item = &Arc<IndexDescriptor>> {
        self.paths.iter().chain(&self.probe).flat_map(AccessPath::indexes)
    }

    /// Whether it can stop at the limit without reading all of its ranges.
    pub(super) fn can_stop_early(&self) -> bool {
        self.ordered_from.iter().all(Option::is_some) || self.is_approximate()
    }

    pub(super) fn is_approximate(&self) -> bool {
        self.paths.iter().any(|path| matches!(path.key_order, KeyOrder::AnnCandidates(_)))
    }

    pub(super) fn is_full_scan(&self) -> bool {
        self.paths.iter().any(|path| matches!(path.source, Source::Documents) && !path.is_selective)
    }

    /// Whether each of its ranges contains at most one document.
    pub(super) fn is_point_lookup(&self) -> bool {
        self.paths.iter().all(|path| path.is_unique || path.ranges.is_empty())
    }

    pub(super) fn is_covering(&self, requirements: Requirements<'_>) -> bool {
        let covers =
            |path| Coverage::compute(path, &self.order, requirements).is_complete(path, requirements.all_predicates());
        self.paths.iter().all(covers)
    }

    pub(super) fn may_return_duplicates(&self) -> bool {
        self.paths.len() > 1 || self.paths.iter().any(|path| path.may_return_duplicates)
    }

    /// Returns the members of `all` that the best range of every path satisfies. Other ranges, such as the one for
    /// array values under `$in`, are usually empty, so this suits cost estimates but does not replace a filter.
    pub(super) fn typically_satisfied(&self, all: PredicateSet) -> PredicateSet {
        let find_best =
            |path: &AccessPath| path.ranges.iter().map(|range| range.satisfied_predicates).max_by_key(|set| set.len());
        self.paths.iter().filter_map(find_best).fold(all, |common, own| common & own)
    }

    /// Returns a hash that is equal for candidates whose positions have the same meaning.
    pub(super) fn compute_signature(&self) -> u64 {
        let mut bytes = Vec::new();
        for path in &self.paths {
            bytes.extend(path.indexes().iter().flat_map(|index| index.fingerprint.to_le_bytes()));
            bytes.push(path.alternative as u8);
            // A duplicate is returned at its first occurrence, which depends on the ranges.
            for range in path.ranges.iter().filter(|_| self.may_return_duplicates()) {
                foundationdb_tuple::pack_into(&(&range.keys.begin, &range.keys.end), &mut bytes);
            }
        }
        match &self.order {
            ResultOrder::AccessPaths => {}
            ResultOrder::Rank(search) => bytes.extend(search.field().bytes()),
            ResultOrder::Columns { columns, is_reverse } => {
                for column in columns {
                    bytes.extend(column.path.0.iter().flat_map(|segment| segment.bytes()));
                    bytes.push(column.is_descending.into());
                }
                bytes.push((*is_reverse).into());
            }
        }
        xxhash_rust::xxh3::xxh3_64(&bytes)
    }

    /// Returns the offset of the id in its keys, if it is one range of an immediate index in id order.
    pub(super) fn get_id_offset(&self) -> Option<usize> {
        match (&self.paths[..], &self.order) {
            (
                [
                    AccessPath {
                        source: Source::Entries(index), key_order: KeyOrder::Columns(columns), ranges, ..
                    },
                ],
                ResultOrder::AccessPaths,
            ) if ranges.len() == 1 && !index.is_deferred => ranges[0].get_column_offset(columns.len()),
            _ => None,
        }
    }

    /// Whether both are in id order, and `other` excludes documents that this one does not.
    pub(super) fn can_intersect(&self, other: &Self, all: PredicateSet) -> bool {
        let uses_other_element = || {
            let (own, other) = (&self.paths[0], &other.paths[0]);
            Arc::ptr_eq(&own.indexes()[0], &other.indexes()[0]) && own.alternative != other.alternative
        };
        self.get_id_offset().is_some()
            && other.get_id_offset().is_some()
            && (!(other.typically_satisfied(all) - self.typically_satisfied(all)).is_empty() || uses_other_element())
    }

    pub(super) fn intersect(self, other: Self) -> Self {
        Self { probe: other.paths.into_iter().next(), ..self }
    }
}
