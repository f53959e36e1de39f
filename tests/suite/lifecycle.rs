//! An index from creation to drop: names, handles, versions and online builds.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::try_join_all;
use mango_layer::{BuildProgress, Collection, Definition, Error, IfExists, Index, IndexName, IndexState, sql};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::support::random::{Random, list_definitions_of_every_type};
use crate::support::waiting::wait_until;
use crate::support::{
    TestDatabase, assert_clean, create_index, create_numbered, find_ids, list_used_indexes, load_documents,
    overwrite_document, parse_query,
};

test_on_all_backends!(
    handle_of_a_dropped_index_fails,
    handle_does_not_act_on_a_later_index_of_the_same_name,
    names_in_a_design_document_that_differ_in_case_are_distinct,
    history_is_bounded,
    unique_build_fails_naming_the_duplicates,
    failed_build_can_be_repeated,
    old_version_serves_while_its_replacement_builds,
    failed_replacement_keeps_the_old_version,
    later_replacement_wins,
    paused_build_reports_its_progress_and_does_not_advance,
    transaction_that_names_a_building_index_fails,
    query_that_names_a_building_index_waits_for_it,
    cancelled_rebuild_leaves_no_keys,
    builds_are_complete_despite_writes_and_a_killed_worker,
    index_changes_never_fail_a_concurrent_request,
);

async fn run_sql(collection: &Collection, statements: &str) {
    for statement in sql::parse(statements).unwrap() {
        statement.run(&collection.indexes()).await.unwrap();
    }
}

async fn handle_of_a_dropped_index_fails(db: TestDatabase) {
    let collection = &db.collection([]).await;
    let handle = create_index(collection, "i", Definition::btree(["n"])).await;
    handle.clone().drop().await.unwrap();
    assert!(!collection.indexes().exists("i").await.unwrap());
    assert!(matches!(handle.info().await, Err(Error::NoIndex { .. })));
}

async fn handle_does_not_act_on_a_later_index_of_the_same_name(db: TestDatabase) {
    let collection = &db.collection([]).await;
    let stale = create_index(collection, "i", Definition::btree(["n"])).await;
    stale.clone().drop().await.unwrap();
    create_index(collection, "i", Definition::btree(["n"])).await;
    assert!(matches!(stale.drop().await, Err(Error::StaleIndex { .. })));
    assert!(collection.indexes().exists("I").await.unwrap());
}

async fn names_in_a_design_document_that_differ_in_case_are_distinct(db: TestDatabase) {
    let collection = &db.collection(create_numbered(20)).await;
    let cases = [("byA", "n"), ("bya", "tens")];
    for (name, field) in cases {
        let name = IndexName::from(format!("x/{name}").as_str());
        assert!(
            collection.indexes().define(name, Definition::btree([field]), IfExists::Replace).await.unwrap().changed
        );
    }
    assert_eq!(collection.indexes().list().await.unwrap().len(), 2);
    for (name, field) in cases {
        let body = json!({"selector": {"n": 1, "tens": 0}, "use_index": ["x", name]});
        assert_eq!(list_used_indexes(collection, body).await, [format!("x/{name}")]);
        let loaded = collection.indexes().load(format!("x/{name}").as_str()).await.unwrap();
        assert_eq!(loaded.info().await.unwrap().definition.fields[0].field, field);
    }
}

async fn history_is_bounded(db: TestDatabase) {
    let index = create_index(&db.collection([]).await, "i", Definition::btree(["n"])).await;
    for round in 0..60 {
        index.set_properties(&[("comment", &round.to_string())]).await.unwrap();
        index.rebuild().await.unwrap();
    }
    let info = index.info().await.unwrap();
    assert_eq!((info.version, info.versions.len(), info.log.len(), info.snapshots.len()), (61, 10, 50, 10));
}

/// One size for an inline build, and one for an online build.
const DOCUMENT_COUNTS: [usize; 2] = [5, 3000];

async fn fail_unique_build(db: &TestDatabase, document_count: usize) -> (Collection, Error) {
    let collection = db.collection([]).await;
    load_documents(&collection, create_numbered(document_count).chain([json!({"_id": "twin", "n": 3})])).await;
    let error =
        collection.indexes().create("n", Definition::btree(["n"]).unique()).await.unwrap().wait().await.unwrap_err();
    (collection, error)
}

