//! `$nearest`: metrics, training, quantizers and filters.

use std::ops::Range;

use mango_layer::{Collection, Config, Definition, Error, IndexState, Store};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::oracle::{Answer, Model};
use crate::support::{
    TestDatabase, assert_clean, create_index, create_numbered, find_ids, list_used_indexes, load_documents, parse_query,
};

test_on_all_backends!(
    scan_without_an_index_is_exact_in_every_metric,
    default_metric_is_that_of_a_building_index,
    index_is_retrained_after_growing_fourfold,
    collection_small_enough_for_an_inline_build_is_still_trained,
    flat_l2_index_finds_the_nearest,
    flat_dot_index_finds_the_nearest,
    scalar_quantized_cosine_index_finds_the_nearest,
    scalar_quantized_l2_index_finds_the_nearest,
    product_quantized_index_finds_the_nearest,
    invalid_vector_is_rejected,
    null_vector_is_accepted,
    query_with_another_dimension_is_rejected,
    build_fails_naming_a_vector_of_another_dimension,
);

const DIMENSION: usize = 12;

/// Returns a point near one of forty centres.
fn make_point(number: usize) -> Vec<f32> {
    let (mut centre, mut noise) =
        (StdRng::seed_from_u64(number as u64 % 40), StdRng::seed_from_u64(number as u64 + 100));
    (0..DIMENSION).map(|_| centre.random_range(-1.0..1.0) + noise.random_range(-0.5..0.5)).collect()
}

fn make_documents(numbers: Range<usize>) -> impl Iterator<Item = Value> {
    numbers.map(|n| json!({"_id": format!("{n:05}"), "v": make_point(n), "rare": n % 499, "common": n % 11}))
}

/// Each metric orders these differently from `[2, 0]`.
fn make_three_vectors() -> [Value; 3] {
    [json!({"_id": "a", "v": [1, 0]}), json!({"_id": "b", "v": [10, 1]}), json!({"_id": "c", "v": [2, 2]})]
}

async fn scan_without_an_index_is_exact_in_every_metric(db: TestDatabase) {
    let others = [json!({"_id": "short", "v": [1]}), json!({"_id": "text", "v": "x"})];
    let collection = db.collection(make_three_vectors().into_iter().chain(others)).await;
    for (metric, order, min_distance) in [("l2", "acb", 1.0), ("cosine", "abc", 0.0), ("dot", "bca", -20.0)] {
        let body = json!({"selector": {"v": {"$nearest": {"vector": [2, 0], "metric": metric}}}, "fields": ["_id", "_distance"]});
        assert_eq!(find_ids(&collection, body.clone()).await.concat(), order);
        assert_eq!(
            collection.find(&parse_query(body)).await.unwrap().parse::<Value>().unwrap()[0]["_distance"],
            min_distance
        );
    }
}

async fn default_metric_is_that_of_a_building_index(db: TestDatabase) {
    let collection = db.collection(create_numbered(600).chain(make_three_vectors())).await;
    let definition = Definition::new("vector", ["v"]).property("dimension", 2).property("metric", "cosine");
    let building = collection.indexes().create("v", definition).await.unwrap();
    assert_eq!(building.info().await.unwrap().state, IndexState::WriteOnly);
    assert_eq!(
        find_ids(&collection, json!({"selector": {"v": {"$nearest": {"vector": [2, 0]}}}})).await,
        ["a", "b", "c"]
    );
}

async fn index_is_retrained_after_growing_fourfold(db: TestDatabase) {
    let collection = db.collection([]).await;
    let index = create_index(&collection, "v", Definition::new("vector", ["v"]).property("dimension", DIMENSION)).await;
    for (numbers, training_size) in
        [(0..1000, None), (1000..2100, Some(2100)), (2100..4000, Some(2100)), (4000..8400, Some(8400))]
    {
        load_documents(&collection, make_documents(numbers)).await;
        collection.indexes().run_maintenance_until_idle().await.unwrap();
        let info = index.info().await.unwrap();
        assert_eq!((info.version, info.snapshots.last().unwrap().training_size), (1, training_size));
        assert!(index.recall(10, 30, None).await.unwrap() >= if training_size.is_some() { 0.95 } else { 1.0 });
    }
    assert_eq!(db.count_stored_generations().await, 1);
    assert_clean(&collection).await;
}

async fn collection_small_enough_for_an_inline_build_is_still_trained(db: TestDatabase) {
    db.collection(make_documents(0..100)).await;
    let mut config = Config::default();
    config.knobs.min_training_vectors = 50;
    let collection = Store::open_with(db.database(), &db.prefix, config).await.unwrap().collection("c");
    let index = create_index(&collection, "v", Definition::new("vector", ["v"])).await;
    assert_eq!(index.info().await.unwrap().snapshots.last().unwrap().training_size, Some(100));
}

