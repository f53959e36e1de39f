//! Revisions guard each write of a document, and never repeat.

use std::collections::BTreeSet;

use mango_layer::{BulkOptions, DocumentWrite, Error};
use serde_json::{Value, json};

use crate::support::TestDatabase;

test_on_all_backends!(
    revision_round_trips_through_a_struct,
    put_requires_the_current_revision,
    delete_requires_the_current_revision,
    delete_of_a_deleted_document_fails,
    revision_from_before_a_delete_is_rejected,
    no_write_path_repeats_a_revision,
);

async fn revision_round_trips_through_a_struct(db: TestDatabase) {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Note {
        _id: String,
        _rev: Option<String>,
        text: String,
    }
    let notes = db.collection([]).await;
    let mut note = Note { _id: "n".into(), _rev: None, text: "first".into() };
    let first = notes.put(&note).await.unwrap();
    note._rev = Some(first.rev.clone());
    assert_eq!(notes.get::<Note>("n").await.unwrap().unwrap(), note);
    assert!(first.rev.starts_with("1-") && notes.put(&note).await.unwrap().rev.starts_with("2-"));
}

async fn put_requires_the_current_revision(db: TestDatabase) {
    let collection = db.collection([]).await;
    let first = collection.put(&json!({"_id": "a"})).await.unwrap();
    collection.put(&json!({"_id": "a", "_rev": first.rev})).await.unwrap();
    for revision in [Value::Null, first.rev.into()] {
        assert!(matches!(
            collection.put(&json!({"_id": "a", "_rev": revision})).await,
            Err(Error::RevisionConflict { .. })
        ));
    }
}

async fn delete_requires_the_current_revision(db: TestDatabase) {
    let collection = db.collection([]).await;
    let first = collection.put(&json!({"_id": "a"})).await.unwrap();
    let second = collection.put(&json!({"_id": "a", "_rev": first.rev})).await.unwrap();
    assert!(matches!(collection.delete("a", &first.rev).await, Err(Error::RevisionConflict { .. })));
    collection.delete("a", &second.rev).await.unwrap();
    assert_eq!((collection.get::<Value>("a").await.unwrap(), collection.len().await.unwrap()), (None, 0));
}

async fn delete_of_a_deleted_document_fails(db: TestDatabase) {
    let collection = db.collection([]).await;
    let written = collection.put(&json!({"_id": "a"})).await.unwrap();
    collection.delete("a", &written.rev).await.unwrap();
    assert!(matches!(collection.delete("a", &written.rev).await, Err(Error::NoDocument { .. })));
}

async fn revision_from_before_a_delete_is_rejected(db: TestDatabase) {
    let (collection, lock) = (db.collection([]).await, json!({"_id": "lock", "held": true}));
    let stale = collection.put(&lock).await.unwrap().rev;
    collection.delete("lock", &stale).await.unwrap();
    collection.put(&lock).await.unwrap();
    assert!(matches!(
        collection.put(&json!({"_id": "lock", "_rev": stale})).await,
        Err(Error::RevisionConflict { .. })
    ));
    assert!(matches!(collection.delete("lock", &stale).await, Err(Error::RevisionConflict { .. })));
}

async fn no_write_path_repeats_a_revision(db: TestDatabase) {
    let (collection, store, lock) = (db.collection([]).await, db.store().await, &json!({"_id": "lock", "held": true}));
    let mut revisions = BTreeSet::new();
    for path in ["put", "write_many", "transact", "upsert"].repeat(2) {
        match path {
            "put" => drop(collection.put(lock).await.unwrap()),
            "write_many" => drop(collection.write_many(vec![DocumentWrite::new(lock).unwrap()]).await.unwrap()),
            "transact" => drop(store.transact(|mut tx| async move { tx.put("c", lock).await }).await.unwrap()),
            _ => {
                let input = futures::stream::iter([((), lock.to_string().into())]);
                collection.upsert(input, &BulkOptions::default(), drop).await.unwrap();
            }
        }
        let stored: Value = collection.get("lock").await.unwrap().unwrap();
        let revision = stored["_rev"].as_str().unwrap().to_owned();
        collection.delete("lock", &revision).await.unwrap();
        assert!(revisions.insert(revision), "{path} repeats a revision");
    }
}
