//! Authorization: which role may call which endpoint.

use serde_json::{Value, json};

use crate::support::TestDatabase;
use crate::support::program::Server;

test_on_all_backends!(
    revoked_permission_applies_on_every_server,
    rejected_request_leaves_the_connection_usable,
    every_endpoint_requires_its_permission,
);

const NO_BODY: Value = Value::Null;

/// In rising order of permissions.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Role {
    Anonymous,
    NonMember,
    Member,
    DatabaseAdmin,
    ServerAdmin,
}

async fn every_endpoint_requires_its_permission(db: TestDatabase) {
    use Role::*;
    db.mango_with(&["user", "add", "outsider"], "pw\n").rows();
    db.mango_with(&["user", "add", "member", "--role", "staff"], "pw\n").rows();
    db.mango_with(&["user", "add", "owner"], "pw\n").rows();
    let server = db.serve();
    let admin = &server.client;
    let clients = [
        (Anonymous, admin.without("authorization")),
        (NonMember, admin.as_user("outsider:pw")),
        (Member, admin.as_user("member:pw")),
        (DatabaseAdmin, admin.as_user("owner:pw")),
        (ServerAdmin, admin.clone()),
    ];
    let security = json!({"members": {"roles": ["staff"]}, "admins": {"names": ["owner"]}});
    let (all, index) = (json!({"selector": {}}), json!({"index": {"fields": ["n"]}, "name": "i"}));
    let design = json!({"_id": "_design/new", "language": "query", "views": {"v": {"map": {"fields": {"n": "asc"}}}}});
    let table = [
        (Anonymous, "GET", "/", NO_BODY),
        (Anonymous, "GET", "/_up", NO_BODY),
        (Anonymous, "GET", "/_uuids", NO_BODY),
        (Anonymous, "GET", "/_session", NO_BODY),
        (Anonymous, "DELETE", "/_session", NO_BODY),
        (ServerAdmin, "GET", "/_all_dbs", NO_BODY),
        (ServerAdmin, "GET", "/_active_tasks", NO_BODY),
        (ServerAdmin, "GET", "/_metrics", NO_BODY),
        (ServerAdmin, "GET", "/_node/_local/_prometheus", NO_BODY),
        (ServerAdmin, "PUT", "/another", NO_BODY),
        (ServerAdmin, "DELETE", "/db", NO_BODY),
        (Member, "GET", "/db", NO_BODY),
        (Member, "HEAD", "/db", NO_BODY),
        (Member, "POST", "/db", json!({})),
        (Member, "GET", "/db/_security", NO_BODY),
        (DatabaseAdmin, "PUT", "/db/_security", security.clone()),
        (Member, "GET", "/db/a", NO_BODY),
        (Member, "PUT", "/db/b", json!({})),
        (Member, "DELETE", "/db/a?rev=REV", NO_BODY),
        (Member, "COPY", "/db/a", NO_BODY),
        (Member, "PUT", "/db/_local/l", json!({})),
        (Member, "POST", "/db/_bulk_docs", json!({"docs": [{}]})),
        (Member, "POST", "/db/_bulk_get", json!({"docs": []})),
        (Member, "GET", "/db/_all_docs", NO_BODY),
        (Member, "POST", "/db/_all_docs", json!({"keys": []})),
        (Member, "POST", "/db/_find", all.clone()),
        (Member, "POST", "/db/_count", all.clone()),
        (Member, "POST", "/db/_explain", all),
        (Member, "GET", "/db/_index", NO_BODY),
        (Member, "GET", "/db/_catalog", NO_BODY),
        (Member, "GET", "/db/_catalog/i", NO_BODY),
        (Member, "GET", "/db/_design/i", NO_BODY),
        (Member, "GET", "/db/_design/i/_info", NO_BODY),
        (Member, "POST", "/db/_sql", json!({"sql": "SHOW INDEX FROM db"})),
        (DatabaseAdmin, "POST", "/db/_sql", json!({"sql": "SHOW INDEX FROM db; DROP INDEX i ON db"})),
        (DatabaseAdmin, "POST", "/db/_index", index.clone()),
        (DatabaseAdmin, "DELETE", "/db/_index/i/json/i", NO_BODY),
        (DatabaseAdmin, "POST", "/db/_index/_bulk_delete", json!({"docids": ["i"]})),
        (DatabaseAdmin, "POST", "/db/_check", json!({})),
        (DatabaseAdmin, "PUT", "/db/_design/new", design.clone()),
        (DatabaseAdmin, "PUT", "/db/_design%2Fnew", design.clone()),
        (DatabaseAdmin, "POST", "/db", design.clone()),
        (DatabaseAdmin, "POST", "/db/_bulk_docs", json!({"docs": [design]})),
    ];
    for (minimum_role, method, path, body) in table {
        for (role, client) in &clients {
            admin.send("DELETE", "/db", NO_BODY);
            admin.ok("PUT", "/db", NO_BODY);
            assert!(
                *role != Member || client.send("GET", "/db", NO_BODY).status == 403,
                "a new database must have no members"
            );
            admin.ok("PUT", "/db/_security", security.clone());
            admin.ok("POST", "/db/_index", index.clone());
            let rev = admin.ok("PUT", "/db/a", json!({}))["rev"].as_str().unwrap().to_owned();
            let response = client.with("destination", "copy").send(method, &path.replace("REV", &rev), body.clone());
            let is_rejected = matches!(response.status, 401 | 403) || response.json[0]["error"] == "forbidden";
            assert!(
                if *role >= minimum_role { response.status < 300 && !is_rejected } else { is_rejected },
                "{role:?} {method} {path}: {response:?}"
            );
        }
    }
    let member = &clients[2].1;
    assert_eq!(member.with("destination", "_design/x").send("COPY", "/db/a", NO_BODY).status, 403);
    admin.ok("PUT", "/db/_security", json!({}));
    assert_eq!(
        [member, &clients[0].1].map(|client| client.send("GET", "/db/a", NO_BODY).status),
        [403, 401],
        "an empty member list must admit no one"
    );
}

