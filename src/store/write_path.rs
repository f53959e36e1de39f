//! The one path by which the store writes documents: single writes, `write_many` and `upsert` all use it.

use bytes::Bytes;

use super::layout::{Layout, invalidate_token, is_system_id, update_document_count};
use super::{DocumentWrite, WriteResult};
use crate::kv::{BatchLimits, Isolation, Transaction, Tx};
use crate::{Bound, Change, Documents, Error, Layer, Result, Runtime};

/// A write with the text that it stores.
pub(super) struct PreparedWrite<'a> {
    write: &'a DocumentWrite,
    /// `None` for a deletion.
    json: Option<Vec<u8>>,
    base: Base,
}

/// What a write replaces.
enum Base {
    /// The stored document must be at the write's base revision.
    Revision,
    /// The transaction has read this document serializably, or has otherwise proved it. It is replaced unconditionally.
    Known(Option<Bytes>),
}

impl<'a> PreparedWrite<'a> {
    pub(super) fn replacing(write: &'a DocumentWrite, old: Option<Bytes>, json: Option<Vec<u8>>) -> Self {
        Self { write, json, base: Base::Known(old) }
    }

    fn check_base(&self, stored: Option<&[u8]>) -> Result<()> {
        match self.base {
            Base::Revision => self.write.check_base_revision(stored),
            Base::Known(_) => Ok(()),
        }
    }

    /// Whether it adds a document to the count if it succeeds.
    pub(super) fn is_insertion(&self) -> bool {
        let is_new = match &self.base {
            Base::Revision => self.write.base_revision().is_none(),
            Base::Known(old) => old.is_none(),
        };
        is_new && !is_system_id(self.write.id())
    }

    fn to_change(&self) -> Change<'_> {
        let id = self.write.id();
        let change = self.json.as_ref().map_or(Change::delete(id), |json| Change::put(id, json).without_validation());
        match &self.base {
            Base::Revision => change,
            Base::Known(old) => change.with_old_document(old.clone()),
        }
    }
}

/// Applies a non-empty prefix of `writes`, which have distinct ids, and returns an outcome for each of those. The prefix
/// is limited to about `max_bytes`. Insertions invalidate the insert token unless `has_valid_token` is set.
pub(super) async fn apply_writes(
    bound: &mut Bound<'_>,
    writes: &[PreparedWrite<'_>],
    max_bytes: usize,
    has_valid_token: bool,
    runtime: &dyn Runtime,
) -> Result<Vec<Result<()>>> {
    let mut outcomes = Vec::new();
    for run in writes.chunk_by(|a, b| !is_system_id(a.write.id()) && !is_system_id(b.write.id())) {
        if let [only] = run
            && is_system_id(only.write.id())
        {
            outcomes.push(Box::pin(write_system_document(bound, only)).await?);
            continue;
        }
        let changes: Vec<_> = run.iter().map(PreparedWrite::to_change).collect();
        let run_outcomes =
            bound.update_prefix_if(&changes, max_bytes, |position, stored| run[position].check_base(stored)).await?;
        let is_complete = run_outcomes.len() == run.len();
        outcomes.extend(run_outcomes);
        if !is_complete {
            break;
        }
    }
    let applied = || writes.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()).map(|(write, _)| write);
    let inserted_count = applied().filter(|write| write.is_insertion()).count() as i64;
    let deleted_count =
        applied().filter(|write| write.json.is_none() && !is_system_id(write.write.id())).count() as i64;
    let scope = bound.scope(Isolation::Snapshot)?;
    update_document_count(scope, inserted_count - deleted_count, runtime);
    if inserted_count > 0 && !has_valid_token {
        invalidate_token(scope, runtime);
    }
    Ok(outcomes)
}

async fn write_system_document(bound: &Bound<'_>, prepared: &PreparedWrite<'_>) -> Result<Result<()>> {
    let (scope, id) = (bound.scope(Isolation::Serializable)?, prepared.write.id());
    let stored = match &prepared.base {
        Base::Revision => Layout.get(scope, id).await?,
        Base::Known(old) => old.clone(),
    };
    Ok(prepared
        .check_base(stored.as_deref())
        .map(|()| Layout.write(scope, id, stored.as_deref(), prepared.json.as_deref())))
}

/// Applies a non-empty prefix of `writes`, each only if it names the stored revision.
pub(super) async fn write_checking_revisions(
    layer: &Layer,
    tx: &dyn Transaction,
    collection: &str,
    writes: &[DocumentWrite],
    max_bytes: usize,
) -> Result<Vec<Result<WriteResult>>> {
    let (mut bound, runtime) = (layer.bind(tx, collection).await?, layer.database().runtime());
    let revisions: Vec<_> = writes.iter().map(|write| write.create_revision(write.base_revision(), runtime)).collect();
    let prepared = writes.iter().zip(&revisions).map(|(write, revision)| PreparedWrite {
        write,
        json: write.to_json(revision),
        base: Base::Revision,
    });
    let outcomes = apply_writes(&mut bound, &prepared.collect::<Vec<_>>(), max_bytes, false, runtime).await?;
    let results = writes.iter().zip(revisions).map(|(write, revision)| WriteResult::new(write.id(), revision));
    Ok(outcomes.into_iter().zip(results).map(|(outcome, result)| outcome.map(|()| result)).collect())
}

pub(super) async fn write_document(
    layer: &Layer,
    tx: &dyn Transaction,
    collection: &str,
    write: &DocumentWrite,
) -> Result<WriteResult> {
    write_checking_revisions(layer, tx, collection, std::slice::from_ref(write), usize::MAX).await?.swap_remove(0)
}

/// Processes `items` in as many transactions as they require, each applied exactly once. `process` receives the items
/// that remain and a byte limit, and returns the outcomes of a non-empty prefix of them.
///
/// Returns the outcomes of the committed transactions, and the error that prevented the rest.
pub(super) async fn process_in_batches<'a, T, O, F: Future<Output = Result<Vec<O>>>>(
    layer: &Layer,
    items: &'a [T],
    process: impl Fn(Tx, &'a [T], usize) -> F,
) -> (Vec<O>, Option<Error>) {
    let mut runner =
        layer.create_batch_runner(BatchLimits { rows: items.len(), bytes: layer.config().knobs.batch_bytes });
    let (mut outcomes, mut max_items) = (Vec::with_capacity(items.len()), usize::MAX);
    while let remaining @ [_, ..] = &items[outcomes.len()..] {
        let process_prefix = |tx, limits: BatchLimits| {
            process(tx, &remaining[..remaining.len().min(limits.rows).min(max_items)], limits.bytes)
        };
        match runner.run(|tx, attempt| process_prefix(tx, attempt.limits)).await {
            Ok(batch) => {
                // Items that are prepared but do not fit are wasted work, so the next batch is only slightly larger.
                max_items = batch.len() + batch.len() / 4 + 1;
                outcomes.extend(batch);
            }
            Err(error) => return (outcomes, Some(error)),
        }
    }
    (outcomes, None)
}
