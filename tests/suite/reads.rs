//! The cost of a selective query, in keys, documents and round trips, does not depend on the size of the collection.

use mango_layer::kv::{InstrumentedTransaction, Isolation};
use mango_layer::{Analysis, Collection, Definition};
use serde_json::{Value, json};

use crate::support::{TestDatabase, create_index, create_numbered, list_used_indexes, load_documents, parse_query};

test_on_all_backends!(
    selective_queries_read_only_their_matches_among_10_000,
    selective_queries_read_only_their_matches_among_100_000,
    all_query_reads_the_rarest_element,
    partial_index_is_used_only_if_the_selector_implies_its_filter,
    count_reads_no_document,
    parallel_fetches_always_complete,
    sampling_chooses_the_more_selective_index,
    intersection_fetches_only_its_matches,
    explain_shows_the_ranges_and_the_rejected_indexes,
    explain_suggests_the_missing_index,
);

/// Each user has ten orders, each city twenty and each tag five, whatever `order_count` is.
fn make_order(n: usize, order_count: usize) -> Value {
    json!({
        "_id": format!("{n:06}"), "user": format!("u{}", n % (order_count / 10)), "city": format!("c{}", n / 20), "total": n * 7 % 1000,
        "tags": [format!("t{}", n / 5), "all"], "items": [{"sku": format!("s{}", n / 4), "count": n % 4}],
        "name": if n.is_multiple_of(order_count / 8) { format!("San {n}") } else { format!("{} {n}", ["Sal", "Sao", "Tan"][n % 3]) },
        "open": n % (order_count / 5) == 1, "half": n % 2, "left": n % 97, "right": n % 89,
    })
}

/// Returns collections of orders with the named indexes, whose sizes differ by a factor of ten.
async fn create_orders(db: &TestDatabase, index_names: &[&str]) -> Vec<Collection> {
    let mut collections = Vec::new();
    for order_count in [1000, 10_000] {
        collections.push(create_orders_of_size(db, index_names, order_count).await);
    }
    collections
}

