//! All background work of one collection, in rounds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::catch_up::CatchUp;
use super::online_build::{OnlineBuilder, RoundOutcome};
use super::training::{is_idle, retrain_if_outgrown};
use super::upgrade::upgrade_indexes;
use crate::error::Result;
use crate::index::LayerState;

/// Pending updates are polled, because a key that every writer changed in order to wake a worker would be hot.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct CollectionMaintenance {
    state: Arc<LayerState>,
    collection: String,
    builder: OnlineBuilder,
    /// By generation number.
    catch_ups: BTreeMap<u64, CatchUp>,
}

impl CollectionMaintenance {
    pub(super) fn new(state: &Arc<LayerState>, collection: &str) -> Self {
        let builder = OnlineBuilder::new(state, collection);
        Self { state: state.clone(), collection: collection.into(), builder, catch_ups: BTreeMap::new() }
    }

    /// Runs one round of each job. A job that fails does not prevent the others; the first error is returned.
    pub(super) async fn run_round(&mut self) -> Result<RoundOutcome> {
        let Self { state, collection, builder, catch_ups } = self;
        let build_outcome = builder.run_round().await;
        let schema = state.get_latest_schema(collection).await?;
        let mut results = vec![upgrade_indexes(state, &schema).await];
        catch_ups
            .retain(|number, _| schema.readable_generations().any(|generation| generation.record.number == *number));
        for generation in schema.readable_generations().collect::<Vec<_>>() {
            if generation.is_deferred {
                let catch_up = catch_ups.entry(generation.record.number).or_insert_with(|| CatchUp::new(state));
                results.push(catch_up.run_round(state, collection, generation).await);
            }
            if schema.find_index_record(generation).is_some_and(is_idle) {
                results.push(retrain_if_outgrown(state, collection, generation).await);
            }
        }
        results
            .into_iter()
            .try_fold(build_outcome?, |outcome, result| Ok(if result? { RoundOutcome::Progressed } else { outcome }))
    }
}

pub(crate) async fn run_maintenance_until_idle(state: &Arc<LayerState>, collection: &str) -> Result<()> {
    let mut maintenance = CollectionMaintenance::new(state, collection);
    loop {
        match maintenance.run_round().await? {
            RoundOutcome::Idle => return Ok(()),
            RoundOutcome::Waiting => state.environment.runtime().sleep(POLL_INTERVAL).await,
            RoundOutcome::Progressed => state.environment.runtime().yield_now().await,
        }
    }
}
