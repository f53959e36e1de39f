//! Drives the operators of one query, one batch at a time and across snapshots.

use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;

use super::context::{SharedState, StepContext};
use super::limit::Limit;
use super::operator::Operator;
use super::operator_tree::create_operator_tree;
use super::timeout::TimeoutWindow;
use crate::catalog::IndexState;
use crate::documents::Document;
use crate::error::{Error, Result};
use crate::index::{Context, IndexDescriptor, Schema, Source, StatisticsCollector, list_pending_ids};
use crate::memory::MemoryReservation;
use crate::planner::{
    Analysis, Explanation, PhysicalPlan, PlanNode, PlanRequest, QueryMode, ResultOrder, SortMode, Stats, Warning,
    explain_plan, plan_query,
};

const MIN_BATCH_ROWS: usize = 8;
/// A computed source may need a whole snapshot for its first page. After this many without progress, a scan replaces it.
const MAX_SNAPSHOTS_WITHOUT_PROGRESS: u32 = 3;

/// The bookmark, warnings and statistics of a page of results.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuerySummary {
    /// The argument for [`Query::after`](crate::Query::after). It is `None` if no page so far had a result.
    pub bookmark: Option<String>,
    /// Notes on how the query was answered, such as by a full scan.
    pub warnings: Vec<Warning>,
    /// What the query has read.
    pub stats: Stats,
}

pub(crate) struct Execution {
    plan: Arc<PhysicalPlan>,
    root: Box<dyn Operator>,
    limit: Limit,
    shared: SharedState,
    /// The collectors whose statistics are incomplete, last first. They run before the operators.
    collectors: Vec<Box<dyn StatisticsCollector>>,
    /// The minimum size of the next batch. It doubles while a filter rejects rows.
    batch_rows: usize,
    /// Covers the results that the caller has not taken, and the ids that are remembered.
    reservation: MemoryReservation,
    snapshot_count: u32,
    snapshots_without_progress: u32,
    is_finished: bool,
}

/// The pending updates of the deferred indexes of a plan.
enum PendingUpdates {
    Listed(Vec<ByteString>),
    /// The generation with this number has too many to merge.
    Excessive(u64),
}

async fn read_pending_updates(cx: Context<'_>, plan: &PhysicalPlan) -> Result<PendingUpdates> {
    let mut ids = Vec::new();
    for index in plan.indexes().filter(|index| index.is_deferred) {
        match Box::pin(list_pending_ids(cx, index)).await? {
            Some(own_ids) => ids.extend(own_ids),
            None => return Ok(PendingUpdates::Excessive(index.record.number)),
        }
    }
    Ok(PendingUpdates::Listed(ids))
}

impl Execution {
    /// Plans the query. If `request.is_explained`, the operators are profiled.
    pub(crate) async fn start(cx: Context<'_>, request: PlanRequest<'_>) -> Result<Box<Self>> {
        let (query, mut shared, mut excluded) = (request.query, SharedState::default(), Vec::new());
        let requires_index =
            query.bookmark.is_some() || query.body.forbids_fallback || !query.body.use_index.is_empty();
        let plan = loop {
            let (plan, keys_read) = plan_query(cx, request, &excluded).await?;
            shared.keys_examined.add(keys_read as usize);
            match read_pending_updates(cx, &plan).await? {
                PendingUpdates::Excessive(_) if requires_index => break plan.create_fallback(plan.start_after.clone()),
                PendingUpdates::Excessive(generation_number) => excluded.push(generation_number),
                PendingUpdates::Listed(ids) => {
                    shared.pending_ids.extend(ids);
                    break plan;
                }
            }
        };
        let reads_everything = matches!(plan.tree.root, PlanNode::Sort { mode: SortMode::TopK, .. });
        shared.statistics = plan.statistics.clone().unwrap_or_default();
        let limit = Limit::new(&plan);
        Ok(Box::new(Self {
            root: create_operator_tree(&plan, request.is_explained),
            collectors: create_collectors(&plan),
            batch_rows: if reads_everything { cx.knobs().query_batch_rows } else { 0 },
            reservation: cx.environment.config.memory_budget.create_reservation(),
            snapshot_count: 1,
            snapshots_without_progress: 0,
            is_finished: limit.required_rows() == 0,
            plan: plan.into(),
            limit,
            shared,
        }))
    }

