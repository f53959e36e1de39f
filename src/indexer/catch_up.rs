//! Applies the pending updates of a deferred index.

use std::time::Duration;

use super::catalog_change::record_snapshot;
use crate::error::{Error, Result};
use crate::index::{DocumentEntries, Generation, LayerState, reindex_documents};
use crate::keyspace::split_id;
use crate::kv::{BatchLimits, BatchRunner, Cursor, Isolation, KeyRange, MutationType, Tx};

const ROUND_DURATION: Duration = Duration::from_millis(400);

/// Passes over the pending ids repeatedly, so that frequently updated low ids cannot starve the others.
pub(super) struct CatchUp {
    runner: BatchRunner,
    progress: Progress,
}

#[derive(Clone, Default)]
struct Progress {
    /// The rest of the current pass, or `None` before a pass.
    cursor: Option<Cursor>,
    /// The counts since the last index snapshot.
    document_count: u64,
    entry_count: u64,
}

#[derive(Default)]
struct BatchResult {
    progress: Progress,
    applied_count: usize,
    /// The error of a document that cannot be indexed. Its update stays pending, so queries still find it.
    rejection: Option<Error>,
}

impl CatchUp {
    pub(super) fn new(state: &LayerState) -> Self {
        let runner = state.create_background_runner(state.environment.config.knobs.indexer_batch_documents.div_ceil(2));
        Self { runner, progress: Progress::default() }
    }

    /// Works for one round. Returns whether it has applied any update.
    pub(super) async fn run_round(
        &mut self,
        state: &LayerState,
        collection: &str,
        generation: &Generation,
    ) -> Result<bool> {
        let runtime = state.environment.runtime();
        let (round_start, mut has_progressed, mut rejection) = (runtime.now(), false, None);
        loop {
            let progress = &self.progress;
            let apply = |tx, limits| apply_batch(state, tx, collection, generation, progress.clone(), limits);
            let result = self.runner.run(|tx, attempt| apply(tx, attempt.limits)).await?;
            (self.progress, rejection) = (result.progress, rejection.or(result.rejection));
            has_progressed |= result.applied_count > 0;
            let is_caught_up =
                self.progress.cursor.is_none() && (self.progress.document_count == 0 || rejection.is_some());
            if is_caught_up || runtime.elapsed_since(round_start) >= ROUND_DURATION {
                return rejection.map_or(Ok(has_progressed || !is_caught_up), Err);
            }
            runtime.yield_now().await;
        }
    }
}

async fn apply_batch(
    state: &LayerState,
    tx: Tx,
    collection: &str,
    generation: &Generation,
    mut progress: Progress,
    limits: BatchLimits,
) -> Result<BatchResult> {
    let schema = state.get_schema(&*tx, collection).await?;
    let Some(generation) = schema.find_generation(generation).filter(|generation| generation.is_maintained()) else {
        return Ok(BatchResult::default());
    };
    // A snapshot read suffices: a concurrent write stores a new token, which this batch does not clear.
    let cx = schema.create_context(&state.environment, &*tx, Isolation::Snapshot);
    cx.add_catalog_conflict()?;
    generation.load_model(cx).await?;
    let (prefix, is_pass_start) = (generation.keys.pending_update_prefix(), progress.cursor.is_none());
    let pending =
        cx.read_prefix(&prefix, &progress.cursor.take().unwrap_or(Cursor::new(KeyRange::all())), limits).await?;
    let ids = pending.rows.iter().map(|(key, _)| Ok(split_id(key)?.1)).collect::<Result<Vec<_>>>()?;

    let (mut documents, mut positions, mut rejection) = (Vec::new(), Vec::new(), None);
    let (mut examined_count, mut byte_count) = (0, 0);
    for (id, json) in ids.iter().zip(cx.fetch_documents(&ids).await?) {
        let validated = json.as_ref().map_or(Ok(()), |json| cx.validate_document(id, json));
        match validated.and_then(|()| generation.compute_entries(id, json.as_deref())) {
            Ok(entries) => {
                byte_count += generation.measure_insertion(&entries);
                positions.push((examined_count, entries.len() as u64));
                documents.push(DocumentEntries { id, by_generation: vec![(generation, entries)] });
            }
            Err(cause) => rejection = Some(cause),
        }
        examined_count += 1;
        if byte_count >= limits.bytes {
            break;
        }
    }
    let applied_count = reindex_documents(cx, documents, limits.bytes).await?;
    for &(position, entry_count) in &positions[..applied_count] {
        let (key, token) = &pending.rows[position];
        tx.atomic(&[&prefix, &key[..]].concat(), MutationType::CompareAndClear, token);
        progress.document_count += 1;
        progress.entry_count += entry_count;
    }

    let continuation =
        pending.continuation_after(positions.get(applied_count).map_or(examined_count, |(position, _)| *position));
    progress.cursor = Some(continuation).filter(|cursor| !cursor.is_exhausted());
    if is_pass_start && progress.cursor.is_none() && progress.document_count > 0 && rejection.is_none() {
        record_snapshot(cx, generation, progress.document_count, progress.entry_count).await?;
        progress = Progress::default();
    }
    Ok(BatchResult { progress, applied_count, rejection })
}
