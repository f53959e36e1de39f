//! Responses that are produced incrementally. The next chunk is read only when the client has room for it.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use hyper::StatusCode;

use super::context::RequestContext;
use super::error::HttpResult;
use super::memory::RequestMemory;
use super::response::{ResponseBody, make_response};

/// A smaller response is sent complete, so an error can still change its status.
const MIN_CHUNK_BYTES: usize = 256 << 10;
/// One chunk is being sent while the next is produced.
const CHUNKS_IN_MEMORY: usize = 2;

/// Produces a JSON response in parts of bounded size.
pub(super) trait ResponseSource: Send + 'static {
    /// Appends the next part to `output`. Returns whether more parts follow.
    fn append_next(&mut self, output: &mut Vec<u8>) -> impl Future<Output = HttpResult<bool>> + Send;
}

/// Returns a response that consists of `prefix` and all parts of `source`. `context.memory` must cover what `source`
/// retains of the request.
pub(super) async fn stream_response(
    context: &mut RequestContext<'_>,
    prefix: Vec<u8>,
    mut source: impl ResponseSource,
) -> HttpResult {
    let mut first_chunk = prefix;
    if !fill_chunk(&mut source, &mut first_chunk).await? {
        return Ok(make_response(StatusCode::OK, first_chunk));
    }
    let (mut memory, memory_timeout) = (context.memory.take(), context.state.client_timeout);
    let source_bytes = memory.byte_count();
    memory.try_grow(first_chunk.len() * CHUNKS_IN_MEMORY)?;
    let reader = ChunkReader { source, memory, source_bytes, memory_timeout };
    let rest = stream::try_unfold(Some(reader), async |reader| match reader {
        None => Ok(None),
        Some(reader) => reader.read_chunk().await.map(Some).map_err(|error| {
            tracing::warn!(reason = ?error.reason, "a streamed response was aborted");
            io::Error::other(error.reason)
        }),
    });
    let chunks = stream::iter([Ok(first_chunk.into())]).chain(rest);
    Ok(make_response(StatusCode::OK, ResponseBody::Streamed(chunks.boxed())))
}

/// Appends parts until `chunk` is large enough to send. Returns whether more parts follow.
async fn fill_chunk(source: &mut impl ResponseSource, chunk: &mut Vec<u8>) -> HttpResult<bool> {
    while source.append_next(chunk).await? {
        // The embedded back end never suspends, so a long response would otherwise monopolize its thread.
        tokio::task::yield_now().await;
        if chunk.len() >= MIN_CHUNK_BYTES {
            return Ok(true);
        }
    }
    Ok(false)
}

struct ChunkReader<Source> {
    source: Source,
    /// Covers `source_bytes` and the largest chunks so far. It never shrinks, so later requests cannot take it away.
    memory: RequestMemory,
    source_bytes: usize,
    memory_timeout: Duration,
}

impl<Source: ResponseSource> ChunkReader<Source> {
    /// Returns the next chunk, and the reader unless that chunk is the last.
    async fn read_chunk(mut self) -> HttpResult<(Bytes, Option<Self>)> {
        let mut chunk = Vec::new();
        let has_more = fill_chunk(&mut self.source, &mut chunk).await?;
        self.memory.reserve_at_least(self.source_bytes + chunk.len() * CHUNKS_IN_MEMORY, self.memory_timeout).await?;
        Ok(if has_more { (chunk.into(), Some(self)) } else { (self.memory.attach_to(chunk.into()), None) })
    }
}
