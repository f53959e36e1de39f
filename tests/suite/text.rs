//! `$text`: syntax, analyzers and ranking.

use mango_layer::{Collection, Config, Definition, Error, InvalidKind, Store};
use serde_json::{Value, json};

use crate::support::{
    TestDatabase, assert_clean, create_index, find_ids, load_documents, overwrite_document, parse_query,
};

test_on_all_backends!(
    each_form_of_query_matches_and_ranks,
    text_query_combines_with_other_conditions,
    sort_overrides_the_ranking,
    standard_analyzer_folds_case_accents_and_width,
    language_analyzer_stems,
    keyword_analyzer_matches_whole_values,
    greek_analyzer_accepts_words_that_are_only_suffixes,
    scores_are_bm25,
    deferred_index_with_pending_updates_ranks_like_an_immediate_one,
    ranking_fetches_only_the_returned_documents,
    rare_word_is_found_among_common_ones,
    bookmark_keeps_the_ranking_when_statistics_change,
    phrase_is_found_in_an_oversized_posting,
    query_without_a_text_index_is_rejected,
    syntax_error_is_reported_with_its_cause,
);

/// Creates a collection whose ids are the indexes of `texts`.
async fn index_texts(db: &TestDatabase, texts: &[impl AsRef<str>], analyzer: &str) -> Collection {
    let collection = db
        .collection(texts.iter().enumerate().map(|(n, text)| json!({"_id": n.to_string(), "body": text.as_ref()})))
        .await;
    create_index(&collection, "text", Definition::new("text", ["body"]).property("analyzer", analyzer)).await;
    collection
}

/// Each case is a query and its concatenated ids.
async fn assert_results(collection: &Collection, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(find_ids(collection, json!({"selector": {"$text": text}})).await.concat(), *expected, "{text}");
    }
}

async fn index_articles(db: &TestDatabase) -> Collection {
    let documents = [
        json!({"_id": "a", "title": "Red fox", "body": "The quick red fox jumps over the dog", "year": 2001}),
        json!({"_id": "b", "title": "Dogs", "body": "A dog, a dog and another dog", "year": 2002}),
        json!({"_id": "c", "title": "Colours", "body": ["fox red", "quick"], "year": 2003}),
    ];
    let collection = db.collection(documents).await;
    create_index(&collection, "text", Definition::new("text", [""; 0])).await;
    collection
}

async fn each_form_of_query_matches_and_ranks(db: TestDatabase) {
    let cases = [
        ("dog", "ba"),
        ("jumps dog", "ab"),
        ("fox AND dog", "a"),
        ("fox AND NOT dog", "c"),
        ("fox -dog", "c"),
        ("+dog fox", "ab"),
        ("NOT fox", "b"),
        ("\"red fox\"", "a"),
        ("\"red quick\"", ""),
        ("title:fox", "a"),
        ("title:(dogs OR colours)", "cb"),
        ("jum*", "a"),
        ("title:do*", "b"),
        ("year:2003", "c"),
        ("(another OR jumps) AND dog AND NOT red", "b"),
        ("...", ""),
    ];
    assert_results(&index_articles(&db).await, &cases).await;
}

async fn text_query_combines_with_other_conditions(db: TestDatabase) {
    let collection = index_articles(&db).await;
    assert_eq!(find_ids(&collection, json!({"selector": {"$text": "fox", "year": {"$gt": 2001}}})).await, ["c"]);
    assert_eq!(
        find_ids(&collection, json!({"selector": {"$or": [{"$text": "jumps"}, {"year": 2002}]}})).await,
        ["a", "b"]
    );
}

async fn sort_overrides_the_ranking(db: TestDatabase) {
    assert_eq!(
        find_ids(&index_articles(&db).await, json!({"selector": {"$text": "dog"}, "sort": ["year"]})).await,
        ["a", "b"]
    );
}

const MULTILINGUAL_TEXTS: [&str; 6] =
    ["Crème BRÛLÉE, Straße", "running dogs", "東京都に住む", "京東", "ｺﾝﾋﾟｭｰﾀｻｲｴﾝｽ", "New York"];

async fn standard_analyzer_folds_case_accents_and_width(db: TestDatabase) {
    let cases =
        [("creme AND brule\u{301}e AND strasse", "0"), ("run", ""), ("東京", "2"), ("サイエンス", "4"), ("york", "5")];
    assert_results(&index_texts(&db, &MULTILINGUAL_TEXTS, "standard").await, &cases).await;
}

async fn language_analyzer_stems(db: TestDatabase) {
    assert_results(&index_texts(&db, &MULTILINGUAL_TEXTS, "english").await, &[("runs AND dog", "1")]).await;
}

async fn keyword_analyzer_matches_whole_values(db: TestDatabase) {
    let cases = [("New York", "5"), ("York", ""), ("new york", ""), ("New*", "5")];
    assert_results(&index_texts(&db, &MULTILINGUAL_TEXTS, "keyword").await, &cases).await;
}

async fn greek_analyzer_accepts_words_that_are_only_suffixes(db: TestDatabase) {
    let collection = index_texts(&db, &["ισαισα"], "greek").await;
    collection.put(&json!({"_id": "1", "body": "λέξη ισαισα"})).await.unwrap();
    assert_results(&collection, &[("ισαισα", "01")]).await;
    assert_clean(&collection).await;
}

