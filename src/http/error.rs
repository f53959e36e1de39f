//! Error responses, with CouchDB's statuses and error names.

use hyper::StatusCode;
use hyper::header::{ALLOW, RETRY_AFTER};
use serde_json::json;

use super::response::{Response, make_response, with_header};
use crate::{Error, Limit, StorageError, couch};

pub(super) type HttpResult<T = Response> = Result<T, HttpError>;

/// A failed request. Status 503 promises that the request had no effect and can be repeated.
#[derive(Debug)]
pub(super) struct HttpError {
    pub(super) status: StatusCode,
    /// The member `error` of the response.
    pub(super) name: &'static str,
    pub(super) reason: String,
    /// The header `Allow` of a 405 response.
    allowed_methods: Option<String>,
}

impl HttpError {
    pub(super) fn new(status: StatusCode, name: &'static str, reason: impl Into<String>) -> Self {
        Self { status, name, reason: reason.into(), allowed_methods: None }
    }

    pub(super) fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub(super) fn invalid_option(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "query_parse_error", reason)
    }

    pub(super) fn unauthorized(reason: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", reason)
    }

    pub(super) fn forbidden(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", reason)
    }

    pub(super) fn missing() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", "missing")
    }

    pub(super) fn method_not_allowed(allowed_methods: String) -> Self {
        let reason = format!("Only {allowed_methods} allowed");
        let error = Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", reason);
        Self { allowed_methods: Some(allowed_methods), ..error }
    }

    pub(super) fn too_large(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", reason)
    }

    pub(super) fn unsupported_media_type(reason: &str) -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "bad_content_type", reason)
    }

    pub(super) fn unsupported(feature: &str) -> Self {
        Error::unsupported(feature).into()
    }

    pub(super) fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    /// Adapts the error to a request of which `applied_part` has taken effect, so that it does not invite a retry.
    pub(super) fn after_partial_success(mut self, applied_part: &str) -> Self {
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            (self.status, self.name) = (StatusCode::INTERNAL_SERVER_ERROR, "partially_applied");
        }
        self.reason = format!("{} ({applied_part})", self.reason);
        self
    }

    pub(super) fn into_response(self) -> Response {
        let response = make_response(self.status, json!({"error": self.name, "reason": self.reason}).to_string());
        match self.allowed_methods {
            Some(methods) => with_header(response, ALLOW, methods),
            None if self.status == StatusCode::SERVICE_UNAVAILABLE => with_header(response, RETRY_AFTER, 1),
            None => response,
        }
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        let (status, name) = match &error {
            _ if error.is_maybe_committed() => {
                let reason = format!("{error}; read the current state before repeating the write");
                return Self::new(StatusCode::INTERNAL_SERVER_ERROR, "commit_unknown", reason);
            }
            Error::NoCollection { .. } => {
                return Self::new(StatusCode::NOT_FOUND, "not_found", "Database does not exist.");
            }
            Error::NoDocument { .. } => return Self::missing(),
            Error::RevisionConflict { .. } => {
                return Self::new(StatusCode::CONFLICT, "conflict", "Document update conflict.");
            }
            // Clients answer 409 by reading the document and retrying, which would never succeed.
            Error::UniqueViolation { .. } => return Self::forbidden(error.to_string()),
            Error::MemoryBudgetExceeded { requested, capacity } if requested > capacity => {
                return Self::too_large(format!(
                    "The request needs {requested} bytes, more than the server's memory budget of {capacity} bytes."
                ));
            }
            Error::Storage(StorageError::TransactionTooLarge) => return Self::too_large(error.to_string()),
            Error::MemoryBudgetExceeded { .. }
            | Error::QueryTimeout { .. }
            | Error::IndexBuilding { .. }
            | Error::Storage(StorageError::DeadlineExceeded { .. } | StorageError::NotCommitted(_)) => {
                return Self::unavailable(error.to_string());
            }
            _ if error.is_retryable() => return Self::unavailable(error.to_string()),
            Error::Invalid { kind, .. } => (StatusCode::BAD_REQUEST, couch::error_name(*kind)),
            Error::LimitExceeded { limit: Limit::DocumentBytes, .. } => {
                (StatusCode::PAYLOAD_TOO_LARGE, "document_too_large")
            }
            Error::LimitExceeded { .. } => (StatusCode::BAD_REQUEST, "over_limit"),
            Error::Unindexable { .. } => (StatusCode::BAD_REQUEST, "doc_validation"),
            Error::Unsupported { .. } => (StatusCode::NOT_IMPLEMENTED, "not_implemented"),
            Error::CollectionExists { .. } => (StatusCode::PRECONDITION_FAILED, "file_exists"),
            Error::NoIndex { .. } => (StatusCode::NOT_FOUND, "not_found"),
            Error::IndexExists { .. } | Error::StaleIndex { .. } => (StatusCode::CONFLICT, "conflict"),
            Error::BuildFailed { .. } => (StatusCode::CONFLICT, "build_failed"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error"),
        };
        Self::new(status, name, error.to_string())
    }
}
