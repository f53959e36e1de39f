//! Builds generations while the collection is in use, in short rounds.
//!
//! Batches are idempotent and the checkpoint is only a watermark, so a crash or a concurrent builder costs only time.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::oneshot;
use futures::stream::FuturesUnordered;

use super::build_batch::{BuildJob, RangeOutcome, build_range};
use super::build_entries::BuildFailure;
use super::catalog_change::change_catalog;
use super::checkpoint::BuildCheckpoint;
use super::throttle::Throttle;
use super::training::train_generation;
use super::verification::find_duplicates;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::index::{Generation, LayerState, Schema};
use crate::kv::{Isolation, KeyRange, Tx};

/// The batches in flight drain at the end of each round, so a shorter round would leave a cluster idle.
const ROUND_DURATION: Duration = Duration::from_millis(1200);
/// Another builder is assumed to have stopped if its checkpoint has not changed for this long.
const LEASE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RoundOutcome {
    Progressed,
    /// Another task or process is doing the work.
    Waiting,
    Idle,
}

struct BuildTarget {
    generation: Arc<Generation>,
    checkpoint: BuildCheckpoint,
}

pub(crate) struct OnlineBuilder {
    state: Arc<LayerState>,
    collection: String,
    throttle: Throttle,
    /// The last checkpoint that this builder has read, and the time at which it first read it.
    observed: Option<(BuildCheckpoint, Duration)>,
}

impl OnlineBuilder {
    pub(crate) fn new(state: &Arc<LayerState>, collection: &str) -> Self {
        Self { state: state.clone(), collection: collection.into(), throttle: Throttle::new(state), observed: None }
    }

    /// Trains, fills or completes some of the collection's building generations.
    pub(crate) async fn run_round(&mut self) -> Result<RoundOutcome> {
        let state = self.state.clone();
        let Some(_lock) = state.try_lock_builds(&self.collection) else { return Ok(RoundOutcome::Waiting) };
        let (schema, mut targets) = self.read_targets().await?;
        if let Some(untrained) = targets.iter().find(|target| !target.generation.is_maintained()) {
            train_generation(&state, &self.collection, &untrained.generation).await?;
            return Ok(RoundOutcome::Progressed);
        }
        if targets.iter().any(|target| target.checkpoint.is_complete()) {
            self.complete_builds(&targets).await?;
            return Ok(RoundOutcome::Progressed);
        }
        targets.sort_by(|a, b| a.checkpoint.watermark.cmp(&b.checkpoint.watermark));
        let Some(lowest) = targets.first().map(|target| target.checkpoint.clone()) else {
            return Ok(RoundOutcome::Idle);
        };
        if self.is_leased_by_other(&lowest) {
            return Ok(RoundOutcome::Waiting);
        }
        // The targets with the lowest watermark continue alone until they reach the others. One scan then fills all.
        let ahead =
            targets.split_off(targets.partition_point(|target| target.checkpoint.watermark == lowest.watermark));
        let end = ahead.first().map_or(KeyRange::all().end, |target| target.checkpoint.watermark.clone());
        let rates =
            targets.iter().filter_map(|target| schema.find_index_record(&target.generation)?.max_documents_per_second);
        let rate = rates.min();
        self.scan_documents(targets, KeyRange { begin: lowest.watermark, end }, rate).await?;
        Ok(RoundOutcome::Progressed)
    }

    /// Returns the building generations that are not paused and whose keys this program can compute.
    async fn read_targets(&self) -> Result<(Arc<Schema>, Vec<BuildTarget>)> {
        let read = |tx: Tx| async move {
            let (schema, mut targets) = (self.state.get_schema(&*tx, &self.collection).await?, Vec::new());
            for generation in
                schema.generations.iter().filter(|index| !index.is_current && index.missing_dependency.is_none())
            {
                if schema.find_index_record(generation).is_some_and(|index| !index.is_paused) {
                    let checkpoint = BuildCheckpoint::read(&*tx, &generation.keys).await?;
                    targets.push(BuildTarget { generation: generation.clone(), checkpoint });
                }
            }
            Ok((schema, targets))
        };
        self.state.environment.database.read(read).await
    }

    fn is_leased_by_other(&mut self, checkpoint: &BuildCheckpoint) -> bool {
        let runtime = self.state.environment.runtime();
        self.observed.take_if(|(observed, _)| observed != checkpoint);
        let (_, observed_at) = self.observed.get_or_insert_with(|| (checkpoint.clone(), runtime.now()));
        checkpoint.builder_id > self.state.builder_id && runtime.elapsed_since(*observed_at) < LEASE_TIMEOUT
    }

