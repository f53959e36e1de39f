//! `_find`, `_count` and `_explain`.

use serde_json::{Value, json};

use super::fixture::{get_column, start_server};
use crate::support::program::{Client, Server};
use crate::support::{TestDatabase, create_numbered};

test_on_all_backends!(
    count_returns_the_number_of_matches,
    covering_index_reads_no_document,
    explain_suggests_a_missing_index,
    bookmark_pages_a_query_over_every_index_type,
    large_result_is_streamed,
);

fn start_server_with_every_index_type(db: &TestDatabase) -> (Server, Client) {
    let documents = create_numbered(60).enumerate().map(|(n, mut document)| {
        document["tags"] = json!([n % 2, "x"]);
        document["body"] = json!(["red sky", "blue sea"][n % 2]);
        document["v"] = json!([n, 0]);
        document
    });
    let (server, http) = start_server(db, documents);
    for index in [
        json!({"index": {"fields": ["n"], "unique": true, "include": ["tens"]}, "name": "n"}),
        json!({"index": {"fields": ["tags.[]"]}, "name": "tags"}),
        json!({"index": {"fields": ["tens"], "type": "bitmap"}, "name": "tens"}),
        json!({"index": {"fields": [{"name": "body", "type": "string"}]}, "type": "text", "name": "body"}),
        json!({"index": {"fields": ["v"], "metric": "l2", "maintenance": "deferred"}, "type": "vector", "name": "v"}),
    ] {
        http.ok("POST", "/db/_index", index);
    }
    (server, http)
}

async fn count_returns_the_number_of_matches(db: TestDatabase) {
    let (_server, http) = start_server_with_every_index_type(&db);
    assert_eq!(http.ok("POST", "/db/_count", json!({"selector": {"tens": {"$ne": 1}}})), json!({"count": 50}));
}

async fn covering_index_reads_no_document(db: TestDatabase) {
    let (_server, http) = start_server_with_every_index_type(&db);
    let query = json!({
        "selector": {"n": {"$in": [3, 33]}}, "fields": ["tens"], "execution_stats": true,
        "r": 2, "stable": true, "update": false, "conflicts": true,
    });
    let response = http.ok("POST", "/db/_find", query.clone());
    assert_eq!(response["docs"], json!([{"tens": 0}, {"tens": 3}]));
    assert_eq!(response["execution_stats"]["total_docs_examined"], 0);
    let plan = http.ok("POST", "/db/_explain?analyze=true", query);
    assert_eq!(
        json!([plan["index"]["name"], plan["covering"], plan["mrargs"]["start_key"], plan["analysis"]["round_trips"]]),
        json!(["n", true, [3], 1])
    );
}

async fn explain_suggests_a_missing_index(db: TestDatabase) {
    let (_server, http) = start_server(&db, []);
    let plan = http.ok("POST", "/db/_explain", json!({"selector": {"colour": "red"}}));
    assert_eq!(plan["suggested_index"], json!({"index": {"fields": [{"colour": "asc"}]}}));
}

async fn bookmark_pages_a_query_over_every_index_type(db: TestDatabase) {
    let (_server, http) = start_server_with_every_index_type(&db);
    let selector =
        json!({"tags": {"$all": [1]}, "n": {"$gt": 20}, "$text": "sea", "v": {"$nearest": {"vector": [22.5, 0]}}});
    let mut query = json!({"selector": selector, "fields": ["n", "_distance"], "limit": 2});
    let first_page = http.ok("POST", "/db/_find", query.clone());
    assert_eq!(first_page["docs"], json!([{"n": 23, "_distance": 0.5}, {"n": 21, "_distance": 1.5}]));
    query["bookmark"] = first_page["bookmark"].clone();
    assert_eq!(get_column(&http.ok("POST", "/db/_find", query)["docs"], "n"), json!([25, 27]));
}

async fn large_result_is_streamed(db: TestDatabase) {
    let (_server, http) = start_server(&db, (0..150).map(|_| json!({"text": "x".repeat(100_000)})));
    let response = http.send("POST", "/db/_find", json!({"selector": {}, "limit": 999}));
    assert_eq!(response.headers["transfer-encoding"], "chunked");
    assert_eq!(response.json["docs"].as_array().map(Vec::<Value>::len), Some(150));
}
