//! Interleavings that random runs would miss, each forced by blocking a commit.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use futures::future::BoxFuture;
use mango_layer::kv::StorageFuture;
use mango_layer::{Collection, Definition, Error, StorageError};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::faults::{Commit, Faults, Verdict, gate};
use crate::support::{
    TestDatabase, assert_clean, create_index, create_numbered, find_ids, overwrite_document, parse_query,
};

test_on_all_backends!(
    writer_with_a_stale_catalog_updates_a_new_index,
    reader_with_an_old_snapshot_does_not_use_a_new_index,
    build_batch_does_not_overwrite_a_concurrent_write,
    retried_build_batch_does_not_overwrite_a_concurrent_write,
    index_created_between_two_attempts_of_a_batch_is_complete,
    concurrently_inserted_unique_value_is_detected,
    catch_up_with_an_old_snapshot_does_not_overwrite_a_newer_one,
    write_with_an_unknown_result_is_not_repeated_after_a_later_write,
);

/// Opening a store and creating a collection also write, but only a document write sets an idempotency key and a document.
fn is_document_write(commit: Commit) -> bool {
    !commit.is_background && !commit.changes_catalog && commit.sets >= 2
}

fn is_background_batch(commit: Commit) -> bool {
    commit.is_background && commit.sets > 0
}

async fn writer_with_a_stale_catalog_updates_a_new_index(db: TestDatabase) {
    let collection = db.collection([]).await;
    let (gate, mut blocked) = gate(is_document_write);
    let store = db.store_with(gate).await;
    // Its watch never fires.
    tokio::spawn(store.worker());
    let writer = tokio::spawn(async move { store.collection("c").put(&json!({"_id": "late", "n": 1})).await });
    let commit = blocked.next().await;
    create_index(&collection, "n", Definition::btree(["n"])).await;
    drop((commit, blocked));
    writer.await.unwrap().unwrap();
    assert_eq!(find_ids(&collection, json!({"selector": {"n": 1}, "allow_fallback": false})).await, ["late"]);
}

async fn reader_with_an_old_snapshot_does_not_use_a_new_index(db: TestDatabase) {
    db.collection(create_numbered(3)).await;
    let (store, point_query) = (&db.store().await, &parse_query(json!({"selector": {"n": 1}})));
    let aborted = store.transact(|tx| async move {
        tx.get::<Value>("c", "00000").await?;
        // This refreshes the cache that the transaction uses.
        create_index(&store.collection("c"), "n", Definition::btree(["n"])).await;
        assert_eq!(store.collection("c").find(point_query).await?.summary.warnings.len(), 0);
        assert_eq!(tx.find("c", point_query).await?.documents.len(), 1);
        Err::<(), _>(Error::caller("compared"))
    });
    assert!(matches!(aborted.await, Err(Error::Caller(_))));
}

/// Fails `conflict_count` attempts of the first batch, blocks the next, and changes a document that it has read.
async fn write_during_a_build_batch(db: TestDatabase, conflict_count: usize) {
    let collection = db.collection(create_numbered(600)).await;
    let (gate, mut blocked) = gate(is_background_batch);
    let building =
        db.store_with(gate).await.collection("c").indexes().create("n", Definition::btree(["n"])).await.unwrap();
    let builder = tokio::spawn(async move { building.wait().await });
    for _ in 0..conflict_count {
        blocked.next().await.send(Verdict::Reject(StorageError::Conflict)).unwrap();
    }
    let commit = blocked.next().await;
    overwrite_document(&collection, json!({"_id": "00001", "n": "changed"})).await.unwrap();
    drop((commit, blocked));
    builder.await.unwrap().unwrap();
    assert_clean(&collection).await;
}

async fn build_batch_does_not_overwrite_a_concurrent_write(db: TestDatabase) {
    write_during_a_build_batch(db, 0).await;
}

async fn retried_build_batch_does_not_overwrite_a_concurrent_write(db: TestDatabase) {
    write_during_a_build_batch(db, 1).await;
}