    /// Processes one batch. After an error or a cancellation, call [`resume`](Self::resume) first.
    pub(crate) async fn step(&mut self, cx: Context<'_>) -> Result<()> {
        if self.is_finished || (self.plan.mode == QueryMode::Count && Box::pin(self.try_count_without_scan(cx)).await?)
        {
            return Ok(());
        }
        while let Some(collector) = self.collectors.last_mut() {
            let Some(statistics) = collector.step(cx).await? else { return Ok(()) };
            self.shared.statistics.extend(statistics);
            self.collectors.pop();
        }
        let required_rows = self.limit.required_rows();
        let max_batch_rows = cx.knobs().query_batch_rows.max(1);
        let max_rows = usize::try_from(required_rows).unwrap_or(usize::MAX).max(self.batch_rows).min(max_batch_rows);
        let step = StepContext { cx, plan: &self.plan, shared: &self.shared, required_rows };
        let batch = self.root.next_batch(&step, max_rows).await?;
        self.limit.consume(&step, batch.rows)?;
        self.is_finished = batch.is_last || self.limit.required_rows() == 0;
        (self.batch_rows, self.snapshots_without_progress) = ((2 * max_rows).max(MIN_BATCH_ROWS), 0);

        let id_count = self.shared.returned_ids.len() + self.limit.recent_ids.as_ref().map_or(0, Vec::len);
        let result_bytes: usize = self.limit.results.iter().map(|result| result.json.len()).sum();
        self.reservation.try_resize(result_bytes + id_count * size_of::<u128>())
    }

    /// Finishes a count if its source can count exactly the matches. That is tried once, before any row is read.
    async fn try_count_without_scan(&mut self, cx: Context<'_>) -> Result<bool> {
        let is_first_step = self.batch_rows == 0 && self.snapshot_count == 1;
        let is_applicable =
            is_first_step && !self.plan.is_fallback && self.shared.pending_ids.in_arrival_order.is_empty();
        if let (true, Some(Source::Computed(source))) =
            (is_applicable, self.plan.paths.first().map(|path| &path.source))
            && let Some((count, satisfied)) = source.count(cx).await?
            && (self.plan.all_predicates() - satisfied).is_empty()
        {
            (self.limit.returned_count, self.is_finished) = (count, true);
        }
        Ok(self.is_finished)
    }

    /// Continues in a later snapshot, whose schema is `schema`.
    pub(crate) async fn resume(&mut self, cx: Context<'_>, schema: &Schema) -> Result<()> {
        let plan = self.plan.clone();
        if schema.collection.number != plan.schema.collection.number {
            return Err(Error::NoCollection { name: plan.schema.collection.name.clone() });
        }
        if let Some(index) = plan.indexes().find(|index| has_lost_positions(&plan, index, schema)) {
            return Err(Error::StaleIndex { name: index.name.to_string() });
        }
        let is_readable = |index: &Arc<IndexDescriptor>| {
            schema.find_generation(index).is_some_and(|generation| generation.state() == IndexState::Readable)
        };
        let is_stalled = self.snapshots_without_progress >= MAX_SNAPSHOTS_WITHOUT_PROGRESS
            && plan.paths.iter().any(|path| matches!(path.source, Source::Computed(_)));
        let pending_updates = match plan.is_fallback {
            true => Some(PendingUpdates::Listed(Vec::new())),
            false if is_stalled || !plan.indexes().all(is_readable) => None,
            false => Some(read_pending_updates(cx, &plan).await?),
        };

        self.shared.returned_ids.extend(self.limit.recent_ids.iter_mut().flat_map(std::mem::take));
        if let Some(PendingUpdates::Listed(ids)) = pending_updates {
            self.shared.pending_ids.extend(ids);
            let step = StepContext { cx, plan: &plan, shared: &self.shared, required_rows: self.limit.required_rows() };
            self.root.rewind(&step, &mut Vec::new());
        } else {
            self.plan = plan.create_fallback(self.limit.last_position.clone()).into();
            self.root = create_operator_tree(&self.plan, false);
        }
        self.collectors.iter_mut().for_each(|collector| collector.change_snapshot());
        self.batch_rows /= 4;
        self.snapshot_count += 1;
        self.snapshots_without_progress += 1;
        Ok(())
    }

