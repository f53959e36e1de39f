//! Everything that happens to an index apart from writes and queries: catalog changes, builds, catch-up, upgrades and
//! checks, and the worker that runs them. Every job that spans transactions uses a [`BatchRunner`](crate::kv::BatchRunner).

mod build_batch;
mod build_entries;
mod catalog_change;
mod catch_up;
mod checkpoint;
mod collection_maintenance;
mod index_info;
mod inline_build;
mod online_build;
mod scrubber;
mod throttle;
mod training;
mod upgrade;
mod verification;
mod version_change;
mod worker;
mod worker_status;

pub(crate) use catalog_change::{apply_catalog_change, change_catalog};
pub(crate) use collection_maintenance::run_maintenance_until_idle;
pub use index_info::{BuildProgress, IndexInfo, IndexUsage};
pub(crate) use index_info::{read_index_info, read_index_usage};
pub(crate) use online_build::{OnlineBuilder, RoundOutcome};
pub(crate) use scrubber::scrub_collection;
pub use scrubber::{CheckReport, Inconsistency, InconsistencyKind};
pub(crate) use upgrade::{disable_incompatible_generations, upgrade_indexes};
pub(crate) use version_change::{complete_definition, require_collator, start_build, switch_to_version};
pub(crate) use worker::run_worker;
pub(crate) use worker_status::WorkerRegistry;
pub use worker_status::{WorkerFailure, WorkerStatus};
