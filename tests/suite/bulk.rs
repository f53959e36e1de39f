//! Bulk upsert, alone and with concurrent writers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mango_layer::{BloomSettings, BulkOptions, BulkReport, Collection, Definition, Error, StorageError};
use serde_json::{Value, json};

use crate::support::faults::{Commit, Faults, Verdict, gate};
use crate::support::{TestDatabase, assert_clean, create_index, load_documents, overwrite_document, parse_query};

test_on_all_backends!(
    new_ids_are_not_read,
    false_positive_rate_follows_the_bloom_settings,
    stored_ids_are_read_and_replaced,
    writer_token_is_released,
    last_document_with_an_id_wins,
    identical_document_is_not_rewritten,
    full_bloom_filter_is_not_trusted,
    expired_bloom_filter_is_not_trusted,
    small_upsert_does_not_scan_a_large_collection,
    concurrent_insert_invalidates_the_bloom_filter,
    concurrent_upserts_and_writes_stay_consistent,
    unknown_commit_results_write_each_document_once,
    cancelled_upsert_can_be_repeated,
    rejected_document_stops_the_upsert,
    rejected_documents_are_skipped_on_request,
);

/// Returns documents with unordered ids, whose field `writer` identifies the upsert.
fn make_documents(numbers: Range<u32>, writer: &str) -> Vec<Value> {
    numbers.map(|n| json!({"_id": format!("{:08x}", n.wrapping_mul(0x9E37_79B9)), "writer": writer})).collect()
}

async fn upsert_with_options(
    collection: &Collection,
    documents: Vec<Value>,
    options: &BulkOptions,
) -> BulkReport<usize> {
    let input = futures::stream::iter(documents.into_iter().map(|document| document.to_string().into()).enumerate());
    let report = collection.upsert(input, options, drop).await.unwrap();
    assert!(report.failure.is_none(), "{report:?}");
    report
}

async fn upsert_documents(collection: &Collection, documents: Vec<Value>) -> BulkReport<usize> {
    upsert_with_options(collection, documents, &BulkOptions::default()).await
}

fn make_bloom_options(configure: impl FnOnce(&mut BloomSettings)) -> BulkOptions {
    let mut options = BulkOptions::default();
    configure(options.bloom.as_mut().unwrap());
    options
}

async fn create_indexed_collection(db: &TestDatabase) -> Collection {
    let collection = db.collection([]).await;
    create_index(&collection, "writer", Definition::btree(["writer"])).await;
    collection
}

async fn count_by_writer(collection: &Collection, writer: &str) -> u64 {
    collection.count(&parse_query(json!({"selector": {"writer": writer}}))).await.unwrap()
}

async fn new_ids_are_not_read(db: TestDatabase) {
    let collection = create_indexed_collection(&db).await;
    assert!(upsert_documents(&collection, make_documents(0..10_000, "first")).await.reads_skipped > 9_900);
    assert_clean(&collection).await;
}

async fn false_positive_rate_follows_the_bloom_settings(db: TestDatabase) {
    let collection = db.collection(make_documents(0..10_000, "first")).await;
    let options =
        make_bloom_options(|bloom| (bloom.expected_records, bloom.false_positive_probability) = (10_000, 0.1));
    let report = upsert_with_options(&collection, make_documents(10_000..20_000, "second"), &options).await;
    assert!(report.reads_skipped > 6_000 && (0.001..0.15).contains(&report.false_positive_rate()), "{report:?}");
}

async fn stored_ids_are_read_and_replaced(db: TestDatabase) {
    let collection = create_indexed_collection(&db).await;
    upsert_documents(&collection, make_documents(0..4000, "first")).await;
    let report = upsert_documents(&collection, make_documents(1000..4000, "second")).await;
    assert_eq!((report.stored, report.reads_skipped, report.through), (3000, 0, Some(2999)));
    assert_eq!(
        [count_by_writer(&collection, "first").await, count_by_writer(&collection, "second").await],
        [1000, 3000]
    );
    assert_clean(&collection).await;
}

