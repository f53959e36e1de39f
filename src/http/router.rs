//! The description of an endpoint, and matching a request against a table of them.

use std::borrow::Cow;

use futures::future::BoxFuture;
use hyper::Method;

use super::auth::Permission;
use super::context::RequestContext;
use super::error::{HttpError, HttpResult};
use super::options::Options;
use super::path::{DESIGN_PREFIX, LOCAL_PREFIX};

/// The `method` of an endpoint that accepts every method.
pub(super) const ANY_METHOD: &str = "*";
pub(super) const DEFAULT_METRIC_LABEL: &str = "other";

type Handler = for<'a> fn(&'a mut RequestContext<'_>) -> BoxFuture<'a, HttpResult>;

pub(super) struct Endpoint {
    /// `GET` also serves `HEAD`.
    method: &'static str,
    pattern: Vec<SegmentPattern>,
    pub(super) permission: Permission,
    pub(super) handler: Handler,
    /// The valid query parameters, or `None` if no parameter could change the result.
    pub(super) options: Option<&'static Options>,
    /// The value of the label `endpoint` in the metrics.
    pub(super) metric_label: &'static str,
    /// Whether a request can be repeated without effect.
    pub(super) is_read_only: bool,
}

#[derive(PartialEq)]
enum SegmentPattern {
    Literal(&'static str),
    /// `{db}`: a name that does not start with an underscore.
    Database,
    /// `{id}`: the id of an ordinary, design or local document.
    DocumentId,
    /// `{design}`: the id of a design document.
    DesignId,
    /// `{_name}`: a segment that starts with an underscore.
    Reserved,
    /// `{name}`: any segment.
    Any,
    /// `..`: any number of further segments.
    Rest,
}

impl SegmentPattern {
    fn parse(text: &'static str) -> Self {
        match text {
            "{db}" => Self::Database,
            "{id}" => Self::DocumentId,
            "{design}" => Self::DesignId,
            "{_name}" => Self::Reserved,
            "{name}" => Self::Any,
            ".." => Self::Rest,
            literal => Self::Literal(literal),
        }
    }

    fn matches(&self, segment: &str) -> bool {
        let is_reserved = segment.starts_with('_');
        match self {
            Self::Literal(literal) => segment == *literal,
            Self::Database => !is_reserved,
            Self::DocumentId => !is_reserved || segment.starts_with(DESIGN_PREFIX) || segment.starts_with(LOCAL_PREFIX),
            Self::DesignId => segment.starts_with(DESIGN_PREFIX),
            Self::Reserved => is_reserved,
            Self::Any | Self::Rest => true,
        }
    }
}

impl Endpoint {
    /// Creates an endpoint that accepts no query parameter. `path` is a sequence of [`SegmentPattern`]s.
    pub(super) fn new(method: &'static str, path: &'static str, permission: Permission, handler: Handler) -> Self {
        Self {
            method,
            pattern: path.split('/').filter(|segment| !segment.is_empty()).map(SegmentPattern::parse).collect(),
            permission,
            handler,
            options: Some(&Options::NONE),
            metric_label: DEFAULT_METRIC_LABEL,
            is_read_only: method == "GET",
        }
    }

    pub(super) fn options(self, options: &'static Options) -> Self {
        Self { options: Some(options), ..self }
    }

    pub(super) fn any_options(self) -> Self {
        Self { options: None, ..self }
    }

    pub(super) fn label(self, metric_label: &'static str) -> Self {
        Self { metric_label, ..self }
    }

    pub(super) fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    fn matches_path(&self, segments: &[Cow<'_, str>]) -> bool {
        let has_matching_length = match self.pattern.last() {
            Some(SegmentPattern::Rest) => segments.len() + 1 >= self.pattern.len(),
            _ => segments.len() == self.pattern.len(),
        };
        has_matching_length && self.pattern.iter().zip(segments).all(|(pattern, segment)| pattern.matches(segment))
    }
}

/// Returns the endpoint for `method` among those with the first pattern that matches `segments`, or else 404 or 405.
pub(super) fn find_endpoint<'a>(
    endpoints: &'a [Endpoint],
    method: &Method,
    segments: &[Cow<'_, str>],
) -> HttpResult<&'a Endpoint> {
    let first = endpoints.iter().position(|endpoint| endpoint.matches_path(segments)).ok_or_else(HttpError::missing)?;
    let candidates = endpoints[first..].iter().filter(|endpoint| endpoint.pattern == endpoints[first].pattern);
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    candidates.clone().find(|endpoint| endpoint.method == method || endpoint.method == ANY_METHOD).ok_or_else(|| {
        let mut allowed: Vec<_> = candidates.map(|endpoint| endpoint.method).collect();
        allowed.extend(allowed.contains(&"GET").then_some("HEAD"));
        allowed.sort_unstable();
        HttpError::method_not_allowed(allowed.join(","))
    })
}
