//! Closed-loop load generation, and the format of results.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const ROUND_DURATION: Duration = Duration::from_millis(500);

/// An operation to repeat. Its argument is a sequence number that is unique within the process.
pub trait Operation: Fn(usize) -> Self::Future + Clone + Send + 'static {
    type Future: Future<Output = ()> + Send;
}

impl<T: Fn(usize) -> F + Clone + Send + 'static, F: Future<Output = ()> + Send> Operation for T {
    type Future = F;
}

/// Runs `client_count` closed loops for `duration`, and returns every operation's latency in ascending order.
pub async fn measure_latencies(client_count: usize, duration: Duration, operation: impl Operation) -> Vec<Duration> {
    static NEXT_SEQUENCE_NUMBER: AtomicUsize = AtomicUsize::new(0);
    let deadline = Instant::now() + duration;
    let spawn_client = |_| {
        let operation = operation.clone();
        tokio::spawn(async move {
            let mut latencies = Vec::new();
            while let Some(start) = Some(Instant::now()).filter(|now| *now < deadline) {
                operation(NEXT_SEQUENCE_NUMBER.fetch_add(1, Relaxed)).await;
                latencies.push(start.elapsed());
                tokio::task::yield_now().await;
            }
            latencies
        })
    };
    let mut latencies = futures::future::try_join_all((0..client_count).map(spawn_client)).await.unwrap().concat();
    latencies.sort_unstable();
    latencies
}

/// Returns the operations per second of `client_count` closed loops over one round.
pub async fn measure_rate(client_count: usize, operation: impl Operation) -> f64 {
    let start = Instant::now();
    measure_latencies(client_count, ROUND_DURATION, operation).await.len() as f64 / start.elapsed().as_secs_f64()
}

/// Returns the mean rates of `first` and `second`. Their rounds alternate, so that drift affects both equally.
pub async fn measure_interleaved(client_count: usize, first: impl Operation, second: impl Operation) -> (f64, f64) {
    const ROUND_COUNT: u8 = 3;
    let mut rates = (0.0, 0.0);
    for _ in 0..ROUND_COUNT {
        rates.0 += measure_rate(client_count, first.clone()).await / f64::from(ROUND_COUNT);
        rates.1 += measure_rate(client_count, second.clone()).await / f64::from(ROUND_COUNT);
    }
    rates
}

pub async fn measure_seconds<T>(future: impl Future<Output = T>) -> f64 {
    let start = Instant::now();
    future.await;
    start.elapsed().as_secs_f64()
}

pub fn print_comparison(label: &str, rate: f64, baseline_name: &str, baseline_rate: f64) {
    println!(
        "{label:44} {rate:>10.1}/s   {baseline_name:>12} {baseline_rate:>10.1}/s   {:>7.2}x",
        rate / baseline_rate
    );
}
