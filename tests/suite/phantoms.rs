//! A query in a transaction conflicts with every concurrent write that would change its answer.

use futures::future::join_all;
use mango_layer::kv::Tx;
use mango_layer::{Collection, Config, Definition, Error, Query, Result, StorageError, Store};
use serde_json::{Value, json};

use crate::support::oracle::parse_without_revision;
use crate::support::{TestDatabase, create_index, list_used_indexes, load_documents, overwrite_document, parse_query};

test_on_all_backends!(
    document_scans_conflict,
    immediate_btree_queries_conflict,
    deferred_btree_queries_conflict,
    immediate_bitmap_queries_conflict,
    deferred_bitmap_queries_conflict,
    immediate_text_queries_conflict,
    deferred_text_queries_conflict,
    immediate_vector_queries_conflict,
    deferred_vector_queries_conflict,
    ranked_text_query_conflicts_on_statistics,
    write_outside_the_scanned_range_does_not_conflict,
    two_transactions_cannot_both_insert_the_first_match,
);

const DOCUMENT_COUNT: usize = 300;

fn make_document(number: usize) -> Value {
    json!({
        "_id": format!("d{number:03}"), "n": number, "label": "old", "status": "open", "left": number % 5, "right": number % 7,
        "color": number % 50, "size": number % 4, "tags": [format!("t{}", number / 5), "all"], "unindexed": number,
        "body": format!("common w{} x{}", number % 60, number % 2), "v": [number, number % 3],
    })
}

