//! Drops the rows that fail a set of predicates. Costly predicates are evaluated outside the asynchronous runtime.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::error::Result;
use crate::executor::context::StepContext;
use crate::executor::operator::{BufferedInput, Operator, RowBatch};
use crate::executor::row::Row;
use crate::index::PredicateSet;
use crate::kv::StorageFuture;
use crate::planner::PhysicalPlan;
use crate::selector::Matcher;

/// How long a batch waits for the background evaluation before it returns the rows that are decided.
const MAX_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct Filter {
    input: BufferedInput,
    predicates: PredicateSet,
    /// The evaluation of the buffered rows, if it is running.
    evaluation: Option<BackgroundEvaluation>,
}

/// Returns the predicates that hold for `row` after evaluating `predicates`, or `None` if one fails. An entry whose
/// values were too large to store is left undecided.
fn evaluate(
    matcher: Matcher<'_>,
    plan: &PhysicalPlan,
    predicates: PredicateSet,
    row: &Row,
) -> Result<Option<PredicateSet>> {
    let remaining = predicates - row.satisfied;
    let Some(view) = row.view(plan).filter(|_| !remaining.is_empty()) else { return Ok(Some(row.satisfied)) };
    Ok(matcher.matches_all(remaining.select(&plan.predicates), &view)?.then_some(row.satisfied | remaining))
}

#[derive(Default)]
struct Progress {
    /// The outcomes of the next rows, which the operator removes.
    outcomes: Mutex<Vec<Option<PredicateSet>>>,
    is_cancelled: AtomicBool,
}

/// Dropping it cancels the evaluation.
struct BackgroundEvaluation {
    progress: Arc<Progress>,
    /// The mutex only makes the future `Sync`.
    completion: Mutex<BoxFuture<'static, Result<Result<()>>>>,
}

impl BackgroundEvaluation {
    fn start(step: &StepContext<'_>, predicates: PredicateSet, rows: Vec<Row>) -> Self {
        let (plan, progress) = (step.plan.clone(), Arc::new(Progress::default()));
        let shared = progress.clone();
        let completion = step.cx.environment.runtime().run_blocking(move || {
            let matcher = plan.create_matcher().with_cancellation(&shared.is_cancelled);
            for row in rows.iter().take_while(|_| !shared.is_cancelled.load(Relaxed)) {
                let outcome = evaluate(matcher, &plan, predicates, row)?;
                shared.outcomes.lock().push(outcome);
            }
            Ok(())
        });
        Self { progress, completion: completion.into() }
    }
}

impl Drop for BackgroundEvaluation {
    fn drop(&mut self) {
        self.progress.is_cancelled.store(true, Relaxed);
    }
}

impl Filter {
    pub(crate) fn new(input: Box<dyn Operator>, predicates: PredicateSet) -> Self {
        Self { input: BufferedInput::new(input), predicates, evaluation: None }
    }

    /// Returns the outcomes of a prefix of the buffered rows.
    async fn evaluate_rows(&mut self, step: &StepContext<'_>) -> Result<Vec<Option<PredicateSet>>> {
        let (plan, predicates, rows) = (step.plan, self.predicates, &self.input.rows);
        let remaining = rows.iter().fold(PredicateSet::EMPTY, |set, row| set | (predicates - row.satisfied));
        if self.evaluation.is_none() && remaining.is_cheap(&plan.predicates) {
            let matcher = plan.create_matcher();
            return rows.iter().map(|row| evaluate(matcher, plan, predicates, row)).collect();
        }
        let start = || BackgroundEvaluation::start(step, predicates, rows.iter().cloned().collect());
        let evaluation = self.evaluation.get_or_insert_with(start);
        let completion = step.cx.environment.runtime().timeout(MAX_WAIT, evaluation.completion.get_mut()).await;
        let outcomes = std::mem::take(&mut *evaluation.progress.outcomes.lock());
        if completion.is_some() || outcomes.len() == rows.len() {
            self.evaluation = None;
        }
        completion.transpose()?.transpose().map(|_| outcomes)
    }
}

impl Operator for Filter {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        async move {
            self.input.fill(step, max_rows).await?;
            let outcomes = self.evaluate_rows(step).await?;
            let decided = self.input.take_rows(outcomes.len()).into_iter().zip(outcomes);
            let rows = decided.filter_map(|(row, satisfied)| Some(Row { satisfied: satisfied?, ..row })).collect();
            Ok(self.input.finish_batch(rows))
        }
        .boxed()
    }

    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        self.evaluation = None;
        self.input.rewind(step, unconsumed);
    }
}
