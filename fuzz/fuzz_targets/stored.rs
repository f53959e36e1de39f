//! Arbitrary corruption of stored keys and values. Every operation must terminate with a result or an error.

#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use mango_layer::{Definition, DocumentWrite, Query, Result};
use mango_layer_fuzz::{MemoryBackend, RUNTIME, create_indexes, make_documents, open_store};
use serde_json::{Value, json};

const QUERIES: [&str; 7] = [
    r#"{"selector":{},"sort":["t"],"fields":["a.b","t"]}"#,
    r#"{"selector":{"a":{"$gt":null}},"sort":[{"a":"desc"}],"fields":["n"]}"#,
    r#"{"selector":{"a":{"$in":["a",1]}},"use_index":"elements"}"#,
    r#"{"selector":{"b":1,"n":{"$gt":0}},"use_index":"partial"}"#,
    r#"{"selector":{"b":{"$ne":1}}}"#,
    r#"{"selector":{"$text":"\"red fox\" OR caf*"},"fields":["_score"]}"#,
    r#"{"selector":{"v":{"$nearest":{"vector":[1,1]}}},"limit":2}"#,
];

/// An uncorrupted store with B-tree, bitmap, text and vector indexes, a trained model, a chunked document, pending
/// updates and a paused build.
static INTACT_BACKEND: LazyLock<MemoryBackend> = LazyLock::new(|| {
    let backend = MemoryBackend::default();
    RUNTIME.block_on(async {
        let collection = open_store(&backend).await.unwrap().create_collection("c").await.unwrap();
        let training_documents = (0..2100).map(|n| DocumentWrite::new(&json!({"v": [n % 50, n / 50]})).unwrap());
        let training_documents: Vec<_> =
            collection.write_many(training_documents.collect()).await.unwrap().into_iter().flatten().collect();
        collection
            .indexes()
            .create("vector", Definition::new("ivf_pq", ["v"]).property("nlist", 4))
            .await
            .unwrap()
            .wait()
            .await
            .unwrap();
        let building = collection.indexes().create("building", Definition::btree(["t"])).await.unwrap();
        building.pause().await.unwrap();
        building.limit_rate(1000.try_into().ok()).await.unwrap();
        collection
            .write_many(
                training_documents
                    .iter()
                    .map(|result| DocumentWrite::delete(&result.id, &result.rev).unwrap())
                    .collect(),
            )
            .await
            .unwrap();
        create_indexes(&collection).await;
        collection.write_many(make_documents().split_off(9)).await.unwrap();
        collection.put(&json!({"_id": "_local/long", "text": "x".repeat(90_001)})).await.unwrap();
    });
    backend
});

/// Runs queries, writes, statements, maintenance and a repair. Their errors are expected and ignored.
async fn run_all_operations(backend: &MemoryBackend) -> Result<()> {
    let store = open_store(backend).await?;
    let (collection, indexes) = (store.collection("c"), store.collection("c").indexes());
    for body in QUERIES {
        let query: Query = body.parse()?;
        drop((collection.find(&query).await, collection.count(&query).await));
    }
    drop((collection.len().await, collection.get_json("_local/long").await, store.create_collection("other").await));
    drop(collection.put(&json!({"_id": "new", "a": [1], "b": 1, "n": 99, "t": "fox", "v": [1, 2]})).await);
    if let Ok(Some(Value::Object(mut document))) = collection.get("d10").await {
        document.insert("_deleted".into(), true.into());
        drop(collection.put(&document).await);
    }
    for statement in mango_layer::sql::parse(
        "SHOW INDEX FROM c; SHOW INDEX HISTORY a ON c; ALTER INDEX building ON c RESUME; ALTER INDEX n ON c SET comment = x; REINDEX a ON c",
    )? {
        drop(statement.start(&indexes).await);
    }
    drop((indexes.run_maintenance_until_idle().await, indexes.repair().await));
    Ok(())
}

// Each edit replaces `length` bytes at `offset` with `replacement`, in the key or the value of the row at `row_index`.
libfuzzer_sys::fuzz_target!(|edits: Vec<(u16, bool, u16, u8, &[u8])>| {
    let (intact_rows, backend) = (INTACT_BACKEND.rows().clone(), MemoryBackend::default());
    backend.rows().clone_from(&intact_rows);
    for (row_index, is_key_edit, offset, length, replacement) in edits {
        let key = intact_rows.keys().nth(usize::from(row_index) % intact_rows.len()).unwrap();
        let Some(value) = backend.rows().remove(key) else { continue };
        let (mut key, mut value) = (key.clone(), value.to_vec());
        let target = if is_key_edit { &mut key } else { &mut value };
        let offset = usize::from(offset) % (target.len() + 1);
        target.splice(offset..target.len().min(offset + usize::from(length)), replacement.iter().copied());
        backend.rows().insert(key, value.into());
    }
    RUNTIME
        .block_on(async { tokio::time::timeout(Duration::from_secs(3600), run_all_operations(&backend)).await })
        .expect("the operations did not terminate within an hour of simulated time")
        .ok();
});
