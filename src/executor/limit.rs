//! The root of every plan: applies `skip` and `limit`, and converts rows to results.

use bytes::Bytes;

use super::context::StepContext;
use super::position::write_bound;
use super::projection::write_projection;
use super::row::{Payload, Row, hash_id};
use crate::documents::Document;
use crate::error::Result;
use crate::planner::{PhysicalPlan, QueryMode, ResultOrder};

pub(super) struct Limit {
    remaining_skip: u64,
    remaining_limit: u64,
    pub(super) returned_count: u64,
    /// The position of the last row that was skipped or returned.
    pub(super) last_position: Option<Vec<u8>>,
    /// The results that the caller has not taken yet.
    pub(super) results: Vec<Document>,
    /// The hashes of the ids returned from the current snapshot, if a write can change a document's position.
    pub(super) recent_ids: Option<Vec<u128>>,
}

impl Limit {
    pub(super) fn new(plan: &PhysicalPlan) -> Self {
        let (remaining_skip, remaining_limit) = plan.skip_and_limit();
        let is_in_id_order = plan.indexes().next().is_none()
            && matches!(plan.tree.order, ResultOrder::AccessPaths)
            && !plan.tree.may_return_duplicates;
        Self {
            remaining_skip,
            remaining_limit,
            returned_count: 0,
            last_position: plan.start_after.clone(),
            results: Vec::new(),
            recent_ids: (!is_in_id_order).then(Vec::new),
        }
    }

    /// Returns the number of further rows that it can use.
    pub(super) fn required_rows(&self) -> u64 {
        if self.remaining_limit == 0 { 0 } else { self.remaining_skip.saturating_add(self.remaining_limit) }
    }

    pub(super) fn consume(&mut self, step: &StepContext<'_>, mut rows: Vec<Row>) -> Result<()> {
        rows.retain(|row| !step.shared.was_returned(&row.id));
        rows.truncate(self.required_rows().try_into().unwrap_or(usize::MAX));
        let Some(last) = rows.last() else { return Ok(()) };
        write_bound(step.plan, last, self.last_position.get_or_insert_default());

        let skipped_count = self.remaining_skip.min(rows.len() as u64);
        rows.drain(..skipped_count as usize);
        self.remaining_skip -= skipped_count;
        self.remaining_limit -= rows.len() as u64;
        self.returned_count += rows.len() as u64;
        if step.plan.mode == QueryMode::Count {
            return Ok(());
        }
        if let Some(recent_ids) = self.recent_ids.as_mut().filter(|_| self.remaining_limit > 0) {
            recent_ids.extend(rows.iter().map(|row| hash_id(&row.id)));
        }
        self.append_results(step, rows)
    }

    /// The projections of one batch share one buffer.
    fn append_results(&mut self, step: &StepContext<'_>, rows: Vec<Row>) -> Result<()> {
        const TYPICAL_PROJECTION_BYTES: usize = 64;
        let projected_count = if step.plan.query.body.projection.is_some() { rows.len() } else { 0 };
        let mut buffer = Vec::with_capacity(projected_count * TYPICAL_PROJECTION_BYTES);
        let mut projections = Vec::with_capacity(projected_count);
        self.results.reserve(rows.len());
        for row in rows {
            let start = buffer.len();
            if write_projection(step, &row, &mut buffer)? {
                projections.push((self.results.len(), start..buffer.len()));
            }
            let (Payload::Entry(json) | Payload::Document(json) | Payload::Result(json)) = row.payload;
            self.results.push(Document { id: row.id, json });
        }
        let buffer = Bytes::from(buffer);
        projections.into_iter().for_each(|(position, range)| self.results[position].json = buffer.slice(range));
        Ok(())
    }
}
