//! Bookmarks and streams: no row is lost or repeated when documents, indexes or the snapshot change between batches.

use std::sync::Arc;
use std::time::Duration;

use mango_layer::{Collection, Definition, Document, Error, Index, InvalidKind, Query, SortField};
use serde_json::json;

use crate::support::faults::ReadFailure;
use crate::support::{
    TestDatabase, create_index, create_numbered, find_ids, load_documents, overwrite_document, parse_query,
};

test_on_all_backends!(
    bookmark_survives_a_change_of_the_last_row,
    bookmark_survives_a_rebuild,
    bookmark_only_narrows_the_query_that_it_is_given_with,
    bookmark_of_another_collection_is_rejected,
    corrupt_bookmark_is_rejected,
    bookmark_of_a_dropped_index_is_rejected,
    bitmap_bookmark_survives_a_rebuild,
    bitmap_bookmark_repeats_no_row_after_the_index_is_recreated,
    stream_continues_after_five_seconds,
    stream_does_not_repeat_a_document_that_moves_ahead,
    stream_continues_after_its_btree_index_is_dropped,
    stream_loses_no_row_after_its_bitmap_index_is_dropped,
    stream_loses_no_row_after_its_bitmap_index_is_recreated,
);

fn parse_numbers(documents: &[Document]) -> Vec<usize> {
    documents.iter().map(|document| document.id().parse().unwrap()).collect()
}

async fn bookmark_survives_a_change_of_the_last_row(db: TestDatabase) {
    let collection = db.collection([]).await;
    create_index(&collection, "tens", Definition::btree(["tens".into(), SortField::descending("n")])).await;
    for (body, last_id, next_page) in [
        (json!({"selector": {"tens": 0}}), "00004", [3, 2]),
        (json!({"selector": {"tens": 0}, "sort": ["n"]}), "00001", [2, 3]),
        (json!({"selector": {"tens": {"$lt": 1}}, "sort": ["n"]}), "00001", [2, 3]),
        (json!({"selector": {"n": {"$lt": 10}}}), "00001", [2, 3]),
    ] {
        for document in create_numbered(6) {
            overwrite_document(&collection, document).await.unwrap();
        }
        let query = parse_query(body).with_limit(2);
        let first = collection.find(&query).await.unwrap();
        assert_eq!(first.documents[1].id(), last_id);
        overwrite_document(&collection, json!({"_id": last_id})).await.unwrap();
        let next = collection.find(&query.after(first.summary.bookmark.unwrap())).await.unwrap();
        assert_eq!(parse_numbers(&next.documents), next_page);
    }
}

/// The first ten of thirty documents, read through an index.
struct FirstPage {
    collection: Collection,
    index: Index,
    query: Query,
    documents: Vec<Document>,
    bookmark: String,
}

impl FirstPage {
    async fn read(db: &TestDatabase, definition: Definition) -> Self {
        let collection = db.collection([]).await;
        let index = create_index(&collection, "n", definition).await;
        // A bitmap's row numbers follow the order of writes, and a build assigns them in the order of ids.
        load_documents(&collection, create_numbered(30).skip(15)).await;
        load_documents(&collection, create_numbered(15)).await;
        let query = parse_query(json!({"selector": {"n": {"$gte": 0}}, "limit": 10, "allow_fallback": false}));
        let found = collection.find(&query).await.unwrap();
        Self { collection, index, query, documents: found.documents, bookmark: found.summary.bookmark.unwrap() }
    }

    /// Returns the sorted numbers of this page and of all the following ones.
    async fn read_remaining(&self) -> mango_layer::Result<Vec<usize>> {
        let rest = self.collection.find(&self.query.after(&self.bookmark).with_limit(99)).await?;
        let mut numbers = parse_numbers(&[&self.documents[..], &rest.documents].concat());
        numbers.sort_unstable();
        Ok(numbers)
    }

    async fn rebuild_index(&self) {
        self.index.rebuild().await.unwrap();
        self.index.wait().await.unwrap();
    }
}

#[track_caller]
fn assert_bookmark_rejected<T: std::fmt::Debug>(outcome: mango_layer::Result<T>) {
    assert!(matches!(outcome, Err(Error::Invalid { kind: InvalidKind::Bookmark, .. })), "{outcome:?}");
}

async fn bookmark_survives_a_rebuild(db: TestDatabase) {
    let page = FirstPage::read(&db, Definition::btree(["n"])).await;
    page.rebuild_index().await;
    assert_eq!(page.collection.find(&page.query.after(&page.bookmark)).await.unwrap().documents[0].id(), "00010");
}

async fn bookmark_only_narrows_the_query_that_it_is_given_with(db: TestDatabase) {
    let page = FirstPage::read(&db, Definition::btree(["n"])).await;
    let narrower = json!({"selector": {"n": {"$gte": 20}}, "limit": 1, "bookmark": page.bookmark});
    assert_eq!(find_ids(&page.collection, narrower).await, ["00020"]);
}

async fn bookmark_of_another_collection_is_rejected(db: TestDatabase) {
    let page = FirstPage::read(&db, Definition::btree(["n"])).await;
    let other = db.store().await.create_collection("other").await.unwrap();
    create_index(&other, "n", Definition::btree(["n"])).await;
    assert_bookmark_rejected(other.find(&page.query.after(&page.bookmark)).await);
}