async fn create_orders_of_size(db: &TestDatabase, index_names: &[&str], order_count: usize) -> Collection {
    let orders = db.store().await.create_collection(&order_count.to_string()).await.unwrap();
    for &name in index_names {
        let definition = match name {
            "user" => Definition::btree(["user", "total"]).include(["city"]),
            "tags" => Definition::btree(["tags.[]"]),
            "sku" => Definition::btree(["items.[].sku", "items.[].count"]),
            "open" => Definition::btree(["total"]).filter(r#"{"open":true}"#),
            field => Definition::btree([field]),
        };
        create_index(&orders, name, definition).await;
    }
    load_documents(&orders, (0..order_count).map(|n| make_order(n, order_count))).await;
    orders
}

#[derive(Debug, PartialEq)]
struct Cost {
    rows: u64,
    keys: u64,
    documents: u64,
    round_trips: u64,
}

async fn measure_cost(orders: &Collection, body: &Value) -> Cost {
    let Analysis { stats, round_trips, .. } =
        orders.explain(&parse_query(body.clone()), true).await.unwrap().analysis.unwrap();
    Cost { rows: stats.returned, keys: stats.keys_examined, documents: stats.documents_examined, round_trips }
}

fn make_body(selector: Value) -> Value {
    json!({"selector": selector, "limit": 100})
}

async fn assert_queries_read_only_their_matches(db: &TestDatabase, order_count: usize) {
    let orders = create_orders_of_size(db, &["user", "city", "tags", "sku", "name"], order_count).await;
    let two_users = json!({"user": {"$in": ["u7", "u8"]}});
    let filtered = json!({"user": "u7", "city": {"$regex": "c0$"}});
    let unindexed_sort = json!([{"half": "asc"}, {"total": "desc"}]);
    for (name, body, [rows, keys, documents, round_trips]) in [
        ("point", make_body(json!({"user": "u7"})), [10, 10, 10, 2]),
        ("$in", make_body(json!({"user": {"$in": ["u7", "u8", "nobody"]}})), [20, 20, 20, 2]),
        ("by id", make_body(json!({"_id": {"$in": ["000005", "000900", "x"]}})), [2, 2, 2, 1]),
        ("union", make_body(json!({"$or": [{"user": "u7"}, {"city": "c0"}]})), [29, 30, 29, 2]),
        ("merge", json!({"selector": two_users, "sort": [{"total": "desc"}], "limit": 3}), [3, 6, 3, 2]),
        ("array element", make_body(json!({"tags": {"$elemMatch": {"$eq": "t3"}}})), [5, 5, 5, 2]),
        ("array $in", make_body(json!({"tags": {"$in": ["t3", "t4"]}})), [10, 10, 10, 2]),
        (
            "nested array",
            make_body(json!({"items": {"$elemMatch": {"sku": "s9", "count": {"$gte": 2}}}})),
            [2, 2, 2, 2],
        ),
        ("covered", json!({"selector": {"user": "u7"}, "fields": ["_id", "city", "total"]}), [10, 10, 0, 1]),
        ("filter on entries", json!({"selector": filtered, "use_index": "user"}), [1, 10, 1, 2]),
        ("in-memory sort", json!({"selector": {"city": "c3"}, "sort": unindexed_sort, "limit": 5}), [5, 20, 20, 2]),
        ("$beginsWith", make_body(json!({"name": {"$beginsWith": "San "}})), [8, 8, 8, 2]),
        ("$regex prefix", make_body(json!({"name": {"$regex": "^San "}})), [8, 8, 8, 2]),
    ] {
        assert_eq!(measure_cost(&orders, &body).await, Cost { rows, keys, documents, round_trips }, "{name}");
    }
}

async fn selective_queries_read_only_their_matches_among_10_000(db: TestDatabase) {
    assert_queries_read_only_their_matches(&db, 10_000).await;
}

async fn selective_queries_read_only_their_matches_among_100_000(db: TestDatabase) {
    assert_queries_read_only_their_matches(&db, 100_000).await;
}

async fn all_query_reads_the_rarest_element(db: TestDatabase) {
    for orders in create_orders(&db, &["tags"]).await {
        for elements in [json!(["t3", "all"]), json!(["all", "t3"])] {
            let cost = measure_cost(&orders, &make_body(json!({"tags": {"$all": elements}}))).await;
            assert!((cost.rows, cost.documents) == (5, 5) && cost.keys < 50, "{elements}: {cost:?}");
        }
    }
}

async fn partial_index_is_used_only_if_the_selector_implies_its_filter(db: TestDatabase) {
    for orders in create_orders(&db, &["open"]).await {
        assert_eq!(measure_cost(&orders, &make_body(json!({"open": true, "total": {"$gte": 0}}))).await.documents, 5);
        assert_eq!(list_used_indexes(&orders, make_body(json!({"total": {"$gte": 0}}))).await, [""; 0]);
    }
}

async fn count_reads_no_document(db: TestDatabase) {
    let (store, users) =
        (db.store().await, parse_query(json!({"selector": {"user": {"$in": ["u7", "u8"]}}, "limit": 1})));
    for orders in create_orders(&db, &["user"]).await {
        let tx = db.database().begin().unwrap();
        // This caches the catalog.
        store.layer().bind(&*tx, orders.name()).await.unwrap();
        let instrumented = InstrumentedTransaction::new(&*tx);
        assert_eq!(store.layer().bind(&instrumented, orders.name()).await.unwrap().count(&users).await.unwrap(), 20);
        assert_eq!((instrumented.keys_read(), instrumented.round_trips()), (20, 1));
    }
}

/// A reply that arrives while its read moves to another waker must still wake the task. The window is short, so this
/// makes many reads.
async fn parallel_fetches_always_complete(db: TestDatabase) {
    db.collection(create_numbered(200)).await;
    let (store, ids): (_, Vec<_>) = (db.store().await, (0..200).map(|n| format!("{n:05}")).collect());
    let (layer, ids) = (store.layer(), &ids.iter().map(String::as_str).collect::<Vec<_>>());
    for _ in 0..300 {
        let fetch = |tx: mango_layer::kv::Tx| async move {
            layer.bind(&*tx, "c").await?.get_documents(ids, Isolation::Snapshot).await
        };
        assert_eq!(layer.database().read(fetch).await.unwrap().len(), 200);
    }
}

async fn sampling_chooses_the_more_selective_index(db: TestDatabase) {
    let make_tag_body =
        |tag| make_body(json!({"tags": {"$elemMatch": {"$eq": tag}}, "left": 3, "city": {"$gte": "c"}}));
    for orders in create_orders(&db, &["city", "tags", "left"]).await {
        assert_eq!(list_used_indexes(&orders, make_tag_body("all")).await, ["left"]);
        assert_eq!(list_used_indexes(&orders, make_tag_body("t0")).await, ["tags"]);
        let cost = measure_cost(&orders, &make_tag_body("t0")).await;
        assert!((cost.rows, cost.documents) == (1, 5) && cost.keys < 100, "{cost:?}");
    }
}

async fn intersection_fetches_only_its_matches(db: TestDatabase) {
    let orders = create_orders_of_size(&db, &["left", "right"], 10_000).await;
    let cost = measure_cost(&orders, &make_body(json!({"left": 3, "right": 5}))).await;
    assert!(cost.rows > 0 && cost.documents == cost.rows, "{cost:?}");
}

async fn explain_shows_the_ranges_and_the_rejected_indexes(db: TestDatabase) {
    let collection = db.collection(create_numbered(100)).await;
    create_index(&collection, "by_tens", Definition::btree(["tens", "n"])).await;
    create_index(&collection, "other", Definition::btree(["other"])).await;
    let body = json!({"selector": {"tens": 3, "n": {"$gte": 32}, "x": {"$exists": false}}, "sort": [{"n": "desc"}], "limit": 2});
    let expected = r#"limit 2
└─ incremental sort by n:desc
   └─ filter documents: {"x":{"$exists":false}}
      └─ fetch documents
         └─ index scan of by_tens, reverse
            └─ tens = 3, n from 32
not other: the selector does not require its first field
"#;
    assert_eq!(collection.explain(&parse_query(body), false).await.unwrap().to_string(), expected);
}

async fn explain_suggests_the_missing_index(db: TestDatabase) {
    let collection = db.collection(create_numbered(100)).await;
    let unindexed =
        parse_query(json!({"selector": {"z": {"$gt": 1}, "tags": {"$elemMatch": {"k": 1}}}, "sort": ["y"]}));
    let suggestion = collection.explain(&unindexed, false).await.unwrap().suggestion.unwrap();
    assert_eq!(suggestion, Definition::btree(["tags.[].k", "y"]));
    create_index(&collection, "suggested", suggestion).await;
    assert_eq!(collection.explain(&unindexed, false).await.unwrap().suggestion, None);
}
