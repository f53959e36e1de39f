//! Reads and writes of catalog records in a transaction.

use std::collections::BTreeSet;

use super::record::{Catalog, CollectionRecord, IndexSnapshot, IndexState};
use super::stored::{
    decode_collection, decode_index, decode_json, decode_snapshots, encode_collection, encode_index, encode_json,
    encode_snapshots, require_supported_format,
};
use crate::collation::Collation;
use crate::error::{Error, InvalidKind, Result};
use crate::keyspace::{CollectionKeys, FORMAT_VERSION, Keyspace};
use crate::kv::{Isolation, MutationType, Scan, Transaction, read_all};

const MAX_COLLECTION_NAME_BYTES: usize = 238;
const MAX_SNAPSHOTS: usize = 10;

/// Rejects the data of a later release, and marks an empty or older keyspace with this release's format version.
/// Records of format 1 stay readable, and are rewritten when they next change.
pub(crate) async fn upgrade_format(tx: &dyn Transaction, keys: &Keyspace) -> Result<()> {
    let stored = tx.get(&keys.format_version(), Isolation::Serializable).await?;
    let version = stored.map_or(Ok(0), |stored| decode_json(&stored, "the format version"))?;
    if version < FORMAT_VERSION {
        tx.set(&keys.format_version(), &encode_json(&FORMAT_VERSION));
    }
    require_supported_format(version)
}

pub(crate) async fn list_collections(tx: &dyn Transaction, keys: &Keyspace) -> Result<Vec<CollectionRecord>> {
    let page = read_all(tx, Scan::new(keys.collection_records(), usize::MAX), Isolation::Snapshot).await?;
    page.rows.iter().map(|(_, record)| decode_collection(record)).collect()
}

pub(crate) async fn read_collection_record(
    tx: &dyn Transaction,
    keys: &Keyspace,
    name: &str,
    isolation: Isolation,
) -> Result<CollectionRecord> {
    let stored = match name.len() {
        ..=MAX_COLLECTION_NAME_BYTES => tx.get(&keys.collection_record(name), isolation).await?,
        _ => None,
    };
    let record = decode_collection(&stored.ok_or_else(|| Error::NoCollection { name: name.into() })?)?;
    if record.name != name {
        return Err(Error::corruption(format!("the record of collection {name:?} has the name {:?}", record.name)));
    }
    Ok(record)
}

/// Reads the catalog serializably, bypassing the cache.
pub(crate) async fn read_catalog(tx: &dyn Transaction, keys: &Keyspace, name: &str) -> Result<Catalog> {
    read_indexes(tx, keys, read_collection_record(tx, keys, name, Isolation::Serializable).await?).await
}

/// Adds no conflict range: every change rewrites the collection record, so a conflict on that covers the indexes.
pub(super) async fn read_indexes(
    tx: &dyn Transaction,
    keys: &Keyspace,
    collection: CollectionRecord,
) -> Result<Catalog> {
    let scan = Scan::new(keys.index_records(collection.number), usize::MAX);
    let (mut indexes, mut used_numbers) = (Vec::new(), BTreeSet::new());
    for (key, stored) in read_all(tx, scan, Isolation::Snapshot).await?.rows {
        let index = decode_index(&stored)?;
        // A record under another key could never be updated, so its build would never end.
        let is_valid = |number: u64| number <= collection.last_number && used_numbers.insert(number);
        if key != keys.index_record(collection.number, index.number)
            || !index.generations().map(|generation| generation.number).chain([index.number]).all(is_valid)
        {
            return Err(Error::corruption(format!("the record of index {} has an invalid key or number", index.name)));
        }
        indexes.push(index);
    }
    Ok(Catalog { collection, indexes })
}

