//! Several instances of the layer, with random knobs and injected faults, against a model and the oracle.
//!
//! On the embedded back end, one thread, a paused clock and synchronous commits make a run a function of its seed, and
//! `MANGO_SEED` replays it. On FoundationDB the same workload runs in real time.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all, try_join_all};
use mango_layer::kv::{Database, StorageFuture};
use mango_layer::{BulkOptions, Definition, Error, IfExists, IndexState, InvalidKind, Result, StorageError, Store};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::support::faults::{Commit, Faults, Faulty, Verdict};
use crate::support::oracle::{Answer, Model, make_model};
use crate::support::random::{Random, list_seeds};
use crate::support::runtime::SeededRuntime;
use crate::support::{TestDatabase, assert_clean, load_documents, parse_query, scale_case_count};

const WRITER_COUNT: usize = 3;
const WORDS: [&str; 4] = ["red", "green", "blue", "grey"];
/// At most one document may claim each of these.
const LOCKS: [&str; 2] = ["north", "south"];
/// Larger commits are rejected as too large. One document needs fewer mutations in all its indexes.
const MAX_MUTATIONS: usize = 150;
const NO_TIMEOUT_MILLIS: usize = 1 << 30;

fn millis(count: usize) -> Duration {
    Duration::from_millis(count as u64)
}

/// The state that the fault injectors of all processes share.
struct Network {
    random: Mutex<Random>,
    is_deterministic: bool,
    is_healthy: AtomicBool,
    /// Commits that may be applied although their client no longer waits for them.
    commits_in_flight: Mutex<Vec<Shared<BoxFuture<'static, ()>>>>,
    /// A hash of the time and size of each commit.
    trace: Mutex<DefaultHasher>,
    start: Instant,
}

impl Network {
    fn below(&self, end: usize) -> usize {
        if self.is_healthy.load(Relaxed) { end - 1 } else { self.random.lock().below(end) }
    }

    fn delay(&self, max_millis: usize) -> tokio::time::Sleep {
        sleep(millis(1 + self.below(max_millis)))
    }

    /// Submits `commit` after `delay`. Dropping the returned future does not cancel it.
    fn submit(&self, commit: StorageFuture<'static, ()>, delay: Duration) -> StorageFuture<'static, ()> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let is_deterministic = self.is_deterministic;
        let task = tokio::spawn(async move {
            sleep(delay).await;
            let outcome = if is_deterministic {
                futures::executor::block_on(tokio::task::unconstrained(commit))
            } else {
                commit.await
            };
            drop(sender.send(outcome));
        });
        self.commits_in_flight.lock().push(task.map(|outcome| outcome.unwrap()).boxed().shared());
        receiver.map(|outcome| outcome.unwrap()).boxed()
    }

    async fn wait_for_commits_in_flight(&self) {
        let commits = self.commits_in_flight.lock().clone();
        join_all(commits).await;
        self.commits_in_flight.lock().retain(|commit| commit.peek().is_none());
    }
}

/// The faults of one process.
struct FaultInjector {
    network: Arc<Network>,
    /// Whether background commits sometimes panic. Only a worker supervises its tasks.
    injects_panics: bool,
}

