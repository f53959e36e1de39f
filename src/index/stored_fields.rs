//! The field values that an entry stores. A covered query reads these, because sort keys cannot be decoded.
//!
//! They are JSON texts separated by zero bytes. An empty text is a missing field.

use crate::json::{Fields, Json, Lookup, Path};

/// Stands for a path that leads through a scalar.
const UNREACHABLE: &[u8] = b"!";
/// Stands for all values if they exceed [`MAX_STORED_BYTES`].
const OVERSIZED: &[u8] = b"?";
const MAX_STORED_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct StoredFields<'a> {
    paths: &'a [Path],
    values: &'a [u8],
}

impl<'a> StoredFields<'a> {
    pub(super) fn encode<'b>(values: impl Iterator<Item = Lookup<'b>>) -> Vec<u8> {
        let mut encoded = Vec::with_capacity(48);
        for value in values {
            let text = match value {
                Lookup::Found(value) => value.0,
                Lookup::Missing => b"",
                Lookup::Unreachable => UNREACHABLE,
            };
            if encoded.len() + text.len() > MAX_STORED_BYTES {
                return OVERSIZED.to_vec();
            }
            encoded.extend_from_slice(text);
            encoded.push(0);
        }
        encoded.pop();
        encoded
    }

    /// Returns `None` if the values were too large to store.
    pub(crate) fn new(paths: &'a [Path], values: &'a [u8]) -> Option<Self> {
        (values != OVERSIZED).then_some(Self { paths, values })
    }

    /// Whether an entry that stores `paths` determines the value at `path`.
    pub(crate) fn covers(paths: &[Path], path: &Path) -> bool {
        path.starts_with_id() || paths.iter().any(|stored| path.strip_prefix(stored).is_some())
    }

    /// Returns the value of `paths[position]`.
    #[inline]
    pub(crate) fn get(&self, position: usize) -> Lookup<'a> {
        match self.values.split(|&byte| byte == 0).nth(position) {
            None | Some(b"") => Lookup::Missing,
            Some(UNREACHABLE) => Lookup::Unreachable,
            Some(text) => Lookup::Found(Json(text)),
        }
    }
}

impl Fields for StoredFields<'_> {
    fn field(&self, path: &Path) -> Lookup<'_> {
        let mut stored = self.paths.iter().enumerate();
        let found = stored.find_map(|(position, stored)| Some((position, path.strip_prefix(stored)?)));
        found.map_or(Lookup::Missing, |(position, rest)| self.get(position).descend(rest))
    }
}
