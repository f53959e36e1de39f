//! A handle on a back end, with the deadline, priority and runtime of its transactions.

use std::sync::Arc;
use std::time::Duration;

use super::idempotency::IdempotencyKeyPool;
use super::retry::{CommitMode, RetryLoop};
use super::transaction::{Backend, Priority, Tx};
use crate::error::Result;
use crate::runtime::{Runtime, TokioRuntime};

/// Long enough for a cluster to recover from the loss of a process.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(15);
/// A saturated cluster admits background transactions last, so their deadline is this many times longer.
const BACKGROUND_DEADLINE_FACTOR: u32 = 4;

/// An open database. Clones share the back end.
#[derive(Clone)]
pub struct Database {
    backend: Arc<dyn Backend>,
    runtime: Arc<dyn Runtime>,
    deadline: Duration,
    priority: Priority,
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Database").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}

impl<B: Backend> From<B> for Database {
    fn from(backend: B) -> Self {
        Self::new(Arc::new(backend))
    }
}

impl Database {
    /// Creates a handle on a shared back end. `From` takes an owned one.
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let runtime = Arc::new(TokioRuntime::default());
        Self { backend, runtime, deadline: DEFAULT_DEADLINE, priority: Priority::Normal }
    }

    /// Opens or creates an embedded database in `directory`, with the default cache size.
    #[cfg(feature = "embedded")]
    pub fn embedded(directory: impl AsRef<std::path::Path>) -> Result<Self> {
        use super::embedded::Embedded;
        Embedded::open(directory, Embedded::DEFAULT_CACHE_BYTES).map(Self::from)
    }

    /// Sets the time that a transaction may take over all its attempts. The default is 15 seconds.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Sets the source of time, tasks and randomness for this handle and every layer that is opened on it.
    #[must_use]
    pub fn with_runtime(self, runtime: Arc<dyn Runtime>) -> Self {
        Self { runtime, ..self }
    }

    /// Returns a handle whose transactions have [`Priority::Batch`] and four times the deadline.
    #[must_use]
    pub fn with_batch_priority(&self) -> Self {
        let deadline = self.deadline.saturating_mul(BACKGROUND_DEADLINE_FACTOR);
        Self { priority: Priority::Batch, deadline, ..self.clone() }
    }

    /// Returns the time that a transaction may take over all its attempts.
    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Returns the source of time, tasks and randomness.
    pub fn runtime(&self) -> &dyn Runtime {
        &*self.runtime
    }

    /// Fails if the back end is known to reject all writes; see [`Backend::check_writable`].
    pub fn check_writable(&self) -> Result<()> {
        self.backend.check_writable()
    }

    /// Starts one attempt, with no retry and no deadline.
    pub fn begin(&self) -> Result<Tx> {
        self.backend.begin(self.priority)
    }

    /// Runs `work` until an attempt succeeds, and commits nothing.
    pub async fn read<T, F: Future<Output = Result<T>>>(&self, mut work: impl FnMut(Tx) -> F) -> Result<T> {
        self.make_retry_loop(CommitMode::ReadOnly).run(|tx, _| work(tx)).await
    }

    /// Runs `work` and commits, until an attempt succeeds. `work` may be applied twice, so it must be idempotent.
    pub async fn run<T, F: Future<Output = Result<T>>>(&self, mut work: impl FnMut(Tx) -> F) -> Result<T> {
        self.make_retry_loop(CommitMode::AtLeastOnce).run(|tx, _| work(tx)).await
    }

    /// Like [`run`](Self::run), but an idempotency key from `keys` ensures that `work` is applied at most once.
    pub(crate) async fn run_idempotent<T, F: Future<Output = Result<T>>>(
        &self,
        keys: &IdempotencyKeyPool,
        mut work: impl FnMut(Tx) -> F,
    ) -> Result<T> {
        self.make_retry_loop(CommitMode::ExactlyOnce(keys)).run(|tx, _| work(tx)).await
    }

    pub(super) fn make_retry_loop<'a>(&'a self, commit_mode: CommitMode<'a>) -> RetryLoop<'a> {
        let Self { backend, runtime, deadline, priority } = self;
        let (backend, runtime) = (&**backend, &**runtime);
        RetryLoop { backend, runtime, priority: *priority, deadline: *deadline, commit_mode, max_size_reductions: 0 }
    }
}