async fn writer_token_is_released(db: TestDatabase) {
    let report = upsert_documents(&db.collection([]).await, make_documents(0..1000, "first")).await;
    assert!(report.reads_skipped > 0, "the upsert took no token");
    assert_eq!(db.read_subspace((0, 3)).await, []);
}

async fn last_document_with_an_id_wins(db: TestDatabase) {
    let collection = create_indexed_collection(&db).await;
    let across_batches = (0..6000).map(|n| json!({"_id": (n % 700).to_string(), "writer": n}));
    let within_a_batch = (0..9).map(|n| json!({"_id": "x", "writer": n}));
    upsert_documents(&collection, across_batches.chain(within_a_batch).collect()).await;
    let found =
        collection.find(&parse_query(json!({"selector": {}, "sort": ["writer"], "limit": 9999}))).await.unwrap();
    let values: Vec<_> =
        found.parse::<Value>().unwrap().iter().map(|document| document["writer"].as_u64().unwrap()).collect();
    assert_eq!(values, [8].into_iter().chain(5300..6000).collect::<Vec<_>>());
    assert_clean(&collection).await;
}

async fn identical_document_is_not_rewritten(db: TestDatabase) {
    let document = json!({"_id": "x", "writer": 8});
    let collection = db.collection([document.clone()]).await;
    let before = collection.get_json("x").await.unwrap();
    upsert_documents(&collection, vec![document]).await;
    assert_eq!(collection.get_json("x").await.unwrap(), before);
}

async fn assert_repeated_ids_are_replaced(db: &TestDatabase, options: &BulkOptions) {
    let collection = create_indexed_collection(db).await;
    let input = [make_documents(0..4000, "early"), make_documents(0..4000, "late")].concat();
    assert!(upsert_with_options(&collection, input, options).await.reads_skipped < 3900);
    assert_eq!(count_by_writer(&collection, "early").await, 0);
    assert_clean(&collection).await;
}

async fn full_bloom_filter_is_not_trusted(db: TestDatabase) {
    let options = make_bloom_options(|bloom| (bloom.expected_records, bloom.time_to_live) = (10, Duration::MAX));
    assert_repeated_ids_are_replaced(&db, &options).await;
}

async fn expired_bloom_filter_is_not_trusted(db: TestDatabase) {
    assert_repeated_ids_are_replaced(&db, &make_bloom_options(|bloom| bloom.time_to_live = Duration::ZERO)).await;
}

/// Limits pages to 100 rows, and counts the rows that are requested.
#[derive(Default)]
struct RequestedRows(AtomicUsize);

impl Faults for RequestedRows {
    fn page_limit(&self, requested: usize) -> usize {
        self.0.fetch_add(requested.min(100), Relaxed);
        requested.min(100)
    }
}

async fn small_upsert_does_not_scan_a_large_collection(db: TestDatabase) {
    load_documents(&db.collection([]).await, make_documents(0..40_000, "old")).await;
    let rows = Arc::new(RequestedRows::default());
    upsert_documents(&db.store_with(rows.clone()).await.collection("c"), make_documents(40_000..40_100, "new")).await;
    assert!(rows.0.load(Relaxed) < 8000, "{:?}", rows.0);
}

fn is_batch(commit: Commit) -> bool {
    commit.sets > 100
}

async fn concurrent_insert_invalidates_the_bloom_filter(db: TestDatabase) {
    let collection = create_indexed_collection(&db).await;
    let (gate, mut blocked) = gate(is_batch);
    let importer = db.store_with(gate).await.collection("c");
    let import = tokio::spawn(async move { upsert_documents(&importer, make_documents(0..400, "import")).await });
    let commit = blocked.next().await;
    collection.put(&make_documents(7..8, "other")[0]).await.unwrap();
    drop((commit, blocked));
    assert_eq!(import.await.unwrap().reads_skipped, 0);
    assert_eq!(count_by_writer(&collection, "other").await, 0);
    assert_clean(&collection).await;
}

