//! Computes a document's entries for a build, and rejects a document that writers could not maintain afterwards.

use crate::documents::Document;
use crate::error::Error;
use crate::index::{Context, DocumentEntries, Entry, Generation, MAX_DOCUMENT_MUTATION_BYTES, Schema};
use crate::kv::MAX_TRANSACTION;

/// Entries up to this size fit the margin that [`MAX_DOCUMENT_MUTATION_BYTES`] leaves, whatever the other indexes add.
const NEGLIGIBLE_BYTES: usize = 20_000;

/// The reason why a build cannot complete.
pub(super) struct BuildFailure {
    /// The position of the failed generation among those of the build, or `None` if all have failed.
    pub(super) generation: Option<usize>,
    pub(super) reason: String,
}

impl BuildFailure {
    pub(super) fn new(generation: Option<usize>, cause: &Error) -> Self {
        Self { generation, reason: cause.to_string() }
    }
}

fn measure_write(generation: &Generation, entries: &[Entry]) -> usize {
    generation.measure_insertion(entries).max(generation.measure_removal(entries))
}

/// Returns one list of entries for each of `generations`, and their total transaction size.
pub(super) fn compute_build_entries<'a>(
    cx: Context<'_>,
    schema: &Schema,
    generations: &[&'a Generation],
    document: &'a Document,
) -> Result<(DocumentEntries<'a>, usize), BuildFailure> {
    let (id, json) = (document.id(), document.json());
    cx.validate_document(id, json).map_err(|cause| BuildFailure::new(None, &cause))?;
    let mut by_generation = Vec::with_capacity(generations.len());
    for (position, &generation) in generations.iter().enumerate() {
        let entries =
            generation.compute_entries(id, Some(json)).map_err(|cause| BuildFailure::new(Some(position), &cause))?;
        by_generation.push((generation, entries));
    }
    let byte_count = by_generation.iter().map(|(generation, entries)| generation.measure_insertion(entries)).sum();
    if byte_count > NEGLIGIBLE_BYTES {
        let mut total_bytes = json.len() + measure_other_indexes(schema, generations, document);
        for (position, (generation, entries)) in by_generation.iter().enumerate() {
            total_bytes += measure_write(generation, entries);
            if total_bytes > MAX_DOCUMENT_MUTATION_BYTES {
                let reason = format!(
                    "with its entries in all indexes it exceeds the transaction limit of {MAX_TRANSACTION} bytes"
                );
                return Err(BuildFailure::new(Some(position), &generation.reject(id, reason)));
            }
        }
    }
    Ok((DocumentEntries { id, by_generation }, byte_count))
}

/// Returns the transaction size of the document's entries in the readable indexes that are not being replaced. A
/// trainable index is omitted, because its entries are small and require its model.
fn measure_other_indexes(schema: &Schema, building: &[&Generation], document: &Document) -> usize {
    let others = schema.readable_generations().filter(|other| {
        other.maintainer.as_trainable().is_none() && building.iter().all(|generation| generation.uuid != other.uuid)
    });
    others
        .map(|other| {
            measure_write(other, &other.compute_entries(document.id(), Some(document.json())).unwrap_or_default())
        })
        .sum()
}
