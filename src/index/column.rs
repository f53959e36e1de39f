//! One column of an ordered key.

use crate::collation::{Collator, MISSING_TAG, encode_id_key};
use crate::error::{Error, InvalidKind, Result};
use crate::json::{Json, Path};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Column {
    pub(crate) path: Path,
    /// If `path` is an array whose elements are indexed, the path within each element.
    pub(crate) element_path: Option<Path>,
    pub(crate) is_descending: bool,
}

impl Column {
    /// Parses a field of an index definition, such as `items.[].sku`.
    pub(super) fn parse(field: &str, is_descending: bool) -> Result<Self> {
        let Path(segments) = Path::parse(field)?;
        let mut parts = segments.split(|segment| segment == "[]").map(|part| Path(part.to_vec()));
        match (parts.next(), parts.next(), parts.next()) {
            (Some(path), element_path, None) if !path.0.is_empty() => Ok(Self { path, element_path, is_descending }),
            _ => {
                let reason = format!("field {field:?} must contain at most one [], and must not start with it");
                Err(Error::invalid(InvalidKind::IndexDefinition, reason))
            }
        }
    }

    /// Appends the sort key of `value`, or that of a missing field.
    pub(crate) fn write_sort_key(&self, value: Option<Json<'_>>, collator: &Collator, output: &mut Vec<u8>) {
        match value {
            None => output.push(MISSING_TAG),
            Some(id) if self.path.is_id() => output.extend(encode_id_key(&id.as_str().unwrap_or_default())),
            Some(value) => collator.write_sort_key(value, output),
        }
    }
}
