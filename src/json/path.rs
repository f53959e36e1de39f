//! Field paths such as `location.lat`, and their lookup.

use std::fmt;

use super::normalize::MAX_DEPTH;
use super::value::{Json, Kind};
use crate::error::{Error, InvalidKind, Limit, Result};

/// The segments from a value to one inside it. A segment that addresses an array is an index.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path(pub(crate) Vec<String>);

/// The result of following a [`Path`].
#[derive(Debug, Clone, Copy)]
pub enum Lookup<'a> {
    /// The path leads to this value.
    Found(Json<'a>),
    /// An object on the path lacks the member. Only this satisfies `$exists: false`.
    Missing,
    /// The path leads through a scalar, or outside an array.
    Unreachable,
}

impl<'a> Lookup<'a> {
    /// Returns the value, if there is one.
    pub fn found(self) -> Option<Json<'a>> {
        match self {
            Self::Found(value) => Some(value),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn descend(self, segments: &[String]) -> Self {
        segments.iter().fold(self, |parent, segment| match parent {
            Self::Found(value) if value.kind() == Kind::Object => {
                value.member(segment).map_or(Self::Missing, Self::Found)
            }
            Self::Found(value) => segment
                .parse::<isize>()
                .ok()
                .and_then(|index| value.elements().nth(index.try_into().ok()?))
                .map_or(Self::Unreachable, Self::Found),
            absent => absent,
        })
    }
}

impl Path {
    pub(crate) const MAX_BYTES: usize = 1000;

    /// Parses segments that are separated by dots. A backslash escapes a dot.
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > Self::MAX_BYTES {
            return Err(Error::limit_exceeded(Limit::InputBytes, "a field name", None, Self::MAX_BYTES));
        }
        let mut segments = Vec::new();
        let (mut segment, mut is_escaped) = (String::with_capacity(text.len().min(32)), false);
        for character in text.chars() {
            match character {
                '.' if !is_escaped => segments.push(std::mem::take(&mut segment)),
                '\\' => {}
                _ => segment.push(character),
            }
            is_escaped = character == '\\';
        }
        segments.push(segment);
        if segments.iter().any(String::is_empty) {
            return Err(Error::invalid(
                InvalidKind::FieldPath,
                format!("Invalid field name: {text:?} has an empty part"),
            ));
        }
        if segments.len() > MAX_DEPTH {
            return Err(Error::limit_exceeded(Limit::NestingDepth, "the nesting of a field name", None, MAX_DEPTH));
        }
        Ok(Self(segments))
    }

    pub(crate) fn id() -> Self {
        Self(vec!["_id".into()])
    }

    /// Whether it is the top-level field `name`.
    pub(crate) fn is_field(&self, name: &str) -> bool {
        matches!(&self.0[..], [only] if only == name)
    }

    /// Ids compare as bytes rather than by the collator.
    pub(crate) fn is_id(&self) -> bool {
        self.is_field("_id")
    }

    pub(crate) fn starts_with_id(&self) -> bool {
        self.0.first().is_some_and(|first| first == "_id")
    }

    /// Returns the segments after `prefix`, if this path starts with it.
    pub(crate) fn strip_prefix(&self, prefix: &Self) -> Option<&[String]> {
        self.0.strip_prefix(&prefix.0[..])
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped: Vec<_> = self.0.iter().map(|segment| segment.replace('.', "\\.")).collect();
        f.write_str(&escaped.join("."))
    }
}

/// A source of field values: a document, a value inside one, or an index entry that stores some of them.
pub trait Fields {
    /// Returns the value at `path`.
    fn field(&self, path: &Path) -> Lookup<'_>;
}

impl Fields for Json<'_> {
    #[inline]
    fn field(&self, path: &Path) -> Lookup<'_> {
        Lookup::Found(*self).descend(&path.0)
    }
}
