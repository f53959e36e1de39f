//! An index never changes an answer: random queries with random indexes, knobs and faults, against the oracle.
//!
//! `MANGO_SEED` sets the first seed.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt, ready};
use mango_layer::kv::StorageFuture;
use mango_layer::{Collection, Definition, Document, Error, Query, StorageError, Store};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::faults::{Commit, Faults, Faulty, ReadFailure, Verdict};
use crate::support::oracle::{Answer, Model, parse_without_revision};
use crate::support::random::{Random, list_seeds};
use crate::support::{TestDatabase, assert_clean, create_index, overwrite_document, parse_query, scale_case_count};

test_on_all_backends!(
    every_plan_agrees_with_the_oracle,
    index_change_during_a_query_loses_no_row,
    writes_during_a_query_lose_no_unchanged_row,
    bookmark_distinguishes_two_unions_of_the_same_indexes,
);

const QUERIES_PER_SEED: usize = 30;
/// More than any one document needs in all its indexes.
const MAX_BACKGROUND_MUTATIONS: usize = 150;

/// Shortens pages, fails a scheduled read, and rejects large background commits.
struct FaultInjector {
    random: Mutex<Random>,
    read_failure: ReadFailure,
}

impl Faults for FaultInjector {
    fn before_read(&self) -> StorageFuture<'_, ()> {
        self.read_failure.before_read()
    }

    fn page_limit(&self, requested: usize) -> usize {
        let mut random = self.random.lock();
        if random.one_in(6) { requested.min(1 + random.below(8)) } else { requested }
    }

    fn before_commit(&self, commit: Commit) -> BoxFuture<'_, Verdict> {
        let errors = [StorageError::TransactionTooLarge, StorageError::TooOld, StorageError::Timeout];
        let is_rejected = commit.is_background && commit.mutations > MAX_BACKGROUND_MUTATIONS;
        ready(if is_rejected { Verdict::Reject(errors[self.random.lock().below(3)].clone()) } else { Verdict::Proceed })
            .boxed()
    }
}

/// The paths that small knobs are meant to reach, and how often the seeds reached them.
#[derive(Debug, Default)]
struct Coverage {
    plans: usize,
    indexed_plans: usize,
    online_builds: usize,
    trained_vector_indexes: usize,
    resumed_queries: usize,
    excessive_backlogs: usize,
}

/// One seed's collection, with its model.
struct Fixture {
    seed: u64,
    random: Random,
    faults: Arc<FaultInjector>,
    collection: Collection,
    model: Model,
    /// The B-tree and bitmap indexes.
    definitions: Vec<(String, Definition)>,
    is_vector_index_trained: bool,
}

impl Fixture {
    async fn new(db: &TestDatabase, seed: u64, coverage: &mut Coverage) -> Self {
        let mut random = Random::new(seed);
        let config = random.generate_config();
        let max_pending_updates = config.knobs.max_pending_updates as u64;
        let faults =
            Arc::new(FaultInjector { random: Random::new(!seed).into(), read_failure: ReadFailure::default() });
        let store = Store::open_with(Faulty::new(db.backend(), faults.clone()), &db.prefix, config).await.unwrap();
        let collection = store.create_collection(&format!("seed-{seed}")).await.unwrap();
        let mut definitions: Vec<_> =
            (0..6).map(|number| (format!("i{number}"), random.generate_definition())).collect();
        // Unquantized vectors make a search of all cells exact.
        let vector = Definition::new("vector", ["v"]).property("dimension", 3).property("quantizer", "flat");
        definitions.push(("text".into(), random.choose_maintenance(Definition::new("text", ["body"]))));
        definitions.push(("vector".into(), random.choose_maintenance(vector)));
        let mut fixture =
            Self { seed, random, faults, collection, model: Model::new(), definitions, is_vector_index_trained: false };

        let indexes = fixture.collection.indexes();
        fixture.write_documents(40).await;
        let mut handles = Vec::new();
        for (name, definition) in &fixture.definitions {
            handles.push(indexes.create(name.as_str(), definition.clone()).await.unwrap());
            coverage.online_builds += usize::from(handles.last().unwrap().info().await.unwrap().build.is_some());
        }
        fixture.write_documents(10).await;
        for handle in &handles {
            handle.wait().await.unwrap();
        }
        fixture.write_documents(30).await;
        if fixture.random.one_in(2) {
            indexes.run_maintenance_until_idle().await.unwrap();
            fixture.write_documents(4).await;
        }
        for handle in &handles {
            coverage.excessive_backlogs +=
                usize::from(handle.usage().await.unwrap().not_indexed > Some(max_pending_updates));
            fixture.is_vector_index_trained |=
                handle.info().await.unwrap().snapshots.iter().any(|snapshot| snapshot.training_size.is_some());
        }
        coverage.trained_vector_indexes += usize::from(fixture.is_vector_index_trained);
        fixture.definitions.truncate(6);
        fixture
    }

