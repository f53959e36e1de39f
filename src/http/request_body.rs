//! Receiving and inflating a request body within its limits on size, time and memory.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout, timeout_at};

use super::error::{HttpError, HttpResult};
use super::memory::RequestMemory;

/// A body exists at once as received, as normalized and as parsed.
const COPIES_PER_BODY: usize = 3;
/// How long a body waits for room in the memory budget before the request gets 503.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(3);
/// After the client timeout, a body must have arrived at this average rate.
const MIN_BYTES_PER_SECOND: f64 = 10_000.0;
const MAX_DISCARDED_BYTES: usize = 64 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);
const INFLATE_STEP_BYTES: u64 = 1 << 20;
/// An upper bound on what normalizing JSON allocates for each member of an object that is not yet closed.
const BYTES_PER_OPEN_MEMBER: usize = 160;

pub(super) enum RequestBody {
    Unread(Incoming),
    /// Reading has failed or has not finished, so the connection cannot be reused.
    Incomplete,
    Consumed,
}

impl RequestBody {
    pub(super) fn new(body: Incoming) -> Self {
        if body.is_end_stream() { Self::Consumed } else { Self::Unread(body) }
    }

    /// Receives at most `max_bytes`, and reserves `memory` for them and their parsed copies.
    pub(super) async fn receive(
        &mut self,
        max_bytes: usize,
        client_timeout: Duration,
        memory: &mut RequestMemory,
    ) -> HttpResult<Bytes> {
        let Self::Unread(body) = self else { return Ok(Bytes::new()) };
        let declared_bytes = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        check_size(declared_bytes, max_bytes)?;
        memory.reserve_at_least(declared_bytes * COPIES_PER_BODY, MEMORY_TIMEOUT).await?;
        let result = read_frames(body, declared_bytes, max_bytes, client_timeout, memory).await;
        *self = if result.is_ok() { Self::Consumed } else { Self::Incomplete };
        result
    }

    /// Skips a short unread body. Returns whether the connection can be reused.
    pub(super) async fn try_discard(self) -> bool {
        match self {
            Self::Unread(body) if body.size_hint().lower() <= MAX_DISCARDED_BYTES as u64 => {
                matches!(timeout(DISCARD_TIMEOUT, Limited::new(body, MAX_DISCARDED_BYTES).collect()).await, Ok(Ok(_)))
            }
            Self::Unread(_) | Self::Incomplete => false,
            Self::Consumed => true,
        }
    }
}

async fn read_frames(
    body: &mut Incoming,
    declared_bytes: usize,
    max_bytes: usize,
    client_timeout: Duration,
    memory: &mut RequestMemory,
) -> HttpResult<Bytes> {
    let too_slow = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "The request body is too slow.");
    let (mut received, mut deadline) = (Vec::new(), Instant::now() + client_timeout);
    while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? {
        let frame =
            frame.map_err(|error| HttpError::bad_request(format!("The request body is incomplete: {error}")))?;
        let Ok(data) = frame.into_data() else { continue };
        if data.len() == declared_bytes && received.is_empty() {
            return Ok(data);
        }
        let byte_count = received.len() + data.len();
        check_size(byte_count, max_bytes)?;
        memory.reserve_at_least(byte_count * COPIES_PER_BODY, MEMORY_TIMEOUT).await?;
        received.reserve(declared_bytes.saturating_sub(received.len()));
        received.extend_from_slice(&data);
        let earned_time = Duration::from_secs_f64(data.len() as f64 / MIN_BYTES_PER_SECOND);
        deadline = (deadline + earned_time).min(Instant::now() + client_timeout);
    }
    Ok(received.into())
}

pub(super) fn check_size(byte_count: usize, max_bytes: usize) -> HttpResult<()> {
    if byte_count > max_bytes {
        return Err(HttpError::too_large(format!("The request body exceeds the limit of {max_bytes} bytes.")));
    }
    Ok(())
}

/// Inflates gzip data and grows `memory` with it. It stops after `max_bytes + 1` bytes.
pub(super) fn inflate_gzip(compressed: &[u8], max_bytes: usize, memory: &mut RequestMemory) -> HttpResult<Bytes> {
    let not_gzip = |error| HttpError::bad_request(format!("The request body is not gzip: {error}"));
    let (mut decoder, mut inflated) =
        (flate2::bufread::MultiGzDecoder::new(compressed).take(max_bytes as u64 + 1), Vec::new());
    while decoder.by_ref().take(INFLATE_STEP_BYTES).read_to_end(&mut inflated).map_err(not_gzip)? > 0 {
        memory.try_resize(memory.byte_count().max(inflated.len() * COPIES_PER_BODY))?;
    }
    Ok(inflated.into())
}

/// Returns an upper bound on the working memory for normalizing `json`, which need not be valid.
pub(super) fn estimate_normalizer_bytes(json: &[u8]) -> usize {
    // Deeper JSON is rejected before its members are collected.
    const MAX_TRACKED_DEPTH: usize = 256;
    let (mut outer_counts, mut open_members, mut max_open_members) = (Vec::new(), 0_usize, 0);
    let (mut bytes, mut is_in_string) = (json.iter(), false);
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{', false) if outer_counts.len() == MAX_TRACKED_DEPTH => break,
            (b'{', false) => outer_counts.push(open_members),
            (b'}', false) => open_members = outer_counts.pop().unwrap_or(0),
            (b':', false) => {
                open_members += 1;
                max_open_members = max_open_members.max(open_members);
            }
            _ => {}
        }
    }
    max_open_members.saturating_mul(BYTES_PER_OPEN_MEMBER)
}
