//! The memory budget, the query timeout, and the fairness of a query to other tasks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use mango_layer::kv::{Database, StorageFuture};
use mango_layer::{Collection, Config, Definition, DocumentWrite, Error, MemoryBudget, Query, Store};
use serde_json::json;

use crate::support::faults::{Faults, Faulty, RequestCounter};
use crate::support::runtime::SeededRuntime;
use crate::support::{TestDatabase, create_index, create_numbered, parse_query};

test_on_all_backends!(
    sort_larger_than_the_memory_budget_is_rejected,
    top_k_sort_reserves_only_its_limit,
    concurrent_sorts_share_the_memory_budget,
    text_query_larger_than_the_memory_budget_is_rejected,
    bulk_delete_holds_few_large_documents_at_once,
    query_timeout_ends_a_slow_scan,
    query_timeout_ends_a_slow_scan_in_a_transaction,
    query_timeout_does_not_end_a_large_result,
    query_timeout_does_not_count_a_slow_consumer,
);

const PADDING_BYTES: usize = 10_000;
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns a collection of 1,000 documents, which total about 10 MB, with a budget of `capacity` bytes.
async fn open_with_budget(db: &TestDatabase, capacity: usize) -> (Collection, MemoryBudget) {
    db.collection((0..1000).map(|n| json!({"_id": format!("{n:04}"), "n": -n, "padding": "x".repeat(PADDING_BYTES)})))
        .await;
    let mut config = Config::default();
    config.memory_budget = MemoryBudget::new(capacity);
    (config.knobs.fetch_bytes, config.knobs.query_batch_rows) = (100_000, 10);
    let budget = config.memory_budget.clone();
    (Store::open_with(db.database(), &db.prefix, config).await.unwrap().collection("c"), budget)
}

fn make_sort(limit: u64) -> Query {
    parse_query(json!({"selector": {}, "sort": ["n"], "limit": limit}))
}

async fn sort_larger_than_the_memory_budget_is_rejected(db: TestDatabase) {
    let (collection, budget) = open_with_budget(&db, 3 << 20).await;
    let outcome = collection.find(&make_sort(1000)).await.map(|found| found.documents.len());
    assert!(matches!(outcome, Err(Error::MemoryBudgetExceeded { capacity, .. }) if capacity == 3 << 20), "{outcome:?}");
    assert_eq!(budget.reserved_bytes(), 0);
}

async fn top_k_sort_reserves_only_its_limit(db: TestDatabase) {
    let (collection, budget) = open_with_budget(&db, 3 << 20).await;
    assert_eq!(collection.find(&make_sort(10)).await.unwrap().documents[0].id(), "0999");
    assert_eq!(budget.reserved_bytes(), 0);
}

async fn concurrent_sorts_share_the_memory_budget(db: TestDatabase) {
    let (collection, budget) = open_with_budget(&db, 16 << 20).await;
    let mut first = collection.stream(&make_sort(1000)).await.unwrap();
    first.next_batch().await.unwrap();
    assert!(budget.reserved_bytes() > 900 * PADDING_BYTES, "{} bytes are reserved", budget.reserved_bytes());
    let outcome = collection.find(&make_sort(1000)).await.map(|found| found.documents.len());
    assert!(matches!(outcome, Err(Error::MemoryBudgetExceeded { .. })), "{outcome:?}");
    drop(first);
    assert_eq!(collection.find(&make_sort(1000)).await.unwrap().documents.len(), 1000);
}

async fn text_query_larger_than_the_memory_budget_is_rejected(db: TestDatabase) {
    let collection = db.collection((0..2000).map(|n| json!({"_id": format!("{n:0200}"), "body": "word"}))).await;
    create_index(&collection, "text", Definition::new("text", ["body"])).await;
    let mut config = Config::default();
    config.memory_budget = MemoryBudget::new(100_000);
    let collection = Store::open_with(db.database(), &db.prefix, config).await.unwrap().collection("c");
    let outcome = collection.find(&parse_query(json!({"selector": {"$text": "word"}, "limit": 1}))).await.map(drop);
    assert!(matches!(outcome, Err(Error::MemoryBudgetExceeded { .. })), "{outcome:?}");
}

