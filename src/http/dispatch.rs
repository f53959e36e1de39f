//! The steps of every request: admit, authenticate, route, authorize, validate options, handle, log and measure.

use std::sync::Arc;
use std::time::Instant;

use hyper::body::Incoming;
use hyper::header::{CONNECTION, SET_COOKIE};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};

use super::context::RequestContext;
use super::endpoints::ENDPOINTS;
use super::error::{HttpError, HttpResult};
use super::idle::BusyGuard;
use super::memory::RequestMemory;
use super::options::parse_query_string;
use super::path::split_path;
use super::request_body::RequestBody;
use super::response::{Response, ResponseBody, with_header};
use super::router::{DEFAULT_METRIC_LABEL, find_endpoint};
use super::state::ServerState;

pub(super) async fn dispatch_request(
    state: &Arc<ServerState>,
    request: Request<Incoming>,
    busy: BusyGuard,
) -> Response {
    let started = Instant::now();
    let (head, body) = request.into_parts();
    let (mut body, mut metric_label) = (RequestBody::new(body), DEFAULT_METRIC_LABEL);
    // Neither the query string nor any header is logged, since either may contain a secret.
    let (method, path) = (&head.method, head.uri.path());
    let response = handle_request(state, &head, &mut body, busy, &mut metric_label).await.unwrap_or_else(|error| {
        if error.status.is_server_error() && error.status != StatusCode::NOT_IMPLEMENTED {
            tracing::warn!(%method, path, reason = ?error.reason, "a request failed");
        }
        error.into_response()
    });
    let elapsed = started.elapsed();
    tracing::debug!(%method, path, status = response.status().as_u16(), took = ?elapsed);
    state.metrics.record_request(metric_label, response.status(), elapsed);
    if body.try_discard().await { response } else { with_header(response, CONNECTION, "close") }
}

/// Sets `metric_label` as soon as the endpoint is known.
async fn handle_request(
    state: &Arc<ServerState>,
    head: &Parts,
    body: &mut RequestBody,
    busy: BusyGuard,
    metric_label: &mut &'static str,
) -> HttpResult {
    let permit = state.request_permits.clone().try_acquire_owned();
    let permit = permit.map_err(|_| HttpError::unavailable("Too many concurrent requests; try again."))?;
    let segments = split_path(head.uri.path())?;
    let endpoint = find_endpoint(&ENDPOINTS, &head.method, &segments)?;
    *metric_label = endpoint.metric_label;

    let identity = state.authenticator.authenticate(&head.headers).await?;
    // Anonymous clients cannot hold connections against others by sending their bodies slowly.
    let busy = identity.is_some().then_some(busy);
    let database_name = segments.first().map_or("", AsRef::as_ref);
    let permission = state.authorizer.authorize(identity.as_ref(), database_name, endpoint.permission).await?;
    if let Some(options) = endpoint.options {
        // Clients add parameters such as `_nonce` to bypass caches.
        for (name, value) in parse_query_string(&head.uri).filter(|(name, _)| !name.starts_with('_')) {
            options.validate(&name, value.as_bytes())?;
        }
    }
    if head.method == Method::POST && head.headers.contains_key("x-http-method-override") {
        return Err(HttpError::unsupported("the header X-HTTP-Method-Override"));
    }

    let memory = RequestMemory::new(&state.memory_budget);
    let mut context = RequestContext { state, head, segments: &segments, identity, permission, body, memory };
    let mut response = (endpoint.handler)(&mut context).await?;
    if let Some(cookie) = context.identity.and_then(|identity| identity.renew_cookie(state.tls.is_some()))
        && !response.headers().contains_key(SET_COOKIE)
    {
        response = with_header(response, SET_COOKIE, cookie);
    }

    let (response_head, mut response_body) = response.into_parts();
    if let ResponseBody::Complete(bytes) = &response_body
        && let Err(error) = context.memory.try_resize(bytes.len())
        // The result of a write is sent regardless, since an error would invite the client to repeat the write.
        && endpoint.is_read_only
    {
        return Err(error.into());
    }
    response_body = match response_body {
        ResponseBody::Complete(bytes) => ResponseBody::Complete(context.memory.attach_to(bytes)),
        ResponseBody::Streamed(chunks) => ResponseBody::streamed_with_guard(chunks, (permit, busy)),
    };
    Ok(Response::from_parts(response_head, response_body))
}
