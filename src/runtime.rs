//! The clock, timers, task spawning and randomness, behind one trait so that a deterministic simulator can supply them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use futures::channel::oneshot;
use futures::future::{BoxFuture, Either, RemoteHandle, select};
use futures::{FutureExt, poll};

use crate::error::{Error, Result};

/// The layer's only source of time, concurrency and randomness.
///
/// The default is [`TokioRuntime`]. [`Database::with_runtime`](crate::kv::Database::with_runtime) sets another.
pub trait Runtime: Send + Sync + 'static {
    /// Returns the monotonic time since an arbitrary fixed origin.
    fn now(&self) -> Duration;
    /// Returns the wall-clock time.
    fn system_time(&self) -> SystemTime;
    /// Completes after `duration`.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;
    /// Completes after other ready tasks have had an opportunity to run.
    fn yield_now(&self) -> BoxFuture<'static, ()>;
    /// Runs `task` to completion in the background.
    fn spawn(&self, task: BoxFuture<'static, ()>);
    /// Runs CPU-bound or blocking `task` where it does not delay asynchronous tasks.
    fn spawn_blocking(&self, task: Box<dyn FnOnce() + Send>);
    /// Returns uniformly distributed random bits. Processes that share a database must get different sequences.
    fn random_u64(&self) -> u64;
}

impl dyn Runtime {
    /// Returns the output of `future`, or `None` if it does not complete within `duration` of its first poll.
    pub async fn timeout<T>(&self, duration: Duration, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        // A future that completes at once, as reads of the embedded back end do, needs no timer.
        if let Poll::Ready(output) = poll!(&mut future) {
            return Some(output);
        }
        match select(future, self.sleep(duration)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// Runs `future` in the background until it completes or the returned handle is dropped.
    pub fn spawn_task<T: Send + 'static>(&self, future: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
        let (task, handle) = AssertUnwindSafe(future).catch_unwind().remote_handle();
        self.spawn(task.boxed());
        Task(handle)
    }

    /// Starts `work` through [`spawn_blocking`](Runtime::spawn_blocking). A panic becomes [`Error::TaskPanicked`].
    pub fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let (sender, receiver) = oneshot::channel();
        self.spawn_blocking(Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work))))));
        receiver
            .map(|outcome| {
                outcome.unwrap_or_else(|_| Err(Box::new("the runtime has shut down"))).map_err(convert_panic)
            })
            .boxed()
    }

    /// Returns 128 random bits.
    pub fn random_u128(&self) -> u128 {
        u128::from(self.random_u64()) << 64 | u128::from(self.random_u64())
    }

    /// Returns the wall-clock time since the Unix epoch.
    pub fn unix_time(&self) -> Duration {
        self.system_time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }

    /// Returns the time since `start`, an earlier value of [`now`](Runtime::now).
    pub fn elapsed_since(&self, start: Duration) -> Duration {
        self.now().saturating_sub(start)
    }
}

/// The result of a background task. Dropping it cancels the task; a panic becomes [`Error::TaskPanicked`].
#[must_use = "dropping a task cancels it"]
#[derive(Debug)]
pub struct Task<T>(RemoteHandle<Result<Result<T>, Box<dyn Any + Send>>>);

impl<T: 'static> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.poll_unpin(context).map(|outcome| outcome.map_err(convert_panic)?)
    }
}

pub(crate) fn convert_panic(payload: Box<dyn Any + Send>) -> Error {
    let message = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    Error::TaskPanicked { message: message.unwrap_or("no message").into() }
}

/// Uses the tokio runtime of the calling task, which must have its timer enabled.
#[derive(Debug, Clone, Copy)]
pub struct TokioRuntime {
    origin: tokio::time::Instant,
}

impl Default for TokioRuntime {
    fn default() -> Self {
        Self { origin: tokio::time::Instant::now() }
    }
}

impl Runtime for TokioRuntime {
    fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    fn system_time(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        tokio::time::sleep(duration).boxed()
    }

    fn yield_now(&self) -> BoxFuture<'static, ()> {
        tokio::task::yield_now().boxed()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawn_blocking(&self, task: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(task);
    }

    fn random_u64(&self) -> u64 {
        rand::random()
    }
}
