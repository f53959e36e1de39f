//! `_index`, `_catalog`, `_sql` and `_check`.

use serde_json::{Value, json};

use super::fixture::{NO_BODY, get_column, start_server, wait_until};
use crate::support::program::Client;
use crate::support::{TestDatabase, create_numbered};

test_on_all_backends!(
    create_returns_when_the_index_is_readable,
    create_fails_if_a_unique_index_has_duplicates,
    create_without_waiting_reports_a_failed_build_in_the_listing,
    create_reports_a_build_that_outlasts_the_timeout,
    build_progress_is_listed,
    names_that_differ_in_case_are_different_indexes,
    delete_matches_the_name_exactly,
    bulk_delete_reports_each_design_document,
    sql_for_another_database_is_rejected,
);

fn get_build_status(http: &Client) -> Value {
    http.get("/db/_index")["indexes"][1]["build_status"].clone()
}

async fn create_returns_when_the_index_is_readable(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(3000));
    let body = json!({"index": {"fields": ["n"]}, "ddoc": "main", "name": "n"});
    assert_eq!(
        http.ok("POST", "/db/_index", body.clone()),
        json!({"result": "created", "id": "_design/main", "name": "n"})
    );
    assert_eq!(get_build_status(&http), "active");
    let query = json!({"selector": {"n": {"$gt": 2990}}, "allow_fallback": false, "limit": 1});
    assert_eq!(http.ok("POST", "/db/_find", query)["docs"][0]["n"], 2991);
    assert_eq!(http.ok("POST", "/db/_index", body)["result"], "exists");
    assert_eq!(http.ok("POST", "/db/_check", json!({}))["ok"], true);
}

async fn create_fails_if_a_unique_index_has_duplicates(db: TestDatabase) {
    let (_server, http) = start_server(&db, ["first", "second"].map(|id| json!({"_id": id, "email": "a@example.com"})));
    let response =
        http.send("POST", "/db/_index", json!({"index": {"fields": ["email"], "unique": true}, "name": "e"}));
    assert_eq!(response.error(), (409, "build_failed"));
    assert!(["first", "second"].iter().all(|part| response.text.contains(part)), "{response:?}");
    assert_eq!(
        http.ok("POST", "/db/_index", json!({"index": {"fields": ["email"]}, "name": "e"}))["result"],
        "created"
    );
}

async fn create_without_waiting_reports_a_failed_build_in_the_listing(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(1000));
    let response = http.ok("POST", "/db/_index?wait=false", json!({"index": {"fields": ["tens"], "unique": true}}));
    assert_eq!(response["result"], "created");
    wait_until(|| get_build_status(&http) == "failed");
    assert!(http.get("/db/_index")["indexes"][1]["build_error"].as_str().unwrap().contains("00001"));
}

async fn create_reports_a_build_that_outlasts_the_timeout(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(3000));
    http.ok("POST", "/db/_sql?wait=false", json!({"sql": "CREATE INDEX a ON db (n); ALTER INDEX a ON db RATE 10"}));
    let response = http.ok("POST", "/db/_index?timeout=50", json!({"index": {"fields": ["n"]}, "name": "a"}));
    assert_eq!((&response["result"], &response["build_status"]), (&json!("exists"), &json!("building")));
    let warning = http.ok("POST", "/db/_find", json!({"selector": {"n": 5}}))["warning"].clone();
    assert!(warning.as_str().unwrap().contains("building"), "{warning}");
}

async fn build_progress_is_listed(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(3000));
    let run_sql = |text: &str| http.ok("POST", "/db/_sql?wait=false", json!({"sql": text}));
    run_sql("CREATE INDEX a ON db (n); ALTER INDEX a ON db RATE 10");
    assert_eq!(get_build_status(&http), "building");
    assert_eq!(http.get("/_active_tasks")[0]["total_changes"], 3000);
    run_sql("ALTER INDEX a ON db RATE 0");
    assert_eq!(http.ok("POST", "/db/_find", json!({"selector": {"n": 5}, "use_index": "a"}))["warning"], Value::Null);
    assert_eq!(http.get("/db/_catalog/a")["snapshots"][0]["entries"], 3000);
    assert!(http.get("/db/_design/a/_info")["view_index"]["sizes"]["active"].as_u64() > Some(50_000));
}

async fn names_that_differ_in_case_are_different_indexes(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    for name in ["byA", "bya"] {
        http.ok("POST", "/db/_index", json!({"index": {"fields": [name]}, "ddoc": "x", "name": name}));
    }
    http.ok("DELETE", "/db/_index/x/json/bya", NO_BODY);
    assert_eq!(get_column(&http.get("/db/_index")["indexes"], "name"), json!(["_all_docs", "byA"]));
}

async fn delete_matches_the_name_exactly(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    http.ok("POST", "/db/_index", json!({"index": {"fields": ["a"]}, "ddoc": "x", "name": "byA"}));
    for path in ["/db/_index/x/json/bya", "/db/_index/X/json/byA", "/db/_index/x/text/byA"] {
        assert_eq!(http.send("DELETE", path, NO_BODY).error(), (404, "not_found"), "{path}");
    }
    http.ok("DELETE", "/db/_index/_design/x/json/byA?w=3", NO_BODY);
    assert_eq!(http.get("/db/_index")["total_rows"], 1);
}

async fn bulk_delete_reports_each_design_document(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    for (design, name) in [("a", "first"), ("a", "second"), ("c", "third")] {
        http.ok("POST", "/db/_index", json!({"index": {"fields": [name]}, "ddoc": design, "name": name}));
    }
    let response = http.ok("POST", "/db/_index/_bulk_delete", json!({"docids": ["_design/a", "b"], "w": 3}));
    assert_eq!(response["success"], json!([{"id": "_design/a", "ok": true}]));
    assert_eq!(response["fail"], json!([{"id": "_design/b", "error": "not_found"}]));
    assert_eq!(get_column(&http.get("/db/_index")["indexes"], "name"), json!(["_all_docs", "third"]));
}

async fn sql_for_another_database_is_rejected(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let response = http.send("POST", "/db/_sql", json!({"sql": "SHOW INDEX FROM other"}));
    assert!(response.status == 400 && response.text.contains("send it to that database"), "{response:?}");
}
