//! Uniqueness checks for a batch of changes.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use futures::future::try_join_all;

use super::context::Context;
use super::entry::Entry;
use super::generation::Generation;
use crate::error::{Error, Result};
use crate::json::DocumentView;
use crate::keyspace::split_id;
use crate::kv::{BatchLimits, Cursor, KeyRange};

/// For each new entry that has a unique prefix, the stored keys with that prefix.
pub(super) type StoredKeys = Vec<(usize, Vec<Bytes>)>;

/// Reads the stored keys that have the unique prefix of any of `entries`. The reads add the conflict ranges that
/// exclude a concurrent writer of the same value.
pub(super) async fn read_stored_keys(
    cx: Context<'_>,
    generation: &Generation,
    entries: &[Entry],
) -> Result<StoredKeys> {
    let mut reads = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        if let Some(prefix) = generation.maintainer.get_unique_prefix(&entry.key)? {
            reads.push(async move {
                // Two rows, because one may be the document's own.
                let rows = cx.read_rows(&generation.keys.entry_prefix, KeyRange::prefixed(prefix), 2).await?;
                Ok::<_, Error>((position, rows.into_iter().map(|(key, _)| key).collect()))
            });
        }
    }
    try_join_all(reads).await
}

/// The entries that a disabled unique index would have, computed from the documents.
///
/// It keeps the constraint enforced until the rebuild completes. If the collection exceeds
/// [`Knobs::unique_scan_bytes`](crate::Knobs::unique_scan_bytes), a write that adds a value is rejected instead.
pub(super) struct ScannedIndex(Option<Vec<Bytes>>);

impl ScannedIndex {
    pub(super) async fn read(cx: Context<'_>, generation: &Generation) -> Result<Self> {
        let limits = BatchLimits { rows: usize::MAX, bytes: cx.knobs().unique_scan_bytes };
        let batch = cx.read_documents(&Cursor::new(KeyRange::all()), limits).await?;
        if !batch.continuation.is_exhausted() {
            return Ok(Self(None));
        }
        let documents = batch.rows.iter();
        let entries = documents.flat_map(|document| generation.compute_entries(document.id(), Some(document.json())));
        let mut keys: Vec<Bytes> = entries.flatten().map(|entry| entry.key.into()).collect();
        keys.sort_unstable();
        Ok(Self(Some(keys)))
    }

    /// Returns what [`read_stored_keys`] would return if the index had its entries.
    pub(super) fn find_keys(&self, generation: &Generation, entries: &[Entry]) -> Result<StoredKeys> {
        let keys = self.0.as_ref().ok_or_else(|| Error::IndexBuilding { name: generation.name.to_string() })?;
        let mut found = Vec::new();
        for (position, entry) in entries.iter().enumerate() {
            if let Some(prefix) = generation.maintainer.get_unique_prefix(&entry.key)? {
                let from_prefix = keys[keys.partition_point(|key| **key < *prefix)..].iter();
                found.push((position, from_prefix.take_while(|key| key.starts_with(prefix)).cloned().collect()));
            }
        }
        Ok(found)
    }
}

/// Whether `new` has a unique value that `old` does not have.
pub(super) fn adds_unique_value(generation: &Generation, old: &[Entry], new: &[Entry]) -> bool {
    let has_unique_prefix = |entry: &&Entry| !matches!(generation.maintainer.get_unique_prefix(&entry.key), Ok(None));
    new.iter().filter(has_unique_prefix).any(|entry| Entry::find(old, &entry.key).is_none())
}

/// The generation number, and an entry key or its unique prefix.
type QualifiedKey = (u64, Vec<u8>);

/// The unique values that the accepted changes of a batch add and remove. The reads cannot show these, because the
/// batch is written only after all of it has been checked.
#[derive(Default)]
pub(super) struct BatchUniqueKeys<'a> {
    added_prefixes: HashMap<QualifiedKey, &'a str>,
    removed_keys: HashSet<QualifiedKey>,
}

/// One document's change to one unique index.
pub(super) struct UniqueChange<'a> {
    pub(super) generation: &'a Generation,
    pub(super) old: &'a [Entry],
    pub(super) new: &'a [Entry],
    pub(super) stored_keys: &'a StoredKeys,
}

impl<'a> BatchUniqueKeys<'a> {
    /// Records the changes of document `id`, unless one of them violates its index.
    pub(super) fn try_add<'c>(
        &mut self,
        id: &'a str,
        json: &[u8],
        changes: impl Iterator<Item = UniqueChange<'c>>,
    ) -> Result<()> {
        let (mut added_prefixes, mut removed_keys) = (Vec::new(), Vec::new());
        for UniqueChange { generation, old, new, stored_keys } in changes {
            let number = generation.record.number;
            for (position, stored_keys) in stored_keys {
                let key = &new[*position].key;
                if Entry::find(old, key).is_some() {
                    continue;
                }
                let prefix = (number, split_id(key)?.0.to_vec());
                let remains =
                    |stored: &&Bytes| **stored != *key && !self.removed_keys.contains(&(number, stored.to_vec()));
                let stored_id =
                    stored_keys.iter().find(remains).map(|key| split_id(key)).transpose()?.map(|(_, id)| id);
                if let Some(existing_id) = stored_id.or(self.added_prefixes.get(&prefix).copied()) {
                    return Err(Error::UniqueViolation {
                        index: generation.name.to_string(),
                        id: id.into(),
                        existing_id: existing_id.into(),
                        fields: generation.definition.fields.iter().map(|key| key.field.clone()).collect(),
                        values: generation.maintainer.describe_key(&DocumentView::from_json(id, json), key).into(),
                    });
                }
                added_prefixes.push((prefix, id));
            }
            let removed = old.iter().filter(|entry| Entry::find(new, &entry.key).is_none());
            removed_keys.extend(removed.map(|entry| (number, entry.key.clone())));
        }
        self.added_prefixes.extend(added_prefixes);
        self.removed_keys.extend(removed_keys);
        Ok(())
    }
}
