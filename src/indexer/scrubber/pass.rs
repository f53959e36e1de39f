//! Runs one pass of the scrubber in batches.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::batch::{PassOutput, ScrubBatch};
use super::{counter_pass, document_pass, entry_pass};
use crate::error::Result;
use crate::index::{Generation, LayerState};
use crate::kv::{BatchLimits, BatchRunner, Cursor, Isolation, KeyRange, Tx};

pub(super) struct ScrubJob {
    pub(super) state: Arc<LayerState>,
    pub(super) collection: String,
    pub(super) generations: Vec<Arc<Generation>>,
    pub(super) repairs: bool,
}

/// One scan. A number is a position in [`ScrubJob::generations`].
pub(super) enum Pass {
    /// Finds the entries that documents lack, and sums the checksums of the expected entries.
    Documents,
    /// Sums the checksums of the stored entries.
    EntryChecksums(usize),
    /// Finds the entries that no document has, among the ids of these buckets.
    DanglingEntries(usize, BTreeSet<u64>),
    /// Finds the forward index records of documents that no longer exist.
    ForwardRecords(usize),
    /// Compares each counter with the sum over the forward index.
    Counters(usize),
}

impl ScrubJob {
    pub(super) async fn run_pass(self: Arc<Self>, pass: Pass) -> Result<PassOutput> {
        let environment = &self.state.environment;
        let mut runner = match pass {
            Pass::Counters(_) => {
                BatchRunner::new(environment.database.with_batch_priority(), counter_pass::SNAPSHOT_LIMITS)
            }
            _ => self.state.create_background_runner(environment.config.knobs.indexer_batch_documents),
        };
        let (mut total, mut cursor) = (PassOutput::default(), Some(Cursor::new(KeyRange::all())));
        while let Some(start) = cursor.as_ref().filter(|cursor| !cursor.is_exhausted()) {
            let (output, continuation) =
                runner.run(|tx, attempt| self.run_batch(tx, &pass, start, attempt.limits)).await?;
            (total, cursor) = (total.merge(output), continuation);
            environment.runtime().yield_now().await;
        }
        Ok(total)
    }

    /// Returns the findings and the continuation. A generation that has been replaced has nothing left to check.
    async fn run_batch(
        &self,
        tx: Tx,
        pass: &Pass,
        cursor: &Cursor,
        limits: BatchLimits,
    ) -> Result<(PassOutput, Option<Cursor>)> {
        let schema = self.state.get_schema(&*tx, &self.collection).await?;
        let cx = schema.create_context(&self.state.environment, &*tx, Isolation::Snapshot);
        cx.add_catalog_conflict()?;
        let mut generations = Vec::new();
        for (position, expected) in self.generations.iter().enumerate() {
            if let Some(generation) = schema.find_generation(expected).filter(|generation| generation.is_maintained()) {
                generation.load_model(cx).await?;
                generations.push((position, &**generation));
            }
        }
        let find =
            |position: &usize| generations.iter().find(|(own, _)| own == position).map(|(_, generation)| *generation);
        let mut batch = ScrubBatch { cx, cursor, limits, repairs: self.repairs, output: PassOutput::default() };
        let continuation = match pass {
            Pass::Documents => Some(document_pass::check_documents(&mut batch, &generations).await?),
            Pass::EntryChecksums(position) if let Some(generation) = find(position) => {
                Some(entry_pass::sum_entries(&mut batch, *position, generation).await?)
            }
            Pass::DanglingEntries(position, buckets) if let Some(generation) = find(position) => {
                Some(entry_pass::check_entries(&mut batch, generation, buckets).await?)
            }
            Pass::ForwardRecords(position) if let Some(generation) = find(position) => {
                Some(document_pass::check_forward_records(&mut batch, generation).await?)
            }
            Pass::Counters(position) if let Some(generation) = find(position) => {
                counter_pass::check_counters(&mut batch, generation).await?
            }
            _ => None,
        };
        Ok((batch.output, continuation))
    }
}
