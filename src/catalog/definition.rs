//! What a user specifies about an index: its name and its definition.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Error, InvalidKind, Result};
use crate::json::{Json, Kind};

/// A field and a direction, in an index or in a sort.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortField {
    /// A dotted path. In an index, the segment `[]` stands for each element of an array.
    pub field: String,
    /// Whether large values come first.
    pub descending: bool,
}

impl SortField {
    /// Returns `field` in descending order.
    pub fn descending(field: impl Into<String>) -> Self {
        Self { field: field.into(), descending: true }
    }

    /// Parses Mango's list syntax, such as `["a", {"b": "desc"}]`.
    pub fn parse_list(list: Json<'_>) -> Result<Vec<Self>> {
        if list.kind() != Kind::Array {
            return Err(Error::invalid(InvalidKind::Sort, format!("Sort must be an array of sort specs, not: {list}")));
        }
        let parse_item = |item: Json<'_>| {
            let mut members = item.members();
            let (name, descending) = match (members.next(), members.next()) {
                (None, _) => (item, false),
                (Some((name, direction)), None) if direction.is_str("asc") => (name, false),
                (Some((name, direction)), None) if direction.is_str("desc") => (name, true),
                _ => return None,
            };
            Some(Self { field: name.as_str().filter(|name| !name.is_empty())?.into(), descending })
        };
        let invalid = |item| Error::invalid(InvalidKind::SortField, format!("Invalid sort field: {item}"));
        list.elements().map(|item| parse_item(item).ok_or_else(|| invalid(item))).collect()
    }

    /// Returns `"asc"` or `"desc"`.
    pub fn direction(&self) -> &'static str {
        if self.descending { "desc" } else { "asc" }
    }
}

impl From<&str> for SortField {
    fn from(field: &str) -> Self {
        Self { field: field.into(), descending: false }
    }
}

impl fmt::Display for SortField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.field, if self.descending { ":desc" } else { "" })
    }
}

/// The type, fields and properties of an index.
///
/// ```
/// use mango_layer::{Definition, SortField};
///
/// let by_size = Definition::btree(["country".into(), SortField::descending("population")]).include(["name"]);
/// let open_orders = Definition::btree(["number"]).unique().filter(r#"{"status":"open"}"#);
/// let words = Definition::new("text", ["title", "body"]).property("analyzer", "english");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Definition {
    /// The index type: `btree`, `bitmap`, `text` or `vector`. It is the same in all versions of an index.
    #[serde(rename = "type")]
    pub kind: String,
    /// The key fields.
    pub fields: Vec<SortField>,
    /// Additional fields that each entry stores, so that a query need not fetch the document.
    pub include: Vec<String>,
    /// Whether two documents must differ in their key fields.
    pub unique: bool,
    /// A selector as JSON text. Only the documents that match it are indexed.
    pub filter: Option<String>,
    /// Settings that the index type declares and validates.
    pub properties: BTreeMap<String, String>,
}

impl Definition {
    /// Defines an index of type `kind` on `fields`.
    pub fn new(kind: &str, fields: impl IntoIterator<Item: Into<SortField>>) -> Self {
        Self {
            kind: kind.into(),
            fields: fields.into_iter().map(Into::into).collect(),
            include: Vec::new(),
            unique: false,
            filter: None,
            properties: BTreeMap::new(),
        }
    }

    /// Defines an ordered index on `fields`.
    pub fn btree(fields: impl IntoIterator<Item: Into<SortField>>) -> Self {
        Self::new("btree", fields)
    }

    /// Rejects a write that would give two documents equal key fields.
    #[must_use]
    pub fn unique(self) -> Self {
        Self { unique: true, ..self }
    }

    /// Also stores `fields` in each entry.
    #[must_use]
    pub fn include(self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { include: fields.into_iter().map(Into::into).collect(), ..self }
    }

    /// Indexes only the documents that match `selector`.
    #[must_use]
    pub fn filter(self, selector: impl ToString) -> Self {
        Self { filter: Some(selector.to_string()), ..self }
    }

    /// Sets a property.
    #[must_use]
    pub fn property(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.properties.insert(name.into(), value.to_string());
        self
    }
}

/// The name of an index: `name`, or `namespace/name` where one name occurs in several namespaces.
///
/// A lookup prefers an exact match, and otherwise ignores the case of `name`. The HTTP API shows a namespace as a
/// design document. An index that is created without a namespace gets one that equals its name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IndexName {
    /// The namespace, which is the design document's id without `_design/`.
    pub design: Option<String>,
    /// The name within the namespace.
    pub name: String,
}

impl IndexName {
    /// Returns the namespace.
    pub fn design(&self) -> &str {
        self.design.as_deref().unwrap_or(&self.name)
    }

    /// Whether this name, as a user gave it, is exactly that of the index `stored`.
    pub(crate) fn matches_exactly(&self, stored: &Self) -> bool {
        self.name == stored.name && self.matches_namespace(stored)
    }

    /// Whether this name, as a user gave it, is that of the index `stored` if case is ignored.
    pub(crate) fn matches_ignoring_case(&self, stored: &Self) -> bool {
        self.matches_namespace(stored) && self.name.to_lowercase() == stored.name.to_lowercase()
    }

    fn matches_namespace(&self, stored: &Self) -> bool {
        self.design.as_deref().is_none_or(|design| design == stored.design())
    }
}

impl From<&str> for IndexName {
    fn from(text: &str) -> Self {
        match text.strip_prefix("_design/").unwrap_or(text).split_once('/') {
            Some((design, name)) => Self { design: Some(design.into()), name: name.into() },
            None => Self { design: None, name: text.into() },
        }
    }
}

impl From<&IndexName> for IndexName {
    fn from(name: &IndexName) -> Self {
        name.clone()
    }
}

impl fmt::Display for IndexName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.design() != self.name {
            write!(f, "{}/", self.design())?;
        }
        f.write_str(&self.name)
    }
}
