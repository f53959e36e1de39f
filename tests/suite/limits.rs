//! Input at a documented limit is accepted and larger input is rejected by name, in bounded time and memory.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use foundationdb_tuple::{pack, unpack};
use mango_layer::{Definition, Error, InvalidKind};
use serde_json::{Value, json};

use crate::support::program::{Client, Reply, Server, gzip, read_until_closed};
use crate::support::{TestDatabase, create_index, create_numbered, parse_query};

test_on_all_backends!(
    each_limit_is_exact,
    large_valid_input_uses_bounded_resources,
    bodies_are_inflated_and_bounded,
    forged_or_foreign_bookmark_reads_no_other_rows,
);

/// Far above what an unoptimised build needs, and far below what unbounded work would take.
const MAX_DURATION: Duration = Duration::from_secs(40);
const MAX_MEMORY_BYTES: u64 = 700 << 20;

/// A server on which each request must stay within [`MAX_DURATION`] and [`MAX_MEMORY_BYTES`].
struct BoundedServer {
    server: Server,
}

impl BoundedServer {
    /// Starts a server whose database `db` has a text index, an array index and a compound index.
    fn new(db: &TestDatabase) -> Self {
        let server = db.serve();
        server.client.ok("PUT", "/db", Value::Null);
        server.client.ok("POST", "/db/_bulk_docs", json!({"docs": create_numbered(100).collect::<Vec<_>>()}));
        let sql = "CREATE INDEX tags ON db (tags[]); CREATE INDEX words ON db (words) USING TERM; CREATE INDEX n ON db (n, tens)";
        server.client.ok("POST", "/db/_sql", json!({"sql": sql}));
        Self { server }
    }

    #[track_caller]
    fn send(&self, client: &Client, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let started = Instant::now();
        let reply = client.try_send("POST", path, body.as_ref()).unwrap();
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.server.process.0.id())).unwrap();
        let peak_kib: u64 = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        assert!(
            started.elapsed() < MAX_DURATION && peak_kib << 10 < MAX_MEMORY_BYTES,
            "{path}: {:?}, {peak_kib} KiB",
            started.elapsed()
        );
        reply
    }

    #[track_caller]
    fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.send(&self.server.client, path, body.to_string())
    }
}

fn make_string(length: usize) -> String {
    "x".repeat(length)
}

fn make_names(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("f{n}")).collect()
}

fn make_numbers(count: usize) -> Vec<usize> {
    (0..count).collect()
}

fn make_query(selector: Value) -> Value {
    json!({"selector": selector})
}

