//! A runtime whose randomness and scheduling are functions of a seed.

use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use mango_layer::{Runtime, TokioRuntime};
use parking_lot::Mutex;
use rand::prelude::*;

/// Uses tokio's clock, which a test may pause, for both monotonic and wall-clock time.
pub struct SeededRuntime {
    tokio: TokioRuntime,
    random: Mutex<StdRng>,
    clock_offset: Mutex<Duration>,
}

impl SeededRuntime {
    pub fn new(seed: u64) -> Self {
        Self {
            tokio: TokioRuntime::default(),
            random: StdRng::seed_from_u64(seed).into(),
            clock_offset: Mutex::default(),
        }
    }

    /// Moves the clock forward without waking any timer.
    pub fn advance_clock(&self, duration: Duration) {
        *self.clock_offset.lock() += duration;
    }
}

impl Runtime for SeededRuntime {
    fn now(&self) -> Duration {
        self.tokio.now() + *self.clock_offset.lock()
    }
    fn system_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.now()
    }
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.tokio.sleep(duration)
    }
    fn yield_now(&self) -> BoxFuture<'static, ()> {
        self.tokio.yield_now()
    }
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.tokio.spawn(task);
    }
    /// Runs `task` as an ordinary task, because another thread would complete it at an unpredictable point.
    fn spawn_blocking(&self, task: Box<dyn FnOnce() + Send>) {
        self.spawn(async move { task() }.boxed());
    }
    fn random_u64(&self) -> u64 {
        self.random.lock().random()
    }
}
