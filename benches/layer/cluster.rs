//! Sections that need FoundationDB: writes over HTTP, round trips and mapped ranges.

use std::sync::Arc;
use std::time::Duration;

use crate::bare::BareClient;
use crate::context::BenchContext;
use crate::data::increment_population;
use crate::measure::{Operation, measure_interleaved, measure_latencies, print_comparison};
use crate::program::{Program, Server};
use crate::workloads::{LayerSystem, SetupStep, System, generate_reads, make_read_operation, make_write_operation};

/// Loads the data set through the layer and through the bare client.
async fn load_both_systems(bench: &BenchContext, cluster_file: &str) -> (Arc<LayerSystem>, Arc<BareClient>) {
    let (layer, bare) = (LayerSystem::new(bench).await, Arc::new(BareClient::new(bench, cluster_file)));
    layer.run_step(SetupStep::Load).await;
    bare.prepare_step(SetupStep::Load).await;
    bare.run_step(SetupStep::Load).await;
    bench.wait_until_idle().await;
    (layer, bare)
}

/// Compares single-document writes through `mango serve` with the bare client's.
pub async fn measure_http_writes(bench: &BenchContext, cluster_file: &str) {
    let ((_, bare), dataset) = (load_both_systems(bench, cluster_file).await, bench.dataset);
    let server = Arc::new(Server::start(&Program::new(bench)));
    for (workload, client_count) in [("insert", 16), ("insert", 256), ("update", 16), ("update", 256)] {
        let server = server.clone();
        let write = move |sequence_number: usize| {
            let server = server.clone();
            async move {
                let (json, id) = match (workload, &dataset.city(sequence_number).id) {
                    ("insert", _) => dataset.copy_document(sequence_number, sequence_number),
                    (_, id) => (
                        increment_population(&server.send_request("GET", &format!("/cities/{id}"), b"").await),
                        id.clone(),
                    ),
                };
                server.send_request("PUT", &format!("/cities/{id}"), json.as_bytes()).await;
            }
        };
        let (layer_rate, baseline_rate) =
            measure_interleaved(client_count, write, make_write_operation(&bare, workload, &Arc::default(), dataset))
                .await;
        print_comparison(&format!("{workload}, {client_count} connections"), layer_rate, "bare", baseline_rate);
        bench.wait_until_idle().await;
    }
}

async fn print_median_latency(label: &str, operation: impl Operation) {
    let latencies = measure_latencies(1, Duration::from_secs(1), operation).await;
    println!("{label:44} {:>10.2} ms", latencies[latencies.len() / 2].as_secs_f64() * 1e3);
}

/// Prints median latencies. Run it with and without `MANGO_DELAY_MS`: an operation's increase in latency, divided by
/// that of a read version request, is its number of round trips.
pub async fn measure_round_trips(bench: &BenchContext, cluster_file: &str) {
    let ((layer, bare), dataset) = (load_both_systems(bench, cluster_file).await, bench.dataset);
    let client = bare.clone();
    let request_read_version = move |_| {
        let tx = client.database.create_trx().unwrap();
        async move { tx.get_read_version().await.map(drop).unwrap() }
    };
    print_median_latency("a read version alone", request_read_version).await;
    for workload in ["covered", "point", "range", "in"] {
        print_median_latency(workload, make_read_operation(&layer, &generate_reads(dataset, workload))).await;
    }
    for workload in ["point", "range"] {
        let (reads, client) = (generate_reads(dataset, workload), bare.clone());
        let prepared: Arc<Vec<_>> =
            Arc::new(reads.iter().map(|(read, count)| (bare.prepare_read(read), *count)).collect());
        let read_mapped = move |sequence_number: usize| {
            let (client, prepared) = (client.clone(), prepared.clone());
            async move {
                let (read, expected) = &prepared[sequence_number % prepared.len()];
                assert_eq!(client.read_mapped(read).await, *expected);
            }
        };
        for client_count in [1, 16] {
            let (mapped_rate, get_rate) =
                measure_interleaved(client_count, read_mapped.clone(), make_read_operation(&bare, &reads)).await;
            print_comparison(
                &format!("bare {workload} by mapped range, {client_count} at a time"),
                mapped_rate,
                "gets",
                get_rate,
            );
        }
    }
    print_median_latency("insert", make_write_operation(&layer, "insert", &Arc::default(), dataset)).await;
}
