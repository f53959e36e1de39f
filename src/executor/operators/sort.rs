//! Returns rows in strictly ascending order of position, buffering no more rows than `skip` and `limit` can use.
//!
//! An incremental sort passes a row with an exact bound straight through, and releases a buffered row as soon as the
//! input's bound has passed it. A top-k sort releases nothing until its input is exhausted.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use bytestring::ByteString;
use futures::FutureExt;

use crate::error::{Error, Limit, Result};
use crate::executor::context::StepContext;
use crate::executor::operator::{BufferedInput, Operator, RowBatch};
use crate::executor::position::{compute_position, has_exact_bound, write_bound};
use crate::executor::projection::write_projection;
use crate::executor::row::{Origin, Payload, Row, hash_id};
use crate::index::PredicateSet;
use crate::kv::StorageFuture;
use crate::memory::MemoryReservation;
use crate::planner::{QueryMode, SortMode};

const MAX_BUFFER_BYTES: usize = 256 << 20;
/// The memory of a buffered row beyond its position, id and result.
const ROW_OVERHEAD_BYTES: usize = 160;

/// It owns its bytes, because a slice would keep the whole page in memory.
struct BufferedRow {
    id: ByteString,
    result: Bytes,
}

impl BufferedRow {
    fn new(step: &StepContext<'_>, row: &Row) -> Result<Self> {
        let mut result = Vec::new();
        if step.plan.mode == QueryMode::Documents
            && !write_projection(step, row, &mut result)?
            && let Payload::Document(json) = &row.payload
        {
            result = json.to_vec();
        }
        Ok(Self { id: (*row.id).into(), result: result.into_boxed_slice().into() })
    }

    fn measure(&self, position: &[u8]) -> usize {
        position.len() + self.id.len() + self.result.len() + ROW_OVERHEAD_BYTES
    }
}

pub(crate) struct Sort {
    input: BufferedInput,
    mode: SortMode,
    buffer: BTreeMap<Vec<u8>, BufferedRow>,
    buffer_bytes: usize,
    reservation: Option<MemoryReservation>,
    /// The rows of the next batch.
    output: Vec<Row>,
    /// The position of the last row that was added to the output.
    last_position: Option<Vec<u8>>,
    /// The hashes of the ids that it held when the snapshot changed. A write may since have moved those documents.
    earlier_ids: HashSet<u128>,
}

impl Sort {
    pub(crate) fn new(input: Box<dyn Operator>, mode: SortMode, start_after: Option<Vec<u8>>) -> Self {
        Self {
            input: BufferedInput::new(input),
            mode,
            buffer: BTreeMap::new(),
            buffer_bytes: 0,
            reservation: None,
            output: Vec::new(),
            last_position: start_after,
            earlier_ids: HashSet::new(),
        }
    }

    async fn sort(&mut self, step: &StepContext<'_>, max_rows: usize) -> Result<RowBatch> {
        self.input.fill(step, max_rows).await?;
        let mut bound = Vec::new();
        if self.is_input_final(step, &mut bound) {
            let rows = self.input.take_rows(self.input.rows.len());
            rows.last().inspect(|last| _ = write_bound(step.plan, last, &mut bound));
            self.last_position = Some(bound);
            return Ok(self.input.finish_batch(rows));
        }
        while let Some(row) = self.input.rows.front() {
            let position = match write_bound(step.plan, row, &mut bound) {
                true if self.mode == SortMode::Incremental => None,
                true => Some(Some(bound.clone())),
                false => Some(Box::pin(compute_position(step, row)).await?),
            };
            match (self.input.rows.pop_front(), position) {
                (Some(row), None) => self.pass_through(step, row, &bound),
                (Some(row), Some(Some(position))) => self.insert(step, &row, &bound, position)?,
                _ => {}
            }
        }
        if self.input.is_exhausted() {
            let (max_bytes, initial_bytes) = (step.cx.knobs().fetch_bytes.max(1), self.buffer_bytes);
            while self.output.len() < max_rows
                && initial_bytes - self.buffer_bytes < max_bytes
                && self.release_first(None)
            {}
        }
        if self.buffer_bytes > 0 || self.reservation.is_some() {
            let budget = &step.cx.environment.config.memory_budget;
            self.reservation.get_or_insert_with(|| budget.create_reservation()).try_resize(self.buffer_bytes)?;
        }
        Ok(RowBatch {
            rows: std::mem::take(&mut self.output),
            is_last: self.input.is_exhausted() && self.buffer.is_empty(),
        })
    }