    /// Writes or deletes `count` random documents, and returns their ids.
    async fn write_documents(&mut self, count: usize) -> BTreeSet<String> {
        let mut ids = BTreeSet::new();
        for _ in 0..count {
            let id = self.random.generate_id();
            if self.random.one_in(8) && self.model.remove(&id).is_some() {
                overwrite_document(&self.collection, json!({"_id": id, "_deleted": true})).await.unwrap();
            } else {
                self.model.insert(id.clone(), self.random.document(&id));
                overwrite_document(&self.collection, self.model[&id].clone()).await.unwrap();
            }
            ids.insert(id);
        }
        ids
    }

    fn generate_query(&mut self) -> Value {
        let random = &mut self.random;
        let (mut conjuncts, mut fields) = (vec![random.generate_selector(2)], random.generate_projection());
        let text = json!({"$text": random.generate_text_query()});
        let nearest = json!({"v": {"$nearest": {"vector": [random.below(9), 2.5, 1], "nprobe": 9999}}});
        let variant = random.below(16);
        match variant {
            0 => conjuncts.push(text),
            1 => conjuncts = vec![text],
            2 => conjuncts = vec![json!({"$or": [text, conjuncts[0]]})],
            3 => conjuncts.push(nearest),
            4 => conjuncts = vec![nearest],
            5 | 6 => conjuncts.push(random.generate_filter()),
            _ => {}
        }
        fields.extend(["_score", "_score", "_score", "_distance", "_distance"].get(variant));
        let mut body = json!({"selector": {"$and": conjuncts}, "limit": 1000});
        if random.one_in(2) {
            body["sort"] = random.generate_sort();
        }
        if random.one_in(2) {
            body["fields"] = fields.into();
        }
        body
    }

    async fn list_indexes_used(&self, body: &Value) -> Vec<String> {
        let explanation = self.collection.explain(&parse_query(body.clone()), false).await.unwrap();
        explanation.indexes.into_iter().map(|index| index.name).collect()
    }

    /// Makes one of the next reads fail, in one call of two.
    fn schedule_read_failure(&mut self) {
        let error = if self.random.one_in(2) { StorageError::TooOld } else { StorageError::Timeout };
        if self.random.one_in(2) {
            self.faults.read_failure.schedule(self.random.below(16), error);
        }
    }

    /// Checks the whole result of `body`, its count, its pages and one window of it.
    async fn check_query(&mut self, body: &Value, expected: &Answer, context: &str, coverage: &mut Coverage) {
        let (collection, whole) = (self.collection.clone(), parse_query(body.clone()));
        let found = collection.find(&whole).await.expect(context).documents;
        expected.assert_equals(&found, context);

        self.schedule_read_failure();
        let resumed = collection.find(&whole).await.expect(context);
        expected.assert_equals(&resumed.documents, &format!("after a failed read: {context}"));
        coverage.resumed_queries += usize::from(resumed.summary.stats.snapshots > 1);

        self.schedule_read_failure();
        assert_eq!(collection.count(&whole).await.expect(context), expected.len() as u64, "count: {context}");

        let page_size = 1 + self.random.below(2 + found.len() / 2);
        let mut window_body = body.clone();
        (window_body["skip"], window_body["limit"]) = (page_size.into(), 2.into());
        self.schedule_read_failure();
        let window = collection.find(&parse_query(window_body)).await.expect(context).documents;
        expected.assert_window_equals(&window, page_size, 2, &format!("skipping {page_size}: {context}"));

        // A trained index may return any of the documents that tie for the end of a page.
        if !(self.is_vector_index_trained && body.to_string().contains("$nearest")) {
            self.schedule_read_failure();
            let paged = read_all_pages(&collection, whole.with_limit(page_size as u64), found.len()).await;
            assert_eq!(list_ids(&paged), list_ids(&found), "in pages of {page_size}: {context}");
            expected.assert_equals(&paged, &format!("in pages of {page_size}: {context}"));
            let expected_window: Vec<_> = list_ids(&found).into_iter().skip(page_size).take(2).collect();
            assert_eq!(list_ids(&window), expected_window, "skipping {page_size}: {context}");
        }
        self.faults.read_failure.cancel();
    }

