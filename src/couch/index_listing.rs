//! Indexes as CouchDB's responses show them.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::index::FIELD_TYPES_PROPERTY;
use crate::{Definition, IndexInfo, IndexName, IndexState, SortField};

/// Returns the id of the design document that holds the index `name`.
pub fn design_id(name: &IndexName) -> String {
    format!("_design/{}", name.design())
}

/// Returns the type of an index in CouchDB's API, where a B-tree is `json`.
pub fn type_name(definition: &Definition) -> &str {
    if definition.kind == "btree" { "json" } else { &definition.kind }
}

/// Returns the rows of `GET /{db}/_index`, starting with `_all_docs`. A row has the definition that was last requested,
/// and its `build_status` is `building` until that is readable.
pub fn list_indexes_with_status(indexes: &[IndexInfo]) -> Vec<Value> {
    let mut all_docs = describe_all_docs_index();
    all_docs["build_status"] = json!(IndexState::Readable);
    let describe = |index: &IndexInfo| {
        let (mut row, is_being_replaced) =
            (describe_index(&index.name, index.target_definition()), *index.target_definition() != index.definition);
        row["build_status"] = json!(if is_being_replaced { IndexState::WriteOnly } else { index.state });
        if let Some(failure) = &index.failure {
            row["build_error"] = json!(failure);
        }
        row
    };
    std::iter::once(all_docs).chain(indexes.iter().map(describe)).collect()
}

pub(super) fn describe_all_docs_index() -> Value {
    json!({"ddoc": null, "name": "_all_docs", "type": "special", "def": {"fields": [{"_id": "asc"}]}})
}

pub(super) fn describe_index(name: &IndexName, definition: &Definition) -> Value {
    let mut object = IndexObject::new(definition);
    // CouchDB lists the fields of a text index in another form than it accepts.
    for field in object.fields.iter_mut().filter(|_| definition.kind == "text") {
        *field = json!({field["name"].as_str().unwrap_or_default(): field["type"]});
    }
    json!({"ddoc": design_id(name), "name": name.name, "type": type_name(definition), "partitioned": false, "def": object})
}

/// A definition as the member `index` of a `POST /{db}/_index` body.
#[derive(Serialize)]
pub(super) struct IndexObject<'a> {
    fields: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) partial_filter_selector: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unique: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    include: &'a [String],
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    properties: BTreeMap<&'a str, &'a str>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    index_type: Option<&'a str>,
}

impl<'a> IndexObject<'a> {
    pub(super) fn new(definition: &'a Definition) -> Self {
        let mut properties: BTreeMap<_, _> =
            definition.properties.iter().map(|(name, value)| (&**name, &**value)).collect();
        let mut field_types = properties.remove(FIELD_TYPES_PROPERTY).into_iter().flat_map(|types| types.split(','));
        let describe_field = |key: &SortField| match &*definition.kind {
            "text" => json!({"name": key.field, "type": field_types.next().unwrap_or("string")}),
            _ => json!({&key.field: key.direction()}),
        };
        Self {
            fields: definition.fields.iter().map(describe_field).collect(),
            partial_filter_selector: definition.filter.as_ref().and_then(|filter| serde_json::from_str(filter).ok()),
            unique: definition.unique,
            include: &definition.include,
            properties,
            index_type: Some(&*definition.kind).filter(|index_type| !matches!(*index_type, "btree" | "text")),
        }
    }
}
