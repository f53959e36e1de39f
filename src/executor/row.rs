//! The unit that operators exchange. A row shares the buffers of the page that it was read in.

use bytes::Bytes;
use bytestring::ByteString;

use crate::error::Result;
use crate::index::{Context, PredicateSet, StoredFields};
use crate::json::{DocumentView, Fields, Json, Lookup, Path, has_object_delimiters};
use crate::planner::PhysicalPlan;

#[derive(Clone)]
pub(super) struct Row {
    pub(super) id: ByteString,
    pub(super) origin: Origin,
    /// The key in the scanned source. It is empty unless the origin is a scan.
    pub(super) key: Bytes,
    pub(super) payload: Payload,
    /// The predicates that are known to hold.
    pub(super) satisfied: PredicateSet,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Origin {
    /// One range of one access path, by their positions in the plan.
    Scan { path: usize, range: usize },
    /// A position in [`PendingIds`](super::context::PendingIds).
    PendingUpdate(usize),
    /// The buffer of a sort, with the row's position in the results.
    SortBuffer(Box<[u8]>),
}

#[derive(Clone)]
pub(super) enum Payload {
    /// The value of an index entry.
    Entry(Bytes),
    Document(Bytes),
    /// The JSON text to return.
    Result(Bytes),
}

/// The fields of a row, from its document or from its entry.
pub(super) enum RowFields<'a> {
    Document(Json<'a>),
    Entry(StoredFields<'a>),
}

impl Fields for RowFields<'_> {
    #[inline]
    fn field(&self, path: &Path) -> Lookup<'_> {
        match self {
            Self::Document(json) => json.field(path),
            Self::Entry(stored) => stored.field(path),
        }
    }
}

/// Rejects a document that is evidently not a JSON object. Only returned documents are validated in full.
#[inline]
pub(super) fn check_delimiters(cx: Context<'_>, id: &str, json: &[u8]) -> Result<()> {
    if has_object_delimiters(json) { Ok(()) } else { cx.validate_document(id, json) }
}

impl Row {
    /// Returns `None` if the row has an entry whose values were too large to store, or only its result.
    #[inline]
    pub(super) fn view<'a>(&'a self, plan: &'a PhysicalPlan) -> Option<DocumentView<'a, RowFields<'a>>> {
        let fields = match (&self.payload, &self.origin) {
            (Payload::Document(json), _) => RowFields::Document(Json(json.trim_ascii())),
            (Payload::Entry(value), Origin::Scan { path, .. }) => {
                RowFields::Entry(StoredFields::new(plan.paths[*path].stored_fields(), value)?)
            }
            _ => return None,
        };
        Some(DocumentView::new(&self.id, fields))
    }

    pub(super) fn byte_len(&self) -> usize {
        let (Payload::Entry(bytes) | Payload::Document(bytes) | Payload::Result(bytes)) = &self.payload;
        self.key.len() + bytes.len()
    }
}

/// A hash that stands for an id in sets whose size grows with the result.
pub(super) fn hash_id(id: &str) -> u128 {
    xxhash_rust::xxh3::xxh3_128(id.as_bytes())
}