/// Matches the queries that have no result at first.
fn make_absent_match() -> Value {
    json!({"_id": "absent", "n": -5, "code": "z", "status": "open", "color": "pink", "size": 1, "body": "zebra", "v": [0, 0]})
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Maintenance {
    Immediate,
    /// Deferred, with no pending update when the query runs.
    CaughtUp,
    /// Deferred, with pending updates of the documents that the query returns.
    Backlogged,
}

const DEFERRED: [Maintenance; 2] = [Maintenance::CaughtUp, Maintenance::Backlogged];

/// A name for the plan, the query, and the indexes that the plan must use unless sampling decides.
type PlanShape = (&'static str, Value, Option<&'static [&'static str]>);

struct Fixture {
    store: Store,
    collection: Collection,
    maintenance: Maintenance,
    marker_key: Vec<u8>,
}

impl Fixture {
    async fn new(
        db: &TestDatabase,
        maintenance: Maintenance,
        definitions: &[(&str, Definition)],
        config: Config,
    ) -> Self {
        let db_prefix = db.key(format!("{:016x}", rand::random::<u64>()));
        let store = Store::open_with(db.database(), &db_prefix, config).await.unwrap();
        let collection = store.create_collection("c").await.unwrap();
        load_documents(&collection, (0..DOCUMENT_COUNT).map(make_document)).await;
        for (name, definition) in definitions {
            let is_deferred = maintenance != Maintenance::Immediate && !definition.unique;
            create_index(
                &collection,
                name,
                definition.clone().property("maintenance", if is_deferred { "deferred" } else { "immediate" }),
            )
            .await;
        }
        collection.indexes().run_maintenance_until_idle().await.unwrap();
        Self { store, collection, maintenance, marker_key: db.key("marker") }
    }

    /// Runs `query` in a new transaction that also writes, and returns the transaction with the answer.
    async fn begin_query(&self, query: &Query, is_count: bool) -> Result<(Tx, Value)> {
        let tx = self.store.layer().database().begin()?;
        let bound = self.store.layer().bind(&*tx, "c").await?;
        let answer = match is_count {
            true => bound.count(query).await?.into(),
            false => bound.find(query).await?.documents.iter().map(parse_without_revision).collect(),
        };
        drop(bound);
        tx.set(&self.marker_key, b"");
        Ok((tx, answer))
    }

    /// Returns whether the commit conflicts.
    async fn commit(tx: Tx) -> bool {
        match tx.commit().await {
            Ok(()) => false,
            Err(Error::Storage(StorageError::Conflict)) => true,
            Err(error) => panic!("{error}"),
        }
    }

    /// Replaces the document `id`, and returns the previous one.
    async fn replace(&self, id: &str, document: Option<Value>) -> Option<Value> {
        let previous = self.collection.get(id).await.unwrap();
        let mut document = document.unwrap_or(json!({"_deleted": true}));
        document["_id"] = id.into();
        overwrite_document(&self.collection, document).await.unwrap();
        previous
    }

    /// Returns a description of each concurrent write that changed the answer of `body` without a conflict.
    async fn find_phantoms(&self, body: &Value) -> Vec<String> {
        let query = parse_query(body.clone());
        let results = self.collection.find(&query).await.unwrap().documents;
        let (id, matching) = match results.first() {
            Some(first) => (first.id(), self.collection.get(first.id()).await.unwrap().unwrap()),
            None => ("absent", make_absent_match()),
        };
        let mut relabelled = matching.clone();
        relabelled["label"] = "new".into();
        // The first document after the first result that is not itself a result.
        let mut other_ids = (0..DOCUMENT_COUNT).map(|number| format!("d{number:03}"));
        let other_id =
            other_ids.find(|other| **other > *id && results.iter().all(|result| result.id() != other)).unwrap();
        let mut writes =
            vec![("insert", format!("{id}a"), Some(matching.clone())), ("update into", other_id, Some(matching))];
        if !results.is_empty() {
            writes.extend(
                [("update out of", Some(json!({}))), ("update within", Some(relabelled)), ("delete", None)]
                    .map(|(kind, document)| (kind, id.to_owned(), document)),
            );
        }

        let (mut phantoms, mut effective_kinds) = (Vec::new(), Vec::new());
        assert!(
            !Self::commit(self.begin_query(&query, false).await.unwrap().0).await,
            "conflict without a write: {body}"
        );
        for (kind, id, document) in writes {
            if self.maintenance == Maintenance::CaughtUp {
                self.collection.indexes().run_maintenance_until_idle().await.unwrap();
            }
            let readers =
                [self.begin_query(&query, false).await.unwrap(), self.begin_query(&query, true).await.unwrap()];
            let previous = self.replace(&id, document).await;
            for ((tx, answer), is_count) in readers.into_iter().zip([false, true]) {
                if self.begin_query(&query, is_count).await.unwrap().1 != answer {
                    effective_kinds.push(kind);
                    if !Self::commit(tx).await {
                        phantoms.push(format!("{kind} {}", if is_count { "count" } else { "find" }));
                    }
                }
            }
            self.replace(&id, previous).await;
        }
        let required_kinds =
            ["insert", "update out of", "delete"].into_iter().take(if results.is_empty() { 1 } else { 3 });
        required_kinds
            .for_each(|kind| assert!(effective_kinds.contains(&kind), "{kind} did not change the answer of {body}"));
        phantoms
    }

    async fn assert_no_phantoms(&self, shapes: &[PlanShape]) {
        let mut failures = Vec::new();
        for (name, body, expected_indexes) in shapes {
            let mut used = list_used_indexes(&self.collection, body.clone()).await;
            used.sort();
            assert!(expected_indexes.is_none_or(|expected| used == expected), "{name} uses {used:?}");
            failures.extend(self.find_phantoms(body).await.into_iter().map(|phantom| format!("{name}: {phantom}")));
        }
        assert!(failures.is_empty(), "no conflict with {:?} maintenance: {failures:#?}", self.maintenance);
    }
}

async fn document_scans_conflict(db: TestDatabase) {
    let shapes: [PlanShape; 7] = [
        ("scan", json!({"selector": {"unindexed": 7}}), Some(&[])),
        ("empty scan", json!({"selector": {"code": "z"}}), Some(&[])),
        ("scan with limit", json!({"selector": {"size": 1}, "limit": 3}), Some(&[])),
        ("by id", json!({"selector": {"_id": {"$in": ["d010", "d010a"]}}}), Some(&[])),
        ("id range", json!({"selector": {"_id": {"$gte": "d010", "$lt": "d013"}}}), Some(&[])),
        (
            "reverse id range",
            json!({"selector": {"_id": {"$lt": "d013"}}, "sort": [{"_id": "desc"}], "limit": 3}),
            Some(&[]),
        ),
        ("in-memory sort", json!({"selector": {}, "sort": ["unindexed"], "limit": 3}), Some(&[])),
    ];
    Fixture::new(&db, Maintenance::Immediate, &[], Config::default()).await.assert_no_phantoms(&shapes).await;
}

async fn assert_btree_queries_conflict(db: &TestDatabase, maintenance: Maintenance) {
    let definitions = [
        ("n", Definition::btree(["n"]).include(["label"])),
        ("left", Definition::btree(["left"])),
        ("right", Definition::btree(["right"])),
        ("tags", Definition::btree(["tags.[]"])),
        ("code", Definition::btree(["code"]).unique()),
        ("partial", Definition::btree(["color"]).filter(r#"{"size":1}"#)),
    ];
    let range = json!({"n": {"$gte": 20, "$lt": 26}});
    let is_immediate = maintenance == Maintenance::Immediate;
    let shapes: [PlanShape; 17] = [
        ("point", json!({"selector": {"n": 7}}), Some(&["n"])),
        ("empty point", json!({"selector": {"n": -5}}), Some(&["n"])),
        ("empty unique point", json!({"selector": {"code": "z"}}), Some(&["code"])),
        ("range", json!({"selector": range}), Some(&["n"])),
        ("range with residual filter", json!({"selector": {"n": {"$lt": 30}, "size": 2}}), Some(&["n"])),
        ("limit", json!({"selector": {"n": {"$gte": 20}}, "sort": ["n"], "limit": 3}), Some(&["n"])),
        ("reverse", json!({"selector": {"n": {"$lt": 90}}, "sort": [{"n": "desc"}], "limit": 3}), Some(&["n"])),
        ("covered", json!({"selector": range, "fields": ["_id", "n", "label"]}), Some(&["n"])),
        ("$in", json!({"selector": {"n": {"$in": [3, 90, 200]}}}), Some(&["n"])),
        (
            "merged $in",
            json!({"selector": {"left": {"$in": [1, 2]}}, "sort": ["_id"], "limit": 3, "use_index": "left"}),
            Some(&["left"]),
        ),
        ("array", json!({"selector": {"tags": {"$elemMatch": {"$eq": "t3"}}}}), Some(&["tags"])),
        ("partial", json!({"selector": {"color": 5, "size": 1}}), Some(&["partial"])),
        (
            "union",
            json!({"selector": {"$or": [{"n": 7}, {"tags": {"$elemMatch": {"$eq": "t9"}}}]}}),
            Some(&["n", "tags"]),
        ),
        ("intersection", json!({"selector": {"left": 3, "right": 5}}), is_immediate.then_some(&["left", "right"])),
        ("sampled choice", json!({"selector": {"n": {"$lt": 9}, "left": {"$gte": 0}}}), None),
        ("empty sampled choice", json!({"selector": {"n": {"$lt": 0}, "color": {"$gt": 0}, "size": 1}}), None),
        (
            "in-memory sort",
            json!({"selector": {"left": 3}, "sort": [{"unindexed": "desc"}], "limit": 3}),
            Some(&["left"]),
        ),
    ];
    Fixture::new(db, maintenance, &definitions, Config::default()).await.assert_no_phantoms(&shapes).await;
}

async fn assert_bitmap_queries_conflict(db: &TestDatabase, maintenance: Maintenance) {
    let definitions = [
        ("color", Definition::new("bitmap", ["color"])),
        ("size", Definition::new("bitmap", ["size"])),
        ("status", Definition::btree(["status"])),
    ];
    let both = (maintenance == Maintenance::Immediate).then_some(&["color", "size"][..]);
    let shapes: [PlanShape; 11] = [
        ("point", json!({"selector": {"color": 7}}), Some(&["color"])),
        ("empty point", json!({"selector": {"color": "pink"}}), Some(&["color"])),
        ("range", json!({"selector": {"color": {"$gte": 7, "$lt": 9}}}), Some(&["color"])),
        ("$in", json!({"selector": {"color": {"$in": [7, 30]}}}), Some(&["color"])),
        ("limit", json!({"selector": {"size": 1}, "limit": 3}), Some(&["size"])),
        ("intersection", json!({"selector": {"color": 7, "size": 1}}), both),
        ("union", json!({"selector": {"$or": [{"color": 7}, {"size": 9}]}}), both),
        ("negation", json!({"selector": {"color": 7, "size": {"$ne": 1}}}), both),
        ("sampled choice", json!({"selector": {"color": 7, "status": "open"}}), None),
        ("empty sampled choice", json!({"selector": {"color": "pink", "status": "open"}}), None),
        ("in-memory sort", json!({"selector": {"color": 7}, "sort": [{"n": "desc"}], "limit": 3}), Some(&["color"])),
    ];
    Fixture::new(db, maintenance, &definitions, Config::default()).await.assert_no_phantoms(&shapes).await;
}

fn list_text_definitions() -> [(&'static str, Definition); 3] {
    [
        ("text", Definition::new("text", ["body"])),
        ("status", Definition::btree(["status"])),
        ("size", Definition::new("bitmap", ["size"])),
    ]
}

/// The sorted queries read no statistics, whose conflicts could hide a missing conflict on the postings.
async fn assert_text_queries_conflict(db: &TestDatabase, maintenance: Maintenance) {
    let shapes: [PlanShape; 12] = [
        ("ranked", json!({"selector": {"$text": "w7"}}), Some(&["text"])),
        ("ranked with limit", json!({"selector": {"$text": "w7 common"}, "limit": 3}), Some(&["text"])),
        ("empty", json!({"selector": {"$text": "zebra"}}), Some(&["text"])),
        ("sorted", json!({"selector": {"$text": "w7"}, "sort": ["n"]}), Some(&["text"])),
        ("conjunction", json!({"selector": {"$text": "w7 AND common"}, "sort": ["n"]}), Some(&["text"])),
        ("phrase", json!({"selector": {"$text": "\"common w7\""}, "sort": ["n"]}), Some(&["text"])),
        ("prefix", json!({"selector": {"$text": "w59*"}, "sort": ["n"]}), Some(&["text"])),
        ("exclusion", json!({"selector": {"$text": "w7 w8 -x0"}, "sort": ["n"]}), Some(&["text"])),
        ("sampled choice", json!({"selector": {"$text": "w7", "status": "open"}, "sort": ["n"]}), None),
        ("sampled against a bitmap", json!({"selector": {"$text": "zebra", "size": 1}, "sort": ["n"]}), None),
        ("empty sampled choice", json!({"selector": {"$text": "zebra", "status": "open"}}), None),
        ("empty sorted sampled choice", json!({"selector": {"$text": "zebra", "status": "open"}, "sort": ["n"]}), None),
    ];
    Fixture::new(db, maintenance, &list_text_definitions(), Config::default()).await.assert_no_phantoms(&shapes).await;
}

async fn assert_vector_queries_conflict(db: &TestDatabase, maintenance: Maintenance) {
    let definitions = [("vector", Definition::new("vector", ["v"])), ("color", Definition::btree(["color"]))];
    let nearest = json!({"$nearest": {"vector": [40, 1]}});
    let shapes: [PlanShape; 4] = [
        ("nearest", json!({"selector": {"v": nearest}, "limit": 3}), Some(&["vector"])),
        ("nearest with residual filter", json!({"selector": {"v": nearest, "size": 1}, "limit": 3}), Some(&["vector"])),
        ("sampled choice", json!({"selector": {"v": nearest, "color": 7}, "limit": 3}), None),
        ("empty sampled choice", json!({"selector": {"v": nearest, "color": "pink"}}), None),
    ];
    // The first index is trained, and the second is not.
    for min_training_vectors in [DOCUMENT_COUNT / 2, DOCUMENT_COUNT * 2] {
        let mut config = Config::default();
        config.knobs.min_training_vectors = min_training_vectors;
        Fixture::new(db, maintenance, &definitions, config).await.assert_no_phantoms(&shapes).await;
    }
}

async fn immediate_btree_queries_conflict(db: TestDatabase) {
    assert_btree_queries_conflict(&db, Maintenance::Immediate).await;
}

async fn deferred_btree_queries_conflict(db: TestDatabase) {
    join_all(DEFERRED.map(|maintenance| assert_btree_queries_conflict(&db, maintenance))).await;
}

async fn immediate_bitmap_queries_conflict(db: TestDatabase) {
    assert_bitmap_queries_conflict(&db, Maintenance::Immediate).await;
}

async fn deferred_bitmap_queries_conflict(db: TestDatabase) {
    join_all(DEFERRED.map(|maintenance| assert_bitmap_queries_conflict(&db, maintenance))).await;
}

async fn immediate_text_queries_conflict(db: TestDatabase) {
    assert_text_queries_conflict(&db, Maintenance::Immediate).await;
}

async fn deferred_text_queries_conflict(db: TestDatabase) {
    join_all(DEFERRED.map(|maintenance| assert_text_queries_conflict(&db, maintenance))).await;
}

async fn immediate_vector_queries_conflict(db: TestDatabase) {
    assert_vector_queries_conflict(&db, Maintenance::Immediate).await;
}

async fn deferred_vector_queries_conflict(db: TestDatabase) {
    join_all(DEFERRED.map(|maintenance| assert_vector_queries_conflict(&db, maintenance))).await;
}

async fn ranked_text_query_conflicts_on_statistics(db: TestDatabase) {
    for maintenance in [Maintenance::Immediate, Maintenance::CaughtUp] {
        let fixture = Fixture::new(&db, maintenance, &list_text_definitions(), Config::default()).await;
        let ranked = parse_query(json!({"selector": {"$text": "w7"}, "fields": ["_score"]}));
        let (tx, scores) = fixture.begin_query(&ranked, false).await.unwrap();
        fixture.replace("unrelated", Some(json!({"body": "other words"}))).await;
        assert_ne!(fixture.begin_query(&ranked, false).await.unwrap().1, scores);
        assert!(Fixture::commit(tx).await, "{maintenance:?}");
    }
}

async fn write_outside_the_scanned_range_does_not_conflict(db: TestDatabase) {
    let definitions = [
        ("n", Definition::btree(["n"])),
        ("color", Definition::new("bitmap", ["color"])),
        ("text", Definition::new("text", ["body"])),
    ];
    let fixture = Fixture::new(&db, Maintenance::Immediate, &definitions, Config::default()).await;
    for selector in [json!({"n": {"$lt": 10}}), json!({"color": 7}), json!({"$text": "w7"}), json!({"_id": "d007"})] {
        for is_count in [false, true] {
            let (tx, _) = fixture
                .begin_query(&parse_query(json!({"selector": selector, "sort": ["n"]})), is_count)
                .await
                .unwrap();
            fixture.replace("unrelated", Some(json!({"n": 500, "color": 30, "body": "other"}))).await;
            assert!(!Fixture::commit(tx).await, "{selector}, count: {is_count}");
            fixture.replace("unrelated", None).await;
        }
    }
}

async fn two_transactions_cannot_both_insert_the_first_match(db: TestDatabase) {
    let fixture = Fixture::new(&db, Maintenance::Immediate, &list_text_definitions(), Config::default()).await;
    let zebras = &parse_query(json!({"selector": {"$text": "zebra", "status": "open"}}));
    let barrier = &tokio::sync::Barrier::new(2);
    let insert_if_absent = |id: &'static str| {
        let mut is_first_attempt = true;
        fixture.store.transact(move |mut tx| {
            let must_wait = std::mem::take(&mut is_first_attempt);
            async move {
                if tx.find("c", zebras).await?.documents.is_empty() {
                    tx.put("c", &json!({"_id": id, "body": "zebra", "status": "open"})).await?;
                }
                if must_wait {
                    barrier.wait().await;
                }
                Ok(())
            }
        })
    };
    tokio::try_join!(insert_if_absent("first"), insert_if_absent("second")).unwrap();
    assert_eq!(fixture.collection.count(zebras).await.unwrap(), 1);
}
