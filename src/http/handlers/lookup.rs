//! Streaming one row for each of a list of ids, for `_bulk_get` and for `_all_docs` with `keys`.

use std::collections::VecDeque;

use crate::http::context::RequestContext;
use crate::http::error::HttpResult;
use crate::http::response::ArraySeparator;
use crate::http::streaming::{ResponseSource, stream_response};
use crate::json::Json;
use crate::{Collection, Document, Error, Limit, MAX_ID_BYTES};

const MAX_LOOKUPS: usize = 100_000;
const IDS_PER_READ: usize = 500;
/// The longest id as a JSON string in which every byte is a `\u` escape. Longer keys are not decoded.
const MAX_ESCAPED_ID_BYTES: usize = 6 * MAX_ID_BYTES + 2;
/// The memory of a [`Lookup`] in addition to its text.
const LOOKUP_OVERHEAD_BYTES: usize = 96;

/// Fails with `limit` if `array` has too many elements for one request.
pub(super) fn check_lookup_count(array: Json<'_>, limit: Limit) -> HttpResult<()> {
    match array.elements().nth(MAX_LOOKUPS) {
        Some(_) => Err(Error::limit_exceeded(limit, "the request", None, MAX_LOOKUPS).into()),
        None => Ok(()),
    }
}

pub(super) struct Lookup {
    /// Empty if the request names no possible id.
    id: String,
    /// The JSON text of this element of the request.
    request: Box<[u8]>,
}

impl Lookup {
    /// `find_id` returns the part of `request` that is the document id.
    pub(super) fn new(request: Box<[u8]>, find_id: impl FnOnce(Json<'_>) -> Option<Json<'_>>) -> Self {
        let id = find_id(Json(&request)).filter(|id| id.0.len() <= MAX_ESCAPED_ID_BYTES).and_then(Json::as_str);
        let id = id.filter(|id| id.len() <= MAX_ID_BYTES);
        Self { id: id.unwrap_or_default().into_owned(), request }
    }

    pub(super) fn has_reserved_id(&self) -> bool {
        self.id.starts_with('_')
    }
}

/// Returns a response with `prefix`, then one row for each of `lookups`, then `]}`. `append_row` receives the output,
/// the lookup's request and the document, if that exists. `designs` must be in the order of their ids.
pub(super) async fn stream_lookups(
    context: &mut RequestContext<'_>,
    prefix: Vec<u8>,
    lookups: VecDeque<Lookup>,
    designs: Vec<Document>,
    append_row: impl Fn(&mut Vec<u8>, Json<'_>, Option<&[u8]>) + Send + 'static,
) -> HttpResult {
    let retained_bytes = lookups.iter().map(|lookup| lookup.id.len() + lookup.request.len() + LOOKUP_OVERHEAD_BYTES);
    context.memory.try_resize(retained_bytes.sum())?;
    let source =
        LookupRows { collection: context.collection(), designs, lookups, append_row, separator: Default::default() };
    stream_response(context, prefix, source).await
}

struct LookupRows<AppendRow> {
    collection: Collection,
    designs: Vec<Document>,
    lookups: VecDeque<Lookup>,
    append_row: AppendRow,
    separator: ArraySeparator,
}

impl<AppendRow: Fn(&mut Vec<u8>, Json<'_>, Option<&[u8]>) + Send + 'static> ResponseSource for LookupRows<AppendRow> {
    async fn append_next(&mut self, output: &mut Vec<u8>) -> HttpResult<bool> {
        const MAX_PART_BYTES: usize = 8 << 20;
        let ids: Vec<&str> = self.lookups.iter().take(IDS_PER_READ).map(|lookup| lookup.id.as_str()).collect();
        for stored in self.collection.get_many(&ids).await? {
            let Some(Lookup { id, request }) = self.lookups.pop_front() else { break };
            // Of the system documents, only design documents are listed.
            let design = || self.designs.binary_search_by(|design| design.id().cmp(&id)).ok();
            let json =
                if id.starts_with('_') { design().map(|index| self.designs[index].json()) } else { stored.as_deref() };
            self.separator.append_to(output);
            (self.append_row)(output, Json(&request), json);
            if output.len() >= MAX_PART_BYTES {
                break;
            }
        }
        if self.lookups.is_empty() {
            output.extend_from_slice(b"]}");
        }
        Ok(!self.lookups.is_empty())
    }
}
