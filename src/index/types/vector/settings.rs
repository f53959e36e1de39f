//! The parsed definition of a vector index.

use super::codec::Quantizer;
use super::math::Metric;
use crate::catalog::Definition;
use crate::error::Result;
use crate::index::column::Column;
use crate::index::properties::{invalid_definition, parse_property};
use crate::json::{DocumentView, Fields, Kind, Path};
use crate::selector::parse_vector;

pub(super) const TYPE_NAME: &str = "vector";
const MAX_DIMENSION: usize = 4096;

/// Returns the largest number of cells whose centroids fit in one transaction.
pub(super) fn compute_max_cells(dimension: usize) -> usize {
    (1_200_000 / dimension).min(4096)
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) path: Path,
    pub(super) dimension: usize,
    pub(super) metric: Metric,
    pub(super) quantizer: Quantizer,
    pub(super) nlist: Option<usize>,
    pub(super) subvector_count: usize,
    pub(super) nprobe: Option<usize>,
}

impl Settings {
    pub(super) fn parse(definition: &Definition) -> Result<Self> {
        let column = match &definition.fields[..] {
            [key] => Some(Column::parse(&key.field, false)?).filter(|column| column.element_path.is_none()),
            _ => None,
        };
        let path = column.ok_or_else(|| invalid_definition("a vector index has one field, without []"))?.path;
        let parse_count =
            |name, max: usize| parse_property(definition, name, &format!("1 to {max}"), |n| (1..=max).contains(n));
        let dimension = parse_count("dimension", MAX_DIMENSION)?.ok_or_else(|| {
            invalid_definition(format!(
                "cannot infer `dimension`: none of the first documents has a numeric array at \"{path}\"; \
                 set the property `dimension` (1 to {MAX_DIMENSION})"
            ))
        })?;
        Ok(Self {
            path,
            dimension,
            metric: parse_property(definition, "metric", Metric::NAMES, |_| true)?.unwrap_or_default(),
            quantizer: parse_property(definition, "quantizer", "flat, sq or pq", |_| true)?.unwrap_or_default(),
            nlist: parse_count("nlist", compute_max_cells(dimension))?,
            subvector_count: parse_count("subvectors", dimension)?.unwrap_or(dimension.div_ceil(4)),
            nprobe: parse_count("nprobe", u16::MAX.into())?,
        })
    }

    /// Returns the document's vector, normalized for the metric. A missing or null field has none.
    pub(super) fn extract_vector(&self, document: &DocumentView<'_>) -> Result<Option<Vec<f32>>, String> {
        let Self { path, dimension, metric, .. } = self;
        let Some(value) = document.field(path).found().filter(|value| value.kind() != Kind::Null) else {
            return Ok(None);
        };
        let vector =
            parse_vector(value).ok_or_else(|| format!("{path} must be an array of numbers that fit 32 bits"))?;
        if vector.len() != *dimension {
            return Err(format!("{path} has {} numbers, and the index needs {dimension}", vector.len()));
        }
        Ok(Some(metric.normalize(vector)))
    }
}
