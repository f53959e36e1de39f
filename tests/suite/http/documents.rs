//! Databases, single documents and bulk requests.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use mango_layer::{StorageError, Store};
use serde_json::{Value, json};

use super::fixture::{NO_BODY, get_column, get_revision, run_concurrently, serve_in_process, start_server};
use crate::support::faults::{Faulty, Verdict};
use crate::support::{TestDatabase, create_numbered};

test_on_all_backends!(
    databases_are_created_listed_and_deleted,
    get_returns_the_revision_as_an_entity_tag,
    writes_require_the_current_revision,
    copy_requires_the_revision_of_an_existing_destination,
    reserved_ids_and_members_are_rejected,
    stored_underscore_member_can_be_written_back,
    plus_in_a_path_is_a_space,
    wrong_method_gets_405_with_allow,
    bulk_docs_reports_each_document,
    bulk_get_reports_each_document,
    all_docs_accepts_every_spelling_of_its_bounds,
    all_docs_with_keys_reports_each_key,
    all_docs_skips_across_pages,
    unique_violation_is_forbidden_and_names_the_values,
    maybe_committed_write_does_not_invite_a_retry,
    one_of_two_concurrent_writes_from_a_revision_succeeds,
);

async fn databases_are_created_listed_and_deleted(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(2));
    assert_eq!(http.send("PUT", "/db", NO_BODY).error(), (412, "file_exists"));
    assert_eq!(http.send("PUT", "/Db", NO_BODY).error(), (400, "illegal_database_name"));
    assert_eq!(http.send("PUT", "/_db", NO_BODY).error(), (400, "illegal_database_name"));
    assert_eq!(http.send("HEAD", "/none", NO_BODY).status, 404);
    assert_eq!((&http.get("/db")["doc_count"], http.get("/_all_dbs")), (&json!(2), json!(["db"])));
    assert_eq!(http.send("DELETE", "/db?rev=1-a", NO_BODY).status, 400);
    http.ok("DELETE", "/db/", NO_BODY);
    assert_eq!(http.send("GET", "/db/00000", NO_BODY).json["reason"], "Database does not exist.");
}

async fn get_returns_the_revision_as_an_entity_tag(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let path = "/db/a%2Fb%20%C3%A9%2B";
    let revision = get_revision(http.ok("PUT", path, json!({"n": 1})));
    let (response, tag) = (http.send("GET", path, NO_BODY), format!("\"{revision}\""));
    assert_eq!(response.json, json!({"_id": "a/b é+", "_rev": revision, "n": 1}));
    assert_eq!(response.headers["etag"], tag);
    assert_eq!(http.send("HEAD", path, NO_BODY).headers["etag"], tag);
    assert_eq!(http.with("if-none-match", tag).send("GET", path, NO_BODY).status, 304);
}

