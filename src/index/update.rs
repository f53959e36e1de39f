//! The write path: one round of parallel reads, then the checks, then writes that cannot fail.

use std::borrow::Cow;
use std::collections::HashSet;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{try_join, try_join_all, try_join3};

use super::context::Context;
use super::document_state::DocumentStates;
use super::entry::{Entry, MAX_DOCUMENT_MUTATION_BYTES};
use super::forward_index::ForwardIndexRecord;
use super::generation::Generation;
use super::heartbeat::write_heartbeat;
use super::parallel_read::read_in_parallel;
use super::schema::Schema;
use super::unique::{BatchUniqueKeys, ScannedIndex, StoredKeys, UniqueChange, adds_unique_value, read_stored_keys};
use super::writer::EntryWriter;
use crate::catalog::IndexState;
use crate::documents::validate_id;
use crate::error::{Error, InvalidKind, Result, StorageError};
use crate::json::remove_repeated_names;
use crate::kv::{Isolation, MAX_TRANSACTION};

/// The write of one document.
#[derive(Debug, Clone)]
pub struct Change<'a> {
    id: &'a str,
    new: Option<&'a [u8]>,
    known_old: Option<Option<Bytes>>,
    is_validated: bool,
}

impl<'a> Change<'a> {
    /// Inserts or replaces document `id`. `json` must be an object. If a name is repeated in it, only the last value is
    /// stored and indexed.
    pub fn put(id: &'a str, json: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { new: Some(json.as_ref()), ..Self::delete(id) }
    }

    /// Deletes document `id`, if it exists.
    pub fn delete(id: &'a str) -> Self {
        Self { id, new: None, known_old: None, is_validated: false }
    }

    /// Skips the read of the old document. `old` must be what this transaction has read serializably; any other value
    /// leaves dangling entries.
    #[must_use]
    pub fn with_old_document(self, old: Option<Bytes>) -> Self {
        Self { known_old: Some(old), ..self }
    }

    /// Skips parsing the JSON. It must be the output of [`json::normalize_object`](crate::json::normalize_object).
    #[must_use]
    pub fn without_validation(self) -> Self {
        Self { is_validated: true, ..self }
    }
}

/// Called with `(change_index, old_document)` before any write. `Err` rejects only that change.
pub(crate) type Precondition<'a> = dyn FnMut(usize, Option<&[u8]>) -> Result<()> + Send + 'a;

/// One document's entries in one generation, before and after the change.
#[derive(Default)]
struct Delta {
    old: ForwardIndexRecord,
    new: Vec<Entry>,
    stored_keys: StoredKeys,
}

/// A change with everything that has been read for it.
struct PreparedChange<'a> {
    id: &'a str,
    old: Option<Bytes>,
    new: Option<Cow<'a, [u8]>>,
    states: DocumentStates<'a>,
    /// One for each generation.
    deltas: Vec<Delta>,
}

