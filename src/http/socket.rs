//! A TCP stream with a write timeout, which hyper lacks.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use super::idle::{BusyGuard, IdleTracker};

pub(super) struct Socket {
    stream: TcpStream,
    idle: Arc<IdleTracker>,
    write_timeout: Duration,
    /// Set while a write is blocked. The rest of a response is then unsent, so the connection is not idle.
    blocked_write: Option<(Pin<Box<Sleep>>, Option<BusyGuard>)>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, idle: Arc<IdleTracker>, write_timeout: Duration) -> Self {
        let _ = stream.set_nodelay(true);
        Self { stream, idle, write_timeout, blocked_write: None }
    }

    /// Reads and drops input until the client closes its side.
    pub(super) async fn discard_input(&self) {
        let mut buffer = vec![0; 16 << 10];
        while self.stream.readable().await.is_ok() {
            match self.stream.try_read(&mut buffer) {
                Ok(1..) => tokio::task::consume_budget().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => break,
            }
        }
    }

    fn apply_timeout(&mut self, context: &mut Context<'_>, write: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if write.is_ready() {
            self.blocked_write = None;
            return write;
        }
        let start_timer = || (Box::pin(sleep(self.write_timeout)), self.idle.mark_busy());
        ready!(self.blocked_write.get_or_insert_with(start_timer).0.as_mut().poll(context));
        // A normal close would keep the unsent bytes in the kernel for as long as the client stays connected.
        let _ = self.stream.set_zero_linger();
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.apply_timeout(context, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.apply_timeout(context, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
