//! Reading, writing, deleting and copying one document.

use std::io::Write;

use bytes::Bytes;
use hyper::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use hyper::{Method, StatusCode};
use serde_json::json;

use super::builds::BuildWait;
use super::design_documents::{read_design_document, write_design_document};
use super::submission::Submission;
use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::Options;
use crate::http::path::{DESIGN_PREFIX, decode_segment};
use crate::http::response::{Response, append_parts, make_response, with_header};
use crate::json::{Json, quote};
use crate::{Collection, DocumentWrite, Error, InvalidKind, WriteResult, find_revision};

/// A write that holds more memory than this is indexed on a blocking thread.
const MAX_INLINE_WRITE_BYTES: usize = 2 << 20;

pub(in crate::http) const READ_OPTIONS: Options = Options {
    honoured: &["rev", "latest", "revs", "revs_info", "meta"],
    without_effect: &["conflicts", "deleted_conflicts", "attachments", "att_encoding_info", "atts_since"],
    default_only: &[("local_seq", "false"), ("deleted", "false")],
    unsupported: &["open_revs"],
};
pub(in crate::http) const WRITE_OPTIONS: Options = Options {
    honoured: &["rev", "wait", "timeout"],
    without_effect: &["batch"],
    default_only: &[("new_edits", "true")],
    ..Options::NONE
};

/// The query parameters that select and annotate a document.
#[derive(Clone, Copy)]
pub(super) struct ReadOptions {
    latest: bool,
    revs: bool,
    revs_info: bool,
}

impl ReadOptions {
    pub(super) fn parse(context: &RequestContext<'_>) -> HttpResult<Self> {
        let revs_info = context.parse_flag("revs_info")? | context.parse_flag("meta")?;
        Ok(Self { latest: context.parse_flag("latest")?, revs: context.parse_flag("revs")?, revs_info })
    }

    /// Whether the document `json` answers a request for `revision`.
    pub(super) fn matches_revision(self, json: &[u8], revision: Option<&str>) -> bool {
        revision.is_none() || self.latest || find_revision(json).as_deref() == revision
    }

