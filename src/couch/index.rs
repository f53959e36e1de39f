//! Parsing the body of `POST /{db}/_index`. Every member is honoured or rejected by name, unless it has no effect.

use crate::json::{Json, Kind, normalize_object};
use crate::{
    Definition, Error, IndexName, InvalidKind, Limit, Query, Result, SortField, find_index_type, normalize_definition,
};

/// The property that records the declared types of a text index's fields.
pub(super) const FIELD_TYPES_PROPERTY: &str = "field_types";
/// It bounds the parsed copy of a definition. The layer's own limit, on the stored form, is much lower.
const MAX_DEFINITION_TEXT_BYTES: usize = 1 << 20;

/// Parses the body of `POST /{db}/_index`.
pub fn parse_index(body: impl AsRef<[u8]>) -> Result<(IndexName, Definition)> {
    let body = normalize_object(body.as_ref(), &"the index definition")?;
    let body = Json(&body);
    let index = body.member("index").ok_or_else(|| make_missing_key_error("index"))?;
    let (mut index_type, mut name, mut design) = ("json".to_owned(), None, None);
    for (key, value) in body.members() {
        match &*key.as_str().unwrap_or_default() {
            "index" | "w" => {}
            "type" => index_type = parse_non_empty_string(key, value)?,
            "name" => name = Some(parse_non_empty_string(key, value)?),
            "ddoc" => design = Some(parse_non_empty_string(key, value)?),
            "partitioned" if value.is_str("db_default") || !parse_boolean(key, value)? => {}
            "partitioned" => return Err(Error::unsupported("a partitioned index")),
            _ => return Err(make_unknown_key_error(key)),
        }
    }
    let definition = parse_definition(&index_type, index, None)?;
    let design = design.map(|design| design.strip_prefix("_design/").unwrap_or(&design).to_owned());
    let name = name.unwrap_or_else(|| definition.default_name().name);
    Ok((IndexName { design: design.or_else(|| Some(name.clone())), name }, definition))
}

/// Parses the object `index` into a normalized definition. `fields` takes precedence over the object's own.
pub(super) fn parse_definition(
    default_type: &str,
    index: Json<'_>,
    fields: Option<Vec<SortField>>,
) -> Result<Definition> {
    if index.kind() != Kind::Object {
        return Err(make_definition_error(format!("An index must be a JSON object, not: {index}")));
    }
    check_definition_size(index)?;
    // Typed clients cannot send this layer's types at the top level, so they can also be given here.
    let type_text = index.member("type").map_or(default_type.into(), to_property_value);
    let index_type = find_index_type(&type_text)?;
    if default_type != "json" && find_index_type(default_type)?.name != index_type.name {
        return Err(make_definition_error(format!("`type` is both {default_type:?} and {type_text:?}")));
    }
    let is_text = index_type.name == "text";
    let mut definition = Definition::new(&type_text, Vec::<SortField>::new());
    match (fields, index.member("fields")) {
        (Some(fields), _) => definition.fields = fields,
        (None, Some(fields)) if is_text => parse_text_fields(fields, &mut definition)?,
        (None, Some(fields)) => definition.fields = SortField::parse_list(fields)?,
        (None, None) if is_text => {}
        (None, None) => return Err(make_missing_key_error("fields")),
    }
    for (key, value) in index.members() {
        let wrong_type = |expected: &str| make_definition_error(format!("{key} must be {expected}, not: {value}"));
        match &*key.as_str().unwrap_or_default() {
            "fields" | "type" | "partial_filter_selector" => {}
            "selector" | "default_analyzer" if is_text => {}
            "unique" => definition.unique = value.as_bool().ok_or_else(|| wrong_type("true or false"))?,
            "include" => {
                definition.include = serde_json::from_slice(value.0).map_err(|_| wrong_type("an array of strings"))?;
            }
            "properties" if value.kind() != Kind::Object => return Err(wrong_type("an object")),
            "properties" => {
                for (name, value) in value.members() {
                    set_property(&mut definition, &to_property_value(name), value)?;
                }
            }
            "default_field" if is_text => parse_default_field(key, value, &mut definition)?,
            // It lets CouchDB answer `$size` from the index. Here `$size` is always tested on the document.
            "index_array_lengths" if is_text => _ = parse_boolean(key, value)?,
            name if index_type.properties.contains(&name) => set_property(&mut definition, name, value)?,
            _ => return Err(make_unknown_key_error(key)),
        }
    }
    definition.filter = parse_filter(index)?;
    if let Some(analyzer) = index.member("default_analyzer") {
        check_default_analyzer(analyzer, &definition)?;
    }
    normalize_definition(&mut definition)?;
    Ok(definition)
}

pub(super) fn check_definition_size(json: Json<'_>) -> Result<()> {
    if json.0.len() > MAX_DEFINITION_TEXT_BYTES {
        let subject = "the index definition";
        return Err(Error::limit_exceeded(Limit::InputBytes, subject, json.0.len(), MAX_DEFINITION_TEXT_BYTES));
    }
    Ok(())
}

