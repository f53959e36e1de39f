//! The eleven workloads of `benches/peers` through the library, compared with a baseline in the same process.
//!
//! `WORKLOADS=point,scan` selects workloads. `load` and `build` always run.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use icu_collator::CollatorBorrowed;
use mango_layer::{Collection, Definition, DocumentWrite, Error, Query};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::context::{BenchContext, build_indexes, import_lines, make_standard_indexes, parse_query};
use crate::data::{City, Dataset, increment_population};
use crate::measure::{Operation, measure_interleaved, measure_rate, measure_seconds, print_comparison};

pub const PAGE_SIZE: usize = 25;
/// The limit of the queries that return every match.
pub const MAX_RESULTS: usize = 1000;
const QUERY_POOL_SIZE: usize = 4800;
const CLIENT_COUNT: usize = 16;

pub enum ReadRequest {
    /// Equality on `name`.
    Point(String),
    /// Equality on an element of `aliases`.
    Array(String),
    /// The most populous cities of the country of `city_index`, with at least that city's population.
    Range { city_index: usize, is_covered: bool },
    /// Any cities in `countries` with at least the population of `city_index`.
    In { countries: Vec<String>, city_index: usize },
    /// An inclusive range of the unindexed `location.lat`.
    Scan(f64, f64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum SetupStep {
    CreateIndexes,
    Load,
    DropIndexes,
    CreateArrayIndex,
    DropArrayIndex,
}

/// A system under test.
pub trait System: Send + Sync + 'static {
    const NAME: &str;
    type PreparedRead: Send + Sync;

    /// Does untimed set-up for `step`. A baseline's is called after the layer has run that step.
    async fn prepare_step(&self, _step: SetupStep) {}
    async fn run_step(&self, step: SetupStep);
    fn prepare_read(&self, read: &ReadRequest) -> Self::PreparedRead;
    /// Returns the number of results, or `None` if the system does not evaluate the predicate.
    fn read(&self, read: &Self::PreparedRead) -> impl Future<Output = Option<usize>> + Send;
    /// Inserts a copy of the document at `index`, with its name replaced by `name` if that is given.
    fn insert(&self, index: usize, name: Option<&str>) -> impl Future<Output = ()> + Send;
    /// Reads the document at `index`, increments its population and writes it back.
    fn update(&self, index: usize) -> impl Future<Output = ()> + Send;
    /// Returns the number of documents plus the sum of their populations, which reveals lost or repeated writes.
    async fn compute_checksum(&self) -> Option<u64>;
}

/// Returns the ICU sort key of `text` in the root locale.
pub fn make_sort_key(text: &str) -> Vec<u8> {
    thread_local!(static COLLATOR: CollatorBorrowed<'static> = CollatorBorrowed::try_new(Default::default(), Default::default()).unwrap());
    let mut key = Vec::new();
    let Ok(()) = COLLATOR.with(|collator| collator.write_sort_key_to(text, &mut key));
    key
}

/// Returns `(json, id)` of a copy of the document at `index`, with its name replaced by `name` if that is given.
pub fn copy_with_name(dataset: &Dataset, index: usize, name: Option<&str>) -> (String, String) {
    let (json, id) = dataset.copy_document(index, index);
    let format_member = |name: &str| format!(r#""name":{}"#, json!(name));
    let replace_name = |name| json.replacen(&format_member(&dataset.city(index).name), &format_member(name), 1);
    (name.map_or(json.clone(), replace_name), id)
}

/// Samples values with their match counts, omitting those whose count differs between ICU and bytewise equality.
fn sample_equality_values(dataset: &Dataset, get_values: fn(&City) -> &[String]) -> Vec<(String, usize)> {
    let mut random = StdRng::seed_from_u64(1);
    let sampled: Vec<&String> = (0..QUERY_POOL_SIZE)
        .filter_map(|_| get_values(dataset.cities.choose(&mut random)?).choose(&mut random))
        .collect();
    let mut counts: HashMap<_, _> = sampled.iter().map(|value| (make_sort_key(value), (*value, 0))).collect();
    for city_values in dataset.cities.iter().map(get_values) {
        for value in city_values
            .iter()
            .enumerate()
            .filter(|(index, value)| !city_values[..*index].contains(value))
            .map(|(_, value)| value)
        {
            counts
                .entry(make_sort_key(value))
                .and_modify(|(spelling, count)| *count += if *spelling == value { 1 } else { MAX_RESULTS });
        }
    }
    sampled
        .into_iter()
        .map(|value| (value.clone(), counts[&make_sort_key(value)].1))
        .filter(|(_, count)| *count < MAX_RESULTS)
        .collect()
}

/// Returns the seeded requests of `workload`, each with its expected result count.
pub fn generate_reads(dataset: &Dataset, workload: &str) -> Vec<(ReadRequest, usize)> {
    let mut random = StdRng::seed_from_u64(1);
    let mut populations = HashMap::<&str, Vec<u64>>::new();
    dataset.cities.iter().for_each(|city| populations.entry(&city.country).or_default().push(city.population));
    populations.values_mut().for_each(|values| values.sort_unstable_by(|a, b| b.cmp(a)));
    let count_at_least = |country: &str, city_index: usize| {
        populations[country].partition_point(|population| *population >= dataset.cities[city_index].population)
    };
    let mut sample_index = || random.random_range(0..dataset.cities.len());
    let generate_read = |_| {
        let city_index = sample_index();
        match workload {
            "scan" => {
                let min_latitude = dataset.cities[city_index].location.lat;
                let latitudes = min_latitude..=min_latitude + 0.01;
                let match_count = dataset.cities.iter().filter(|city| latitudes.contains(&city.location.lat)).count();
                (ReadRequest::Scan(*latitudes.start(), *latitudes.end()), match_count.min(MAX_RESULTS))
            }
            "in" => {
                let mut countries: Vec<String> =
                    (0..5).map(|_| dataset.cities[sample_index()].country.clone()).collect();
                countries.sort();
                countries.dedup();
                let count =
                    countries.iter().map(|country| count_at_least(country, city_index)).sum::<usize>().min(PAGE_SIZE);
                (ReadRequest::In { countries, city_index }, count)
            }
            _ => (
                ReadRequest::Range { city_index, is_covered: workload == "covered" },
                count_at_least(&dataset.cities[city_index].country, city_index).min(PAGE_SIZE),
            ),
        }
    };
    let generate_equalities = |values, read: fn(String) -> ReadRequest| {
        sample_equality_values(dataset, values).into_iter().map(|(value, count)| (read(value), count)).collect()
    };
    match workload {
        "point" => generate_equalities(|city| std::slice::from_ref(&city.name), ReadRequest::Point),
        "array" => generate_equalities(|city| &city.aliases, ReadRequest::Array),
        "scan" => (0..16).map(generate_read).collect(),
        _ => (0..QUERY_POOL_SIZE).map(generate_read).collect(),
    }
}

/// Returns an operation that cycles through `reads` and asserts each result count.
pub fn make_read_operation<S: System>(system: &Arc<S>, reads: &[(ReadRequest, usize)]) -> impl Operation + use<S> {
    let prepared: Arc<Vec<_>> =
        Arc::new(reads.iter().map(|(read, count)| (system.prepare_read(read), *count)).collect());
    let system = system.clone();
    move |index: usize| {
        let (system, prepared) = (system.clone(), prepared.clone());
        async move {
            let (read, expected) = &prepared[index % prepared.len()];
            assert_eq!(system.read(read).await.unwrap_or(*expected), *expected, "{}", S::NAME);
        }
    }
}

/// Returns an operation of `workload` that adds the effect of each write to `expected_checksum`.
pub fn make_write_operation<S: System>(
    system: &Arc<S>,
    workload: &'static str,
    expected_checksum: &Arc<AtomicU64>,
    dataset: &'static Dataset,
) -> impl Operation + use<S> {
    let (system, expected_checksum) = (system.clone(), expected_checksum.clone());
    move |index: usize| {
        let (system, expected_checksum) = (system.clone(), expected_checksum.clone());
        async move {
            expected_checksum
                .fetch_add(if workload == "update" { 1 } else { 1 + dataset.city(index).population }, Relaxed);
            match workload {
                "update" => system.update(index).await,
                "insert" => system.insert(index, None).await,
                _ => {
                    let name = format!("{} #{index}", dataset.city(index).name);
                    system.insert(index, Some(&name)).await;
                    assert_eq!(system.read(&system.prepare_read(&ReadRequest::Point(name))).await, Some(1));
                }
            }
        }
    }
}

pub struct LayerSystem {
    pub collection: Collection,
    dataset: &'static Dataset,
    /// False on a cluster: the bare client reads each id before it writes, so the layer must too.
    uses_bloom_filter: bool,
}

impl LayerSystem {
    pub async fn new(bench: &BenchContext) -> Arc<Self> {
        let collection = bench.create_collection("cities", make_standard_indexes()).await;
        Arc::new(Self { collection, dataset: bench.dataset, uses_bloom_filter: bench.cluster_file.is_none() })
    }

    async fn drop_indexes(&self, definitions: impl IntoIterator<Item = Definition>) {
        for definition in definitions {
            self.collection.indexes().load(definition.default_name()).await.unwrap().drop().await.unwrap();
        }
    }
}

impl System for LayerSystem {
    const NAME: &str = "layer";
    type PreparedRead = Query;

    async fn run_step(&self, step: SetupStep) {
        let alias_index = [Definition::btree(["aliases.[]"])];
        match step {
            SetupStep::CreateIndexes => build_indexes(&self.collection, make_standard_indexes()).await,
            SetupStep::Load => drop(import_lines(&self.collection, &self.dataset.lines, self.uses_bloom_filter).await),
            SetupStep::DropIndexes => self.drop_indexes(make_standard_indexes()).await,
            SetupStep::CreateArrayIndex => build_indexes(&self.collection, alias_index).await,
            SetupStep::DropArrayIndex => self.drop_indexes(alias_index).await,
        }
    }

    fn prepare_read(&self, read: &ReadRequest) -> Query {
        let select_all = |selector: Value| json!({"selector": selector, "limit": MAX_RESULTS});
        let make_selector = |country: Value, city_index: &usize| {
            let min_population = self.dataset.cities[*city_index].population;
            json!({"country": country, "population": {"$gte": min_population}})
        };
        parse_query(match read {
            ReadRequest::Point(name) => select_all(json!({"name": name})),
            ReadRequest::Array(alias) => select_all(json!({"aliases": {"$elemMatch": {"$eq": alias}}})),
            ReadRequest::Scan(low, high) => select_all(json!({"location.lat": {"$gte": low, "$lte": high}})),
            ReadRequest::In { countries, city_index } => {
                json!({"selector": make_selector(json!({"$in": countries}), city_index)})
            }
            ReadRequest::Range { city_index, is_covered } => json!({
                "selector": make_selector(json!(self.dataset.cities[*city_index].country), city_index),
                "sort": [{"population": "desc"}],
                "fields": if *is_covered { &["country", "population"][..] } else { &[] },
            }),
        })
    }

    async fn read(&self, query: &Query) -> Option<usize> {
        Some(self.collection.find(query).await.unwrap().documents.len())
    }

    async fn insert(&self, index: usize, name: Option<&str>) {
        self.collection
            .write(&DocumentWrite::from_json(copy_with_name(self.dataset, index, name).0).unwrap())
            .await
            .unwrap();
    }

    async fn update(&self, index: usize) {
        loop {
            let old = self.collection.get_json(&self.dataset.city(index).id).await.unwrap().unwrap();
            match self.collection.write(&DocumentWrite::from_json(increment_population(&old)).unwrap()).await {
                Err(Error::RevisionConflict { .. }) => {}
                result => return drop(result.unwrap()),
            }
        }
    }

    async fn compute_checksum(&self) -> Option<u64> {
        let all_populations = parse_query(json!({"selector": {}, "fields": ["population"], "limit": u64::MAX}));
        let documents = self.collection.find(&all_populations).await.unwrap().documents;
        documents.iter().map(|document| Some(1 + document.parse::<Value>().unwrap()["population"].as_u64()?)).sum()
    }
}

/// Runs `step` and returns its rate in documents per second.
async fn measure_step<S: System>(bench: &BenchContext, system: &S, step: SetupStep) -> f64 {
    system.prepare_step(step).await;
    bench.wait_until_idle().await;
    bench.dataset.lines.len() as f64 / measure_seconds(system.run_step(step)).await
}

pub async fn run<B: System>(bench: &BenchContext, baseline: Option<Arc<B>>) {
    let (layer, dataset) = (LayerSystem::new(bench).await, bench.dataset);
    let print_result = |label: &str, (layer_rate, baseline_rate): (f64, f64)| match baseline {
        Some(_) => print_comparison(label, layer_rate, B::NAME, baseline_rate),
        None => println!("{label:44} {layer_rate:>10.1}/s"),
    };
    let run_step_on_both = async |step: SetupStep| {
        layer.run_step(step).await;
        if let Some(baseline) = &baseline {
            baseline.run_step(step).await;
        }
    };
    run_step_on_both(SetupStep::CreateIndexes).await;
    for (label, step) in [("load", SetupStep::Load), ("build", SetupStep::CreateIndexes)] {
        if step == SetupStep::CreateIndexes {
            run_step_on_both(SetupStep::DropIndexes).await;
        }
        let layer_rate = measure_step(bench, &*layer, step).await;
        let baseline_rate = match &baseline {
            Some(baseline) => measure_step(bench, &**baseline, step).await,
            None => 0.0,
        };
        print_result(label, (layer_rate, baseline_rate));
    }
    bench.wait_until_idle().await;
    let is_selected = |workload: &&str| {
        std::env::var("WORKLOADS").map_or(true, |names| names.split(',').any(|name| name == *workload))
    };
    for workload in ["point", "range", "covered", "in", "scan", "array"].into_iter().filter(is_selected) {
        if workload == "array" {
            run_step_on_both(SetupStep::CreateArrayIndex).await;
            bench.wait_until_idle().await;
        }
        let (reads, client_count) =
            (generate_reads(dataset, workload), if workload == "scan" { 1 } else { CLIENT_COUNT });
        let mean_result_count = reads.iter().map(|(_, count)| count).sum::<usize>() as f64 / reads.len() as f64;
        let baseline_operation = baseline.as_ref().map(|baseline| make_read_operation(baseline, &reads));
        print_result(
            &format!("{workload}, {mean_result_count:.1} results"),
            measure_after_warm_up(client_count, make_read_operation(&layer, &reads), baseline_operation).await,
        );
        if workload == "array" {
            run_step_on_both(SetupStep::DropArrayIndex).await;
            bench.wait_until_idle().await;
        }
    }
    let initial_checksum: u64 = dataset.cities.iter().map(|city| 1 + city.population).sum();
    let expected_checksums = [(); 2].map(|()| Arc::new(AtomicU64::new(initial_checksum)));
    for (workload, client_count) in
        [("fresh", 1), ("insert", CLIENT_COUNT), ("update", CLIENT_COUNT)].into_iter().filter(|row| is_selected(&row.0))
    {
        let baseline_operation =
            baseline.as_ref().map(|baseline| make_write_operation(baseline, workload, &expected_checksums[1], dataset));
        let layer_operation = make_write_operation(&layer, workload, &expected_checksums[0], dataset);
        print_result(workload, measure_after_warm_up(client_count, layer_operation, baseline_operation).await);
    }
    assert_eq!(layer.compute_checksum().await, Some(expected_checksums[0].load(Relaxed)));
    if let Some(baseline) = &baseline {
        assert!(
            baseline.compute_checksum().await.is_none_or(|checksum| checksum == expected_checksums[1].load(Relaxed))
        );
    }
}

/// Returns both rates, measured after one warm-up round each. The second is 0 if there is no baseline.
async fn measure_after_warm_up(
    client_count: usize,
    layer: impl Operation,
    baseline: Option<impl Operation>,
) -> (f64, f64) {
    measure_rate(client_count, layer.clone()).await;
    let Some(baseline) = baseline else {
        let rate_sum = measure_rate(client_count, layer.clone()).await + measure_rate(client_count, layer).await;
        return (rate_sum / 2.0, 0.0);
    };
    measure_rate(client_count, baseline.clone()).await;
    measure_interleaved(client_count, layer, baseline).await
}
