//! Listing, creating and deleting databases, and their security objects.

use hyper::{Method, StatusCode};
use serde_json::json;

use super::design_documents::list_design_documents;
use super::listing::{Listing, collect_parameters};
use crate::http::auth::{SECURITY_ID, SecurityObject};
use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::Options;
use crate::http::response::{make_json_response, make_response};
use crate::{Error, InvalidKind, Limit};

const MAX_SECURITY_BYTES: usize = 1 << 20;
const DEFAULT_SECURITY: &str = r#"{"members":{"roles":["_admin"]},"admins":{"roles":["_admin"]}}"#;
const SUCCESS: &str = r#"{"ok":true}"#;

pub(in crate::http) const LIST_OPTIONS: Options = Options::honoured(&[
    "key",
    "startkey",
    "start_key",
    "endkey",
    "end_key",
    "inclusive_end",
    "descending",
    "skip",
    "limit",
]);
pub(in crate::http) const CREATE_OPTIONS: Options =
    Options { honoured: &["collator"], without_effect: &["placement", "engine"], ..Options::NONE };
/// `rev` is rejected with advice.
pub(in crate::http) const DELETE_OPTIONS: Options = Options::honoured(&["rev"]);

pub(in crate::http) async fn list_databases(context: &mut RequestContext<'_>) -> HttpResult {
    let Listing { range, descending, skip, limit, .. } = Listing::parse(&collect_parameters(context), None)?;
    let mut names = context.state.store.collections().await?;
    names.retain(|name| range.contains(name.as_bytes()));
    if descending {
        names.reverse();
    }
    Ok(make_json_response(&names.into_iter().skip(skip).take(limit).collect()))
}

pub(in crate::http) async fn get_database(context: &mut RequestContext<'_>) -> HttpResult {
    let collection = context.collection();
    let (document_count, designs) = futures::try_join!(collection.len(), list_design_documents(&collection))?;
    Ok(make_json_response(&json!({
        "db_name": collection.name(),
        "doc_count": document_count + designs.len() as u64,
        "doc_del_count": 0,
        "compact_running": false,
        "instance_start_time": "0",
        "props": {},
        "cluster": {"q": 1, "n": 1, "w": 1, "r": 1},
    })))
}

fn make_name_error(name: &str) -> HttpError {
    let reason =
        format!("Name: {name:?}. Only a-z, 0-9 and _ $ ( ) + - / are allowed, and it must begin with a letter.");
    Error::invalid(InvalidKind::CollectionName, reason).into()
}

pub(in crate::http) async fn create_database(context: &mut RequestContext<'_>) -> HttpResult {
    let name = &*context.segments[0];
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_$()+-/".contains(c);
    if !name.starts_with(|first: char| first.is_ascii_lowercase()) || !name.chars().all(is_allowed) {
        return Err(make_name_error(name));
    }
    let collation = context.parse_parameter("collator")?.unwrap_or_default();
    context.state.store.create_collection_with(name, collation).await?;
    Ok(make_response(StatusCode::CREATED, SUCCESS))
}

/// Answers a request for a top-level name that starts with an underscore and is no endpoint.
pub(in crate::http) async fn reject_reserved_name(context: &mut RequestContext<'_>) -> HttpResult {
    Err(if context.head.method == Method::PUT { make_name_error(&context.segments[0]) } else { HttpError::missing() })
}

pub(in crate::http) async fn delete_database(context: &mut RequestContext<'_>) -> HttpResult {
    if context.parameter("rev").is_some() {
        return Err(HttpError::bad_request(
            "Deleting a database takes no `rev`; is the document id missing from the path?",
        ));
    }
    context.state.store.drop_collection(&context.segments[0]).await?;
    Ok(make_response(StatusCode::OK, SUCCESS))
}

pub(in crate::http) async fn get_security(context: &mut RequestContext<'_>) -> HttpResult {
    let stored = context.collection().get_json(SECURITY_ID).await?;
    Ok(make_response(StatusCode::OK, stored.unwrap_or(DEFAULT_SECURITY.into())))
}

pub(in crate::http) async fn put_security(context: &mut RequestContext<'_>) -> HttpResult {
    let security = context
        .parse_object(|body| {
            if body.0.len() > MAX_SECURITY_BYTES {
                let subject = "the security object";
                return Err(Error::limit_exceeded(Limit::InputBytes, subject, body.0.len(), MAX_SECURITY_BYTES).into());
            }
            let invalid = |error| HttpError::bad_request(format!("Invalid security object: {error}"));
            serde_json::from_slice::<SecurityObject>(body.0).map_err(invalid)?;
            Ok(body.0.to_vec())
        })
        .await?;
    context.collection().set_system_document(SECURITY_ID, &security).await?;
    Ok(make_response(StatusCode::OK, SUCCESS))
}
