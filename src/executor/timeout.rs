//! Enforces [`Config::query_timeout`](crate::Config::query_timeout), which restarts whenever a query makes progress.

use std::time::Duration;

use crate::documents::Document;
use crate::error::{Error, Result};

/// The timeout restarts after this many results, or after results of this size.
const PROGRESS_RESULTS: usize = 1000;
const PROGRESS_BYTES: usize = 1 << 20;

/// The execution time and the results since the query timeout last restarted.
#[derive(Default)]
pub(crate) struct TimeoutWindow {
    elapsed: Duration,
    result_count: usize,
    result_bytes: usize,
}

impl TimeoutWindow {
    pub(crate) fn record_time(&mut self, elapsed: Duration) {
        self.elapsed += elapsed;
    }

    pub(crate) fn record_results(&mut self, results: &[Document]) {
        self.result_count += results.len();
        self.result_bytes += results.iter().map(|result| result.json.len()).sum::<usize>();
        if self.result_count >= PROGRESS_RESULTS || self.result_bytes >= PROGRESS_BYTES {
            *self = Self::default();
        }
    }

    /// Returns the part of `timeout` that remains, or [`Error::QueryTimeout`] if there is none.
    pub(crate) fn check_remaining(&self, timeout: Duration) -> Result<Duration> {
        Some(timeout.saturating_sub(self.elapsed))
            .filter(|remaining| !remaining.is_zero())
            .ok_or(Error::QueryTimeout { timeout })
    }
}
