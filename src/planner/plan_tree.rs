//! The operator tree of a plan. It refers to access paths and predicates by position and contains no literal, so
//! queries of one shape can share it. To add an operator, add a [`PlanNode`] here and a file to `executor`.

use super::bookmark::encode_bookmark_header;
use super::candidate::Candidate;
use super::coverage::{Coverage, Requirements};
use super::order::ResultOrder;
use crate::index::{AccessPath, PredicateSet, Source};

/// An operator, with its inputs.
pub(crate) enum PlanNode {
    /// Reads the ranges of one access path, and drops the rows that fail `filter`.
    Scan { path: usize, filter: PredicateSet },
    /// Merges its inputs by position.
    Union(Vec<PlanNode>),
    /// Drops the rows whose id is not in the one range of the access path `probe`.
    Intersection { input: Box<PlanNode>, probe: usize },
    /// Drops the rows whose id it has recently seen. It only saves fetches.
    SkipSeenIds(Box<PlanNode>),
    /// Drops the rows that fail `predicates`.
    Filter { input: Box<PlanNode>, predicates: PredicateSet, target: FilterTarget },
    /// Fetches the document of each row whose entry does not suffice. If `is_covering`, only oversized entries do not.
    Fetch { input: Box<PlanNode>, is_covering: bool },
    /// Returns the documents that deferred indexes have not applied yet, followed by its input.
    PendingUpdates(Box<PlanNode>),
    /// Keeps each document only at the first of its keys. It needs no memory, so it also works across pages.
    FirstOccurrence(Box<PlanNode>),
    /// Returns rows in strictly ascending order of position.
    Sort { input: Box<PlanNode>, mode: SortMode },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FilterTarget {
    Entries,
    Documents,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SortMode {
    /// The input is in order, except for truncated keys and pending updates.
    Incremental,
    /// The input is unordered, so all of it is read before the first row is returned.
    TopK,
}

/// How the plan uses one access path.
#[derive(Clone, Default)]
pub(crate) struct PathUsage {
    /// The column from which its keys are in the order of the results, if there is one.
    pub(crate) ordered_from: Option<usize>,
    pub(crate) coverage: Coverage,
    /// For each path of the query's `fields`, its position among the fields that an entry stores, if it is one of them.
    pub(crate) projected_positions: Vec<Option<usize>>,
}

pub(crate) struct PlanTree {
    pub(crate) root: PlanNode,
    pub(crate) order: ResultOrder,
    /// One for each access path of the plan.
    pub(crate) usages: Vec<PathUsage>,
    /// The number of leading access paths that supply rows and define positions. A probe or a fallback scan follows.
    pub(crate) union_len: usize,
    pub(crate) may_return_duplicates: bool,
    pub(super) is_covering: bool,
    pub(super) is_full_scan: bool,
    pub(super) is_approximate: bool,
    pub(super) can_stop_early: bool,
    pub(super) bookmark_header: Vec<u8>,
}

/// Returns the members of `all` that some range of `path` does not satisfy.
fn find_unsatisfied(path: &AccessPath, all: PredicateSet) -> PredicateSet {
    path.ranges.iter().fold(PredicateSet::EMPTY, |unsatisfied, range| unsatisfied | (all - range.satisfied_predicates))
}

fn locate_projected_fields(path: &AccessPath, requirements: Requirements<'_>) -> Vec<Option<usize>> {
    let projected = requirements.query.body.projection.iter().flat_map(|projection| projection.paths());
    projected
        .map(|field| path.stored_fields().iter().position(|stored| stored == field && !field.starts_with_id()))
        .collect()
}

impl PlanNode {
    pub(crate) fn inputs(&self) -> &[Self] {
        match self {
            Self::Scan { .. } => &[],
            Self::Union(inputs) => inputs,
            Self::Intersection { input, .. }
            | Self::SkipSeenIds(input)
            | Self::Filter { input, .. }
            | Self::Fetch { input, .. }
            | Self::PendingUpdates(input)
            | Self::FirstOccurrence(input)
            | Self::Sort { input, .. } => std::slice::from_ref(input),
        }
    }

    /// Scans access path `path` and evaluates `predicates` on its rows. Costly ones need a filter, which can run
    /// outside the asynchronous runtime.
    fn scan(path: usize, predicates: PredicateSet, target: FilterTarget, requirements: Requirements<'_>) -> Self {
        if predicates.is_cheap(requirements.predicates) {
            return Self::Scan { path, filter: predicates };
        }
        Self::Filter { input: Self::Scan { path, filter: PredicateSet::EMPTY }.into(), predicates, target }
    }
}

impl PlanTree {
    pub(super) fn build(candidate: &Candidate, requirements: Requirements<'_>) -> Self {
        let Candidate { paths, order, ordered_from, probe } = candidate;
        let probed = probe
            .iter()
            .flat_map(|probe| &probe.ranges)
            .fold(PredicateSet::EMPTY, |set, range| set | range.satisfied_predicates);
        let required = requirements.all_predicates() - probed;
        let create_usage = |(path, ordered_from): (&AccessPath, &Option<usize>)| PathUsage {
            ordered_from: *ordered_from,
            coverage: Coverage::compute(path, order, requirements),
            projected_positions: locate_projected_fields(path, requirements),
        };
        let mut usages: Vec<_> = paths.iter().zip(ordered_from).map(create_usage).collect();
        let may_return_duplicates = candidate.may_return_duplicates();
        let is_in_path_order = matches!(order, ResultOrder::AccessPaths);
        let needs_first_occurrence = may_return_duplicates && is_in_path_order;
        let is_covering = !needs_first_occurrence
            && paths.iter().zip(&usages).all(|(path, usage)| usage.coverage.is_complete(path, required));
        let has_pending_updates = candidate.indexes().any(|index| index.is_deferred);

        // What an entry's stored fields cannot decide is left for the document. So is everything else, if an entry is
        // oversized or a row is a pending update.
        let (mut scans, mut residual) = (Vec::new(), PredicateSet::EMPTY);
        for (position, (path, usage)) in paths.iter().zip(&usages).enumerate() {
            let unsatisfied = find_unsatisfied(path, required);
            scans.push(match path.source {
                Source::Documents => PlanNode::scan(position, unsatisfied, FilterTarget::Documents, requirements),
                _ => {
                    residual |= unsatisfied;
                    PlanNode::scan(
                        position,
                        unsatisfied & usage.coverage.predicates,
                        FilterTarget::Entries,
                        requirements,
                    )
                }
            });
        }
        let mut node = if scans.len() == 1 { scans.remove(0) } else { PlanNode::Union(scans) };
        if probe.is_some() {
            node = PlanNode::Intersection { input: node.into(), probe: paths.len() };
            usages.push(PathUsage::default());
        }
        if may_return_duplicates {
            node = PlanNode::SkipSeenIds(node.into());
        }
        let reads_index = candidate.indexes().next().is_some();
        if reads_index {
            node = PlanNode::Fetch { input: node.into(), is_covering };
        }
        if has_pending_updates {
            (node, residual) = (PlanNode::PendingUpdates(node.into()), requirements.all_predicates());
        }
        if !residual.is_empty() {
            node = PlanNode::Filter { input: node.into(), predicates: residual, target: FilterTarget::Documents };
        }
        if needs_first_occurrence {
            node = PlanNode::FirstOccurrence(node.into());
        }
        // Documents by id are in strict order as they are.
        let is_ordered = ordered_from.iter().all(Option::is_some);
        if has_pending_updates || !(is_in_path_order || (is_ordered && !reads_index && !may_return_duplicates)) {
            node = PlanNode::Sort {
                input: node.into(),
                mode: if is_ordered { SortMode::Incremental } else { SortMode::TopK },
            };
        }

        let fingerprints: Vec<_> = candidate.indexes().map(|index| index.fingerprint).collect();
        Self {
            root: node,
            order: order.clone(),
            usages,
            union_len: paths.len(),
            may_return_duplicates,
            is_covering,
            is_full_scan: candidate.is_full_scan(),
            is_approximate: candidate.is_approximate(),
            can_stop_early: candidate.can_stop_early(),
            bookmark_header: encode_bookmark_header(&fingerprints, candidate.compute_signature()),
        }
    }

    /// Returns a tree with the same results in the same order that reads only the documents, through one further
    /// access path. It replaces a plan whose index has gone or has too many pending updates.
    pub(super) fn build_fallback(&self, requirements: Requirements<'_>) -> Self {
        let scan =
            PlanNode::scan(self.usages.len(), requirements.all_predicates(), FilterTarget::Documents, requirements);
        Self {
            root: PlanNode::Sort { input: scan.into(), mode: SortMode::TopK },
            order: self.order.clone(),
            usages: self.usages.iter().cloned().chain([PathUsage::default()]).collect(),
            is_covering: false,
            is_approximate: false,
            can_stop_early: false,
            bookmark_header: self.bookmark_header.clone(),
            ..*self
        }
    }
}