async fn index_created_between_two_attempts_of_a_batch_is_complete(db: TestDatabase) {
    let collection = db.collection(create_numbered(600)).await;
    let (gate, mut blocked) = gate(is_background_batch);
    let indexes = db.store_with(gate).await.collection("c").indexes();
    indexes.create("n", Definition::btree(["n"])).await.unwrap();
    let builder = tokio::spawn(async move { indexes.run_maintenance_until_idle().await });
    let commit = blocked.next().await;
    // This write updates the first index, but not the second.
    overwrite_document(&collection, json!({"_id": "00001", "n": 1, "tens": 77})).await.unwrap();
    collection.indexes().create("tens", Definition::btree(["tens"])).await.unwrap();
    drop((commit, blocked));
    builder.await.unwrap().unwrap();
    assert_eq!(find_ids(&collection, json!({"selector": {"tens": 77}, "allow_fallback": false})).await, ["00001"]);
    assert_clean(&collection).await;
}

async fn concurrently_inserted_unique_value_is_detected(db: TestDatabase) {
    let collection = db.collection([]).await;
    create_index(&collection, "n", Definition::btree(["n"]).unique()).await;
    let (gate, mut blocked) = gate(is_document_write);
    let gated = db.store_with(gate).await.collection("c");
    let writer = tokio::spawn(async move { gated.put(&json!({"n": 1})).await });
    let commit = blocked.next().await;
    collection.put(&json!({"n": 1})).await.unwrap();
    drop((commit, blocked));
    assert!(matches!(writer.await.unwrap(), Err(Error::UniqueViolation { .. })));
}

/// The document returns to its indexed value, so the second catch-up finds no entry to change.
async fn catch_up_with_an_old_snapshot_does_not_overwrite_a_newer_one(db: TestDatabase) {
    let collection = db.collection([json!({"_id": "a", "n": 1})]).await;
    create_index(&collection, "n", Definition::btree(["n"]).property("maintenance", "deferred")).await;
    overwrite_document(&collection, json!({"_id": "a", "n": 2})).await.unwrap();
    let (gate, mut blocked) = gate(is_background_batch);
    let gated = db.store_with(gate).await.collection("c").indexes();
    let worker = tokio::spawn(async move { gated.run_maintenance_until_idle().await });
    let commit = blocked.next().await;
    overwrite_document(&collection, json!({"_id": "a", "n": 1})).await.unwrap();
    collection.indexes().run_maintenance_until_idle().await.unwrap();
    drop((commit, blocked));
    worker.await.unwrap().unwrap();
    assert_eq!(find_ids(&collection, json!({"selector": {"n": 1}})).await, ["a"]);
    assert_clean(&collection).await;
}

/// Applies `verdicts` from last to first. After the final one, another writer changes the document.
struct InterleavedWrite {
    other_writer: Collection,
    verdicts: Mutex<Vec<Verdict>>,
    has_written: AtomicBool,
}

impl Faults for InterleavedWrite {
    fn before_commit(&self, commit: Commit) -> BoxFuture<'_, Verdict> {
        let verdict = is_document_write(commit).then(|| self.verdicts.lock().pop()).flatten();
        std::future::ready(verdict.unwrap_or(Verdict::Proceed)).boxed()
    }

    fn commit(&self, commit: StorageFuture<'static, ()>) -> StorageFuture<'_, ()> {
        async move {
            commit.await?;
            if self.verdicts.lock().is_empty() && !self.has_written.swap(true, Relaxed) {
                overwrite_document(&self.other_writer, json!({"_id": "a", "writer": "other"})).await?;
            }
            Ok(())
        }
        .boxed()
    }
}

async fn write_with_an_unknown_result_is_not_repeated_after_a_later_write(db: TestDatabase) {
    let collection = db.collection([]).await;
    // The first attempt is not applied, and the second is.
    let verdicts = vec![Verdict::LoseReply, Verdict::Reject(StorageError::CommitUnknown)].into();
    let faults = Arc::new(InterleavedWrite { other_writer: collection.clone(), verdicts, has_written: false.into() });
    let written = db.store_with(faults).await.collection("c").put(&json!({"_id": "a"})).await.unwrap();
    let stored: Value = collection.get("a").await.unwrap().unwrap();
    assert!(
        written.rev.starts_with("1-")
            && stored["_rev"].as_str().unwrap().starts_with("2-")
            && stored["writer"] == "other"
    );
    assert_eq!(collection.len().await.unwrap(), 1);
}
