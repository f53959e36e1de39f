//! A service's own `Documents`: valid layouts work, and violations of the contract are errors that name the document.

use mango_layer::kv::{Bytes, Page, Scan};
use mango_layer::{Change, Definition, Document, Documents, Error, Layer, Result, Scope};
use serde_json::json;

use crate::support::layout::{FlatLayout, create_layer, put_document, write_bypassing_indexes};
use crate::support::waiting::expect_termination;
use crate::support::{TestDatabase, parse_query};

test_on_all_backends!(
    ids_that_are_prefixes_of_each_other_are_scanned_and_indexed,
    query_rejects_ids_out_of_order,
    query_rejects_a_scan_that_ignores_its_range,
    build_fails_on_ids_out_of_order,
    check_reports_ids_out_of_order,
    query_rejects_a_stored_document_that_is_not_an_object,
    build_fails_on_a_stored_document_that_is_not_an_object,
    check_reports_a_stored_document_that_is_not_an_object,
    invalid_stored_document_can_be_replaced,
);

const INVALID_DOCUMENTS: [&str; 4] = [r#"{"n":1,"text":"trunc"#, "[1]", "", r#"{"n":1,"a":{"b":1}"#];

/// Returns each page of [`FlatLayout`] in reverse order.
struct ReversedPages;

/// Returns the first page of [`FlatLayout`], whatever range is requested.
struct IgnoredRange;

trait ScanViolation: Send + Sync + 'static {
    fn scan(scope: Scope<'_>, ids: Scan) -> impl Future<Output = Result<Page<Document>>> + Send;
}

impl ScanViolation for ReversedPages {
    async fn scan(scope: Scope<'_>, ids: Scan) -> Result<Page<Document>> {
        let mut page = FlatLayout.scan(scope, ids).await?;
        page.rows.reverse();
        Ok(page)
    }
}

impl ScanViolation for IgnoredRange {
    async fn scan(scope: Scope<'_>, mut ids: Scan) -> Result<Page<Document>> {
        (ids.range.begin, ids.limit) = (Vec::new(), 10);
        FlatLayout.scan(scope, ids).await
    }
}

struct InvalidLayout<V>(V);

impl<V: ScanViolation> Documents for InvalidLayout<V> {
    async fn get(&self, scope: Scope<'_>, id: &str) -> Result<Option<Bytes>> {
        FlatLayout.get(scope, id).await
    }

    async fn scan(&self, scope: Scope<'_>, ids: Scan) -> Result<Page<Document>> {
        // A caller that loops for ever must still let the test's timeout fire.
        tokio::task::yield_now().await;
        V::scan(scope, ids).await
    }

    fn write(&self, scope: Scope<'_>, id: &str, old: Option<&[u8]>, new: Option<&[u8]>) {
        FlatLayout.write(scope, id, old, new);
    }
}

async fn create_invalid_layer(db: &TestDatabase, violation: impl ScanViolation, document_count: usize) -> Layer {
    let documents: Vec<_> =
        (0..document_count).map(|n| (format!("doc-{n:04}"), Some(json!({"n": n}).to_string()))).collect();
    write_bypassing_indexes(&create_layer(db).await, &documents).await;
    Layer::open(db.database(), &db.prefix, InvalidLayout(violation)).await.unwrap()
}

#[track_caller]
fn assert_invalid_document<T: std::fmt::Debug>(outcome: Result<T>, id_prefix: &str) {
    assert!(
        matches!(&outcome, Err(Error::InvalidStoredDocument { id, .. }) if id.starts_with(id_prefix)),
        "{outcome:?}"
    );
}

async fn assert_build_fails(layer: &Layer, id_prefix: &str) {
    let build = async { layer.indexes("c").create("n", Definition::btree(["n"])).await?.wait().await };
    match expect_termination(build).await {
        Err(Error::BuildFailed { reason, .. }) => assert!(reason.contains(id_prefix), "{reason}"),
        outcome => assert_invalid_document(outcome, id_prefix),
    }
}

async fn ids_that_are_prefixes_of_each_other_are_scanned_and_indexed(db: TestDatabase) {
    let layer = &create_layer(&db).await;
    // The bodies have white space and no `_id`.
    let documents: &Vec<_> = &(1..=700).map(|n| ("a".repeat(n), format!(" {{ \"n\" : [ {n} ] }}\n"))).collect();
    let changes: &Vec<_> = &documents.iter().map(|(id, json)| Change::put(id, json)).collect();
    layer.transact(|tx| async move { layer.bind(&*tx, "c").await?.update_many(changes).await }).await.unwrap();
    layer.indexes("c").create("n", Definition::btree(["n.0"])).await.unwrap().wait().await.unwrap();
    let find_id_lengths = async |body| {
        let found = layer.find("c", &parse_query(body)).await.unwrap().collect().await.unwrap();
        found.documents.iter().map(|document| document.id().len()).collect::<Vec<_>>()
    };
    assert_eq!(
        find_id_lengths(json!({"selector": {"_id": {"$gt": "a", "$lte": "aaa"}}, "sort": [{"_id": "desc"}]})).await,
        [3, 2]
    );
    assert_eq!(find_id_lengths(json!({"selector": {"n.0": {"$gt": 698}}, "allow_fallback": false})).await, [699, 700]);
    let report = layer.indexes("c").check().await.unwrap();
    assert_eq!((report.documents, report.entries, report.differences), (700, 700, 0));
}

async fn query_rejects_ids_out_of_order(db: TestDatabase) {
    let layer = create_invalid_layer(&db, ReversedPages, 1500).await;
    assert_invalid_document(
        expect_termination(layer.count("c", &parse_query(json!({"selector": {"n": {"$gte": 0}}})))).await,
        "doc-",
    );
}

async fn query_rejects_a_scan_that_ignores_its_range(db: TestDatabase) {
    let layer = create_invalid_layer(&db, IgnoredRange, 50).await;
    assert_invalid_document(
        expect_termination(layer.count("c", &parse_query(json!({"selector": {"n": {"$gte": 0}}})))).await,
        "doc-",
    );
}

async fn build_fails_on_ids_out_of_order(db: TestDatabase) {
    // The first build is inline, and the second is online.
    for document_count in [20, 1500] {
        assert_build_fails(&create_invalid_layer(&db.create_sibling(), ReversedPages, document_count).await, "doc-")
            .await;
    }
}

async fn check_reports_ids_out_of_order(db: TestDatabase) {
    let layer = create_invalid_layer(&db, ReversedPages, 20).await;
    match expect_termination(layer.indexes("c").check()).await {
        Ok(report) => {
            assert!(!report.is_clean() && report.problems[0].id.as_ref().unwrap().starts_with("doc-"), "{report:?}")
        }
        outcome => assert_invalid_document(outcome, "doc-"),
    }
}

async fn query_rejects_a_stored_document_that_is_not_an_object(db: TestDatabase) {
    let layer = &create_layer(&db).await;
    layer.indexes("c").create("n", Definition::btree(["n"])).await.unwrap();
    put_document(layer, "bad", r#"{"n":1}"#).await.unwrap();
    for json in INVALID_DOCUMENTS {
        write_bypassing_indexes(layer, &[("bad".into(), Some(json.into()))]).await;
        for selector in [json!({}), json!({"_id": "bad"}), json!({"n": 1})] {
            let outcome =
                async { layer.find("c", &parse_query(json!({"selector": selector}))).await?.collect().await }.await;
            assert_invalid_document(outcome, "bad");
        }
    }
}

async fn build_fails_on_a_stored_document_that_is_not_an_object(db: TestDatabase) {
    let layer = &create_layer(&db).await;
    for valid_count in [0, 600] {
        let documents: Vec<_> = (0..valid_count).map(|n| (n.to_string(), Some("{}".into()))).collect();
        write_bypassing_indexes(layer, &documents).await;
        for json in INVALID_DOCUMENTS {
            write_bypassing_indexes(layer, &[("bad".into(), Some(json.into()))]).await;
            assert_build_fails(layer, "bad").await;
        }
    }
}

async fn check_reports_a_stored_document_that_is_not_an_object(db: TestDatabase) {
    let layer = &create_layer(&db).await;
    layer.indexes("c").create("other", Definition::btree(["other"])).await.unwrap();
    for json in INVALID_DOCUMENTS {
        write_bypassing_indexes(layer, &[("bad".into(), Some(json.into()))]).await;
        let report = layer.indexes("c").check().await.unwrap();
        assert!(!report.is_clean() && report.problems[0].id.as_deref() == Some("bad"), "{json}: {report:?}");
    }
}

async fn invalid_stored_document_can_be_replaced(db: TestDatabase) {
    let layer = &create_layer(&db).await;
    layer.indexes("c").create("n", Definition::btree(["n"])).await.unwrap();
    for json in INVALID_DOCUMENTS {
        write_bypassing_indexes(layer, &[("bad".into(), Some(json.into()))]).await;
        put_document(layer, "bad", "{}").await.unwrap();
        assert_eq!(layer.indexes("c").check().await.unwrap().problems, []);
    }
}
