//! Prometheus metrics. Labels come from the table of endpoints, never from the request.

use std::time::Duration;

use hyper::StatusCode;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::{Layer, MemoryBudget, QuerySummary};

const PREFIX: &str = "mango";

pub(super) struct Metrics {
    registry: Registry,
    requests: Family<[(&'static str, u16); 1], Counter>,
    request_durations: Family<[(&'static str, &'static str); 1], Histogram>,
    keys_examined: Counter,
    documents_examined: Counter,
    results: Counter,
    query_warnings: Counter,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let requests = Family::default();
        registry.register("requests", "Requests by the status of their response", requests.clone());
        let request_durations: Family<_, _> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(1e-4, 4.0, 10)));
        registry.register("request_seconds", "Time until a response starts", request_durations.clone());
        let mut register_counter = |name, help| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        Self {
            keys_examined: register_counter("keys_examined", "Index entries and ids that queries read"),
            documents_examined: register_counter("documents_examined", "Documents that queries read"),
            results: register_counter("results", "Documents that queries returned"),
            query_warnings: register_counter("query_warnings", "Queries whose response has a warning"),
            requests,
            request_durations,
            registry,
        }
    }

    pub(super) fn record_request(&self, endpoint_label: &'static str, status: StatusCode, duration: Duration) {
        self.requests.get_or_create(&[("status", status.as_u16())]).inc();
        self.request_durations.get_or_create(&[("endpoint", endpoint_label)]).observe(duration.as_secs_f64());
    }

    pub(super) fn record_query(&self, summary: &QuerySummary) {
        self.keys_examined.inc_by(summary.stats.keys_examined);
        self.documents_examined.inc_by(summary.stats.documents_examined);
        self.results.inc_by(summary.stats.returned);
        self.query_warnings.inc_by((!summary.warnings.is_empty()).into());
    }

    /// Returns the recorded metrics and the current state of `layer` and `memory_budget`, in the OpenMetrics format.
    pub(super) fn encode(&self, layer: &Layer, memory_budget: &MemoryBudget) -> String {
        let (mut current, worker) = (Registry::with_prefix(PREFIX), layer.worker_status());
        current.register("worker_panics", "Panics in background work", ConstCounter::new(worker.panic_count));
        for (name, help, value) in [
            ("writable", "Whether the database accepts writes", layer.database().check_writable().is_ok().into()),
            ("worker_running", "Whether the background worker is running", worker.is_running.into()),
            ("worker_failing_collections", "Collections whose last background work failed", worker.failures.len()),
            ("memory_budget_bytes", "The size of the memory budget", memory_budget.capacity()),
            ("memory_reserved_bytes", "The reserved part of the memory budget", memory_budget.reserved_bytes()),
        ] {
            current.register(name, help, ConstGauge::new(value as u64));
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = [&self.registry, &current].into_iter().try_for_each(|registry| encode_registry(&mut text, registry));
        let _ = encode_eof(&mut text);
        text
    }
}
