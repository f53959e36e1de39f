//! [`Layer`], from which every other handle is obtained.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::bound::Bound;
use super::catalog_editor::CatalogEditor;
use super::indexes::Indexes;
use super::query_stream::{QueryStream, retry_while_building};
use super::shared::{CollectionHandle, SharedLayer};
use crate::catalog::{create_collection, drop_collection, list_collections, upgrade_format};
use crate::collation::Collation;
use crate::config::Config;
use crate::documents::Documents;
use crate::error::Result;
use crate::executor::Execution;
use crate::index::{Environment, LayerState};
use crate::indexer::{WorkerStatus, require_collator, run_worker};
use crate::keyspace::Keyspace;
use crate::kv::{BatchLimits, BatchRunner, Database, InstrumentedTransaction, Isolation, Transaction, Tx};
use crate::planner::{Analysis, Explanation, PlanRequest, Query, QueryMode};

/// Indexes over documents that you store. Clones share one cache. Any number of processes may use one prefix.
///
/// The [crate documentation](crate) has an example.
#[derive(Clone)]
pub struct Layer(Arc<SharedLayer>);

impl std::fmt::Debug for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Layer").finish_non_exhaustive()
    }
}

impl Layer {
    /// Opens the layer whose keys all start with `prefix`, such as that of a directory. Nothing else may write there.
    pub async fn open(
        database: impl Into<Database>,
        prefix: impl AsRef<[u8]>,
        documents: impl Documents,
    ) -> Result<Self> {
        Self::open_with(database, prefix, documents, Config::default()).await
    }

    /// Like [`open`](Self::open), with the given settings.
    pub async fn open_with(
        database: impl Into<Database>,
        prefix: impl AsRef<[u8]>,
        documents: impl Documents,
        config: Config,
    ) -> Result<Self> {
        let (database, keys) = (database.into(), Keyspace::new(prefix.as_ref()));
        let upgrade = async |tx: Tx| upgrade_format(&*tx, &keys).await;
        database.run(&upgrade).await?;
        let environment = Environment { database, config, keys, documents: Box::new(documents) };
        Ok(Self(SharedLayer::new(environment).into()))
    }

    fn get_collection(&self, name: &str) -> CollectionHandle {
        CollectionHandle { layer: self.0.clone(), name: name.into() }
    }

    fn state(&self) -> &Arc<LayerState> {
        &self.0.state
    }

    fn environment(&self) -> &Environment {
        &self.0.state.environment
    }

    /// Returns the database on which it was opened.
    pub fn database(&self) -> &Database {
        &self.environment().database
    }

    /// Returns the settings with which it was opened.
    pub fn config(&self) -> &Config {
        &self.environment().config
    }

    /// Returns a key prefix inside the layer's own that the host may use.
    pub fn space(&self) -> Vec<u8> {
        self.environment().keys.host_prefix()
    }

    /// Creates a collection whose strings are ordered by ICU4X.
    pub async fn create_collection(&self, name: &str) -> Result<()> {
        self.create_collection_with(name, Collation::default()).await
    }

    /// Creates a collection with the given collator.
    pub async fn create_collection_with(&self, name: &str, collation: Collation) -> Result<()> {
        require_collator(collation)?;
        self.transact(|tx| async move { create_collection(&*tx, &self.environment().keys, name, collation).await })
            .await
    }

    /// Removes a collection, its indexes and its [`Scope::space`](crate::Scope::space), in one commit.
    pub async fn drop_collection(&self, name: &str) -> Result<()> {
        self.transact(|tx| async move { drop_collection(&*tx, &self.environment().keys, name).await }).await
    }

    /// Returns the names of all collections, in byte order.
    pub async fn collections(&self) -> Result<Vec<String>> {
        let records = self.database().read(|tx| async move { list_collections(&*tx, &self.environment().keys).await });
        Ok(records.await?.into_iter().map(|record| record.name).collect())
    }

    /// Returns the handle through which the indexes of `collection` are listed, created and checked.
    pub fn indexes(&self, collection: &str) -> Indexes {
        Indexes { collection: self.get_collection(collection) }
    }

