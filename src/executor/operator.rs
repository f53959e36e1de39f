//! The interface of an operator, and the buffer through which it reads an input.

use std::collections::VecDeque;

use super::context::StepContext;
use super::row::Row;
use crate::error::Result;
use crate::kv::StorageFuture;

pub(super) struct RowBatch {
    /// It may be empty although more rows follow.
    pub(super) rows: Vec<Row>,
    pub(super) is_last: bool,
}

/// A node of a running plan.
///
/// Any read can fail or be cancelled, so an operator keeps every row in `self` while it awaits.
pub(super) trait Operator: Send + Sync {
    /// Does an amount of work that is proportional to `max_rows`, and returns the rows that result.
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch>;

    /// Prepares for a later snapshot, in which an entry that was read earlier may no longer describe its document.
    ///
    /// `unconsumed` has the rows that this operator has returned and its ancestors have not processed, oldest first. The
    /// operator appends the rows that it holds and passes them on, and the scans read all of them again.
    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>);
}

/// An input, with the rows that it has returned and its parent has not processed.
pub(super) struct BufferedInput {
    operator: Box<dyn Operator>,
    pub(super) rows: VecDeque<Row>,
    has_returned_last: bool,
}

impl BufferedInput {
    pub(super) fn new(operator: Box<dyn Operator>) -> Self {
        Self { operator, rows: VecDeque::new(), has_returned_last: false }
    }

    pub(super) fn needs_rows(&self) -> bool {
        self.rows.is_empty() && !self.has_returned_last
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.rows.is_empty() && self.has_returned_last
    }

    /// Requests one batch if the buffer is empty.
    pub(super) async fn fill(&mut self, step: &StepContext<'_>, max_rows: usize) -> Result<()> {
        if self.needs_rows() {
            let RowBatch { rows, is_last } = self.operator.next_batch(step, max_rows).await?;
            (self.rows, self.has_returned_last) = (rows.into(), is_last);
        }
        Ok(())
    }

    /// Returns `rows` as the parent's batch, which is the last if this input is exhausted.
    pub(super) fn finish_batch(&self, rows: Vec<Row>) -> RowBatch {
        RowBatch { rows, is_last: self.is_exhausted() }
    }

    /// Removes the first `count` rows.
    pub(super) fn take_rows(&mut self, count: usize) -> Vec<Row> {
        if count == self.rows.len() {
            std::mem::take(&mut self.rows).into()
        } else {
            self.rows.drain(..count).collect()
        }
    }

    pub(super) fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        unconsumed.extend(self.rows.drain(..));
        self.has_returned_last = false;
        self.operator.rewind(step, unconsumed);
    }
}
