//! The whole suite, as one program. Every test in `test_on_all_backends!` runs embedded and, with the `fdb` feature, on the
//! cluster that `MANGO_TEST_CLUSTER_FILE` names. `MANGO_CASES` multiplies the work of the randomised tests.

#![allow(clippy::unwrap_used, clippy::expect_used)]

#[macro_use]
mod support;

mod access;
mod batch_sizes;
mod binding;
mod bulk;
mod check;
mod cli;
#[cfg(feature = "fdb")]
mod cluster;
mod conformance;
mod crashes;
mod deferred;
mod documents;
mod embedded_storage;
mod export;
mod format;
mod growth;
mod host_documents;
mod http;
mod import;
mod import_couchdb;
mod index_statements;
mod kv_contract;
mod layering;
mod lifecycle;
mod limits;
mod manual;
mod mutation_fuzz;
mod paging;
mod phantoms;
mod plans_agree;
mod reads;
mod recorded_plans;
mod regex;
mod resources;
mod retries;
mod revisions;
mod schedules;
#[cfg(feature = "fdb")]
mod service;
mod simulation;
mod text;
mod upgrades;
mod vectors;
mod warnings;
mod worker;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