async fn writes_require_the_current_revision(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let first = get_revision(http.ok("PUT", "/db/a", json!({"n": 1})));
    assert_eq!(http.send("PUT", "/db/a", json!({})).error(), (409, "conflict"));
    let second = get_revision(http.ok("PUT", &format!("/db/a?rev={first}"), json!({})));
    let third = get_revision(http.with("if-match", &second).ok("PUT", "/db/a", json!({})));
    assert_eq!(http.send("PUT", &format!("/db/a?rev={first}"), json!({"_rev": third})).error(), (400, "bad_request"));
    assert_eq!(http.send("GET", &format!("/db/a?rev={first}"), NO_BODY).error(), (404, "not_found"));
    let fourth = get_revision(http.ok("PUT", "/db/a", json!({"_rev": third, "n": 4})));
    assert_eq!(http.send("DELETE", "/db/a", NO_BODY).status, 409);
    assert_eq!(http.send("DELETE", &format!("/db/a?rev={fourth}"), NO_BODY).status, 200);
    assert_eq!(http.send("GET", "/db/a", NO_BODY).status, 404);
    assert!(http.send("GET", "/_metrics", NO_BODY).text.contains(r#"mango_requests_total{status="409"} 2"#));
}

async fn copy_requires_the_revision_of_an_existing_destination(db: TestDatabase) {
    let (_server, http) = start_server(&db, [json!({"_id": "a", "n": 4})]);
    let revision = get_revision(http.with("destination", "copy").ok("COPY", "/db/a", NO_BODY));
    assert_eq!(http.with("destination", "copy").send("COPY", "/db/a", NO_BODY).status, 409);
    http.with("destination", format!("copy?rev={revision}")).ok("COPY", "/db/a", NO_BODY);
    assert_eq!(http.get("/db/copy")["n"], 4);
}

async fn reserved_ids_and_members_are_rejected(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    assert_eq!(http.ok("POST", "/db", json!({}))["id"].as_str().unwrap().len(), 32);
    assert_eq!(http.ok("PUT", "/db/_local/checkpoint", json!({"seq": 1}))["rev"], "0-1");
    assert_eq!(http.get("/db/_local%2Fcheckpoint")["seq"], 1);
    assert_eq!(http.send("PUT", "/db/x", json!({"_secret": 1})).error(), (400, "doc_validation"));
    assert_eq!(http.send("POST", "/db", json!({"_id": "_security"})).error(), (400, "illegal_docid"));
    assert_eq!(http.send("PUT", "/db/_other", json!({})).error(), (400, "illegal_docid"));
    assert_eq!(http.with("content-type", "text/plain").send("POST", "/db", json!({})).status, 415);
}

async fn stored_underscore_member_can_be_written_back(db: TestDatabase) {
    let store = db.store().await;
    store.create_collection("db").await.unwrap().put(&json!({"_id": "a", "_type": "city"})).await.unwrap();
    let http = serve_in_process(&store).await;
    let read_with = |name: &str, value: Value| {
        let mut document = http.get("/db/a");
        document[name] = value;
        document
    };
    http.ok("PUT", "/db/a", read_with("n", json!(1)));
    assert_eq!(http.ok("POST", "/db/_bulk_docs", json!({"docs": [read_with("_type", json!("town"))]}))[0]["ok"], true);
    let stored = http.get("/db/a");
    assert_eq!((&stored["_type"], &stored["n"]), (&json!("town"), &json!(1)));
    let misspelled = read_with("_delete", json!(true));
    assert_eq!(http.send("PUT", "/db/a", misspelled.clone()).error(), (400, "doc_validation"));
    assert_eq!(http.send("POST", "/db/_bulk_docs", json!({"docs": [misspelled]})).error(), (400, "doc_validation"));
}

async fn plus_in_a_path_is_a_space(db: TestDatabase) {
    let (_server, http) = start_server(&db, ["a b", "a+b"].map(|id| json!({"_id": id})));
    assert_eq!(["/db/a+b", "/db/a%20b", "/db/a%2Bb"].map(|path| http.get(path)["_id"].clone()), ["a b", "a b", "a+b"]);
    assert_eq!(http.with("destination", "c+d%2B").ok("COPY", "/db/a+b", NO_BODY)["id"], "c d+");
}

async fn wrong_method_gets_405_with_allow(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    for (method, path, expected) in [
        ("GET", "/db/_find", "POST"),
        ("POST", "/db/_security", "GET,HEAD,PUT"),
        ("POST", "/db/a", "COPY,DELETE,GET,HEAD,PUT"),
        ("POST", "/db/_catalog", "GET,HEAD"),
        ("PUT", "/_up", "GET,HEAD"),
    ] {
        let response = http.send(method, path, NO_BODY);
        assert_eq!(response.error(), (405, "method_not_allowed"), "{method} {path}");
        assert_eq!(response.headers["allow"], expected, "{method} {path}");
    }
}

async fn bulk_docs_reports_each_document(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(2));
    let documents = ["00000", "new", "_design/plain", "new"].map(|id| json!({"_id": id}));
    let response = http.send("POST", "/db/_bulk_docs", json!({"docs": documents}));
    assert_eq!(
        (response.status, get_column(&response.json, "error")),
        (201, json!(["conflict", null, null, "conflict"]))
    );
}

async fn bulk_get_reports_each_document(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(2));
    let body = json!({"docs": [{"id": "00001"}, {"id": "no"}, {"id": "00001", "rev": "9-a"}, {}]});
    let results = get_column(&http.ok("POST", "/db/_bulk_get?revs=true", body)["results"], "docs");
    assert_eq!((&results[0][0]["ok"]["n"], &results[0][0]["ok"]["_revisions"]["start"]), (&json!(1), &json!(1)));
    assert_eq!(
        results[1][0]["error"],
        json!({"id": "no", "rev": "undefined", "error": "not_found", "reason": "missing"})
    );
    assert_eq!(results[2][0]["error"]["rev"], "9-a");
    assert_eq!(results[3][0]["error"]["error"], "bad_request");
}

fn make_documents_of_every_kind() -> [Value; 6] {
    ["A", "_design/d", "_local/l", "a", "ab", "b"].map(|id| json!({"_id": id}))
}

async fn all_docs_accepts_every_spelling_of_its_bounds(db: TestDatabase) {
    let (_server, http) = start_server(&db, make_documents_of_every_kind());
    for (options, expected) in [
        ("", "A _design/d a ab b"),
        ("startkey=%22a%22&endkey=%22ab%22", "a ab"),
        ("start_key=%22a%22&end_key=%22b%22&inclusive_end=false", "a ab"),
        ("descending=true&startkey=%22a%22&endkey=%22A%22", "a _design/d A"),
        ("descending=True&endkey=%22a%22&inclusive_end=false", "b ab"),
        ("key=%22a%22", "a"),
        ("skip=1&limit=2", "_design/d a"),
        ("limit=0", ""),
        ("startkey=%22b%22&endkey=%22a%22", ""),
        ("startkey=null&endkey=%7B%7D", "A _design/d a ab b"),
        ("startkey_docid=a&endkey_docid=ab", "a ab"),
        ("start_key_doc_id=ab&end_key_doc_id=A&descending=true&inclusive_end=false", "ab a _design/d"),
        ("startkey=%22ab%22&startkey_docid=ab", "ab b"),
    ] {
        let ids = get_column(&http.get(&format!("/db/_all_docs?{options}"))["rows"], "id");
        assert_eq!(ids, json!(expected.split_whitespace().collect::<Vec<_>>()), "{options}");
    }
    assert_eq!(http.send("GET", "/db/_all_docs?startkey=a", NO_BODY).error(), (400, "query_parse_error"));
}

