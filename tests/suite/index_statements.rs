//! The SQL statements that create, show, change and drop indexes.

use mango_layer::{Collection, Result, sql};
use serde_json::{Value, json};

use crate::support::{TestDatabase, assert_clean, create_numbered, overwrite_document};

test_on_all_backends!(
    show_index_reports_the_definition_and_the_progress,
    create_if_not_exists_keeps_an_existing_index,
    setting_a_comment_does_not_rebuild,
    history_lists_each_change_of_version,
    rollback_restores_the_definition_of_the_same_index,
    create_accepts_every_index_type,
    show_index_filters_by_type,
    drop_removes_every_key,
    drop_if_exists_reports_an_absent_index,
    invalid_statement_is_rejected_and_changes_nothing,
);

const CREATE_DEFERRED: &str =
    "CREATE INDEX by_size ON c (tens, n DESC) USING BTREE INCLUDE (a.b) PROPERTIES ('maintenance' = 'deferred')";
const CREATE_EVERY_TYPE: &str = r#"
    CREATE INDEX by_size ON c (n); CREATE INDEX words ON c (*) USING INVERTED;
    CREATE INDEX few ON c USING BITMAP (tens) FILTER '{"n":{"$lt":9}}'; CREATE INDEX skus ON c (items[].sku);
    CREATE INDEX near ON c (v) USING IVF_PQ WITH (dimension = 8, metric = cosine); REINDEX ON c COLLATOR icu4x"#;
const CHANGE_VERSIONS: &str = "
    ALTER INDEX By_Size ON c SET maintenance = 'immediate'; ALTER INDEX by_size ON c SET comment = 'changed';
    CREATE OR REPLACE UNIQUE INDEX by_size ON c USING btree (n); ALTER INDEX by_size ON c ROLLBACK TO VERSION 1; REINDEX by_size ON c";

/// Returns the rows of the last statement.
async fn try_run_sql(collection: &Collection, statements: &str) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for statement in sql::parse(statements)? {
        rows = statement.run(&collection.indexes()).await?;
    }
    Ok(rows)
}

async fn run_sql(collection: &Collection, statements: &str) -> Vec<Value> {
    try_run_sql(collection, statements).await.unwrap()
}

/// Runs `statements` on a collection that is too large for an inline build.
async fn create_indexes(db: &TestDatabase, statements: &str) -> Collection {
    let collection = db.collection(create_numbered(700)).await;
    run_sql(&collection, statements).await;
    collection
}

fn get_column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

async fn show_index_reports_the_definition_and_the_progress(db: TestDatabase) {
    let collection = &create_indexes(&db, CREATE_DEFERRED).await;
    overwrite_document(collection, json!({"_id": "new", "tens": 0})).await.unwrap();
    let row = run_sql(collection, "show index from c").await.remove(0);
    let values =
        ["name", "fields", "type", "version", "state", "indexed", "not_indexed", "include"].map(|name| &row[name]);
    assert_eq!(json!(values), json!(["by_size", ["tens", "n:desc"], "btree", 1, "active", 700, 1, ["a.b"]]));
    assert!(row["size"].as_u64().unwrap() > 20_000, "{row}");
    assert!(row["snapshot"]["entries"] == 700 && row["snapshot"]["commit_version"].as_u64() > Some(0), "{row}");
}

async fn create_if_not_exists_keeps_an_existing_index(db: TestDatabase) {
    let collection = &create_indexes(&db, CREATE_DEFERRED).await;
    assert_eq!(run_sql(collection, "CREATE INDEX IF NOT EXISTS BY_SIZE ON c (other)").await[0]["result"], "exists");
    assert_eq!(get_column(&run_sql(collection, "SHOW INDEX FROM c").await, "fields"), json!([["tens", "n:desc"]]));
}

async fn setting_a_comment_does_not_rebuild(db: TestDatabase) {
    let collection = &create_indexes(&db, "CREATE INDEX by_size ON c (n)").await;
    let entries = db.read_subspace(4).await;
    run_sql(collection, "ALTER INDEX by_size ON c SET comment = 'needs no build'").await;
    assert_eq!(db.read_subspace(4).await, entries);
}

async fn history_lists_each_change_of_version(db: TestDatabase) {
    let collection = &create_indexes(&db, CREATE_DEFERRED).await;
    run_sql(collection, CHANGE_VERSIONS).await;
    let history = run_sql(collection, "SHOW INDEX HISTORY by_size ON c").await;
    assert_eq!(get_column(&history, "version"), json!([1, 2, 3, 4, 1]));
    assert_eq!(get_column(&history, "rollback"), json!([false, false, false, false, true]));
}

