//! Describes a physical plan: one line for each operator that the executor runs.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::index_advice::{
    RejectedIndex, find_indexable_field, list_rejected_indexes, list_sort_fields, suggest_index,
};
use super::order::ResultOrder;
use super::physical_plan::PhysicalPlan;
use super::plan_tree::{FilterTarget, PlanNode, SortMode};
use super::query::Stats;
use crate::catalog::{Definition, IndexName};
use crate::index::{PredicateSet, ScanRange, Source};
use crate::selector::Predicate;

const MAX_RANGES_SHOWN: usize = 8;

/// How a query is answered. It displays as a tree.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The root of the operator tree.
    pub plan: PlanStep,
    /// The indexes that the plan reads; none for a full scan or a read by id.
    pub indexes: Vec<IndexName>,
    /// Whether the plan needs no documents.
    pub covering: bool,
    /// Whether the plan reads its ranges in descending order.
    pub reverse: bool,
    /// The lowest and the highest value of each constrained key field, where there is one.
    pub bounds: Vec<[Option<Value>; 2]>,
    /// The selector in normal form.
    pub selector: Value,
    /// The fields that the selector tests, each with whether an index could restrict it.
    pub fields: Vec<(String, bool)>,
    /// Every other index.
    #[serde(rename = "passed_over")]
    pub rejected_indexes: Vec<RejectedIndex>,
    /// An index that would avoid the full scan or the in-memory sort.
    pub suggestion: Option<Definition>,
    /// The cost of the query, if it was run.
    pub analysis: Option<Analysis>,
}

/// An operator of a plan, or one key range of a scan.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PlanStep {
    /// What the operator does.
    pub step: String,
    /// The number of rows that it returned, if the query was run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// The time spent in it and in its inputs, if the query was run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub milliseconds: Option<f64>,
    /// Its inputs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<PlanStep>,
}

/// The cost of one execution.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Analysis {
    /// The numbers of keys, documents and results.
    #[serde(flatten)]
    pub stats: Stats,
    /// The number of sequential requests to the database, after the read version.
    pub round_trips: u64,
    /// The elapsed time, including planning and instrumentation.
    pub milliseconds: f64,
}

/// What one operator did in one execution.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct OperatorMetrics {
    pub(crate) row_count: u64,
    pub(crate) elapsed: Duration,
}

/// `measurements` has the totals and the metrics of the operators in pre-order, if the plan was executed.
pub(crate) fn explain_plan(plan: &PhysicalPlan, measurements: Option<(Analysis, &[OperatorMetrics])>) -> Explanation {
    let (analysis, metrics) = measurements.unzip();
    let body = &plan.query.body;
    let conjuncts: Vec<_> =
        plan.predicates[..body.selector_predicate_count].iter().map(|own| Predicate::clone(own)).collect();
    let selector = if let [only] = &conjuncts[..] { only.clone() } else { Predicate::And(conjuncts) };
    let describe_field = |leaf: &Predicate| match leaf {
        Predicate::Field(path, condition) => Some((path.to_string(), find_indexable_field(path, condition).is_some())),
        _ => None,
    };
    let mut indexes: Vec<_> = plan.indexes().map(|index| index.name.clone()).collect();
    indexes.dedup();

    let ranges = &plan.paths[0].ranges;
    let get_bound = |range: Option<&ScanRange>, column: usize, side: usize| {
        Some(range?.bounds.get(column)?[side].as_ref()?.json().to_value())
    };
    let column_count = ranges.iter().map(|range| range.bounds.len()).max().unwrap_or(0);
    let skip = if plan.query.skip > 0 { format!("skip {}, ", plan.query.skip) } else { String::new() };
    let root = PlanStep {
        step: format!("{skip}limit {}", plan.query.limit),
        rows: analysis.map(|analysis| analysis.stats.returned),
        milliseconds: analysis.map(|analysis| analysis.milliseconds),
        inputs: vec![describe_node(plan, &plan.tree.root, &mut metrics.unwrap_or_default().iter())],
    };
    Explanation {
        plan: root,
        indexes,
        covering: plan.tree.is_covering,
        reverse: plan.tree.order.is_reverse(),
        bounds: (0..column_count)
            .map(|column| [get_bound(ranges.first(), column, 0), get_bound(ranges.last(), column, 1)])
            .collect(),
        selector: selector.to_value(),
        fields: selector.list_leaves().into_iter().filter_map(describe_field).collect(),
        rejected_indexes: list_rejected_indexes(plan),
        suggestion: (plan.tree.is_full_scan || !plan.tree.can_stop_early).then(|| suggest_index(plan)).flatten(),
        analysis,
    }
}

