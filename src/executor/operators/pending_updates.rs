//! Makes a deferred index exact: reads the documents that it has not applied, and ignores their stale entries.

use bytes::Bytes;
use futures::FutureExt;

use crate::error::Result;
use crate::executor::context::StepContext;
use crate::executor::operator::{Operator, RowBatch};
use crate::executor::row::{Origin, Payload, Row, check_delimiters};
use crate::index::PredicateSet;
use crate::kv::StorageFuture;

pub(crate) struct PendingUpdates {
    input: Box<dyn Operator>,
    /// The number of pending ids whose documents have been read.
    read_count: usize,
}

impl PendingUpdates {
    pub(crate) fn new(input: Box<dyn Operator>) -> Self {
        Self { input, read_count: 0 }
    }

    async fn read_batch(&mut self, step: &StepContext<'_>, max_rows: usize) -> Result<RowBatch> {
        let pending_ids = &step.shared.pending_ids;
        let unread = &pending_ids.in_arrival_order[self.read_count..];
        if unread.is_empty() {
            let mut batch = self.input.next_batch(step, max_rows).await?;
            batch.rows.retain(|row| !pending_ids.contains(&row.id));
            return Ok(batch);
        }
        // All of them must be read before the first result, so the limit does not reduce the batch.
        let ids: Vec<&str> = unread.iter().take(step.cx.knobs().query_batch_rows.max(1)).map(|id| &**id).collect();
        let documents = step.cx.fetch_documents(&ids).await?;
        step.shared.documents_examined.add(documents.len());
        let mut rows = Vec::new();
        for (id, document) in unread.iter().zip(documents) {
            if let Some(json) = document {
                check_delimiters(step.cx, id, &json)?;
                let (origin, payload) = (Origin::PendingUpdate(self.read_count), Payload::Document(json));
                rows.push(Row { id: id.clone(), origin, key: Bytes::new(), payload, satisfied: PredicateSet::EMPTY });
            }
            self.read_count += 1;
        }
        Ok(RowBatch { rows, is_last: false })
    }
}

impl Operator for PendingUpdates {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        self.read_batch(step, max_rows).boxed()
    }

    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        if let Some(Origin::PendingUpdate(first)) = unconsumed.first().map(|row| &row.origin) {
            self.read_count = *first;
        }
        self.input.rewind(step, unconsumed);
    }
}
