//! Converts the typed values of MongoDB's Extended JSON (canonical, relaxed and legacy) to plain JSON.

use base64::Engine;
use jiff::civil::{DateTime, date};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::json::{Json, Kind};

/// Bounds the recursion. The store rejects a document that is nested this deeply.
const MAX_DEPTH: usize = 128;

/// Returns `document` with each typed value replaced by its plain form, or `None` if it has no convertible value.
/// The other values keep their spelling.
pub(super) fn convert_document(document: Json<'_>) -> Option<Vec<u8>> {
    let mut replacements = Vec::new();
    document.members().for_each(|(_, value)| collect_replacements(value, 1, &mut replacements));
    (!replacements.is_empty()).then(|| replace_values(document, &replacements))
}

/// Returns `document` with each value, which must be a slice of it, replaced. `replacements` must be in text order.
pub(super) fn replace_values(document: Json<'_>, replacements: &[(Json<'_>, String)]) -> Vec<u8> {
    let (mut output, mut copied_length) = (Vec::with_capacity(document.0.len()), 0);
    for (value, replacement) in replacements {
        let offset = value.0.as_ptr().addr() - document.0.as_ptr().addr();
        output.extend_from_slice(&document.0[copied_length..offset]);
        output.extend_from_slice(replacement.as_bytes());
        copied_length = offset + value.0.len();
    }
    output.extend_from_slice(&document.0[copied_length..]);
    output
}

fn collect_replacements<'a>(value: Json<'a>, depth: usize, replacements: &mut Vec<(Json<'a>, String)>) {
    if let Some(plain) = convert_value(value) {
        replacements.push((value, plain));
    } else if depth < MAX_DEPTH {
        for child in value.elements().chain(value.members().map(|(_, child)| child)) {
            collect_replacements(child, depth + 1, replacements);
        }
    }
}

/// Returns the plain JSON text of a typed value, or `None` if `value` is not one or has no plain form.
fn convert_value(value: Json<'_>) -> Option<String> {
    let mut members = value.members();
    let (name, operand) = members.next().filter(|(name, _)| name.0.starts_with(b"\"$") && members.next().is_none())?;
    match &*name.as_str()? {
        "$oid" | "$uuid" | "$symbol" => Some(serde_json::Value::from(operand.as_str()?).to_string()),
        "$numberInt" | "$numberLong" | "$numberDouble" | "$numberDecimal" => {
            let text = operand.as_str()?;
            let is_number = Json(text.as_bytes()).kind() == Kind::Number
                && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            is_number.then(|| text.into_owned())
        }
        // A fixed width makes the strings sort in time order, which a negative year would not.
        "$date" => parse_date(operand).filter(|time| time.year() >= 0).map(|time| format!("\"{time:.3}Z\"")),
        "$binary" if operand.member("subType")?.as_str()?.parse() == Ok(4_u8) => {
            let bytes = base64::engine::general_purpose::STANDARD.decode(&*operand.member("base64")?.as_str()?).ok()?;
            Some(format!("\"{}\"", uuid::Uuid::from_slice(&bytes).ok()?))
        }
        _ => None,
    }
}

/// Returns the time in UTC. `Timestamp` cannot represent the common sentinel 9999-12-31, but `DateTime` can.
fn parse_date(operand: Json<'_>) -> Option<DateTime> {
    if let Some(text) = operand.as_str() {
        return match text.strip_suffix('Z') {
            Some(utc) => utc.parse().ok(),
            None => Some(Offset::UTC.to_datetime(text.parse::<Timestamp>().ok()?)),
        };
    }
    let milliseconds = operand.as_number().or_else(|| operand.member("$numberLong")?.as_str()?.parse().ok())?;
    date(1970, 1, 1).at(0, 0, 0, 0).checked_add(SignedDuration::from_millis(milliseconds)).ok()
}