fn describe_node(
    plan: &PhysicalPlan,
    node: &PlanNode,
    metrics: &mut std::slice::Iter<'_, OperatorMetrics>,
) -> PlanStep {
    let own_metrics = metrics.next();
    let mut inputs: Vec<_> = node.inputs().iter().map(|input| describe_node(plan, input, metrics)).collect();
    let step = match node {
        PlanNode::Scan { path, filter } => {
            let scan = describe_scan(plan, *path);
            inputs = scan.inputs;
            if filter.is_empty() {
                scan.step
            } else {
                format!("{}, where {}", scan.step, describe_predicates(plan, *filter))
            }
        }
        PlanNode::Union(_) => "union".into(),
        PlanNode::Intersection { probe, .. } => {
            inputs.push(describe_scan(plan, *probe));
            "intersection by id".into()
        }
        PlanNode::SkipSeenIds(_) => "skip recently seen ids".into(),
        PlanNode::Filter { predicates, target, .. } => {
            let target = if *target == FilterTarget::Entries { "entries" } else { "documents" };
            format!("filter {target}: {}", describe_predicates(plan, *predicates))
        }
        PlanNode::Fetch { is_covering: false, .. } => "fetch documents".into(),
        PlanNode::Fetch { is_covering: true, .. } => "fetch documents of oversized entries only".into(),
        PlanNode::PendingUpdates(_) => "merge pending updates".into(),
        PlanNode::FirstOccurrence(_) => "distinct by first occurrence".into(),
        PlanNode::Sort { mode, .. } => {
            let order = match &plan.tree.order {
                ResultOrder::AccessPaths => "index key".into(),
                ResultOrder::Rank(search) => search.field().into(),
                ResultOrder::Columns { .. } => {
                    list_sort_fields(plan).map(|key| key.to_string()).collect::<Vec<_>>().join(", ")
                }
            };
            match mode {
                SortMode::Incremental => format!("incremental sort by {order}"),
                SortMode::TopK => {
                    format!("top-k sort by {order}, k = {}", plan.query.skip.saturating_add(plan.query.limit))
                }
            }
        }
    };
    let milliseconds = own_metrics.map(|metrics| metrics.elapsed.as_secs_f64() * 1e3);
    PlanStep { step, rows: own_metrics.map(|metrics| metrics.row_count), milliseconds, inputs }
}

fn describe_predicates(plan: &PhysicalPlan, set: PredicateSet) -> String {
    set.select(&plan.predicates).map(|predicate| predicate.to_value().to_string()).collect::<Vec<_>>().join(" and ")
}

fn describe_scan(plan: &PhysicalPlan, path_position: usize) -> PlanStep {
    let create_step = |step, inputs| PlanStep { step, rows: None, milliseconds: None, inputs };
    let path = &plan.paths[path_position];
    let is_reverse = plan.tree.order.is_reverse() && plan.tree.usages[path_position].ordered_from.is_some();
    let direction = if is_reverse { ", reverse" } else { "" };
    let (step, fields) = match &path.source {
        Source::Computed(source) => return create_step(source.describe(), Vec::new()),
        Source::Documents if !path.is_selective => return create_step(format!("full scan{direction}"), Vec::new()),
        Source::Documents => (format!("id scan{direction}"), vec!["_id"]),
        Source::Entries(index) => (
            format!("index scan of {}{direction}", index.name),
            index.definition.fields.iter().map(|key| &*key.field).collect(),
        ),
    };
    let mut ranges: Vec<_> =
        path.ranges.iter().take(MAX_RANGES_SHOWN).map(|range| describe_range(range, &fields)).collect();
    if path.ranges.len() > MAX_RANGES_SHOWN {
        ranges.push(format!("and {} more ranges", path.ranges.len() - MAX_RANGES_SHOWN));
    }
    create_step(step, ranges.into_iter().map(|range| create_step(range, Vec::new())).collect())
}

fn describe_range(range: &ScanRange, fields: &[&str]) -> String {
    let columns = range.bounds.iter().zip(fields).enumerate().map(|(column, (bounds, field))| match bounds {
        [Some(value), _] if column < range.equality_column_count || bounds[0] == bounds[1] => {
            format!("{field} = {}", value.json())
        }
        [Some(low), Some(high)] => format!("{field} from {} to {}", low.json(), high.json()),
        [Some(low), None] => format!("{field} from {}", low.json()),
        [None, Some(high)] => format!("{field} up to {}", high.json()),
        [None, None] => format!("{field} of a type that can match"),
    });
    columns.collect::<Vec<_>>().join(", ")
}

impl PlanStep {
    fn write_tree(&self, f: &mut fmt::Formatter<'_>, indent: &str) -> fmt::Result {
        f.write_str(&self.step)?;
        if let (Some(rows), Some(milliseconds)) = (self.rows, self.milliseconds) {
            write!(f, " ({rows} rows, {milliseconds:.2} ms)")?;
        }
        writeln!(f)?;
        for (position, input) in self.inputs.iter().enumerate() {
            let (branch, continuation) =
                if position + 1 == self.inputs.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            write!(f, "{indent}{branch}")?;
            input.write_tree(f, &format!("{indent}{continuation}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.write_tree(f, "")?;
        for RejectedIndex { index, reason, .. } in &self.rejected_indexes {
            writeln!(f, "not {index}: {reason}")?;
        }
        if let Some(Analysis { stats, round_trips, milliseconds }) = self.analysis {
            let Stats { keys_examined: keys, documents_examined: documents, returned, .. } = stats;
            write!(f, "{returned} results from {keys} keys and {documents} documents, ")?;
            writeln!(f, "in {round_trips} round trips and {milliseconds:.2} ms")?;
        }
        Ok(())
    }
}
