//! Building responses.

use std::io;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http_body_util::{Either, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::{Body, Frame};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use serde_json::Value;

pub(super) type Response = hyper::Response<ResponseBody>;

type ChunkStream = BoxStream<'static, io::Result<Bytes>>;

pub(super) enum ResponseBody {
    Complete(Bytes),
    /// An error closes the connection without the last chunk, so no client mistakes a prefix for the whole body.
    Streamed(ChunkStream),
}

impl ResponseBody {
    /// Returns a body that holds `guard` until the stream is dropped.
    pub(super) fn streamed_with_guard(chunks: ChunkStream, guard: impl Send + 'static) -> Self {
        Self::Streamed(chunks.inspect(move |_| _ = &guard).boxed())
    }

    pub(super) fn into_http_body(self) -> impl Body<Data = Bytes, Error = Box<dyn std::error::Error + Send + Sync>> {
        match self {
            Self::Complete(bytes) => Either::Left(Full::new(bytes)),
            Self::Streamed(chunks) => Either::Right(StreamBody::new(chunks.map_ok(Frame::data))),
        }
    }
}

impl<T: Into<Bytes>> From<T> for ResponseBody {
    fn from(bytes: T) -> Self {
        Self::Complete(bytes.into())
    }
}

/// Returns a response whose `body` is JSON text.
pub(super) fn make_response(status: StatusCode, body: impl Into<ResponseBody>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Returns a response with status 200.
pub(super) fn make_json_response(body: &Value) -> Response {
    make_response(StatusCode::OK, body.to_string())
}

/// Sets a header, unless `value` is not a valid header value.
pub(super) fn with_header(mut response: Response, name: HeaderName, value: impl TryInto<HeaderValue>) -> Response {
    if let Ok(value) = value.try_into() {
        response.headers_mut().insert(name, value);
    }
    response
}

/// Writes the commas of a JSON array whose elements may be spread over several buffers.
#[derive(Default)]
pub(super) struct ArraySeparator {
    has_elements: bool,
}

impl ArraySeparator {
    /// Call it before appending each element.
    pub(super) fn append_to(&mut self, output: &mut Vec<u8>) {
        if std::mem::replace(&mut self.has_elements, true) {
            output.push(b',');
        }
    }
}

/// Appends each of `parts`, growing `output` at most once.
pub(super) fn append_parts(output: &mut Vec<u8>, parts: &[&[u8]]) {
    output.reserve(parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| output.extend_from_slice(part));
}
