//! The accept loop. At the connection limit it closes the connection that has been idle longest.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tokio::time::{sleep, timeout};

use super::connection::serve_connection;
use super::idle::IdleTracker;
use super::state::ServerState;

const MAX_CONNECTIONS: usize = 10_000;
/// A connection is not evicted earlier, so that a new client has time to send its request.
const MIN_IDLE_TIME: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

/// Serves connections until `stop` completes and the requests in progress have finished.
pub(super) async fn accept_connections(state: Arc<ServerState>, listener: TcpListener, stop: impl Future<Output = ()>) {
    let (max_connections, shutdown) = (compute_connection_limit(), watch::Sender::new(false));
    let mut connections = Connections::default();
    let accept = async {
        loop {
            connections.wait_until_fewer_than(max_connections).await;
            match listener.accept().await {
                Ok((stream, _)) => {
                    let idle = Arc::new(IdleTracker::new());
                    connections
                        .spawn(idle.clone(), serve_connection(state.clone(), stream, idle, shutdown.subscribe()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    drop(listener);
    shutdown.send_replace(true);
    let _ = timeout(SHUTDOWN_TIMEOUT, shutdown.closed()).await;
    connections.tasks.shutdown().await;
}

/// Leaves half of the process's file descriptors to the storage engine.
fn compute_connection_limit() -> usize {
    #[cfg(unix)]
    if let Ok((soft_limit, _)) = rlimit::getrlimit(rlimit::Resource::NOFILE) {
        return (soft_limit / 2).clamp(2, MAX_CONNECTIONS as u64) as usize;
    }
    MAX_CONNECTIONS
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    handles: HashMap<task::Id, (Arc<IdleTracker>, AbortHandle)>,
}

impl Connections {
    fn spawn(&mut self, idle: Arc<IdleTracker>, connection: impl Future<Output = ()> + Send + 'static) {
        let handle = self.tasks.spawn(connection);
        self.handles.insert(handle.id(), (idle, handle));
    }

    fn remove(&mut self, finished: Result<(task::Id, ()), JoinError>) {
        self.handles.remove(&finished.map_or_else(|error| error.id(), |(id, ())| id));
    }

    async fn wait_until_fewer_than(&mut self, max_connections: usize) {
        while let Some(finished) = self.tasks.try_join_next_with_id() {
            self.remove(finished);
        }
        while self.tasks.len() >= max_connections {
            self.evict_longest_idle();
            if let Ok(Some(finished)) = timeout(RETRY_INTERVAL, self.tasks.join_next_with_id()).await {
                self.remove(finished);
            }
        }
    }

    fn evict_longest_idle(&self) {
        let candidates = self.handles.values().filter_map(|(idle, handle)| Some((idle.idle_since()?, idle, handle)));
        if let Some((since, idle, handle)) = candidates.min_by_key(|(since, ..)| *since)
            && since.elapsed() >= MIN_IDLE_TIME
            && idle.try_evict(since)
        {
            handle.abort();
        }
    }
}
