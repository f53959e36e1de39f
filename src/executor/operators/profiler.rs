//! Records the rows and the time of another operator, for `explain` with `analyze`.

use futures::FutureExt;

use crate::executor::context::StepContext;
use crate::executor::operator::{Operator, RowBatch};
use crate::executor::row::Row;
use crate::kv::StorageFuture;

pub(crate) struct Profiler {
    operator: Box<dyn Operator>,
    /// The pre-order position of the operator's node in the plan.
    node_position: usize,
}

impl Profiler {
    pub(crate) fn new(operator: Box<dyn Operator>, node_position: usize) -> Self {
        Self { operator, node_position }
    }
}

impl Operator for Profiler {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        async move {
            let runtime = step.cx.environment.runtime();
            let start = runtime.now();
            let batch = self.operator.next_batch(step, max_rows).await?;
            let mut metrics = step.shared.metrics.lock();
            let node_count = metrics.len().max(self.node_position + 1);
            metrics.resize(node_count, Default::default());
            metrics[self.node_position].row_count += batch.rows.len() as u64;
            metrics[self.node_position].elapsed += runtime.elapsed_since(start);
            Ok(batch)
        }
        .boxed()
    }

    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        self.operator.rewind(step, unconsumed);
    }
}
