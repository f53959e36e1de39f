//! The server's own endpoints: the welcome, health, metrics, UUIDs and active tasks.

use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use serde_json::json;

use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::Options;
use crate::http::response::{make_json_response, make_response, with_header};
use crate::kv::{Isolation, Tx};
use crate::{Error, couch};

const MAX_UUIDS: usize = 1000;

pub(in crate::http) const UUID_OPTIONS: Options = Options::honoured(&["count"]);

pub(in crate::http) async fn get_welcome(_: &mut RequestContext<'_>) -> HttpResult {
    let vendor = json!({"name": "mango-layer", "version": env!("CARGO_PKG_VERSION")});
    // Clients select the parts of the API that they use by this version.
    let welcome = json!({"couchdb": "Welcome", "version": "3.5.0", "features": ["access-ready"], "vendor": vendor});
    Ok(make_json_response(&welcome))
}

/// The endpoint is anonymous, so its errors name no collection and no file.
pub(in crate::http) async fn check_health(context: &mut RequestContext<'_>) -> HttpResult {
    let layer = context.state.store.layer();
    if layer.database().check_writable().is_err() {
        return Err(HttpError::unavailable("The database is not writable; the server's log has the cause."));
    }
    let worker = layer.worker_status();
    if !worker.is_running {
        return Err(HttpError::unavailable("The background worker is not running."));
    }
    if worker.failures.iter().any(|failure| failure.is_panic) {
        return Err(HttpError::unavailable("The background worker panics; the server's log has the cause."));
    }
    let key = &layer.space();
    layer.database().read(|tx: Tx| async move { tx.get(key, Isolation::Snapshot).await }).await?;
    Ok(make_json_response(&json!({"status": "ok", "seeds": {}})))
}

pub(in crate::http) async fn get_metrics(context: &mut RequestContext<'_>) -> HttpResult {
    let state = context.state;
    let response = make_response(StatusCode::OK, state.metrics.encode(state.store.layer(), &state.memory_budget));
    Ok(with_header(response, CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8"))
}

pub(in crate::http) async fn generate_uuids(context: &mut RequestContext<'_>) -> HttpResult {
    let count = context.parse_parameter("count")?.unwrap_or(1);
    if count > MAX_UUIDS {
        return Err(HttpError::bad_request(format!("count is {count}, which exceeds the limit of {MAX_UUIDS}")));
    }
    let uuids: Vec<_> = (0..count).map(|_| uuid::Uuid::now_v7().simple().to_string()).collect();
    Ok(make_json_response(&json!({"uuids": uuids})))
}

pub(in crate::http) async fn list_active_tasks(context: &mut RequestContext<'_>) -> HttpResult {
    let (store, mut tasks) = (&context.state.store, Vec::new());
    for name in store.collections().await? {
        let indexes = match store.collection(&name).indexes().list().await {
            Err(Error::NoCollection { .. }) => continue,
            indexes => indexes?,
        };
        for (index, build) in indexes.iter().filter_map(|index| Some((index, index.build.as_ref()?))) {
            tasks.push(json!({
                "type": "indexer",
                "database": name,
                "design_document": couch::design_id(&index.name),
                "index": index.name.name,
                "changes_done": build.done,
                "total_changes": build.total,
                "progress": build.total.map(|total| (build.done.saturating_mul(100) / total.max(1)).min(100)),
                "seconds_left": build.time_left.map(|time_left| time_left.as_secs()),
                "paused": build.paused,
            }));
        }
    }
    Ok(make_json_response(&tasks.into()))
}
