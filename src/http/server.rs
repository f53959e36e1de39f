//! The public handle that configures and runs a server.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use super::listener::accept_connections;
use super::state::ServerState;
use super::tls::load_acceptor;
use crate::{Result, Store};

/// A server that is ready to listen.
///
/// Request and response bodies are reserved from the store's [`Config::memory_budget`](crate::Config::memory_budget).
/// If that is unlimited, they have a budget of [`DEFAULT_MEMORY_BYTES`](Self::DEFAULT_MEMORY_BYTES) to themselves.
pub struct Server {
    state: ServerState,
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("tls", &self.state.tls.is_some()).finish_non_exhaustive()
    }
}

impl Server {
    /// The default size of a server's memory budget.
    pub const DEFAULT_MEMORY_BYTES: usize = 384 << 20;

    /// Creates a server whose administrator is `admin`. Other users are in [`Users`](crate::http::Users).
    ///
    /// `/_up` fails unless the caller runs [`Store::worker`].
    pub async fn new(store: Store, admin: &str, password: &str) -> Result<Self> {
        Ok(Self { state: ServerState::new(store, admin, password, Self::DEFAULT_MEMORY_BYTES).await? })
    }

    /// Enables TLS with the certificate chain and the private key in two PEM files.
    pub fn with_tls(mut self, certificates: &Path, key: &Path) -> Result<Self> {
        self.state.tls = Some(load_acceptor(certificates, key)?);
        Ok(self)
    }

    /// Sets how long a client may send or read nothing before it is disconnected. The default is 30 seconds, and the
    /// maximum is one day.
    #[must_use]
    pub fn with_client_timeout(mut self, timeout: Duration) -> Self {
        self.state.client_timeout = timeout.min(Duration::from_hours(24));
        self
    }

    /// Serves until `stop` completes, and then waits up to 20 seconds for the requests in progress.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        accept_connections(Arc::new(self.state), listener, stop).await;
    }
}
