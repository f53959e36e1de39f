//! `_index`: listing, creating and deleting indexes.

use hyper::StatusCode;
use serde_json::{Value, json};

use super::builds::BuildWait;
use crate::couch::{design_id, list_indexes_with_status, parse_index, type_name};
use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::Options;
use crate::http::path::DESIGN_PREFIX;
use crate::http::response::make_json_response;
use crate::json::{Json, Kind};
use crate::kv::Tx;
use crate::{Error, IfExists, IndexInfo, Limit, Result};

const MAX_DESIGN_IDS: usize = 1000;

pub(in crate::http) const LIST_OPTIONS: Options = Options::honoured(&["skip", "limit"]);
pub(in crate::http) const CREATE_OPTIONS: Options = Options::honoured(&["wait", "timeout"]);
const BULK_DELETE_MEMBERS: Options = Options::honoured(&["docids"]);

pub(in crate::http) async fn list_indexes(context: &mut RequestContext<'_>) -> HttpResult {
    let parse_number = |name, minimum, default| match context.parameter(name).filter(|text| !text.is_empty()) {
        Some(text) => text.parse::<usize>().ok().filter(|number| *number >= minimum),
        None => Some(default),
    };
    let (skip, limit) = parse_number("skip", 0, 0).zip(parse_number("limit", 1, usize::MAX)).ok_or_else(|| {
        // CouchDB answers this client error with 500.
        let reason = "skip must be 0 or more, and limit 1 or more";
        HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, "invalid_list_index_params", reason)
    })?;
    let indexes = list_indexes_with_status(&context.collection().indexes().list().await?);
    let (total_rows, page) = (indexes.len(), indexes.into_iter().skip(skip).take(limit).collect::<Value>());
    Ok(make_json_response(&json!({"total_rows": total_rows, "indexes": page})))
}

pub(in crate::http) async fn create_index(context: &mut RequestContext<'_>) -> HttpResult {
    let build_wait = BuildWait::parse(context)?;
    let (name, definition) = context.parse_json_text(|body| Ok(parse_index(body)?)).await?;
    let outcome = context.collection().indexes().define(name, definition, IfExists::Replace).await?;
    let (name, result) = (outcome.index.name(), if outcome.changed { "created" } else { "exists" });
    let mut body = json!({"result": result, "id": design_id(name), "name": name.name});
    if !build_wait.wait_until_readable(&outcome).await? {
        body["build_status"] = "building".into();
    }
    Ok(make_json_response(&body))
}

/// Accepts a design document's id with or without its prefix.
fn complete_design_id(id: &str) -> String {
    format!("{DESIGN_PREFIX}{}", id.strip_prefix(DESIGN_PREFIX).unwrap_or(id))
}

/// Drops all selected indexes in one transaction, and returns them.
async fn drop_indexes(
    context: &RequestContext<'_>,
    is_selected: impl Fn(&IndexInfo) -> bool,
) -> Result<Vec<IndexInfo>> {
    let (layer, collection_name, is_selected) = (context.state.store.layer(), &*context.segments[0], &is_selected);
    let drop_selected = |tx: Tx| async move {
        let mut editor = layer.edit_catalog(&*tx, collection_name).await?;
        let mut indexes = editor.list().await?;
        indexes.retain(is_selected);
        indexes.iter().try_for_each(|index| editor.drop_index(&index.name))?;
        editor.apply().await.map(|()| indexes)
    };
    layer.transact(drop_selected).await
}

pub(in crate::http) async fn delete_index(context: &mut RequestContext<'_>) -> HttpResult {
    let [design, index_type, name] = [2, 3, 4].map(|index| &*context.segments[index]);
    let id = complete_design_id(design);
    let is_named = |index: &IndexInfo| {
        design_id(&index.name) == id && index.name.name == name && type_name(&index.definition) == index_type
    };
    if drop_indexes(context, is_named).await?.is_empty() {
        return Err(HttpError::missing());
    }
    Ok(make_json_response(&json!({"ok": true})))
}

pub(in crate::http) async fn delete_indexes(context: &mut RequestContext<'_>) -> HttpResult {
    let ids = context.parse_object(parse_design_ids).await?;
    let dropped = drop_indexes(context, |index| ids.contains(&design_id(&index.name))).await?;
    let (found, missing): (Vec<_>, Vec<_>) =
        ids.iter().partition(|id| dropped.iter().any(|index| design_id(&index.name) == **id));
    Ok(make_json_response(&json!({
        "success": found.iter().map(|id| json!({"id": id, "ok": true})).collect::<Value>(),
        "fail": missing.iter().map(|id| json!({"id": id, "error": "not_found"})).collect::<Value>(),
    })))
}

fn parse_design_ids(body: Json<'_>) -> HttpResult<Vec<String>> {
    BULK_DELETE_MEMBERS.validate_members(body)?;
    let reason = "docids must be an array of design document ids";
    let invalid = || HttpError::new(StatusCode::BAD_REQUEST, "invalid_bulk_docs", reason);
    let ids = body.member("docids").filter(|ids| ids.kind() == Kind::Array).ok_or_else(invalid)?;
    if ids.elements().nth(MAX_DESIGN_IDS).is_some() {
        return Err(Error::limit_exceeded(Limit::Documents, "`docids`", None, MAX_DESIGN_IDS).into());
    }
    ids.elements().map(|id| Ok(complete_design_id(&id.as_str().ok_or_else(invalid)?))).collect()
}
