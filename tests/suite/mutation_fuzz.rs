//! Requests with randomly mutated bytes are answered or rejected, and never cause a panic.

use mango_layer::{Definition, Error, Query, sql};
use serde_json::json;

use crate::support::random::Random;
use crate::support::{TestDatabase, create_index, parse_query, scale_case_count};

test_on_all_backends!(mutated_queries_and_bookmarks_are_answered_or_rejected);

async fn mutated_queries_and_bookmarks_are_answered_or_rejected(db: TestDatabase) {
    let mut random = Random::new(1);
    let collection = db.collection((0..20).map(|n| random.document(&n.to_string()))).await;
    create_index(&collection, "a", Definition::btree(["a", "b"])).await;
    create_index(&collection, "words", Definition::new("text", [""; 0])).await;
    let first_page = parse_query(json!({"selector": {}, "sort": ["a"], "limit": 1}));
    let bookmark = collection.find(&first_page).await.unwrap().summary.bookmark.unwrap();
    let (mut answered_count, mut rejected_count) = (0, 0);
    for _ in 0..scale_case_count(500) {
        let body = json!({"selector": random.generate_selector(2), "sort": random.generate_sort(), "fields": random.generate_projection()});
        let text = random.generate_text_query();
        let queries = [
            Query::parse(random.mutate(body.to_string().as_bytes())),
            json!({"selector": {"$text": random.mutate_text(&text)}}).try_into(),
            Ok(first_page.after(random.mutate_text(&bookmark))),
        ];
        for query in queries {
            match async { collection.find(&query?).await }.await {
                Ok(_) => answered_count += 1,
                Err(Error::Invalid { .. } | Error::LimitExceeded { .. } | Error::Unsupported { .. }) => {
                    rejected_count += 1
                }
                Err(error) => panic!("{error:?}"),
            }
        }
    }
    assert!(answered_count > 100 && rejected_count > 100, "{answered_count} answered, {rejected_count} rejected");
}

#[test]
fn mutated_statements_are_parsed_or_rejected() {
    let statements = [
        "CREATE OR REPLACE UNIQUE INDEX i ON c USING BTREE (a.b, \"é\" DESC) INCLUDE (n) PROPERTIES ('a' = 'b')",
        "ALTER INDEX i ON c ROLLBACK TO VERSION 1; SHOW INDEX HISTORY i ON c; DROP INDEX IF EXISTS i ON c",
    ];
    let mut random = Random::new(1);
    let mut parse_mutation = || {
        let statement = random.pick(&statements);
        sql::parse(&random.mutate_text(statement))
    };
    let parsed_count = (0..scale_case_count(5000)).filter(|_| parse_mutation().is_ok()).count() as u64;
    assert!(parsed_count > 0 && parsed_count < scale_case_count(5000));
}
