//! An option is honoured or rejected by name, unless ignoring it cannot change the result.

use mango_layer::couch::{parse_design, parse_index};
use serde_json::{Value, json};

use super::fixture::{NO_BODY, start_server};
use crate::support::TestDatabase;

test_on_all_backends!(
    unsupported_features_get_501_by_name,
    unknown_or_conflicting_options_get_400_by_name,
    options_without_effect_are_accepted,
    revs_info_lists_the_current_revision,
);

/// Sends each request and expects `status`, the given name in the reason, and no stored document.
fn assert_rejected(db: &TestDatabase, status: u16, requests: &[(&str, &str, Value, &str)]) {
    let (_server, http) = start_server(db, [json!({"_id": "stored"})]);
    let find_mismatch = |(method, path, body, name): &(&str, &str, Value, &str)| {
        let response = http.send(method, path, body.clone());
        let is_named = response.json["reason"].as_str().is_some_and(|reason| reason.contains(name));
        (response.status != status || !is_named).then(|| format!("{method} {path} {body}: {}", response.text))
    };
    assert_eq!(requests.iter().filter_map(find_mismatch).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(http.get("/db")["doc_count"], 1);
}

async fn unsupported_features_get_501_by_name(db: TestDatabase) {
    let requests = [
        ("POST", "/_replicate", json!({}), "replication"),
        ("POST", "/db/_revs_diff", json!({}), "replication"),
        ("POST", "/db/_bulk_docs", json!({"docs": [{}], "new_edits": false}), "new_edits"),
        ("POST", "/db/_bulk_docs?new_edits=false", json!({"docs": [{}]}), "new_edits"),
        ("POST", "/db/_bulk_docs", json!({"docs": [{}], "atomic": true}), "atomic"),
        ("POST", "/db/_bulk_docs", json!({"docs": [{}], "all_or_nothing": true}), "all_or_nothing"),
        ("PUT", "/db/a?new_edits=false", json!({}), "new_edits"),
        ("GET", "/db/stored?open_revs=all", NO_BODY, "open_revs"),
        ("GET", "/db/stored?local_seq=true", NO_BODY, "local_seq"),
        ("GET", "/db/_all_docs?update_seq=true", NO_BODY, "update_seq"),
        ("POST", "/db/_all_docs", json!({"group": true}), "group"),
        ("GET", "/db/_changes", NO_BODY, "_changes"),
        ("GET", "/db/_design_docs", NO_BODY, "_design_docs"),
        ("PUT", "/db/_design/d", json!({"views": {"v": {"map": "function(doc){}"}}}), "views"),
        ("PUT", "/db/_design/d", json!({"validate_doc_update": "function(){}"}), "validate_doc_update"),
        ("PUT", "/db/_design/d", json!({"nouveau": {"n": {"index": "function(doc){}"}}}), "nouveau"),
        ("GET", "/db/_design/d/_view/v", NO_BODY, "view"),
        ("GET", "/db/_design/d/_show/s", NO_BODY, "_show"),
        ("PUT", "/db/a", json!({"_attachments": {"f": {"data": ""}}}), "attachment"),
        ("PUT", "/db/a/file.txt", json!({}), "attachment"),
        ("PUT", "/other?partitioned=true", NO_BODY, "partition"),
        ("POST", "/db/_partition/p/_find", json!({}), "partition"),
    ];
    assert_rejected(&db, 501, &requests);
}

async fn unknown_or_conflicting_options_get_400_by_name(db: TestDatabase) {
    let requests = [
        ("GET", "/db/_all_docs?limt=1", NO_BODY, "limt"),
        ("POST", "/db/_all_docs", json!({"limt": 1}), "limt"),
        ("POST", "/db/_all_docs", json!({"keys": ["a"], "startkey": "b"}), "startkey"),
        ("POST", "/db/_all_docs", json!({"key": "a", "end_key": "b"}), "end_key"),
        ("POST", "/db/_all_docs", json!({"keys": "a"}), "keys"),
        ("GET", "/_all_dbs?keys=%5B%5D", NO_BODY, "keys"),
        ("POST", "/db/_find?limit=1", json!({"selector": {}}), "limit"),
        ("POST", "/db/_count", json!({"selector": {}, "skip": 1}), "skip"),
        ("POST", "/db/_bulk_docs", json!({"docs": [{}], "ordered": true}), "ordered"),
        ("POST", "/db/_bulk_get", json!({"docs": [{"id": "stored", "fields": []}]}), "fields"),
        ("POST", "/db/_bulk_get", json!({"docs": [{"id": "stored", "rev": 1}]}), "rev"),
        ("POST", "/db/_check", json!({"repair": "yes"}), "repair"),
        ("POST", "/db/_check", json!({"index": "a"}), "index"),
        ("POST", "/db/_sql", json!({"sql": "SHOW INDEX FROM db", "wait": false}), "wait"),
        ("POST", "/db/_index/_bulk_delete", json!({"docids": [], "dry_run": true}), "dry_run"),
        ("POST", "/_session?next=/db", json!({"name": "admin", "password": "secret"}), "next"),
        ("POST", "/_session", json!({"name": "admin", "password": "secret", "token": "1"}), "token"),
    ];
    assert_rejected(&db, 400, &requests);
}

async fn options_without_effect_are_accepted(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    http.ok("PUT", "/db/a?w=2&batch=ok&new_edits=true", json!({}));
    http.ok("POST", "/db/_bulk_docs?w=3&partitioned=false", json!({"docs": [], "new_edits": true, "atomic": false}));
    let options = "r=1&conflicts=true&deleted_conflicts=true&attachments=true&local_seq=false&_nonce=1";
    assert_eq!(http.get(&format!("/db/a?{options}")), http.get("/db/a"));
    let options = "conflicts=true&stale=ok&update=lazy&sorted=false&update_seq=False";
    assert_eq!(http.get(&format!("/db/_all_docs?{options}")), http.get("/db/_all_docs"));
    http.get("/_up?probe=liveness");
}

async fn revs_info_lists_the_current_revision(db: TestDatabase) {
    let (_server, http) = start_server(&db, [json!({"_id": "a"})]);
    let expected = json!([{"rev": http.get("/db/a")["_rev"], "status": "available"}]);
    assert_eq!(http.get("/db/a?revs_info=true")["_revs_info"], expected);
    assert_eq!(http.get("/db/a?meta=true")["_revs_info"], expected);
    let results = http.ok("POST", "/db/_bulk_get?revs_info=true", json!({"docs": [{"id": "a"}]}));
    assert_eq!(results["results"][0]["docs"][0]["ok"]["_revs_info"], expected);
}

#[test]
fn method_override_header_is_rejected_by_name() {
    let db = TestDatabase::embedded();
    let (_server, http) = start_server(&db, []);
    let response = http.with("x-http-method-override", "DELETE").send("POST", "/db", json!({}));
    assert!(response.status == 501 && response.text.contains("X-HTTP-Method-Override"), "{response:?}");
}

/// Expects `parse` to reject each input with the given name in its message.
fn assert_parse_errors<T>(parse: fn(String) -> mango_layer::Result<T>, cases: &[(Value, &str)]) {
    let is_named = |(json, name): &&(Value, &str)| parse(json.to_string()).is_err_and(|e| e.to_string().contains(name));
    assert_eq!(cases.iter().filter(|case| !is_named(case)).collect::<Vec<_>>(), [&(NO_BODY, ""); 0]);
}

#[test]
fn design_document_members_that_would_be_lost_are_rejected_by_name() {
    let view = json!({"map": {"fields": {"a": "asc"}}});
    let with = |name: &str, value| json!({"_id": "_design/d", "language": "query", "views": {"v": view}, name: value});
    let cases = [
        (with("nouveau", json!({"n": {"index": {"fields": []}}})), "nouveau"),
        (with("validate_doc_update", json!({"newDoc": {"type": "city"}})), "validate_doc_update"),
        (with("filters", json!({"f": {"a": 1}})), "filters"),
        (with("description", json!("cities by a")), "description"),
        (with("options", json!({"partitioned": true})), "partitioned"),
        (with("views", json!(["v"])), "views"),
        (with("views", json!({"v": {"map": {"fields": {"a": "down"}}}})), "down"),
        (with("views", json!({"v": {"map": {"fields": {"a": "asc"}, "unique": true}}})), "unique"),
        (with("views", json!({"v": {"map": {"fields": {"a": "asc"}}, "options": {"collation": "raw"}}})), "collation"),
        (with("indexes", json!({"v": {"index": {}}})), "\"v\""),
        (with("indexes", json!({"t": {"index": {}, "analyzer": "german"}})), "analyzer"),
        (json!({"_id": "_design/d", "language": "query", "validate_doc_update": {"a": 1}}), "validate_doc_update"),
    ];
    assert_parse_errors(parse_design, &cases);
}

#[test]
fn design_document_in_couchdb_form_is_accepted() {
    let index = json!({
        "default_analyzer": "keyword", "default_field": {"analyzer": "german"}, "selector": {},
        "partial_filter_selector": {}, "fields": "all_fields", "index_array_lengths": true,
    });
    let design = json!({
        "_id": "_design/d", "_rev": "1-a", "language": "query", "options": {"partitioned": false}, "autoupdate": true,
        "views": {"v": {
            "map": {"fields": {"a": "asc"}, "partial_filter_selector": {}},
            "reduce": "_count", "options": {"def": {"fields": ["a"]}, "w": 2},
        }},
        "indexes": {"t": {
            "index": index, "analyzer": {"name": "perfield", "default": "keyword", "fields": {"$default": "german"}},
        }},
    });
    let indexes = parse_design(design.to_string()).unwrap().unwrap();
    assert_eq!(indexes[0].1, mango_layer::Definition::btree(["a"]));
    assert_eq!(indexes[1].1.properties["analyzer"], "german");
}

#[test]
fn index_options_that_would_be_ignored_are_rejected_by_name() {
    let text = |index: Value| json!({"type": "text", "index": index});
    let cases = [
        (text(json!({"default_analyzer": "english"})), "default_analyzer"),
        (text(json!({"default_field": {"analyzer": {"name": "english", "stopwords": ["a"]}}})), "stopwords"),
        (text(json!({"default_field": {"enable": false}})), "enable"),
        (text(json!({"default_field": {"enabled": "no"}})), "enabled"),
        (text(json!({"analyzer": "english", "default_field": {"analyzer": "german"}})), "analyzer"),
        (text(json!({"fields": [{"name": "a", "type": "string", "boost": 2}]})), "boost"),
        (text(json!({"selector": {"a": 1}, "partial_filter_selector": {"b": 1}})), "selector"),
        (text(json!({"type": "bitmap", "fields": ["a"]})), "type"),
        (json!({"index": {"fields": ["a"]}, "partitioned": "yes"}), "partitioned"),
    ];
    assert_parse_errors(parse_index, &cases);
}
