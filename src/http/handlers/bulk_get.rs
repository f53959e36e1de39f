//! `_bulk_get`: documents for a list of ids and revisions.

use std::collections::VecDeque;

use super::design_documents::list_design_documents;
use super::documents::{self, ReadOptions};
use super::lookup::{Lookup, check_lookup_count, stream_lookups};
use crate::Limit;
use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::Options;
use crate::http::response::append_parts;
use crate::json::{Json, Kind};

pub(in crate::http) const OPTIONS: Options =
    Options { honoured: &["latest", "revs", "revs_info", "meta"], ..documents::READ_OPTIONS };
const BODY_MEMBERS: Options = Options::honoured(&["docs"]);
const REQUEST_MEMBERS: Options = Options { honoured: &["id", "rev"], without_effect: &["atts_since"], ..Options::NONE };

pub(in crate::http) async fn get_documents(context: &mut RequestContext<'_>) -> HttpResult {
    let options = ReadOptions::parse(context)?;
    let lookups = context.parse_object(parse_lookups).await?;
    let needs_designs = lookups.iter().any(Lookup::has_reserved_id);
    let designs = if needs_designs { list_design_documents(&context.collection()).await? } else { Vec::new() };
    let append_row = move |output: &mut Vec<u8>, request: Json<'_>, json: Option<&[u8]>| {
        append_result(output, request, json, options);
    };
    stream_lookups(context, br#"{"results":["#.to_vec(), lookups, designs, append_row).await
}

fn parse_lookups(body: Json<'_>) -> HttpResult<VecDeque<Lookup>> {
    BODY_MEMBERS.validate_members(body)?;
    let requests = body.member("docs").filter(|requests| requests.kind() == Kind::Array);
    let requests = requests.ok_or_else(|| HttpError::bad_request("Missing JSON list of 'docs'."))?;
    check_lookup_count(requests, Limit::Documents)?;
    let parse_lookup = |request: Json<'_>| {
        REQUEST_MEMBERS.validate_members(request)?;
        match request.member("rev").filter(|revision| !matches!(revision.kind(), Kind::String | Kind::Null)) {
            Some(revision) => Err(HttpError::bad_request(format!("`rev` must be a string, not {revision}"))),
            None => Ok(Lookup::new(request.0.into(), |request| request.member("id"))),
        }
    };
    requests.elements().map(parse_lookup).collect()
}

fn append_result(output: &mut Vec<u8>, request: Json<'_>, json: Option<&[u8]>, options: ReadOptions) {
    let [id, revision] = ["id", "rev"].map(|name| request.member(name).filter(|value| value.kind() == Kind::String));
    let id_text = id.map_or(&b"null"[..], |id| id.0);
    append_parts(output, &[br#"{"id":"#, id_text, br#","docs":["#]);
    match json.filter(|json| options.matches_revision(json, revision.and_then(Json::as_str).as_deref())) {
        Some(json) => {
            append_parts(output, &[br#"{"ok":"#, options.add_metadata(json).as_deref().unwrap_or(json), b"}]}"])
        }
        None => {
            let revision_text = revision.map_or(&br#""undefined""#[..], |revision| revision.0);
            let error: &[u8] = match id {
                Some(_) => br#","error":"not_found","reason":"missing"}}]}"#,
                None => br#","error":"bad_request","reason":"document id missed"}}]}"#,
            };
            append_parts(output, &[br#"{"error":{"id":"#, id_text, br#","rev":"#, revision_text, error]);
        }
    }
}