async fn corrupt_bookmark_is_rejected(db: TestDatabase) {
    let mut page = FirstPage::read(&db, Definition::btree(["n"])).await;
    let replacement = if &page.bookmark[12..13] == "A" { "B" } else { "A" };
    page.bookmark.replace_range(12..13, replacement);
    assert_bookmark_rejected(page.read_remaining().await);
}

async fn bookmark_of_a_dropped_index_is_rejected(db: TestDatabase) {
    let page = FirstPage::read(&db, Definition::btree(["n"])).await;
    page.index.clone().drop().await.unwrap();
    let outcome = page.read_remaining().await;
    assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains("index")), "{outcome:?}");
    assert_bookmark_rejected(outcome);
}

async fn bitmap_bookmark_survives_a_rebuild(db: TestDatabase) {
    let page = FirstPage::read(&db, Definition::new("bitmap", ["n"])).await;
    page.rebuild_index().await;
    assert_eq!(page.read_remaining().await.unwrap(), Vec::from_iter(0..30));
}

async fn bitmap_bookmark_repeats_no_row_after_the_index_is_recreated(db: TestDatabase) {
    let page = FirstPage::read(&db, Definition::new("bitmap", ["n"])).await;
    page.index.clone().drop().await.unwrap();
    create_index(&page.collection, "n", Definition::new("bitmap", ["n"])).await;
    match page.read_remaining().await {
        Ok(numbers) => assert_eq!(numbers, Vec::from_iter(0..30)),
        outcome => assert_bookmark_rejected(outcome),
    }
}

async fn stream_continues_after_five_seconds(db: TestDatabase) {
    let collection = db.collection(create_numbered(5000)).await;
    let mut rows = collection.stream(&parse_query(json!({"selector": {}})).with_limit(u64::MAX)).await.unwrap();
    let first_batch = rows.next_batch().await.unwrap().unwrap();
    for tick in 0..14 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        overwrite_document(&collection, json!({"_id": "04999", "tick": tick})).await.unwrap();
    }
    let rest = rows.collect().await.unwrap();
    assert_eq!(parse_numbers(&[first_batch, rest.documents].concat()), Vec::from_iter(0..5000));
    assert_eq!(rest.summary.stats.snapshots, 2);
}

const STREAMED_COUNT: usize = 4000;

/// Streams all documents through the index `i`. After the first batch, `interrupt` runs and the snapshot expires.
async fn stream_with_interruption(
    db: &TestDatabase,
    definition: Definition,
    interrupt: impl AsyncFnOnce(&Collection, Index),
) -> mango_layer::Result<Vec<usize>> {
    let collection = db.collection(create_numbered(STREAMED_COUNT)).await;
    let mut body = json!({"selector": {&definition.fields[0].field: {"$gte": 0}}, "limit": u64::MAX});
    if definition.kind == "btree" {
        body["sort"] = json!(["n"]);
    }
    let handle = create_index(&collection, "i", definition).await;
    let faults = Arc::new(ReadFailure::default());
    let mut rows = db.store_with(faults.clone()).await.collection("c").stream(&parse_query(body)).await.unwrap();
    let first_batch = rows.next_batch().await.unwrap().unwrap();
    interrupt(&collection, handle).await;
    faults.expire_snapshot();
    let rest = rows.collect().await?;
    assert_eq!(rest.summary.stats.snapshots, 2);
    Ok(parse_numbers(&[first_batch, rest.documents].concat()))
}

async fn stream_does_not_repeat_a_document_that_moves_ahead(db: TestDatabase) {
    let move_first = async |collection: &Collection, _| {
        overwrite_document(collection, json!({"_id": "00000", "n": 3000.5})).await.unwrap()
    };
    let numbers = stream_with_interruption(&db, Definition::btree(["n"]), move_first).await.unwrap();
    assert_eq!(numbers, Vec::from_iter(0..STREAMED_COUNT));
}

async fn stream_continues_after_its_btree_index_is_dropped(db: TestDatabase) {
    let move_first_and_drop = async |collection: &Collection, handle: Index| {
        overwrite_document(collection, json!({"_id": "00000", "n": 3000.5})).await.unwrap();
        handle.drop().await.unwrap();
    };
    let numbers = stream_with_interruption(&db, Definition::btree(["n"]), move_first_and_drop).await.unwrap();
    assert_eq!(numbers, Vec::from_iter(0..STREAMED_COUNT));
}

#[track_caller]
fn assert_complete_or_stale(outcome: mango_layer::Result<Vec<usize>>) {
    match outcome {
        Ok(mut numbers) => {
            numbers.sort_unstable();
            assert!(numbers == Vec::from_iter(0..STREAMED_COUNT), "{} rows", numbers.len());
        }
        Err(error) => assert!(matches!(&error, Error::StaleIndex { name } if name == "i"), "{error:?}"),
    }
}

async fn stream_loses_no_row_after_its_bitmap_index_is_dropped(db: TestDatabase) {
    let drop_index = async |_: &Collection, handle: Index| handle.drop().await.unwrap();
    assert_complete_or_stale(stream_with_interruption(&db, Definition::new("bitmap", ["tens"]), drop_index).await);
}

async fn stream_loses_no_row_after_its_bitmap_index_is_recreated(db: TestDatabase) {
    let recreate_index = async |collection: &Collection, handle: Index| {
        handle.drop().await.unwrap();
        create_index(collection, "i", Definition::new("bitmap", ["tens"])).await;
    };
    assert_complete_or_stale(stream_with_interruption(&db, Definition::new("bitmap", ["tens"]), recreate_index).await);
}