/// Writes documents and their entries. Each change succeeds or fails separately; the outer error is the transaction's.
///
/// With `max_bytes`, it processes only a non-empty prefix of `changes`, whose old documents and mutations are about that
/// size, and returns one outcome for each of those.
pub(crate) async fn update_documents(
    cx: Context<'_>,
    schema: &Schema,
    changes: &[Change<'_>],
    max_bytes: Option<usize>,
    precondition: &mut Precondition<'_>,
) -> Result<Vec<Result<()>>> {
    let cx = cx.with_isolation(Isolation::Serializable);
    let generations = schema.generations.iter().map(|generation| &**generation);
    let is_enforced = |generation: &Generation| generation.awaits_rebuild() && generation.definition.unique;
    let generations: Vec<_> = generations.filter(|index| index.is_maintained() || is_enforced(index)).collect();
    for generation in &generations {
        generation.load_model(cx).await?;
    }
    cx.add_catalog_conflict()?;

    let (mut batch, ()) = try_join(prepare_all(cx, &generations, changes, max_bytes), verify_own_writes(cx)).await?;
    for (position, generation) in generations.iter().enumerate().filter(|(_, index)| !index.is_maintained()) {
        Box::pin(find_duplicates_by_scan(cx, generation, position, &mut batch)).await?;
    }
    let accepted_count = check_all(&generations, &mut batch, max_bytes.unwrap_or(usize::MAX), precondition);
    batch.truncate(accepted_count);
    for change in batch.iter_mut().flatten().filter(|change| change.new.is_some()) {
        change.states.allocate_missing(cx).await?;
    }

    schema.generations.iter().filter(|index| index.awaits_rebuild()).for_each(|index| write_heartbeat(cx, index));
    let mut writer = EntryWriter::new(cx.tx);
    batch.iter_mut().flatten().for_each(|change| write_change(cx, &generations, change, &mut writer));
    Ok(batch.into_iter().map(|change| change.map(drop)).collect())
}

/// Without read-your-writes, a second update in the transaction would not see the entries of the first.
async fn verify_own_writes(cx: Context<'_>) -> Result<()> {
    if !cx.tx.may_hide_own_writes() {
        return Ok(());
    }
    let key = cx.environment.keys.own_write_probe(cx.environment.runtime().random_u64());
    cx.tx.set(&key, &[]);
    let read = cx.tx.get(&key, Isolation::Snapshot);
    cx.tx.clear(&key);
    read.await?.map(drop).ok_or(StorageError::ReadYourWritesDisabled.into())
}

async fn prepare_all<'a>(
    cx: Context<'_>,
    generations: &[&'a Generation],
    changes: &[Change<'a>],
    max_bytes: Option<usize>,
) -> Result<Vec<Result<PreparedChange<'a>>>> {
    if let [only] = changes {
        return Ok(vec![prepare(cx, generations, only, false).await?]);
    }
    cx.collection.observe_document_sizes(changes.iter().filter_map(|change| Some(change.new?.len())));
    let change_count = max_bytes.map_or(changes.len(), |bytes| cx.collection.estimate_document_count(bytes));
    let mut ids = HashSet::new();
    let is_repeated: Vec<bool> = changes.iter().take(change_count).map(|change| !ids.insert(change.id)).collect();
    let reads = (0..is_repeated.len()).map(|i| prepare(cx, generations, &changes[i], is_repeated[i]).boxed());
    let measure = |change: &Result<PreparedChange<'_>>| change.as_ref().map_or(0, PreparedChange::measure_memory);
    let batch = read_in_parallel(reads, max_bytes.unwrap_or(usize::MAX), measure).await?;
    cx.collection.observe_document_sizes(batch.iter().flatten().filter_map(|change| Some(change.old.as_ref()?.len())));
    Ok(batch)
}

/// Computes the new entries, reads everything that the write depends on at once, and computes the old entries.
async fn prepare<'a>(
    cx: Context<'_>,
    generations: &[&'a Generation],
    change: &Change<'a>,
    is_repeated: bool,
) -> Result<Result<PreparedChange<'a>>> {
    let mut prepared = match compute_new_entries(generations, change, is_repeated) {
        Ok(prepared) => prepared,
        Err(rejection) => return Ok(Err(rejection)),
    };
    let id = change.id;
    let read_old = async {
        match &change.known_old {
            Some(old) => Ok(old.clone()),
            None => cx.get_document(id).await,
        }
    };
    let is_immediate = |generation: &Generation| generation.is_maintained() && !generation.is_deferred;
    let mut index_reads = Vec::new();
    for (generation, delta) in generations.iter().zip(&mut prepared.deltas) {
        if is_immediate(generation) && (generation.has_forward_index || generation.definition.unique) {
            index_reads.push(read_index_state(cx, generation, id, delta));
        }
    }
    let reads = try_join3(read_old, DocumentStates::read(cx, generations, id), try_join_all(index_reads));
    (prepared.old, prepared.states, _) = reads.await?;
    for (generation, delta) in
        generations.iter().zip(&mut prepared.deltas).filter(|(index, _)| !index.has_forward_index)
    {
        // A document that the index could not store has no entries, and may be corrected or deleted.
        delta.old.entries = generation.compute_entries(id, prepared.old.as_deref()).unwrap_or_default();
        prepared.states.resolve_entries(generation, &mut delta.old.entries);
    }
    Ok(Ok(prepared))
}

fn compute_new_entries<'a>(
    generations: &[&Generation],
    change: &Change<'a>,
    is_repeated: bool,
) -> Result<PreparedChange<'a>> {
    let id = change.id;
    validate_id(id)?;
    if is_repeated {
        return Err(Error::invalid(InvalidKind::Argument, format!("document {id:?} is in the batch twice")));
    }
    let new = match change.new {
        Some(json) if !change.is_validated => Some(remove_repeated_names(json, &format_args!("document {id:?}"))?),
        json => json.map(Cow::Borrowed),
    };
    let compute_delta = |generation: &&Generation| match new.as_deref() {
        Some(json) if generation.is_deferred => generation.validate_document(id, json).map(|()| Delta::default()),
        json => Ok(Delta { new: generation.compute_entries(id, json)?, ..Delta::default() }),
    };
    let deltas = generations.iter().map(compute_delta).collect::<Result<_>>()?;
    Ok(PreparedChange { id, old: None, new, states: DocumentStates::default(), deltas })
}

async fn read_index_state(cx: Context<'_>, generation: &Generation, id: &str, delta: &mut Delta) -> Result<()> {
    if generation.has_forward_index {
        delta.old = ForwardIndexRecord::read(cx, &generation.keys, id).await?;
    } else {
        delta.stored_keys = read_stored_keys(cx, generation, &delta.new).await?;
    }
    Ok(())
}

