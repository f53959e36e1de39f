//! `_all_docs`: documents in the order of their ids, or for a list of keys.

use std::collections::VecDeque;

use hyper::Method;

use super::design_documents::list_design_documents;
use super::listing::{Listing, collect_parameters};
use super::lookup::{Lookup, stream_lookups};
use crate::http::context::RequestContext;
use crate::http::error::HttpResult;
use crate::http::options::Options;
use crate::http::response::{ArraySeparator, append_parts};
use crate::http::streaming::{ResponseSource, stream_response};
use crate::json::{Json, quote};
use crate::kv::Cursor;
use crate::{Collection, Document, find_revision};

const ROWS_PER_READ: usize = 500;

/// For both the query string and the body.
#[rustfmt::skip]
pub(in crate::http) const OPTIONS: Options = Options {
    honoured: &[
        "key", "keys", "startkey", "start_key", "startkey_docid", "start_key_doc_id", "endkey", "end_key",
        "endkey_docid", "end_key_doc_id", "inclusive_end", "descending", "skip", "limit", "include_docs",
    ],
    without_effect: &["conflicts", "attachments", "att_encoding_info", "sorted", "stable", "stale", "update"],
    default_only: &[("update_seq", "false"), ("reduce", "false"), ("group", "false"), ("group_level", "0")],
    unsupported: &["partition"],
};

pub(in crate::http) async fn list_documents(context: &mut RequestContext<'_>) -> HttpResult {
    let parameters = collect_parameters(context);
    let Listing { range, descending, skip, limit, keys, include_docs } = if context.head.method == Method::POST {
        let parse =
            move |body: Json<'_>| OPTIONS.validate_members(body).and_then(|()| Listing::parse(&parameters, Some(body)));
        context.parse_object(parse).await?
    } else {
        Listing::parse(&parameters, None)?
    };
    let collection = context.collection();
    let (document_count, mut designs) = futures::try_join!(collection.len(), list_design_documents(&collection))?;
    // Computing `offset` would read every id before the first row.
    let prefix = format!(r#"{{"total_rows":{},"offset":null,"rows":["#, document_count + designs.len() as u64).into();

    if let Some(mut keys) = keys {
        if descending {
            keys.reverse();
        }
        let lookups = keys.into_iter().skip(skip).take(limit).map(|key| Lookup::new(key, |key| Some(key))).collect();
        let append_key_row = move |output: &mut Vec<u8>, key: Json<'_>, json: Option<&[u8]>| match json {
            Some(json) => append_row(output, &key.as_str().unwrap_or_default(), json, include_docs),
            None => append_parts(output, &[br#"{"key":"#, key.0, br#","error":"not_found"}"#]),
        };
        return stream_lookups(context, prefix, lookups, designs, append_key_row).await;
    }
    designs.retain(|design| range.contains(design.id().as_bytes()));
    if descending {
        designs.reverse();
    }
    let (cursor, designs, separator) = (Cursor::with_direction(range, descending), designs.into(), Default::default());
    let rows = RangeRows { collection, cursor, descending, designs, skip, limit, include_docs, separator };
    stream_response(context, prefix, rows).await
}

fn append_row(output: &mut Vec<u8>, id: &str, json: &[u8], include_docs: bool) {
    output.extend_from_slice(br#"{"id":"#);
    quote(id, output);
    output.extend_from_slice(br#","key":"#);
    quote(id, output);
    output.extend_from_slice(br#","value":{"rev":"#);
    quote(&find_revision(json).unwrap_or_default(), output);
    match include_docs {
        true => append_parts(output, &[br#"},"doc":"#, json, b"}"]),
        false => output.extend_from_slice(b"}}"),
    }
}

/// Merges the design documents into a scan of the other documents.
struct RangeRows {
    collection: Collection,
    cursor: Cursor,
    descending: bool,
    /// The design documents that the scan has not reached, in its order.
    designs: VecDeque<Document>,
    /// The rows that remain to be skipped, and to be returned.
    skip: usize,
    limit: usize,
    include_docs: bool,
    separator: ArraySeparator,
}

impl RangeRows {
    async fn read_page(&mut self) -> HttpResult<Vec<Document>> {
        let Some(scan) = self.cursor.next_scan(self.skip.saturating_add(self.limit).min(ROWS_PER_READ)) else {
            return Ok(Vec::new());
        };
        let mut page = self.collection.scan(&scan).await?;
        self.cursor.advance(&page);
        let unread = self.cursor.remaining();
        let is_reached = |design: &mut Document| unread.is_none_or(|unread| !unread.contains(design.id().as_bytes()));
        while let Some(design) = self.designs.pop_front_if(is_reached) {
            let index = page.rows.partition_point(|row| (row.id() < design.id()) != self.descending);
            page.rows.insert(index, design);
        }
        Ok(page.rows)
    }
}

impl ResponseSource for RangeRows {
    async fn append_next(&mut self, output: &mut Vec<u8>) -> HttpResult<bool> {
        let rows = self.read_page().await?;
        for row in rows.iter().skip(self.skip).take(self.limit) {
            self.separator.append_to(output);
            append_row(output, row.id(), row.json(), self.include_docs);
            self.limit -= 1;
        }
        self.skip = self.skip.saturating_sub(rows.len());
        let has_more = self.limit > 0 && !self.cursor.is_exhausted();
        if !has_more {
            output.extend_from_slice(b"]}");
        }
        Ok(has_more)
    }
}