impl Faults for FaultInjector {
    fn before_read(&self) -> StorageFuture<'_, ()> {
        let outcome = match self.network.below(800) {
            0 | 1 => Err(StorageError::TooOld.into()),
            2 => Err(StorageError::Timeout.into()),
            _ => Ok(()),
        };
        self.network.delay(3).map(|()| outcome).boxed()
    }

    fn page_limit(&self, requested: usize) -> usize {
        if self.network.below(3) == 0 { requested.min(1 + self.network.below(8)) } else { requested }
    }

    fn before_commit(&self, commit: Commit) -> BoxFuture<'_, Verdict> {
        let network = &self.network;
        let verdict = match network.below(48) {
            _ if commit.mutations > MAX_MUTATIONS => Verdict::Reject(StorageError::TransactionTooLarge),
            0 | 1 => Verdict::Reject(StorageError::Conflict),
            2 => Verdict::Reject(StorageError::CommitUnknown),
            3 => Verdict::Reject(StorageError::TooOld),
            4 => Verdict::Reject(StorageError::Timeout),
            5 | 6 => Verdict::LoseReply,
            7 => Verdict::FailAfterApplying(StorageError::Timeout),
            8 => Verdict::FailBeforeApplying(StorageError::Timeout),
            9 => Verdict::FailBeforeApplying(StorageError::CommitUnknown),
            // Unlike `panic!`, this prints nothing.
            10..13 if self.injects_panics && commit.is_background => {
                std::panic::resume_unwind(Box::new("injected panic"))
            }
            // A small collection is indexed inline, unless that keeps conflicting.
            13..30 if commit.changes_catalog => Verdict::Reject(StorageError::Conflict),
            _ => Verdict::Proceed,
        };
        (network.start.elapsed(), commit.mutations).hash(&mut *network.trace.lock());
        network.delay(25).map(|()| verdict).boxed()
    }

    fn commit(&self, commit: StorageFuture<'static, ()>) -> StorageFuture<'_, ()> {
        let (submitted, latency) = (self.network.submit(commit, Duration::ZERO), millis(1 + self.network.below(3)));
        submitted.then(move |outcome| sleep(latency).map(|()| outcome)).boxed()
    }

    fn delay_commit(&self, commit: StorageFuture<'static, ()>) {
        drop(self.network.submit(commit, millis(self.network.below(150))));
    }

    /// Fires at a time that is unrelated to any change: early, late, or in effect never.
    fn watch(&self, _: StorageFuture<'static, ()>) -> StorageFuture<'static, ()> {
        self.network.delay([100, 1000, 1_000_000][self.network.below(3)]).map(Ok).boxed()
    }
}

fn generate_document(random: &mut Random, id: &str) -> Value {
    let (n, kind, words) = (random.below(6), random.below(3), [random.pick(&WORDS), random.pick(&WORDS)]);
    json!({"_id": id, "n": n, "kind": kind, "tags": words, "body": words.join(" "), "v": [n, kind]})
}

/// Whether a `$text` query failed because its index is absent or building.
fn is_index_unavailable(error: &Error) -> bool {
    matches!(error, Error::IndexBuilding { .. } | Error::Invalid { kind: InvalidKind::NoUsableIndex, .. })
}

/// Writes ids that no one else writes, and increments a shared counter. Returns the documents and the increments.
async fn run_writer(store: Store, network: Arc<Network>, number: usize, mut random: Random) -> (Model, u64) {
    let (collection, mut model, mut increment_count) = (store.collection("c"), Model::new(), 0);
    for _ in 0..14 {
        let id = format!("own-{number}-{}", random.below(4));
        let mut new = generate_document(&mut random, &id);
        new["unique"] = random.below(8).into();
        new["_rev"] = model.get(&id).map_or(Value::Null, |old| old["_rev"].clone());
        let is_delete = model.contains_key(&id) && random.one_in(4);
        let request = if is_delete { json!({"_id": id, "_rev": new["_rev"], "_deleted": true}) } else { new.clone() };
        let write_timeout = millis(if random.one_in(6) { random.below(30) } else { NO_TIMEOUT_MILLIS });
        let outcome = timeout(write_timeout, collection.put(&request)).await;
        if outcome.is_err() {
            network.wait_for_commits_in_flight().await;
        }
        let stored: Option<Value> = collection.get(&id).await.unwrap();
        new["_rev"] = stored.as_ref().map_or(Value::Null, |stored| stored["_rev"].clone());
        let (is_new, is_old) = (stored == (!is_delete).then_some(new), stored.as_ref() == model.get(&id));
        match outcome {
            Ok(Ok(written)) => {
                assert!(is_new && stored.as_ref().is_none_or(|stored| stored["_rev"] == written.rev), "{id}")
            }
            Ok(Err(Error::UniqueViolation { .. })) => assert!(is_old, "{id}"),
            Ok(Err(error)) => panic!("{error}"),
            Err(_cancelled) => assert!(is_new || is_old, "{id}"),
        }
        model.remove(&id);
        model.extend(stored.map(|stored| (id, stored)));
        if random.one_in(3) {
            let increment = store.transact(|mut tx| async move {
                let mut counter: Value = tx.get("c", "counter").await?.unwrap_or(json!({"_id": "counter", "count": 0}));
                counter["count"] = (counter["count"].as_u64().unwrap() + 1).into();
                tx.put("c", &counter).await
            });
            increment.await.unwrap();
            increment_count += 1;
        }
        if random.one_in(3) {
            let shared_id = format!("bulk-{}", random.below(60));
            let outcome = collection.put(&generate_document(&mut random, &shared_id)).await;
            assert!(matches!(outcome, Ok(_) | Err(Error::RevisionConflict { .. })), "{outcome:?}");
        }
    }
    (model, increment_count)
}

/// Returns the ids of the upserts that completed.
async fn run_importer(store: Store, mut random: Random) -> BTreeSet<String> {
    let mut stored_ids = BTreeSet::new();
    for _ in 0..2 {
        sleep(millis(random.below(300))).await;
        let ids: Vec<String> = (0..20).map(|_| format!("bulk-{}", random.below(60))).collect();
        let input: Vec<_> = ids.iter().map(|id| ((), generate_document(&mut random, id).to_string().into())).collect();
        let (collection, options) = (store.collection("c"), BulkOptions::default());
        let upsert_timeout = millis(if random.one_in(4) { random.below(100) } else { NO_TIMEOUT_MILLIS });
        if let Ok(report) =
            timeout(upsert_timeout, collection.upsert(futures::stream::iter(input), &options, drop)).await
        {
            let report = report.unwrap();
            assert_eq!(report.stored, 20, "{report:?}");
            stored_ids.extend(ids);
        }
    }
    stored_ids
}

/// Compares queries with the oracle. No one changes `constant_documents`.
async fn run_reader(store: Store, constant_documents: Model, mut random: Random) {
    for _ in 0..10 {
        let (n, kind, word) = (random.below(6), random.below(3), random.pick(&WORDS));
        let selector = match random.below(6) {
            0 => json!({"n": {"$gte": n}}),
            1 => json!({"kind": kind, "n": {"$ne": n}}),
            2 => json!({"tags": {"$in": [word]}}),
            3 => json!({"$text": word}),
            4 => json!({"$or": [{"n": n}, {"tags": {"$all": [word]}}]}),
            _ => json!({"v": {"$nearest": {"vector": [n, 0], "nprobe": 999}}, "kind": kind}),
        };
        let mut body = json!({"selector": selector, "limit": 999});
        if random.one_in(3) {
            body["sort"] = json!([{"n": "desc"}]);
        }
        let (body, request, context) = (&body, &parse_query(body.clone()), &body.to_string());
        // It aborts, because a commit after a scan of all documents would conflict with every writer.
        let comparison = store.transact(|tx| async move {
            let snapshot = tx.find("c", &parse_query(json!({"selector": {}, "limit": 999}))).await?.documents;
            let expected = Answer::compute(&make_model(&snapshot), body);
            expected.assert_equals(&tx.find("c", request).await?.documents, context);
            assert_eq!(tx.count("c", request).await?, expected.len() as u64, "{context}");
            Err::<(), _>(Error::caller("compared"))
        });
        let error = comparison.await.unwrap_err();
        assert!(matches!(error, Error::Caller(_)) || is_index_unavailable(&error), "{error}");

        // Outside a transaction a query may span snapshots. Each row must match, and no constant match may be missing.
        match store.collection("c").find(request).await {
            Ok(found) => {
                let found_model = make_model(&found.documents);
                assert_eq!(Answer::compute(&found_model, body).len(), found.documents.len(), "{context}");
                for id in Answer::compute(&constant_documents, body).list_ids() {
                    assert!(found_model.contains_key(id), "{id} is missing: {context}");
                }
            }
            Err(error) => assert!(matches!(error, Error::StaleIndex { .. }) || is_index_unavailable(&error), "{error}"),
        }
    }
}

/// Acquires a lock if a query finds no holder, and otherwise may release it. A phantom would let two processes acquire it.
async fn run_lock_client(store: Store, number: usize, mut random: Random) {
    let id = &format!("lock-{number}");
    for round in 0..8 {
        let lock_number = random.below(LOCKS.len());
        let (name, value) = (LOCKS[lock_number], -1 - lock_number as i64);
        let selector = match random.below(5) {
            0 => json!({"n": value}),
            1 => json!({"kind": value, "n": {"$lt": 99}}),
            2 => json!({"tags": {"$in": [name]}}),
            3 => json!({"$text": name, "n": {"$lt": 99}}),
            _ => json!({"v": {"$nearest": {"vector": [value, 0], "nprobe": 999}}, "kind": value}),
        };
        let request = &parse_query(json!({"selector": selector}));
        let claim = &json!({"_id": format!("{id}-{round}"), "n": value, "kind": value, "tags": [name], "body": name, "v": [value, 0]});
        let outcome = store.transact(|mut tx| async move {
            match &tx.find("c", request).await?.parse::<Value>()?[..] {
                [] => tx.put("c", claim).await,
                [holder] => tx.put("c", &json!({"_id": holder["_id"], "_rev": holder["_rev"], "_deleted": true})).await,
                holders => panic!("{name} has several holders: {holders:?}"),
            }
        });
        if let Err(error) = outcome.await {
            assert!(is_index_unavailable(&error), "{error}");
        }
    }
}

fn list_definitions() -> [(&'static str, Definition); 6] {
    [
        ("btree", Definition::btree(["n"])),
        ("btree", Definition::btree(["kind", "n"])),
        ("array", Definition::btree(["tags.[]"])),
        ("bitmap", Definition::new("bitmap", ["kind"])),
        ("text", Definition::new("text", ["body"])),
        ("vector", Definition::new("vector", ["v"]).property("dimension", 2)),
    ]
}

async fn run_index_changes(store: Store, mut random: Random) {
    let indexes = store.collection("c").indexes();
    for _ in 0..7 {
        let (name, definition) = list_definitions()[random.below(6)].clone();
        let (definition, action, rate) =
            (random.choose_maintenance(definition), random.below(10), random.pick(&[0, 100, 200]));
        let change_timeout = millis(random.pick(&[40, 400, 4000]));
        let change = async {
            let index = indexes.define(name, definition, IfExists::Replace).await?.index;
            index.limit_rate(rate.try_into().ok()).await?;
            match action {
                0 => index.drop().await,
                1 => index.cancel().await,
                2 => index.rebuild().await,
                3 => index.roll_back(1).await,
                4 => indexes.load("unique").await?.rebuild().await,
                5 => indexes.check().await.map(|report| assert_eq!(report.problems, [])),
                _ => index.wait().await,
            }
        };
        let outcome: Result<()> = timeout(change_timeout, change).await.unwrap_or(Ok(()));
        let is_cancelled = matches!(&outcome, Err(Error::BuildFailed { reason, .. }) if reason.contains("cancelled"));
        let is_superseded =
            matches!(outcome, Err(Error::Invalid { .. } | Error::NoIndex { .. } | Error::StaleIndex { .. }));
        assert!(outcome.is_ok() || is_cancelled || is_superseded, "{outcome:?}");
    }
}

async fn run_crashing_worker(store: Store, mut random: Random) {
    for _ in 0..1000 {
        let _ = timeout(millis(random.below(1500)), store.worker()).await;
    }
}

/// Returns a hash of the run's commits.
async fn simulate(db: &TestDatabase, seed: u64) -> u64 {
    let mut seeds = Random::new(seed);
    let mut make_random = || Random::new(seeds.below(usize::MAX) as u64);
    let network = Arc::new(Network {
        random: make_random().into(),
        is_deterministic: db.cluster_file.is_none(),
        is_healthy: true.into(),
        commits_in_flight: Mutex::default(),
        trace: Mutex::default(),
        start: Instant::now(),
    });
    let (mut stores, runtime) = (Vec::new(), Arc::new(SeededRuntime::new(seed)));
    for number in 0..WRITER_COUNT + 1 {
        let faults = Arc::new(FaultInjector { network: network.clone(), injects_panics: number == WRITER_COUNT });
        let database = Database::from(Faulty::new(db.backend(), faults)).with_deadline(Duration::from_secs(3600));
        let config = make_random().generate_config();
        stores.push(Store::open_with(database.with_runtime(runtime.clone()), &db.prefix, config).await.unwrap());
    }
    let (collection, mut random) = (stores[0].create_collection("c").await.unwrap(), make_random());
    let constant_documents: Model = (0..12)
        .map(|number| format!("constant-{number}"))
        .map(|id| (id.clone(), generate_document(&mut random, &id)))
        .collect();
    load_documents(&collection, constant_documents.values().cloned()).await;
    collection.indexes().create("unique", Definition::btree(["unique"]).unique()).await.unwrap().wait().await.unwrap();
    for (name, definition) in list_definitions().into_iter().skip(1) {
        if random.one_in(2) {
            collection
                .indexes()
                .create(name, random.choose_maintenance(definition))
                .await
                .unwrap()
                .wait()
                .await
                .unwrap();
        }
    }

    network.is_healthy.store(false, Relaxed);
    let get_store = |number: usize| stores[number].clone();
    let workers = [0, WRITER_COUNT].map(|number| tokio::spawn(run_crashing_worker(get_store(number), make_random())));
    let spawn_writer = |number| tokio::spawn(run_writer(get_store(number), network.clone(), number, make_random()));
    let writers: Vec<_> = (0..WRITER_COUNT).map(spawn_writer).collect();
    let importers = [1, 2].map(|number| tokio::spawn(run_importer(get_store(number), make_random())));
    let mut others = vec![tokio::spawn(run_reader(get_store(1), constant_documents, make_random()))];
    others.extend([0, 2].map(|number| tokio::spawn(run_index_changes(get_store(number), make_random()))));
    others.extend([0, 1, 2].map(|number| tokio::spawn(run_lock_client(get_store(number), number, make_random()))));
    let (written, imported_ids, _) =
        futures::try_join!(try_join_all(writers), try_join_all(importers), try_join_all(others)).unwrap();
    for worker in workers {
        worker.abort();
        assert!(!worker.await.is_err_and(|error| error.is_panic()), "a panic ended the worker");
    }

    network.is_healthy.store(true, Relaxed);
    network.wait_for_commits_in_flight().await;
    collection.indexes().run_maintenance_until_idle().await.unwrap();
    assert_clean(&collection).await;
    for index in collection.indexes().list().await.unwrap() {
        assert_eq!(index.state, IndexState::Readable, "{index:?}");
    }
    let stored = collection.find(&parse_query(json!({"selector": {}, "limit": 999}))).await.unwrap().documents;
    let stored: Model = stored.iter().map(|document| (document.id().into(), document.parse().unwrap())).collect();
    let owned: Model = stored.clone().into_iter().filter(|(id, _)| id.starts_with("own")).collect();
    assert_eq!(owned, written.iter().flat_map(|(model, _)| model.clone()).collect());
    assert_eq!(owned.values().map(|document| document["unique"].as_u64()).collect::<BTreeSet<_>>().len(), owned.len());
    assert!(imported_ids.iter().flatten().all(|id| stored.contains_key(id)));
    let counter = stored.get("counter").map_or(0, |counter| counter["count"].as_u64().unwrap());
    assert_eq!(counter, written.iter().map(|(_, increment_count)| increment_count).sum::<u64>());
    for name in LOCKS {
        assert!(stored.values().filter(|document| document["body"] == name).count() <= 1, "{name} has several holders");
    }
    network.trace.lock().finish()
}

fn run_simulation(db: &TestDatabase, seed: u64) -> u64 {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(db.cluster_file.is_none()).build().unwrap();
    let run = std::panic::AssertUnwindSafe(|| runtime.block_on(simulate(db, seed)));
    std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("replay this with MANGO_SEED={seed}"))
}

mod embedded {
    use super::*;

    fn run_seed(seed: u64) -> u64 {
        run_simulation(&TestDatabase::embedded(), seed)
    }

    #[test]
    fn invariants_hold_under_faults() {
        list_seeds(scale_case_count(16)).for_each(|seed| _ = run_seed(seed));
    }

    #[test]
    fn same_seed_replays_exactly() {
        let traces = [1, 2, 3].map(run_seed);
        assert_eq!([1, 2, 3].map(run_seed), traces);
        assert_ne!(traces[0], traces[1]);
    }
}

#[cfg(feature = "fdb")]
mod fdb {
    use super::*;

    /// The runs mostly sleep, so they run in parallel.
    #[test]
    fn invariants_hold_under_faults() {
        for seeds in list_seeds(scale_case_count(3)).collect::<Vec<_>>().chunks(3) {
            std::thread::scope(|scope| {
                for seed in seeds {
                    scope.spawn(|| run_simulation(&TestDatabase::cluster(), *seed));
                }
            });
        }
    }
}
