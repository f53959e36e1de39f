//! Design documents in the language `query`. They are not stored, but converted to and from catalog entries.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::Xxh3;

use super::index::{
    check_definition_size, get_analyzer_name, make_definition_error, parse_analyzer_name, parse_definition,
    parse_filter,
};
use super::index_listing::{IndexObject, design_id};
use crate::json::{Json, Kind, normalize_object};
use crate::{Definition, Document, Error, IndexInfo, IndexName, Result, SortField};

/// The members in which a design document defines Mango indexes, or JavaScript ones in another language.
const INDEX_MEMBERS: [&str; 2] = ["views", "indexes"];
/// The other members whose functions or selectors CouchDB executes.
const FUNCTION_MEMBERS: [&str; 9] =
    ["nouveau", "validate_doc_update", "filters", "shows", "lists", "updates", "rewrites", "spatial", "st_indexes"];

/// Returns the Mango indexes of a design document, or `None` if it has none and can be stored as data.
///
/// It fails with [`Error::Unsupported`] and the member's name if the document has a function, which would never run,
/// or has indexes and another member, which would be lost.
pub fn parse_design(json: impl AsRef<[u8]>) -> Result<Option<Vec<(IndexName, Definition)>>> {
    let json = normalize_object(json.as_ref(), &"the design document")?;
    let document = Json(&json);
    let id = document.member("_id").and_then(Json::as_str).unwrap_or_default();
    let is_mango = document.member("language").is_some_and(|language| language.is_str("query"));
    let get_member = |name: &str| document.member(name).filter(|value| !is_empty(*value));
    if let Some(name) = FUNCTION_MEMBERS.into_iter().find(|name| get_member(name).is_some()) {
        return Err(Error::unsupported(format!("`{name}` in {id}")));
    }
    let Some(index_member) = INDEX_MEMBERS.into_iter().find(|name| get_member(name).is_some()) else { return Ok(None) };
    if !is_mango {
        return Err(Error::unsupported(format!("JavaScript in `{index_member}` of {id}")));
    }
    check_definition_size(document)?;
    let metadata = ["_id", "_rev", "_revisions", "_revs_info", "_conflicts", "_deleted_conflicts", "_local_seq"];
    check_members(document, &[&metadata[..], &INDEX_MEMBERS, &["language", "options", "autoupdate"]].concat(), &id)?;
    check_members(get_member("options").unwrap_or(Json(b"{}")), &[], &format!("`options` of {id}"))?;

    let (mut indexes, mut names) = (Vec::new(), HashSet::new());
    for member in INDEX_MEMBERS {
        let Some(group) = get_member(member) else { continue };
        if group.kind() != Kind::Object {
            return Err(make_definition_error(format!("`{member}` of {id} must be an object, not: {group}")));
        }
        for (name, index) in group.members() {
            let location = format!("index {name} in `{member}` of {id}");
            let definition =
                if member == "views" { parse_view(index, &location)? } else { parse_text_index(index, &location)? };
            let name = name.as_str().unwrap_or_default().into_owned();
            if !names.insert(name.clone()) {
                return Err(make_definition_error(format!("{id} has both a view and a text index named {name:?}")));
            }
            indexes.push((
                IndexName { design: Some(id.strip_prefix("_design/").unwrap_or(&id).into()), name },
                definition,
            ));
        }
    }
    Ok(Some(indexes))
}

/// Whether `value` means the same as an absent member.
fn is_empty(value: Json<'_>) -> bool {
    matches!(value.0, b"{}" | b"[]" | b"null" | b"false" | br#""""#)
}

/// Fails if `object` has a non-empty member other than `known_names`.
fn check_members(object: Json<'_>, known_names: &[&str], location: &str) -> Result<()> {
    match object
        .members()
        .find(|(name, value)| !is_empty(*value) && !known_names.iter().any(|known| name.is_str(known)))
    {
        Some((name, _)) => Err(Error::unsupported(format!("the member {name} in {location}"))),
        None => Ok(()),
    }
}

/// Returns the member `name` of `index`. In a JavaScript index it is a string instead of an object.
fn get_object<'a>(index: Json<'a>, name: &str, location: &str) -> Result<Json<'a>> {
    let object = index.member(name).filter(|value| value.kind() == Kind::Object);
    object.ok_or_else(|| Error::unsupported(format!("JavaScript in {location}")))
}

