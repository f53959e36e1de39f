//! The stored form of catalog records.
//!
//! These structs are the format: their field names and order must not change. They are separate from the public types,
//! so that renaming those cannot alter stored bytes, default index names or bookmarks.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::definition::{Definition, IndexName, SortField};
use super::record::{
    CollectionRecord, GenerationRecord, IndexRecord, IndexSnapshot, IndexState, IndexVersion, VersionLogEntry,
};
use crate::collation::{Collation, CollatorId};
use crate::error::{Error, Result};
use crate::keyspace::FORMAT_VERSION;

pub(crate) fn encode_json(record: &impl Serialize) -> Vec<u8> {
    // Serialization fails only for a map with non-string keys, which no record has.
    serde_json::to_vec(record).unwrap_or_default()
}

/// `description` names the record in the error.
pub(crate) fn decode_json<T: DeserializeOwned>(stored: &[u8], description: &str) -> Result<T> {
    serde_json::from_slice(stored).map_err(|cause| Error::corruption(format!("cannot decode {description}: {cause}")))
}

pub(super) fn require_supported_format(found: u64) -> Result<()> {
    if found > FORMAT_VERSION { Err(Error::NewerFormat { found, supported: FORMAT_VERSION }) } else { Ok(()) }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Collation", rename_all = "lowercase")]
enum StoredCollation {
    Icu4x,
    Icu4c,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CollatorId")]
struct StoredCollatorId {
    #[serde(with = "StoredCollation")]
    name: Collation,
    version: String,
    fingerprint: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CollectionRecord")]
struct StoredCollection {
    name: String,
    number: u64,
    version: u64,
    #[serde(with = "StoredCollation")]
    collation: Collation,
    last_number: u64,
    needs_worker: bool,
}

#[derive(Serialize, Deserialize)]
struct CollectionValue(#[serde(with = "StoredCollection")] CollectionRecord);

pub(super) fn encode_collection(record: &CollectionRecord) -> Vec<u8> {
    encode_json(&CollectionValue(record.clone()))
}

pub(super) fn decode_collection(stored: &[u8]) -> Result<CollectionRecord> {
    decode_json(stored, "a collection record").map(|CollectionValue(record)| record)
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "IndexSnapshot")]
struct StoredSnapshot {
    id: u64,
    at: Timestamp,
    commit_version: u64,
    version: u32,
    documents: u64,
    entries: u64,
    training_size: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct SnapshotValue(#[serde(with = "StoredSnapshot")] IndexSnapshot);

pub(super) fn encode_snapshots(snapshots: &[IndexSnapshot]) -> Vec<u8> {
    encode_json(&snapshots.iter().cloned().map(SnapshotValue).collect::<Vec<_>>())
}

pub(super) fn decode_snapshots(stored: &[u8]) -> Result<Vec<IndexSnapshot>> {
    let values: Vec<SnapshotValue> = decode_json(stored, "the snapshots of an index")?;
    Ok(values.into_iter().map(|SnapshotValue(snapshot)| snapshot).collect())
}

#[derive(Serialize, Deserialize)]
struct StoredField {
    field: String,
    descending: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredDefinition {
    r#type: String,
    fields: Vec<StoredField>,
    include: Vec<String>,
    unique: bool,
    filter: Option<String>,
    properties: BTreeMap<String, String>,
}

impl From<Definition> for StoredDefinition {
    fn from(Definition { kind, fields, include, unique, filter, properties }: Definition) -> Self {
        let fields = fields.into_iter().map(|SortField { field, descending }| StoredField { field, descending });
        Self { r#type: kind, fields: fields.collect(), include, unique, filter, properties }
    }
}

impl From<StoredDefinition> for Definition {
    fn from(StoredDefinition { r#type, fields, include, unique, filter, properties }: StoredDefinition) -> Self {
        let fields = fields.into_iter().map(|StoredField { field, descending }| SortField { field, descending });
        Self { kind: r#type, fields: fields.collect(), include, unique, filter, properties }
    }
}

pub(crate) fn encode_definition(definition: &Definition) -> Vec<u8> {
    encode_json(&StoredDefinition::from(definition.clone()))
}

#[derive(Serialize, Deserialize)]
struct StoredName {
    design: Option<String>,
    name: String,
}

/// Encodes the parts of an index that determine the order of its keys. Bookmarks contain a hash of this.
pub(crate) fn encode_key_layout(name: &IndexName, definition: &Definition) -> Vec<u8> {
    let StoredDefinition { r#type, fields, filter, .. } = definition.clone().into();
    encode_json(&(StoredName { design: name.design.clone(), name: name.name.clone() }, r#type, fields, filter))
}

#[derive(Serialize, Deserialize)]
struct StoredVersion {
    id: u32,
    created_at: Timestamp,
    definition: StoredDefinition,
}

#[derive(Serialize, Deserialize)]
struct StoredLogEntry {
    at: Timestamp,
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct StoredGeneration {
    number: u64,
    version: u32,
    #[serde(with = "StoredCollatorId")]
    collator: CollatorId,
    engine: String,
    /// Format 1 calls it `untrained`, and sets it only in `next`.
    #[serde(alias = "untrained")]
    disabled: bool,
    trained_on: u64,
}

impl StoredGeneration {
    fn new(record: GenerationRecord) -> Self {
        let GenerationRecord { number, version, state, collator, analyzer, training_size } = record;
        let disabled = state == IndexState::Disabled;
        Self { number, version, collator, engine: analyzer, disabled, trained_on: training_size }
    }

    fn into_record(self, enabled_state: IndexState) -> GenerationRecord {
        let Self { number, version, collator, engine, disabled, trained_on } = self;
        let state = if disabled { IndexState::Disabled } else { enabled_state };
        GenerationRecord { number, version, state, collator, analyzer: engine, training_size: trained_on }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredIndex {
    number: u64,
    uuid: Uuid,
    format: u64,
    name: StoredName,
    versions: Vec<StoredVersion>,
    log: Vec<StoredLogEntry>,
    live: Option<StoredGeneration>,
    next: Option<StoredGeneration>,
    paused: bool,
    rate: Option<NonZeroU32>,
    failure: Option<String>,
    /// Absent in format 1.
    #[serde(default)]
    edit_count: u64,
}

pub(super) fn encode_index(index: &IndexRecord) -> Vec<u8> {
    let index = index.clone();
    let convert_version =
        |IndexVersion { id, created_at, definition }| StoredVersion { id, created_at, definition: definition.into() };
    encode_json(&StoredIndex {
        number: index.number,
        uuid: index.uuid,
        format: FORMAT_VERSION,
        name: StoredName { design: index.name.design, name: index.name.name },
        versions: index.versions.into_iter().map(convert_version).collect(),
        log: index.log.into_iter().map(|VersionLogEntry { at, version }| StoredLogEntry { at, version }).collect(),
        live: index.current.map(StoredGeneration::new),
        next: index.next.map(StoredGeneration::new),
        paused: index.is_paused,
        rate: index.max_documents_per_second,
        failure: index.failure,
        edit_count: index.edit_count,
    })
}

pub(super) fn decode_index(stored: &[u8]) -> Result<IndexRecord> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }
    require_supported_format(decode_json::<Header>(stored, "an index record")?.format)?;
    let index: StoredIndex = decode_json(stored, "an index record")?;
    let convert_version =
        |StoredVersion { id, created_at, definition }| IndexVersion { id, created_at, definition: definition.into() };
    Ok(IndexRecord {
        number: index.number,
        uuid: index.uuid,
        format_version: index.format,
        name: IndexName { design: index.name.design, name: index.name.name },
        versions: index.versions.into_iter().map(convert_version).collect(),
        log: index.log.into_iter().map(|StoredLogEntry { at, version }| VersionLogEntry { at, version }).collect(),
        current: index.live.map(|generation| generation.into_record(IndexState::Readable)),
        next: index.next.map(|generation| generation.into_record(IndexState::WriteOnly)),
        is_paused: index.paused,
        max_documents_per_second: index.rate,
        failure: index.failure,
        edit_count: index.edit_count,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFINITION: &str = r#"{"type":"btree","fields":[{"field":"a","descending":true}],"include":["b"],"unique":true,"filter":"{\"c\":1}","properties":{"comment":"x"}}"#;

    fn make_index_json(format: u64, disabled_key: &str) -> String {
        let edit_count = if format == 1 { "" } else { r#","edit_count":0"# };
        let generation = |number: u64, is_disabled: bool| {
            format!(
                r#"{{"number":{number},"version":1,"collator":{{"name":"icu4x","version":"2.4","fingerprint":7}},"engine":"e","{disabled_key}":{is_disabled},"trained_on":5}}"#
            )
        };
        format!(
            r#"{{"number":1,"uuid":"00000000-0000-0000-0000-000000000009","format":{format},"name":{{"design":"d","name":"n"}},"versions":[{{"id":1,"created_at":"2027-01-01T00:00:00Z","definition":{DEFINITION}}}],"log":[{{"at":"2027-01-02T00:00:00Z","version":1}}],"live":{},"next":{},"paused":true,"rate":10,"failure":null{edit_count}}}"#,
            generation(2, false),
            generation(3, true),
        )
    }

    #[test]
    fn index_record_round_trips_byte_for_byte() {
        let stored = make_index_json(2, "disabled");
        assert_eq!(encode_index(&decode_index(stored.as_bytes()).unwrap()), stored.as_bytes());
    }

    #[test]
    fn format_1_index_record_is_rewritten_as_format_2() {
        let index = decode_index(make_index_json(1, "untrained").as_bytes()).unwrap();
        assert_eq!(encode_index(&index), make_index_json(2, "disabled").as_bytes());
    }

    #[test]
    fn collection_record_round_trips_byte_for_byte() {
        let stored = br#"{"name":"c","number":1,"version":2,"collation":"icu4c","last_number":3,"needs_worker":true}"#;
        assert_eq!(encode_collection(&decode_collection(stored).unwrap()), stored);
    }

    #[test]
    fn snapshots_round_trip_byte_for_byte() {
        let stored = br#"[{"id":1,"at":"2027-01-01T00:00:00Z","commit_version":2,"version":3,"documents":4,"entries":5,"training_size":null}]"#;
        assert_eq!(encode_snapshots(&decode_snapshots(stored).unwrap()), stored);
    }

    #[test]
    fn hashed_encodings_are_those_of_format_1() {
        let definition = Definition::btree([SortField::descending("a")]).include(["b"]).unique();
        let definition = definition.filter(r#"{"c":1}"#).property("comment", "x");
        assert_eq!(encode_definition(&definition), DEFINITION.as_bytes());
        let expected = br#"[{"design":"d","name":"n"},"btree",[{"field":"a","descending":true}],"{\"c\":1}"]"#;
        assert_eq!(encode_key_layout(&"d/n".into(), &definition), expected);
    }
}
