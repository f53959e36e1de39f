//! Removes duplicates without memory: a document is kept only at the first of its keys in the access paths.

use futures::FutureExt;

use crate::error::Result;
use crate::executor::context::StepContext;
use crate::executor::operator::{BufferedInput, Operator, RowBatch};
use crate::executor::position::{compute_position, write_bound};
use crate::executor::row::Row;
use crate::kv::StorageFuture;

pub(crate) struct FirstOccurrence {
    input: BufferedInput,
}

impl FirstOccurrence {
    pub(crate) fn new(input: Box<dyn Operator>) -> Self {
        Self { input: BufferedInput::new(input) }
    }

    async fn remove_duplicates(&mut self, step: &StepContext<'_>, max_rows: usize) -> Result<RowBatch> {
        self.input.fill(step, max_rows).await?;
        let (mut are_first, mut own_position) = (Vec::with_capacity(self.input.rows.len()), Vec::new());
        for row in &self.input.rows {
            // A pending update has no key, and occurs once.
            let is_scanned = write_bound(step.plan, row, &mut own_position);
            are_first
                .push(!is_scanned || compute_position(step, row).await?.is_some_and(|first| first == own_position));
        }
        let rows =
            self.input.rows.drain(..).zip(are_first).filter_map(|(row, is_first)| is_first.then_some(row)).collect();
        Ok(self.input.finish_batch(rows))
    }
}

impl Operator for FirstOccurrence {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        self.remove_duplicates(step, max_rows).boxed()
    }

    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        self.input.rewind(step, unconsumed);
    }
}
