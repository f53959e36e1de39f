//! The runner for every job that spans transactions: builds, catch-up, check, repair and bulk writes.

use super::cursor::BatchLimits;
use super::database::Database;
use super::idempotency::IdempotencyKeyPool;
use super::retry::{CommitMode, RetryLoop, RetryState};
use super::transaction::Tx;
use crate::error::Result;

/// The parameters of one attempt of a batch.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct BatchAttempt {
    /// The most work that this attempt may do. `bytes` must count what the batch removes as well as what it writes.
    pub limits: BatchLimits,
    /// The number of earlier attempts of this batch that conflicted.
    pub conflict_count: u32,
}

/// Runs the batches of one job, one transaction each, and adapts their size.
///
/// The limits are halved after each attempt that is too old, too large or timed out, and after each conflict but the
/// first. They double again after a batch that succeeds at its first attempt. A batch of one row that is still too
/// large fails with [`StorageError::TransactionTooLarge`](crate::StorageError::TransactionTooLarge).
///
/// ```
/// # #[tokio::main] async fn main() -> mango_layer::Result<()> {
/// use mango_layer::kv::{BatchLimits, BatchRunner, Database};
/// # let directory = tempfile::tempdir().unwrap();
/// let mut runner = BatchRunner::new(Database::embedded(&directory)?, BatchLimits::rows(200));
/// let mut next = 0_usize;
/// while next < 200 {
///     // All 200 values would exceed the size limit of a transaction.
///     next = runner.run(|tx, attempt| async move {
///         let end = 200.min(next + attempt.limits.rows);
///         (next..end).for_each(|number| tx.set(&number.to_be_bytes(), &[0; 60_000]));
///         Ok(end)
///     }).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct BatchRunner {
    database: Database,
    idempotency_keys: Option<IdempotencyKeyPool>,
    max_limits: BatchLimits,
    /// How many times the limits of the next batch are halved.
    reduction_count: u32,
}

impl std::fmt::Debug for BatchRunner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BatchRunner").field("max_limits", &self.max_limits).finish_non_exhaustive()
    }
}

impl BatchRunner {
    /// Creates a runner for idempotent batches of at most `max_limits`.
    pub fn new(database: Database, max_limits: BatchLimits) -> Self {
        Self { database, idempotency_keys: None, max_limits, reduction_count: 0 }
    }

    /// Applies each batch at most once, so that batches need not be idempotent.
    pub(crate) fn with_idempotency_keys(self, keys: IdempotencyKeyPool) -> Self {
        Self { idempotency_keys: Some(keys), ..self }
    }

    /// Runs one batch and commits it.
    pub async fn run<T, F: Future<Output = Result<T>>>(
        &mut self,
        work: impl FnMut(Tx, BatchAttempt) -> F,
    ) -> Result<T> {
        self.run_batch(true, work).await
    }

    /// Runs one batch that only reads.
    pub async fn read<T, F: Future<Output = Result<T>>>(
        &mut self,
        work: impl FnMut(Tx, BatchAttempt) -> F,
    ) -> Result<T> {
        self.run_batch(false, work).await
    }

    async fn run_batch<T, F: Future<Output = Result<T>>>(
        &mut self,
        commits: bool,
        mut work: impl FnMut(Tx, BatchAttempt) -> F,
    ) -> Result<T> {
        let commit_mode = match &self.idempotency_keys {
            _ if !commits => CommitMode::ReadOnly,
            Some(keys) => CommitMode::ExactlyOnce(keys),
            None => CommitMode::AtLeastOnce,
        };
        let (max_limits, initial_reductions) = (self.max_limits, self.reduction_count);
        let max_reductions = max_limits.rows.max(1).ilog2();
        let mut reductions = initial_reductions;
        let attempt = |tx, state: &RetryState| {
            let failure_count = state.overload_count + state.conflict_count.saturating_sub(1);
            reductions = (initial_reductions + failure_count).min(max_reductions);
            let [rows, bytes] = [max_limits.rows, max_limits.bytes].map(|limit| (limit >> reductions).max(1));
            work(tx, BatchAttempt { limits: BatchLimits { rows, bytes }, conflict_count: state.conflict_count })
        };
        let max_size_reductions = max_reductions - initial_reductions;
        let retry_loop = RetryLoop { max_size_reductions, ..self.database.make_retry_loop(commit_mode) };
        let outcome = retry_loop.run(attempt).await;
        self.reduction_count = reductions.saturating_sub(u32::from(reductions == initial_reductions));
        outcome
    }
}
