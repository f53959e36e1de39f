//! Benchmarks in Rust. Each prints rates and their ratio from one run; `docs/performance.md` describes the method.
//!
//!     DOCUMENTS=FILE cargo bench --bench layer [--features fdb] -- SECTION...
//!
//! They use the cluster in `MANGO_TEST_CLUSTER_FILE`, or the embedded back end if it is unset. [`run_section`] lists
//! the sections.

#![allow(clippy::unwrap_used, clippy::expect_used)]

#[cfg(feature = "fdb")]
mod bare;
#[cfg(feature = "fdb")]
mod cluster;
mod context;
mod data;
mod features;
mod interfaces;
mod measure;
mod program;
mod sqlite;
mod stress;
mod workloads;

use std::sync::Arc;

use mango_layer::Store;
use mango_layer::kv::{Database, KeyRange, Tx};

use crate::context::BenchContext;
use crate::data::Dataset;
use crate::sqlite::Sqlite;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn run_section(section: &str, bench: &BenchContext) {
    match (section, &bench.cluster_file) {
        ("workloads", None) => workloads::run(bench, Some(Arc::new(Sqlite::new(bench.dataset)))).await,
        #[cfg(feature = "fdb")]
        ("workloads", Some(file)) => workloads::run(bench, Some(Arc::new(bare::BareClient::new(bench, file)))).await,
        ("alone", _) => workloads::run(bench, None::<Arc<Sqlite>>).await,
        #[cfg(feature = "fdb")]
        ("http", Some(file)) => cluster::measure_http_writes(bench, file).await,
        #[cfg(feature = "fdb")]
        ("trips", Some(file)) => cluster::measure_round_trips(bench, file).await,
        ("interfaces", _) => interfaces::run(bench).await,
        ("stress", _) => stress::run(bench).await,
        ("bloom", _) => features::measure_bloom_filter(bench).await,
        ("queries", _) => features::measure_queries(bench).await,
        ("maintenance", _) => features::measure_maintenance(bench).await,
        ("text", _) => features::measure_text_search(bench).await,
        _ => panic!("unknown benchmark section {section:?} for this back end"),
    }
}

fn main() {
    let cluster_file = std::env::var("MANGO_TEST_CLUSTER_FILE").ok().filter(|_| cfg!(feature = "fdb"));
    #[cfg(feature = "fdb")]
    #[expect(unsafe_code, reason = "the client is started once")]
    // SAFETY: this runs once, and the guard outlives the runtime.
    let _network = cluster_file.is_some().then(|| unsafe { foundationdb::boot() });
    let dataset = Box::leak(Box::new(Dataset::load()));
    let mut sections: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if sections.is_empty() {
        sections.push("workloads".into());
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for section in sections {
            let directory = tempfile::tempdir().unwrap();
            let database: Database = match &cluster_file {
                #[cfg(feature = "fdb")]
                Some(file) => foundationdb::Database::from_path(file).unwrap().into(),
                _ => Database::embedded(&directory).unwrap(),
            };
            let prefix_name = format!("b{:04x}", rand::random::<u16>());
            let prefix = foundationdb_tuple::pack(&prefix_name);
            let store = Store::open(database.clone(), &prefix).await.unwrap();
            let cluster_file = cluster_file.clone();
            let bench = &BenchContext { database, prefix_name, prefix, store, dataset, cluster_file };
            run_section(&section, bench).await;
            let clear_prefix = |tx: Tx| async move {
                tx.clear_range(&KeyRange::prefixed(&bench.prefix));
                Ok(())
            };
            bench.database.run(clear_prefix).await.unwrap();
        }
    });
}