async fn each_limit_is_exact(db: TestDatabase) {
    type Request = fn(usize) -> Value;
    let limits: [(usize, &str, Request); 22] = [
        (8 << 20, "", |size| json!({"s": make_string(size - r#","s":"""#.len())})),
        (100, "", |depth| (0..depth).fold(json!(1), |inner, _| json!({"a": inner}))),
        (2000, "", |length| json!({"_id": make_string(length)})),
        (10_000, "", |count| json!({"tags": make_numbers(count)})),
        (1 << 20, "_find", |size| make_query(json!({"s": {"$eq": make_string(size - r#"{"s":{"$eq":""}}"#.len())}}))),
        (30_000, "_find", |count| make_query(json!({"n": {"$or": vec![json!({"$lt": 0}); count - 2]}}))),
        (10_000, "_find", |count| make_query(json!({"n": {"$in": make_numbers(count)}}))),
        (100, "_find", |count| make_query(json!({"$or": vec![json!({"s": {"$regex": "a{100}b+"}}); count]}))),
        (10_000, "_find", |length| make_query(json!({"s": {"$regex": make_string(length)}}))),
        (1000, "_find", |length| make_query(json!({make_string(length): 1}))),
        (16, "_find", |count| json!({"selector": {}, "sort": make_names(count)})),
        (1000, "_find", |count| json!({"selector": {}, "fields": make_names(count)})),
        (256, "_find", |count| make_query(json!({"$text": make_names(count).join(" ")}))),
        (32, "_find", |depth| make_query(json!({"$text": format!("{}a{}", "(".repeat(depth), ")".repeat(depth))}))),
        (256, "_find", |length| make_query(json!({"$text": format!("{}*", make_string(length))}))),
        (100_000, "_all_docs", |count| json!({"keys": vec![0; count], "limit": 1})),
        (100_000, "_sql", |length| json!({"sql": "SHOW INDEX FROM db".to_owned() + &" ".repeat(length - 18)})),
        (16, "_index", |count| json!({"index": {"fields": make_names(count)}})),
        (250, "_index", |length| json!({"index": {"fields": ["a"]}, "name": make_string(length)})),
        (4096, "_index", |count| json!({"index": {"type": "vector", "fields": ["v"], "dimension": count}})),
        (8000, "_index", |size| {
            let empty = serde_json::to_vec(&Definition::btree(["b"]).property("comment", "")).unwrap().len();
            json!({"index": {"fields": ["b"], "comment": make_string(size - empty)}})
        }),
        (64, "_sql", |count| {
            let statements =
                make_names(count - 7).into_iter().map(|name| format!("CREATE INDEX {name} ON db ({name});"));
            json!({"sql": statements.collect::<String>()})
        }),
    ];
    let bounded = BoundedServer::new(&db);
    for (row, (limit, endpoint, request)) in limits.into_iter().enumerate() {
        let [at_limit, over_limit] =
            [limit, limit + 1].map(|size| bounded.post(&format!("/db/{endpoint}"), request(size)));
        assert!(at_limit.status < 300, "row {row}: {:.300}", at_limit.text);
        assert!(
            matches!(over_limit.status, 400 | 413) && over_limit.text.contains(&limit.to_string()),
            "row {row}: {:.300}",
            over_limit.text
        );
    }
}

async fn large_valid_input_uses_bounded_resources(db: TestDatabase) {
    let bounded = BoundedServer::new(&db);
    let get_reason =
        |path, body: Value| bounded.post(path, body).json["reason"].as_str().unwrap_or_default().to_owned();
    let count_results = |body: Value| bounded.post("/db/_find", body).json["docs"].as_array().unwrap().len();

    // Neither `limit` nor `skip` may determine the size of an allocation.
    assert_eq!(count_results(json!({"selector": {}, "sort": ["tens"], "limit": u64::MAX, "skip": 1})), 99);
    assert_eq!(count_results(json!({"selector": {"n": {"$gte": 0}}, "limit": u64::MAX, "skip": u64::MAX})), 0);
    // Lists whose cross product is huge: on two columns, and in each branch of an `$or`.
    let all = json!({"$in": make_numbers(10_000)});
    assert_eq!(count_results(json!({"selector": {"n": all, "tens": all}, "limit": 999})), 100);
    let branches: Vec<_> = (0..200).map(|tens| json!({"tens": tens})).collect();
    assert_eq!(count_results(json!({"selector": {"n": all, "$or": branches}, "limit": 999})), 100);

    bounded.post("/db", json!({"s": "a".repeat(50)}));
    assert!(get_reason("/db/_find", make_query(json!({"s": {"$regex": r"^(a+)+\1\d"}}))).contains("400000000 steps"));
    assert_eq!(count_results(make_query(json!({"s": {"$regex": "^(a+)+b"}}))), 0);
    assert!(get_reason("/db/_find", make_query(json!({"s": {"$regex": "((a{999}){999}){999}"}}))).contains("$regex"));
    assert!(get_reason("/db", json!({"words": make_names(50_000).join(" ")})).contains("4000000 bytes"));
    assert!(get_reason("/db/_bulk_docs", json!({"docs": vec![json!({}); 100_001]})).contains("100000 documents"));
}

#[test]
fn in_memory_sort_fails_at_its_limit() {
    let db = TestDatabase::embedded();
    let line = format!("{}\n", json!({"n": 1, "s": make_string(1 << 20)}));
    db.mango_with(&["import", "db"], line.repeat(260)).rows();
    let bounded = BoundedServer { server: db.serve() };
    let sorted =
        |skip: u64| bounded.post("/db/_find", json!({"selector": {}, "sort": ["n"], "skip": skip, "limit": 1}));
    assert_eq!(sorted(10).status, 200);
    assert!(sorted(259).text.contains("exceeds the limit of 268435456 bytes"));
}

async fn bodies_are_inflated_and_bounded(db: TestDatabase) {
    let bounded = BoundedServer::new(&db);
    let http = &bounded.server.client;
    let gzip_client = http.with("content-encoding", "gzip");
    assert_eq!(bounded.send(&gzip_client, "/db", gzip("{}")).status, 201);
    assert_eq!(bounded.send(&gzip_client, "/db", "{}").status, 400);
    let ten_gigabytes = gzip(vec![b' '; 10 << 20]).repeat(1000);
    assert_eq!(
        bounded.send(&gzip_client, "/db", &ten_gigabytes[..ten_gigabytes.len().min(60 << 20)]).error(),
        (413, "too_large")
    );
    assert!(
        read_until_closed(http.begin("PUT /db/b HTTP/1.1\r\nContent-Length: 67108865")).starts_with("HTTP/1.1 413")
    );
    assert_eq!(bounded.post("/db", json!({"s": make_string(9 << 20)})).error(), (413, "document_too_large"));
    assert_eq!(bounded.post("/db", "[".repeat(100_000) + &"]".repeat(100_000)).error(), (400, "over_limit"));
    let anonymous = http.without("authorization");
    assert_eq!(
        bounded.send(&anonymous, "/_session", json!({"name": make_string(8 << 10)}).to_string()).error(),
        (413, "too_large")
    );
}

async fn forged_or_foreign_bookmark_reads_no_other_rows(db: TestDatabase) {
    let store = db.store().await;
    let mut both = Vec::new();
    for name in ["own", "other"] {
        let collection = store.create_collection(name).await.unwrap();
        crate::support::load_documents(&collection, (0..9).map(|n| json!({"_id": format!("{n}"), "n": n, "in": name})))
            .await;
        both.push((create_index(&collection, "n", Definition::btree(["n"])).await, collection));
    }
    let ((own_index, own), (_, other)) = (&both[0], &both[1]);
    let collator = own_index.info().await.unwrap().collator.unwrap();
    let seed = 1 ^ u64::from_str_radix(collator.split(['(', ')']).nth(1).unwrap(), 16).unwrap();
    for (field, low, high) in [("n", json!(2), json!(6)), ("_id", json!("2"), json!("6"))] {
        for sort in [json!([]), json!([field]), json!([{field: "desc"}])] {
            let original = parse_query(json!({"selector": {field: {"$gt": low, "$lt": high}}, "sort": sort}));
            let page = own.find(&original).await.unwrap();
            let real = page.summary.bookmark.unwrap();
            let rejected = other.find(&original.after(&real)).await;
            assert!(matches!(rejected, Err(Error::Invalid { kind: InvalidKind::Bookmark, .. })), "{rejected:?}");

            let bytes = URL_SAFE_NO_PAD.decode(real).unwrap();
            let (content, checksum) = bytes.split_at(bytes.len() - 8);
            let (format, fingerprints, signature, _, ranking_state): (u32, Vec<u32>, u64, Vec<u8>, Vec<u8>) =
                unpack(content).unwrap();
            for position in [&b""[..], b"\0", b"\0\xff\xff", b"\x01", b"\x02\x00", b"\xfd\xff", b"\xff\xff\xff"] {
                let content = pack(&(format, &fingerprints, signature, position, &ranking_state));
                let with = |checksum: &[u8]| original.after(URL_SAFE_NO_PAD.encode([&content, checksum].concat()));
                assert!(matches!(
                    own.find(&with(checksum)).await,
                    Err(Error::Invalid { kind: InvalidKind::Bookmark, .. })
                ));
                // The checksum is not secret, so a forged bookmark with a valid one must stay within the query's range.
                let forged =
                    own.find(&with(&xxhash_rust::xxh3::xxh3_64_with_seed(&content, seed).to_le_bytes())).await.unwrap();
                assert!(forged.documents.iter().all(|document| page.documents.contains(document)));
                assert!(forged.summary.stats.keys_examined <= 3, "{position:?}");
            }
        }
    }
}
