//! `Layer::bind`: index maintenance inside a transaction that the caller owns.

use std::sync::Arc;

use futures::FutureExt;
use mango_layer::kv::{InstrumentedTransaction, Transaction, Tx};
use mango_layer::{Change, Definition, Error, Layer, Result, StorageError};
use serde_json::json;

use crate::support::faults::{Faulty, RequestCounter};
use crate::support::layout::{FlatLayout, create_layer, put_document};
use crate::support::{TestDatabase, parse_query};

test_on_all_backends!(
    update_reads_in_one_round_trip,
    rejected_update_writes_nothing,
    cancelled_update_writes_nothing,
    repeated_name_is_indexed_by_its_last_value,
    repeated_name_is_stored_once,
    concurrent_updates_in_one_transaction_cannot_duplicate_a_unique_value,
    concurrent_updates_of_one_document_leave_no_stale_entry,
    update_after_the_collection_is_recreated_conflicts_without_retrying,
    bind_succeeds_after_the_caller_increments_the_metadata_version,
);

async fn create_indexed_layer(db: &TestDatabase) -> Layer {
    let layer = create_layer(db).await;
    for (name, definition) in [
        ("n", Definition::btree(["n"]).unique()),
        ("m", Definition::btree(["m"]).unique()),
        ("text", Definition::new("text", ["s"])),
    ] {
        layer.indexes("c").create(name, definition).await.unwrap();
    }
    layer
}

async fn assert_consistent(layer: &Layer, document_count: u64, entry_count: u64) {
    let report = layer.indexes("c").check().await.unwrap();
    assert_eq!((report.documents, report.entries, report.differences), (document_count, entry_count, 0), "{report:?}");
}

