//! The database that a section runs on, and the set-up steps that sections share.

use std::time::{Duration, Instant};

use mango_layer::kv::{Bytes, Database};
use mango_layer::{BulkOptions, BulkReport, Collection, Definition, Query, Store};
use serde_json::Value;

use crate::data::Dataset;

pub struct BenchContext {
    pub database: Database,
    /// The value of `--prefix` that selects `prefix`.
    pub prefix_name: String,
    pub prefix: Vec<u8>,
    pub store: Store,
    pub dataset: &'static Dataset,
    pub cluster_file: Option<String>,
}

impl BenchContext {
    /// Creates an empty collection with the indexes in `definitions`.
    pub async fn create_collection(&self, name: &str, definitions: impl IntoIterator<Item = Definition>) -> Collection {
        let collection = self.store.create_collection(name).await.unwrap();
        build_indexes(&collection, definitions).await;
        collection
    }

    /// Waits until the database uses almost no CPU, for at most about a minute, so that the background writes of one
    /// step are not charged to the next.
    pub async fn wait_until_idle(&self) {
        const POLL_INTERVAL: Duration = Duration::from_millis(500);
        const MAX_POLLS: usize = 120;
        const MIN_BUSY_TICKS: u64 = 6;
        let pids = std::env::var("MANGO_CLUSTER_PIDS").unwrap_or("self".into());
        let sum_cpu_ticks = || pids.split(',').map(read_cpu_ticks).sum::<u64>();
        tokio::time::sleep(Duration::from_millis(if self.cluster_file.is_some() { 5000 } else { 200 })).await;
        for _ in 0..MAX_POLLS {
            let ticks_before = sum_cpu_ticks();
            tokio::time::sleep(POLL_INTERVAL).await;
            if sum_cpu_ticks() - ticks_before < MIN_BUSY_TICKS {
                return;
            }
        }
    }
}

/// Returns the user and system time of the process `pid` in clock ticks, or 0 if it does not exist.
fn read_cpu_ticks(pid: &str) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.split(' ').skip(13).take(2).flat_map(str::parse::<u64>).sum()
}

/// Returns the three indexes that every system has in the standard workloads.
pub fn make_standard_indexes() -> [Definition; 3] {
    [Definition::btree(["name"]), Definition::btree(["country", "population"]), Definition::btree(["timezone", "name"])]
}

pub fn parse_query(body: Value) -> Query {
    body.try_into().unwrap()
}

/// Creates each index under its default name, and returns when all are built.
pub async fn build_indexes(collection: &Collection, definitions: impl IntoIterator<Item = Definition>) {
    for definition in definitions {
        collection.indexes().create(definition.default_name(), definition).await.unwrap();
    }
    collection.indexes().run_maintenance_until_idle().await.unwrap();
}

/// Upserts `lines`, and returns the rate in documents per second and the report.
pub async fn import_lines(collection: &Collection, lines: &[Bytes], use_bloom_filter: bool) -> (f64, BulkReport<()>) {
    let mut options = BulkOptions::default();
    options.bloom.take_if(|_| !use_bloom_filter);
    let input = futures::stream::iter(lines.iter().map(|line| ((), line.clone())).collect::<Vec<_>>());
    let start = Instant::now();
    let report = collection.upsert(input, &options, drop).await.unwrap();
    assert_eq!(report.stored, lines.len() as u64, "{report:?}");
    (lines.len() as f64 / start.elapsed().as_secs_f64(), report)
}
