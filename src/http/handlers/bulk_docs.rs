//! `_bulk_docs`: writes of which each succeeds or fails on its own.

use hyper::StatusCode;
use serde_json::json;

use super::builds::BuildWait;
use super::design_documents::write_design_document;
use super::documents::{self, append_write_result};
use super::submission::Submission;
use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::Options;
use crate::http::path::DESIGN_PREFIX;
use crate::http::response::{ArraySeparator, make_response};
use crate::json::{Json, Kind};
use crate::{Error, Limit};

const MAX_DOCUMENTS: usize = 100_000;
/// The memory for a document's write, result and response row, in addition to its text.
const DOCUMENT_OVERHEAD_BYTES: usize = 512;

pub(in crate::http) const OPTIONS: Options = Options { honoured: &["wait", "timeout"], ..documents::WRITE_OPTIONS };
const BODY_MEMBERS: Options = Options {
    honoured: &["docs"],
    default_only: &[("new_edits", "true"), ("all_or_nothing", "false"), ("atomic", "false")],
    ..Options::NONE
};

pub(in crate::http) async fn write_documents(context: &mut RequestContext<'_>) -> HttpResult {
    let (collection, build_wait) = (context.collection(), BuildWait::parse(context)?);
    let submissions = context.parse_object(parse_submissions).await?;
    context.memory.try_grow(submissions.len() * DOCUMENT_OVERHEAD_BYTES)?;
    let (mut ids, mut designs, mut writes) = (Vec::new(), Vec::new(), Vec::with_capacity(submissions.len()));
    for submission in submissions {
        let write = submission.validate(&collection).await?;
        ids.push(write.id().to_owned());
        if write.id().starts_with(DESIGN_PREFIX) { &mut designs } else { &mut writes }.push(write);
    }

    let (mut designs, mut results) = (designs.iter(), collection.write_many(writes).await?.into_iter());
    let (mut body, mut separator) = (vec![b'['], ArraySeparator::default());
    for id in ids {
        let result = match id.starts_with(DESIGN_PREFIX).then(|| designs.next()).flatten() {
            Some(design) => Box::pin(write_design_document(context, design, build_wait)).await,
            None => results.next().map_or_else(|| Err(HttpError::missing()), |result| Ok(result?)),
        };
        separator.append_to(&mut body);
        match result {
            Ok(result) => append_write_result(&mut body, &result),
            Err(error) => {
                body.extend(json!({"id": id, "error": error.name, "reason": error.reason}).to_string().bytes())
            }
        }
    }
    body.push(b']');
    Ok(make_response(StatusCode::CREATED, body))
}

fn parse_submissions(body: Json<'_>) -> HttpResult<Vec<Submission>> {
    let mut documents = None;
    // One pass, because stepping over `docs` reads all of it.
    for (name, value) in body.members() {
        BODY_MEMBERS.validate(&name.as_str().unwrap_or_default(), value.0)?;
        documents = documents.or((name.is_str("docs") && value.kind() == Kind::Array).then_some(value));
    }
    let documents = documents.ok_or_else(|| HttpError::bad_request("POST body must include `docs` as an array."))?;
    let parse = |(index, document)| match index {
        MAX_DOCUMENTS => Err(Error::limit_exceeded(Limit::Documents, "the request", None, MAX_DOCUMENTS).into()),
        _ => Submission::parse(document, None),
    };
    documents.elements().enumerate().map(parse).collect()
}
