//! Decoding request paths as CouchDB does.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::error::{HttpError, HttpResult};

pub(super) const DESIGN_PREFIX: &str = "_design/";
pub(super) const LOCAL_PREFIX: &str = "_local/";

/// Decodes percent escapes, and `+` as a space.
pub(super) fn decode_segment(segment: &str) -> HttpResult<Cow<'_, str>> {
    let decoded = match segment.contains('+') {
        true => percent_decode_str(&segment.replace('+', " ")).decode_utf8().map(|text| text.into_owned().into()),
        false => percent_decode_str(segment).decode_utf8(),
    };
    decoded.map_err(|_| HttpError::bad_request(format!("The path segment {segment:?} does not decode to UTF-8.")))
}

/// Returns the decoded, non-empty segments of `path`. The id of a design or local document is one segment, whether or
/// not its slash is escaped.
pub(super) fn split_path(path: &str) -> HttpResult<Vec<Cow<'_, str>>> {
    let mut segments: Vec<_> =
        path.split('/').filter(|segment| !segment.is_empty()).map(decode_segment).collect::<HttpResult<_>>()?;
    let id_index = if segments.get(1).is_some_and(|segment| segment == "_index") { 2 } else { 1 };
    if let Some([prefix, name]) = segments.get(id_index..id_index + 2)
        && matches!(&**prefix, "_design" | "_local")
        && !segments[0].starts_with('_')
    {
        segments[id_index] = format!("{prefix}/{name}").into();
        segments.remove(id_index + 1);
    }
    Ok(segments)
}
