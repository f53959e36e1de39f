//! Parsing the properties of an index definition.

use std::str::FromStr;

use crate::catalog::Definition;
use crate::error::{Error, InvalidKind, Result};

/// The properties that every index type has.
pub(super) const MAINTENANCE: &str = "maintenance";
pub(super) const COMMENT: &str = "comment";

pub(super) fn invalid_definition(reason: impl Into<String>) -> Error {
    Error::invalid(InvalidKind::IndexDefinition, reason)
}

/// Parses the property `name`, if it is set. `expected` describes the values that parse and satisfy `is_valid`.
pub(super) fn parse_property<T: FromStr>(
    definition: &Definition,
    name: &str,
    expected: &str,
    is_valid: impl Fn(&T) -> bool,
) -> Result<Option<T>> {
    let invalid = |text: &String| invalid_definition(format!("property `{name}` must be {expected}, not {text:?}"));
    let parse = |text: &String| text.parse().ok().filter(&is_valid).ok_or_else(|| invalid(text));
    definition.properties.get(name).map(parse).transpose()
}

pub(super) fn is_deferred(definition: &Definition) -> bool {
    definition.properties.get(MAINTENANCE).is_some_and(|mode| mode == "deferred")
}