async fn update_reads_in_one_round_trip(db: TestDatabase) {
    let layer = create_indexed_layer(&db).await;
    let changes =
        [Change::put("a", r#"{"n":1,"m":1,"s":"x"}"#), Change::put("b", r#"{"n":2,"m":2}"#), Change::delete("c")];
    for _ in 0..20 {
        let tx = db.database().begin().unwrap();
        // This validates the cached catalog, which another test may have invalidated.
        layer.bind(&*tx, "c").await.unwrap();
        let instrumented = InstrumentedTransaction::new(&*tx);
        let outcomes = layer.bind(&instrumented, "c").await.unwrap().update_many(&changes).await.unwrap();
        assert!(outcomes.iter().all(Result::is_ok));
        assert_eq!(instrumented.round_trips(), 1);
    }
}

async fn rejected_update_writes_nothing(db: TestDatabase) {
    let layer = &create_indexed_layer(&db).await;
    let work = |tx: Tx| async move {
        let mut bound = layer.bind(&*tx, "c").await?;
        bound.update(Change::put("a", r#"{"n":1,"m":1}"#)).await?;
        let violates_second_index = bound.update(Change::put("b", r#"{"n":2,"m":1}"#)).await;
        assert!(matches!(violates_second_index, Err(Error::UniqueViolation { .. })));
        assert!(matches!(bound.update(Change::put("b", "[1]")).await, Err(Error::Invalid { .. })));
        Ok(())
    };
    layer.transact(work).await.unwrap();
    assert_consistent(layer, 1, 2).await;
}

async fn cancelled_update_writes_nothing(db: TestDatabase) {
    let layer = &create_indexed_layer(&db).await;
    let work = |tx: Tx| async move {
        // No read of an instrumented transaction completes when it is first polled.
        let instrumented = InstrumentedTransaction::new(&*tx);
        let mut bound = layer.bind(&instrumented, "c").await?;
        assert!(bound.update(Change::put("cancelled", r#"{"n":3}"#)).now_or_never().is_none());
        bound.update(Change::put("a", r#"{"n":1,"m":1}"#)).await
    };
    layer.transact(work).await.unwrap();
    assert_consistent(layer, 1, 2).await;
}

async fn repeated_name_is_indexed_by_its_last_value(db: TestDatabase) {
    let layer = &create_indexed_layer(&db).await;
    put_document(layer, "first", r#"{"n":"a","n":"b"}"#).await.unwrap();
    let outcome = put_document(layer, "second", r#"{"n":"b"}"#).await;
    assert!(matches!(outcome, Err(Error::UniqueViolation { .. })), "{outcome:?}");
    put_document(layer, "third", r#"{"n":"a"}"#).await.unwrap();
    assert_consistent(layer, 2, 2).await;
}

async fn repeated_name_is_stored_once(db: TestDatabase) {
    let layer = &create_layer(&db).await;
    put_document(layer, "a", r#"{"n":"a","o":{"x":1,"\u0078":2},"n":"b"}"#).await.unwrap();
    let found = layer
        .find("c", &parse_query(json!({"selector": {"n": "b", "o.x": 2}})))
        .await
        .unwrap()
        .collect()
        .await
        .unwrap();
    let stored: Vec<_> = found.documents.iter().map(|document| str::from_utf8(document.json()).unwrap()).collect();
    assert_eq!(stored, [r#"{"n":"b","o":{"x":2}}"#]);
}

/// Applies both changes concurrently, each through its own `Bound` and its own wrapper of one transaction.
async fn update_concurrently(db: &TestDatabase, changes: &[Change<'_>; 2]) -> [Result<()>; 2] {
    let delayed_reads = Faulty::new(db.backend(), Arc::new(RequestCounter::default()));
    let layer = &Layer::open(delayed_reads, &db.prefix, FlatLayout).await.unwrap();
    let work = |tx: Tx| async move {
        let wrappers = [InstrumentedTransaction::new(&*tx), InstrumentedTransaction::new(&*tx)];
        let (mut first, mut second) = (layer.bind(&wrappers[0], "c").await?, layer.bind(&wrappers[1], "c").await?);
        Ok(tokio::join!(first.update(changes[0].clone()), second.update(changes[1].clone())).into())
    };
    layer.transact(work).await.unwrap()
}

async fn concurrent_updates_in_one_transaction_cannot_duplicate_a_unique_value(db: TestDatabase) {
    let layer = &create_indexed_layer(&db).await;
    let outcomes = update_concurrently(&db, &[Change::put("a", r#"{"n":1}"#), Change::put("b", r#"{"n":1}"#)]).await;
    let violation = || outcomes.iter().filter(|outcome| matches!(outcome, Err(Error::UniqueViolation { .. })));
    assert_eq!((outcomes.iter().flatten().count(), violation().count()), (1, 1), "{outcomes:?}");
    assert_consistent(layer, 1, 1).await;
}

async fn concurrent_updates_of_one_document_leave_no_stale_entry(db: TestDatabase) {
    let layer = &create_indexed_layer(&db).await;
    let outcomes = update_concurrently(&db, &[Change::put("a", r#"{"n":1}"#), Change::put("a", r#"{"n":2}"#)]).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert_consistent(layer, 1, 1).await;
}

async fn update_after_the_collection_is_recreated_conflicts_without_retrying(db: TestDatabase) {
    let other = create_layer(&db).await;
    other.indexes("c").create("kind", Definition::new("bitmap", ["kind"])).await.unwrap();
    let counter = Arc::new(RequestCounter::default());
    let layer = Layer::open(Faulty::new(db.backend(), counter.clone()), &db.prefix, FlatLayout).await.unwrap();
    let tx = db.database().begin().unwrap();
    let mut bound = layer.bind(&*tx, "c").await.unwrap();
    other.drop_collection("c").await.unwrap();
    other.create_collection("c").await.unwrap();

    counter.take_counts();
    let updated = bound.update(Change::put("a", r#"{"kind":1}"#)).await;
    drop(bound);
    let outcome = async { updated.and(Ok(tx))?.commit().await }.await;
    assert!(matches!(outcome, Err(Error::Storage(StorageError::Conflict))), "{outcome:?}");
    let counts = counter.take_counts();
    assert!(counts.read_requests < 20, "{counts:?}");
    assert_eq!(db.read_subspace(()).await, [], "the dropped collection has keys");
}

async fn update_after_incrementing_the_metadata_version(layer: &Layer, tx: &dyn Transaction) {
    tx.increment_metadata_version();
    layer.bind(tx, "c").await.unwrap().update(Change::put("a", r#"{"n":1}"#)).await.unwrap();
}

async fn bind_succeeds_after_the_caller_increments_the_metadata_version(db: TestDatabase) {
    let layer = &create_indexed_layer(&db).await;
    let tx = db.database().begin().unwrap();
    update_after_incrementing_the_metadata_version(layer, &*tx).await;
    tx.commit().await.unwrap();
    assert_consistent(layer, 1, 1).await;
}

/// Transactions that the service creates with FoundationDB's own API.
#[cfg(feature = "fdb")]
mod native {
    mod fdb {
        use foundationdb::options::TransactionOption;

        use super::super::*;
        use crate::support::connect;

        fn begin(db: &TestDatabase) -> foundationdb::Transaction {
            connect(db.cluster_file.as_ref().unwrap()).create_trx().unwrap()
        }

        #[tokio::test]
        async fn bind_succeeds_after_the_caller_increments_the_metadata_version() {
            let db = TestDatabase::cluster();
            let (layer, tx) = (&create_indexed_layer(&db).await, begin(&db));
            update_after_incrementing_the_metadata_version(layer, &tx).await;
            tx.commit().await.unwrap();
            assert_consistent(layer, 1, 1).await;
        }

        #[tokio::test]
        async fn update_is_rejected_if_read_your_writes_is_disabled() {
            let db = TestDatabase::cluster();
            let layer = &create_indexed_layer(&db).await;
            for option in [TransactionOption::ReadYourWritesDisable, TransactionOption::SnapshotRywDisable] {
                let tx = begin(&db);
                tx.set_option(option).unwrap();
                let outcome = async { layer.bind(&tx, "c").await?.update(Change::put("a", r#"{"n":1}"#)).await }.await;
                assert!(matches!(outcome, Err(Error::Storage(StorageError::ReadYourWritesDisabled))), "{outcome:?}");
                tx.commit().await.unwrap();
                assert_consistent(layer, 0, 0).await;
            }
        }
    }
}
