//! Timeouts and commits whose result is unknown: a write is applied once, or its error says that it may have been.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use mango_layer::kv::{Database, Isolation, MutationType, StorageFuture, decode_counter};
use mango_layer::{Error, Result, StorageError, Store};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::faults::{Commit, Faults, Faulty, ReadFailure, Verdict};
use crate::support::{TestDatabase, create_numbered, parse_query};

test_on_all_backends!(
    commit_that_fails_after_it_is_applied_is_not_repeated,
    commit_that_fails_without_being_applied_is_retried,
    commit_that_arrives_after_its_retry_is_not_applied,
    commit_that_arrives_while_its_result_is_looked_up_is_not_repeated,
    unresolved_commit_is_reported_as_maybe_committed,
    query_continues_after_a_transaction_timeout,
);

fn list_ambiguous_errors() -> [StorageError; 2] {
    [StorageError::Timeout, StorageError::CommitUnknown]
}

/// Applies one verdict to the next commit.
#[derive(Default)]
struct CommitFailure {
    verdict: Mutex<Option<Verdict>>,
    delayed_commit: Mutex<Option<StorageFuture<'static, ()>>>,
}

impl Faults for CommitFailure {
    fn before_commit(&self, _: Commit) -> BoxFuture<'_, Verdict> {
        ready(self.verdict.lock().take().unwrap_or(Verdict::Proceed)).boxed()
    }

    fn delay_commit(&self, commit: StorageFuture<'static, ()>) {
        *self.delayed_commit.lock() = Some(commit);
    }
}

/// The increment reads nothing, so only the retry loop can keep it from being applied twice.
async fn increment_counter(store: &Store, key: &[u8]) -> Result<()> {
    store
        .layer()
        .transact(|tx| async move {
            tx.atomic(key, MutationType::Add, &1_i64.to_le_bytes());
            Ok(())
        })
        .await
}

async fn read_counter(db: &TestDatabase, key: &[u8]) -> i64 {
    let value = db.database().read(|tx| async move { tx.get(key, Isolation::Snapshot).await }).await;
    decode_counter(value.unwrap().as_deref()).unwrap()
}

async fn assert_incremented_once(db: &TestDatabase, make_verdict: fn(StorageError) -> Verdict) {
    let faults = Arc::new(CommitFailure::default());
    let store = db.store_with(faults.clone()).await;
    for error in list_ambiguous_errors() {
        let key = db.key(format!("{error:?}"));
        *faults.verdict.lock() = Some(make_verdict(error.clone()));
        increment_counter(&store, &key).await.unwrap();
        let delayed_commit = faults.delayed_commit.lock().take();
        if let Some(commit) = delayed_commit {
            assert!(matches!(commit.await, Err(Error::Storage(StorageError::Conflict))), "{error:?}");
        }
        assert_eq!(read_counter(db, &key).await, 1, "{error:?}");
    }
}

async fn commit_that_fails_after_it_is_applied_is_not_repeated(db: TestDatabase) {
    assert_incremented_once(&db, Verdict::FailAfterApplying).await;
}

async fn commit_that_fails_without_being_applied_is_retried(db: TestDatabase) {
    assert_incremented_once(&db, Verdict::Reject).await;
}

async fn commit_that_arrives_after_its_retry_is_not_applied(db: TestDatabase) {
    assert_incremented_once(&db, Verdict::FailBeforeApplying).await;
}

/// Submits the delayed commit while the reply to the next read is in flight.
struct CommitDuringRead(CommitFailure);

impl Faults for CommitDuringRead {
    fn before_read(&self) -> StorageFuture<'_, ()> {
        self.0.delayed_commit.lock().take().unwrap_or_else(|| ready(Ok(())).boxed())
    }

    fn before_commit(&self, commit: Commit) -> BoxFuture<'_, Verdict> {
        self.0.before_commit(commit)
    }

    fn delay_commit(&self, commit: StorageFuture<'static, ()>) {
        self.0.delay_commit(commit);
    }
}