    /// Starts a change to the indexes of `collection` in your transaction, to make several changes atomically.
    pub async fn edit_catalog<'a>(&self, tx: &'a dyn Transaction, collection: &str) -> Result<CatalogEditor<'a>> {
        CatalogEditor::open(self.get_collection(collection), tx).await
    }

    /// Joins your transaction, to write and query one collection. Bind again for each attempt.
    pub async fn bind<'a>(&'a self, tx: &'a dyn Transaction, collection: &str) -> Result<Bound<'a>> {
        self.state().foreground_count.fetch_add(1, Relaxed);
        Ok(Bound { layer: &self.0, tx, schema: self.state().get_schema(tx, collection).await? })
    }

    /// Runs `work` in a transaction and commits it, retrying as needed. Even if the result of a commit is lost, the
    /// work is applied exactly once and its value is returned.
    pub async fn transact<T, F: Future<Output = Result<T>>>(&self, work: impl FnMut(Tx) -> F) -> Result<T> {
        self.database().run_idempotent(&self.state().idempotency_keys, work).await
    }

    /// Returns a runner whose batches are applied exactly once, as the work of [`transact`](Self::transact) is.
    pub fn create_batch_runner(&self, max_limits: BatchLimits) -> BatchRunner {
        BatchRunner::new(self.database().clone(), max_limits)
            .with_idempotency_keys(self.state().idempotency_keys.clone())
    }

    /// Starts a query in a transaction of its own. After five seconds it continues in a new snapshot.
    pub async fn find(&self, collection: &str, query: &Query) -> Result<QueryStream> {
        QueryStream::start(&self.0, collection, query, QueryMode::Documents).await
    }

    /// Counts all matches, regardless of the query's `skip`, `limit` and bookmark.
    pub async fn count(&self, collection: &str, query: &Query) -> Result<u64> {
        let stream = QueryStream::start(&self.0, collection, query, QueryMode::Count).await?;
        Ok(stream.collect().await?.summary.stats.returned)
    }

    /// Returns the plan of a query. With `analyze`, it also runs the query in one transaction and reports its cost.
    pub async fn explain(&self, collection: &str, query: &Query, analyze: bool) -> Result<Explanation> {
        let attempt = |tx| self.explain_in(tx, collection, query, analyze);
        retry_while_building(&self.0, || self.database().read(attempt)).await
    }

    async fn explain_in(&self, tx: Tx, collection: &str, query: &Query, analyze: bool) -> Result<Explanation> {
        let (schema, runtime) = (self.state().get_schema(&*tx, collection).await?, self.database().runtime());
        // The description of a trained index depends on its model.
        for generation in schema.readable_generations() {
            generation.load_model(schema.create_context(self.environment(), &*tx, Isolation::Snapshot)).await?;
        }
        let (instrumented, start) = (InstrumentedTransaction::new(&*tx), runtime.now());
        let cx = schema.create_context(self.environment(), &instrumented, Isolation::Snapshot);
        let request =
            PlanRequest { is_explained: true, ..self.0.create_plan_request(&schema, query, QueryMode::Documents) };
        let mut execution = Execution::start(cx, request).await?;
        if analyze {
            execution.run_to_completion(cx, false).await?;
        }
        let milliseconds = runtime.elapsed_since(start).as_secs_f64() * 1e3;
        let analysis = Analysis { stats: execution.stats(), round_trips: instrumented.round_trips(), milliseconds };
        Ok(execution.explain(analyze.then_some(analysis)))
    }

    /// Returns the future that builds, catches up, retrains and upgrades the indexes of all collections. It never
    /// completes. Spawn it in one process or in many; dropping it at any time is safe.
    pub fn worker(&self) -> impl Future<Output = Infallible> + Send + 'static + use<> {
        run_worker(self.state().clone(), self.0.workers.clone())
    }

    /// Returns the health of this layer's [`worker`](Self::worker), for a health check or for metrics.
    pub fn worker_status(&self) -> WorkerStatus {
        self.0.workers.get_status()
    }
}
