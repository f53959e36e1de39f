//! Bounds on memory, connections and time. None of these depends on the back end.

use std::io::{Read, Write};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::fixture::{NO_BODY, read_peak_memory_bytes, run_concurrently, start_server, start_server_with, wait_until};
use crate::support::TestDatabase;
use crate::support::program::{Server, read_until_closed};

const MIB: usize = 1 << 20;

fn count_descriptors(server: &Server) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", server.process.0.id())).unwrap().count()
}

#[test]
fn huge_key_is_answered_in_memory_proportional_to_its_size() {
    let db = TestDatabase::embedded();
    let (server, http) = start_server(&db, []);
    let body = format!(r#"{{"keys":[[{}0]]}}"#, "0,".repeat(4 * MIB));
    let response = http.try_send("POST", "/db/_all_docs", body.as_bytes()).unwrap();
    assert_eq!(response.json["rows"][0]["error"], "not_found");
    assert!(read_peak_memory_bytes(&server) < 200 << 20, "{}", read_peak_memory_bytes(&server));
}

#[test]
fn body_that_can_never_fit_the_memory_budget_gets_413() {
    let db = TestDatabase::embedded();
    let (_server, http) = start_server_with(&db, &["--memory-mb", "8"], []);
    let response = http.send("POST", "/db", json!({"text": "x".repeat(7 * MIB)}));
    assert!(response.error() == (413, "too_large") && response.text.contains("memory budget"), "{response:?}");
}

#[test]
fn exhausted_memory_budget_rejects_large_requests_and_serves_small_ones() {
    let db = TestDatabase::embedded();
    let documents = [json!({"_id": "small"}), json!({"_id": "large", "text": "x".repeat(MIB)})];
    let (_server, http) = start_server_with(&db, &["--memory-mb", "12"], documents);
    let mut upload = http.begin(&format!("PUT /db/a HTTP/1.1\r\nContent-Length: {}\r\nExpect: 100-continue", 4 * MIB));
    upload.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();

    let large_document = json!({"text": "x".repeat(2 * MIB)});
    let requests = [
        ("POST", "/db", &large_document),
        ("GET", "/db/large", &NO_BODY),
        ("GET", "/db/_all_docs?include_docs=true", &NO_BODY),
    ];
    for response in
        run_concurrently(3, |index| http.send(requests[index].0, requests[index].1, requests[index].2.clone()))
    {
        assert!(response.status == 503 && response.headers.contains_key("retry-after"), "{:.200}", response.text);
    }
    http.get("/_up");
    assert_eq!(http.ok("POST", "/db/_find", json!({"selector": {"_id": "small"}}))["docs"][0]["_id"], "small");
    drop(upload);
    assert_eq!(http.send("POST", "/db", large_document).status, 201);
}

#[test]
fn abandoned_logins_do_not_accumulate_hashing_memory() {
    let db = TestDatabase::embedded();
    let (server, http) = start_server(&db, []);
    for attempt in 0..150 {
        let (mut stream, form) = (http.connect(), format!("name=user{attempt}&password=x"));
        let head = "POST /_session HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-www-form-urlencoded";
        write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{form}", form.len()).unwrap();
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(read_peak_memory_bytes(&server) < 200 << 20, "{}", read_peak_memory_bytes(&server));
}

#[test]
fn wrong_passwords_for_one_user_cannot_fill_the_login_queue() {
    let db = TestDatabase::embedded();
    db.mango_with(&["user", "add", "ann"], "secret").rows();
    let (_server, http) = start_server(&db, []);
    let statuses = run_concurrently(100, |attempt| {
        let credentials = if attempt == 0 { "ann:secret".into() } else { format!("bob:{attempt}") };
        http.as_user(&credentials).send("GET", "/", NO_BODY).status
    });
    assert_eq!(statuses[0], 200);
    assert!(statuses[1..].iter().all(|status| matches!(status, 401 | 503)) && statuses.contains(&503), "{statuses:?}");
}

#[test]
fn idle_connections_neither_exhaust_descriptors_nor_lock_out_clients() {
    let db = TestDatabase::embedded();
    let mut command = db.configure(Command::new("sh"));
    command.args(["-c", r#"ulimit -n 128 && exec "$0" serve --listen 127.0.0.1:0"#, env!("CARGO_BIN_EXE_mango")]);
    let server = Server::start(command);
    let _idle_connections = [(); 150].map(|()| server.client.connect());
    let request = server.client.begin("PUT /db HTTP/1.1\r\nConnection: close");
    request.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
    assert!(read_until_closed(request).starts_with("HTTP/1.1 201"));
    assert!(count_descriptors(&server) < 110, "{}", count_descriptors(&server));
}

#[test]
fn client_that_stops_reading_is_disconnected() {
    let db = TestDatabase::embedded();
    let documents = (0..3).map(|id| json!({"_id": id.to_string(), "text": "x".repeat(8 * MIB - 20)}));
    let (_server, http) = start_server_with(&db, &["--client-timeout", "1"], documents);
    for path in ["/db/0", "/db/_all_docs?include_docs=true"] {
        let stream = http.begin(&format!("GET {path} HTTP/1.1"));
        wait_until(|| stream.take_error().unwrap().is_some());
    }
}

#[test]
fn client_that_stops_sending_is_disconnected() {
    let db = TestDatabase::embedded();
    let (_server, http) = start_server_with(&db, &["--client-timeout", "1"], []);
    let mut streams = [http.connect(), http.begin("PUT /db/a HTTP/1.1\r\nContent-Length: 4000000")];
    // Data that arrived early does not extend the timeout of a later silence.
    streams[1].write_all(&vec![b' '; 3 * MIB]).unwrap();
    let [silent, stalled] = streams.map(|mut stream| {
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        std::io::read_to_string(&mut stream).unwrap()
    });
    assert_eq!(silent, "");
    assert!(stalled.starts_with("HTTP/1.1 408") && stalled.contains("connection: close"), "{stalled}");
}

/// Returns a document and a query whose regular expression takes minutes on it.
fn make_slow_query() -> (Value, Value) {
    let query = json!({"selector": {"words": {"$elemMatch": {"$regex": r"^(a+)+\1\d"}}}});
    (json!({"words": vec!["a".repeat(18); 80_000]}), query)
}

fn read_cpu_ticks(server: &Server) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.process.0.id())).unwrap();
    stat.split_whitespace().skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[test]
fn slow_query_fails_at_the_query_timeout() {
    let (db, (document, query)) = (TestDatabase::embedded(), make_slow_query());
    let (_server, http) = start_server_with(&db, &["--query-timeout", "1"], [document]);
    for path in ["/db/_find", "/db/_count", "/db/_explain?analyze=true"] {
        let response = http.send("POST", path, query.clone());
        assert!(response.status == 503 && response.text.contains("timeout of 1s"), "{path}: {response:?}");
    }
}

#[test]
fn slow_queries_leave_the_server_responsive_and_end_on_disconnect() {
    let (db, (document, query)) = (TestDatabase::embedded(), make_slow_query());
    let (server, http) = start_server_with(&db, &["--query-timeout", "0"], [document]);
    let (query, idle_ticks) = (query.to_string(), read_cpu_ticks(&server));
    let head = format!("POST /db/_find HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: {}", query.len());
    let thread_count = std::thread::available_parallelism().unwrap().get();
    let mut streams: Vec<_> = (0..thread_count).map(|_| http.begin(&head)).collect();
    streams.iter_mut().for_each(|stream| stream.write_all(query.as_bytes()).unwrap());
    wait_until(|| read_cpu_ticks(&server) > idle_ticks + 50);

    let probe = http.begin("GET /_up HTTP/1.1\r\nConnection: close");
    probe.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
    assert!(read_until_closed(probe).starts_with("HTTP/1.1 200"));
    drop(streams);
    wait_until(|| {
        let ticks = read_cpu_ticks(&server);
        std::thread::sleep(Duration::from_millis(500));
        read_cpu_ticks(&server) <= ticks + 1
    });
}

#[test]
fn shutdown_lets_a_request_finish() {
    let db = TestDatabase::embedded();
    let (mut server, http) = start_server(&db, []);
    let mut request = http.begin("PUT /db/a HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue");
    request.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    Command::new("kill").arg(server.process.0.id().to_string()).status().unwrap();
    std::thread::sleep(Duration::from_millis(200));
    request.write_all(b"{}").unwrap();
    assert!(read_until_closed(request).starts_with("HTTP/1.1 201") && server.process.0.wait().unwrap().success());
}
