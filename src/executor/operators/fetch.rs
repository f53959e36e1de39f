//! Replaces entries with their documents, read in parallel. An entry that has all that the query needs is kept.

use futures::FutureExt;

use crate::error::Result;
use crate::executor::context::StepContext;
use crate::executor::operator::{BufferedInput, Operator, RowBatch};
use crate::executor::position::has_exact_bound;
use crate::executor::row::{Origin, Payload, Row, check_delimiters};
use crate::kv::StorageFuture;
use crate::planner::{PhysicalPlan, ResultOrder};

pub(crate) struct Fetch {
    input: BufferedInput,
}

fn needs_document(plan: &PhysicalPlan, row: &Row) -> bool {
    let (Payload::Entry(_), &Origin::Scan { path, .. }) = (&row.payload, &row.origin) else { return false };
    let coverage = plan.tree.usages[path].coverage;
    let has_position = || match plan.tree.order {
        ResultOrder::AccessPaths => !plan.tree.may_return_duplicates,
        _ => coverage.has_position || has_exact_bound(plan, row),
    };
    let is_match = || (plan.all_predicates() - row.satisfied).is_empty();
    !(coverage.has_output && is_match() && has_position() && row.view(plan).is_some())
}

impl Fetch {
    pub(crate) fn new(input: Box<dyn Operator>) -> Self {
        Self { input: BufferedInput::new(input) }
    }

    async fn fetch(&mut self, step: &StepContext<'_>, max_rows: usize) -> Result<RowBatch> {
        self.input.fill(step, max_rows).await?;
        let mut row_count = self.input.rows.len().min(max_rows);
        let buffered = self.input.rows.iter().take(row_count).enumerate();
        let (positions, ids): (Vec<usize>, Vec<&str>) = buffered
            .filter(|(_, row)| needs_document(step.plan, row))
            .map(|(position, row)| (position, &*row.id))
            .unzip();
        let documents = if ids.is_empty() { Vec::new() } else { step.cx.fetch_documents(&ids).await? };
        step.shared.documents_examined.add(documents.len());
        row_count = positions.get(documents.len()).copied().unwrap_or(row_count);

        let (mut rows, mut dangling_positions) = (self.input.take_rows(row_count), Vec::new());
        for (position, document) in positions.into_iter().zip(documents) {
            match document {
                Some(json) => {
                    check_delimiters(step.cx, &rows[position].id, &json)?;
                    rows[position].payload = Payload::Document(json);
                }
                None => dangling_positions.push(position),
            }
        }
        dangling_positions.into_iter().rev().for_each(|position| drop(rows.remove(position)));
        Ok(self.input.finish_batch(rows))
    }
}

impl Operator for Fetch {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        self.fetch(step, max_rows).boxed()
    }

    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        self.input.rewind(step, unconsumed);
    }
}
