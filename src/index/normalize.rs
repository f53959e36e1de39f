//! Looking up index types by name, and converting definitions to their canonical form.

use super::maintainer::IndexMaintainerFactory;
use super::properties::{COMMENT, MAINTENANCE, invalid_definition, is_deferred, parse_property};
use super::types::INDEX_TYPES;
use crate::catalog::{Definition, encode_definition};
use crate::error::{Error, Limit, Result};
use crate::json::{Json, normalize};
use crate::selector::{Predicate, parse_selector};

const MAX_DEFINITION_BYTES: usize = 8000;

/// The description of an index type.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexTypeInfo {
    /// The canonical name, such as `btree`.
    pub name: &'static str,
    /// The names of its properties.
    pub properties: Vec<&'static str>,
}

/// Returns the index type with this name or alias, in any case.
///
/// ```
/// let index_type = mango_layer::find_index_type("IVF_PQ")?;
/// assert!(index_type.name == "vector" && index_type.properties.contains(&"metric"));
/// # Ok::<(), mango_layer::Error>(())
/// ```
pub fn find_index_type(name: &str) -> Result<IndexTypeInfo> {
    let factory = find_factory(name)?;
    let properties = [factory.build_properties(), factory.query_properties(), &[MAINTENANCE, COMMENT]].concat();
    Ok(IndexTypeInfo { name: factory.name(), properties })
}

pub(crate) fn find_factory(name: &str) -> Result<&'static dyn IndexMaintainerFactory> {
    let has_name = |factory: &&dyn IndexMaintainerFactory| {
        let aliases = factory.aliases().iter().map(|(alias, _)| *alias);
        aliases.chain([factory.name()]).any(|known| known.eq_ignore_ascii_case(name))
    };
    INDEX_TYPES.iter().copied().find(has_name).ok_or_else(|| match name.to_uppercase() {
        graph_type if graph_type.starts_with("IVF_HNSW") => Error::unsupported(format!("index type {graph_type}")),
        _ => {
            let known: Vec<_> = INDEX_TYPES.iter().map(|factory| factory.name()).collect();
            invalid_definition(format!("unknown index type {name:?}; the types are {}", known.join(", ")))
        }
    })
}

/// Rewrites `definition` so that equivalent definitions are equal, and validates its type, options and filter.
///
/// ```
/// let mut definition = mango_layer::Definition::new("JSON", ["a"]).filter(r#"{ "b": 1 }"#);
/// mango_layer::normalize_definition(&mut definition)?;
/// assert_eq!(definition, mango_layer::Definition::btree(["a"]).filter(r#"{"b":1}"#));
/// # Ok::<(), mango_layer::Error>(())
/// ```
pub fn normalize_definition(definition: &mut Definition) -> Result<()> {
    let factory = find_factory(&definition.kind)?;
    let alias = factory.aliases().iter().find(|(alias, _)| alias.eq_ignore_ascii_case(&definition.kind));
    if let Some((_, Some((name, implied)))) = alias {
        let given = definition.properties.entry((*name).into()).or_insert_with(|| (*implied).into());
        if given != implied {
            return Err(invalid_definition(format!("{} implies `{name}` {implied}, not {given:?}", definition.kind)));
        }
    }
    let IndexTypeInfo { name: type_name, properties } = find_index_type(factory.name())?;
    definition.kind = type_name.into();
    let size = encode_definition(definition).len();
    if size > MAX_DEFINITION_BYTES {
        return Err(Error::limit_exceeded(Limit::InputBytes, "the index definition", size, MAX_DEFINITION_BYTES));
    }
    if let Some(unknown) = definition.properties.keys().find(|name| !properties.contains(&name.as_str())) {
        let known = properties.join(", ");
        return Err(invalid_definition(format!("a {type_name} index has no property {unknown:?}; it has {known}")));
    }
    parse_property(definition, MAINTENANCE, "immediate or deferred", |mode: &String| {
        mode == "immediate" || mode == "deferred"
    })?;
    if !is_deferred(definition) {
        definition.properties.remove(MAINTENANCE);
    } else if definition.unique {
        return Err(invalid_definition("a deferred index cannot be unique"));
    }
    let has_descending_field = definition.fields.iter().any(|field| field.descending);
    if !factory.is_ordered() && (definition.unique || has_descending_field || !definition.include.is_empty()) {
        return Err(invalid_definition(format!("a {type_name} index cannot be unique, descend or include fields")));
    }
    if let Some(filter) = definition.filter.take() {
        parse_filter(&filter)?;
        let compact = normalize(filter.as_bytes(), &"the index filter")?;
        definition.filter = Some(String::from_utf8_lossy(&compact).into_owned()).filter(|filter| filter != "{}");
    }
    Ok(())
}

pub(super) fn parse_filter(filter: &str) -> Result<Predicate> {
    let predicate = parse_selector(Json(&normalize(filter.as_bytes(), &"the index filter")?))?;
    if predicate.has_search() {
        return Err(invalid_definition("an index filter cannot use $text or $nearest"));
    }
    Ok(predicate)
}

/// Whether two normalized definitions give every document the same entries.
pub(crate) fn have_same_entries(a: &Definition, b: &Definition) -> Result<bool> {
    let query_properties = find_factory(&a.kind)?.query_properties();
    let [a, b] = [a, b].map(|definition| {
        let mut definition = definition.clone();
        definition.properties.retain(|name, _| name != COMMENT && !query_properties.contains(&name.as_str()));
        definition
    });
    Ok(a == b)
}
