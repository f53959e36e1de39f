//! Creates the operators of a plan.

use super::operator::Operator;
use super::operators::{
    Fetch, Filter, FirstOccurrence, Intersection, PendingUpdates, Profiler, RangeScan, SkipSeenIds, Sort, Union,
    UnionOrder,
};
use crate::index::PredicateSet;
use crate::planner::{PhysicalPlan, PlanNode, ResultOrder};

/// If `is_profiled`, each operator records its rows and time under the pre-order position of its node.
pub(super) fn create_operator_tree(plan: &PhysicalPlan, is_profiled: bool) -> Box<dyn Operator> {
    TreeBuilder { plan, next_position: is_profiled.then_some(0) }.create_operator(&plan.tree.root)
}

struct TreeBuilder<'a> {
    plan: &'a PhysicalPlan,
    next_position: Option<usize>,
}

impl TreeBuilder<'_> {
    fn create_operator(&mut self, node: &PlanNode) -> Box<dyn Operator> {
        let position = self.next_position;
        self.next_position = position.map(|position| position + 1);
        let operator: Box<dyn Operator> = match node {
            PlanNode::Scan { path, filter } => self.create_scan(*path, *filter),
            PlanNode::Union(inputs) => {
                let order = if self.needs_merge() { UnionOrder::ByBound } else { UnionOrder::ByInput };
                Box::new(Union::new(inputs.iter().map(|input| self.create_operator(input)).collect(), order))
            }
            PlanNode::Intersection { input, probe } => Box::new(Intersection::new(self.create_operator(input), *probe)),
            PlanNode::SkipSeenIds(input) => Box::new(SkipSeenIds::new(self.create_operator(input))),
            PlanNode::Filter { input, predicates, .. } => {
                Box::new(Filter::new(self.create_operator(input), *predicates))
            }
            PlanNode::Fetch { input, .. } => Box::new(Fetch::new(self.create_operator(input))),
            PlanNode::PendingUpdates(input) => Box::new(PendingUpdates::new(self.create_operator(input))),
            PlanNode::FirstOccurrence(input) => Box::new(FirstOccurrence::new(self.create_operator(input))),
            PlanNode::Sort { input, mode } => {
                Box::new(Sort::new(self.create_operator(input), *mode, self.plan.start_after.clone()))
            }
        };
        match position {
            Some(position) => Box::new(Profiler::new(operator, position)),
            None => operator,
        }
    }

    /// Whether the plan relies on rows arriving in the order of a sort.
    fn needs_merge(&self) -> bool {
        let tree = &self.plan.tree;
        !matches!(tree.order, ResultOrder::AccessPaths)
            && tree.usages[..tree.union_len].iter().all(|usage| usage.ordered_from.is_some())
    }

    /// A scan of several ranges is the union of one [`RangeScan`] for each.
    fn create_scan(&self, path: usize, filter: PredicateSet) -> Box<dyn Operator> {
        let create_range_scan =
            |range| -> Box<dyn Operator> { Box::new(RangeScan::new(self.plan, path, range, filter)) };
        let range_count = self.plan.paths[path].ranges.len();
        if range_count == 1 {
            return create_range_scan(0);
        }
        let mut scans: Vec<_> = (0..range_count).map(create_range_scan).collect();
        if self.plan.tree.order.is_reverse() {
            scans.reverse();
        }
        // The ranges are sorted by their first column, so only an order that starts at a later one interleaves them.
        let are_interleaved =
            self.needs_merge() && self.plan.tree.usages[path].ordered_from.is_some_and(|column| column > 0);
        Box::new(Union::new(scans, if are_interleaved { UnionOrder::ByBound } else { UnionOrder::ByInput }))
    }
}
