//! Navigates JSON text without parsing it. Invalid text gives unspecified values, but never a panic.

use std::borrow::Cow;
use std::fmt;

use memchr::memchr;

use super::skip::{BLOCK_BYTES, container_len, find_string, string_len};

/// The types of JSON, in CouchDB's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the variants are JSON's own types")]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "null" => Self::Null,
            "boolean" => Self::Boolean,
            "number" => Self::Number,
            "string" => Self::String,
            "array" => Self::Array,
            "object" => Self::Object,
            _ => return None,
        })
    }
}

/// The text of one valid JSON value, without surrounding white space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Json<'a>(pub &'a [u8]);

impl<'a> Json<'a> {
    /// Returns the type of the value.
    #[inline]
    pub fn kind(self) -> Kind {
        match self.0.first() {
            Some(b'"') => Kind::String,
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'-' | b'0'..=b'9') => Kind::Number,
            _ => Kind::Null,
        }
    }

    /// Returns the value if it is a boolean.
    pub fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Boolean).then(|| self.0 == b"true")
    }

    /// Whether it is a number without a fraction or an exponent.
    pub fn is_integer(self) -> bool {
        self.kind() == Kind::Number && !self.0.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E'))
    }

    /// Returns the value if it is a number whose text parses as `T`.
    pub fn as_number<T: std::str::FromStr>(self) -> Option<T> {
        std::str::from_utf8((self.kind() == Kind::Number).then_some(self.0)?).ok()?.parse().ok()
    }

    /// Returns the decoded value if it is a string.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let [b'"', inner @ .., b'"'] = self.0 else { return None };
        match memchr(b'\\', inner) {
            None => std::str::from_utf8(inner).ok().map(Cow::Borrowed),
            Some(_) => serde_json::from_slice(self.0).ok().map(Cow::Owned),
        }
    }

    /// Whether this is a string with exactly this text.
    #[inline]
    pub fn is_str(self, text: &str) -> bool {
        let [b'"', inner @ .., b'"'] = self.0 else { return false };
        if inner.first().is_some_and(|first| Some(first) != text.as_bytes().first() && *first != b'\\') {
            return false;
        }
        // An escape sequence is always longer than the character that it encodes.
        if inner.len() <= text.len() {
            inner == text.as_bytes() && !inner.contains(&b'\\')
        } else {
            inner.contains(&b'\\') && self.as_str().is_some_and(|decoded| decoded == text)
        }
    }

    /// Returns the elements of an array; none for any other value.
    pub fn elements(self) -> impl Iterator<Item = Json<'a>> + Clone {
        Children(self.0.strip_prefix(b"[").unwrap_or_default())
    }

    /// Returns the names and values of an object; none for any other value.
    pub fn members(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> + Clone {
        let mut children = Children(self.0.strip_prefix(b"{").unwrap_or_default());
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// Returns the value of the first member of an object with this name.
    pub fn member(self, name: &str) -> Option<Json<'a>> {
        if self.0.len() < BLOCK_BYTES || self.kind() != Kind::Object {
            return self.members().find(|(key, _)| key.is_str(name)).map(|(_, value)| value);
        }
        find_string(self.0, name.bytes().next().unwrap_or(b'"'), |offset| {
            let (string, rest) = self.0[offset..].split_at(string_len(&self.0[offset..]));
            Children(rest.trim_ascii_start().strip_prefix(b":").filter(|_| Json(string).is_str(name))?).next()
        })
    }

    /// Parses it into a tree, which is slow.
    pub(crate) fn to_value(self) -> serde_json::Value {
        serde_json::from_slice(self.0).unwrap_or_default()
    }
}

/// Truncated, for error messages.
impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_BYTES: usize = 200;
        let prefix = String::from_utf8_lossy(&self.0[..self.0.len().min(MAX_BYTES)]);
        write!(f, "{prefix}{}", if self.0.len() > MAX_BYTES { "…" } else { "" })
    }
}

/// Appends `text` as a JSON string.
pub fn quote(text: &str, output: &mut Vec<u8>) {
    // Writing a string to a vector cannot fail.
    let _ = serde_json::to_writer(output, text);
}

/// The values up to the end of an array or object, whether separated by commas or by colons.
#[derive(Clone)]
struct Children<'a>(&'a [u8]);

impl<'a> Iterator for Children<'a> {
    type Item = Json<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Json<'a>> {
        let text = &self.0[self.0.iter().position(|&byte| byte > b' ' && byte != b',' && byte != b':')?..];
        let length = match text[0] {
            b']' | b'}' => return None,
            b'"' => string_len(text),
            b'[' | b'{' => container_len(text),
            _ => text.iter().position(|&byte| byte <= b' ' || matches!(byte, b',' | b']' | b'}')).unwrap_or(text.len()),
        };
        let (value, rest) = text.split_at(length);
        self.0 = rest;
        Some(Json(value))
    }
}
