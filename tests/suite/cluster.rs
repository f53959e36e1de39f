//! Three `fdbserver` processes with double redundancy and two `mango serve`, killed at random under load.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::program::{Client, Process, Reply};
use crate::support::random::Random;
use crate::support::{TestDatabase, scale_case_count};

fn start_node(db: &TestDatabase, address: &str) -> Process {
    let data_directory = db.directory.path().join(address);
    std::fs::create_dir_all(&data_directory).unwrap();
    let mut command = Command::new("fdbserver");
    command.args(["-C", db.cluster_file.as_ref().unwrap(), "-p", address, "-i", address, "-d", ".", "-L", "."]);
    Process(command.current_dir(data_directory).stdout(Stdio::null()).spawn().unwrap())
}

struct LoadGenerator {
    servers: RwLock<Vec<Client>>,
    is_stopped: AtomicBool,
}

impl LoadGenerator {
    /// Returns `None` if the server or the cluster is unavailable, or the result of a write is unknown. Panics on any
    /// other server error.
    fn send_request(&self, server: usize, method: &str, path: &str, body: Value) -> Option<Reply> {
        let client = self.servers.read().unwrap()[server % 2].clone();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let has_result = |reply: &Reply| reply.status != 503 && reply.error() != (500, "commit_unknown");
        let reply = client.try_send(method, path, body.as_bytes()).ok().filter(has_result);
        assert!(reply.as_ref().is_none_or(|reply| reply.status < 500), "{reply:?}");
        std::thread::sleep(Duration::from_millis(20));
        reply
    }

    /// Posts documents until `is_stopped` is set, and returns the tokens of the acknowledged ones. The documents have no
    /// id, so a write that is applied twice stores its token twice.
    fn run_writer(&self, writer: usize) -> Vec<String> {
        let mut acknowledged = Vec::new();
        for sequence_number in (0..100_000).take_while(|_| !self.is_stopped.load(Relaxed)) {
            let token = format!("{writer}-{sequence_number}");
            // All writers use the same values of `seat`, so they contend on its unique index.
            let write_reply =
                self.send_request(sequence_number, "POST", "/db", json!({"token": token, "seat": sequence_number}));
            if write_reply.is_some_and(|reply| reply.status == 201) {
                let find_reply =
                    self.send_request(sequence_number + 1, "POST", "/db/_find", json!({"selector": {"token": token}}));
                assert!(
                    find_reply.is_none_or(|find_reply| find_reply.json["docs"].as_array().unwrap().len() == 1),
                    "{token}"
                );
                acknowledged.push(token);
            }
        }
        acknowledged
    }

    /// Returns when both servers accept a write.
    fn wait_for_recovery(&self) {
        let accepts_write = |server| self.send_request(server, "POST", "/db", json!({})).is_some();
        assert!((0..40).any(|_| accepts_write(0) && accepts_write(1)), "the servers did not recover");
    }
}

#[test]
#[ignore = "needs fdbserver on PATH"]
fn acknowledged_writes_are_stored_exactly_once_despite_process_kills() {
    let (mut db, mut random) = (TestDatabase::embedded(), Random::new(1));
    let addresses = [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = addresses.map(|listener| listener.local_addr().unwrap().to_string());
    let cluster_file = db.directory.path().join("fdb.cluster").display().to_string();
    std::fs::write(&cluster_file, format!("test:test@{}", addresses.join(","))).unwrap();
    db.cluster_file = Some(cluster_file.clone());
    let mut nodes = Vec::from(addresses.each_ref().map(|address| start_node(&db, address)));
    let configure_arguments = ["-C", &cluster_file, "--timeout", "120", "--exec", "configure new double ssd-redwood-1"];
    assert!(Command::new("fdbcli").args(configure_arguments).output().unwrap().status.success());
    db.mango(&["--deadline", "60", "collection", "create", "db"]).rows();
    db.mango(&["sql", "CREATE INDEX token ON db (token); CREATE UNIQUE INDEX seat ON db (seat)"]).rows();

    let mut servers = [db.serve(), db.serve()];
    let clients = servers.iter().map(|server| server.client.clone()).collect();
    let load = &LoadGenerator { servers: RwLock::new(clients), is_stopped: AtomicBool::new(false) };
    let acknowledged: Vec<String> = std::thread::scope(|scope| {
        let writers = [0, 1, 2].map(|writer| scope.spawn(move || load.run_writer(writer)));
        for _ in 0..scale_case_count(4) {
            let rebuild = json!({"sql": format!("REINDEX {} ON db", random.pick(&["token", "seat"]))});
            load.send_request(random.below(2), "POST", "/db/_sql?wait=false", rebuild);
            std::thread::sleep(Duration::from_millis(random.below(1000) as u64));
            match random.below(5) {
                node @ 0..3 => {
                    drop(nodes.remove(node));
                    nodes.insert(node, start_node(&db, &addresses[node]));
                }
                process_index => {
                    let server = process_index - nodes.len();
                    servers[server] = db.serve();
                    load.servers.write().unwrap()[server] = servers[server].client.clone();
                }
            }
            load.wait_for_recovery();
        }
        nodes.clear();
        assert_eq!(servers[0].client.send("POST", "/db", json!({})).status, 503, "with every node down");
        nodes.extend(addresses.iter().map(|address| start_node(&db, address)));
        load.wait_for_recovery();
        load.is_stopped.store(true, Relaxed);
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });

    let mut stored = db.mango(&["export", "db"]).rows();
    stored.retain(|document| document["token"].is_string());
    let collect_distinct =
        |field: &str| stored.iter().map(|document| document[field].to_string()).collect::<BTreeSet<_>>();
    let tokens = collect_distinct("token");
    assert_eq!(tokens.len(), stored.len(), "a write was applied twice");
    assert_eq!(collect_distinct("seat").len(), stored.len(), "the unique index admitted a duplicate");
    assert!(!acknowledged.is_empty(), "no write was acknowledged");
    for token in &acknowledged {
        assert!(tokens.contains(&json!(token).to_string()), "the acknowledged write {token} was lost");
    }
    db.mango(&["check", "db"]).rows();
    println!("{} writes acknowledged, {} stored", acknowledged.len(), stored.len());
}