async fn all_docs_with_keys_reports_each_key(db: TestDatabase) {
    let (_server, http) = start_server(&db, make_documents_of_every_kind());
    http.ok("PUT", "/db/_security", json!({"members": {"names": ["ann"]}}));
    let keys = json!(["b", "no", "_design/d", "_security", 7]);
    let response = http.ok("POST", "/db/_all_docs?include_docs=true", json!({"keys": keys}));
    assert_eq!(get_column(&response["rows"], "key"), keys);
    assert_eq!(get_column(&response["rows"], "error"), json!([null, "not_found", null, "not_found", "not_found"]));
    assert!(response["rows"][0]["doc"]["_id"] == "b" && response["total_rows"] == 5);
    let reversed = http.get("/db/_all_docs?keys=%5B%22a%22,%20%22b%22,%22A%22%5D&descending=true&skip=1");
    assert_eq!(get_column(&reversed["rows"], "id"), json!(["b", "a"]));
}

async fn all_docs_skips_across_pages(db: TestDatabase) {
    let (_server, http) = start_server(&db, create_numbered(1200).chain(make_documents_of_every_kind()));
    let response = http.ok("POST", "/db/_all_docs", json!({"skip": 1199, "limit": 4}));
    assert_eq!(get_column(&response["rows"], "id"), json!(["01199", "A", "_design/d", "a"]));
}

async fn unique_violation_is_forbidden_and_names_the_values(db: TestDatabase) {
    let (_server, http) = start_server(&db, [json!({"email": "a@example.com"})]);
    http.ok("POST", "/db/_index", json!({"index": {"fields": ["email"], "unique": true}, "name": "by_address"}));
    let duplicate = json!({"email": "a@example.com"});
    let response = http.send("POST", "/db", duplicate.clone());
    assert_eq!(response.status, 403);
    for error in [&response.json, &http.ok("POST", "/db/_bulk_docs", json!({"docs": [duplicate]}))[0]] {
        let reason = error["reason"].as_str().unwrap();
        assert_eq!(error["error"], "forbidden");
        assert!(["by_address", "email", "a@example.com"].iter().all(|part| reason.contains(part)), "{reason}");
    }
}

async fn maybe_committed_write_does_not_invite_a_retry(db: TestDatabase) {
    let is_failing = Arc::new(AtomicBool::new(false));
    let should_fail = is_failing.clone();
    let faults = move |_| match should_fail.load(SeqCst) {
        true => Verdict::Reject(StorageError::CommitUnknown),
        false => Verdict::Proceed,
    };
    let database = mango_layer::kv::Database::from(Faulty::new(db.backend(), Arc::new(faults)));
    let store = Store::open(database.with_deadline(std::time::Duration::from_secs(2)), &db.prefix).await.unwrap();
    store.create_collection("db").await.unwrap();
    let http = serve_in_process(&store).await;
    is_failing.store(true, SeqCst);
    let response = http.send("POST", "/db", json!({}));
    assert!(response.status == 500 && !response.headers.contains_key("retry-after"), "{response:?}");
    for error in [&response.json, &http.ok("POST", "/db/_bulk_docs", json!({"docs": [{}]}))[0]] {
        assert_eq!(error["error"], "commit_unknown");
        assert!(error["reason"].as_str().unwrap().contains("before repeating"), "{error}");
    }
}

async fn one_of_two_concurrent_writes_from_a_revision_succeeds(db: TestDatabase) {
    let (_server, first) = start_server(&db, []);
    // Only a cluster can have two servers.
    let second = db.cluster_file.is_some().then(|| db.serve());
    let clients = [&first, second.as_ref().map_or(&first, |server| &server.client)];
    let mut revision = Value::Null;
    for round in 0..20 {
        let mut statuses = run_concurrently(4, |writer| match writer {
            0 | 1 => clients[writer].send("PUT", "/db/a", json!({"_rev": revision, "by": writer})).status,
            _ => clients[writer % 2].send("PUT", &format!("/db/{round}-{writer}"), json!({})).status,
        });
        statuses[..2].sort_unstable();
        assert_eq!(statuses, [201, 409, 201, 201]);
        revision = clients[round % 2].get("/db/a")["_rev"].clone();
    }
}