    /// Whether the buffered input is the next output as it is, which is the usual case. `bound` is scratch space.
    fn is_input_final(&self, step: &StepContext<'_>, bound: &mut Vec<u8>) -> bool {
        let rows = &self.input.rows;
        self.mode == SortMode::Incremental
            && !step.plan.tree.may_return_duplicates
            && (self.buffer.is_empty() && self.output.is_empty() && self.earlier_ids.is_empty())
            && rows.iter().all(|row| has_exact_bound(step.plan, row))
            && rows.front().is_some_and(|first| write_bound(step.plan, first, bound) && self.is_after_last(bound))
    }

    fn is_after_last(&self, position: &[u8]) -> bool {
        self.last_position.as_deref().is_none_or(|last| position > last)
    }

    /// Whether `row` is a result that has not been accepted before.
    fn is_new(&self, step: &StepContext<'_>, row: &Row, position: &[u8]) -> bool {
        let was_accepted = || self.earlier_ids.contains(&hash_id(&row.id));
        self.is_after_last(position)
            && !step.shared.was_returned(&row.id)
            && (self.earlier_ids.is_empty() || !was_accepted())
    }

    fn pass_through(&mut self, step: &StepContext<'_>, row: Row, position: &[u8]) {
        while self.release_first(Some(position)) {}
        if self.is_new(step, &row, position) {
            position.clone_into(self.last_position.get_or_insert_default());
            self.output.push(row);
        }
    }

    fn insert(&mut self, step: &StepContext<'_>, row: &Row, bound: &[u8], position: Vec<u8>) -> Result<()> {
        while self.mode == SortMode::Incremental && self.release_first(Some(bound)) {}
        if !self.is_new(step, row, &position) || self.buffer.contains_key(&position) {
            return Ok(());
        }
        step.shared.match_count.add(usize::from(matches!(row.origin, Origin::Scan { .. })));
        if (self.buffer.len() + self.output.len()) as u64 >= step.required_rows {
            let Some(last) = self.buffer.last_entry().filter(|last| *last.key() > position) else { return Ok(()) };
            self.buffer_bytes -= last.get().measure(last.key());
            last.remove();
        }
        let buffered = BufferedRow::new(step, row)?;
        self.buffer_bytes += buffered.measure(&position);
        self.buffer.insert(position, buffered);
        if self.buffer_bytes > MAX_BUFFER_BYTES {
            let subject = "the in-memory sort of skip + limit rows (page with bookmarks, or index the sort)";
            return Err(Error::limit_exceeded(Limit::SortBytes, subject, None, MAX_BUFFER_BYTES));
        }
        Ok(())
    }

    /// Moves the first buffered row to the output if it precedes `bound`. Returns whether there was such a row.
    fn release_first(&mut self, bound: Option<&[u8]>) -> bool {
        let first = self.buffer.first_entry().filter(|first| bound.is_none_or(|bound| first.key()[..] < *bound));
        let Some((position, row)) = first.map(|first| first.remove_entry()) else { return false };
        self.buffer_bytes -= row.measure(&position);
        if self.is_after_last(&position) {
            let (origin, payload) = (Origin::SortBuffer(position[..].into()), Payload::Result(row.result));
            self.output.push(Row { id: row.id, origin, key: Bytes::new(), payload, satisfied: PredicateSet::EMPTY });
            self.last_position = Some(position);
        }
        true
    }
}

impl Operator for Sort {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        self.sort(step, max_rows).boxed()
    }

    /// The rows that it has accepted are complete results of their own snapshot, so they are kept.
    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        let accepted_ids = self.buffer.values().map(|row| &row.id).chain(self.output.iter().map(|row| &row.id));
        self.earlier_ids.extend(accepted_ids.map(|id| hash_id(id)));
        self.input.rewind(step, unconsumed);
    }
}
