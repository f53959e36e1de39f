//! `/_up` and the metrics.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use mango_layer::kv::{Backend, Priority, Tx};
use mango_layer::{Definition, Result, StorageError, Store};
use serde_json::json;

use super::fixture::{NO_BODY, serve_in_process, wait_until};
use crate::support::TestDatabase;
use crate::support::faults::{Commit, Verdict};
use crate::support::program::Server;

test_on_all_backends!(
    up_fails_while_the_database_is_not_writable,
    up_fails_after_the_worker_stops,
    up_fails_while_the_worker_panics
);

struct FullDisk {
    backend: Arc<dyn Backend>,
    is_full: Arc<AtomicBool>,
}

impl Backend for FullDisk {
    fn begin(&self, priority: Priority) -> Result<Tx> {
        self.backend.begin(priority)
    }

    fn check_writable(&self) -> Result<()> {
        if self.is_full.load(SeqCst) { Err(StorageError::backend("no space left").into()) } else { Ok(()) }
    }
}

async fn up_fails_while_the_database_is_not_writable(db: TestDatabase) {
    let is_full = Arc::new(AtomicBool::new(false));
    let store = Store::open(FullDisk { backend: db.backend(), is_full: is_full.clone() }, &db.prefix).await.unwrap();
    tokio::spawn(store.worker());
    let http = serve_in_process(&store).await;
    wait_until(|| http.send("GET", "/_up", NO_BODY).status == 200);
    is_full.store(true, SeqCst);
    assert_eq!(http.send("GET", "/_up", NO_BODY).error(), (503, "service_unavailable"));
    assert!(http.send("GET", "/_metrics", NO_BODY).text.contains("mango_writable 0"));
    is_full.store(false, SeqCst);
    assert_eq!(http.get("/_up")["status"], "ok");
}

async fn up_fails_after_the_worker_stops(db: TestDatabase) {
    let store = db.store().await;
    let worker = tokio::spawn(store.worker());
    let http = serve_in_process(&store).await;
    wait_until(|| http.send("GET", "/_up", NO_BODY).status == 200);
    worker.abort();
    assert!(worker.await.is_err());
    let response = http.send("GET", "/_up", NO_BODY);
    assert!(response.status == 503 && response.text.contains("worker"), "{response:?}");
    assert!(http.send("GET", "/_metrics", NO_BODY).text.contains("mango_worker_running 0"));
}

async fn up_fails_while_the_worker_panics(db: TestDatabase) {
    let is_panicking = Arc::new(AtomicBool::new(true));
    let should_panic = is_panicking.clone();
    let faults = move |commit: Commit| {
        assert!(!(commit.is_background && should_panic.load(SeqCst)), "injected panic");
        Verdict::Proceed
    };
    let collection = db.collection(crate::support::create_numbered(600)).await;
    collection.indexes().create("n", Definition::btree(["n"])).await.unwrap();
    let store = db.store_with(Arc::new(faults)).await;
    tokio::spawn(store.worker());
    let http = serve_in_process(&store).await;
    wait_until(|| http.send("GET", "/_up", NO_BODY).text.contains("worker panics"));
    let metrics = http.send("GET", "/_metrics", NO_BODY).text;
    assert!(metrics.contains("mango_worker_failing_collections 1"), "{metrics}");
    assert!(metrics.contains("mango_worker_panics_total") && !metrics.contains("panics_total 0"), "{metrics}");
    is_panicking.store(false, SeqCst);
    wait_until(|| http.send("GET", "/_up", NO_BODY).status == 200);
}

/// A limit on file size fails writes as a full disk does.
#[test]
fn server_exits_with_the_cause_if_the_disk_stays_full() {
    let db = TestDatabase::embedded();
    db.mango(&["collection", "create", "db"]).rows();
    let script = r#"trap '' XFSZ; ulimit -f 200; exec "$0" --deadline 1 serve --listen 127.0.0.1:0"#;
    let mut command = db.configure(Command::new("sh"));
    command.args(["-c", script, env!("CARGO_BIN_EXE_mango")]);
    let Server { mut process, client: http, log, .. } = Server::start(command);
    let incompressible: Vec<u64> = (0..30_000).map(|_| rand::random()).collect();
    assert_eq!(http.send("POST", "/db", json!({"numbers": incompressible})).error(), (500, "commit_unknown"));
    assert_eq!(http.send("POST", "/db", json!({})).status, 503);
    assert_eq!(http.send("GET", "/_up", NO_BODY).status, 503);
    wait_until(|| process.0.try_wait().unwrap().is_some());
    assert_eq!(process.0.wait().unwrap().code(), Some(3));
    let log = log.join().unwrap();
    assert!(log.lines().any(|line| line.contains("not writable") && line.contains("File too large")), "{log}");
}