async fn commit_that_arrives_while_its_result_is_looked_up_is_not_repeated(db: TestDatabase) {
    let faults = Arc::new(CommitDuringRead(CommitFailure::default()));
    let store = db.store_with(faults.clone()).await;
    for error in list_ambiguous_errors() {
        let key = db.key(format!("{error:?}"));
        *faults.0.verdict.lock() = Some(Verdict::FailBeforeApplying(error.clone()));
        increment_counter(&store, &key).await.unwrap();
        assert!(faults.0.delayed_commit.lock().is_none(), "the result was not looked up");
        assert_eq!(read_counter(&db, &key).await, 1, "{error:?}");
    }
}

/// Once it is enabled, applies the next commit and then fails it and every later read.
#[derive(Default)]
struct Outage {
    is_enabled: AtomicBool,
    commit_count: AtomicUsize,
}

impl Faults for Outage {
    fn before_read(&self) -> StorageFuture<'_, ()> {
        ready(if self.commit_count.load(Relaxed) > 0 { Err(StorageError::backend("outage").into()) } else { Ok(()) })
            .boxed()
    }

    fn before_commit(&self, _: Commit) -> BoxFuture<'_, Verdict> {
        let is_enabled = self.is_enabled.load(Relaxed);
        self.commit_count.fetch_add(is_enabled.into(), Relaxed);
        ready(if is_enabled { Verdict::FailAfterApplying(StorageError::backend("outage")) } else { Verdict::Proceed })
            .boxed()
    }
}

async fn unresolved_commit_is_reported_as_maybe_committed(db: TestDatabase) {
    let (outage, key) = (Arc::new(Outage::default()), db.key("counter"));
    let store = db.store_with(outage.clone()).await;
    outage.is_enabled.store(true, Relaxed);
    let error = increment_counter(&store, &key).await.unwrap_err();
    assert!(error.is_maybe_committed() && !error.is_retryable(), "{error:?}");
    assert!(error.to_string().contains("may have been applied"), "{error}");
    assert_eq!(read_counter(&db, &key).await, 1);
}

async fn query_continues_after_a_transaction_timeout(db: TestDatabase) {
    db.collection(create_numbered(3000)).await;
    let faults = Arc::new(ReadFailure::default());
    let collection = db.store_with(faults.clone()).await.collection("c");
    let mut rows = collection.stream(&parse_query(json!({"selector": {}, "limit": 9999}))).await.unwrap();
    let first_batch = rows.next_batch().await.unwrap().unwrap();
    faults.schedule(0, StorageError::Timeout);
    let rest = rows.collect().await.unwrap();
    assert_eq!((first_batch.len() + rest.documents.len(), rest.summary.stats.snapshots), (3000, 2));
}

#[cfg(feature = "fdb")]
mod native {
    mod fdb {
        use foundationdb::options::DatabaseOption;

        use super::super::*;

        #[tokio::test]
        async fn query_outlives_the_transaction_timeout_of_a_shared_handle() {
            let db = TestDatabase::cluster();
            db.collection(create_numbered(3000)).await;
            let handle = crate::support::connect(db.cluster_file.as_ref().unwrap());
            handle.set_option(DatabaseOption::TransactionTimeout(1000)).unwrap();
            let collection = Store::open(handle, &db.prefix).await.unwrap().collection("c");
            let mut rows = collection.stream(&parse_query(json!({"selector": {}, "limit": 9999}))).await.unwrap();
            let first_batch = rows.next_batch().await.unwrap().unwrap();
            tokio::time::sleep(Duration::from_millis(1200)).await;
            assert_eq!(first_batch.len() + rows.collect().await.unwrap().documents.len(), 3000);
        }

        /// Locking the test cluster would fail the other tests, so its error code is injected.
        #[tokio::test]
        async fn locked_cluster_is_named_in_the_error() {
            const DATABASE_LOCKED: i32 = 1038;
            let Error::Storage(locked) = foundationdb::FdbError::from_code(DATABASE_LOCKED).into() else {
                unreachable!()
            };
            let backend =
                Faulty::new(TestDatabase::cluster().backend(), Arc::new(move |_| Verdict::Reject(locked.clone())));
            let database = Database::from(backend).with_deadline(Duration::from_millis(200));
            let message = database.run(|_| async { Ok(()) }).await.unwrap_err().to_string();
            assert!(message.contains("the cluster is locked") && !message.contains("busy"), "{message}");
        }
    }
}