    /// Runs to the end in one transaction, or fails with [`Error::QueryTimeout`]. The results accumulate if
    /// `keeps_results` is set.
    pub(crate) async fn run_to_completion(&mut self, cx: Context<'_>, keeps_results: bool) -> Result<()> {
        let (runtime, mut window) = (cx.environment.runtime(), TimeoutWindow::default());
        loop {
            if !keeps_results {
                self.limit.results.clear();
            }
            let (start, earlier_result_count) = (runtime.now(), self.limit.results.len());
            self.step(cx).await?;
            if self.is_finished {
                return Ok(());
            }
            window.record_time(runtime.elapsed_since(start));
            window.record_results(&self.limit.results[earlier_result_count..]);
            window.check_remaining(cx.environment.config.query_timeout.unwrap_or(Duration::MAX))?;
            runtime.yield_now().await;
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub(crate) fn take_results(&mut self) -> Vec<Document> {
        std::mem::take(&mut self.limit.results)
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats {
            keys_examined: self.shared.keys_examined.get(),
            documents_examined: self.shared.documents_examined.get(),
            returned: self.limit.returned_count,
            snapshots: self.snapshot_count,
        }
    }

    pub(crate) fn summary(&self) -> QuerySummary {
        let (plan, stats) = (&self.plan, self.stats());
        let encode = |position: &Vec<u8>| plan.encode_bookmark(position, &self.shared.statistics);
        QuerySummary {
            bookmark: self.limit.last_position.as_ref().map(encode),
            warnings: plan.list_warnings(stats),
            stats,
        }
    }

    /// Describes the plan. With `analysis`, it includes what each operator has done.
    pub(crate) fn explain(&self, analysis: Option<Analysis>) -> Explanation {
        let metrics = self.shared.metrics.lock();
        explain_plan(&self.plan, analysis.map(|analysis| (analysis, &metrics[..])))
    }
}

fn create_collectors(plan: &PhysicalPlan) -> Vec<Box<dyn StatisticsCollector>> {
    let projected = plan.query.body.projection.as_ref().filter(|_| plan.mode == QueryMode::Documents);
    let searches = plan.searches.iter().rev().filter(|_| plan.statistics.is_none());
    let create_collector = searches.filter_map(|search| {
        let defines_order = matches!(&plan.tree.order, ResultOrder::Rank(ranking) if ranking.field() == search.field());
        let is_projected =
            projected.is_some_and(|fields| fields.paths().iter().any(|path| path.is_field(search.field())));
        search.create_statistics_collector(defines_order || is_projected)
    });
    create_collector.collect()
}

/// Whether the positions of `plan` consist of per-document state, such as row numbers, that `schema` no longer keeps.
fn has_lost_positions(plan: &PhysicalPlan, index: &IndexDescriptor, schema: &Schema) -> bool {
    matches!(plan.tree.order, ResultOrder::AccessPaths)
        && plan.schema.find_generation(index).is_some_and(|generation| generation.state_store.is_some())
        && !schema.readable_generations().any(|generation| generation.uuid == index.uuid)
}
