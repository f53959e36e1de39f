//! The passes that start from a document id, and verify or rewrite its entries.

use futures::future::try_join_all;

use super::batch::ScrubBatch;
use super::report::InconsistencyKind;
use crate::error::Result;
use crate::index::{Context, DocumentEntries, Entry, Generation, reindex_documents};
use crate::indexer::verification::{VerifiedDocument, add_document_conflicts, resolve_entries, verify_documents};
use crate::keyspace::split_id;
use crate::kv::Cursor;

/// `generations` have their positions in the job.
pub(super) async fn check_documents<'a>(
    batch: &mut ScrubBatch<'a>,
    generations: &[(usize, &'a Generation)],
) -> Result<Cursor> {
    let cx = batch.cx;
    let read = cx.read_documents(batch.cursor, batch.limits).await?;
    let (mut documents, mut rejections, mut byte_count) = (Vec::new(), Vec::new(), 0);
    for (position, document) in read.rows.iter().enumerate() {
        let (id, json, mut by_generation) = (document.id(), document.json(), Vec::new());
        let is_valid = cx.validate_document(id, json).is_ok();
        rejections.extend((!is_valid).then_some((position, None, InconsistencyKind::Invalid)));
        for &(_, generation) in generations.iter().filter(|_| is_valid) {
            match generation.compute_entries(id, Some(json)) {
                Ok(entries) => {
                    byte_count += generation.measure_insertion(&by_generation.push_mut((generation, entries)).1)
                }
                Err(_) => rejections.push((position, Some(generation), InconsistencyKind::Unindexable)),
            }
        }
        documents.push(DocumentEntries { id, by_generation });
        if byte_count >= batch.limits.bytes {
            break;
        }
    }
    let mut expected = Vec::with_capacity(documents.len());
    let resolved =
        try_join_all(documents.iter().map(|document| resolve_document(cx, document)).collect::<Vec<_>>()).await?;
    for (document, lists) in documents.iter().zip(resolved) {
        let positions = document
            .by_generation
            .iter()
            .filter_map(|(own, _)| generations.iter().find(|(_, other)| other.is_same_generation(own)));
        expected.push(positions.map(|(position, _)| *position).zip(lists).collect::<Vec<_>>());
    }

    let checked_count = verify_and_repair(batch, documents).await?;
    for (document, lists) in read.rows[..checked_count].iter().zip(expected) {
        lists.iter().for_each(|(generation, entries)| {
            batch.output.checksums.subtract_expected(*generation, document.id(), entries)
        });
    }
    for (position, generation, kind) in rejections.into_iter().filter(|(position, ..)| *position < checked_count) {
        batch.output.report.add_inconsistency(generation, Some(read.rows[position].id()), kind, false);
    }
    batch.output.report.documents += checked_count as u64;
    Ok(read.continuation_after(checked_count))
}

async fn resolve_document(cx: Context<'_>, document: &DocumentEntries<'_>) -> Result<Vec<Vec<Entry>>> {
    let lists = document.by_generation.iter();
    try_join_all(
        lists.map(|(generation, entries)| resolve_entries(cx, generation, document.id, entries)).collect::<Vec<_>>(),
    )
    .await
}

pub(super) async fn check_forward_records<'a>(
    batch: &mut ScrubBatch<'a>,
    generation: &'a Generation,
) -> Result<Cursor> {
    let records = batch.cx.read_prefix(&generation.keys.forward_record_prefix(), batch.cursor, batch.limits).await?;
    let ids = records.rows.iter().map(|(key, _)| Ok(split_id(key)?.1)).collect::<Result<Vec<_>>>()?;
    let documents = ids.iter().zip(batch.cx.fetch_documents(&ids).await?).map(|(id, json)| DocumentEntries {
        id,
        by_generation: json.is_none().then_some((generation, Vec::new())).into_iter().collect(),
    });
    let checked_count = verify_and_repair(batch, documents.collect()).await?;
    Ok(records.continuation_after(checked_count))
}

/// Reports the inconsistencies of a prefix of `documents`, and returns its length. That is less than all of them only
/// if their repair does not fit the batch.
async fn verify_and_repair(batch: &mut ScrubBatch<'_>, documents: Vec<DocumentEntries<'_>>) -> Result<usize> {
    let (cx, document_count) = (batch.cx, documents.len());
    let (mut inconsistent, mut findings) = (Vec::new(), Vec::new());
    for (position, VerifiedDocument { inconsistent: document, kinds }) in
        verify_documents(cx, documents).await?.into_iter().enumerate()
    {
        let Some(document) = document else { continue };
        let generations = document.by_generation.iter().map(|(generation, _)| *generation);
        findings.push((position, document.id, generations.zip(kinds).collect::<Vec<_>>()));
        inconsistent.push(document);
    }
    let mut reported_count = findings.len();
    if batch.repairs {
        reported_count = reindex_documents(cx, inconsistent, batch.limits.bytes).await?;
        let written = findings.iter().take(reported_count.max(1));
        add_document_conflicts(cx, &written.map(|(_, id, _)| *id).collect::<Vec<_>>()).await?;
    }
    for (_, id, kinds) in &findings[..reported_count] {
        for (generation, kind) in kinds {
            batch.output.report.add_inconsistency(Some(generation), Some(id), *kind, batch.repairs);
        }
    }
    Ok(findings.get(reported_count).map_or(document_count, |(position, ..)| *position))
}