/// Returns the non-empty selector in `partial_filter_selector` of `object`, or under its older name `selector`.
pub(super) fn parse_filter(object: Json<'_>) -> Result<Option<String>> {
    let names = ["partial_filter_selector", "selector"];
    let filter = match names.map(|name| object.member(name).filter(|filter| filter.0 != b"{}")) {
        [Some(first), Some(second)] if first != second => {
            return Err(make_definition_error("`partial_filter_selector` and `selector` differ; give only one"));
        }
        [Some(filter), _] | [_, Some(filter)] => String::from_utf8_lossy(filter.0).into_owned(),
        [None, None] => return Ok(None),
    };
    Query::parse(format!(r#"{{"selector":{filter}}}"#))?;
    Ok(Some(filter))
}

fn parse_text_fields(fields: Json<'_>, definition: &mut Definition) -> Result<()> {
    let invalid = || {
        let reason = format!(r#"A text index's fields look like [{{"name":"title","type":"string"}}], not: {fields}"#);
        Error::invalid(InvalidKind::TextIndexFields, reason)
    };
    if fields.kind() != Kind::Array && !fields.is_str("all_fields") {
        return Err(invalid());
    }
    let mut types = Vec::new();
    for field in fields.elements() {
        let name = field.member("name").and_then(Json::as_str).filter(|name| !name.is_empty()).ok_or_else(invalid)?;
        let declared_type = field.member("type").filter(|_| field.members().count() == 2).ok_or_else(invalid)?;
        let known_type = ["string", "number", "boolean"].into_iter().find(|known| declared_type.is_str(known));
        types.push(known_type.ok_or_else(invalid)?);
        definition.fields.push((&*name).into());
    }
    if types.iter().any(|field_type| *field_type != "string") {
        definition.properties.insert(FIELD_TYPES_PROPERTY.into(), types.join(","));
    }
    Ok(())
}

/// Parses `default_field`, which is a boolean or an object with `enabled` and `analyzer`.
fn parse_default_field(key: Json<'_>, value: Json<'_>, definition: &mut Definition) -> Result<()> {
    let mut is_enabled = value.kind() == Kind::Object || parse_boolean(key, value)?;
    for (key, value) in value.members() {
        match &*key.as_str().unwrap_or_default() {
            "enabled" => is_enabled = parse_boolean(key, value)?,
            "analyzer" => set_property(definition, "analyzer", parse_analyzer_name(value)?)?,
            _ => return Err(make_unknown_key_error(key)),
        }
    }
    if is_enabled { Ok(()) } else { set_property(definition, "default_field", Json(b"false")) }
}

/// Returns the name of an analyzer that is written as a string or as `{"name":...}`.
pub(super) fn parse_analyzer_name(analyzer: Json<'_>) -> Result<Json<'_>> {
    match analyzer.members().find(|(key, _)| !key.is_str("name")) {
        Some((key, _)) => Err(Error::unsupported(format!("the analyzer option {key}"))),
        None => Ok(analyzer.member("name").unwrap_or(analyzer)),
    }
}

/// Returns the name of a text index's analyzer.
pub(super) fn get_analyzer_name(definition: &Definition) -> &str {
    definition.properties.get("analyzer").map_or("standard", String::as_str)
}

/// In CouchDB, `default_analyzer` applies to conditions on single fields. Here those compare exactly, as CouchDB's
/// default `keyword` does, and `field:word` in `$text` uses the index's only analyzer.
fn check_default_analyzer(analyzer: Json<'_>, definition: &Definition) -> Result<()> {
    let name = parse_analyzer_name(analyzer)?;
    if name.is_str("keyword") || name.is_str(get_analyzer_name(definition)) {
        return Ok(());
    }
    Err(Error::unsupported(format!("`default_analyzer` {name} with another `default_field.analyzer`")))
}

/// Fails if the property has been set to another value under another spelling.
fn set_property(definition: &mut Definition, name: &str, value: Json<'_>) -> Result<()> {
    let value = to_property_value(value);
    match definition.properties.insert(name.into(), value.clone()) {
        Some(other) if other != value => {
            Err(make_definition_error(format!("`{name}` is both {other:?} and {value:?}")))
        }
        _ => Ok(()),
    }
}

fn to_property_value(value: Json<'_>) -> String {
    value.as_str().unwrap_or_else(|| String::from_utf8_lossy(value.0)).into()
}

fn parse_boolean(key: Json<'_>, value: Json<'_>) -> Result<bool> {
    let invalid = || Error::invalid(InvalidKind::Boolean, format!("{key} must be true or false, not: {value}"));
    value.as_bool().ok_or_else(invalid)
}

fn parse_non_empty_string(key: Json<'_>, value: Json<'_>) -> Result<String> {
    match value.as_str() {
        Some(text) if text.is_empty() => {
            Err(Error::invalid(InvalidKind::EmptyString, format!("{key} cannot be empty")))
        }
        Some(text) => Ok(text.into()),
        None => Err(Error::invalid(InvalidKind::String, format!("{key} must be a string, not: {value}"))),
    }
}

pub(super) fn make_definition_error(reason: impl Into<String>) -> Error {
    Error::invalid(InvalidKind::IndexDefinition, reason)
}

fn make_missing_key_error(key: &str) -> Error {
    Error::invalid(InvalidKind::MissingKey, format!("Missing required key: {key}"))
}

fn make_unknown_key_error(key: Json<'_>) -> Error {
    Error::invalid(InvalidKind::UnknownKey, format!("Invalid key {key} for this request."))
}
