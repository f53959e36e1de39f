//! The embedded database under `kill -9`, a failing disk and a second process.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::program::{Client, CommandOutput, Process};
use crate::support::random::Random;
use crate::support::{TestDatabase, scale_case_count};

/// Increments a counter until the server is killed. Returns the highest value that was acknowledged or read back.
fn increment_until_disconnect(http: &Client, id: &str) -> Option<u64> {
    let (path, mut acknowledged) = (format!("/db/{id}"), None);
    for _ in 0..100_000 {
        let Ok(read) = http.try_send("GET", &path, b"") else { break };
        acknowledged = acknowledged.max(read.json["count"].as_u64());
        let count = read.json["count"].as_u64().map_or(0, |count| count + 1);
        let next = json!({"_rev": read.json["_rev"], "count": count, "text": format!("word{count}")});
        let Ok(written) = http.try_send("PUT", &path, next.to_string().as_bytes()) else { break };
        acknowledged = acknowledged.max((written.status == 201).then_some(count));
    }
    acknowledged
}

#[test]
fn a_kill_loses_no_acknowledged_or_observed_write() {
    let (db, mut random) = (TestDatabase::embedded(), Random::new(1));
    let input = |round: u64| {
        (0..2000)
            .map(|n| format!("{}\n", json!({"_id": n.to_string(), "count": round, "text": "x"})))
            .collect::<String>()
    };
    db.mango_with(&["import", "db"], input(0)).rows();
    db.mango(&["sql", "CREATE INDEX count ON db (count); CREATE INDEX text ON db (text) USING TERM"]).rows();
    let mut acknowledged = BTreeMap::new();
    for round in 0..scale_case_count(4) {
        std::fs::write(db.directory.path().join("input"), input(round)).unwrap();
        let import = Process(db.command(&["import", "db", "input"]).stdout(Stdio::null()).spawn().unwrap());
        std::thread::sleep(Duration::from_millis(random.below(300) as u64));
        drop(import);

        let server = db.serve();
        let http = server.client.clone();
        for (id, minimum) in &acknowledged {
            assert!(
                http.send("GET", &format!("/db/{id}"), Value::Null).json["count"].as_u64() >= *minimum,
                "{id} in round {round}"
            );
        }
        http.ok(
            "POST",
            "/db/_sql?wait=false",
            json!({"sql": format!("REINDEX {} ON db", random.pick(&["count", "text"]))}),
        );
        // Two of them share a document, so each also reads what the other wrote.
        let writers = ["a", "a", "b"]
            .map(|id| (id, http.clone()))
            .map(|(id, http)| std::thread::spawn(move || (id, increment_until_disconnect(&http, id))));
        std::thread::sleep(Duration::from_millis(random.below(400) as u64));
        drop(server);
        for (id, seen) in writers.map(|writer| writer.join().unwrap()) {
            let minimum = acknowledged.entry(id).or_default();
            *minimum = seen.max(*minimum);
        }
    }
    db.mango(&["worker", "--once"]).rows();
    assert_eq!(db.mango(&["check", "db"]).rows()[0]["documents"], 2002);
    assert_eq!(db.mango(&["collection", "list"]).rows()[0]["documents"], 2002);
}

/// A file size limit fails writes as a full disk does, and needs no privilege.
#[test]
fn a_full_disk_fails_the_import_and_the_database_still_opens() {
    let db = TestDatabase::embedded();
    db.mango_with(&["import", "db"], r#"{"_id":"first"}"#).rows();
    db.mango(&["index", "create", "db", "n"]).rows();
    let mut random = Random::new(1);
    let input: String =
        (0..60_000).map(|n| format!("{}\n", json!({"n": n, "noise": random.below(usize::MAX)}))).collect();
    let mut limited = db.configure(Command::new("sh"));
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 4000; exec "$0" import db"#, env!("CARGO_BIN_EXE_mango")]);
    let output = CommandOutput::capture(limited, input.as_bytes());
    output.assert_fails(3, "storage failed");
    let acknowledged = serde_json::from_str::<Value>(&output.stdout).unwrap()["stored"].as_u64().unwrap();
    assert!(acknowledged > 0 && db.mango(&["check", "db"]).rows()[0]["documents"].as_u64() > Some(acknowledged));
    db.mango_with(&["import", "db"], r#"{"_id":"last"}"#).rows();
}

#[test]
fn a_second_process_cannot_open_the_directory() {
    let db = TestDatabase::embedded();
    let _server = db.serve();
    db.mango(&["collection", "list"]).assert_fails(3, "data is in use by another process");
}

#[test]
fn writes_after_journal_truncation_survive_a_kill() {
    let db = TestDatabase::embedded();
    for round in 0..3 {
        let input: String = (0..5000).map(|n| format!("{}\n", json!({"_id": n.to_string(), "round": round}))).collect();
        db.mango_with(&["import", "db"], input).rows();
        let files = db.directory.path().join("data").read_dir().unwrap().flatten();
        let journals = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "jnl"));
        assert_eq!(journals.map(|file| file.metadata().unwrap().len()).max(), Some(0));
        // This one is killed, so its write is in the journal alone.
        let server = db.serve();
        let old = server.client.get("/db/0");
        server.client.ok("DELETE", &format!("/db/0?rev={}", old["_rev"].as_str().unwrap()), Value::Null);
        drop(server);
        assert_eq!(db.mango(&["count", "db", &json!({"selector": {"round": round}}).to_string()]).rows(), [4999]);
    }
}