    /// Indexes documents from the start of `ids` for one round, and stores the checkpoints.
    async fn scan_documents(
        &mut self,
        mut targets: Vec<BuildTarget>,
        mut ids: KeyRange,
        rate: Option<NonZeroU32>,
    ) -> Result<()> {
        let generations = targets.iter().map(|target| target.generation.clone()).collect();
        let job = Arc::new(BuildJob { state: self.state.clone(), collection: self.collection.clone(), generations });
        let runtime = job.state.environment.runtime();
        let (round_start, mut last_batch) = (runtime.now(), Duration::ZERO);
        let (mut running, mut outcomes) = (FuturesUnordered::new(), Vec::new());
        while !ids.is_empty() && runtime.elapsed_since(round_start) < ROUND_DURATION {
            let permit = self.throttle.acquire(&job.state, rate, last_batch).await;
            let (batch_start, (end_sender, end)) = (runtime.now(), oneshot::channel());
            running.push(runtime.spawn_task(build_range(job.clone(), ids.clone(), permit.max_documents, end_sender)));
            // A range that ends without sending has an outcome that stops the round.
            let Ok(end) = end.await else { break };
            ids.begin = end;
            while running.len() >= permit.concurrency {
                outcomes.extend(running.next().await);
            }
            last_batch = runtime.elapsed_since(batch_start);
        }
        outcomes.extend(running.collect::<Vec<_>>().await);
        for outcome in outcomes {
            let counts = match outcome? {
                RangeOutcome::Built(counts) => counts,
                RangeOutcome::Superseded => return Ok(()),
                RangeOutcome::Failed(BuildFailure { generation, reason }) => {
                    let failed =
                        generation.map_or(&job.generations[..], |position| &job.generations[position..=position]);
                    return self
                        .end_builds(failed.iter().map(|generation| (&**generation, Some(reason.clone()))).collect())
                        .await;
                }
            };
            for (BuildTarget { checkpoint, .. }, entry_count) in targets.iter_mut().zip(counts.entry_counts) {
                checkpoint.document_count = checkpoint.document_count.saturating_add(counts.document_count);
                checkpoint.entry_count = checkpoint.entry_count.saturating_add(entry_count);
            }
        }
        let elapsed_milliseconds = runtime.elapsed_since(round_start).as_millis() as u64;
        for BuildTarget { checkpoint, .. } in &mut targets {
            checkpoint.watermark.clone_from(&ids.begin);
            checkpoint.elapsed_milliseconds = checkpoint.elapsed_milliseconds.saturating_add(elapsed_milliseconds);
            checkpoint.builder_id = self.state.builder_id;
        }
        self.store_checkpoints(&targets).await
    }

    async fn store_checkpoints(&self, targets: &[BuildTarget]) -> Result<()> {
        let environment = &self.state.environment;
        let write = |tx: Tx| async move {
            let schema = self.state.get_schema(&*tx, &self.collection).await?;
            schema.create_context(environment, &*tx, Isolation::Serializable).add_catalog_conflict()?;
            for BuildTarget { generation, checkpoint } in targets {
                let is_building = schema.find_generation(generation).is_some_and(|latest| !latest.is_current);
                if is_building && BuildCheckpoint::read(&*tx, &generation.keys).await?.watermark < checkpoint.watermark
                {
                    checkpoint.write(&*tx, &generation.keys);
                }
            }
            Ok(())
        };
        environment.database.run(write).await
    }

    /// Ends the builds that have indexed every document, after checking unique indexes for duplicates.
    async fn complete_builds(&self, targets: &[BuildTarget]) -> Result<()> {
        let mut results = Vec::new();
        for BuildTarget { generation, .. } in targets.iter().filter(|target| target.checkpoint.is_complete()) {
            let pairs = find_duplicates(&self.state, &self.collection, generation).await?;
            let pairs: Vec<_> = pairs.iter().map(|[a, b]| format!("{a:.100?} and {b:.100?}")).collect();
            let failure = (!pairs.is_empty()).then(|| format!("these documents share a value: {}", pairs.join(", ")));
            results.push((&**generation, failure));
        }
        self.end_builds(results).await
    }

    /// Makes each generation readable or, if it has a failure reason, discards it. One that was superseded is ignored.
    async fn end_builds(&self, results: Vec<(&Generation, Option<String>)>) -> Result<()> {
        for (generation, reason) in
            results.iter().filter_map(|(generation, failure)| Some((generation, failure.as_ref()?)))
        {
            tracing::warn!(collection = self.collection, index = %generation.name, reason, "index build failed");
        }
        let edit = |catalog: &mut Catalog| {
            for (generation, failure) in &results {
                let Some(index) = catalog.find_building_index(generation.uuid, generation.record.number) else {
                    continue;
                };
                match (failure, index.next.clone()) {
                    (Some(reason), _) => index.fail_build(reason),
                    (None, Some(next)) => index.make_readable(next, self.state.environment.get_timestamp()),
                    (None, None) => {}
                }
            }
            Ok(())
        };
        change_catalog(&self.state, &self.collection, edit).await
    }
}
