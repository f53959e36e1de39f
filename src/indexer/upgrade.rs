//! Replaces indexes whose keys came from a collator or analyzer that this program lacks, without stopping writes.
//!
//! A process that cannot maintain a generation disables it, and queries scan instead. While an index is disabled, every
//! process records a heartbeat under the fingerprint of its own libraries. The rebuild starts when only one fingerprint
//! is active, so two releases that run side by side do not keep discarding each other's builds.

use std::time::Duration;

use super::catalog_change::apply_catalog_change;
use super::training::is_idle;
use super::version_change::start_build;
use crate::catalog::{GenerationRecord, IndexRecord, IndexState, read_catalog};
use crate::collation::{Collation, Collator};
use crate::error::Result;
use crate::index::{Generation, LayerState, Schema, read_heartbeat_ages, write_heartbeat};
use crate::kv::{Isolation, Tx};

/// Disables or discards every generation of `collection` that this program cannot maintain.
pub(crate) async fn disable_incompatible_generations(state: &LayerState, collection: &str) -> Result<()> {
    let environment = &state.environment;
    let disable = |tx: Tx| async move {
        let schema = Schema::compile(read_catalog(&*tx, &environment.keys, collection).await?, &environment.keys)?;
        let (mut catalog, mut disabled) = (schema.catalog.clone(), Vec::new());
        for generation in schema.generations.iter().filter(|generation| generation.is_incompatible()) {
            let indexes = catalog.indexes.iter_mut();
            indexes
                .filter(|index| index.uuid == generation.uuid)
                .for_each(|index| disable_generation(index, generation));
            write_heartbeat(schema.create_context(environment, &*tx, Isolation::Snapshot), generation);
            disabled.push(generation.clone());
        }
        apply_catalog_change(state, &*tx, &schema.catalog, catalog).await.map(|()| disabled)
    };
    for generation in environment.database.run(disable).await? {
        let requires = generation.missing_dependency.as_deref();
        tracing::warn!(collection, index = %generation.name, requires, "index disabled until it is rebuilt");
    }
    Ok(())
}

fn disable_generation(index: &mut IndexRecord, generation: &Generation) {
    let is_readable = index.state() == IndexState::Readable;
    if is_readable && !generation.is_current {
        let dependency = generation.missing_dependency.as_deref().unwrap_or_default();
        return index.fail_build(&format!("a process that writes to the collection lacks {dependency}"));
    }
    index.current = Some(GenerationRecord { state: IndexState::Disabled, ..generation.record.clone() });
    index.failure = None;
    if !generation.is_current {
        index.stop_build();
    }
}

/// Disables incompatible generations, and starts the rebuilds that are due. Returns whether it changed the catalog.
pub(crate) async fn upgrade_indexes(state: &LayerState, schema: &Schema) -> Result<bool> {
    if schema.has_incompatible_generation() {
        return disable_incompatible_generations(state, &schema.collection.name).await.map(|()| true);
    }
    if list_disabled(schema).next().is_none() {
        return Ok(false);
    }
    state.environment.database.run(|tx| start_due_rebuilds(state, tx, &schema.collection.name)).await
}

fn list_disabled(schema: &Schema) -> impl Iterator<Item = (usize, &Generation)> {
    let disabled = schema.generations.iter().filter(|generation| generation.awaits_rebuild());
    disabled.filter_map(|generation| {
        let position =
            schema.catalog.indexes.iter().position(|index| index.uuid == generation.uuid && is_idle(index))?;
        Some((position, &**generation))
    })
}

async fn start_due_rebuilds(state: &LayerState, tx: Tx, collection: &str) -> Result<bool> {
    let environment = &state.environment;
    let schema = Schema::compile(read_catalog(&*tx, &environment.keys, collection).await?, &environment.keys)?;
    let cx = schema.create_context(environment, &*tx, Isolation::Snapshot);
    let (mut catalog, quiet_period) = (schema.catalog.clone(), environment.config.knobs.upgrade_quiet_period);
    for (position, generation) in list_disabled(&schema).collect::<Vec<_>>() {
        let ages = read_heartbeat_ages(cx, generation).await?;
        if ages.own.unwrap_or(Duration::MAX) >= quiet_period / 4 {
            write_heartbeat(cx, generation);
        }
        if ages.youngest_other.is_none_or(|age| age >= quiet_period) {
            if Collator::find(catalog.collection.collation).is_none() {
                catalog.collection.collation = Collation::default();
            }
            start_build(&mut catalog, position, generation.record.version)?;
        }
    }
    let has_started = catalog != schema.catalog;
    apply_catalog_change(state, &*tx, &schema.catalog, catalog).await.map(|()| has_started)
}
