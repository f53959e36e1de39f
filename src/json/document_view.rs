//! A document as selectors and indexes see it.

use std::sync::OnceLock;

use super::path::{Fields, Lookup, Path};
use super::value::{Json, quote};

/// The fields of `Body`, except that `_id` is the id under which the document is stored.
pub(crate) struct DocumentView<'a, Body = Json<'a>> {
    pub(crate) id: &'a str,
    body: Body,
    quoted_id: OnceLock<Vec<u8>>,
}

impl<'a, Body> DocumentView<'a, Body> {
    pub(crate) fn new(id: &'a str, body: Body) -> Self {
        Self { id, body, quoted_id: OnceLock::new() }
    }
}

impl<'a> DocumentView<'a> {
    pub(crate) fn from_json(id: &'a str, json: &'a [u8]) -> Self {
        Self::new(id, Json(json.trim_ascii()))
    }
}

impl<Body: Fields> Fields for DocumentView<'_, Body> {
    #[inline]
    fn field(&self, path: &Path) -> Lookup<'_> {
        if !path.starts_with_id() {
            return self.body.field(path);
        }
        let quoted_id = self.quoted_id.get_or_init(|| {
            let mut quoted = Vec::with_capacity(self.id.len() + 2);
            quote(self.id, &mut quoted);
            quoted
        });
        Lookup::Found(Json(quoted_id)).descend(&path.0[1..])
    }
}
