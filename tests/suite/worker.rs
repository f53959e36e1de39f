//! The background worker isolates collections from each other's failures, and makes failures visible.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use mango_layer::kv::{Bytes, Page, Scan};
use mango_layer::{Change, Definition, Document, Documents, Error, Index, IndexState, Layer, Result, Scope};
use serde_json::json;

use crate::support::layout::FlatLayout;
use crate::support::logs::{capture_log, find_log_lines};
use crate::support::waiting::wait_until;
use crate::support::{TestDatabase, create_numbered};

test_on_all_backends!(
    failed_build_is_logged,
    panic_in_one_collection_does_not_stop_another,
    worker_resumes_a_collection_after_a_panic,
    status_tells_whether_a_worker_is_running,
    status_reports_a_panic,
    status_reports_a_failing_catch_up_until_it_succeeds,
);

async fn failed_build_is_logged(db: TestDatabase) {
    capture_log();
    let store = db.store().await;
    let worker = tokio::spawn(store.worker());
    let collection = db.collection([]).await;
    // The first build is inline, and the second is the worker's.
    for (document_count, name) in [(5, format!("{}-inline", db.name)), (600, format!("{}-online", db.name))] {
        let documents = create_numbered(document_count).map(|document| json!({"n": document["n"]}));
        crate::support::load_documents(&collection, documents.chain([json!({"n": 3})])).await;
        let unique = collection.indexes().create(name.as_str(), Definition::btree(["n"]).unique()).await.unwrap();
        wait_until("the build fails", async || unique.info().await.unwrap().state == IndexState::Failed).await;
        let reason = unique.info().await.unwrap().failure.unwrap();
        let first_id = reason.split('"').find(|part| part.len() == 32).unwrap();
        wait_until("the failure is logged", async || find_log_lines(&name).iter().any(|line| line.contains(first_id)))
            .await;
    }
    worker.abort();
}

/// While it is enabled, reading a document of the collection `broken` fails.
struct BrokenLayout {
    is_enabled: Arc<AtomicBool>,
    is_panic: bool,
}

impl Documents for BrokenLayout {
    async fn get(&self, scope: Scope<'_>, id: &str) -> Result<Option<Bytes>> {
        match scope.collection() == "broken" && self.is_enabled.load(Relaxed) {
            // Unlike `panic!`, this prints nothing.
            true if self.is_panic => std::panic::resume_unwind(Box::new("injected failure")),
            true => Err(Error::caller("injected failure")),
            false => FlatLayout.get(scope, id).await,
        }
    }

    async fn scan(&self, scope: Scope<'_>, ids: Scan) -> Result<Page<Document>> {
        FlatLayout.scan(scope, ids).await
    }

    fn write(&self, scope: Scope<'_>, id: &str, old: Option<&[u8]>, new: Option<&[u8]>) {
        FlatLayout.write(scope, id, old, new);
    }
}

/// The collections `broken` and `healthy`, each with a deferred index and one pending update, and a running worker.
struct Fixture {
    layer: Layer,
    is_broken: Arc<AtomicBool>,
    worker: tokio::task::JoinHandle<std::convert::Infallible>,
}

impl Fixture {
    async fn new(db: &TestDatabase, is_panic: bool) -> Self {
        let is_broken = Arc::new(AtomicBool::new(false));
        let layer = Layer::open(db.database(), &db.prefix, BrokenLayout { is_enabled: is_broken.clone(), is_panic })
            .await
            .unwrap();
        for name in ["broken", "healthy"] {
            layer.create_collection(name).await.unwrap();
            layer
                .indexes(name)
                .create("n", Definition::btree(["n"]).property("maintenance", "deferred"))
                .await
                .unwrap();
            let layer = &layer;
            layer
                .transact(
                    |tx| async move { layer.bind(&*tx, name).await?.update(Change::put("a", r#"{"n":1}"#)).await },
                )
                .await
                .unwrap();
        }
        is_broken.store(true, Relaxed);
        Self { worker: tokio::spawn(layer.worker()), layer, is_broken }
    }

    async fn wait_until_caught_up(&self, collection: &str) {
        let deferred: Index = self.layer.indexes(collection).load("n").await.unwrap();
        wait_until("the index is caught up", async || deferred.usage().await.unwrap().not_indexed == Some(0)).await;
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.worker.abort();
    }
}

async fn panic_in_one_collection_does_not_stop_another(db: TestDatabase) {
    let fixture = Fixture::new(&db, true).await;
    fixture.wait_until_caught_up("healthy").await;
    assert!(!fixture.worker.is_finished());
}

async fn worker_resumes_a_collection_after_a_panic(db: TestDatabase) {
    let fixture = Fixture::new(&db, true).await;
    wait_until("a task panics", async || fixture.layer.worker_status().panic_count > 0).await;
    fixture.is_broken.store(false, Relaxed);
    fixture.wait_until_caught_up("broken").await;
}

async fn status_tells_whether_a_worker_is_running(db: TestDatabase) {
    let store = db.store().await;
    assert!(!store.layer().worker_status().is_running);
    let worker = tokio::spawn(store.worker());
    wait_until("the worker runs", async || store.layer().worker_status().is_running).await;
    worker.abort();
    assert!(worker.await.is_err() && !store.layer().worker_status().is_running);
}

impl Fixture {
    async fn assert_failure_is_reported(&self, is_panic: bool) {
        wait_until("a failure is reported", async || !self.layer.worker_status().failures.is_empty()).await;
        let status = self.layer.worker_status();
        let [failure] = &status.failures[..] else { panic!("{status:?}") };
        assert!(status.is_running && (status.panic_count > 0) == is_panic, "{status:?}");
        assert!(failure.collection == "broken" && failure.is_panic == is_panic, "{failure:?}");
        assert!(failure.error.to_string().contains("injected failure"), "{failure:?}");
    }
}

async fn status_reports_a_panic(db: TestDatabase) {
    Fixture::new(&db, true).await.assert_failure_is_reported(true).await;
}

async fn status_reports_a_failing_catch_up_until_it_succeeds(db: TestDatabase) {
    let fixture = Fixture::new(&db, false).await;
    fixture.assert_failure_is_reported(false).await;
    fixture.is_broken.store(false, Relaxed);
    fixture.wait_until_caught_up("broken").await;
    wait_until("the failure is cleared", async || fixture.layer.worker_status().failures.is_empty()).await;
}
