//! The endpoints for indexes that CouchDB lacks: `_catalog`, `_sql` and `_check`.

use serde_json::json;

use crate::http::auth::Permission;
use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::Options;
use crate::http::response::make_json_response;
use crate::json::Json;
use crate::sql::{self, Statement};

pub(in crate::http) const LIST_OPTIONS: Options = Options::honoured(&["type"]);
pub(in crate::http) const SQL_OPTIONS: Options = Options::honoured(&["wait"]);
const SQL_MEMBERS: Options = Options::honoured(&["sql"]);
const CHECK_MEMBERS: Options = Options::honoured(&["repair"]);

pub(in crate::http) async fn list_entries(context: &mut RequestContext<'_>) -> HttpResult {
    let indexes = context.collection().indexes();
    let entries = match context.parameter("type") {
        Some(index_type) => indexes.list_of_type(&index_type).await?,
        None => indexes.list().await?,
    };
    Ok(make_json_response(&json!({"indexes": entries})))
}

pub(in crate::http) async fn get_entry(context: &mut RequestContext<'_>) -> HttpResult {
    let index = context.collection().indexes().load(context.segments[2..].join("/").as_str()).await?;
    Ok(make_json_response(&json!(index.info().await?)))
}

pub(in crate::http) async fn run_sql(context: &mut RequestContext<'_>) -> HttpResult {
    let (collection, should_wait) = (context.collection(), context.parse_parameter("wait")?.unwrap_or(true));
    let statements = context.parse_object(parse_statements).await?;
    // The caller's permission applies only to this database.
    let mut names = statements.iter().map(Statement::collection);
    if let Some(other) = names.find(|name| name.to_lowercase() != collection.name().to_lowercase()) {
        return Err(HttpError::bad_request(format!("The statement is about {other:?}; send it to that database.")));
    }
    if !statements.iter().all(Statement::is_read_only) {
        context.permission.require(Permission::DatabaseAdmin)?;
    }

    let (indexes, mut rows, mut applied_count) = (collection.indexes(), Vec::new(), 0);
    let run = async {
        for (index, statement) in statements.iter().enumerate() {
            let started = statement.start(&indexes).await?;
            applied_count = if statement.is_read_only() { applied_count } else { index + 1 };
            rows.extend(started.rows);
            for build in started.builds.iter().filter(|_| should_wait) {
                build.wait().await?;
            }
        }
        HttpResult::Ok(())
    };
    match run.await {
        Ok(()) => Ok(make_json_response(&json!({"ok": true, "rows": rows}))),
        Err(error) if applied_count == 0 => Err(error),
        Err(error) => {
            Err(error
                .after_partial_success(&format!("the catalog changes up to statement {applied_count} are committed")))
        }
    }
}

fn parse_statements(body: Json<'_>) -> HttpResult<Vec<Statement>> {
    SQL_MEMBERS.validate_members(body)?;
    let text = body.member("sql").and_then(Json::as_str);
    Ok(sql::parse(&text.ok_or_else(|| HttpError::bad_request(r#"The body must be {"sql":"..."}."#))?)?)
}

pub(in crate::http) async fn check_indexes(context: &mut RequestContext<'_>) -> HttpResult {
    let (should_repair, indexes) = (context.parse_object(parse_repair_flag).await?, context.collection().indexes());
    let report = if should_repair { indexes.repair().await? } else { indexes.check().await? };
    let mut body = json!(report);
    body["ok"] = report.is_clean().into();
    Ok(make_json_response(&body))
}

fn parse_repair_flag(body: Json<'_>) -> HttpResult<bool> {
    CHECK_MEMBERS.validate_members(body)?;
    let Some(repair) = body.member("repair") else { return Ok(false) };
    repair.as_bool().ok_or_else(|| HttpError::bad_request(format!("`repair` must be true or false, not {repair}")))
}