async fn rollback_restores_the_definition_of_the_same_index(db: TestDatabase) {
    let collection = &create_indexes(&db, CREATE_DEFERRED).await;
    let before = run_sql(collection, "SHOW INDEX FROM c").await.remove(0);
    run_sql(collection, CHANGE_VERSIONS).await;
    let after = run_sql(collection, "SHOW INDEX FROM c").await.remove(0);
    assert!(
        after["uuid"] == before["uuid"] && after["fields"] == before["fields"] && after["snapshot"]["id"] == 5,
        "{after}"
    );
    assert_clean(collection).await;
}

async fn create_accepts_every_index_type(db: TestDatabase) {
    let collection = &create_indexes(&db, CREATE_EVERY_TYPE).await;
    let rows = run_sql(collection, "SHOW INDEX FROM c").await;
    assert_eq!(get_column(&rows, "type"), json!(["btree", "bitmap", "vector", "btree", "text"]));
    assert_clean(collection).await;
}

async fn show_index_filters_by_type(db: TestDatabase) {
    let rows = run_sql(&create_indexes(&db, CREATE_EVERY_TYPE).await, "SHOW INDEX FROM c USING TERM").await;
    assert_eq!(get_column(&rows, "name"), json!(["words"]));
}

async fn drop_removes_every_key(db: TestDatabase) {
    let collection = &create_indexes(&db, CREATE_EVERY_TYPE).await;
    for name in ["by_size", "words", "few", "near", "skus"] {
        run_sql(collection, &format!("DROP INDEX {name} ON c")).await;
    }
    for subspace in [1, 3, 4] {
        assert_eq!(db.read_subspace(subspace).await, []);
    }
}

async fn drop_if_exists_reports_an_absent_index(db: TestDatabase) {
    assert_eq!(run_sql(&db.collection([]).await, "DROP INDEX IF EXISTS by_size ON c").await[0]["result"], "absent");
}

async fn invalid_statement_is_rejected_and_changes_nothing(db: TestDatabase) {
    let collection = &db.collection(create_numbered(5)).await;
    run_sql(collection, "CREATE INDEX i ON c (n)").await;
    let before = collection.indexes().list().await.unwrap();
    for (statement, expected) in [
        ("CREATE INDEX i ON c (tens)", "already exists with another definition"),
        ("CREATE OR REPLACE INDEX i ON c (n) USING BITMAP", "cannot change"),
        ("CREATE OR REPLACE INDEX IF NOT EXISTS i ON c (n)", "exclude each other"),
        ("CREATE UNIQUE INDEX j ON c (n) PROPERTIES (maintenance = deferred)", "cannot be unique"),
        ("CREATE UNIQUE INDEX j ON c (n) USING BITMAP", "cannot be unique"),
        ("CREATE INDEX j ON c (v) USING IVF_HNSW_SQ", "IVF_HNSW_SQ is not supported"),
        ("CREATE INDEX j ON c (v) USING IVF_FLAT", "`dimension`"),
        ("CREATE INDEX j ON c (v) USING IVF_FLAT WITH (dimension = 2, metric = manhattan)", "l2, cosine or dot"),
        ("CREATE INDEX j ON c (n) USING RTREE", "unknown index type"),
        ("CREATE INDEX j ON c (a[], b[])", "only one array"),
        ("CREATE INDEX j ON c (n) FILTER '{\"$text\":\"x\"}'", "cannot use $text"),
        ("DROP INDEX i ON c;\nCREATE INDEX j c (n)", "Expected: ON, found: c at Line: 2, Column: 16"),
        ("CREATE INDEX j ON c (n", "at Line: 1, Column: 23"),
        ("SELECT 1", "Expected: CREATE, ALTER"),
        ("ALTER INDEX i ON c SET colour = 'red'", "no property \"colour\""),
        ("ALTER INDEX i ON c SET maintenance = 'never'", "immediate or deferred"),
        ("ALTER INDEX i ON c ROLLBACK TO VERSION 7", "no version 7"),
        ("ALTER INDEX i ON c CANCEL", "not building"),
        ("REINDEX j ON c", "no index \"j\""),
        ("DROP INDEX j ON c", "no index \"j\""),
        ("SHOW INDEX HISTORY j ON c", "no index \"j\""),
    ] {
        let message = try_run_sql(collection, statement).await.expect_err(statement).to_string();
        assert!(message.contains(expected), "{statement}: {message}");
    }
    assert_eq!(collection.indexes().list().await.unwrap(), before);
}