    /// Returns a query that uses a B-tree or a bitmap index and has several results, with that index's definition.
    async fn generate_indexed_query(&mut self) -> (Value, (String, Definition)) {
        loop {
            let body = self.generate_query();
            let used = self.list_indexes_used(&body).await;
            let definition = self.definitions.iter().find(|(name, _)| used.contains(name));
            if let Some(definition) = definition.filter(|_| Answer::compute(&self.model, &body).len() > 3) {
                return (body, definition.clone());
            }
        }
    }
}

fn list_ids(documents: &[Document]) -> Vec<&str> {
    documents.iter().map(Document::id).collect()
}

/// Follows bookmarks to the last page, or until there are more than `max_row_count` rows.
async fn read_all_pages(collection: &Collection, mut query: Query, max_row_count: usize) -> Vec<Document> {
    let mut documents = Vec::new();
    loop {
        let page = collection.find(&query).await.unwrap();
        documents.extend_from_slice(&page.documents);
        if (page.documents.len() as u64) < query.limit() || documents.len() > max_row_count {
            return documents;
        }
        query = query.after(page.summary.bookmark.unwrap());
    }
}

async fn every_plan_agrees_with_the_oracle(db: TestDatabase) {
    let mut coverage = Coverage::default();
    for seed in list_seeds(scale_case_count(if db.cluster_file.is_some() { 2 } else { 8 })) {
        let mut fixture = Fixture::new(&db, seed, &mut coverage).await;
        for _ in 0..QUERIES_PER_SEED {
            let unhinted = fixture.generate_query();
            // The planner's own choice, and then each index that it accepts as a hint.
            for hint in [None].into_iter().chain(fixture.definitions.clone().into_iter().map(Some)) {
                let (mut body, mut reference) = (unhinted.clone(), unhinted.clone());
                if let Some((name, definition)) = &hint {
                    body["use_index"] = name.as_str().into();
                    let filter = definition.filter.iter().map(|filter| serde_json::from_str::<Value>(filter).unwrap());
                    reference["selector"]["$and"].as_array_mut().unwrap().extend(filter);
                }
                let used = fixture.list_indexes_used(&body).await;
                if hint.is_none_or(|(name, _)| used.contains(&name)) {
                    let expected = Answer::compute(&fixture.model, &reference);
                    fixture
                        .check_query(&body, &expected, &format!("seed {seed}, {used:?}, {body}"), &mut coverage)
                        .await;
                    coverage.plans += 1;
                    coverage.indexed_plans += usize::from(!used.is_empty());
                }
            }
        }
        assert_clean(&fixture.collection).await;
        println!("after seed {seed}: {coverage:?}");
    }
    let Coverage { online_builds, trained_vector_indexes, resumed_queries, excessive_backlogs, .. } = coverage;
    assert!(![online_builds, trained_vector_indexes, resumed_queries, excessive_backlogs].contains(&0), "{coverage:?}");
    assert!(coverage.indexed_plans * 2 > coverage.plans, "{coverage:?}");
}

