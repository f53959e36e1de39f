//! Builds, catch-ups, repairs and bulk writes shrink their batches until a transaction fits its limits.

use std::sync::Arc;

use mango_layer::{BulkOptions, Change, Collection, Definition, DocumentWrite, Error, IndexState, Layer, StorageError};
use serde_json::{Value, json};

use crate::support::faults::{Commit, Faults, Faulty, Verdict};
use crate::support::layout::{FlatLayout, create_layer, write_bypassing_indexes};
use crate::support::waiting::expect_termination;
use crate::support::{TestDatabase, assert_clean, create_index, create_numbered, load_documents, parse_query};

test_on_all_backends!(
    catch_up_removes_more_entries_than_fit_a_transaction,
    repair_removes_more_entries_than_fit_a_transaction,
    build_fails_naming_a_document_whose_entries_exceed_a_transaction,
    inline_build_shrinks_its_batches,
    online_build_shrinks_its_batches,
    catch_up_shrinks_its_batches,
    repair_shrinks_its_batches,
    write_many_shrinks_its_batches,
    upsert_shrinks_its_batches,
);

const MAX_MUTATIONS: usize = 40;
/// Their entries in a text index need about twice the size limit of a transaction.
const WORDY_DOCUMENT_COUNT: usize = 200;

fn make_wordy_document(number: usize) -> Value {
    let words: Vec<_> = (0..300).map(|word| format!("w{number}x{word}")).collect();
    json!({"_id": format!("{number:03}"), "body": words.join(" ")})
}

fn make_deferred(definition: Definition) -> Definition {
    definition.property("maintenance", "deferred")
}

async fn catch_up_removes_more_entries_than_fit_a_transaction(db: TestDatabase) {
    let collection = db.collection([]).await;
    let text = create_index(&collection, "text", make_deferred(Definition::new("text", ["body"]))).await;
    let writes = (0..WORDY_DOCUMENT_COUNT).map(|number| DocumentWrite::new(&make_wordy_document(number)).unwrap());
    let written = collection.write_many(writes.collect()).await.unwrap();
    collection.indexes().run_maintenance_until_idle().await.unwrap();
    let deletes = written
        .into_iter()
        .map(Result::unwrap)
        .map(|written| DocumentWrite::delete(&written.id, &written.rev).unwrap());
    assert!(collection.write_many(deletes.collect()).await.unwrap().iter().all(Result::is_ok));

    expect_termination(collection.indexes().run_maintenance_until_idle()).await.unwrap();
    assert_eq!(text.usage().await.unwrap().not_indexed, Some(0));
    assert_eq!(collection.indexes().check().await.unwrap().entries, 0);
}

async fn repair_removes_more_entries_than_fit_a_transaction(db: TestDatabase) {
    let layer = &create_layer(&db).await;
    let documents =
        (0..WORDY_DOCUMENT_COUNT).map(|number| (format!("{number:03}"), Some(make_wordy_document(number).to_string())));
    let mut documents: Vec<_> = documents.collect();
    write_bypassing_indexes(layer, &documents).await;
    layer.indexes("c").create("text", Definition::new("text", ["body"])).await.unwrap().wait().await.unwrap();
    documents.iter_mut().for_each(|(_, json)| *json = Some("{}".into()));
    write_bypassing_indexes(layer, &documents).await;

    let report = expect_termination(layer.indexes("c").repair()).await.unwrap();
    assert!(report.is_clean() && report.repaired > 0, "{report:?}");
    let report = layer.indexes("c").check().await.unwrap();
    assert_eq!((report.entries, report.differences), (0, 0));
}

async fn build_fails_naming_a_document_whose_entries_exceed_a_transaction(db: TestDatabase) {
    let fields = ["a", "b", "c", "d", "e"];
    let strings: Value = (0..9000).map(|number| format!("{number:a>60}")).collect();
    let wide: Value =
        fields.map(|field| (field, strings.clone())).into_iter().chain([("_id", json!("wide"))]).collect();
    let collection = db.collection(create_numbered(600).chain([wide])).await;
    let mut indexes = Vec::new();
    for field in fields {
        indexes.push(
            collection.indexes().create(field, Definition::btree([format!("{field}.[]").as_str()])).await.unwrap(),
        );
    }
    let mut failure_count = 0;
    for index in indexes {
        match expect_termination(index.wait()).await {
            Ok(()) => {}
            Err(Error::BuildFailed { reason, .. }) if reason.contains("\"wide\"") => failure_count += 1,
            Err(error) => panic!("{error}"),
        }
    }
    assert!(failure_count > 0);
    // The indexes that remain must not keep the document from being deleted.
    crate::support::overwrite_document(&collection, json!({"_id": "wide", "_deleted": true})).await.unwrap();
    assert_clean(&collection).await;
}

