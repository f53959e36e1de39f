//! Design documents, which represent indexes.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::fixture::{NO_BODY, get_column, get_revision, run_concurrently, start_server};
use crate::support::program::Client;
use crate::support::{TestDatabase, create_numbered};

test_on_all_backends!(
    copy_creates_the_indexes_and_delete_drops_them,
    losing_concurrent_write_changes_nothing,
    invalid_index_leaves_the_others_unchanged,
    revision_does_not_repeat_after_delete,
    revision_does_not_repeat_after_an_edit_is_undone,
    revision_is_unchanged_by_the_build,
    write_fails_if_a_unique_index_has_duplicates,
    edited_filter_takes_effect,
    plain_document_and_indexes_replace_each_other,
);

const PATH: &str = "/db/_design/d";

/// Returns a design document with one index for each of `fields`, named after it.
fn make_design(revision: Option<&str>, fields: &[&str]) -> Value {
    let views = fields.iter().map(|&field| (field, json!({"map": {"fields": {field: "asc"}}})));
    json!({"_rev": revision, "language": "query", "views": views.collect::<Value>()})
}

fn list_index_names(http: &Client) -> Value {
    get_column(&http.get("/db/_index?skip=1")["indexes"], "name")
}

async fn copy_creates_the_indexes_and_delete_drops_them(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(10));
    let index = json!({"fields": [{"tens": "desc"}], "partial_filter_selector": {"n": {"$gt": 5}}, "include": ["n"]});
    http.ok("POST", "/db/_index", json!({"index": index, "ddoc": "d", "name": "tens"}));
    let design = http.get(PATH);
    http.with("destination", "_design/copy").ok("COPY", PATH, NO_BODY);
    assert_eq!(http.get("/db/_design/copy")["views"], design["views"]);
    assert_eq!(http.send("DELETE", &format!("{PATH}?rev=1-a"), NO_BODY).status, 409);
    http.ok("DELETE", &format!("{PATH}?rev={}", design["_rev"].as_str().unwrap()), NO_BODY);
    assert_eq!(get_column(&http.get("/db/_index?skip=1")["indexes"], "ddoc"), json!(["_design/copy"]));
}

async fn losing_concurrent_write_changes_nothing(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let mut revision = get_revision(http.ok("PUT", PATH, make_design(None, &["initial"])));
    for round in 0..10 {
        let fields = [0, 1, 2].map(|writer| format!("f{round}_{writer}"));
        let responses =
            run_concurrently(3, |writer| http.send("PUT", PATH, make_design(Some(&revision), &[&fields[writer]])));
        let mut statuses: Vec<u16> = responses.iter().map(|response| response.status).collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [201, 409, 409]);
        let winner = responses.iter().position(|response| response.status == 201).unwrap();
        assert_eq!(list_index_names(&http), json!([fields[winner]]));
        revision = get_revision(responses[winner].json.clone());
    }
}

async fn invalid_index_leaves_the_others_unchanged(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let revision = get_revision(http.ok("PUT", PATH, make_design(None, &["a"])));
    let name_over_limit = "x".repeat(251);
    assert_eq!(http.send("PUT", PATH, make_design(Some(&revision), &["b", &name_over_limit])).status, 400);
    assert_eq!((list_index_names(&http), &http.get(PATH)["_rev"]), (json!(["a"]), &json!(revision)));
}

async fn revision_does_not_repeat_after_delete(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let first = get_revision(http.ok("PUT", PATH, make_design(None, &["a"])));
    http.ok("DELETE", &format!("{PATH}?rev={first}"), NO_BODY);
    http.ok("PUT", PATH, make_design(None, &["a"]));
    assert_eq!(http.send("DELETE", &format!("{PATH}?rev={first}"), NO_BODY).error(), (409, "conflict"));
}

async fn revision_does_not_repeat_after_an_edit_is_undone(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let mut revisions = HashSet::new();
    for statement in [
        r#"CREATE INDEX "d/a" ON db (a)"#,
        r#"CREATE OR REPLACE INDEX "d/a" ON db (b)"#,
        r#"CREATE OR REPLACE INDEX "d/a" ON db (a)"#,
        r#"CREATE INDEX "d/b" ON db (b)"#,
        r#"DROP INDEX "d/b" ON db"#,
    ] {
        http.ok("POST", "/db/_sql", json!({"sql": statement}));
        assert!(revisions.insert(http.get(PATH)["_rev"].to_string()), "{statement}");
    }
}

async fn revision_is_unchanged_by_the_build(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(1000));
    let revision = get_revision(http.ok("PUT", &format!("{PATH}?wait=false"), make_design(None, &["n"])));
    http.ok("POST", "/db/_find", json!({"selector": {"n": 5}, "use_index": "d"}));
    assert_eq!(http.get(PATH)["_rev"], revision);
}

async fn write_fails_if_a_unique_index_has_duplicates(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(2));
    let mut design = make_design(None, &["tens"]);
    design["views"]["tens"]["options"] = json!({"def": {"fields": ["tens"], "unique": true}});
    let response = http.send("PUT", PATH, design);
    assert!(response.error() == (409, "build_failed") && response.text.contains("00001"), "{response:?}");
}

async fn edited_filter_takes_effect(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let index = json!({"fields": ["n"], "partial_filter_selector": {"open": true}});
    http.ok("POST", "/db/_index", json!({"index": index, "ddoc": "d", "name": "n"}));
    let mut design = http.get(PATH);
    design["views"]["n"]["map"]["partial_filter_selector"] = json!({"open": false});
    http.ok("PUT", PATH, design);
    assert_eq!(http.get("/db/_index")["indexes"][1]["def"]["partial_filter_selector"], json!({"open": false}));
}

async fn plain_document_and_indexes_replace_each_other(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let plain = get_revision(http.ok("PUT", PATH, json!({"note": 1})));
    assert_eq!(http.send("PUT", PATH, make_design(None, &["a"])).status, 409);
    let indexed = get_revision(http.ok("PUT", PATH, make_design(Some(&plain), &["a"])));
    assert_eq!((list_index_names(&http), &http.get(PATH)["note"]), (json!(["a"]), &Value::Null));
    http.ok("PUT", PATH, json!({"_rev": indexed, "note": 2}));
    assert_eq!((list_index_names(&http), &http.get(PATH)["note"]), (json!([]), &json!(2)));
}
