//! The passes that start from the stored entries of one generation.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;

use super::batch::ScrubBatch;
use super::checksums::compute_bucket;
use super::report::InconsistencyKind;
use crate::error::Result;
use crate::index::{Context, Effect, Entry, EntryWriter, Generation, StoredEntry, is_update_pending};
use crate::indexer::verification::{add_document_conflicts, resolve_entries};
use crate::kv::{Cursor, KeyRange};

/// Reads whole keys, other than counters, until they hold a batch of entries.
async fn read_entries(batch: &ScrubBatch<'_>, generation: &Generation) -> Result<(Vec<StoredEntry>, Cursor)> {
    let read = batch.cx.read_prefix(&generation.keys.entry_prefix, batch.cursor, batch.limits).await?;
    let (counters, mut entries, mut key_count) = (generation.maintainer.counter_range(), Vec::new(), 0);
    for (key, value) in &read.rows {
        if entries.len() >= batch.limits.rows {
            break;
        }
        key_count += 1;
        if !counters.as_ref().is_some_and(|counters| counters.contains(key)) {
            entries.extend(generation.maintainer.list_stored_entries(batch.cx, key, value).await?);
        }
    }
    Ok((entries, read.continuation_after(key_count)))
}

/// `position` is that of `generation` in the job.
pub(super) async fn sum_entries(
    batch: &mut ScrubBatch<'_>,
    position: usize,
    generation: &Generation,
) -> Result<Cursor> {
    let (entries, continuation) = read_entries(batch, generation).await?;
    batch.output.report.entries += entries.len() as u64;
    entries.iter().for_each(|stored| batch.output.checksums.add_stored(position, stored.id.as_deref(), &stored.entry));
    Ok(continuation)
}

pub(super) async fn check_entries(
    batch: &mut ScrubBatch<'_>,
    generation: &Generation,
    buckets: &BTreeSet<u64>,
) -> Result<Cursor> {
    let cx = batch.cx;
    let (entries, continuation) = read_entries(batch, generation).await?;
    let (mut by_id, mut dangling) = (BTreeMap::<&str, Vec<&Entry>>::new(), Vec::new());
    for StoredEntry { id, entry } in
        entries.iter().filter(|stored| buckets.contains(&compute_bucket(stored.id.as_deref())))
    {
        match id {
            Some(id) => by_id.entry(id).or_default().push(entry),
            None => dangling.push((None, entry)),
        }
    }
    // In a deferred index, the bit of a deleted document outlives its id until the update is applied.
    if !dangling.is_empty()
        && !cx.read_rows(&generation.keys.pending_update_prefix(), KeyRange::all(), 1).await?.is_empty()
    {
        dangling.retain(|(_, entry)| !matches!(entry.effect, Effect::SetBit(_)));
    }
    let ids: Vec<&str> = by_id.keys().copied().collect();
    let mut unread = &ids[..];
    while !unread.is_empty() {
        let documents = cx.fetch_documents(unread).await?;
        let checks = unread
            .iter()
            .zip(&documents)
            .map(|(id, json)| find_dangling(cx, generation, id, json.as_deref(), &by_id[id]));
        for (id, entries) in unread.iter().zip(try_join_all(checks.collect::<Vec<_>>()).await?) {
            dangling.extend(entries.into_iter().map(|entry| (Some(*id), entry)));
        }
        unread = &unread[documents.len()..];
    }

    for (id, _) in &dangling {
        batch.output.report.add_inconsistency(Some(generation), *id, InconsistencyKind::Dangling, batch.repairs);
    }
    if batch.repairs {
        let mut ids: Vec<&str> = dangling.iter().filter_map(|(id, _)| *id).collect();
        ids.dedup();
        add_document_conflicts(cx, &ids).await?;
        let mut writer = EntryWriter::new(cx.tx);
        dangling.iter().for_each(|(_, entry)| writer.remove(&generation.keys, entry));
    }
    Ok(continuation)
}

/// Returns the members of `stored` that document `id` should not have.
async fn find_dangling<'e>(
    cx: Context<'_>,
    generation: &Generation,
    id: &str,
    json: Option<&[u8]>,
    stored: &[&'e Entry],
) -> Result<Vec<&'e Entry>> {
    if is_update_pending(cx, generation, id).await? {
        return Ok(Vec::new());
    }
    let expected =
        resolve_entries(cx, generation, id, &generation.compute_entries(id, json).unwrap_or_default()).await?;
    let is_expected = |entry: &Entry| {
        Entry::find(&expected, &entry.key)
            .is_some_and(|own| matches!(own.effect, Effect::Value(_)) || own.effect == entry.effect)
    };
    Ok(stored.iter().copied().filter(|entry| !is_expected(entry)).collect())
}
