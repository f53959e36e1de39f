//! Validates JSON from outside, and rewrites it so that every reader finds the same values in it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;

use serde::de::IgnoredAny;

use super::skip::string_len;
use super::value::{Json, Kind};
use crate::error::{Error, InvalidKind, Limit, Result};

/// The maximum nesting depth of arrays and objects. It bounds every recursion over JSON.
pub(crate) const MAX_DEPTH: usize = 100;

/// Validates `text`, and removes its white space and all but the last value of a repeated name, as CouchDB does. The
/// order of members and the spelling of values are preserved. `subject` names the text in errors.
pub fn normalize<'a>(text: &'a [u8], subject: &dyn Display) -> Result<Cow<'a, [u8]>> {
    let Irregularities { has_white_space, may_repeat_names } = validate(text, subject)?;
    Ok(if has_white_space || may_repeat_names { rewrite(text).into() } else { text.trim_ascii().into() })
}

/// Like [`normalize`], for text that must be an object.
pub fn normalize_object<'a>(text: &'a [u8], subject: &dyn Display) -> Result<Cow<'a, [u8]>> {
    require_object(normalize(text, subject)?, subject)
}

/// Like [`normalize_object`], but returns `text` unchanged unless a name may be repeated in it.
pub(crate) fn remove_repeated_names<'a>(text: &'a [u8], subject: &dyn Display) -> Result<Cow<'a, [u8]>> {
    let text = if validate(text, subject)?.may_repeat_names && has_repeated_names(Json(text.trim_ascii())) {
        rewrite(text).into()
    } else {
        text.into()
    };
    require_object(text, subject)
}

/// A necessary condition for a JSON object, in constant time.
#[inline]
pub(crate) fn has_object_delimiters(text: &[u8]) -> bool {
    matches!(text.trim_ascii(), [b'{', .., b'}'])
}

/// Returns why `text` is not an object without repeated names.
pub(crate) fn validate_stored_object(text: &[u8]) -> Result<(), String> {
    match remove_repeated_names(text, &"it").map_err(|error| error.to_string())? {
        Cow::Borrowed(_) => Ok(()),
        Cow::Owned(_) => Err("an object in it has a repeated name".into()),
    }
}

fn require_object<'a>(text: Cow<'a, [u8]>, subject: &dyn Display) -> Result<Cow<'a, [u8]>> {
    if Json(text.trim_ascii()).kind() != Kind::Object {
        return Err(Error::invalid(InvalidKind::Json, format!("{subject} must be a JSON object")));
    }
    Ok(text)
}

#[derive(Default)]
struct Irregularities {
    has_white_space: bool,
    /// A name is repeated, or has an escape sequence and so may equal another.
    may_repeat_names: bool,
}

fn validate(text: &[u8], subject: &dyn Display) -> Result<Irregularities> {
    let invalid = |cause: &dyn Display| Error::invalid(InvalidKind::Json, format!("{subject} is not JSON: {cause}"));
    let utf8 = std::str::from_utf8(text).map_err(|cause| invalid(&cause))?;
    serde_json::from_str::<IgnoredAny>(utf8).map_err(|cause| invalid(&cause))?;

    let (text, mut found) = (text.trim_ascii(), Irregularities::default());
    let (mut names, mut first_name_by_depth) = (Vec::with_capacity(16), [0; MAX_DEPTH]);
    let (mut offset, mut depth, mut last_string) = (0, 0, &text[..0]);
    let has_escapes = memchr::memchr(b'\\', text).is_some();
    while let Some(&byte) = text.get(offset) {
        match byte {
            b'"' => {
                last_string = &text[offset..offset + string_len(&text[offset..])];
                offset += last_string.len() - 1;
                if has_escapes && last_string.contains(&b'\\') && Json(last_string).as_str().is_none() {
                    return Err(invalid(&"a \\u escape is half of a surrogate pair"));
                }
            }
            b':' => {
                found.may_repeat_names |= has_escapes && last_string.contains(&b'\\');
                names.push(last_string);
            }
            b'{' | b'[' if depth == MAX_DEPTH => {
                return Err(Error::limit_exceeded(
                    Limit::NestingDepth,
                    format!("the nesting of {subject}"),
                    None,
                    MAX_DEPTH,
                ));
            }
            b'{' | b'[' => {
                first_name_by_depth[depth] = names.len();
                depth += 1;
            }
            b']' => depth -= 1,
            b'}' => {
                depth -= 1;
                let own_names = &mut names[first_name_by_depth[depth]..];
                own_names.sort_unstable_by_key(|name| (name.len(), *name));
                found.may_repeat_names |= own_names.array_windows().any(|[a, b]| a == b);
                names.truncate(first_name_by_depth[depth]);
            }
            ..=b' ' => found.has_white_space = true,
            _ => {}
        }
        offset += 1;
    }
    Ok(found)
}

fn has_repeated_names(value: Json<'_>) -> bool {
    let members = list_distinct_members(value);
    members.len() < value.members().count()
        || members.into_iter().map(|(_, child)| child).chain(value.elements()).any(has_repeated_names)
}

/// Each name keeps its first position and its last value.
fn list_distinct_members(object: Json<'_>) -> Vec<(Json<'_>, Json<'_>)> {
    let (mut members, mut index_by_name) = (Vec::new(), HashMap::new());
    for (name, value) in object.members() {
        let index = *index_by_name.entry(name.as_str()).or_insert(members.len());
        match members.get_mut(index) {
            Some((_, earlier)) => *earlier = value,
            None => members.push((name, value)),
        }
    }
    members
}

fn rewrite(text: &[u8]) -> Vec<u8> {
    let mut output = Vec::with_capacity(text.len());
    write_compact(Json(text.trim_ascii()), &mut output);
    output
}

fn write_compact(value: Json<'_>, output: &mut Vec<u8>) {
    let closing = match value.kind() {
        Kind::Array => b']',
        Kind::Object => b'}',
        _ => return output.extend_from_slice(value.0),
    };
    output.push(value.0[0]);
    let members = list_distinct_members(value).into_iter().map(|(name, child)| (Some(name), child));
    for (index, (name, child)) in members.chain(value.elements().map(|element| (None, element))).enumerate() {
        output.extend((index > 0).then_some(b','));
        if let Some(name) = name {
            output.extend_from_slice(name.0);
            output.push(b':');
        }
        write_compact(child, output);
    }
    output.push(closing);
}
