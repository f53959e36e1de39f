//! The warnings in a query's summary, and `allow_fallback`.

use mango_layer::{Collection, Definition, Error, InvalidKind, Warning};
use serde_json::{Value, json};

use crate::support::{TestDatabase, create_index, create_numbered, find_ids, parse_query};

test_on_all_backends!(
    selective_full_scan_warns,
    indexed_query_has_no_warning,
    full_scan_is_rejected_without_fallback,
    unusable_named_index_warns,
    named_partial_index_warns_that_its_filter_applies,
    named_partial_index_does_not_warn_if_the_selector_implies_its_filter,
    query_that_a_building_index_would_serve_warns,
    query_that_a_building_index_would_not_serve_does_not_mention_it,
);

async fn list_warnings(collection: &Collection, body: Value) -> Vec<Warning> {
    collection.find(&parse_query(body)).await.unwrap().summary.warnings
}

async fn selective_full_scan_warns(db: TestDatabase) {
    let collection = db.collection(create_numbered(100)).await;
    assert_eq!(
        list_warnings(&collection, json!({"selector": {"n": 5}})).await,
        [Warning::FullScan, Warning::HighDocumentsExamined]
    );
}

async fn indexed_query_has_no_warning(db: TestDatabase) {
    let collection = db.collection(create_numbered(100)).await;
    create_index(&collection, "n", Definition::btree(["n"])).await;
    assert_eq!(list_warnings(&collection, json!({"selector": {"n": 5}, "allow_fallback": false})).await, []);
}

async fn full_scan_is_rejected_without_fallback(db: TestDatabase) {
    let collection = db.collection(create_numbered(100)).await;
    let outcome = collection.find(&parse_query(json!({"selector": {"n": 5}, "allow_fallback": false}))).await;
    assert!(matches!(outcome, Err(Error::Invalid { kind: InvalidKind::FallbackForbidden, .. })), "{outcome:?}");
}

async fn unusable_named_index_warns(db: TestDatabase) {
    let collection = db.collection(create_numbered(100)).await;
    create_index(&collection, "n", Definition::btree(["n"])).await;
    create_index(&collection, "tens", Definition::btree(["tens"])).await;
    assert_eq!(
        list_warnings(&collection, json!({"selector": {"n": 5}, "use_index": "tens"})).await,
        [Warning::NamedIndexUnusable { design: "tens".into(), name: None }]
    );
}

async fn create_partial_index(db: &TestDatabase) -> Collection {
    let collection = db.collection(create_numbered(100)).await;
    create_index(&collection, "partial", Definition::btree(["n"]).filter(r#"{"tens":1}"#)).await;
    collection
}

async fn named_partial_index_warns_that_its_filter_applies(db: TestDatabase) {
    let (collection, body) =
        (create_partial_index(&db).await, json!({"selector": {"n": {"$lt": 12}}, "use_index": "partial"}));
    assert_eq!(find_ids(&collection, body.clone()).await, ["00010", "00011"]);
    assert_eq!(
        list_warnings(&collection, body).await,
        [Warning::PartialFilterApplied { index: "partial/partial".into() }]
    );
}

async fn named_partial_index_does_not_warn_if_the_selector_implies_its_filter(db: TestDatabase) {
    let body = json!({"selector": {"n": {"$lt": 12}, "tens": 1}, "use_index": "partial"});
    assert_eq!(list_warnings(&create_partial_index(&db).await, body).await, []);
}

/// No worker runs, so the index stays unreadable.
async fn create_building_index(db: &TestDatabase) -> Collection {
    let collection = db.collection(create_numbered(600)).await;
    collection.indexes().create("n", Definition::btree(["n"])).await.unwrap();
    collection
}

async fn query_that_a_building_index_would_serve_warns(db: TestDatabase) {
    let (collection, body) = (create_building_index(&db).await, json!({"selector": {"n": 5}}));
    assert_eq!(find_ids(&collection, body.clone()).await, ["00005"]);
    let warnings = list_warnings(&collection, body).await;
    assert!(warnings.contains(&Warning::IndexBuilding { index: "n/n".into() }), "{warnings:?}");
}

async fn query_that_a_building_index_would_not_serve_does_not_mention_it(db: TestDatabase) {
    let warnings = list_warnings(&create_building_index(&db).await, json!({"selector": {"tens": 5}})).await;
    assert!(
        warnings.contains(&Warning::FullScan) && !warnings.contains(&Warning::IndexBuilding { index: "n/n".into() }),
        "{warnings:?}"
    );
}
