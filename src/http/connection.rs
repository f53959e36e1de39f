//! One connection: the TLS handshake, HTTP/1.1 and the close.
//!
//! Handlers and streamed responses run on the connection's task, so a disconnect cancels them.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::dispatch::dispatch_request;
use super::idle::IdleTracker;
use super::response::ResponseBody;
use super::socket::Socket;
use super::state::ServerState;

const MAX_HEADER_BYTES: usize = 64 << 10;
/// How long input is discarded after the last response. Closing a socket that has unread input resets it, and a
/// client that is still sending a rejected body would never see the status.
const LINGER_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves requests until the connection closes, or `shutdown` changes and the current request has finished.
pub(super) async fn serve_connection(
    state: Arc<ServerState>,
    stream: TcpStream,
    idle: Arc<IdleTracker>,
    mut shutdown: watch::Receiver<bool>,
) {
    let mut socket = Socket::new(stream, idle.clone(), state.client_timeout);
    let result = match &state.tls {
        None => serve_http(&state, &mut socket, &idle, &mut shutdown).await,
        Some(acceptor) => {
            let serve_https = async {
                let stream = timeout(state.client_timeout, acceptor.accept(&mut socket)).await??;
                serve_http(&state, stream, &idle, &mut shutdown).await
            };
            Box::pin(serve_https).await
        }
    };
    match result {
        Ok(()) => tokio::select! {
            _ = timeout(LINGER_TIMEOUT, socket.discard_input()) => {}
            _ = shutdown.wait_for(|is_shutting_down| *is_shutting_down) => {}
        },
        Err(error) => tracing::debug!(%error, "a connection failed"),
    }
}

async fn serve_http(
    state: &Arc<ServerState>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    idle: &Arc<IdleTracker>,
    shutdown: &mut watch::Receiver<bool>,
) -> io::Result<()> {
    let service = service_fn(|request| async move {
        let busy = idle.mark_busy().ok_or(io::ErrorKind::ConnectionAborted)?;
        io::Result::Ok(dispatch_request(state, request, busy).await.map(ResponseBody::into_http_body))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(state.client_timeout).max_buf_size(MAX_HEADER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        result = &mut connection => return result.map_err(io::Error::other),
        _ = shutdown.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}
