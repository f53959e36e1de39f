//! Builds the indexes of a small collection in the transaction that creates them.

use std::collections::HashSet;

use super::build_entries::compute_build_entries;
use super::checkpoint::BuildCheckpoint;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::index::{DocumentEntries, Environment, Generation, Schema, reindex_documents};
use crate::kv::{BatchLimits, Cursor, Isolation, KeyRange, Transaction};

const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_MUTATION_BYTES: usize = 4 << 20;

/// Makes readable the generations of `catalog` whose numbers exceed `last_old_number`. A generation that is too large,
/// or whose build would fail, is left to the online builder.
pub(super) async fn build_inline(
    environment: &Environment,
    tx: &dyn Transaction,
    catalog: &mut Catalog,
    last_old_number: u64,
) -> Result<()> {
    let schema = Schema::compile(catalog.clone(), &environment.keys)?;
    let cx = schema.create_context(environment, tx, Isolation::Serializable);
    let max_documents = cx.knobs().inline_build_max_documents;
    let (cursor, limits) = (
        Cursor::new(KeyRange::all()),
        BatchLimits { rows: max_documents.saturating_add(1), bytes: MAX_DOCUMENT_BYTES },
    );
    // The first read adds no conflict range, so that writes to a large collection do not delay the change.
    match cx.with_isolation(Isolation::Snapshot).read_documents(&cursor, limits).await {
        Ok(batch) if batch.continuation.is_exhausted() && batch.rows.len() <= max_documents => {}
        Ok(_) | Err(Error::InvalidStoredDocument { .. }) => return Ok(()),
        Err(error) => return Err(error),
    }
    let batch = cx.read_documents(&cursor, limits).await?;
    if !batch.continuation.is_exhausted() {
        return Ok(());
    }
    let mut byte_count = 0;
    for generation in schema.generations.iter().filter(|generation| generation.record.number > last_old_number) {
        // Only the online builder trains. An untrained result would at once be found outgrown, and be built again.
        if generation.maintainer.as_trainable().is_some() && batch.rows.len() >= cx.knobs().min_training_vectors {
            continue;
        }
        generation.load_model(cx).await?;
        let mut documents = Vec::with_capacity(batch.rows.len());
        for document in &batch.rows {
            let Ok((entries, document_bytes)) = compute_build_entries(cx, &schema, &[generation], document) else {
                break;
            };
            byte_count += document_bytes;
            if byte_count > MAX_MUTATION_BYTES {
                return Ok(());
            }
            documents.push(entries);
        }
        if documents.len() < batch.rows.len() || has_duplicates(generation, &documents) {
            continue;
        }
        let entry_count = documents
            .iter()
            .flat_map(|document| &document.by_generation)
            .map(|(_, entries)| entries.len() as u64)
            .sum();
        BuildCheckpoint { document_count: documents.len() as u64, entry_count, ..Default::default() }
            .write(tx, &generation.keys);
        documents.retain(|document| document.by_generation.iter().any(|(_, entries)| !entries.is_empty()));
        reindex_documents(cx, documents, usize::MAX).await?;
        if let Some(index) = catalog.find_building_index(generation.uuid, generation.record.number) {
            index.make_readable(generation.record.clone(), environment.get_timestamp());
        }
    }
    Ok(())
}

fn has_duplicates(generation: &Generation, documents: &[DocumentEntries<'_>]) -> bool {
    let entries = documents.iter().flat_map(|document| &document.by_generation).flat_map(|(_, entries)| entries);
    let mut prefixes = entries.filter_map(|entry| generation.maintainer.get_unique_prefix(&entry.key).ok()?);
    let mut seen = HashSet::new();
    generation.definition.unique && !prefixes.all(|prefix| seen.insert(prefix))
}
