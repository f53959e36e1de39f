//! Servers with a database named `db`, and helpers for their responses.

use std::time::{Duration, Instant};

use mango_layer::Store;
use serde_json::{Value, json};

use crate::support::TestDatabase;
use crate::support::program::{ADMIN, Client, Server};

pub const NO_BODY: Value = Value::Null;

/// Starts `mango serve` and stores `documents` in the database `db`.
pub fn start_server(db: &TestDatabase, documents: impl IntoIterator<Item = Value>) -> (Server, Client) {
    start_server_with(db, &[], documents)
}

pub fn start_server_with(
    db: &TestDatabase,
    flags: &[&str],
    documents: impl IntoIterator<Item = Value>,
) -> (Server, Client) {
    let server = Server::start(db.command(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat()));
    let http = server.client.clone();
    assert_eq!(http.send("PUT", "/db/?q=2&n=1&partitioned=false", NO_BODY).status, 201);
    http.ok("POST", "/db/_bulk_docs", json!({"docs": documents.into_iter().collect::<Vec<_>>()}));
    (server, http)
}

/// Serves `store` on the test's runtime, without a worker. Returns the administrator's client.
pub async fn serve_in_process(store: &Store) -> Client {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(format!("http://{}", listener.local_addr().unwrap())).as_user(ADMIN);
    let server = mango_layer::http::Server::new(store.clone(), "admin", "secret").await.unwrap();
    tokio::spawn(server.serve(listener, std::future::pending()));
    client
}

/// Returns the member `name` of each of `rows`.
pub fn get_column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

/// Returns the revision in the response to a write.
pub fn get_revision(response: Value) -> String {
    response["rev"].as_str().unwrap().to_owned()
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition did not hold within 20 seconds");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Calls `request` with each index below `count`, each on its own thread.
pub fn run_concurrently<T: Send>(count: usize, request: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (barrier, request) = (&std::sync::Barrier::new(count), &request);
    std::thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                barrier.wait();
                request(index)
            })
        };
        (0..count).map(spawn).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Returns the peak resident set size of the server's process.
pub fn read_peak_memory_bytes(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.0.id())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
}
