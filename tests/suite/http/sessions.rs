//! Logging in and out.

use mango_layer::http::Users;
use serde_json::{Value, json};

use super::fixture::{NO_BODY, run_concurrently, serve_in_process};
use crate::support::TestDatabase;
use crate::support::program::{Client, Reply};

test_on_all_backends!(
    cookie_from_each_login_form_works_on_every_server,
    wrong_credentials_are_unauthorized,
    removing_a_user_ends_their_sessions,
    logout_ends_only_that_session_on_every_server,
    concurrent_first_requests_with_one_password_all_succeed,
);

/// Returns anonymous clients of two servers that share no cache, and their users, who include `ann`.
async fn start_two_servers(db: &TestDatabase) -> ([Client; 2], Users) {
    let stores = [db.store().await, db.store().await];
    let users = Users::new(&stores[0]);
    users.add("ann", "s3cret pass", &["staff".into()]).await.unwrap();
    let clients = [serve_in_process(&stores[0]).await, serve_in_process(&stores[1]).await];
    (clients.map(|client| client.without("authorization")), users)
}

fn log_in(client: &Client, name: &str, password: &str) -> Reply {
    client.send("POST", "/_session", json!({"name": name, "password": password}))
}

fn with_cookie(client: &Client, login: &Reply) -> Client {
    client.with("cookie", login.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap())
}

fn get_user_name(client: &Client) -> Value {
    client.get("/_session")["userCtx"]["name"].clone()
}

async fn cookie_from_each_login_form_works_on_every_server(db: TestDatabase) {
    let ([first, second], _) = start_two_servers(&db).await;
    let form = first.with("content-type", "application/x-www-form-urlencoded");
    for login in [
        form.try_send("POST", "/_session", b"name=ann&password=s3cret+pass").unwrap(),
        log_in(&first, "ann", "s3cret pass"),
        first.send("POST", "/_session", json!({"username": "ann", "password": "s3cret pass"})),
    ] {
        let cookie = login.headers["set-cookie"].to_str().unwrap();
        assert!(cookie.contains("HttpOnly") && cookie.contains("Max-Age=600"), "{cookie}");
        assert_eq!(
            with_cookie(&second, &login).get("/_session")["userCtx"],
            json!({"name": "ann", "roles": ["staff"]})
        );
    }
}

async fn wrong_credentials_are_unauthorized(db: TestDatabase) {
    let ([client, _], _) = start_two_servers(&db).await;
    assert_eq!(get_user_name(&client.as_user("ann:s3cret pass")), "ann");
    for credentials in ["ann:wrong", "nobody:s3cret pass", "admin:", "admin:secret "] {
        assert_eq!(
            client.as_user(credentials).send("GET", "/", NO_BODY).error(),
            (401, "unauthorized"),
            "{credentials}"
        );
    }
}

async fn removing_a_user_ends_their_sessions(db: TestDatabase) {
    let ([first, second], users) = start_two_servers(&db).await;
    let clients = [with_cookie(&second, &log_in(&first, "ann", "s3cret pass")), second.as_user("ann:s3cret pass")];
    assert!(clients.iter().all(|client| get_user_name(client) == "ann"));
    assert!(users.remove("ann").await.unwrap());
    assert!(clients.iter().all(|client| client.send("GET", "/db", NO_BODY).status == 401));
    users.add("ann", "another", &[]).await.unwrap();
    assert!(clients.iter().all(|client| client.send("GET", "/db", NO_BODY).status == 401));
}

async fn logout_ends_only_that_session_on_every_server(db: TestDatabase) {
    let ([first, second], _) = start_two_servers(&db).await;
    for (name, password) in [("ann", "s3cret pass"), ("admin", "secret")] {
        let [ended, ended_with_basic, kept] = [(); 3].map(|()| log_in(&first, name, password));
        assert_eq!(get_user_name(&with_cookie(&second, &ended)), name);
        with_cookie(&first, &ended).ok("DELETE", "/_session", NO_BODY);
        with_cookie(&first, &ended_with_basic).as_user("admin:secret").ok("DELETE", "/_session", NO_BODY);
        for server in [&first, &second] {
            let names = [&ended, &ended_with_basic, &kept].map(|login| get_user_name(&with_cookie(server, login)));
            assert_eq!(json!(names), json!([null, null, name]));
        }
    }
}

async fn concurrent_first_requests_with_one_password_all_succeed(db: TestDatabase) {
    let ([client, _], _) = start_two_servers(&db).await;
    let ann = client.as_user("ann:s3cret pass");
    assert_eq!(run_concurrently(100, |_| ann.send("GET", "/", NO_BODY).status), [200; 100]);
}
