//! Concatenates or merges several inputs, reading ahead so that their first pages take one round trip together.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use futures::FutureExt;

use crate::error::Result;
use crate::executor::context::StepContext;
use crate::executor::operator::{BufferedInput, Operator, RowBatch};
use crate::executor::position::write_bound;
use crate::executor::row::Row;
use crate::index::read_in_parallel;
use crate::kv::StorageFuture;

const MAX_CONCURRENT_INPUTS: usize = 64;
/// The first batches of all inputs together have about this many times the requested rows.
const READ_AHEAD_FACTOR: usize = 16;
const MIN_INPUT_ROWS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnionOrder {
    /// All rows of the first input, then all rows of the second.
    ByInput,
    /// By the rows' [bounds](crate::executor::position).
    ByBound,
}

struct Input {
    buffer: BufferedInput,
    batch_count: u32,
}

pub(crate) struct Union {
    inputs: Vec<Input>,
    order: UnionOrder,
    /// The inputs that are not exhausted, each with a lower bound on its remaining rows.
    queue: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
}

impl Union {
    pub(crate) fn new(inputs: Vec<Box<dyn Operator>>, order: UnionOrder) -> Self {
        let inputs: Vec<_> =
            inputs.into_iter().map(|input| Input { buffer: BufferedInput::new(input), batch_count: 0 }).collect();
        Self { queue: create_queue(inputs.len()), inputs, order }
    }

    /// Fills the input at `first`, and as many of the empty ones after it as the batch and its memory limit require.
    async fn read_ahead(&mut self, step: &StepContext<'_>, first: usize, max_rows: usize) -> Result<()> {
        let initial_rows = (max_rows.saturating_mul(READ_AHEAD_FACTOR) / self.inputs.len()).max(MIN_INPUT_ROWS);
        // A concatenation needs no input beyond those that fill the batch, so each row counts as its share of the limit.
        let max_bytes = step.cx.knobs().fetch_bytes;
        let min_row_bytes = if self.order == UnionOrder::ByInput { max_bytes.div_ceil(max_rows) } else { 0 };
        let inputs =
            self.inputs[first..].iter_mut().take(MAX_CONCURRENT_INPUTS).filter(|input| input.buffer.needs_rows());
        let fill = inputs.map(|Input { buffer, batch_count }| {
            async move {
                buffer.fill(step, initial_rows.saturating_mul(1 << (*batch_count).min(10)).min(max_rows)).await?;
                *batch_count += 1;
                Ok(buffer.rows.iter().map(|row| row.byte_len().max(min_row_bytes)).sum::<usize>())
            }
            .boxed()
        });
        read_in_parallel(fill.collect::<Vec<_>>(), max_bytes, |byte_count| *byte_count).await.map(drop)
    }

    async fn merge(&mut self, step: &StepContext<'_>, max_rows: usize) -> Result<RowBatch> {
        if let Some(&Reverse((_, first))) = self.queue.peek()
            && self.inputs[first].buffer.needs_rows()
        {
            self.read_ahead(step, first, max_rows).await?;
        }
        let mut rows = Vec::new();
        while rows.len() < max_rows
            && self.queue.peek().is_some_and(|Reverse((_, next))| !self.inputs[*next].buffer.needs_rows())
            && let Some(Reverse((mut bound, position))) = self.queue.pop()
        {
            let input = &mut self.inputs[position].buffer;
            let next_bound =
                self.queue.peek().filter(|_| self.order == UnionOrder::ByBound).map(|Reverse((bound, _))| bound);
            let mut is_next = |row: &mut Row| {
                next_bound.is_none_or(|next_bound| {
                    write_bound(step.plan, row, &mut bound);
                    bound <= *next_bound
                })
            };
            while rows.len() < max_rows
                && let Some(row) = input.rows.pop_front_if(&mut is_next)
            {
                rows.push(row);
            }
            if !input.is_exhausted() {
                self.queue.push(Reverse((bound, position)));
            }
        }
        Ok(RowBatch { rows, is_last: self.queue.is_empty() })
    }
}

fn create_queue(input_count: usize) -> BinaryHeap<Reverse<(Vec<u8>, usize)>> {
    (0..input_count).map(|position| Reverse((Vec::new(), position))).collect()
}

impl Operator for Union {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        self.merge(step, max_rows).boxed()
    }

    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        let inherited_len = unconsumed.len();
        for input in &mut self.inputs {
            input.buffer.rewind(step, unconsumed);
            unconsumed.truncate(inherited_len);
        }
        self.queue = create_queue(self.inputs.len());
    }
}