async fn concurrent_upserts_and_writes_stay_consistent(db: TestDatabase) {
    let collection = create_indexed_collection(&db).await;
    let (first, second) = (db.store().await.collection("c"), db.store().await.collection("c"));
    let write_singly = async {
        for document in make_documents(0..6000, "single").into_iter().step_by(60) {
            let outcome = overwrite_document(&collection, document).await;
            assert!(matches!(outcome, Ok(()) | Err(Error::RevisionConflict { .. })), "{outcome:?}");
        }
    };
    let (forward, backward) =
        (make_documents(0..6000, "first"), make_documents(0..6000, "second").into_iter().rev().collect());
    let (first, second, ()) =
        tokio::join!(upsert_documents(&first, forward), upsert_documents(&second, backward), write_singly);
    assert_eq!((first.stored, second.stored, collection.len().await.unwrap()), (6000, 6000, 6000));
    assert_clean(&collection).await;
}

async fn unknown_commit_results_write_each_document_once(db: TestDatabase) {
    let collection = create_indexed_collection(&db).await;
    let verdicts = [Verdict::LoseReply, Verdict::Reject(StorageError::CommitUnknown), Verdict::Proceed];
    let commit_count = AtomicUsize::new(0);
    let faults = Arc::new(move |_| verdicts[commit_count.fetch_add(1, Relaxed) % verdicts.len()].clone());
    upsert_documents(&db.store_with(faults).await.collection("c"), make_documents(0..4000, "first")).await;
    assert_eq!(collection.count(&parse_query(json!({"selector": {"_rev": {"$regex": "^1-"}}}))).await.unwrap(), 4000);
    assert_clean(&collection).await;
}

async fn cancelled_upsert_can_be_repeated(db: TestDatabase) {
    let collection = create_indexed_collection(&db).await;
    let (gate, mut blocked) = gate(is_batch);
    let importer = db.store_with(gate).await.collection("c");
    let fourth_commit = async {
        for _ in 0..3 {
            blocked.next().await;
        }
        blocked.next().await
    };
    tokio::select! {
        _ = upsert_documents(&importer, make_documents(0..8000, "cancelled")) => unreachable!(),
        _ = fourth_commit => {}
    }
    upsert_documents(&collection, make_documents(0..8000, "repeated")).await;
    assert_eq!(collection.len().await.unwrap(), 8000);
    assert_clean(&collection).await;
}

/// The third and the fourth document are rejected.
async fn upsert_invalid_documents(db: &TestDatabase, skip_bad: bool) -> (Collection, BulkReport<usize>) {
    let collection = db.collection([]).await;
    create_index(&collection, "n", Definition::btree(["n"]).unique()).await;
    let input = [
        json!({"_id": "a", "n": 1}),
        json!({"_id": "b", "n": 2}),
        json!({"_id": "b", "n": 1}),
        json!([]),
        json!({"_id": "c"}),
    ];
    let mut options = BulkOptions::default();
    options.skip_bad = skip_bad;
    let report = upsert_with_options(&collection, input.into(), &options).await;
    assert_eq!(collection.get::<Value>("b").await.unwrap().unwrap()["n"], 2, "the last version that is valid");
    (collection, report)
}

async fn rejected_document_stops_the_upsert(db: TestDatabase) {
    let (collection, report) = upsert_invalid_documents(&db, false).await;
    assert_eq!((report.stored, report.rejected, report.through, collection.len().await.unwrap()), (2, 2, Some(3), 2));
}

async fn rejected_documents_are_skipped_on_request(db: TestDatabase) {
    let (collection, report) = upsert_invalid_documents(&db, true).await;
    assert_eq!((report.stored, report.rejected, collection.len().await.unwrap()), (3, 2, 3));
}
