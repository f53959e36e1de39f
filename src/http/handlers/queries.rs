//! `_find`, `_count` and `_explain`.

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use serde_json::json;

use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::Options;
use crate::http::response::{ArraySeparator, make_json_response};
use crate::http::state::ServerState;
use crate::http::streaming::{ResponseSource, stream_response};
use crate::json::{Json, quote};
use crate::{Query, QueryStream, couch};

pub(in crate::http) const EXPLAIN_OPTIONS: Options = Options::honoured(&["analyze"]);

pub(in crate::http) async fn find_documents(context: &mut RequestContext<'_>) -> HttpResult {
    let query = context.parse_json_text(|body| Ok(Query::parse(body)?)).await?;
    let started = query.requests_stats().then(Instant::now);
    let rows = context.collection().stream(&query).await?;
    let mut prefix = Vec::with_capacity(1024);
    prefix.extend_from_slice(br#"{"docs":["#);
    let source = FindResponse { rows, state: context.state.clone(), started, separator: Default::default() };
    stream_response(context, prefix, source).await
}

struct FindResponse {
    rows: QueryStream,
    state: Arc<ServerState>,
    /// `None` unless the query requests `execution_stats`.
    started: Option<Instant>,
    separator: ArraySeparator,
}

impl ResponseSource for FindResponse {
    async fn append_next(&mut self, output: &mut Vec<u8>) -> HttpResult<bool> {
        const TRAILER_BYTES: usize = 256;
        let batch = self.rows.next_batch().await?.unwrap_or_default();
        output.reserve(batch.iter().map(|document| document.json().len() + 1).sum::<usize>() + TRAILER_BYTES);
        for document in &batch {
            self.separator.append_to(output);
            output.extend_from_slice(document.json());
        }
        if !self.rows.is_finished() {
            return Ok(true);
        }
        let summary = self.rows.summary();
        self.state.metrics.record_query(&summary);
        output.extend_from_slice(br#"],"bookmark":"#);
        quote(summary.bookmark.as_deref().unwrap_or("nil"), output);
        if !summary.warnings.is_empty() {
            output.extend_from_slice(br#","warning":"#);
            quote(&summary.warnings.iter().map(couch::format_warning).collect::<Vec<_>>().join("\n"), output);
        }
        if let Some(started) = self.started {
            let stats = json!({
                "total_keys_examined": summary.stats.keys_examined,
                "total_docs_examined": summary.stats.documents_examined,
                "total_quorum_docs_examined": 0,
                "results_returned": summary.stats.returned,
                "execution_time_ms": started.elapsed().as_secs_f64() * 1e3,
                "snapshots": summary.stats.snapshots,
            });
            // Writing to a vector cannot fail.
            let _ = write!(output, r#","execution_stats":{stats}"#);
        }
        output.push(b'}');
        Ok(false)
    }
}

pub(in crate::http) async fn count_documents(context: &mut RequestContext<'_>) -> HttpResult {
    let query = context.parse_json_text(parse_count_query).await?;
    Ok(make_json_response(&json!({"count": context.collection().count(&query).await?})))
}

/// Rejects the options that a count would ignore.
fn parse_count_query(body: &[u8]) -> HttpResult<Query> {
    let query = Query::parse(body)?;
    let is_ignored = |(name, value): &(Json<'_>, Json<'_>)| {
        let is_default = matches!(value.0, b"0" | b"null" | b"false" | br#""""# | br#""nil""#);
        name.is_str("limit")
            || !is_default && ["skip", "bookmark", "execution_stats"].iter().any(|other| name.is_str(other))
    };
    match Json(body.trim_ascii()).members().find(is_ignored) {
        Some((name, _)) => {
            Err(HttpError::invalid_option(format!("_count counts all matches, so {name} does not apply.")))
        }
        None => Ok(query),
    }
}

pub(in crate::http) async fn explain_query(context: &mut RequestContext<'_>) -> HttpResult {
    let (collection, should_analyze) = (context.collection(), context.parse_flag("analyze")?);
    let (query, body) = context.parse_object(|body| Ok((Query::parse(body.0)?, body.0.to_vec()))).await?;
    let explanation = collection.explain(&query, should_analyze).await?;
    let indexes = collection.indexes().list().await?;
    Ok(make_json_response(&couch::format_explanation(collection.name(), Json(&body), &explanation, &indexes)))
}