async fn unique_build_fails_naming_the_duplicates(db: TestDatabase) {
    for document_count in DOCUMENT_COUNTS {
        let db = db.create_sibling();
        let (collection, error) = fail_unique_build(&db, document_count).await;
        assert!(error.to_string().contains(r#""00003" and "twin""#), "{error}");
        assert_eq!(collection.indexes().list().await.unwrap()[0].state, IndexState::Failed);
        assert_eq!(db.count_stored_generations().await, 0);
    }
}

async fn failed_build_can_be_repeated(db: TestDatabase) {
    for document_count in DOCUMENT_COUNTS {
        let db = db.create_sibling();
        let (collection, _) = fail_unique_build(&db, document_count).await;
        overwrite_document(&collection, json!({"_id": "twin", "n": -1})).await.unwrap();
        create_index(&collection, "n", Definition::btree(["n"]).unique()).await;
        assert!(matches!(collection.put(&json!({"n": 3})).await, Err(Error::UniqueViolation { .. })));
    }
}

/// Builds a unique index `i` on `n`, and starts to replace it with each of `replacements` in turn.
async fn start_replacements(db: &TestDatabase, replacements: &[Definition]) -> (Collection, Index) {
    let collection = db.collection(create_numbered(700)).await;
    let index = create_index(&collection, "i", Definition::btree(["n"]).unique()).await;
    for definition in replacements {
        collection.indexes().define("i", definition.clone(), IfExists::Replace).await.unwrap();
    }
    (collection, index)
}

async fn is_indexed(collection: &Collection, field: &str) -> bool {
    !list_used_indexes(collection, json!({"selector": {field: 1}})).await.is_empty()
}

async fn old_version_serves_while_its_replacement_builds(db: TestDatabase) {
    let (collection, _) = &start_replacements(&db, &[Definition::btree(["tens"])]).await;
    assert!(is_indexed(collection, "n").await && !is_indexed(collection, "tens").await);
    assert!(matches!(collection.put(&json!({"n": 1})).await, Err(Error::UniqueViolation { .. })));
}

async fn failed_replacement_keeps_the_old_version(db: TestDatabase) {
    let (collection, index) = &start_replacements(&db, &[Definition::btree(["tens"]).unique()]).await;
    assert!(matches!(index.wait().await, Err(Error::BuildFailed { .. })));
    assert!(is_indexed(collection, "n").await);
    assert_eq!((index.info().await.unwrap().version, db.count_stored_generations().await), (1, 1));
}

async fn later_replacement_wins(db: TestDatabase) {
    let (collection, index) =
        &start_replacements(&db, &[Definition::btree(["first"]), Definition::btree(["tens"])]).await;
    index.wait().await.unwrap();
    assert!(
        is_indexed(collection, "tens").await
            && !is_indexed(collection, "first").await
            && !is_indexed(collection, "n").await
    );
    assert_eq!(db.count_stored_generations().await, 1);
}

/// A rate-limited build of the index `i` that was paused after its first batch, with a running worker.
struct PausedBuild {
    collection: Collection,
    index: Index,
    worker: JoinHandle<std::convert::Infallible>,
}

impl PausedBuild {
    async fn new(db: &TestDatabase) -> Self {
        let collection = db.collection(create_numbered(3000)).await;
        let index = collection.indexes().create("i", Definition::btree(["n"])).await.unwrap();
        run_sql(&collection, "ALTER INDEX i ON c RATE 100").await;
        let build = Self { collection, index, worker: tokio::spawn(db.store().await.worker()) };
        wait_until("the build starts", async || build.get_progress().await.done > 0).await;
        run_sql(&build.collection, "ALTER INDEX i ON c PAUSE").await;
        build
    }

    async fn get_progress(&self) -> BuildProgress {
        self.index.info().await.unwrap().build.unwrap()
    }
}

impl Drop for PausedBuild {
    fn drop(&mut self) {
        self.worker.abort();
    }
}

async fn paused_build_reports_its_progress_and_does_not_advance(db: TestDatabase) {
    let build = PausedBuild::new(&db).await;
    sleep(Duration::from_millis(700)).await;
    let progress = build.get_progress().await;
    assert!(progress.paused && progress.done < 1500 && progress.total == Some(3000), "{progress:?}");
    assert!(progress.time_left > Some(Duration::from_secs(10)), "{progress:?}");
    sleep(Duration::from_millis(700)).await;
    assert_eq!(build.get_progress().await.done, progress.done);
}

async fn transaction_that_names_a_building_index_fails(db: TestDatabase) {
    let (_build, named) = (PausedBuild::new(&db).await, &parse_query(json!({"selector": {"n": 1}, "use_index": "i"})));
    let outcome = db.store().await.transact(|tx| async move { tx.find("c", named).await }).await;
    assert!(matches!(outcome, Err(Error::IndexBuilding { .. })), "{outcome:?}");
}

async fn query_that_names_a_building_index_waits_for_it(db: TestDatabase) {
    let (build, named) = (PausedBuild::new(&db).await, parse_query(json!({"selector": {"n": 1}, "use_index": "i"})));
    let mut waiting = Box::pin(build.collection.find(&named));
    assert!(timeout(Duration::from_millis(700), &mut waiting).await.is_err());
    run_sql(&build.collection, "ALTER INDEX i ON c RATE 0; ALTER INDEX i ON c RESUME").await;
    assert_eq!(waiting.await.unwrap().summary.stats.documents_examined, 1);
}

async fn cancelled_rebuild_leaves_no_keys(db: TestDatabase) {
    let collection = &db.collection(create_numbered(3000)).await;
    let index = create_index(collection, "i", Definition::btree(["n"])).await;
    let worker = tokio::spawn(db.store().await.worker());
    run_sql(collection, "ALTER INDEX i ON c RATE 100").await;
    index.rebuild().await.unwrap();
    wait_until("the rebuild writes keys", async || db.count_stored_generations().await == 2).await;
    run_sql(collection, "ALTER INDEX i ON c CANCEL").await;
    sleep(Duration::from_millis(500)).await;
    assert!(index.wait().await.unwrap_err().to_string().contains("cancelled"));
    assert_eq!(db.count_stored_generations().await, 1);
    worker.abort();
    assert_clean(collection).await;
}

/// Spawns writers that each return their number of writes. Writer 0 rewrites one document as fast as it can.
fn spawn_writers(collection: &Collection, stop: &Arc<AtomicBool>, document_count: usize) -> Vec<JoinHandle<usize>> {
    let spawn_writer = |number: usize| {
        let (collection, stop, mut random) = (collection.clone(), stop.clone(), Random::new(number as u64));
        tokio::spawn(async move {
            let mut write_count = 0;
            while !stop.load(Relaxed) && write_count < 100_000 {
                let id = format!(
                    "d{}",
                    if number == 0 { 300 } else { 1000 + 3 * random.below(document_count / 2) + number }
                );
                let document = if number > 0 && random.one_in(5) {
                    json!({"_id": id, "_deleted": true})
                } else {
                    random.document(&id)
                };
                let outcome = overwrite_document(&collection, document).await;
                assert!(matches!(outcome, Ok(()) | Err(Error::NoDocument { .. })), "{outcome:?}");
                write_count += 1;
            }
            write_count
        })
    };
    (0..3).map(spawn_writer).collect()
}

async fn builds_are_complete_despite_writes_and_a_killed_worker(db: TestDatabase) {
    let mut random = Random::new(2);
    let collection = &db.collection((0..3000).map(|n| random.document(&format!("d{n}")))).await;
    let (indexes, stop) = (collection.indexes(), Arc::new(AtomicBool::new(false)));
    let writers = spawn_writers(collection, &stop, 3000);
    let workers = [tokio::spawn(db.store().await.worker()), tokio::spawn(db.store().await.worker())];
    for (name, definition) in list_definitions_of_every_type() {
        indexes.create(name, definition).await.unwrap();
    }
    sleep(Duration::from_millis(300)).await;
    workers[0].abort();
    wait_until("all builds end", async || indexes.list().await.unwrap().iter().all(|index| index.build.is_none()))
        .await;
    assert_eq!(indexes.check().await.unwrap().problems, [], "a check during writes has false positives");
    stop.store(true, Relaxed);
    assert!(try_join_all(writers).await.unwrap().iter().all(|write_count| *write_count > 10));
    workers[1].abort();
    assert!(indexes.list().await.unwrap().iter().all(|index| index.state == IndexState::Readable));
    assert_clean(collection).await;
}

async fn index_changes_never_fail_a_concurrent_request(db: TestDatabase) {
    let collection = &db.collection(create_numbered(700)).await;
    let (stop, mut random) = (Arc::new(AtomicBool::new(false)), Random::new(3));
    let writers = spawn_writers(collection, &stop, 200);
    let reader = tokio::spawn({
        let (collection, stop) = (collection.clone(), stop.clone());
        async move {
            while !stop.load(Relaxed) {
                let body = json!({"selector": {"tens": 5, "n": {"$gt": 56}}, "sort": [{"n": "desc"}]});
                assert_eq!(find_ids(&collection, body).await, ["00059", "00058", "00057"]);
                sleep(Duration::from_millis(1)).await;
            }
        }
    });
    let builder = db.store().await.collection("c").indexes();
    let statements = [
        "CREATE OR REPLACE INDEX i ON c (tens, n, a)",
        "CREATE OR REPLACE UNIQUE INDEX i ON c (n DESC)",
        "CREATE OR REPLACE INDEX i ON c (tens, b) PROPERTIES (maintenance = deferred)",
        "ALTER INDEX i ON c ROLLBACK TO VERSION 1",
        "ALTER INDEX i ON c CANCEL",
        "REINDEX i ON c",
        "DROP INDEX i ON c",
    ];
    let mut completed_count = 0;
    for _ in 0..40 {
        let outcome = sql::parse(random.pick(&statements)).unwrap()[0].start(&collection.indexes()).await;
        assert!(matches!(outcome, Ok(_) | Err(Error::NoIndex { .. } | Error::Invalid { .. })), "{outcome:?}");
        let build_timeout = Duration::from_millis(random.pick(&[10, 30, 60, 2000]));
        completed_count +=
            usize::from(timeout(build_timeout, builder.run_maintenance_until_idle()).await.map(Result::unwrap).is_ok());
    }
    stop.store(true, Relaxed);
    try_join_all(writers).await.unwrap();
    reader.await.unwrap();
    run_sql(collection, statements[0]).await;
    assert!(completed_count > 0 && db.count_stored_generations().await == 1);
    assert_clean(collection).await;
}
