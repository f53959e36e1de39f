//! The supervisor of background work. It watches the catalogs and runs one task for each collection that has work, so
//! that an error or a panic in one collection affects no other.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Semaphore;

use super::collection_maintenance::{CollectionMaintenance, POLL_INTERVAL};
use super::online_build::RoundOutcome;
use super::worker_status::WorkerRegistry;
use crate::catalog::{CollectionRecord, list_collections};
use crate::error::{Error, Result};
use crate::index::LayerState;
use crate::kv::Tx;
use crate::runtime::{Task, convert_panic};

/// The catalogs are listed at least this often, in case a watch is lost.
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_CONCURRENT_ROUNDS: usize = 8;

/// What the supervisor and its tasks share.
struct WorkerContext {
    state: Arc<LayerState>,
    registry: WorkerRegistry,
    round_permits: Semaphore,
}

struct SupervisedCollection {
    /// The record from which the need for a task was last decided.
    record: CollectionRecord,
    /// Dropping it cancels the task.
    task: Option<Task<Infallible>>,
}

async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(convert_panic)?
}

pub(crate) async fn run_worker(state: Arc<LayerState>, registry: WorkerRegistry) -> Infallible {
    let _registration = registry.register_worker();
    let worker = Arc::new(WorkerContext { state, registry, round_permits: Semaphore::new(MAX_CONCURRENT_ROUNDS) });
    let mut collections = BTreeMap::new();
    loop {
        if let Err(error) = catch_panic(supervise_until_change(&worker, &mut collections)).await {
            worker.registry.record_failure(None, &error);
            worker.state.environment.runtime().sleep(RETRY_DELAY).await;
        }
    }
}

/// Starts and stops tasks to match the catalogs, and waits until one of those changes. `collections` is by number.
async fn supervise_until_change(
    worker: &Arc<WorkerContext>,
    collections: &mut BTreeMap<u64, SupervisedCollection>,
) -> Result<()> {
    let (environment, runtime) = (&worker.state.environment, worker.state.environment.runtime());
    let list = |tx: Tx| async move {
        Ok((list_collections(&*tx, &environment.keys).await?, tx.watch(&environment.keys.catalog_change_counter())))
    };
    let (records, watch) = environment.database.run(list).await?;
    let records: BTreeMap<_, _> = records.into_iter().map(|record| (record.number, record)).collect();
    for (_, dropped) in collections.extract_if(.., |number, _| !records.contains_key(number)) {
        worker.registry.clear_failure(&dropped.record.name);
    }
    for (number, record) in records {
        if collections.get(&number).is_some_and(|known| known.record == record) {
            continue;
        }
        // Reading the schema also refreshes the cache. If that fails, the task reports why.
        let schema = catch_panic(worker.state.get_latest_schema(&record.name)).await;
        let has_work = record.needs_worker || !schema.is_ok_and(|schema| !schema.has_incompatible_generation());
        let running = collections.remove(&number).and_then(|known| known.task);
        let spawn = || runtime.spawn_task(maintain_collection(worker.clone(), record.name.clone()));
        let task = has_work.then(|| running.unwrap_or_else(spawn));
        if !has_work {
            worker.registry.clear_failure(&record.name);
        }
        collections.insert(number, SupervisedCollection { record, task });
    }
    match runtime.timeout(WATCH_TIMEOUT, watch).await {
        Some(Err(error)) if error.is_retryable() => runtime.sleep(POLL_INTERVAL).await,
        outcome => outcome.unwrap_or(Ok(()))?,
    }
    Ok(())
}

async fn maintain_collection(worker: Arc<WorkerContext>, collection: String) -> Result<Infallible> {
    let runtime = worker.state.environment.runtime();
    let mut maintenance = CollectionMaintenance::new(&worker.state, &collection);
    loop {
        let permit = worker.round_permits.acquire().await;
        let outcome = catch_panic(maintenance.run_round()).await;
        drop(permit);
        match outcome {
            Ok(_) | Err(Error::NoCollection { .. }) => worker.registry.clear_failure(&collection),
            Err(ref error) => worker.registry.record_failure(Some(&collection), error),
        }
        match outcome {
            Ok(RoundOutcome::Progressed) => runtime.yield_now().await,
            Ok(_) => runtime.sleep(POLL_INTERVAL).await,
            Err(_) => runtime.sleep(RETRY_DELAY).await,
        }
    }
}