    /// Returns `json` with the requested history, which is its current revision, or `None` if none is requested.
    pub(super) fn add_metadata(self, json: &[u8]) -> Option<Vec<u8>> {
        if !self.revs && !self.revs_info {
            return None;
        }
        let (revision, mut annotated) = (find_revision(json)?, json.strip_suffix(b"}")?.to_vec());
        if self.revs {
            let (generation, hash) = revision.split_once('-')?;
            let revisions = json!({"start": generation.parse::<u64>().ok()?, "ids": [hash]});
            write!(annotated, r#","_revisions":{revisions}"#).ok()?;
        }
        if self.revs_info {
            write!(annotated, r#","_revs_info":{}"#, json!([{"rev": revision, "status": "available"}])).ok()?;
        }
        annotated.push(b'}');
        Some(annotated)
    }
}

async fn read_document(collection: &Collection, id: &str) -> HttpResult<Bytes> {
    let json = match id.starts_with(DESIGN_PREFIX) {
        true => Box::pin(read_design_document(collection, id)).await?,
        false => collection.get_json(id).await?,
    };
    json.ok_or_else(HttpError::missing)
}

pub(in crate::http) async fn get_document(context: &mut RequestContext<'_>) -> HttpResult {
    let options = ReadOptions::parse(context)?;
    let json = read_document(&context.collection(), &context.segments[1]).await?;
    if !options.matches_revision(&json, context.parameter("rev").as_deref()) {
        return Err(HttpError::missing());
    }
    let revision = find_revision(&json).unwrap_or_default();
    let response = match context.entity_tag(IF_NONE_MATCH) == Some(&revision) {
        true => make_response(StatusCode::NOT_MODIFIED, Bytes::new()),
        false => make_response(StatusCode::OK, options.add_metadata(&json).map_or_else(|| json.clone(), Bytes::from)),
    };
    Ok(with_header(response, ETAG, format!("\"{revision}\"")))
}

/// Serves both `PUT /{db}/{id}` and `POST /{db}`.
pub(in crate::http) async fn put_document(context: &mut RequestContext<'_>) -> HttpResult {
    if context.has_content_type("multipart/related") {
        return Err(HttpError::unsupported("an attachment"));
    }
    let (collection, id) = (context.collection(), context.segments.get(1).map(|id| id.to_string()));
    let submission = context.parse_object(move |document| Submission::parse(document, id.as_deref())).await?;
    let write = add_base_revision(context, submission.validate(&collection).await?)?;
    Ok(make_write_response(StatusCode::CREATED, &write_document(context, collection, write).await?))
}

pub(in crate::http) async fn delete_document(context: &mut RequestContext<'_>) -> HttpResult {
    let deletion = DocumentWrite::from_validated_json(Json(br#"{"_deleted":true}"#), Some(&context.segments[1]))?;
    let (collection, deletion) = (context.collection(), add_base_revision(context, deletion)?);
    Ok(make_write_response(StatusCode::OK, &write_document(context, collection, deletion).await?))
}

pub(in crate::http) async fn copy_document(context: &mut RequestContext<'_>) -> HttpResult {
    let destination = context.header("destination");
    let destination = destination.ok_or_else(|| HttpError::bad_request("Destination header is mandatory for COPY."))?;
    if destination.starts_with("http://") || destination.starts_with("https://") {
        return Err(HttpError::bad_request("Destination URL must be relative."));
    }
    let (id, query) = destination.split_once('?').map_or((destination, None), |(id, query)| (id, Some(query)));
    let unknown_option = || HttpError::bad_request(format!("The only option of Destination is `rev`: {destination}"));
    let revision = query.map(|query| query.strip_prefix("rev=").ok_or_else(unknown_option)).transpose()?;

    let collection = context.collection();
    let source = read_document(&collection, &context.segments[1]).await?;
    let source_revisions = [context.parameter("rev"), context.entity_tag(IF_MATCH).map(Into::into)];
    if source_revisions.iter().any(|expected| expected.is_some() && *expected != find_revision(&source)) {
        return Err(HttpError::missing());
    }
    context.memory.try_resize(3 * source.len())?;
    let mut write =
        DocumentWrite::from_validated_json(Json(&source), Some(&decode_segment(id)?))?.without_base_revision();
    if let Some(revision) = revision {
        write = write.with_base_revision(revision)?;
    }
    Ok(make_write_response(StatusCode::CREATED, &write_document(context, collection, write).await?))
}

/// Answers a request for an id that starts with an underscore and is no endpoint.
pub(in crate::http) async fn reject_reserved_id(context: &mut RequestContext<'_>) -> HttpResult {
    Err(match context.head.method {
        Method::PUT => {
            Error::invalid(InvalidKind::DocumentId, "Only reserved document ids may start with underscore.").into()
        }
        _ => HttpError::missing(),
    })
}

/// Bases `write` on the revision in `?rev=` and `If-Match`, which must agree with each other and with its own.
fn add_base_revision(context: &RequestContext<'_>, write: DocumentWrite) -> HttpResult<DocumentWrite> {
    let revisions = [context.parameter("rev"), context.entity_tag(IF_MATCH).map(Into::into)];
    Ok(revisions.into_iter().flatten().try_fold(write, |write, revision| write.with_base_revision(&revision))?)
}

async fn write_document(
    context: &mut RequestContext<'_>,
    collection: Collection,
    write: DocumentWrite,
) -> HttpResult<WriteResult> {
    if write.id().starts_with(DESIGN_PREFIX) {
        return Box::pin(write_design_document(context, &write, BuildWait::parse(context)?)).await;
    }
    if context.memory.byte_count() <= MAX_INLINE_WRITE_BYTES {
        return Ok(collection.write(&write).await?);
    }
    let (runtime, memory) = (tokio::runtime::Handle::current(), context.memory.take());
    let write_blocking = move || {
        let _memory = memory;
        runtime.block_on(collection.write(&write))
    };
    Ok(Box::pin(context.state.run_blocking(write_blocking)).await??)
}

pub(super) fn append_write_result(output: &mut Vec<u8>, result: &WriteResult) {
    output.extend_from_slice(br#"{"ok":true,"id":"#);
    quote(&result.id, output);
    append_parts(output, &[br#","rev":""#, result.rev.as_bytes(), br#""}"#]);
}

fn make_write_response(status: StatusCode, result: &WriteResult) -> Response {
    let mut body = Vec::with_capacity(128);
    append_write_result(&mut body, result);
    with_header(make_response(status, body), ETAG, format!("\"{}\"", result.rev))
}