/// Returns a database and faults for each error with which an oversized commit can fail.
fn list_size_limits(db: &TestDatabase) -> [(TestDatabase, Arc<dyn Faults>); 3] {
    [StorageError::TransactionTooLarge, StorageError::TooOld, StorageError::Timeout].map(|error| {
        let limit = move |commit: Commit| {
            if commit.mutations > MAX_MUTATIONS { Verdict::Reject(error.clone()) } else { Verdict::Proceed }
        };
        (db.create_sibling(), Arc::new(limit) as _)
    })
}

async fn assert_all_indexed(collection: &Collection, document_count: usize) {
    let indexed = parse_query(json!({"selector": {"n": {"$gte": 0}}, "allow_fallback": false}));
    assert_eq!(collection.count(&indexed).await.unwrap(), document_count as u64);
    assert_clean(collection).await;
}

async fn assert_build_shrinks_its_batches(db: &TestDatabase, document_count: usize) {
    for (db, limit) in list_size_limits(db) {
        let collection = db.collection(create_numbered(document_count)).await;
        let built = expect_termination(create_index(
            &db.store_with(limit).await.collection("c"),
            "n",
            Definition::btree(["n"]),
        ))
        .await;
        assert_eq!(built.info().await.unwrap().state, IndexState::Readable);
        assert_all_indexed(&collection, document_count).await;
    }
}

async fn inline_build_shrinks_its_batches(db: TestDatabase) {
    assert_build_shrinks_its_batches(&db, 100).await;
}

async fn online_build_shrinks_its_batches(db: TestDatabase) {
    assert_build_shrinks_its_batches(&db, 600).await;
}

async fn catch_up_shrinks_its_batches(db: TestDatabase) {
    for (db, limit) in list_size_limits(&db) {
        let collection = db.collection([]).await;
        let deferred = create_index(&collection, "n", make_deferred(Definition::btree(["n"]))).await;
        load_documents(&collection, create_numbered(100)).await;
        expect_termination(db.store_with(limit).await.collection("c").indexes().run_maintenance_until_idle())
            .await
            .unwrap();
        assert_eq!(deferred.usage().await.unwrap().not_indexed, Some(0));
        assert_all_indexed(&collection, 100).await;
    }
}

async fn repair_shrinks_its_batches(db: TestDatabase) {
    for (db, limit) in list_size_limits(&db) {
        let layer = &create_layer(&db).await;
        layer.indexes("c").create("n", Definition::btree(["n"])).await.unwrap();
        let ids: Vec<_> = (0..100).map(|number| number.to_string()).collect();
        let changes: &Vec<_> = &ids.iter().map(|id| Change::put(id, r#"{"n":1}"#)).collect();
        layer.transact(|tx| async move { layer.bind(&*tx, "c").await?.update_many(changes).await }).await.unwrap();
        write_bypassing_indexes(
            layer,
            &ids.iter().map(|id| (id.clone(), Some(r#"{"n":2}"#.into()))).collect::<Vec<_>>(),
        )
        .await;

        let limited = Layer::open(Faulty::new(db.backend(), limit), &db.prefix, FlatLayout).await.unwrap();
        assert!(expect_termination(limited.indexes("c").repair()).await.unwrap().is_clean());
        let report = layer.indexes("c").check().await.unwrap();
        assert_eq!((report.entries, report.differences), (100, 0));
    }
}

async fn write_many_shrinks_its_batches(db: TestDatabase) {
    for (db, limit) in list_size_limits(&db) {
        let collection = db.collection([]).await;
        create_index(&collection, "n", Definition::btree(["n"])).await;
        load_documents(&db.store_with(limit).await.collection("c"), create_numbered(100)).await;
        assert_all_indexed(&collection, 100).await;
    }
}

async fn upsert_shrinks_its_batches(db: TestDatabase) {
    for (db, limit) in list_size_limits(&db) {
        let collection = db.collection([]).await;
        create_index(&collection, "n", Definition::btree(["n"])).await;
        let input = futures::stream::iter(create_numbered(100).map(|document| ((), document.to_string().into())));
        let report =
            db.store_with(limit).await.collection("c").upsert(input, &BulkOptions::default(), drop).await.unwrap();
        assert!(report.stored == 100 && report.failure.is_none(), "{report:?}");
        assert_all_indexed(&collection, 100).await;
    }
}
