//! The latency of each feature through the library, the HTTP server and the CLI.

use std::time::{Duration, Instant};

use mango_layer::Store;
use mango_layer::kv::Bytes;
use serde_json::{Value, json};

use crate::context::{BenchContext, import_lines, parse_query};
use crate::data::City;
use crate::measure::measure_seconds;
use crate::program::{Program, Server};

enum Interface {
    Library(Store),
    Http(Server),
    Cli(Program),
}

use Interface::{Cli, Http, Library};

async fn post_json(server: &Server, collection: &str, endpoint: &str, body: &Value) -> Value {
    serde_json::from_slice(
        &server.send_request("POST", &format!("/{collection}/{endpoint}"), body.to_string().as_bytes()).await,
    )
    .unwrap()
}

fn count_occurrences(text: &[u8], needle: &str) -> usize {
    memchr::memmem::find_iter(text, needle).count()
}

impl Interface {
    async fn create_collection(&self, name: &str) {
        match self {
            Library(store) => drop(store.create_collection(name).await.unwrap()),
            Http(server) => drop(server.send_request("PUT", &format!("/{name}"), b"").await),
            Cli(program) => drop(program.run(&["collection", "create", name], b"")),
        }
    }

    async fn write_documents(&self, name: &str, lines: &[Bytes]) {
        match self {
            Library(store) => drop(import_lines(&store.collection(name), lines, true).await),
            Cli(program) => drop(program.run(&["import", name], &lines.join(&b'\n'))),
            Http(server) => {
                for batch in lines.chunks(1000) {
                    let body = [&br#"{"docs":["#[..], &batch.join(&b','), b"]}"].concat();
                    let response = server.send_request("POST", &format!("/{name}/_bulk_docs"), &body).await;
                    assert_eq!(count_occurrences(&response, r#""ok":true"#), batch.len());
                }
            }
        }
    }

    /// Runs `sql`, with `{c}` replaced by the collection's `name`.
    async fn run_sql(&self, name: &str, sql: &str) {
        let sql = &sql.replace("{c}", name);
        match self {
            Http(server) => drop(post_json(server, name, "_sql", &json!({"sql": sql})).await),
            Cli(program) => drop(program.run(&["sql", sql], b"")),
            Library(store) => {
                for statement in mango_layer::sql::parse(sql).unwrap() {
                    statement.run(&store.collection(name).indexes()).await.unwrap();
                }
            }
        }
    }

    /// Returns the results as unparsed JSON, and the bookmark.
    async fn find(&self, name: &str, body: &Value) -> (Vec<u8>, String) {
        let extract_bookmark = |text: &[u8]| {
            let tail = String::from_utf8_lossy(&text[text.len().saturating_sub(2000)..]).into_owned();
            tail.split(r#""bookmark":""#).nth(1).and_then(|rest| rest.split('"').next()).unwrap_or_default().to_owned()
        };
        match self {
            Library(store) => {
                let page = store.collection(name).find(&parse_query(body.clone())).await.unwrap();
                (
                    page.documents.iter().map(|document| document.json()).collect::<Vec<_>>().concat(),
                    page.summary.bookmark.unwrap_or_default(),
                )
            }
            Http(server) => {
                let response =
                    server.send_request("POST", &format!("/{name}/_find"), body.to_string().as_bytes()).await;
                (response.clone(), extract_bookmark(&response))
            }
            Cli(program) => {
                let output = program.run(&["find", name, &body.to_string()], b"");
                (output.stdout, extract_bookmark(&output.stderr))
            }
        }
    }

    async fn count(&self, name: &str, body: &Value) -> usize {
        match self {
            Library(store) => store.collection(name).count(&parse_query(body.clone())).await.unwrap() as usize,
            Http(server) => post_json(server, name, "_count", body).await["count"].as_u64().unwrap() as usize,
            Cli(program) => {
                serde_json::from_slice(&program.run(&["count", name, &body.to_string()], b"").stdout).unwrap()
            }
        }
    }

    /// Reads every document, and returns their number.
    async fn export_documents(&self, name: &str) -> usize {
        let output = match self {
            Library(_) => self.find(name, &json!({"selector": {}, "limit": u64::MAX})).await.0,
            Http(server) => server.send_request("GET", &format!("/{name}/_all_docs?include_docs=true"), b"").await,
            Cli(program) => program.run(&["export", name], b"").stdout,
        };
        count_occurrences(&output, r#""population":"#)
    }

    async fn check(&self, name: &str) {
        match self {
            Library(store) => assert!(store.collection(name).indexes().check().await.unwrap().is_clean()),
            Http(server) => assert_eq!(post_json(server, name, "_check", &json!({})).await["ok"], true),
            Cli(program) => drop(program.run(&["check", name], b"")),
        }
    }

    /// Returns when the first index has no pending updates.
    async fn wait_for_catch_up(&self, name: &str) {
        match self {
            Library(store) => store.collection(name).indexes().run_maintenance_until_idle().await.unwrap(),
            Cli(program) => drop(program.run(&["worker", "--once"], b"")),
            Http(server) => {
                let show_request = json!({"sql": format!("SHOW INDEX FROM {name}")});
                while post_json(server, name, "_sql", &show_request).await["rows"][0]["not_indexed"] != 0 {
                    tokio::time::sleep(Duration::from_millis(300)).await;
                }
            }
        }
    }
}

/// Returns the mean duration of `operation` in seconds over 200 ms, after one warm-up run.
async fn measure_mean_seconds(operation: impl AsyncFn()) -> f64 {
    operation().await;
    let (start, mut run_count) = (Instant::now(), 0.0);
    while start.elapsed() < Duration::from_millis(200) {
        operation().await;
        run_count += 1.0;
    }
    start.elapsed().as_secs_f64() / run_count
}

/// Returns a 16-dimensional embedding in which nearby coordinates have similar vectors.
fn make_vector(lat: f64, lon: f64) -> Vec<f32> {
    (1..=8).flat_map(|frequency| [lat, lon].map(|angle| (f64::from(frequency) * angle / 20.0).sin() as f32)).collect()
}

/// Returns each feature's label and duration in seconds.
async fn measure_features(bench: &BenchContext, interface: &Interface, lines: &[Bytes]) -> Vec<(String, f64)> {
    let (mut durations, cities) = (Vec::new(), &bench.dataset.cities);
    let mut record_duration = |label: &str, seconds: f64| durations.push((label.to_owned(), seconds));
    let fields = ["name", "country", "population", "timezone", "admin1", "location.lat", "location.lon"];
    let field_lists = fields.into_iter().chain(["country, population", "timezone, name", "admin1, name"]).enumerate();
    let ten_indexes_sql: String =
        field_lists.map(|(index, fields)| format!("CREATE INDEX i{index} ON {{c}} ({fields});")).collect();
    for (label, sql) in [
        ("load, a unique index", "CREATE UNIQUE INDEX i ON {c} (name, _id)"),
        ("load, an array index", "CREATE INDEX i ON {c} (aliases[])"),
        ("load, ten indexes", &ten_indexes_sql),
        ("load and catch up, a deferred index", "CREATE INDEX i ON {c} (name) WITH (maintenance = deferred)"),
    ] {
        let name = &label.replace([' ', ','], "_");
        interface.create_collection(name).await;
        interface.run_sql(name, sql).await;
        let load = async {
            interface.write_documents(name, lines).await;
            if sql.contains("deferred") {
                interface.wait_for_catch_up(name).await;
            }
        };
        record_duration(label, measure_seconds(load).await);
    }

    interface.create_collection("c").await;
    record_duration("load, no index", measure_seconds(interface.write_documents("c", lines)).await);
    record_duration(
        "export",
        measure_seconds(async { assert_eq!(interface.export_documents("c").await, lines.len()) }).await,
    );
    let assert_result_count = async |body: &Value, count| {
        assert_eq!(count_occurrences(&interface.find("c", body).await.0, r#""_id":"#), count)
    };
    let sorted_query = json!({"selector": {}, "sort": ["name"]});
    record_duration(
        "top 25 of all, sorted in memory",
        measure_mean_seconds(async || assert_result_count(&sorted_query, 25).await).await,
    );
    let first_city = &cities[0];
    let (word, query_vector) =
        (first_city.timezone.rsplit('/').next(), make_vector(first_city.location.lat, first_city.location.lon));
    let nearest_query = json!({"selector": {"v": {"$nearest": {"vector": query_vector}}}, "limit": 10});
    for (index_type, columns, body, count) in [
        ("IVF_FLAT", "v", nearest_query.clone(), 10),
        ("IVF_PQ", "v", nearest_query.clone(), 10),
        ("IVF_SQ", "v", nearest_query, 10),
        ("INVERTED", "name, timezone", json!({"selector": {"$text": word}, "limit": 10}), 10),
        ("BITMAP", "country", json!({"selector": {"country": first_city.country}, "limit": 10}), 10),
        ("BTREE", "name", sorted_query.clone(), 25),
    ] {
        record_duration(
            &format!("build {index_type}"),
            measure_seconds(interface.run_sql("c", &format!("CREATE INDEX i ON c USING {index_type} ({columns})")))
                .await,
        );
        record_duration(
            &format!("query {index_type}"),
            measure_mean_seconds(async || assert_result_count(&body, count).await).await,
        );
        if index_type == "BITMAP" {
            let expected = cities.iter().filter(|city| city.country == first_city.country).count();
            record_duration(
                "count BITMAP",
                measure_mean_seconds(async || assert_eq!(interface.count("c", &body).await, expected)).await,
            );
        }
        if index_type != "BTREE" {
            interface.run_sql("c", "DROP INDEX i ON c").await;
        }
    }
    record_duration(
        "count all, BTREE",
        measure_mean_seconds(async || assert_eq!(interface.count("c", &sorted_query).await, lines.len())).await,
    );
    let mut middle_page = json!({"selector": {}, "sort": ["name"], "fields": ["_id"], "skip": lines.len() / 2});
    record_duration(
        "a page halfway, by skip",
        measure_mean_seconds(async || assert_result_count(&middle_page, 25).await).await,
    );
    (middle_page["bookmark"], middle_page["skip"]) = (interface.find("c", &middle_page).await.1.into(), 0.into());
    record_duration(
        "a page halfway, by bookmark",
        measure_mean_seconds(async || assert_result_count(&middle_page, 25).await).await,
    );
    record_duration("check", measure_seconds(interface.check("c")).await);
    record_duration("rebuild", measure_seconds(interface.run_sql("c", "REINDEX i ON c")).await);
    record_duration("drop an index", measure_seconds(interface.run_sql("c", "DROP INDEX i ON c")).await);

    interface.run_sql("c", "CREATE INDEX i ON c (name)").await;
    let output = interface.find("c", &json!({"selector": {}, "fields": ["_id", "_rev"], "limit": u64::MAX})).await.0;
    let starts = memchr::memmem::find_iter(&output, r#"{"_id""#);
    let unclosed_objects = starts.map(|start| &output[start..start + memchr::memchr(b'}', &output[start..]).unwrap()]);
    let deletions: Vec<Bytes> =
        unclosed_objects.map(|object| [object, br#","_deleted":true}"#].concat().into()).collect();
    record_duration("delete all", measure_seconds(interface.write_documents("c", &deletions)).await);
    let empty_query = json!({"selector": {"_id": "none"}});
    record_duration(
        "the least request",
        measure_mean_seconds(async || assert_result_count(&empty_query, 0).await).await,
    );
    assert_eq!(interface.count("c", &json!({"selector": {}})).await, 0);

    let names: Vec<_> = (0..1000).map(|index| format!("c{index}")).collect();
    let create_collections = async {
        for name in &names {
            interface.create_collection(name).await;
        }
    };
    record_duration("create 1,000 collections", measure_seconds(create_collections).await);
    record_duration(
        "the least request among them",
        measure_mean_seconds(async || drop(interface.find("c999", &empty_query).await)).await,
    );
    if bench.cluster_file.is_some() {
        for name in &bench.store.collections().await.unwrap() {
            bench.store.drop_collection(name).await.unwrap();
        }
    }
    durations
}

pub async fn run(bench: &BenchContext) {
    let append_vector = |(line, city): (&Bytes, &City)| {
        let member = format!(r#","v":{:.3?}}}"#, make_vector(city.location.lat, city.location.lon)).replace(' ', "");
        [&line[..line.len() - 1], member.as_bytes()].concat().into()
    };
    let lines: Vec<Bytes> = bench.dataset.lines.iter().zip(&bench.dataset.cities).map(append_vector).collect();
    let library = measure_features(bench, &Library(bench.store.clone()), &lines).await;
    bench.wait_until_idle().await;
    let program = Program::new(bench);
    let http = measure_features(bench, &Http(Server::start(&program)), &lines).await;
    bench.wait_until_idle().await;
    let cli = measure_features(bench, &Cli(Program::new(bench)), &lines).await;
    println!("{:44} {:>10} {:>10} {:>10}", "milliseconds", "library", "HTTP", "CLI");
    for (((label, library), (_, http)), (_, cli)) in library.into_iter().zip(http).zip(cli) {
        println!("{label:44} {:>10.3} {:>10.3} {:>10.3}", library * 1e3, http * 1e3, cli * 1e3);
    }
}
