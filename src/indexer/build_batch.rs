//! Indexes one range of documents for an online build.
//!
//! The first attempt reads the range serializably. After a conflict it reads at snapshot isolation, and adds conflicts
//! only on the documents that lack entries. A writer writes all entries of its document, so a frequently updated
//! document cannot starve a build.

use std::sync::Arc;

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::build_entries::{BuildFailure, compute_build_entries};
use super::verification::{add_document_conflicts, verify_documents};
use crate::documents::Document;
use crate::error::{Error, Result, StorageError};
use crate::index::{Context, DocumentEntries, Generation, LayerState, Schema, reindex_documents};
use crate::kv::{BatchAttempt, Cursor, Isolation, KeyRange, Tx};

/// The generations that one scan of the documents fills.
pub(super) struct BuildJob {
    pub(super) state: Arc<LayerState>,
    pub(super) collection: String,
    pub(super) generations: Vec<Arc<Generation>>,
}

#[derive(Clone)]
pub(super) struct BuildCounts {
    pub(super) document_count: u64,
    /// One for each generation of the job.
    pub(super) entry_counts: Vec<u64>,
}

pub(super) enum RangeOutcome<T = BuildCounts> {
    Built(T),
    /// A generation of the job was replaced, dropped or paused.
    Superseded,
    Failed(BuildFailure),
}

/// The state of a range that its attempts share.
struct RangeState {
    /// The ids that remain. The end is final once `end_sender` is used.
    ids: KeyRange,
    end_sender: Option<oneshot::Sender<Vec<u8>>>,
    has_conflicted: bool,
    /// The first document of the last attempt.
    first_id: String,
}

/// Indexes at most `max_documents` from the start of `ids`. It sends the end of those to `end_sender` before it writes
/// them, so that the next range can start.
pub(super) async fn build_range(
    job: Arc<BuildJob>,
    ids: KeyRange,
    max_documents: usize,
    end_sender: oneshot::Sender<Vec<u8>>,
) -> Result<RangeOutcome> {
    let range =
        Mutex::new(RangeState { ids, end_sender: Some(end_sender), has_conflicted: false, first_id: String::new() });
    let mut total = BuildCounts { document_count: 0, entry_counts: vec![0; job.generations.len()] };
    let mut runner = job.state.create_background_runner(max_documents);
    while !range.lock().ids.is_empty() {
        let (counts, watermark) = match runner.run(|tx, attempt| build_batch(&job, tx, &range, attempt)).await {
            Ok(RangeOutcome::Built(built)) => built,
            Ok(RangeOutcome::Superseded) => return Ok(RangeOutcome::Superseded),
            Ok(RangeOutcome::Failed(failure)) => return Ok(RangeOutcome::Failed(failure)),
            Err(cause @ Error::InvalidStoredDocument { .. }) => {
                return Ok(RangeOutcome::Failed(BuildFailure::new(None, &cause)));
            }
            Err(Error::Storage(cause @ StorageError::TransactionTooLarge)) => {
                let reason = format!("cannot index document {:?}: {cause}", range.lock().first_id);
                return Ok(RangeOutcome::Failed(BuildFailure { generation: None, reason }));
            }
            Err(error) => return Err(error),
        };
        total.document_count += counts.document_count;
        total.entry_counts.iter_mut().zip(counts.entry_counts).for_each(|(sum, count)| *sum += count);
        range.lock().ids.begin = watermark;
    }
    Ok(RangeOutcome::Built(total))
}

/// Returns the job's generations in `schema`, if all of them are still to be built.
fn find_building_generations<'a>(job: &BuildJob, schema: &'a Schema) -> Option<Vec<&'a Generation>> {
    let is_building = |generation: &&Generation| {
        !generation.is_current && schema.find_index_record(generation).is_some_and(|index| !index.is_paused)
    };
    job.generations
        .iter()
        .map(|expected| schema.find_generation(expected).map(Arc::as_ref).filter(is_building))
        .collect()
}

/// Indexes a prefix of the range. Returns its counts and its end.
async fn build_batch(
    job: &BuildJob,
    tx: Tx,
    range: &Mutex<RangeState>,
    BatchAttempt { limits, conflict_count, .. }: BatchAttempt,
) -> Result<RangeOutcome<(BuildCounts, Vec<u8>)>> {
    let schema = job.state.get_schema(&*tx, &job.collection).await?;
    let Some(generations) = find_building_generations(job, &schema) else { return Ok(RangeOutcome::Superseded) };
    let (ids, has_conflicted) = {
        let mut range = range.lock();
        range.has_conflicted |= conflict_count > 0;
        (range.ids.clone(), range.has_conflicted)
    };
    let isolation = if has_conflicted { Isolation::Snapshot } else { Isolation::Serializable };
    let cx = schema.create_context(&job.state.environment, &*tx, isolation);
    cx.add_catalog_conflict()?;
    let batch = cx.read_documents(&Cursor::new(ids.clone()), limits).await?;
    let batch_end = batch.continuation.remaining().map_or(ids.end, |remaining| remaining.begin.clone());
    {
        let mut range = range.lock();
        range.first_id = batch.rows.first().map(Document::id).unwrap_or_default().into();
        if let Some(end_sender) = range.end_sender.take() {
            range.ids.end.clone_from(&batch_end);
            _ = end_sender.send(batch_end.clone());
        }
    }
    for generation in &generations {
        generation.load_model(cx).await?;
    }

    let (mut documents, mut entry_counts, mut byte_count) = (Vec::new(), Vec::new(), 0);
    for document in &batch.rows {
        let (mut entries, document_bytes) = match compute_build_entries(cx, &schema, &generations, document) {
            Ok(computed) => computed,
            Err(failure) => return Ok(RangeOutcome::Failed(failure)),
        };
        byte_count += document_bytes;
        if byte_count > limits.bytes && !entry_counts.is_empty() {
            break;
        }
        entry_counts.extend(entries.by_generation.iter().map(|(_, entries)| entries.len() as u64));
        entries.by_generation.retain(|(_, entries)| !entries.is_empty());
        documents.extend(Some(entries).filter(|entries| !entries.by_generation.is_empty()));
    }
    if has_conflicted {
        documents = retain_unindexed(cx, documents).await?;
    }
    let written_ids: Vec<&str> = documents.iter().map(|document| document.id).collect();
    let first_unwritten = written_ids.get(reindex_documents(cx, documents, limits.bytes).await?);

    let computed = &batch.rows[..entry_counts.len() / generations.len()];
    let indexed_count =
        first_unwritten.map_or(computed.len(), |id| computed.partition_point(|document| document.id() < *id));
    let sum_entries =
        |generation| entry_counts.iter().skip(generation).step_by(generations.len()).take(indexed_count).sum();
    let counts = BuildCounts {
        document_count: indexed_count as u64,
        entry_counts: (0..generations.len()).map(sum_entries).collect(),
    };
    Ok(RangeOutcome::Built((counts, batch.rows.get(indexed_count).map_or(batch_end, |next| next.id().into()))))
}

/// Removes what writers have indexed, and adds a conflict on each document that remains.
async fn retain_unindexed<'a>(
    cx: Context<'a>,
    documents: Vec<DocumentEntries<'a>>,
) -> Result<Vec<DocumentEntries<'a>>> {
    let unindexed: Vec<_> =
        verify_documents(cx, documents).await?.into_iter().filter_map(|verified| verified.inconsistent).collect();
    add_document_conflicts(cx, &unindexed.iter().map(|document| document.id).collect::<Vec<_>>()).await?;
    Ok(unindexed)
}
