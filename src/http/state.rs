//! What all connections of a server share.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::auth::{Authenticator, Authorizer};
use super::metrics::Metrics;
use crate::{MemoryBudget, Result, Store};

/// Further requests get 503.
const MAX_CONCURRENT_REQUESTS: usize = 4096;
const DEFAULT_CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct ServerState {
    pub(super) store: Store,
    pub(super) authenticator: Authenticator,
    pub(super) authorizer: Authorizer,
    pub(super) metrics: Metrics,
    pub(super) memory_budget: MemoryBudget,
    pub(super) tls: Option<TlsAcceptor>,
    /// How long a client may send or read nothing.
    pub(super) client_timeout: Duration,
    pub(super) request_permits: Arc<Semaphore>,
    /// One permit for each core. It bounds the threads that parse large bodies.
    pub(super) parser_permits: Arc<Semaphore>,
}

impl ServerState {
    /// `default_memory_bytes` is the size of the memory budget if the store's is unlimited.
    pub(super) async fn new(store: Store, admin: &str, password: &str, default_memory_bytes: usize) -> Result<Self> {
        let store_budget = Some(&store.layer().config().memory_budget).filter(|budget| budget.capacity() < usize::MAX);
        Ok(Self {
            authenticator: Authenticator::new(&store, admin, password).await?,
            authorizer: Authorizer::new(&store),
            metrics: Metrics::new(),
            memory_budget: store_budget.cloned().unwrap_or_else(|| MemoryBudget::new(default_memory_bytes)),
            tls: None,
            client_timeout: DEFAULT_CLIENT_TIMEOUT,
            request_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_REQUESTS)),
            parser_permits: Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get))),
            store,
        })
    }

    /// Runs `work` on a blocking thread. It continues if the request is cancelled, so it must own every permit and
    /// memory reservation that accounts for it.
    pub(super) async fn run_blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        self.store.layer().database().runtime().run_blocking(work).await
    }
}
