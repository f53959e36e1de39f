//! Reads after a million changes, concurrent reads and writes, and write contention on one indexed value.

use std::sync::Arc;

use mango_layer::kv::Bytes;
use mango_layer::{Collection, Definition};
use serde_json::json;

use crate::context::{BenchContext, import_lines, parse_query};
use crate::data::increment_population;
use crate::measure::{Operation, measure_interleaved, measure_rate, print_comparison};
use crate::workloads::{LayerSystem, SetupStep, System, generate_reads, make_read_operation, make_write_operation};

const CHANGE_COUNT: usize = 1_000_000;

pub async fn run(bench: &BenchContext) {
    let (layer, dataset) = (LayerSystem::new(bench).await, bench.dataset);
    layer.run_step(SetupStep::Load).await;
    bench.wait_until_idle().await;
    let [point, range, scan] =
        ["point", "range", "scan"].map(|workload| make_read_operation(&layer, &generate_reads(dataset, workload)));
    let sorted_query = parse_query(json!({"selector": {}, "sort": ["name"], "fields": ["name"]}));
    let measure_read_rates = async || {
        measure_rate(16, point.clone()).await;
        [
            measure_rate(16, point.clone()).await,
            measure_rate(16, range.clone()).await,
            measure_rate(1, scan.clone()).await,
        ]
    };

    // Copies have the same indexed values as the originals, so every scanned range contains their tombstones.
    let rates_before = measure_read_rates().await;
    let copies = dataset.copy_documents(dataset.lines.len().min(CHANGE_COUNT / 4), "gone");
    let updated_copies: Vec<Bytes> = copies.iter().map(|copy| increment_population(copy).into()).collect();
    let make_deletion =
        |index| json!({"_id": dataset.copy_document(index, "gone").1, "_deleted": true}).to_string().into();
    let deletions: Vec<Bytes> = (0..copies.len()).map(make_deletion).collect();
    for _ in 0..CHANGE_COUNT.div_ceil(4 * copies.len()) {
        for lines in [&copies, &updated_copies, &copies, &updated_copies, &deletions] {
            import_lines(&layer.collection, lines, false).await;
        }
    }
    for phase in ["at once", "settled"] {
        for ((label, rate_after), rate_before) in
            ["point", "range", "scan"].into_iter().zip(measure_read_rates().await).zip(rates_before)
        {
            print_comparison(&format!("{label} after a million changes, {phase}"), rate_after, "before", rate_before);
        }
        bench.wait_until_idle().await;
    }
    assert_eq!(layer.collection.count(&sorted_query).await.unwrap(), dataset.lines.len() as u64);

    let update = make_write_operation(&layer, "update", &Arc::default(), dataset);
    let isolated_rates = measure_interleaved(16, point.clone(), update.clone()).await;
    let concurrent_rates = tokio::join!(measure_rate(16, point), measure_rate(16, update));
    print_comparison("16 readers beside 16 writers", concurrent_rates.0, "alone", isolated_rates.0);
    print_comparison("16 writers beside 16 readers", concurrent_rates.1, "alone", isolated_rates.1);

    let make_indexes = || ["btree", "bitmap", "text"].map(|index_type| Definition::new(index_type, ["value"]));
    let [hot, spread] =
        [bench.create_collection("hot", make_indexes()).await, bench.create_collection("spread", make_indexes()).await];
    let (hot_rate, spread_rate) =
        measure_interleaved(256, make_insert_operation(hot, 1), make_insert_operation(spread, 1000)).await;
    print_comparison("256 writers on one value, in three kinds", hot_rate, "1,000 values", spread_rate);
}

/// Returns an operation that inserts a document with one of `value_count` distinct values.
fn make_insert_operation(collection: Collection, value_count: usize) -> impl Operation {
    move |sequence_number: usize| {
        let collection = collection.clone();
        async move {
            let document = json!({"value": format!("v{}", sequence_number % value_count)});
            collection.put(&document).await.unwrap();
        }
    }
}