pub(crate) async fn create_collection(
    tx: &dyn Transaction,
    keys: &Keyspace,
    name: &str,
    collation: Collation,
) -> Result<()> {
    if name.is_empty() || name.len() > MAX_COLLECTION_NAME_BYTES || name.contains(char::is_control) {
        let reason =
            format!("a collection name must have 1 to {MAX_COLLECTION_NAME_BYTES} bytes and no control character");
        return Err(Error::invalid(InvalidKind::CollectionName, reason));
    }
    if tx.get(&keys.collection_record(name), Isolation::Serializable).await?.is_some() {
        return Err(Error::CollectionExists { name: name.into() });
    }
    let stored = tx.get(&keys.last_collection_number(), Isolation::Serializable).await?;
    let last_number: u64 = stored.map_or(Ok(0), |stored| decode_json(&stored, "the last collection number"))?;
    let number = last_number.wrapping_add(1);
    tx.set(&keys.last_collection_number(), &encode_json(&number));
    let record =
        CollectionRecord { name: name.into(), number, version: 0, collation, last_number: 0, needs_worker: false };
    tx.set(&keys.collection_record(name), &encode_collection(&record));
    publish_change(tx, keys);
    Ok(())
}

/// Writes the records that differ from `old`, and clears the keys of every generation that was removed or disabled.
pub(crate) fn write_catalog(tx: &dyn Transaction, keys: &Keyspace, old: &Catalog, new: &Catalog) {
    let collection = &new.collection;
    let collection_keys = keys.collection(collection.number);
    for old_index in &old.indexes {
        let new_index = new.indexes.iter().find(|index| index.number == old_index.number);
        if new_index.is_none() {
            tx.clear(&keys.index_record(collection.number, old_index.number));
            tx.clear(&collection_keys.index_snapshots(old_index.number));
            tx.clear_range(&collection_keys.heartbeats(old_index.number));
        }
        for generation in old_index.generations() {
            let kept = new_index.and_then(|index| index.generations().find(|kept| kept.number == generation.number));
            if kept.is_none_or(|kept| kept.state == IndexState::Disabled && generation.state != kept.state) {
                tx.clear_range(&collection_keys.generation(generation.number).range());
            }
        }
    }
    for index in new.indexes.iter().filter(|index| !old.indexes.contains(index)) {
        tx.set(&keys.index_record(collection.number, index.number), &encode_index(index));
    }
    let record = CollectionRecord { version: collection.version.wrapping_add(1), ..collection.clone() };
    tx.set(&keys.collection_record(&collection.name), &encode_collection(&record));
    publish_change(tx, keys);
}

/// Removes a collection with all its keys.
pub(crate) async fn drop_collection(tx: &dyn Transaction, keys: &Keyspace, name: &str) -> Result<()> {
    let number = read_collection_record(tx, keys, name, Isolation::Serializable).await?.number;
    tx.clear(&keys.collection_record(name));
    tx.clear_range(&keys.index_records(number));
    tx.clear_range(&keys.collection(number).range());
    publish_change(tx, keys);
    Ok(())
}

/// The metadata version invalidates caches, and the counter wakes workers.
fn publish_change(tx: &dyn Transaction, keys: &Keyspace) {
    tx.increment_metadata_version();
    tx.atomic(&keys.catalog_change_counter(), MutationType::Add, &1_u64.to_le_bytes());
}

/// Returns the snapshots of an index, oldest first. They are outside the catalog, so recording one invalidates no cache.
pub(crate) async fn read_snapshots(
    tx: &dyn Transaction,
    keys: &CollectionKeys,
    index_number: u64,
) -> Result<Vec<IndexSnapshot>> {
    let stored = tx.get(&keys.index_snapshots(index_number), Isolation::Serializable).await?;
    stored.map_or(Ok(Vec::new()), |stored| decode_snapshots(&stored))
}

/// Appends `snapshot`, replacing its `id` with the next one.
pub(crate) async fn append_snapshot(
    tx: &dyn Transaction,
    keys: &CollectionKeys,
    index_number: u64,
    snapshot: IndexSnapshot,
) -> Result<()> {
    let mut snapshots = read_snapshots(tx, keys, index_number).await?;
    snapshots.push(IndexSnapshot { id: snapshots.last().map_or(0, |last| last.id).wrapping_add(1), ..snapshot });
    let newest = &snapshots[snapshots.len().saturating_sub(MAX_SNAPSHOTS)..];
    tx.set(&keys.index_snapshots(index_number), &encode_snapshots(newest));
    Ok(())
}
