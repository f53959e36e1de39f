//! Limits the rate of a build: unlimited while this process is idle, and small batches while it serves requests.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::index::LayerState;

/// The period over which the foreground rate is measured, and the shortest delay between throttled batches.
const WINDOW: Duration = Duration::from_millis(20);
const MAX_DELAY: Duration = Duration::from_millis(100);
/// The foreground transactions per second above which the build is throttled.
const BUSY_RATE: f64 = 150.0;
/// The delay after a throttled batch, as a multiple of the batch's duration.
const DELAY_FACTOR: u32 = 12;
const MAX_CONCURRENT_BATCHES: usize = 4;

pub(super) struct Throttle {
    is_busy: bool,
    window_start: Duration,
    foreground_count_at_window_start: u64,
    /// The earliest start of the next batch under the index's rate limit.
    next_start: Duration,
}

/// The permission to start one batch.
pub(super) struct BatchPermit {
    pub(super) max_documents: usize,
    /// The number of batches that may be in flight, including this one.
    pub(super) concurrency: usize,
}

impl Throttle {
    pub(super) fn new(state: &LayerState) -> Self {
        let (now, foreground_count) = (state.environment.runtime().now(), state.foreground_count.load(Relaxed));
        Self { is_busy: true, window_start: now, foreground_count_at_window_start: foreground_count, next_start: now }
    }

    /// Waits until the next batch may start. `rate` is the limit in documents per second.
    pub(super) async fn acquire(
        &mut self,
        state: &LayerState,
        rate: Option<NonZeroU32>,
        last_batch: Duration,
    ) -> BatchPermit {
        let (runtime, knobs) = (state.environment.runtime(), &state.environment.config.knobs);
        let mut delay = self.next_start.saturating_sub(runtime.now());
        if self.is_busy && !last_batch.is_zero() {
            delay = delay.max((last_batch * DELAY_FACTOR).clamp(WINDOW, MAX_DELAY));
        }
        if !delay.is_zero() {
            runtime.sleep(delay).await;
        }
        let (now, foreground_count) = (runtime.now(), state.foreground_count.load(Relaxed));
        let elapsed = now.saturating_sub(self.window_start);
        if elapsed >= WINDOW {
            self.is_busy =
                (foreground_count - self.foreground_count_at_window_start) as f64 > BUSY_RATE * elapsed.as_secs_f64();
            (self.window_start, self.foreground_count_at_window_start) = (now, foreground_count);
        }
        let (mut max_documents, concurrency) = match self.is_busy {
            true => (knobs.throttled_batch_documents.max(1), 1),
            false => (knobs.indexer_batch_documents.max(1), MAX_CONCURRENT_BATCHES),
        };
        if let Some(rate) = rate.map(NonZeroU32::get) {
            max_documents = max_documents.min(rate.div_ceil(10) as usize);
            self.next_start = now + Duration::from_secs(max_documents as u64) / rate;
        }
        BatchPermit { max_documents, concurrency }
    }
}
