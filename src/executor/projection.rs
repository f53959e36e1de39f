//! Produces the JSON text of a result.

use super::context::StepContext;
use super::row::{Origin, Payload, Row};
use crate::error::Result;
use crate::index::StoredFields;
use crate::json::{Fields, Json, Lookup};

/// Appends the result of `row` to `buffer`, unless the row's payload is that result as it is. Returns whether it did.
pub(super) fn write_projection(step: &StepContext<'_>, row: &Row, buffer: &mut Vec<u8>) -> Result<bool> {
    let plan = &**step.plan;
    if let Payload::Document(json) = &row.payload {
        step.cx.validate_document(&row.id, json)?;
    }
    let Some(projection) = &plan.query.body.projection else { return Ok(false) };
    let Some(document) = row.view(plan) else { return Ok(false) };
    let paths = projection.paths();
    if plan.searches.is_empty() {
        let (stored, stored_positions) = match (&row.payload, &row.origin) {
            (Payload::Entry(value), Origin::Scan { path, .. }) => {
                (StoredFields::new(&[], value), &plan.tree.usages[*path].projected_positions[..])
            }
            _ => (None, &[][..]),
        };
        let find_value = |index: usize| match (stored, stored_positions.get(index)) {
            (Some(stored), Some(Some(position))) => stored.get(*position),
            _ => document.field(&paths[index]),
        };
        projection.write(find_value, buffer);
        return Ok(true);
    }
    // A search adds a computed field, such as `_score` or `_distance`.
    let requested = plan.searches.iter().filter(|search| paths.iter().any(|path| path.is_field(search.field())));
    let computed: Vec<_> = requested
        .map(|search| {
            (
                search.field(),
                serde_json::Value::from(search.compute_value(&document, &step.shared.statistics)).to_string(),
            )
        })
        .collect();
    let find_value = |index: usize| match computed.iter().find(|(name, _)| paths[index].is_field(name)) {
        Some((_, value)) => Lookup::Found(Json(value.as_bytes())),
        None => document.field(&paths[index]),
    };
    projection.write(find_value, buffer);
    Ok(true)
}