async fn bulk_delete_holds_few_large_documents_at_once(db: TestDatabase) {
    const DOCUMENT_BYTES: usize = 200_000;
    const DOCUMENT_COUNT: usize = 200;
    let padding = "x".repeat(DOCUMENT_BYTES);
    let writes = (0..DOCUMENT_COUNT)
        .map(|n| DocumentWrite::from_json(format!(r#"{{"_id":"{n}","padding":"{padding}"}}"#)).unwrap());
    let written = db.collection([]).await.write_many(writes.collect()).await.unwrap();
    let deletes = written
        .into_iter()
        .map(Result::unwrap)
        .map(|written| DocumentWrite::delete(&written.id, &written.rev).unwrap());

    let (counter, mut config) = (Arc::new(RequestCounter::default()), Config::default());
    (config.knobs.batch_bytes, config.knobs.fetch_bytes) = (DOCUMENT_BYTES, DOCUMENT_BYTES);
    let store = Store::open_with(Faulty::new(db.backend(), counter.clone()), &db.prefix, config).await.unwrap();
    assert!(store.collection("c").write_many(deletes.collect()).await.unwrap().iter().all(Result::is_ok));
    let counts = counter.take_counts();
    assert!(counts.peak_open_bytes < DOCUMENT_COUNT * DOCUMENT_BYTES / 4, "{counts:?}");
    assert_eq!(store.collection("c").len().await.unwrap(), 0);
}

/// Returns at most 100 rows from each read, and advances the clock by one second.
struct SlowReads(Arc<SeededRuntime>);

impl Faults for SlowReads {
    fn before_read(&self) -> StorageFuture<'_, ()> {
        self.0.advance_clock(Duration::from_secs(1));
        tokio::task::yield_now().map(Ok).boxed()
    }

    fn page_limit(&self, requested: usize) -> usize {
        requested.min(100)
    }
}

/// Returns a store in which reading all 6,000 documents takes twice the query timeout.
async fn open_slow_store(db: &TestDatabase) -> (Store, Arc<SeededRuntime>) {
    db.collection(create_numbered(6000)).await;
    let (runtime, mut config) = (Arc::new(SeededRuntime::new(1)), Config::default());
    config.query_timeout = Some(QUERY_TIMEOUT);
    let database = Database::from(Faulty::new(db.backend(), Arc::new(SlowReads(runtime.clone()))));
    (Store::open_with(database.with_runtime(runtime.clone()), &db.prefix, config).await.unwrap(), runtime)
}

#[track_caller]
fn assert_timed_out<T>(outcome: mango_layer::Result<T>) {
    let outcome = outcome.map(drop);
    assert!(matches!(outcome, Err(Error::QueryTimeout { timeout: QUERY_TIMEOUT })), "{outcome:?}");
}

async fn query_timeout_ends_a_slow_scan(db: TestDatabase) {
    let collection = open_slow_store(&db).await.0.collection("c");
    let last = parse_query(json!({"selector": {"n": 5999}}));
    assert_timed_out(collection.find(&last).await);
    assert_timed_out(collection.count(&last).await);
    assert_timed_out(collection.explain(&last, true).await);
    assert_timed_out(collection.find(&make_sort(1)).await);
}

async fn query_timeout_ends_a_slow_scan_in_a_transaction(db: TestDatabase) {
    let store = open_slow_store(&db).await.0;
    assert_timed_out(
        store.transact(|tx| async move { tx.find("c", &parse_query(json!({"selector": {"n": 5999}}))).await }).await,
    );
}

async fn query_timeout_does_not_end_a_large_result(db: TestDatabase) {
    let collection = open_slow_store(&db).await.0.collection("c");
    assert_eq!(
        collection.find(&parse_query(json!({"selector": {}, "limit": 9999}))).await.unwrap().documents.len(),
        6000
    );
}

async fn query_timeout_does_not_count_a_slow_consumer(db: TestDatabase) {
    let (store, runtime) = open_slow_store(&db).await;
    let mut rows = store.collection("c").stream(&parse_query(json!({"selector": {}, "limit": 9999}))).await.unwrap();
    let mut row_count = 0;
    while let Some(batch) = rows.next_batch().await.unwrap() {
        row_count += batch.len();
        runtime.advance_clock(10 * QUERY_TIMEOUT);
    }
    assert_eq!(row_count, 6000);
}

/// Compares two durations of one run, so it does not depend on the machine's speed.
#[tokio::test(flavor = "current_thread")]
async fn expensive_predicate_does_not_block_other_tasks() {
    let db = TestDatabase::embedded();
    let collection = db.collection([json!({"text": "the quick brown fox ".repeat(90_000)})]).await;
    let patterns: Vec<_> = (0..4).map(|digit| json!({"text": {"$regex": format!(r"(\w+) \1[{digit}9]")}})).collect();
    let (start, mut max_delay) = (Instant::now(), Duration::ZERO);
    let search =
        tokio::spawn(async move { collection.count(&parse_query(json!({"selector": {"$or": patterns}}))).await });
    while !search.is_finished() {
        let before_sleep = Instant::now();
        tokio::time::sleep(Duration::from_millis(1)).await;
        max_delay = max_delay.max(before_sleep.elapsed());
    }
    assert!(max_delay < start.elapsed() / 2, "a task waited for {max_delay:?} of {:?}", start.elapsed());
    assert_eq!(search.await.unwrap().unwrap(), 0);
}
