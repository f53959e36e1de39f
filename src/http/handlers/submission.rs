//! CouchDB's rule that top-level members starting with an underscore are reserved.
//!
//! The library and `mango import` can store such members, so a write may keep those that the stored document has.

use std::collections::HashSet;

use crate::http::error::HttpResult;
use crate::json::Json;
use crate::{Collection, DocumentWrite, Error, InvalidKind};

/// The reserved members that CouchDB defines.
#[rustfmt::skip]
const KNOWN_MEMBERS: [&str; 9] = [
    "_id", "_rev", "_deleted", "_attachments", "_conflicts", "_deleted_conflicts", "_local_seq", "_revs_info",
    "_revisions",
];

/// A document from a request body.
pub(super) struct Submission {
    write: DocumentWrite,
    /// A JSON array of the document's reserved names that CouchDB does not define; empty if there are none.
    unknown_names: Vec<u8>,
}

impl Submission {
    /// `id` takes precedence over the document's `_id`.
    pub(super) fn parse(document: Json<'_>, id: Option<&str>) -> HttpResult<Self> {
        let (write, mut unknown_names) = (DocumentWrite::from_validated_json(document, id)?, Vec::new());
        // This search spares most documents a second pass over their members.
        let may_have_unknown_name = memchr::memchr_iter(b'_', document.0).any(|index| {
            let (before, name) = document.0.split_at(index);
            before.ends_with(b"\"") && !name.starts_with(b"_id\"") && !name.starts_with(b"_rev\"")
        });
        for (name, _) in may_have_unknown_name.then(|| document.members()).into_iter().flatten() {
            if name.0.starts_with(b"\"_") && !KNOWN_MEMBERS.iter().any(|known| name.is_str(known)) {
                unknown_names.push(if unknown_names.is_empty() { b'[' } else { b',' });
                unknown_names.extend_from_slice(name.0);
            }
        }
        unknown_names.extend((!unknown_names.is_empty()).then_some(b']'));
        Ok(Self { write, unknown_names })
    }

    /// Returns the write, unless it adds a reserved member to the document in `collection`.
    pub(super) async fn validate(self, collection: &Collection) -> HttpResult<DocumentWrite> {
        if !self.unknown_names.is_empty() {
            let stored = Box::pin(collection.get_json(self.write.id())).await?.unwrap_or_default();
            let stored_names: HashSet<_> = Json(&stored).members().map(|(name, _)| name.as_str()).collect();
            if let Some(name) = Json(&self.unknown_names).elements().find(|name| !stored_names.contains(&name.as_str()))
            {
                return Err(Error::invalid(
                    InvalidKind::DocumentMember,
                    format!("Bad special document member: {name}"),
                )
                .into());
            }
            tokio::task::consume_budget().await;
        }
        Ok(self.write)
    }
}
