//! The plan of each kind of query, recorded in `tests/fixtures/plans.txt`. After an intended change to the planner, run
//! with `MANGO_RECORD_PLANS=1` and review the difference.

use mango_layer::{Collection, Definition, PlanStep, Query};
use serde_json::json;

use crate::support::{TestDatabase, create_index};

test_on_all_backends!(
    plans_match_the_recording,
    analyze_reports_the_rows_of_each_operator,
    cached_plan_uses_the_new_literals
);

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/plans.txt");

async fn create_orders(db: &TestDatabase) -> Collection {
    let create_order = |n: usize| {
        json!({
            "_id": format!("{n:04}"), "user": n % 100, "total": n, "tags": [n % 7, n % 11], "left": n % 13, "right": n % 17,
            "paid": n.is_multiple_of(2), "size": n % 3, "note": format!("word{}", n % 50), "point": [n % 10, n / 10], "late": n,
        })
    };
    let orders = db.collection((0..2000).map(create_order)).await;
    for (name, definition) in [
        ("user_total", Definition::btree(["user", "total"]).include(["note"])),
        ("tags", Definition::btree(["tags.[]"])),
        ("left", Definition::btree(["left"])),
        ("right", Definition::btree(["right"])),
        ("late", Definition::btree(["late"]).property("maintenance", "deferred")),
        ("paid", Definition::new("bitmap", ["paid"])),
        ("size", Definition::new("bitmap", ["size"])),
        ("note", Definition::new("text", ["note"])),
        ("point", Definition::new("vector", ["point"])),
    ] {
        create_index(&orders, name, definition).await;
    }
    orders
}

/// Each record is a query on one line, then its plan, then an empty line.
async fn plans_match_the_recording(db: TestDatabase) {
    let (orders, recorded) = (create_orders(&db).await, std::fs::read_to_string(RECORDING).unwrap());
    let mut records = Vec::new();
    for body in recorded.lines().filter(|line| line.starts_with('{')) {
        let explanation = orders.explain(&body.parse().unwrap(), false).await.unwrap().to_string();
        let tree: Vec<_> = explanation.lines().filter(|line| !line.starts_with("not ")).collect();
        records.push(format!("{body}\n{}\n", tree.join("\n")));
    }
    if std::env::var_os("MANGO_RECORD_PLANS").is_some() {
        return std::fs::write(RECORDING, records.join("\n")).unwrap();
    }
    assert!(records.len() >= 15);
    for (actual, expected) in records.iter().zip(recorded.split("\n\n")) {
        assert!(actual.trim() == expected.trim(), "expected\n{expected}\n\nbut the plan is\n{actual}");
    }
}

async fn analyze_reports_the_rows_of_each_operator(db: TestDatabase) {
    let query: Query = r#"{"selector":{"user":7,"size":{"$mod":[3,1]}},"sort":["left"],"limit":2,"use_index":"user_total"}"#.parse().unwrap();
    let plan = create_orders(&db).await.explain(&query, true).await.unwrap().plan;
    let operators = std::iter::successors(Some(&plan), |step| step.inputs.first());
    let describe =
        |step: &PlanStep| Some((step.step.split(' ').next()?.to_owned(), step.rows?, step.milliseconds? > 0.0));
    let expected = [("limit", 2), ("top-k", 2), ("filter", 7), ("fetch", 20), ("index", 20)];
    assert_eq!(
        operators.filter_map(describe).collect::<Vec<_>>(),
        expected.map(|(name, rows)| (name.to_owned(), rows, true))
    );
}

async fn cached_plan_uses_the_new_literals(db: TestDatabase) {
    let orders = db.collection((0..20).map(|n| json!({"a": n % 2, "b": n}))).await;
    create_index(&orders, "ab", Definition::btree(["a", "b"])).await;
    for (a, low, high, expected) in
        [(0, 0, 20, 10), (1, 15, 20, 3), (1, 9, 3, 0), (0, 4, 4, 1), (2, 0, 20, 0), (0, 0, 9, 5)]
    {
        let query = json!({"selector": {"a": a, "b": {"$gte": low, "$lte": high}}, "sort": ["b"]}).try_into().unwrap();
        let stats = orders.find(&query).await.unwrap().summary.stats;
        assert_eq!((stats.returned, stats.keys_examined), (expected, expected), "a = {a}, b from {low} to {high}");
    }
}
