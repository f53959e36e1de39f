//! Waiting for the index builds that a request starts.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::http::context::RequestContext;
use crate::http::error::HttpResult;
use crate::{DefineOutcome, Error, IndexState};

/// Shorter than the usual 60-second timeout of proxies and clients.
const DEFAULT_TIMEOUT_MILLISECONDS: u32 = 30_000;

/// The query parameters `wait` and `timeout`.
#[derive(Clone, Copy)]
pub(super) struct BuildWait {
    /// `None` for `wait=false`.
    deadline: Option<Instant>,
}

impl BuildWait {
    pub(super) fn parse(context: &RequestContext<'_>) -> HttpResult<Self> {
        let milliseconds = context.parse_parameter("timeout")?.unwrap_or(DEFAULT_TIMEOUT_MILLISECONDS);
        let should_wait = context.parse_parameter("wait")?.unwrap_or(true);
        Ok(Self { deadline: should_wait.then(|| Instant::now() + Duration::from_millis(milliseconds.into())) })
    }

    /// Returns whether the requested definition is readable, or the error of its build.
    pub(super) async fn wait_until_readable(self, outcome: &DefineOutcome) -> HttpResult<bool> {
        let index = &outcome.index;
        let wait = async {
            let info = index.info().await?;
            // An unchanged, readable index may still record the failure of an earlier replacement.
            let failure = info.failure.filter(|_| outcome.changed || info.state == IndexState::Failed);
            match (info.build, self.deadline) {
                (None, _) if let Some(reason) = failure => {
                    Err(Error::BuildFailed { name: info.name.to_string(), reason })
                }
                (None, _) if info.state == IndexState::Readable => Ok(true),
                (Some(build), _) if build.paused => Ok(false),
                (_, Some(deadline)) => {
                    timeout_at(deadline, index.wait()).await.map_or(Ok(false), |result| result.map(|()| true))
                }
                (_, None) => Ok(false),
            }
        };
        match wait.await {
            Ok(is_readable) => Ok(is_readable),
            Err(error @ (Error::BuildFailed { .. } | Error::NoCollection { .. })) => Err(error.into()),
            // The definition is stored and a worker builds it, so a failure to observe the build is not the request's.
            Err(error) => {
                tracing::debug!(%error, index = %index.name(), "stopped waiting for a build");
                Ok(false)
            }
        }
    }
}
