//! `mango import --from-couchdb`, against this crate's server and against scripted responses.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use crate::support::TestDatabase;
use crate::support::program::{CommandOutput, Server};

/// Starts a server with the database `db`, which has 2,500 documents and one index.
fn start_source(source: &TestDatabase) -> Server {
    let server = source.serve();
    server.client.ok("PUT", "/db", Value::Null);
    let documents: Vec<_> = (0..2500).map(|n| json!({"_id": format!("é &+\"{n:04}"), "n": n})).collect();
    server.client.ok("POST", "/db/_bulk_docs", json!({"docs": documents}));
    server.client.ok("POST", "/db/_index", json!({"index": {"fields": ["n"]}}));
    server
}

fn make_url(server: &Server, credentials: &str) -> String {
    format!("{}/db", server.client.url.replace("//", &format!("//{credentials}@")))
}

fn run_import(target: &TestDatabase, url: &str, options: &[&str]) -> CommandOutput {
    let mut command = target.command(&[&["import", "copy", "--from-couchdb", url], options].concat());
    command.env("no_proxy", "127.0.0.1").env("MANGO_COUCHDB_PASSWORD", "secret");
    CommandOutput::capture(command, b"")
}

#[test]
fn a_live_database_is_copied_with_its_indexes() {
    let (source, target) = (TestDatabase::embedded(), TestDatabase::embedded());
    let summary = run_import(&target, &make_url(&start_source(&source), "admin:secr%65t"), &[]).rows().remove(0);
    assert!(summary["stored"] == 2500 && summary["indexes"] == 1, "{summary}");
    assert_eq!(target.mango(&["collection", "list"]).rows()[0]["documents"], 2500);
}

#[test]
fn the_password_comes_from_the_environment_unless_the_url_has_one() {
    let (source, target) = (TestDatabase::embedded(), TestDatabase::embedded());
    let server = start_source(&source);
    let rejected = run_import(&target, &make_url(&server, "admin:hunter2"), &[]);
    rejected.assert_fails(2, "MANGO_COUCHDB_PASSWORD");
    assert!(!rejected.stderr.contains("hunter2"));
    assert_eq!(run_import(&target, &make_url(&server, "admin"), &[]).rows()[0]["stored"], 2500);
}

#[test]
fn a_resumed_copy_reads_the_later_documents_and_all_indexes() {
    let (source, target) = (TestDatabase::embedded(), TestDatabase::embedded());
    let server = start_source(&source);
    let summary = run_import(&target, &make_url(&server, "admin"), &["--resume-after", "é &+\"2399"]).rows().remove(0);
    assert!(summary["stored"] == 100 && summary["indexes"] == 1, "{summary}");
}

/// Answers one request with each of `responses`, and keeps the connections open. Returns the URL and the request lines.
fn start_scripted_server(responses: Vec<String>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, request_lines)) = (format!("http://{}/db", listener.local_addr().unwrap()), channel());
    std::thread::spawn(move || {
        let mut connections = Vec::new();
        for response in responses {
            let (mut stream, _) = listener.accept().unwrap();
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            sender.send(head[0].clone()).unwrap();
            stream.write_all(response.as_bytes()).unwrap();
            connections.push(stream);
        }
    });
    (url, request_lines)
}

fn make_response(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\nConnection: close\r\nRetry-After: 0\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn make_page(ids: &[&str]) -> String {
    let rows: Vec<_> = ids.iter().map(|id| json!({"id": id, "key": id, "doc": {"_id": id, "_rev": "1-a"}})).collect();
    make_response("200 OK", &json!({"total_rows": 3, "offset": 0, "rows": rows}).to_string())
}

/// A page of the ids `a`, `b` and `c` that ends within the last row.
fn make_incomplete_page() -> String {
    let page = make_page(&["a", "b", "c"]);
    page[..page.len() - 10].into()
}

#[test]
fn throttled_and_unavailable_responses_are_retried() {
    let responses = ["429 Too Many Requests", "503 Service Unavailable"].map(|status| make_response(status, "{}"));
    let (url, _request_lines) = start_scripted_server([&responses[..], &[make_page(&["a"])]].concat());
    assert_eq!(run_import(&TestDatabase::embedded(), &url, &[]).rows()[0]["stored"], 1);
}

#[test]
fn a_stalled_body_times_out_and_the_copy_continues_after_the_last_row() {
    let (url, request_lines) = start_scripted_server(vec![make_incomplete_page(), make_page(&["b", "c"])]);
    assert_eq!(run_import(&TestDatabase::embedded(), &url, &["--timeout", "2"]).rows()[0]["stored"], 3);
    assert!(request_lines.iter().nth(1).unwrap().contains("startkey=%22b%22"));
}

#[test]
fn a_failed_copy_names_the_id_to_resume_after() {
    let mut responses = vec![make_incomplete_page()];
    responses.resize(20, make_response("503 Service Unavailable", "{}"));
    let (url, _request_lines) = start_scripted_server(responses);
    run_import(&TestDatabase::embedded(), &url, &["--timeout", "2"]).assert_fails(1, "--resume-after=b");
}

#[test]
fn a_response_that_is_not_all_docs_is_rejected() {
    for body in ["", r#"{"couchdb":"Welcome"}"#, "<html>Sign in</html>", "[]"] {
        let (url, _request_lines) = start_scripted_server(vec![make_response("200 OK", body)]);
        let target = TestDatabase::embedded();
        run_import(&target, &url, &[]).assert_fails(2, "is not a CouchDB database");
        assert_eq!(target.mango(&["collection", "list"]).rows().len(), 0);
    }
}
