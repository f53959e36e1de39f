//! A query that owns its transactions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::shared::SharedLayer;
use crate::documents::Document;
use crate::error::{Error, Result, StorageError};
use crate::executor::{Execution, QuerySummary, TimeoutWindow};
use crate::index::Schema;
use crate::kv::{Isolation, Tx};
use crate::planner::{Query, QueryMode};

const RETRY_DELAY: Duration = Duration::from_millis(10);
const BUILD_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One page of results.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueryPage {
    /// As many as the query's limit, unless this is the last page.
    pub documents: Vec<Document>,
    /// The bookmark, warnings and statistics.
    pub summary: QuerySummary,
}

impl QueryPage {
    /// Deserializes the documents.
    pub fn parse<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<Vec<T>> {
        self.documents.iter().map(Document::parse).collect()
    }
}

/// A running query, which holds one batch of results at a time.
///
/// If its transaction expires, it continues in a new one, as [`Stats::snapshots`](crate::Stats::snapshots) reports.
/// Every document that did not change meanwhile is still returned exactly once, and none is returned twice.
pub struct QueryStream {
    layer: Arc<SharedLayer>,
    schema: Arc<Schema>,
    /// `None` during a step, so that the step after a failed or cancelled one starts a new snapshot.
    tx: Option<Tx>,
    execution: Box<Execution>,
    timer: TimeoutWindow,
}

impl std::fmt::Debug for QueryStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("QueryStream").field("stats", &self.execution.stats()).finish_non_exhaustive()
    }
}

/// Repeats `attempt` while an index that it requires is building, up to the database's deadline.
pub(super) async fn retry_while_building<T, F: Future<Output = Result<T>>>(
    layer: &SharedLayer,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let (runtime, mut first_failure) = (layer.database().runtime(), None);
    loop {
        match attempt().await {
            Err(Error::IndexBuilding { .. })
                if runtime.elapsed_since(*first_failure.get_or_insert_with(|| runtime.now()))
                    < layer.database().deadline() =>
            {
                runtime.sleep(BUILD_POLL_INTERVAL).await;
            }
            outcome => return outcome,
        }
    }
}

impl QueryStream {
    /// Plans the query and runs its first step, which is the only one of most queries.
    pub(super) async fn start(
        layer: &Arc<SharedLayer>,
        collection: &str,
        query: &Query,
        mode: QueryMode,
    ) -> Result<Self> {
        let attempt = |tx: Tx| async move {
            let reader = &*tx;
            let run_first_step = |schema: Arc<Schema>| async move {
                let cx = schema.create_context(layer.environment(), reader, Isolation::Snapshot);
                let mut execution = Execution::start(cx, layer.create_plan_request(&schema, query, mode)).await?;
                let has_expired = match execution.step(cx).await {
                    Err(Error::Storage(StorageError::TooOld | StorageError::Timeout)) => true,
                    outcome => outcome.map(|()| false)?,
                };
                Ok((schema, execution, has_expired))
            };
            let (schema, execution, has_expired) =
                layer.state.read_optimistically(reader, collection, run_first_step).await?;
            let tx = (!has_expired && !execution.is_finished()).then_some(tx);
            Ok(Self { layer: layer.clone(), schema, tx, execution, timer: TimeoutWindow::default() })
        };
        let stream = retry_while_building(layer, || layer.database().read(attempt)).await?;
        layer.state.foreground_count.fetch_add(1, Relaxed);
        Ok(stream)
    }

    /// Returns the next results, or `None` at the end.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Document>>> {
        loop {
            let batch = self.execution.take_results();
            if self.execution.is_finished() {
                return Ok(Some(batch).filter(|batch| !batch.is_empty()));
            }
            if !batch.is_empty() {
                self.timer.record_results(&batch);
                return Ok(Some(batch));
            }
            Box::pin(self.step_within_timeouts()).await?;
        }
    }

    async fn step_within_timeouts(&mut self) -> Result<()> {
        let layer = self.layer.clone();
        let (runtime, deadline) = (layer.database().runtime(), layer.database().deadline());
        let timeout = layer.config().query_timeout.unwrap_or(Duration::MAX);
        let (start, remaining) = (runtime.now(), self.timer.check_remaining(timeout)?);
        // The embedded back end never waits, and a long scan must not keep other tasks from its thread.
        runtime.yield_now().await;
        let outcome = runtime.timeout(deadline.min(remaining), self.step_with_retries()).await;
        self.timer.record_time(runtime.elapsed_since(start));
        outcome.unwrap_or_else(|| match remaining <= deadline {
            true => Err(Error::QueryTimeout { timeout }),
            false => Err(StorageError::DeadlineExceeded { deadline, last: None, maybe_committed: false }.into()),
        })
    }

    async fn step_with_retries(&mut self) -> Result<()> {
        loop {
            match self.step().await {
                Err(Error::Storage(StorageError::TooOld | StorageError::Timeout)) => {
                    self.layer.database().runtime().yield_now().await
                }
                Err(error) if error.is_retryable() => self.layer.database().runtime().sleep(RETRY_DELAY).await,
                outcome => return outcome,
            }
        }
    }

    async fn step(&mut self) -> Result<()> {
        let Self { layer, schema, execution, .. } = self;
        let tx = match self.tx.take() {
            Some(tx) => tx,
            None => {
                let tx = layer.database().begin()?;
                *schema = layer.state.get_schema(&*tx, &schema.collection.name).await?;
                execution.resume(schema.create_context(layer.environment(), &*tx, Isolation::Snapshot), schema).await?;
                tx
            }
        };
        execution.step(schema.create_context(layer.environment(), &*tx, Isolation::Snapshot)).await?;
        self.tx = Some(tx);
        Ok(())
    }

    /// Whether all rows have been read. The last batch may not have been taken yet.
    pub fn is_finished(&self) -> bool {
        self.execution.is_finished()
    }

    /// Returns the bookmark after the last result that was read, with the warnings and statistics so far.
    pub fn summary(&self) -> QuerySummary {
        self.execution.summary()
    }

    /// Reads all remaining results into memory.
    pub async fn collect(mut self) -> Result<QueryPage> {
        let mut documents = self.next_batch().await?.unwrap_or_default();
        while let Some(mut batch) = self.next_batch().await? {
            documents.append(&mut batch);
        }
        Ok(QueryPage { documents, summary: self.summary() })
    }
}
