//! The retry loop, with its deadline, its backoff and its handling of commits whose result is unknown.

use std::time::Duration;

use super::idempotency::{IdempotencyKey, IdempotencyKeyPool};
use super::transaction::{Backend, Priority, Tx};
use crate::error::{Error, Result, StorageError};
use crate::runtime::Runtime;

const MIN_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_millis(250);

/// What the loop does after the closure succeeds.
#[derive(Clone, Copy)]
pub(super) enum CommitMode<'a> {
    /// Discards the transaction.
    ReadOnly,
    /// Commits, and runs the closure again if the result is unknown.
    AtLeastOnce,
    /// Commits with an idempotency key, and runs the closure again only if the commit is known not to be applied.
    ExactlyOnce(&'a IdempotencyKeyPool),
}

/// The outcome of the attempts so far. It is kept outside the loop's future so that it survives the deadline.
#[derive(Default)]
pub(super) struct RetryState {
    pub(super) conflict_count: u32,
    /// The number of attempts that were too old, too large or timed out.
    pub(super) overload_count: u32,
    last_error: Option<StorageError>,
    maybe_committed: bool,
    backoff: Duration,
}

/// The parameters of one run of the loop.
pub(super) struct RetryLoop<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) runtime: &'a dyn Runtime,
    pub(super) priority: Priority,
    pub(super) deadline: Duration,
    pub(super) commit_mode: CommitMode<'a>,
    /// [`StorageError::TransactionTooLarge`] is retried while `overload_count` is below this.
    pub(super) max_size_reductions: u32,
}

impl RetryLoop<'_> {
    /// Runs `work` until an attempt succeeds, an error is not retryable or the deadline passes.
    pub(super) async fn run<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl FnMut(Tx, &RetryState) -> F,
    ) -> Result<T> {
        let idempotency = match self.commit_mode {
            CommitMode::ExactlyOnce(pool) if self.backend.loses_commit_results() => {
                Some((pool, pool.acquire(self.runtime)))
            }
            _ => None,
        };
        let mut state = RetryState::default();
        let attempts = self.run_attempts(idempotency.as_ref(), work, &mut state);
        let outcome = self.runtime.timeout(self.deadline, attempts).await;
        let RetryState { last_error, maybe_committed, .. } = state;
        if let Some((pool, key)) = idempotency.filter(|_| !maybe_committed) {
            pool.release(key);
        }
        match outcome {
            Some(Err(Error::Storage(cause))) if maybe_committed => {
                Err(StorageError::MaybeCommitted(cause.into()).into())
            }
            Some(outcome) => outcome,
            None => {
                let last = last_error.map(Box::new);
                Err(StorageError::DeadlineExceeded { deadline: self.deadline, last, maybe_committed }.into())
            }
        }
    }

    async fn run_attempts<T, F: Future<Output = Result<T>>>(
        &self,
        idempotency: Option<&(&IdempotencyKeyPool, IdempotencyKey)>,
        mut work: impl FnMut(Tx, &RetryState) -> F,
        state: &mut RetryState,
    ) -> Result<T> {
        loop {
            let mut submitted_value = None;
            let attempt = async {
                let tx = self.backend.begin(self.priority)?;
                let value = work(tx.clone(), state).await?;
                if let CommitMode::ReadOnly = self.commit_mode {
                    return Ok(value);
                }
                if let Some((pool, key)) = idempotency {
                    pool.attach(key, &*tx)?;
                }
                let was_in_doubt = std::mem::replace(&mut state.maybe_committed, true);
                match tx.commit().await {
                    Ok(()) => {
                        state.maybe_committed = was_in_doubt;
                        Ok(value)
                    }
                    Err(Error::Storage(cause)) if cause.proves_abort() => {
                        state.maybe_committed = was_in_doubt;
                        Err(cause.into())
                    }
                    Err(error) => {
                        submitted_value = Some(value);
                        Err(error)
                    }
                }
            };
            let error = match attempt.await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if let (Some(value), Some((_, key))) = (submitted_value, idempotency)
                && Box::pin(self.resolve_commit(key, state)).await?
            {
                return Ok(value);
            }
            Box::pin(self.handle_error(error, state)).await?;
        }
    }

    /// Returns whether the commit with `key` was applied. After `false`, it can never be applied.
    async fn resolve_commit(&self, key: &IdempotencyKey, state: &mut RetryState) -> Result<bool> {
        state.last_error = Some(StorageError::CommitUnknown);
        loop {
            let attempt = async {
                let tx = self.backend.begin(self.priority)?;
                if key.is_committed(&*tx).await? {
                    return Ok(true);
                }
                key.fence(&*tx);
                tx.commit().await.map(|()| false)
            };
            match attempt.await {
                Ok(is_committed) => {
                    state.maybe_committed = false;
                    return Ok(is_committed);
                }
                Err(error) => self.handle_error(error, state).await?,
            }
        }
    }

    /// Records a retryable `error` and backs off. Returns any other error.
    async fn handle_error(&self, error: Error, state: &mut RetryState) -> Result<()> {
        let Error::Storage(cause) = error else { return Err(error) };
        match cause {
            StorageError::Conflict => state.conflict_count += 1,
            StorageError::TooOld | StorageError::Timeout => state.overload_count += 1,
            StorageError::TransactionTooLarge if state.overload_count < self.max_size_reductions => {
                state.overload_count += 1;
            }
            _ if cause.is_retryable() => {}
            _ => return Err(cause.into()),
        }
        state.last_error = Some(cause);
        // The first retry is immediate, because most conflicts are with a commit that has already completed.
        if !state.backoff.is_zero() {
            let jitter = self.runtime.random_u64() as f64 / u64::MAX as f64;
            self.runtime.sleep(state.backoff.mul_f64(jitter)).await;
        }
        state.backoff = (state.backoff * 2).clamp(MIN_BACKOFF, MAX_BACKOFF);
        Ok(())
    }
}
