//! The state behind every public handle.

use std::sync::Arc;

use crate::catalog::Catalog;
use crate::config::Config;
use crate::error::Result;
use crate::index::{Environment, LayerState, Schema};
use crate::indexer::{WorkerRegistry, change_catalog};
use crate::kv::Database;
use crate::planner::{PlanCache, PlanRequest, Query, QueryMode};

pub(super) struct SharedLayer {
    pub(super) state: Arc<LayerState>,
    pub(super) workers: WorkerRegistry,
    plan_cache: PlanCache,
}

impl SharedLayer {
    pub(super) fn new(environment: Environment) -> Self {
        Self {
            state: LayerState::new(environment).into(),
            workers: WorkerRegistry::default(),
            plan_cache: PlanCache::default(),
        }
    }

    pub(super) fn environment(&self) -> &Environment {
        &self.state.environment
    }

    pub(super) fn database(&self) -> &Database {
        &self.environment().database
    }

    pub(super) fn config(&self) -> &Config {
        &self.environment().config
    }

    pub(super) fn create_plan_request<'a>(
        &'a self,
        schema: &'a Arc<Schema>,
        query: &'a Query,
        mode: QueryMode,
    ) -> PlanRequest<'a> {
        PlanRequest { schema, cache: &self.plan_cache, query, mode, is_explained: false }
    }
}

/// A collection of a layer, which need not exist.
#[derive(Clone)]
pub(super) struct CollectionHandle {
    pub(super) layer: Arc<SharedLayer>,
    pub(super) name: String,
}

impl std::fmt::Debug for CollectionHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}

impl CollectionHandle {
    pub(super) async fn change_catalog<T>(&self, edit: impl Fn(&mut Catalog) -> Result<T>) -> Result<T> {
        change_catalog(&self.layer.state, &self.name, edit).await
    }
}
