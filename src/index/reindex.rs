//! Writes the entries of documents that are not changing. Builds, catch-up and repair all use this.

use futures::FutureExt;
use futures::future::{try_join, try_join_all};

use super::context::Context;
use super::document_state::DocumentStates;
use super::entry::{Entry, MAX_DOCUMENT_MUTATION_BYTES};
use super::forward_index::ForwardIndexRecord;
use super::generation::Generation;
use super::parallel_read::read_in_parallel;
use super::writer::EntryWriter;
use crate::error::Result;
use crate::kv::Isolation;

/// The entries that one document should have in some generations.
pub(crate) struct DocumentEntries<'a> {
    pub(crate) id: &'a str,
    /// Each list is the output of [`Generation::compute_entries`].
    pub(crate) by_generation: Vec<(&'a Generation, Vec<Entry>)>,
}

/// What is stored for one document: its states, and a record for each generation that has a forward index.
type StoredState<'a> = (DocumentStates<'a>, Vec<ForwardIndexRecord>);

/// Writes the entries of a prefix of `documents`, and removes those that their forward index records list. The prefix
/// ends when the mutations reach `max_bytes`. Returns its length, which is 0 only if the first document needs a second
/// transaction, because its old entries were too large to remove together with writing the new ones.
///
/// It always rewrites the forward index record, so that of two transactions that reindex one document, one conflicts.
pub(crate) async fn reindex_documents(
    cx: Context<'_>,
    documents: Vec<DocumentEntries<'_>>,
    max_bytes: usize,
) -> Result<usize> {
    let cx = cx.with_isolation(Isolation::Serializable);
    let needs_reads = |generation: &Generation| generation.has_forward_index || generation.state_store.is_some();
    let stored = if documents.iter().flat_map(|document| &document.by_generation).any(|(index, _)| needs_reads(index)) {
        let reads = (0..documents.len()).map(|position| read_stored_state(cx, &documents[position]).boxed());
        let measure = |(_, records): &StoredState<'_>| records.iter().map(|record| record.stored_len).sum();
        read_in_parallel(reads, max_bytes, measure).await?
    } else {
        documents.iter().map(|_| StoredState::default()).collect()
    };

    let (mut batch, mut byte_count, mut is_removal_only) = (Vec::with_capacity(stored.len()), 0, false);
    for (mut document, (mut states, records)) in documents.into_iter().zip(stored) {
        let document_bytes = measure_mutations(&document, &records);
        if !batch.is_empty() && byte_count + document_bytes > max_bytes {
            break;
        }
        byte_count += document_bytes;
        is_removal_only =
            document_bytes > MAX_DOCUMENT_MUTATION_BYTES && records.iter().any(|record| !record.entries.is_empty());
        if is_removal_only {
            document.by_generation.iter_mut().for_each(|(_, entries)| entries.clear());
        } else if document
            .by_generation
            .iter()
            .any(|(index, entries)| index.state_store.is_some() && !entries.is_empty())
        {
            states.allocate_missing(cx).await?;
        }
        batch.push((document, states, records));
    }

    let reindexed_count = batch.len() - usize::from(is_removal_only);
    let mut writer = EntryWriter::new(cx.tx);
    for (DocumentEntries { id, by_generation }, states, records) in batch {
        states.write(cx, id, false);
        let mut records = records.iter();
        for (generation, mut entries) in by_generation {
            states.resolve_entries(generation, &mut entries);
            let record = if generation.has_forward_index { records.next() } else { None };
            writer.replace(&generation.keys, record.map_or(&[], |record| &record.entries), &entries, true);
            record.inspect(|record| record.replace(cx.tx, &generation.keys, id, &entries));
        }
    }
    Ok(reindexed_count)
}

async fn read_stored_state<'a>(cx: Context<'_>, document: &DocumentEntries<'a>) -> Result<StoredState<'a>> {
    let generations: Vec<&Generation> = document.by_generation.iter().map(|(generation, _)| *generation).collect();
    let with_records = generations.iter().filter(|generation| generation.has_forward_index);
    let records: Vec<_> = with_records.map(|index| ForwardIndexRecord::read(cx, &index.keys, document.id)).collect();
    try_join(DocumentStates::read(cx, &generations, document.id), try_join_all(records)).await
}

fn measure_mutations(document: &DocumentEntries<'_>, records: &[ForwardIndexRecord]) -> usize {
    let mut records = records.iter();
    let measure = |(generation, entries): &(&Generation, Vec<Entry>)| {
        let record = if generation.has_forward_index { records.next() } else { None };
        generation.measure_replacement(record.map_or(&[], |record| &record.entries), entries)
    };
    document.by_generation.iter().map(measure).sum()
}
