//! Reads one range of an access path, and evaluates the predicates that were pushed down to it.

use bytes::Bytes;
use bytestring::ByteString;
use futures::FutureExt;

use crate::error::{Error, Result};
use crate::executor::context::StepContext;
use crate::executor::operator::{Operator, RowBatch};
use crate::executor::position::open_range;
use crate::executor::row::{Origin, Payload, Row, check_delimiters};
use crate::index::{ComputedCursor, KeyOrder, PredicateSet, Source, StoredFields};
use crate::json::DocumentView;
use crate::keyspace::split_id;
use crate::kv::{Cursor, StorageFuture};
use crate::planner::PhysicalPlan;

/// Only a page with room for a further row shows that a range of one row has ended.
const MIN_PAGE_ROWS: usize = 2;

pub(crate) struct RangeScan {
    path: usize,
    range: usize,
    filter: PredicateSet,
    cursor: Cursor,
    computed: Option<Box<dyn ComputedCursor>>,
}

impl RangeScan {
    pub(crate) fn new(plan: &PhysicalPlan, path: usize, range: usize, filter: PredicateSet) -> Self {
        let computed = match &plan.paths[path].source {
            Source::Computed(source) => Some(source.clone().open_cursor()),
            _ => None,
        };
        Self { path, range, filter, cursor: open_range(plan, path, range), computed }
    }

    async fn read_page(&mut self, step: &StepContext<'_>, max_rows: usize) -> Result<RowBatch> {
        let path = &step.plan.paths[self.path];
        // The parent requests a batch only after it has processed the previous one, so the count is complete.
        if let Some(computed) = self.computed.as_mut().filter(|_| self.cursor.is_exhausted())
            && computed.expand(step.shared.match_count.get())
        {
            self.cursor = open_range(step.plan, self.path, self.range);
        }
        let Some(scan) = self.cursor.next_scan(max_rows.max(MIN_PAGE_ROWS)) else {
            return Ok(RowBatch { rows: Vec::new(), is_last: true });
        };
        let page = match &mut self.computed {
            Some(computed) => computed.read_page(step.source_context(), scan).await?,
            None => path.source.read_stored_page(step.cx, scan).await?,
        };
        path.source.advance(&mut self.cursor, &page);
        step.shared.keys_examined.add(page.rows.len());
        let rows = match path.source {
            Source::Documents => self.filter_documents(step, page.rows)?,
            _ => self.filter_entries(step, page.rows)?,
        };
        let may_expand = matches!(path.key_order, KeyOrder::AnnCandidates(_));
        Ok(RowBatch { rows, is_last: self.cursor.is_exhausted() && !may_expand })
    }

    /// Returns the predicates that the range satisfies, and those of the filter that remain.
    fn split_predicates(&self, plan: &PhysicalPlan) -> (PredicateSet, PredicateSet) {
        let satisfied = plan.paths[self.path].ranges[self.range].satisfied_predicates;
        (satisfied, self.filter - satisfied)
    }

    fn create_row(&self, id: Bytes, key: Bytes, payload: Payload, satisfied: PredicateSet) -> Result<Row> {
        let id = ByteString::try_from(id).map_err(invalid_id)?;
        Ok(Row { id, origin: Origin::Scan { path: self.path, range: self.range }, key, payload, satisfied })
    }

    fn filter_documents(&self, step: &StepContext<'_>, documents: Vec<(Bytes, Bytes)>) -> Result<Vec<Row>> {
        step.shared.documents_examined.add(documents.len());
        let (satisfied, remaining) = self.split_predicates(step.plan);
        let (matcher, predicates) =
            (step.plan.create_matcher(), Vec::from_iter(remaining.select(&step.plan.predicates)));
        let mut rows = Vec::with_capacity(if remaining.is_empty() { documents.len() } else { 0 });
        for (key, json) in documents {
            let id = std::str::from_utf8(&key).map_err(invalid_id)?;
            check_delimiters(step.cx, id, &json)?;
            if matcher.matches_all(predicates.iter().copied(), &DocumentView::from_json(id, &json))? {
                rows.push(self.create_row(key.clone(), key, Payload::Document(json), satisfied | remaining)?);
            }
        }
        Ok(rows)
    }

    /// An entry whose values were too large to store passes, with the filter's predicates unsatisfied.
    fn filter_entries(&self, step: &StepContext<'_>, entries: Vec<(Bytes, Bytes)>) -> Result<Vec<Row>> {
        let (satisfied, remaining) = self.split_predicates(step.plan);
        let stored_fields = step.plan.paths[self.path].stored_fields();
        let mut rows = Vec::with_capacity(entries.len());
        for (key, value) in entries {
            let (_, id) = split_id(&key)?;
            let stored = StoredFields::new(stored_fields, &value).filter(|_| !remaining.is_empty());
            if let Some(stored) = stored
                && !step
                    .plan
                    .create_matcher()
                    .matches_all(remaining.select(&step.plan.predicates), &DocumentView::new(id, stored))?
            {
                continue;
            }
            let satisfied = if stored.is_some() { satisfied | remaining } else { satisfied };
            rows.push(self.create_row(key.slice_ref(id.as_bytes()), key, Payload::Entry(value), satisfied)?);
        }
        Ok(rows)
    }
}

fn invalid_id(cause: std::str::Utf8Error) -> Error {
    Error::corruption(format!("a document id is not UTF-8: {cause}"))
}

impl Operator for RangeScan {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        self.read_page(step, max_rows).boxed()
    }

    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        let origin = Origin::Scan { path: self.path, range: self.range };
        if let Some(first) = unconsumed.iter().find(|row| row.origin == origin) {
            step.plan.paths[self.path].source.rewind_to(&mut self.cursor, &first.key);
        }
        self.computed.iter_mut().for_each(|computed| computed.invalidate());
    }
}
