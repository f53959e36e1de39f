//! A requested write: a document's id and revision, separated from its other members, whose text is preserved.

use std::borrow::Cow;

use serde::Serialize;

use super::layout::is_system_id;
use super::revision::{create_local_revision, create_revision, find_revision, parse_generation};
use crate::json::{Json, Kind, normalize_object, quote};
use crate::{Error, InvalidKind, Limit, Result, Runtime, validate_id};

/// The maximum size of a document, without its `_id`, its `_rev` and white space.
pub const MAX_DOCUMENT_BYTES: usize = 8 << 20;

/// A document that was written or deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WriteResult {
    /// The id of the document.
    pub id: String,
    /// The revision that the next write must name.
    pub rev: String,
}

impl WriteResult {
    /// Pairs an id with a revision.
    pub fn new(id: impl Into<String>, rev: impl Into<String>) -> Self {
        Self { id: id.into(), rev: rev.into() }
    }
}

/// The insertion, replacement or deletion of one document.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DocumentWrite {
    id: String,
    base_revision: Option<String>,
    is_deletion: bool,
    /// The other members, each after a comma.
    members: Vec<u8>,
}

impl DocumentWrite {
    /// Creates a write of any serializable object. Without `_id`, it gets a new id. To replace a document it needs that
    /// document's `_rev`. With `"_deleted": true`, it is a deletion.
    pub fn new(document: &impl Serialize) -> Result<Self> {
        Self::from_json(serde_json::to_vec(document)?)
    }

    /// Like [`new`](Self::new), from JSON text. The order of members and the spelling of values are preserved.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self> {
        Self::from_validated_json(Json(&normalize_object(json.as_ref(), &"the document")?), None)
    }

    /// Creates the deletion of document `id` at revision `rev`.
    pub fn delete(id: &str, rev: &str) -> Result<Self> {
        Self::from_validated_json(Json(br#"{"_deleted":true}"#), Some(id))?.with_base_revision(rev)
    }

    /// Like [`from_json`](Self::from_json), for a value in the output of [`json::normalize`](crate::json::normalize).
    /// If `id` is given, it replaces the document's own.
    pub fn from_validated_json(document: Json<'_>, id: Option<&str>) -> Result<Self> {
        if document.kind() != Kind::Object {
            return Err(Error::invalid(InvalidKind::Argument, "a document must be a JSON object"));
        }
        let mut id = id.map(Cow::Borrowed);
        let (mut revision, mut is_deletion, mut members) = (None, false, Vec::with_capacity(document.0.len()));
        for (name, value) in document.members() {
            let reserved_name = if matches!(name.0, [_, b'_' | b'\\', ..]) { name.as_str() } else { None };
            match reserved_name.as_deref() {
                Some("_id") if id.is_some() => {}
                Some("_id") => {
                    let invalid = || {
                        Error::invalid(InvalidKind::DocumentId, format!("Document id must be a string, not {value}"))
                    };
                    id = Some(value.as_str().ok_or_else(invalid)?);
                }
                Some("_rev") if value.kind() == Kind::Null => {}
                Some("_rev") => revision = Some(value.as_str().unwrap_or_default()),
                Some("_deleted") => {
                    let reason = || format!("_deleted must be true or false, not {value}");
                    is_deletion =
                        value.as_bool().ok_or_else(|| Error::invalid(InvalidKind::DocumentMember, reason()))?;
                }
                Some("_attachments") if value.members().next().is_some() => {
                    return Err(Error::unsupported("an attachment"));
                }
                // CouchDB adds these to responses, and ignores them in requests.
                Some(
                    "_attachments" | "_conflicts" | "_deleted_conflicts" | "_local_seq" | "_revs_info" | "_revisions",
                ) => {}
                _ => [b",", name.0, b":", value.0].iter().for_each(|part| members.extend_from_slice(part)),
            }
        }
        let id = id.map_or_else(|| uuid::Uuid::now_v7().simple().to_string(), Cow::into_owned);
        validate_id(&id)?;
        let has_prefix = |prefix| id.strip_prefix(prefix).is_some_and(|name| !name.is_empty());
        if is_system_id(&id) && !has_prefix("_design/") && !has_prefix("_local/") {
            return Err(Error::invalid(
                InvalidKind::DocumentId,
                "Only reserved document ids may start with underscore.",
            ));
        }
        if members.len() > MAX_DOCUMENT_BYTES {
            return Err(Error::limit_exceeded(
                Limit::DocumentBytes,
                format!("document {id:?}"),
                members.len(),
                MAX_DOCUMENT_BYTES,
            ));
        }
        let write = Self { id, base_revision: None, is_deletion, members };
        match revision {
            Some(revision) => write.with_base_revision(&revision),
            None => Ok(write),
        }
    }

    /// Sets the revision that the write replaces. Fails if the document names a different one.
    pub fn with_base_revision(self, revision: &str) -> Result<Self> {
        match &self.base_revision {
            _ if parse_generation(revision).is_none() => {
                Err(Error::invalid(InvalidKind::Argument, "Invalid rev format"))
            }
            Some(own) if own != revision => {
                Err(Error::invalid(InvalidKind::Argument, "The request names two different revisions"))
            }
            _ => Ok(Self { base_revision: Some(revision.into()), ..self }),
        }
    }

    /// Makes it the insertion of a new document.
    #[must_use]
    pub fn without_base_revision(self) -> Self {
        Self { base_revision: None, ..self }
    }

    /// Returns the id under which the document is stored.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the revision that the write replaces.
    pub fn base_revision(&self) -> Option<&str> {
        self.base_revision.as_deref()
    }

    /// Whether it deletes the document.
    pub fn is_deletion(&self) -> bool {
        self.is_deletion
    }

    /// Returns the text that is stored at `revision`, or `None` for a deletion.
    pub fn to_json(&self, revision: &str) -> Option<Vec<u8>> {
        (!self.is_deletion).then(|| {
            let mut json = Vec::with_capacity(self.byte_len() + revision.len() + 24);
            json.extend_from_slice(br#"{"_id":"#);
            quote(&self.id, &mut json);
            json.extend_from_slice(br#","_rev":"#);
            quote(revision, &mut json);
            json.extend_from_slice(&self.members);
            json.push(b'}');
            json
        })
    }

    pub(super) fn byte_len(&self) -> usize {
        self.id.len() + self.members.len()
    }

    /// As in CouchDB, writes of a local document never conflict.
    fn is_local(&self) -> bool {
        self.id.starts_with("_local/")
    }

    pub(super) fn create_revision(&self, previous: Option<&str>, runtime: &dyn Runtime) -> String {
        if self.is_local() {
            create_local_revision(previous, self.is_deletion)
        } else {
            create_revision(previous, runtime)
        }
    }

    /// Fails unless the write names the revision of `stored`.
    pub(super) fn check_base_revision(&self, stored: Option<&[u8]>) -> Result<()> {
        match stored {
            None if self.is_deletion => Err(Error::NoDocument { id: self.id.clone() }),
            _ if self.is_local() || stored.and_then(find_revision).as_deref() == self.base_revision() => Ok(()),
            _ => Err(Error::RevisionConflict { id: self.id.clone() }),
        }
    }
}
