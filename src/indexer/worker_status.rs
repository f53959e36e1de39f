//! The health of the workers of one process.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::Error;

/// The result of [`Layer::worker_status`](crate::Layer::worker_status).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// Whether a [`worker`](crate::Layer::worker) of this layer has started and has not been dropped.
    pub is_running: bool,
    /// The number of panics that workers have caught.
    pub panic_count: u64,
    /// The collections whose last round of background work failed, by name. Each is being retried.
    pub failures: Vec<WorkerFailure>,
}

/// The last error of the background work of one collection.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerFailure {
    /// The name of the collection.
    pub collection: String,
    /// The error message.
    pub error: String,
    /// Whether the error was a panic.
    pub is_panic: bool,
}

#[derive(Default)]
struct Registry {
    running_count: usize,
    panic_count: u64,
    failures: BTreeMap<String, WorkerFailure>,
}

/// Clones share one state.
#[derive(Clone, Default)]
pub(crate) struct WorkerRegistry(Arc<Mutex<Registry>>);

/// Counts one worker as running until it is dropped.
pub(super) struct WorkerRegistration(WorkerRegistry);

impl Drop for WorkerRegistration {
    fn drop(&mut self) {
        self.0.0.lock().running_count -= 1;
    }
}

impl WorkerRegistry {
    pub(crate) fn get_status(&self) -> WorkerStatus {
        let Registry { running_count, panic_count, failures } = &*self.0.lock();
        WorkerStatus {
            is_running: *running_count > 0,
            panic_count: *panic_count,
            failures: failures.values().cloned().collect(),
        }
    }

    pub(super) fn register_worker(&self) -> WorkerRegistration {
        self.0.lock().running_count += 1;
        WorkerRegistration(self.clone())
    }

    /// Logs `error` unless it repeats the last one of `collection`. `None` stands for the supervisor.
    pub(super) fn record_failure(&self, collection: Option<&str>, error: &Error) {
        let (mut registry, is_panic) = (self.0.lock(), matches!(error, Error::TaskPanicked { .. }));
        registry.panic_count += u64::from(is_panic);
        let failure =
            collection.map(|name| WorkerFailure { collection: name.into(), error: error.to_string(), is_panic });
        if failure.is_none_or(|failure| {
            registry.failures.insert(failure.collection.clone(), failure.clone()) != Some(failure)
        }) {
            tracing::warn!(collection, %error, "background work failed and will be retried");
        }
    }

    pub(super) fn clear_failure(&self, collection: &str) {
        self.0.lock().failures.remove(collection);
    }
}
