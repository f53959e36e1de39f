//! An index whose collator or analyzer this program lacks is disabled and rebuilt, while writes and queries continue.

use std::time::{Duration, SystemTime};

use foundationdb_tuple::pack;
use mango_layer::kv::{Isolation, Tx};
use mango_layer::{Collection, Config, Definition, Error, IndexState, Store};
use serde_json::{Value, json};

use crate::support::{TestDatabase, assert_clean, create_index, create_numbered, find_ids, list_used_indexes};

test_on_all_backends!(
    write_disables_an_index_of_another_collator,
    query_ignores_an_index_of_another_collator,
    worker_rebuilds_an_index_of_another_collator_during_writes,
    disabled_text_index_answers_with_the_same_ranking,
    format_1_greek_index_is_rebuilt,
    disabled_unique_index_rejects_duplicates,
    disabled_unique_index_of_a_large_collection_rejects_only_new_values,
    rebuild_waits_until_the_other_release_is_quiet,
    incompatible_replacement_fails_and_keeps_the_readable_index,
);

type RecordEdit<'a> = dyn Fn(&mut Value) + Sync + 'a;

/// Edits the record of the first index, as a program with other libraries would have written it.
async fn edit_index_record(db: &TestDatabase, edit: impl Fn(&mut Value) + Sync) {
    let increment_version =
        |collection: &mut Value| collection["version"] = json!(collection["version"].as_u64().unwrap() + 1);
    let edits: &[(Vec<u8>, &RecordEdit<'_>); 2] =
        &[(db.key(pack(&(4, 1, 1))), &edit), (db.key(pack(&(3, "c"))), &increment_version)];
    let write = |tx: Tx| async move {
        for (key, edit) in edits {
            let mut record = serde_json::from_slice(&tx.get(key, Isolation::Serializable).await?.unwrap())?;
            edit(&mut record);
            tx.set(key, &serde_json::to_vec(&record)?);
        }
        tx.increment_metadata_version();
        Ok(())
    };
    db.database().run(write).await.unwrap();
}

async fn create_foreign_index(db: &TestDatabase, document_count: usize, definition: Definition) -> Collection {
    let collection = db.collection(create_numbered(document_count)).await;
    create_index(&collection, "i", definition).await;
    edit_index_record(db, |index| index["live"]["collator"]["fingerprint"] = json!(1)).await;
    collection
}

async fn get_state(collection: &Collection) -> IndexState {
    collection.indexes().list().await.unwrap()[0].state
}

async fn write_disables_an_index_of_another_collator(db: TestDatabase) {
    let collection = create_foreign_index(&db, 10, Definition::btree(["n"])).await;
    collection.put(&json!({"_id": "new", "n": 3})).await.unwrap();
    assert_eq!(get_state(&collection).await, IndexState::Disabled);
    assert_eq!(db.count_stored_generations().await, 0);
    assert_eq!(find_ids(&collection, json!({"selector": {"n": 3}})).await, ["00003", "new"]);
}

async fn query_ignores_an_index_of_another_collator(db: TestDatabase) {
    let collection = create_foreign_index(&db, 10, Definition::btree(["n"])).await;
    assert_eq!(list_used_indexes(&collection, json!({"selector": {"n": 3}})).await, [""; 0]);
    assert_eq!(find_ids(&collection, json!({"selector": {"n": 3}})).await, ["00003"]);
}

async fn worker_rebuilds_an_index_of_another_collator_during_writes(db: TestDatabase) {
    let collection = create_foreign_index(&db, 2000, Definition::btree(["n"])).await;
    let worker = tokio::spawn(db.store().await.worker());
    let (body, mut write_count) = (json!({"selector": {"n": -1}, "limit": 100_000}), 0);
    while list_used_indexes(&collection, body.clone()).await.is_empty() {
        assert!(write_count < 20_000, "the index was not rebuilt");
        collection.put(&json!({"n": -1})).await.unwrap();
        write_count += 1;
    }
    worker.abort();
    assert_eq!(find_ids(&collection, body).await.len(), write_count);
    assert_clean(&collection).await;
}

async fn disabled_text_index_answers_with_the_same_ranking(db: TestDatabase) {
    let bodies = ["zebra", "the zebra and the other zebra", "the", "the the", "a horse"];
    let collection = db.collection(bodies.map(|body| json!({"_id": body, "body": body}))).await;
    create_index(&collection, "i", Definition::new("text", ["body"])).await;
    let search = json!({"selector": {"$text": "the zebra"}, "fields": ["_id", "_score"]}).try_into().unwrap();
    let expected = collection.find(&search).await.unwrap().documents;
    edit_index_record(&db, |index| index["live"]["engine"] = json!("another tokenizer")).await;
    collection.put(&json!({"_id": "no text"})).await.unwrap();
    assert_eq!(get_state(&collection).await, IndexState::Disabled);
    assert_eq!((expected.len(), collection.find(&search).await.unwrap().documents), (4, expected));
}

async fn format_1_greek_index_is_rebuilt(db: TestDatabase) {
    let collection = db.collection([json!({"_id": "a", "body": "ανθρώπων"})]).await;
    let words = create_index(&collection, "i", Definition::new("text", ["body"]).property("analyzer", "greek")).await;
    edit_index_record(&db, |index| index["live"]["engine"] = json!("tokenizer 1 (Unicode 18.0)")).await;
    words.wait().await.unwrap();
    assert_eq!(words.info().await.unwrap().snapshots.len(), 2);
    assert_eq!(list_used_indexes(&collection, json!({"selector": {"$text": "άνθρωπος"}})).await, ["i"]);
    assert_eq!(find_ids(&collection, json!({"selector": {"$text": "άνθρωπος"}})).await, ["a"]);
}

async fn disabled_unique_index_rejects_duplicates(db: TestDatabase) {
    let collection = create_foreign_index(&db, 10, Definition::btree(["n"]).unique()).await;
    let error = collection.put(&json!({"n": 3})).await.unwrap_err();
    assert!(matches!(&error, Error::UniqueViolation { existing_id, .. } if existing_id == "00003"), "{error}");
    let racing = futures::future::join_all((0..4).map(async |_| collection.put(&json!({"n": 10})).await)).await;
    assert_eq!(racing.iter().flatten().count(), 1);
    assert_eq!(get_state(&collection).await, IndexState::Disabled);
}

async fn disabled_unique_index_of_a_large_collection_rejects_only_new_values(db: TestDatabase) {
    create_foreign_index(&db, 100, Definition::btree(["n"]).unique()).await;
    let mut config = Config::default();
    config.knobs.unique_scan_bytes = 100;
    let collection = Store::open_with(db.database(), &db.prefix, config).await.unwrap().collection("c");
    assert!(matches!(collection.put(&json!({"n": 100})).await, Err(Error::IndexBuilding { .. })));
    let mut unchanged_value: Value = collection.get("00003").await.unwrap().unwrap();
    unchanged_value["other"] = json!(true);
    collection.put(&unchanged_value).await.unwrap();
    collection.put(&json!({"without": "n"})).await.unwrap();

    collection.indexes().run_maintenance_until_idle().await.unwrap();
    collection.put(&json!({"n": 100})).await.unwrap();
}

async fn rebuild_waits_until_the_other_release_is_quiet(db: TestDatabase) {
    let collection = create_foreign_index(&db, 10, Definition::btree(["n"])).await;
    for (heartbeat_age, expected) in [(5, IndexState::Disabled), (65, IndexState::Readable)] {
        let written_at = SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(heartbeat_age);
        let (key, value) = &(db.key(pack(&(7, 1, 5, 1, 42))), (written_at.as_millis() as i64).to_le_bytes());
        let write = |tx: Tx| async move {
            tx.set(key, value);
            Ok(())
        };
        db.database().run(write).await.unwrap();
        collection.indexes().run_maintenance_until_idle().await.unwrap();
        assert_eq!(get_state(&collection).await, expected);
    }
    assert_clean(&collection).await;
}

async fn incompatible_replacement_fails_and_keeps_the_readable_index(db: TestDatabase) {
    let collection = db.collection(create_numbered(600)).await;
    let by_n = create_index(&collection, "i", Definition::btree(["n"])).await;
    by_n.rebuild().await.unwrap();
    edit_index_record(&db, |index| index["next"]["collator"]["fingerprint"] = json!(1)).await;
    collection.put(&json!({"_id": "new", "n": 3})).await.unwrap();
    assert!(matches!(by_n.wait().await, Err(Error::BuildFailed { reason, .. }) if reason.contains("collator")));
    assert_eq!(list_used_indexes(&collection, json!({"selector": {"n": 3}})).await, ["i"]);
    assert_clean(&collection).await;
}