async fn scores_are_bm25(db: TestDatabase) {
    let collection = index_texts(&db, &["x x y", "y", "z z"], "standard").await;
    let found = collection.find(&parse_query(json!({"selector": {"$text": "x"}, "fields": ["_score"]}))).await.unwrap();
    // One of three documents has the word. It has it twice, and its length is 1.5 times the average.
    let expected = (1.0_f64 + 2.5 / 1.5).ln() * 2.0 * 2.2 / (2.0 + 1.2 * (0.25 + 0.75 * 1.5));
    assert!((found.parse::<Value>().unwrap()[0]["_score"].as_f64().unwrap() - expected).abs() < 1e-12);
}

async fn deferred_index_with_pending_updates_ranks_like_an_immediate_one(db: TestDatabase) {
    let mut rankings = Vec::new();
    // With the smaller limit, the query cannot merge the pending updates.
    for (maintenance, max_pending_updates) in [("immediate", 100), ("deferred", 100), ("deferred", 5)] {
        let mut config = Config::default();
        config.knobs.max_pending_updates = max_pending_updates;
        let store = Store::open_with(db.database(), &db.prefix, config).await.unwrap();
        let collection = store.create_collection(&rankings.len().to_string()).await.unwrap();
        load_documents(&collection, (0..6).map(|n| json!({"_id": format!("old-{n}"), "body": "zebra crossing"}))).await;
        create_index(&collection, "text", Definition::new("text", ["body"]).property("maintenance", maintenance)).await;
        // These writes make "the" the common word, and "zebra" the rare one.
        load_documents(&collection, (0..20).map(|n| json!({"_id": format!("new-{n:02}"), "body": "the the road"})))
            .await;
        overwrite_document(&collection, json!({"_id": "old-0", "_deleted": true})).await.unwrap();
        overwrite_document(&collection, json!({"_id": "old-1", "body": "the end"})).await.unwrap();
        let top = parse_query(json!({"selector": {"$text": "the zebra"}, "fields": ["_id", "_score"], "limit": 6}));
        rankings.push(collection.find(&top).await.unwrap().parse::<Value>().unwrap());
    }
    assert_eq!(rankings[0][0]["_id"], "old-2");
    assert_eq!(rankings[1], rankings[0]);
    assert_eq!(rankings[2], rankings[0]);
}

async fn index_common_words(db: &TestDatabase) -> Collection {
    let texts: Vec<_> =
        (0..3000).map(|n| format!("the {}{}", "word ".repeat(n % 7), if n == 9 { "rare" } else { "" })).collect();
    index_texts(db, &texts, "standard").await
}

async fn ranking_fetches_only_the_returned_documents(db: TestDatabase) {
    let collection = index_common_words(&db).await;
    for text in ["the", "\"the word\"", "the AND word"] {
        let found = collection.find(&parse_query(json!({"selector": {"$text": text}, "limit": 10}))).await.unwrap();
        assert_eq!((found.documents.len(), found.summary.stats.documents_examined), (10, 10));
    }
}

async fn rare_word_is_found_among_common_ones(db: TestDatabase) {
    assert_results(&index_common_words(&db).await, &[("the AND rare", "9")]).await;
}

async fn bookmark_keeps_the_ranking_when_statistics_change(db: TestDatabase) {
    let collection = index_common_words(&db).await;
    let page = parse_query(json!({"selector": {"$text": "word"}, "limit": 10}));
    let expected = collection.find(&page.with_limit(20)).await.unwrap().documents;
    let bookmark = collection.find(&page).await.unwrap().summary.bookmark.unwrap();
    load_documents(&collection, (0..500).map(|_| json!({"body": "these change every score"}))).await;
    assert_eq!(collection.find(&page.after(bookmark)).await.unwrap().documents, expected[10..]);
}

async fn phrase_is_found_in_an_oversized_posting(db: TestDatabase) {
    let collection = index_texts(&db, &["la ".repeat(150_000) + "end", "end la".into()], "standard").await;
    assert_results(&collection, &[("\"la end\"", "0"), ("\"end la\"", "1")]).await;
    assert_clean(&collection).await;
}

async fn query_without_a_text_index_is_rejected(db: TestDatabase) {
    let outcome = db.collection([]).await.find(&parse_query(json!({"selector": {"$text": "x"}}))).await;
    assert!(matches!(outcome, Err(Error::Invalid { kind: InvalidKind::NoUsableIndex, .. })), "{outcome:?}");
}

async fn syntax_error_is_reported_with_its_cause(db: TestDatabase) {
    let collection = index_texts(&db, &[""; 0], "standard").await;
    for (text, expected) in [
        ("a AND", "at character 6, a word is missing"),
        ("(a", "closing bracket"),
        ("a)", "never opened"),
        ("\"a", "closing quote"),
        ("title:a", "no field \"title\""),
        ("*a", "can only end a word"),
        (&"(".repeat(1000), "32 levels"),
        (&(0..300).map(|n| format!("w{n} ")).collect::<String>(), "256 terms"),
    ] {
        let message =
            collection.find(&parse_query(json!({"selector": {"$text": text}}))).await.unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}