async fn index_change_during_a_query_loses_no_row(db: TestDatabase) {
    let mut resumed_count = 0;
    for seed in list_seeds(scale_case_count(if db.cluster_file.is_some() { 2 } else { 6 })) {
        let mut fixture = Fixture::new(&db, seed, &mut Coverage::default()).await;
        for _ in 0..12 {
            let (body, (name, definition)) = fixture.generate_indexed_query().await;
            let mut rows = fixture.collection.stream(&parse_query(body.clone())).await.unwrap();
            let mut found = rows.next_batch().await.unwrap().unwrap();
            let handle = fixture.collection.indexes().load(name.as_str()).await.unwrap();
            let change = fixture.random.pick(&["drop", "re-create", "rebuild", "catch up"]);
            match change {
                "drop" | "re-create" => handle.drop().await.unwrap(),
                "rebuild" => drop((handle.rebuild().await.unwrap(), handle.wait().await.unwrap())),
                _ => fixture.collection.indexes().run_maintenance_until_idle().await.unwrap(),
            }
            if change == "re-create" {
                create_index(&fixture.collection, &name, definition.clone()).await;
            }
            fixture.faults.read_failure.expire_snapshot();
            let context = format!("seed {}, {change} {definition:?}, {body}", fixture.seed);
            match rows.collect().await {
                Ok(rest) => {
                    resumed_count += usize::from(rest.summary.stats.snapshots > 1);
                    found.extend(rest.documents);
                    Answer::compute(&fixture.model, &body).assert_equals(&found, &context);
                }
                Err(Error::StaleIndex { .. }) if ["drop", "re-create"].contains(&change) => {}
                Err(error) => panic!("{error}: {context}"),
            }
            fixture.faults.read_failure.cancel();
            create_index(&fixture.collection, &name, definition).await;
            fixture.write_documents(2).await;
        }
    }
    assert!(resumed_count > 0);
}

async fn writes_during_a_query_lose_no_unchanged_row(db: TestDatabase) {
    let mut resumed_count = 0;
    for seed in list_seeds(scale_case_count(if db.cluster_file.is_some() { 2 } else { 6 })) {
        let mut fixture = Fixture::new(&db, seed, &mut Coverage::default()).await;
        for _ in 0..15 {
            let (mut body, (_, definition)) = fixture.generate_indexed_query().await;
            body.as_object_mut().unwrap().remove("fields");
            let (before, context) = (fixture.model.clone(), format!("seed {seed}, {definition:?}, {body}"));
            let mut rows = fixture.collection.stream(&parse_query(body.clone())).await.unwrap();
            let mut found = rows.next_batch().await.unwrap().unwrap();
            let changed_ids = fixture.write_documents(6).await;
            fixture.faults.read_failure.expire_snapshot();
            let rest = rows.collect().await.expect(&context);
            fixture.faults.read_failure.cancel();
            resumed_count += usize::from(rest.summary.stats.snapshots > 1);
            found.extend(rest.documents);

            let found_ids = BTreeSet::from_iter(list_ids(&found));
            assert_eq!(found_ids.len(), found.len(), "duplicate in {:?}: {context}", list_ids(&found));
            let versions = [&before, &fixture.model].map(|model| (model, Answer::compute(model, &body)));
            for id in versions[0].1.list_ids().into_iter().filter(|id| !changed_ids.contains(*id)) {
                assert!(found_ids.contains(id), "{id:?} is missing: {context}");
            }
            for document in &found {
                let is_match = versions.iter().any(|(model, answer)| {
                    answer.list_ids().contains(document.id())
                        && model[document.id()] == parse_without_revision(document)
                });
                assert!(is_match, "{} never matched: {context}", parse_without_revision(document));
            }
        }
    }
    assert!(resumed_count > 0);
}

async fn bookmark_distinguishes_two_unions_of_the_same_indexes(db: TestDatabase) {
    let collection = db.collection((0..40).map(|n| json!({"_id": format!("{n:02}"), "a": n, "b": n}))).await;
    for field in ["a", "b"] {
        create_index(&collection, field, Definition::btree([field])).await;
    }
    let wide = json!({"$or": [{"a": {"$gte": 0}}, {"b": {"$gte": 0}}]});
    let narrow = json!({"$or": [{"a": {"$gte": 38}}, {"b": {"$lt": 3}}]});
    for conjuncts in [[&wide, &narrow], [&narrow, &wide]] {
        let paged =
            read_all_pages(&collection, parse_query(json!({"selector": {"$and": conjuncts}, "limit": 2})), 5).await;
        let mut ids = list_ids(&paged);
        ids.sort_unstable();
        assert_eq!(ids, ["00", "01", "02", "38", "39"]);
    }
}
