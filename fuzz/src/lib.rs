//! Fixtures for the fuzz targets, and their main invariant: an index never changes a query's results.

mod memory;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use mango_layer::{Collection, Definition, DocumentWrite, Error, Query, Result, Store};
pub use memory::MemoryBackend;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

/// A runtime with a paused clock, which advances only when every task is idle. Sleeps therefore take no real time.
pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().start_paused(true).build().unwrap());

/// Two collections with the same documents.
pub struct CollectionPair {
    /// Has the indexes of [`create_indexes`]. Its collection number is 1.
    pub indexed: Collection,
    /// Answers every query from the documents.
    pub unindexed: Collection,
}

/// The collections that read-only targets share.
pub static COLLECTIONS: LazyLock<CollectionPair> = LazyLock::new(|| {
    RUNTIME.block_on(async {
        let store = open_store(&MemoryBackend::default()).await.unwrap();
        let indexed = store.create_collection("indexed").await.unwrap();
        let unindexed = store.create_collection("unindexed").await.unwrap();
        create_indexes(&indexed).await;
        // `$text` takes its analyzer from an index. Every document stays pending in this one, so it has no entries.
        unindexed.indexes().create("text", make_text_index().property("maintenance", "deferred")).await.unwrap();
        for collection in [&indexed, &unindexed] {
            collection.write_many(make_documents()).await.unwrap();
        }
        CollectionPair { indexed, unindexed }
    })
});

/// Opens a store with an empty key prefix on `backend`.
pub async fn open_store(backend: &MemoryBackend) -> Result<Store> {
    Store::open(backend.clone(), "").await
}

/// Creates a new store whose collection `c` has the documents of [`make_documents`] and no index.
pub async fn create_populated_collection() -> Collection {
    let store = open_store(&MemoryBackend::default()).await.unwrap();
    let collection = store.create_collection("c").await.unwrap();
    collection.write_many(make_documents()).await.unwrap();
    collection
}

/// Returns the documents `d0` to `d13`, whose field `a` covers every JSON type.
pub fn make_documents() -> Vec<DocumentWrite> {
    let values = json!([null, true, 0, -1.5, 7, "", "a", "Ab", "é", [], [1, "a"], [{"b": 1}], {"b": 2}, {"b": ["a"]}]);
    let texts = ["red fox", "the red foxes ran", "Café 東京", "fox"];
    let make_document = |(n, value): (usize, &Value)| {
        let body = json!({"_id": format!("d{n}"), "a": value, "b": n % 3, "n": n, "t": texts[n % 4], "v": [n, 1]});
        DocumentWrite::new(&body).unwrap()
    };
    values.as_array().unwrap().iter().enumerate().map(make_document).collect()
}

fn make_text_index() -> Definition {
    Definition::new("text", ["t", "a"]).property("analyzer", "english")
}

/// Builds covering, multikey, unique, partial, bitmap and text indexes on `collection`.
pub async fn create_indexes(collection: &Collection) {
    let definitions = [
        ("a", Definition::btree(["a", "b"]).include(["n"])),
        ("elements", Definition::btree(["a.[]"])),
        ("inner", Definition::btree(["a.[].b"])),
        ("n", Definition::btree(["n"]).unique()),
        ("partial", Definition::btree(["n"]).filter(r#"{"b":1}"#).property("maintenance", "deferred")),
        ("bitmap", Definition::new("bitmap", ["b"])),
        ("text", make_text_index()),
    ];
    for (name, definition) in definitions {
        collection.indexes().create(name, definition).await.unwrap().wait().await.unwrap();
    }
}

/// Returns the value of `result`, or `None` if its error rejects the input. Panics on any other error.
pub fn ignore_input_error<T>(result: Result<T>) -> Option<T> {
    match result {
        Err(Error::Invalid { .. } | Error::LimitExceeded { .. } | Error::Unsupported { .. }) => None,
        other => Some(other.unwrap()),
    }
}

/// Asserts that the `_find` request `body` is rejected, or matches the same ids with and without indexes.
pub fn assert_indexes_preserve_results(body: &[u8]) {
    let CollectionPair { indexed, unindexed } = &*COLLECTIONS;
    let Some(query) = ignore_input_error(Query::parse(body)) else { return };
    let unlimited_query = query.with_limit(u64::MAX);
    let [actual_ids, expected_ids] = [indexed, unindexed].map(|collection| {
        let documents = ignore_input_error(RUNTIME.block_on(collection.find(&unlimited_query)))?.documents;
        Some(documents.iter().map(|document| document.id().to_owned()).collect::<BTreeSet<_>>())
    });
    // Formatting the plan must not panic either.
    let _plan_text = ignore_input_error(RUNTIME.block_on(indexed.explain(&query, false))).map(|plan| plan.to_string());
    // With `skip` or `use_index`, correct results can depend on the plan.
    let is_plan_independent = |body: Value| ["skip", "use_index"].iter().all(|key| body.get(key).is_none());
    if let Some((actual_ids, expected_ids)) = actual_ids.zip(expected_ids)
        && serde_json::from_slice(body).is_ok_and(is_plan_independent)
    {
        assert_eq!(actual_ids, expected_ids);
    }
}