/// Checks the recall of a trained index, and that it is exact where it promises to be.
async fn assert_index_finds_the_nearest(db: &TestDatabase, index_type: &str, metric: &str) {
    let collection = db.collection(make_documents(0..3000)).await;
    let model: Model =
        make_documents(0..3000).map(|document| (document["_id"].as_str().unwrap().into(), document)).collect();
    let make_body = |number: usize, nprobe: usize, filter: &Value| {
        let nearest = json!({"$nearest": {"vector": make_point(number), "metric": metric, "nprobe": nprobe}});
        json!({"selector": {"v": nearest, "$and": [filter]}, "fields": ["_id"], "limit": 10})
    };
    let (all, rare, common) = (&json!({"rare": {"$gte": 0}}), &json!({"rare": 7}), &json!({"common": 3}));
    let index = create_index(&collection, "v", Definition::new(index_type, ["v"]).property("metric", metric)).await;
    assert_eq!(list_used_indexes(&collection, make_body(1, 1, all)).await, ["v"]);
    let (recall, one_cell_recall) =
        (index.recall(10, 40, None).await.unwrap(), index.recall(10, 40, Some(1)).await.unwrap());
    assert!(recall >= 0.95 && one_cell_recall < recall, "recall is {recall}, and {one_cell_recall} with one cell");

    for (body, context) in [(make_body(9001, 9999, all), "every cell"), (make_body(9002, 1, rare), "six matches")] {
        let found = collection.find(&parse_query(body.clone())).await.unwrap().documents;
        Answer::compute(&model, &body).assert_window_equals(&found, 0, 10, context);
    }
    assert_eq!(find_ids(&collection, make_body(9003, 1, common)).await.len(), 10, "a filter must not shorten the page");
    let stats = collection.find(&parse_query(make_body(9004, 4, all))).await.unwrap().summary.stats;
    assert!(stats.documents_examined <= 60, "{stats:?}");
}

async fn flat_l2_index_finds_the_nearest(db: TestDatabase) {
    assert_index_finds_the_nearest(&db, "ivf_flat", "l2").await;
}

async fn flat_dot_index_finds_the_nearest(db: TestDatabase) {
    assert_index_finds_the_nearest(&db, "ivf_flat", "dot").await;
}

async fn scalar_quantized_cosine_index_finds_the_nearest(db: TestDatabase) {
    assert_index_finds_the_nearest(&db, "ivf_sq", "cosine").await;
}

async fn scalar_quantized_l2_index_finds_the_nearest(db: TestDatabase) {
    assert_index_finds_the_nearest(&db, "ivf_sq", "l2").await;
}

async fn product_quantized_index_finds_the_nearest(db: TestDatabase) {
    assert_index_finds_the_nearest(&db, "ivf_pq", "l2").await;
}

/// Returns two collections with an index `near` of dimension 2: one immediate and one deferred.
async fn create_indexed_collections(db: &TestDatabase) -> Vec<Collection> {
    let mut collections = Vec::new();
    for maintenance in ["immediate", "deferred"] {
        let collection = db.store().await.create_collection(maintenance).await.unwrap();
        collection.put(&json!({"v": [1, 2]})).await.unwrap();
        create_index(&collection, "near", Definition::new("vector", ["v"]).property("maintenance", maintenance)).await;
        collections.push(collection);
    }
    collections
}

async fn invalid_vector_is_rejected(db: TestDatabase) {
    for collection in create_indexed_collections(&db).await {
        for vector in [json!([1, 2, 3]), json!([1, "2"]), json!([1, 1e200]), json!("no")] {
            let error = collection.put(&json!({"_id": "bad", "v": vector})).await.unwrap_err();
            assert!(
                matches!(&error, Error::Unindexable { index, id, .. } if index == "near" && id == "bad"),
                "{error}"
            );
        }
    }
}

async fn null_vector_is_accepted(db: TestDatabase) {
    for collection in create_indexed_collections(&db).await {
        collection.put(&json!({"v": null})).await.unwrap();
        assert_eq!(find_ids(&collection, json!({"selector": {"v": {"$nearest": {"vector": [1, 1]}}}})).await.len(), 1);
    }
}

async fn query_with_another_dimension_is_rejected(db: TestDatabase) {
    for collection in create_indexed_collections(&db).await {
        let error =
            collection.find(&parse_query(json!({"selector": {"v": {"$nearest": {"vector": [1]}}}}))).await.unwrap_err();
        assert!(error.to_string().contains("index near has 2"), "{error}");
    }
}

async fn build_fails_naming_a_vector_of_another_dimension(db: TestDatabase) {
    let collection = db.collection([json!({"_id": "a", "v": [1, 2]}), json!({"_id": "short", "v": [1]})]).await;
    let error =
        collection.indexes().create("near", Definition::new("vector", ["v"])).await.unwrap().wait().await.unwrap_err();
    assert!(error.to_string().contains("\"short\""), "{error}");
}
