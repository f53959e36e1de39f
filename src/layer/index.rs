//! The operations on one index.

use std::num::NonZeroU32;
use std::time::Duration;

use uuid::Uuid;

use super::shared::CollectionHandle;
use crate::catalog::{Catalog, IndexName, IndexRecord, IndexState};
use crate::error::{Error, InvalidKind, Result};
use crate::index::normalize_definition;
use crate::indexer::{
    IndexInfo, IndexUsage, OnlineBuilder, RoundOutcome, read_index_info, read_index_usage, start_build,
    switch_to_version, upgrade_indexes,
};
use crate::kv::{Isolation, Tx};

const WAIT_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A handle on one index. If that is dropped and another index gets its name, the handle fails with
/// [`Error::StaleIndex`].
#[derive(Debug, Clone)]
pub struct Index {
    pub(super) collection: CollectionHandle,
    pub(super) name: IndexName,
    pub(super) uuid: Uuid,
}

impl Index {
    pub(super) fn new(collection: &CollectionHandle, record: &IndexRecord) -> Self {
        Self { collection: collection.clone(), name: record.name.clone(), uuid: record.uuid }
    }

    /// Returns the name of the index.
    pub fn name(&self) -> &IndexName {
        &self.name
    }

    fn find_position(&self, catalog: &Catalog) -> Result<usize> {
        let position =
            Some(catalog.require_index(&self.name)?).filter(|position| catalog.indexes[*position].uuid == self.uuid);
        position.ok_or_else(|| Error::StaleIndex { name: self.name.to_string() })
    }

    /// Calls `edit` with the catalog and the position of this index in it, and commits the result.
    async fn change<T>(&self, edit: impl Fn(&mut Catalog, usize) -> Result<T>) -> Result<T> {
        self.collection.change_catalog(|catalog| edit(catalog, self.find_position(catalog)?)).await
    }

    fn require_building<'a>(&self, index: &'a mut IndexRecord) -> Result<&'a mut IndexRecord> {
        let not_building = || Error::invalid(InvalidKind::Argument, format!("index {} is not building", self.name));
        Some(index).filter(|index| index.next.is_some()).ok_or_else(not_building)
    }

    /// Returns its definition, state and history.
    pub async fn info(&self) -> Result<IndexInfo> {
        let layer = &self.collection.layer;
        let read = |tx: Tx| async move {
            let schema = layer.state.get_schema(&*tx, &self.collection.name).await?;
            let index = &schema.catalog.indexes[self.find_position(&schema.catalog)?];
            read_index_info(schema.create_context(layer.environment(), &*tx, Isolation::Snapshot), index).await
        };
        layer.database().read(read).await
    }

    /// Returns its size and how much of the collection it covers.
    pub async fn usage(&self) -> Result<IndexUsage> {
        let layer = &self.collection.layer;
        let read = |tx: Tx| async move {
            let schema = layer.state.get_schema(&*tx, &self.collection.name).await?;
            let index = &schema.catalog.indexes[self.find_position(&schema.catalog)?];
            read_index_usage(schema.create_context(layer.environment(), &*tx, Isolation::Snapshot), index).await
        };
        layer.database().read(read).await
    }

    /// Waits until it is readable and no build of it is running, and builds it if no worker does. Dropping the future is
    /// safe.
    pub async fn wait(&self) -> Result<()> {
        let (state, collection) = (&self.collection.layer.state, &self.collection.name);
        let mut builder = OnlineBuilder::new(state, collection);
        loop {
            let schema = state.get_latest_schema(collection).await?;
            let index = &schema.catalog.indexes[self.find_position(&schema.catalog)?];
            if upgrade_indexes(state, &schema).await? {
                continue;
            }
            match (&index.next, index.failure.clone()) {
                (None, Some(reason)) => return Err(Error::BuildFailed { name: self.name.to_string(), reason }),
                (None, None) if index.state() != IndexState::Disabled => return Ok(()),
                _ if builder.run_round().await? == RoundOutcome::Progressed => {}
                _ => state.environment.runtime().sleep(WAIT_POLL_INTERVAL).await,
            }
        }
    }

    /// Creates a version with these properties set. It takes effect at once unless it requires different entries.
    pub async fn set_properties(&self, properties: &[(&str, &str)]) -> Result<()> {
        self.change(|catalog, position| {
            let index = &mut catalog.indexes[position];
            let target = &index.target_version()?.definition;
            let mut definition =
                properties.iter().fold(target.clone(), |definition, (name, value)| definition.property(*name, value));
            normalize_definition(&mut definition)?;
            if definition == *target {
                return Ok(());
            }
            let now = self.collection.layer.environment().get_timestamp();
            let version = index.add_version(definition, now);
            switch_to_version(catalog, position, version, now)
        })
        .await
    }

    /// Makes an earlier version current again, with a build if it requires different entries.
    pub async fn roll_back(&self, version: u32) -> Result<()> {
        self.change(|catalog, position| {
            let versions: Vec<u32> = catalog.indexes[position].versions.iter().map(|version| version.id).collect();
            if !versions.contains(&version) {
                let reason = format!("index {} has no version {version}; it has {versions:?}", self.name);
                return Err(Error::invalid(InvalidKind::Argument, reason));
            }
            switch_to_version(catalog, position, version, self.collection.layer.environment().get_timestamp())
        })
        .await
    }

    /// Builds it again. The old entries stay readable meanwhile.
    pub async fn rebuild(&self) -> Result<()> {
        self.change(|catalog, position| start_build(catalog, position, catalog.indexes[position].target_version()?.id))
            .await
    }

    /// Pauses its build. Writers continue to maintain the entries.
    pub async fn pause(&self) -> Result<()> {
        self.set_paused(true).await
    }

    /// Resumes its paused build.
    pub async fn resume(&self) -> Result<()> {
        self.set_paused(false).await
    }

    async fn set_paused(&self, is_paused: bool) -> Result<()> {
        self.change(|catalog, position| {
            self.require_building(&mut catalog.indexes[position]).map(|index| index.is_paused = is_paused)
        })
        .await
    }

    /// Limits its current and later builds to `rate` documents per second, or removes the limit.
    pub async fn limit_rate(&self, rate: Option<NonZeroU32>) -> Result<()> {
        self.change(|catalog, position| {
            catalog.indexes[position].max_documents_per_second = rate;
            Ok(())
        })
        .await
    }

    /// Cancels its build and removes the keys of that build. An index that has never been readable is dropped.
    pub async fn cancel(&self) -> Result<()> {
        self.change(|catalog, position| {
            self.require_building(&mut catalog.indexes[position])?.fail_build("it was cancelled");
            if catalog.indexes[position].current.is_none() {
                catalog.indexes.remove(position);
            }
            Ok(())
        })
        .await
    }

    /// Removes it with all its keys, in one commit.
    pub async fn drop(self) -> Result<()> {
        self.change(|catalog, position| Ok(catalog.indexes.remove(position))).await.map(drop)
    }
}