#[test]
fn generated_administrator_password_works_and_is_not_logged() {
    let db = TestDatabase::embedded();
    let mut command = db.command(&["serve", "--listen", "127.0.0.1:0", "--log", "debug"]);
    command.env_remove("MANGO_ADMIN");
    let Server { process, client, startup_output, log } = Server::start(command);
    let login = startup_output.split("administrator is ").nth(1).unwrap().lines().next().unwrap();
    assert_eq!(
        [&client, &client.as_user(login)].map(|client| client.send("GET", "/_all_dbs", NO_BODY).status),
        [401, 200]
    );
    let password = login.trim_start_matches("admin:");
    client.without("authorization").ok(
        "POST",
        &format!("/_session?_password={password}"),
        json!({"name": "admin", "password": password}),
    );
    drop(process);
    let log = log.join().unwrap();
    assert!(log.contains("/_session") && !log.contains(password), "{log}");
}

async fn rejected_request_leaves_the_connection_usable(db: TestDatabase) {
    use std::io::Write;
    let server = db.serve();
    let mut stream = server.client.connect();
    stream.write_all(b"PUT /db HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(50));
    stream.write_all(b"{}GET /_up HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").unwrap();
    let responses = crate::support::program::read_until_closed(stream);
    assert!(responses.starts_with("HTTP/1.1 401") && responses.contains("HTTP/1.1 200"), "{responses}");
}

async fn revoked_permission_applies_on_every_server(db: TestDatabase) {
    db.mango_with(&["user", "add", "ann"], "secret").rows();
    let first = db.serve();
    // Only a cluster can have two servers.
    let second = db.cluster_file.is_some().then(|| db.serve());
    let ann = second.as_ref().unwrap_or(&first).client.as_user("ann:secret");
    first.client.ok("PUT", "/db", NO_BODY);
    for (names, status) in [(json!(["ann"]), 200), (json!([]), 403), (json!(["ann"]), 200)] {
        first.client.ok("PUT", "/db/_security", json!({"members": {"names": names}}));
        assert_eq!(ann.send("GET", "/db", NO_BODY).status, status);
    }
    first.client.ok("DELETE", "/db", NO_BODY);
    first.client.ok("PUT", "/db", NO_BODY);
    assert_eq!(ann.send("GET", "/db", NO_BODY).status, 403);
}
