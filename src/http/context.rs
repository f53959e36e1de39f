//! What a handler knows about its request: the path, headers, parameters, identity and body.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use hyper::Method;
use hyper::header::{AsHeaderName, CONTENT_ENCODING, CONTENT_TYPE, HeaderName};
use hyper::http::request::Parts;

use super::auth::{Identity, Permission};
use super::error::{HttpError, HttpResult};
use super::memory::RequestMemory;
use super::options::parse_query_string;
use super::request_body::{RequestBody, check_size, estimate_normalizer_bytes, inflate_gzip};
use super::state::ServerState;
use crate::Collection;
use crate::json::{Json, normalize_object};

/// The limit on a body after inflating.
const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_ANONYMOUS_BODY_BYTES: usize = 8 << 10;
/// A larger body takes more than about a millisecond to parse, so it is parsed on a blocking thread.
const MAX_INLINE_BODY_BYTES: usize = 256 << 10;

pub(super) struct RequestContext<'a> {
    pub(super) state: &'a Arc<ServerState>,
    pub(super) head: &'a Parts,
    /// The decoded path, which has matched the endpoint's pattern.
    pub(super) segments: &'a [Cow<'a, str>],
    /// `None` for an anonymous request.
    pub(super) identity: Option<Identity>,
    /// The caller's highest permission. It is exact if the endpoint requires at least [`Permission::Member`].
    pub(super) permission: Permission,
    pub(super) body: &'a mut RequestBody,
    pub(super) memory: RequestMemory,
}

impl<'a> RequestContext<'a> {
    /// Returns the collection that the first path segment names.
    pub(super) fn collection(&self) -> Collection {
        self.state.store.collection(&self.segments[0])
    }

    pub(super) fn header(&self, name: impl AsHeaderName) -> Option<&'a str> {
        std::str::from_utf8(self.head.headers.get(name)?.as_bytes()).ok()
    }

    /// Returns the entity tag in the header `name`, without its quotes.
    pub(super) fn entity_tag(&self, name: HeaderName) -> Option<&'a str> {
        self.header(name).map(|tag| tag.trim_start_matches("W/").trim_matches('"'))
    }

    pub(super) fn has_content_type(&self, media_type: &str) -> bool {
        let actual = self.header(CONTENT_TYPE).and_then(|header| header.split(';').next());
        actual.is_some_and(|actual| actual.trim().eq_ignore_ascii_case(media_type))
    }

    /// Returns the last value of the query parameter `name`.
    pub(super) fn parameter(&self, name: &str) -> Option<Cow<'a, str>> {
        parse_query_string(&self.head.uri).filter(|(key, _)| key == name).last().map(|(_, value)| value)
    }

    /// Parses the query parameter `name` in lower case, since Python clients capitalize booleans.
    pub(super) fn parse_parameter<T: FromStr>(&self, name: &str) -> HttpResult<Option<T>> {
        let invalid = |text: &str| HttpError::invalid_option(format!("Invalid value for {name}: {text:?}"));
        self.parameter(name).map(|text| text.to_ascii_lowercase().parse().map_err(|_| invalid(&text))).transpose()
    }

    /// Whether the boolean query parameter `name` is present and true.
    pub(super) fn parse_flag(&self, name: &str) -> HttpResult<bool> {
        Ok(self.parse_parameter(name)?.unwrap_or(false))
    }

    /// Calls `parse` with the body as a validated, normalized JSON object.
    pub(super) async fn parse_object<T: Send + 'static>(
        &mut self,
        parse: impl FnOnce(Json<'_>) -> HttpResult<T> + Send + 'static,
    ) -> HttpResult<T> {
        self.parse_json_text(|text| parse(Json(&normalize_object(text, &"the request body")?))).await
    }

    /// Calls `parse` with a body that is declared as JSON but not validated.
    pub(super) async fn parse_json_text<T: Send + 'static>(
        &mut self,
        parse: impl FnOnce(&[u8]) -> HttpResult<T> + Send + 'static,
    ) -> HttpResult<T> {
        // An HTML form on another site can send a POST, but not with this type.
        if self.head.method == Method::POST && !self.has_content_type("application/json") {
            return Err(HttpError::unsupported_media_type("Content-Type must be application/json"));
        }
        self.parse_body(parse).await
    }

    /// Receives and inflates the body, and calls `parse` with it: directly if it is small, or else on a blocking thread.
    pub(super) async fn parse_body<T: Send + 'static>(
        &mut self,
        parse: impl FnOnce(&[u8]) -> HttpResult<T> + Send + 'static,
    ) -> HttpResult<T> {
        let is_gzip = match self.header(CONTENT_ENCODING) {
            None | Some("identity") => false,
            Some("gzip") => true,
            Some(_) => return Err(HttpError::unsupported_media_type("Only gzip and identity encodings are supported")),
        };
        let max_bytes = if self.identity.is_some() { MAX_BODY_BYTES } else { MAX_ANONYMOUS_BODY_BYTES };
        let received = self.body.receive(max_bytes, self.state.client_timeout, &mut self.memory).await?;
        if received.len() <= MAX_INLINE_BODY_BYTES {
            if !is_gzip {
                return parse(&received);
            }
            let inflated = inflate_gzip(&received, MAX_INLINE_BODY_BYTES.min(max_bytes), &mut self.memory)?;
            check_size(inflated.len(), max_bytes)?;
            if inflated.len() <= MAX_INLINE_BODY_BYTES {
                return parse(&inflated);
            }
        }
        Box::pin(self.parse_large_body(received, is_gzip, parse)).await
    }

    async fn parse_large_body<T: Send + 'static>(
        &mut self,
        received: Bytes,
        is_gzip: bool,
        parse: impl FnOnce(&[u8]) -> HttpResult<T> + Send + 'static,
    ) -> HttpResult<T> {
        let permit = self.state.parser_permits.clone().acquire_owned().await;
        let mut memory = self.memory.take();
        let work = move || {
            let _permit = permit;
            let text = if is_gzip { inflate_gzip(&{ received }, MAX_BODY_BYTES, &mut memory)? } else { received };
            check_size(text.len(), MAX_BODY_BYTES)?;
            let body_bytes = memory.byte_count();
            memory.try_grow(estimate_normalizer_bytes(&text))?;
            let parsed = parse(&text)?;
            memory.try_resize(body_bytes)?;
            HttpResult::Ok((parsed, memory))
        };
        let parsed;
        (parsed, self.memory) = self.state.run_blocking(work).await??;
        Ok(parsed)
    }
}