/// Fills in the stored keys for the disabled unique `generation`, which is at `position` in each change's deltas.
async fn find_duplicates_by_scan(
    cx: Context<'_>,
    generation: &Generation,
    position: usize,
    batch: &mut [Result<PreparedChange<'_>>],
) -> Result<()> {
    let mut scanned = None;
    for slot in batch {
        let Ok(PreparedChange { deltas, .. }) = slot else { continue };
        let delta = &mut deltas[position];
        if adds_unique_value(generation, &delta.old.entries, &delta.new) {
            let index = match &scanned {
                Some(index) => index,
                None => scanned.insert(ScannedIndex::read(cx, generation).await?),
            };
            match index.find_keys(generation, &delta.new) {
                Ok(stored_keys) => delta.stored_keys = stored_keys,
                Err(rejection) => *slot = Err(rejection),
            }
        }
    }
    Ok(())
}

/// Replaces each rejected change with its error. Returns how many changes were checked before `max_bytes` was reached.
fn check_all(
    generations: &[&Generation],
    batch: &mut [Result<PreparedChange<'_>>],
    max_bytes: usize,
    precondition: &mut Precondition<'_>,
) -> usize {
    let (mut unique_keys, mut byte_count) = (BatchUniqueKeys::default(), 0);
    for (change_index, slot) in batch.iter_mut().enumerate() {
        let Ok(change) = slot else { continue };
        let change_bytes = change.measure_mutations(generations);
        if byte_count > 0 && byte_count + change_bytes.as_ref().unwrap_or(&0) > max_bytes {
            return change_index;
        }
        let unique_changes = generations.iter().zip(&change.deltas).filter(|(index, _)| index.definition.unique).map(
            |(generation, Delta { old, new, stored_keys })| UniqueChange {
                generation,
                old: &old.entries,
                new,
                stored_keys,
            },
        );
        let outcome = precondition(change_index, change.old.as_deref()).and(change_bytes).and_then(|change_bytes| {
            unique_keys.try_add(change.id, change.new.as_deref().unwrap_or_default(), unique_changes)?;
            Ok(change_bytes)
        });
        match outcome {
            Ok(change_bytes) => byte_count += change_bytes,
            Err(rejection) => *slot = Err(rejection),
        }
    }
    batch.len()
}

impl PreparedChange<'_> {
    fn measure_memory(&self) -> usize {
        let entries = self.deltas.iter().flat_map(|delta| delta.old.entries.iter().chain(&delta.new));
        self.old.as_ref().map_or(0, Bytes::len) + entries.map(Entry::nominal_bytes).sum::<usize>()
    }

    /// Returns the transaction size of the change. Fails if it, or a later deletion of the document, would not fit.
    fn measure_mutations(&self, generations: &[&Generation]) -> Result<usize> {
        let (mut write_bytes, mut deletion_bytes) = (self.new.as_ref().map_or(0, |json| json.len()), 0);
        for (generation, delta) in generations.iter().zip(&self.deltas).filter(|(index, _)| index.is_maintained()) {
            write_bytes += generation.measure_replacement(&delta.old.entries, &delta.new);
            deletion_bytes += generation.measure_removal(&delta.new);
            if self.new.is_some() && write_bytes.max(deletion_bytes) > MAX_DOCUMENT_MUTATION_BYTES {
                let reason = format!("with its entries it exceeds the transaction limit of {MAX_TRANSACTION} bytes");
                return Err(generation.reject(self.id, reason));
            }
        }
        Ok(write_bytes)
    }
}

fn write_change(
    cx: Context<'_>,
    generations: &[&Generation],
    change: &mut PreparedChange<'_>,
    writer: &mut EntryWriter<'_>,
) {
    let PreparedChange { id, old, new, states, deltas } = change;
    states.write(cx, id, new.is_none());
    for (generation, delta) in generations.iter().zip(deltas).filter(|(index, _)| index.is_maintained()) {
        let keys = &generation.keys;
        if generation.is_deferred {
            // The value is random so that a catch-up clears the key only if no later write has replaced it.
            cx.tx.set(&keys.pending_update(id), &cx.environment.runtime().random_u64().to_le_bytes());
            continue;
        }
        states.resolve_entries(generation, &mut delta.new);
        // A build skips a document whose entries all exist, so a write during a build must write unchanged ones too.
        let rewrites = generation.state() == IndexState::WriteOnly;
        writer.replace(keys, &delta.old.entries, &delta.new, rewrites);
        if generation.has_forward_index && (rewrites || !delta.old.lists(&delta.new)) {
            delta.old.replace(cx.tx, keys, id, &delta.new);
        }
    }
    cx.environment.documents.write(cx.scope(), id, old.as_deref(), new.as_deref());
}