/// As in CouchDB, `map` determines the fields and the filter. `options.def` has the rest of the definition.
fn parse_view(view: Json<'_>, location: &str) -> Result<Definition> {
    let (map, options) = (get_object(view, "map", location)?, view.member("options").unwrap_or(Json(b"{}")));
    // No endpoint runs `reduce`.
    check_members(view, &["map", "reduce", "options"], location)?;
    check_members(map, &["fields", "partial_filter_selector", "selector"], location)?;
    check_members(options, &["def", "w"], location)?;
    let parse_field = |(name, direction): (Json<'_>, Json<'_>)| match direction.as_str().as_deref() {
        Some(order @ ("asc" | "desc")) => {
            Ok(SortField { field: name.as_str().unwrap_or_default().into(), descending: order == "desc" })
        }
        _ => Err(make_definition_error(format!("{name} in {location} must be \"asc\" or \"desc\", not: {direction}"))),
    };
    let fields = map.member("fields").into_iter().flat_map(Json::members).map(parse_field).collect::<Result<_>>()?;
    let mut definition = parse_definition("json", options.member("def").unwrap_or(Json(b"{}")), Some(fields))?;
    if map.member("partial_filter_selector").or(map.member("selector")).is_some() {
        definition.filter = parse_filter(map)?;
    }
    Ok(definition)
}

fn parse_text_index(index: Json<'_>, location: &str) -> Result<Definition> {
    let definition = parse_definition("text", get_object(index, "index", location)?, None)?;
    check_members(index, &["index", "analyzer"], location)?;
    // CouchDB derives `analyzer` from `index`. It is `keyword` if the default field is disabled.
    if let Some(analyzer) = index.member("analyzer").filter(|analyzer| !analyzer.is_str("keyword")) {
        let default_field_analyzer = analyzer.member("fields").and_then(|fields| fields.member("$default"));
        if !parse_analyzer_name(default_field_analyzer.unwrap_or(analyzer))?.is_str(get_analyzer_name(&definition)) {
            return Err(Error::unsupported(format!("an `analyzer` other than that of `default_field` in {location}")));
        }
    }
    Ok(definition)
}

#[derive(Serialize)]
struct DesignDocument<'a> {
    #[serde(rename = "_id")]
    id: &'a str,
    #[serde(rename = "_rev")]
    revision: String,
    language: &'static str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    views: BTreeMap<&'a str, View<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    indexes: BTreeMap<&'a str, BTreeMap<&'static str, IndexObject<'a>>>,
}

#[derive(Serialize)]
struct View<'a> {
    map: ViewMap<'a>,
    reduce: &'static str,
    options: BTreeMap<&'static str, IndexObject<'a>>,
}

#[derive(Serialize)]
struct ViewMap<'a> {
    fields: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    partial_filter_selector: Option<&'a RawValue>,
}

/// Returns the design documents that hold `indexes`, in the order of their ids.
pub fn design_documents(indexes: &[IndexInfo]) -> Result<Vec<Document>> {
    let mut indexes_by_design: BTreeMap<String, BTreeMap<&str, &IndexInfo>> = BTreeMap::new();
    for index in indexes {
        indexes_by_design.entry(design_id(&index.name)).or_default().insert(&index.name.name, index);
    }
    indexes_by_design.into_iter().map(|(id, indexes)| make_design_document(id, &indexes)).collect()
}

fn make_design_document(id: String, indexes_by_name: &BTreeMap<&str, &IndexInfo>) -> Result<Document> {
    let (mut views, mut indexes) = (BTreeMap::new(), BTreeMap::new());
    for (&name, index) in indexes_by_name {
        let definition = index.target_definition();
        let object = IndexObject::new(definition);
        if definition.kind == "text" {
            indexes.insert(name, [("index", object)].into());
        } else {
            let fields = definition.fields.iter().map(|key| (&*key.field, key.direction())).collect();
            let map = ViewMap { fields, partial_filter_selector: object.partial_filter_selector };
            views.insert(name, View { map, reduce: "_count", options: [("def", object)].into() });
        }
    }
    let revision = compute_revision(indexes_by_name.values().copied());
    let json = serde_json::to_vec(&DesignDocument { id: &id, revision, language: "query", views, indexes })?;
    Document::new(id, json)
}

/// Hashes each index's uuid (16 bytes), target version id (4 bytes) and edit count (8 bytes), all big-endian. None of
/// them changes when a build finishes. A new index has a new uuid, and any other change increments the edit counts.
fn compute_revision<'a>(indexes: impl Iterator<Item = &'a IndexInfo>) -> String {
    let mut hasher = Xxh3::new();
    for index in indexes {
        hasher.update(index.uuid.as_bytes());
        hasher.update(&index.build.as_ref().map_or(index.version, |build| build.version).to_be_bytes());
        hasher.update(&index.edit_count.to_be_bytes());
    }
    format!("1-{:032x}", hasher.digest128())
}
