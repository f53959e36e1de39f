//! Deferred indexes: writes only record a pending update, and queries stay exact.

use mango_layer::{Collection, Definition, Index};
use serde_json::{Value, json};

use crate::support::{
    TestDatabase, assert_clean, create_index, create_numbered, find_ids, list_used_indexes, load_documents,
    overwrite_document, parse_query,
};

test_on_all_backends!(
    write_changes_no_entry,
    query_merges_pending_updates,
    query_scans_if_too_many_updates_are_pending,
    bookmark_survives_the_switch_to_a_scan,
    catch_up_makes_the_index_usable_again,
    catch_up_records_a_snapshot,
);

async fn create_deferred_index(db: &TestDatabase) -> (Collection, Index) {
    let collection = db.collection(create_numbered(10)).await;
    let index = create_index(&collection, "n", Definition::btree(["n"]).property("maintenance", "deferred")).await;
    (collection, index)
}

async fn change_two_documents(collection: &Collection) {
    overwrite_document(collection, json!({"_id": "00001", "n": 8.5})).await.unwrap();
    overwrite_document(collection, json!({"_id": "00009", "_deleted": true})).await.unwrap();
}

/// Inserts 2,900 documents that [`make_top_two`] does not match.
async fn add_large_backlog(collection: &Collection) {
    load_documents(collection, create_numbered(3000).skip(100)).await;
}

fn make_top_two() -> Value {
    json!({"selector": {"n": {"$lt": 100}}, "sort": [{"n": "desc"}], "limit": 2})
}

async fn write_changes_no_entry(db: TestDatabase) {
    let (collection, _) = create_deferred_index(&db).await;
    let entries = db.read_subspace((4, 2, 0)).await;
    change_two_documents(&collection).await;
    assert!(entries.len() == 10 && db.read_subspace((4, 2, 0)).await == entries);
}

async fn query_merges_pending_updates(db: TestDatabase) {
    let (collection, _) = create_deferred_index(&db).await;
    change_two_documents(&collection).await;
    assert_eq!(list_used_indexes(&collection, make_top_two()).await, ["n"]);
    assert_eq!(find_ids(&collection, make_top_two()).await, ["00001", "00008"]);
}

async fn query_scans_if_too_many_updates_are_pending(db: TestDatabase) {
    let (collection, index) = create_deferred_index(&db).await;
    change_two_documents(&collection).await;
    add_large_backlog(&collection).await;
    assert_eq!(index.usage().await.unwrap().not_indexed, Some(2902));
    assert_eq!(list_used_indexes(&collection, make_top_two()).await, [""; 0]);
    assert_eq!(find_ids(&collection, make_top_two()).await, ["00001", "00008"]);
}

async fn bookmark_survives_the_switch_to_a_scan(db: TestDatabase) {
    let (collection, _) = create_deferred_index(&db).await;
    change_two_documents(&collection).await;
    let bookmark = collection.find(&parse_query(make_top_two())).await.unwrap().summary.bookmark.unwrap();
    add_large_backlog(&collection).await;
    assert_eq!(collection.find(&parse_query(make_top_two()).after(bookmark)).await.unwrap().documents[0].id(), "00007");
}

async fn catch_up_makes_the_index_usable_again(db: TestDatabase) {
    let (collection, _) = create_deferred_index(&db).await;
    change_two_documents(&collection).await;
    add_large_backlog(&collection).await;
    collection.indexes().run_maintenance_until_idle().await.unwrap();
    assert_eq!(list_used_indexes(&collection, make_top_two()).await, ["n"]);
    assert_clean(&collection).await;
}

async fn catch_up_records_a_snapshot(db: TestDatabase) {
    let (collection, index) = create_deferred_index(&db).await;
    add_large_backlog(&collection).await;
    collection.indexes().run_maintenance_until_idle().await.unwrap();
    let snapshots = index.info().await.unwrap().snapshots;
    assert!(
        snapshots[1].documents == 2900 && snapshots[1].commit_version > snapshots[0].commit_version,
        "{snapshots:?}"
    );
}
