//! Work grows linearly with the data, counted in requests, keys and bytes.

use std::sync::Arc;

use mango_layer::{Collection, Definition, DocumentWrite};
use serde_json::json;

use crate::support::faults::RequestCounter;
use crate::support::{TestDatabase, create_index, create_numbered, parse_query};

test_on_all_backends!(
    text_check_reads_linearly_in_distinct_words,
    bitmap_range_reads_linearly_in_distinct_values,
    page_of_large_documents_requests_each_about_once,
    loading_an_index_commits_nothing,
);

async fn open_counted(db: &TestDatabase) -> (Collection, Arc<RequestCounter>) {
    let counter = Arc::new(RequestCounter::default());
    let collection = db.store_with(counter.clone()).await.collection("c");
    counter.take_counts();
    (collection, counter)
}

async fn text_check_reads_linearly_in_distinct_words(db: TestDatabase) {
    let mut bytes_read = Vec::new();
    for word_count in [250, 2000] {
        let db = db.create_sibling();
        let words: Vec<_> = (0..word_count).map(|number| format!("w{number:04}")).collect();
        create_index(
            &db.collection([json!({"_id": "a", "body": words.join(" ")})]).await,
            "text",
            Definition::new("text", ["body"]),
        )
        .await;
        let (collection, counter) = open_counted(&db).await;
        assert!(collection.indexes().check().await.unwrap().is_clean());
        bytes_read.push(counter.take_counts().bytes_read);
    }
    assert!(bytes_read[1] < 16 * bytes_read[0], "8 times the words: {bytes_read:?} bytes");
}

async fn bitmap_range_reads_linearly_in_distinct_values(db: TestDatabase) {
    const ROW_COUNT: usize = 8000;
    create_index(&db.collection(create_numbered(ROW_COUNT)).await, "n", Definition::new("bitmap", ["n"])).await;
    let (collection, counter) = open_counted(&db).await;
    let all = parse_query(
        json!({"selector": {"n": {"$gte": 0}}, "limit": ROW_COUNT, "use_index": "n", "allow_fallback": false}),
    );
    assert_eq!(collection.find(&all).await.unwrap().documents.len(), ROW_COUNT);
    // Each row needs one bitmap chunk, one id and one document.
    let counts = counter.take_counts();
    assert!(counts.keys_read < 5 * ROW_COUNT, "{counts:?}");
}

async fn page_of_large_documents_requests_each_about_once(db: TestDatabase) {
    const DOCUMENT_COUNT: usize = 600;
    let (collection, padding) = (db.collection([]).await, "x".repeat(80_000));
    create_index(&collection, "n", Definition::btree(["n"])).await;
    let writes =
        (0..DOCUMENT_COUNT).map(|n| DocumentWrite::from_json(format!(r#"{{"n":{n},"padding":"{padding}"}}"#)).unwrap());
    assert!(collection.write_many(writes.collect()).await.unwrap().iter().all(Result::is_ok));
    let (collection, counter) = open_counted(&db).await;
    let all = parse_query(json!({"selector": {"n": {"$gte": 0}}, "limit": DOCUMENT_COUNT, "allow_fallback": false}));
    assert_eq!(collection.find(&all).await.unwrap().documents.len(), DOCUMENT_COUNT);
    let counts = counter.take_counts();
    assert!(counts.read_requests < DOCUMENT_COUNT * 3 / 2, "{counts:?}");
}

async fn loading_an_index_commits_nothing(db: TestDatabase) {
    create_index(&db.collection([]).await, "n", Definition::btree(["n"])).await;
    let (collection, counter) = open_counted(&db).await;
    collection.indexes().load("n").await.unwrap();
    assert!(collection.indexes().exists("n").await.unwrap() && !collection.indexes().exists("other").await.unwrap());
    assert_eq!(counter.take_counts().commits, 0);
}
