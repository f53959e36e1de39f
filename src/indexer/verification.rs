//! Compares stored entries with the entries that documents should have. Builds and the scrubber share it.

use futures::future::try_join_all;

use super::scrubber::InconsistencyKind;
use crate::error::Result;
use crate::index::{
    Context, DocumentEntries, DocumentStates, Effect, Entry, ForwardIndexRecord, Generation, LayerState,
    is_update_pending,
};
use crate::keyspace::split_id;
use crate::kv::{BatchLimits, Cursor, Isolation, KeyRange, Tx};

const MAX_LISTED_DUPLICATES: usize = 20;

/// The result of verifying one document.
pub(super) struct VerifiedDocument<'a> {
    /// The generations in which its entries are wrong, with the entries to pass to `reindex_documents`.
    pub(super) inconsistent: Option<DocumentEntries<'a>>,
    /// One for each generation of `inconsistent`.
    pub(super) kinds: Vec<InconsistencyKind>,
}

pub(super) async fn verify_documents<'a>(
    cx: Context<'_>,
    documents: Vec<DocumentEntries<'a>>,
) -> Result<Vec<VerifiedDocument<'a>>> {
    let verify_document = async |DocumentEntries { id, by_generation }: DocumentEntries<'a>| {
        let checks: Vec<_> =
            by_generation.iter().map(|(generation, entries)| verify_entries(cx, generation, id, entries)).collect();
        let kinds = try_join_all(checks).await?;
        let failed = by_generation.into_iter().zip(kinds).filter_map(|(entries, kind)| Some((entries, kind?)));
        let (by_generation, kinds): (Vec<_>, Vec<_>) = failed.unzip();
        Ok(VerifiedDocument {
            inconsistent: (!kinds.is_empty()).then_some(DocumentEntries { id, by_generation }),
            kinds,
        })
    };
    try_join_all(documents.into_iter().map(&verify_document).collect::<Vec<_>>()).await
}

/// Returns `entries` as they are stored. A document that needs per-document state and has none has no entries.
pub(super) async fn resolve_entries(
    cx: Context<'_>,
    generation: &Generation,
    id: &str,
    entries: &[Entry],
) -> Result<Vec<Entry>> {
    let mut entries = entries.to_vec();
    DocumentStates::read(cx, &[generation], id).await?.resolve_entries(generation, &mut entries);
    Ok(entries)
}

/// Returns how the stored entries of document `id` differ from `computed`. A pending update is no inconsistency.
async fn verify_entries(
    cx: Context<'_>,
    generation: &Generation,
    id: &str,
    computed: &[Entry],
) -> Result<Option<InconsistencyKind>> {
    if is_update_pending(cx, generation, id).await? {
        return Ok(None);
    }
    let expected = resolve_entries(cx, generation, id, computed).await?;
    if expected.len() < computed.len() {
        return Ok(Some(InconsistencyKind::Missing));
    }
    let own: Vec<_> = expected.iter().filter(|entry| !matches!(entry.effect, Effect::Add(_))).collect();
    let stored =
        try_join_all(own.iter().map(|entry| cx.get(&generation.keys.entry(&entry.key))).collect::<Vec<_>>()).await?;
    for (entry, stored) in own.into_iter().zip(stored) {
        match (&entry.effect, stored) {
            (Effect::SetBit(bit), Some(bits))
                if bits.get(usize::from(bit / 8)).is_some_and(|byte| byte >> (bit % 8) & 1 == 1) => {}
            (Effect::SetBit(_), _) | (_, None) => return Ok(Some(InconsistencyKind::Missing)),
            (Effect::Value(value), Some(stored)) if *value != stored => return Ok(Some(InconsistencyKind::Stale)),
            _ => {}
        }
    }
    let is_recorded =
        !generation.has_forward_index || ForwardIndexRecord::read(cx, &generation.keys, id).await?.lists(&expected);
    Ok((!is_recorded).then_some(InconsistencyKind::Stale))
}

/// Only the host knows the keys of its documents, so the conflict ranges come from reading them again.
pub(super) async fn add_document_conflicts<'a>(cx: Context<'a>, mut ids: &[&'a str]) -> Result<()> {
    while !ids.is_empty() {
        ids = &ids[cx.with_isolation(Isolation::Serializable).fetch_documents(ids).await?.len()..];
    }
    Ok(())
}

/// Returns the first pairs of documents that share a value of a unique index.
///
/// Writers have checked every new value since the generation was created, so a pair that is absent now cannot appear.
pub(super) async fn find_duplicates(
    state: &LayerState,
    collection: &str,
    generation: &Generation,
) -> Result<Vec<[String; 2]>> {
    let mut runner = state.create_background_runner(state.environment.config.knobs.indexer_batch_documents);
    let (mut pairs, mut cursor) = (Vec::new(), Cursor::new(KeyRange::all()));
    while generation.definition.unique && !cursor.is_exhausted() && pairs.len() < MAX_LISTED_DUPLICATES {
        let read = |tx: Tx, limits: BatchLimits| {
            let cursor = &cursor;
            async move {
                let schema = state.get_schema(&*tx, collection).await?;
                let cx = schema.create_context(&state.environment, &*tx, Isolation::Snapshot);
                cx.read_prefix(&generation.keys.entry_prefix, cursor, BatchLimits::rows(2 * limits.rows)).await
            }
        };
        let batch = runner.read(|tx, attempt| read(tx, attempt.limits)).await?;
        for [(a, _), (b, _)] in batch.rows.array_windows() {
            let [a_prefix, b_prefix] = [a, b].map(|key| generation.maintainer.get_unique_prefix(key).ok().flatten());
            if a_prefix.is_some() && a_prefix == b_prefix {
                pairs.push([split_id(a)?.1.into(), split_id(b)?.1.into()]);
            }
        }
        // The last key is read again, so that each adjacent pair is compared within one snapshot.
        cursor = batch.continuation_after(batch.rows.len() - usize::from(!batch.continuation.is_exhausted()));
    }
    pairs.truncate(MAX_LISTED_DUPLICATES);
    Ok(pairs)
}
