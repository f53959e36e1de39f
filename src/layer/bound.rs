//! The layer inside one transaction.

use std::sync::Arc;

use bytes::Bytes;

use super::query_stream::QueryPage;
use super::shared::SharedLayer;
use crate::documents::Scope;
use crate::error::{Result, StorageError};
use crate::executor::Execution;
use crate::index::{Change, Context, Precondition, Schema, update_documents};
use crate::indexer::disable_incompatible_generations;
use crate::kv::{Isolation, Transaction};
use crate::planner::{Query, QueryMode};

/// One collection in one attempt of your transaction.
///
/// If a collection is bound several times in one transaction, concurrent updates run one after the other.
pub struct Bound<'a> {
    pub(super) layer: &'a SharedLayer,
    pub(super) tx: &'a dyn Transaction,
    pub(super) schema: Arc<Schema>,
}

impl std::fmt::Debug for Bound<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bound").field("collection", &self.schema.collection.name).finish_non_exhaustive()
    }
}

impl Bound<'_> {
    /// A serializable context also conflicts on the catalog, because a conflict on an index's entries implies one on
    /// the documents only while writers maintain that index.
    fn create_context(&self, isolation: Isolation) -> Result<Context<'_>> {
        let cx = self.schema.create_context(self.layer.environment(), self.tx, isolation);
        if isolation == Isolation::Serializable {
            cx.add_catalog_conflict()?;
        }
        Ok(cx)
    }

    /// Returns the argument that your [`Documents`](crate::Documents) methods take, to call them directly.
    ///
    /// With [`Isolation::Serializable`], the commit also fails if the collection is dropped first.
    pub fn scope(&self, isolation: Isolation) -> Result<Scope<'_>> {
        self.create_context(isolation).map(Context::scope)
    }

    /// Reads a prefix of `ids` in parallel: all of them unless they exceed [`Knobs::fetch_bytes`](crate::Knobs), and at
    /// least one.
    pub async fn get_documents(&self, ids: &[&str], isolation: Isolation) -> Result<Vec<Option<Bytes>>> {
        self.create_context(isolation)?.fetch_documents(ids).await
    }

    /// Writes one document and updates every index. After an error, or if the future is dropped, nothing has been
    /// written.
    pub async fn update(&mut self, change: Change<'_>) -> Result<()> {
        self.update_many(&[change]).await?.into_iter().collect()
    }

    /// Writes documents with distinct ids, with the reads for all of them in parallel. Each change succeeds or fails
    /// separately; the outer error is the transaction's.
    pub async fn update_many(&mut self, changes: &[Change<'_>]) -> Result<Vec<Result<()>>> {
        self.update_many_if(changes, |_, _| Ok(())).await
    }

    /// Like [`update_many`](Self::update_many), but calls `precondition` with `(change_index, old_document)` before any
    /// write. `Err` rejects only that change. This checks a revision without an additional round trip.
    pub async fn update_many_if(
        &mut self,
        changes: &[Change<'_>],
        mut precondition: impl FnMut(usize, Option<&[u8]>) -> Result<()> + Send,
    ) -> Result<Vec<Result<()>>> {
        self.apply_changes(changes, None, &mut precondition).await
    }

    /// Like [`update_many_if`](Self::update_many_if), but processes only a non-empty prefix of `changes` whose old
    /// documents and mutations total about `max_bytes`. Returns one outcome for each change of that prefix.
    pub async fn update_prefix_if(
        &mut self,
        changes: &[Change<'_>],
        max_bytes: usize,
        mut precondition: impl FnMut(usize, Option<&[u8]>) -> Result<()> + Send,
    ) -> Result<Vec<Result<()>>> {
        self.apply_changes(changes, Some(max_bytes), &mut precondition).await
    }

    async fn apply_changes(
        &self,
        changes: &[Change<'_>],
        max_bytes: Option<usize>,
        precondition: &mut Precondition<'_>,
    ) -> Result<Vec<Result<()>>> {
        let (state, collection) = (&self.layer.state, &self.schema.collection);
        if self.schema.has_incompatible_generation() {
            // The catalog changes in a transaction of its own, after which this one could only conflict.
            Box::pin(disable_incompatible_generations(state, &collection.name)).await?;
            return Err(StorageError::Conflict.into());
        }
        let cx = self.schema.create_context(&state.environment, self.tx, Isolation::Serializable);
        let update = update_documents(cx, &self.schema, changes, max_bytes, precondition);
        state.transaction_locks.get(self.tx, collection.number).run_exclusive(update).await
    }

    /// Runs a query serializably. It sees this transaction's writes.
    pub async fn find(&self, query: &Query) -> Result<QueryPage> {
        let mut execution = self.execute(query, QueryMode::Documents).await?;
        Ok(QueryPage { documents: execution.take_results(), summary: execution.summary() })
    }

    /// Counts all matches serializably, regardless of the query's `skip`, `limit` and bookmark.
    pub async fn count(&self, query: &Query) -> Result<u64> {
        Ok(self.execute(query, QueryMode::Count).await?.stats().returned)
    }

    async fn execute(&self, query: &Query, mode: QueryMode) -> Result<Box<Execution>> {
        let cx = self.create_context(Isolation::Serializable)?;
        let run = async {
            let mut execution = Execution::start(cx, self.layer.create_plan_request(&self.schema, query, mode)).await?;
            execution.run_to_completion(cx, true).await.map(|()| execution)
        };
        self.layer.state.transaction_locks.get(self.tx, self.schema.collection.number).run_shared(run).await
    }
}
