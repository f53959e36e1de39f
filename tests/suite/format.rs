//! Data of format version 1 keeps opening, and corrupt data is an error. The fixture must never be regenerated.

use mango_layer::kv::{Bytes, Database, Isolation, KeyRange, Scan, read_all};
use mango_layer::{Error, Store};
use serde_json::{Value, json};

use crate::support::random::Random;
use crate::support::{
    TestDatabase, assert_clean, find_ids, list_used_indexes, overwrite_document, parse_query, scale_case_count,
};

test_on_all_backends!(
    format_1_opens_with_every_index_type,
    newer_format_is_rejected,
    corrupt_keys_and_values_cause_no_panic,
    record_under_the_wrong_key_is_corruption,
);

/// Returns the keys and values of the embedded database in the fixture, without their prefix.
async fn read_fixture(db: &TestDatabase) -> Vec<(Bytes, Bytes)> {
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.tar.gz");
    assert!(
        std::process::Command::new("tar").args(["xzf", archive]).current_dir(&db.directory).status().unwrap().success()
    );
    let database = Database::embedded(db.directory.path().join("format-1")).unwrap();
    let all = &Scan::new(KeyRange::prefixed(Store::DEFAULT_PREFIX), usize::MAX);
    let page = database.read(|tx| async move { read_all(&*tx, all.clone(), Isolation::Snapshot).await }).await.unwrap();
    page.rows.into_iter().map(|(key, value)| (key.slice(Store::DEFAULT_PREFIX.len()..), value)).collect()
}

async fn replace_all(db: &TestDatabase, rows: &[(Bytes, Bytes)]) {
    let write = |tx: mango_layer::kv::Tx| async move {
        tx.clear_range(&KeyRange::prefixed(&db.prefix));
        rows.iter().for_each(|(key, value)| tx.set(&db.key(key), value));
        Ok(())
    };
    db.database().run(write).await.unwrap();
}

/// Returns a query for each index, with its expected ids.
fn list_queries() -> Vec<(&'static str, Value, Vec<String>)> {
    let numbered = |numbers: &[usize]| numbers.iter().map(|n| format!("{n:04}")).collect::<Vec<_>>();
    let near = json!({"point": {"$nearest": {"vector": [3, 1, 4, 1], "nprobe": 4096}}});
    let mut queries = vec![
        // The values of these documents ascend with their ids, through every type.
        ("value", json!({"selector": {}, "sort": ["value"], "limit": 99}), numbered(&Vec::from_iter(0..29))),
        ("n", json!({"selector": {"n": {"$lt": 2}}, "sort": [{"n": "desc"}]}), numbered(&[1, 0])),
        ("odd", json!({"selector": {"odd": true, "n": {"$lt": 2}}}), numbered(&[1])),
        ("words", json!({"selector": {"$text": "runs AND cafe AND number7"}}), numbered(&[7])),
        ("tags", json!({"selector": {"tags": {"$all": ["t4"]}, "n": {"$gte": 99}}}), vec!["pending".into()]),
    ];
    queries.extend(["flat", "sq", "pq"].map(|name| (name, json!({"selector": near, "limit": 1}), numbered(&[53]))));
    queries.iter_mut().for_each(|(name, body, _)| body["use_index"] = json!(name));
    queries
}

async fn format_1_opens_with_every_index_type(db: TestDatabase) {
    replace_all(&db, &read_fixture(&db).await).await;
    let collection = db.store().await.collection("c");
    // A clean check means that this release computes exactly the stored keys.
    assert_clean(&collection).await;
    for (name, body, expected) in list_queries() {
        assert_eq!(list_used_indexes(&collection, body.clone()).await, [name]);
        assert_eq!(find_ids(&collection, body).await, expected, "{name}");
    }
    assert_eq!(collection.get::<Value>("0000").await.unwrap().unwrap()["long"], "x".repeat(200_000));
    overwrite_document(&collection, json!({"_id": "0007"})).await.unwrap();
    assert_clean(&collection).await;
}

async fn newer_format_is_rejected(db: TestDatabase) {
    replace_all(&db, &[(foundationdb_tuple::pack(&0).into(), "3".into())]).await;
    let error = Store::open(db.database(), &db.prefix).await.unwrap_err();
    assert!(matches!(error, Error::NewerFormat { found: 3, supported: 2 }), "{error}");
}

async fn corrupt_keys_and_values_cause_no_panic(db: TestDatabase) {
    // The documents that only fill the vector indexes would receive nearly all mutations.
    let is_filler = |key: &[u8]| {
        let digits = key.windows(4).find_map(|id| std::str::from_utf8(id).ok()?.parse::<u32>().ok());
        digits.is_some_and(|number| number > 8)
    };
    let original: Vec<_> = read_fixture(&db).await.into_iter().filter(|(key, _)| !is_filler(key)).collect();
    let mut error_count = 0;
    for seed in 0..scale_case_count(if db.cluster_file.is_some() { 10 } else { 60 }) {
        let (mut random, mut rows) = (Random::new(seed), original.clone());
        for _ in 0..=random.below(20) {
            let (key, value) = &mut rows[random.below(original.len())];
            let part = if random.one_in(3) { key } else { value };
            *part = random.mutate(part).into();
        }
        replace_all(&db, &rows).await;
        let Ok(store) = Store::open(db.database(), &db.prefix).await else { continue };
        let collection = store.collection("c");
        for (_, body, _) in list_queries() {
            error_count += u64::from(collection.find(&parse_query(body)).await.is_err());
        }
        error_count +=
            u64::from(overwrite_document(&collection, json!({"_id": "0007", "point": [1, 2, 3, 4]})).await.is_err());
        error_count += u64::from(collection.indexes().check().await.is_err());
    }
    assert!(error_count > 0, "no mutation had any effect");
}

async fn record_under_the_wrong_key_is_corruption(db: TestDatabase) {
    let original = read_fixture(&db).await;
    for record in [foundationdb_tuple::pack(&(4, 1, 1)), foundationdb_tuple::pack(&(7, 1, 0, 0, "0001"))] {
        let mut rows = original.clone();
        rows.iter_mut().find(|(key, _)| *key == record).unwrap().0 = [&record[..], b"x"].concat().into();
        replace_all(&db, &rows).await;
        let outcome = db.store().await.collection("c").find(&parse_query(json!({"selector": {}}))).await;
        assert!(matches!(outcome, Err(Error::Corruption { .. })), "{outcome:?}");
    }
}
