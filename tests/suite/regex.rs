//! `$regex`: PCRE's syntax, the bounds on one match, and the range that an anchored pattern scans.

use mango_layer::{Collection, Definition, Error, InvalidKind, Limit, MAX_DOCUMENT_BYTES, Query, Result};
use serde_json::{Value, json};

use crate::support::random::Random;
use crate::support::{
    TestDatabase, create_index, find_ids, load_documents, overwrite_document, parse_query, scale_case_count,
};

test_on_all_backends!(regression_cases_return_expected_ids, indexed_prefix_scan_equals_full_scan);

const MAX_STRING_BYTES: usize = MAX_DOCUMENT_BYTES - 20;

/// One document, whose string is replaced for each case.
struct Subject {
    collection: Collection,
    _db: TestDatabase,
}

impl Subject {
    async fn new(text: &str) -> Self {
        let db = TestDatabase::embedded();
        Self { collection: db.collection([json!({"_id": "a", "t": text})]).await, _db: db }
    }

    async fn set_text(&self, text: &str) {
        overwrite_document(&self.collection, json!({"_id": "a", "t": text})).await.unwrap();
    }

    async fn is_match(&self, pattern: &str) -> Result<bool> {
        let query = Query::try_from(json!({"selector": {"t": {"$regex": pattern}}, "fields": ["_id"]}))?;
        Ok(!self.collection.find(&query).await?.documents.is_empty())
    }

    async fn assert_exceeds_step_limit(&self, pattern: &str) {
        let outcome = self.is_match(pattern).await;
        let is_expected = matches!(outcome, Err(Error::LimitExceeded { limit: Limit::RegexSteps, .. }));
        assert!(is_expected, "{pattern:.60}: {outcome:?}");
    }
}

/// Each case is a pattern, a string that it matches and a string that it does not match.
async fn assert_matches(cases: &[(&str, &str, &str)]) {
    let subject = Subject::new("").await;
    for (pattern, matching, other) in cases {
        for (text, expected) in [(matching, true), (other, false)] {
            subject.set_text(text).await;
            assert_eq!(subject.is_match(pattern).await.unwrap(), expected, "{pattern:.60} on {text:?}");
        }
    }
}

async fn regression_cases_return_expected_ids(db: TestDatabase) {
    let store = db.store().await;
    for line in include_str!("../regressions/regex.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let collection = store.create_collection(case["name"].as_str().unwrap()).await.unwrap();
        load_documents(&collection, case["docs"].as_array().unwrap().clone()).await;
        assert_eq!(
            json!(find_ids(&collection, case["query"].clone()).await),
            case["expected"]["ids"],
            "{}",
            case["name"]
        );
    }
}

#[tokio::test]
async fn escapes_have_pcre_meaning() {
    assert_matches(&[
        (r"\<b\>", "<b>", "a b c"),
        (r"^\h$", "\t", "f"),
        (r"^\v$", "\n", "\t"),
        (r"^\Qa.(\E$", "a.(", "ab("),
        (r"^\p{L}$", "a", "1"),
    ])
    .await;
}

#[tokio::test]
async fn character_classes_have_no_set_operations() {
    assert_matches(&[("^[a&&b]$", "&", "c"), ("^[+--]$", ",", "."), ("^[[]$", "[", "]")]).await;
}

#[tokio::test]
async fn dollar_matches_before_a_final_newline() {
    assert_matches(&[("^[a-z:]+$", "a\n", "a\n\n"), ("(?m)^b$", "a\nb\nc", "abc"), ("^$", "", "a")]).await;
}

#[tokio::test]
async fn patterns_match_bytes_by_default() {
    assert_matches(&[("^..$", "é", "éé"), ("(?i)^är", "äR", "Är"), ("a\0b", "a\0b", "a")]).await;
}

#[tokio::test]
async fn utf8_option_matches_characters() {
    assert_matches(&[
        ("(*UTF8)^.$", "é", "ab"),
        ("(*UTF8)(?i)^är", "Är", "ar"),
        (r"(*UTF8)^\p{Lu}\X$", "Яe\u{301}", "яe"),
    ])
    .await;
}

#[tokio::test]
async fn empty_pattern_matches_empty_string() {
    assert!(Subject::new("").await.is_match("").await.unwrap());
}

#[tokio::test]
async fn longest_pattern_matches_short_strings() {
    let words: Vec<_> = (0..1100).map(|number| format!("word{number:04}")).collect();
    let alternatives = words.join("|");
    assert_matches(&[
        (&format!("^({alternatives})$"), "word1099", "word1100"),
        (&alternatives, "a word1099.", "a word1100."),
    ])
    .await;
}

#[tokio::test]
async fn longest_word_list_searches_several_kilobytes() {
    let words: Vec<_> = (0..1100).map(|number| format!("word{number:04}")).collect();
    let text = "words and word9999 ".repeat(400);
    assert_matches(&[(&format!(r"\b({})\b", words.join("|")), &(text.clone() + "word1099"), &text)]).await;
}

#[tokio::test]
async fn longest_pattern_does_not_report_a_late_match_as_absent() {
    let literal = "x".repeat(10_000);
    Subject::new(&("y".repeat(1 << 20) + &literal)).await.assert_exceeds_step_limit(&literal).await;
}

#[tokio::test]
async fn invalid_pattern_is_rejected_with_its_cause() {
    let subject = Subject::new("").await;
    for (pattern, cause) in
        [("a(", "missing closing parenthesis at byte 2"), ("((a{999}){999}){999}", "too large"), (r"\C", r"\C")]
    {
        let error = subject.is_match(pattern).await.unwrap_err();
        assert!(matches!(error, Error::Invalid { kind: InvalidKind::OperatorArgument, .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn ordinary_patterns_succeed_on_the_largest_string() {
    let (sentence, ending) = ("the quick brown fox jumps over a lazy dog. ", "Mail bob@example.com 2024-01-02");
    let subject = Subject::new(&(sentence.repeat((MAX_STRING_BYTES - ending.len()) / sentence.len()) + ending)).await;
    for (pattern, expected) in [
        ("example", true),
        ("(?i)MAIL|zebra", true),
        (r"[a-z]+@[a-z]+\.com", true),
        (r"\d{4}-\d{2}-\d{2}$", true),
        ("^the.*2024", true),
        ("^.*?Mail", true),
        ("dog(?=!)", false),
        (r"(*UTF8)\p{Lu}ail", true),
        (r"^[\w .@-]+$", true),
    ] {
        assert_eq!(subject.is_match(pattern).await.unwrap(), expected, "{pattern}");
    }
}

#[tokio::test]
async fn repeated_group_succeeds_beyond_the_default_stack() {
    assert!(Subject::new(&"ab".repeat(100_000)).await.is_match("^(a|b)*$").await.unwrap());
}

#[tokio::test]
async fn exponential_backtracking_exceeds_the_step_limit() {
    Subject::new(&("a".repeat(60) + "!b")).await.assert_exceeds_step_limit("^(a+)+b").await;
}

/// Each of these backtracks little at any one start position, so PCRE2's own match limit would not stop it.
#[tokio::test]
async fn quadratic_scans_exceed_the_step_limit() {
    let subject = Subject::new(&"a".repeat(MAX_STRING_BYTES)).await;
    for pattern in [
        r"a*+\d",
        r"(?=.*+)\d?\s",
        r"(?>a+)\d",
        r"a{60000}\d",
        r"^(a*)\1\1\d",
        r"(*sr:a*)\d",
        r"(*NO_JIT)a*+\d",
        &format!(r"(?:{}|a*+\d)", "b".repeat(9000)),
    ] {
        subject.assert_exceeds_step_limit(pattern).await;
    }
}

#[tokio::test]
async fn expensive_unicode_items_exceed_the_step_limit() {
    let subject = Subject::new(&"🇳".repeat(MAX_STRING_BYTES / 4)).await;
    subject.assert_exceeds_step_limit(r"(*UTF8)^\X*\d").await;
    subject.assert_exceeds_step_limit(&format!(r"(*UTF8)^[^{}]*\d", r"\p{Lu}\p{Nd}".repeat(700))).await;
}

#[tokio::test]
async fn deep_backtracking_state_exceeds_the_limit() {
    let subject = Subject::new(&"a".repeat(MAX_STRING_BYTES)).await;
    for options in ["", "(*NO_JIT)(*LIMIT_HEAP=400000000)"] {
        subject.assert_exceeds_step_limit(&format!("{options}^((a)|b)*$")).await;
    }
}

#[tokio::test]
async fn pattern_cannot_raise_the_step_limit() {
    let subject = Subject::new(&("a".repeat(60) + "!b")).await;
    subject.assert_exceeds_step_limit("(*LIMIT_MATCH=4000000000)^(a+)+b").await;
    subject.assert_exceeds_step_limit(&format!("(*LIMIT_MATCH=4000000000)^(?:(a+)+b|{})", "c".repeat(9000))).await;
}

#[tokio::test]
async fn limit_lowered_by_the_pattern_is_an_error() {
    Subject::new(&("a".repeat(12) + "!b")).await.assert_exceeds_step_limit("(*LIMIT_MATCH=5)^(a+)+b").await;
}

async fn indexed_prefix_scan_equals_full_scan(db: TestDatabase) {
    const LITERALS: [&str; 7] = ["a", "b", "A", "é", "<", ".", " "];
    const SYNTAX: [&str; 30] = [
        "?",
        "*",
        "+",
        "{0}",
        "{,1}",
        "{ 0 }",
        "{",
        "|",
        "$",
        ".",
        r"\E",
        r"\E?",
        r"\Q\E*",
        r"\Q",
        r"\<",
        r"\.",
        r"\ ",
        r"\b",
        r"\K",
        r"\x61",
        r"\141",
        "(?#c)",
        "(?#c)?",
        "(?i)",
        "(?x) ?",
        "(*ACCEPT)",
        "[ab]",
        "(a)",
        "(?<=a)",
        "]",
    ];
    let mut random = Random::new(1);
    let make_document = |number: usize| {
        let text: String = (0..random.below(4)).map(|_| random.pick(&LITERALS)).collect();
        json!({"_id": format!("{number:03}"), "indexed": text, "scanned": text})
    };
    let collection = db.collection((0..150).map(make_document)).await;
    create_index(&collection, "indexed", Definition::btree(["indexed"])).await;
    let mut narrowed_count = 0;
    for _ in 0..scale_case_count(600) {
        let mut pattern = String::from("^");
        (0..1 + random.below(2)).for_each(|_| pattern.push_str(random.pick(&LITERALS)));
        (0..random.below(3)).for_each(|_| pattern.push_str(random.pick(&SYNTAX)));
        let make_body = |field: &str| json!({"selector": {field: {"$regex": pattern}}, "limit": 999});
        if let Err(error) = Query::try_from(make_body("scanned")) {
            assert!(matches!(error, Error::Invalid { kind: InvalidKind::OperatorArgument, .. }), "{pattern}: {error}");
            continue;
        }
        let found = collection.find(&parse_query(make_body("indexed"))).await.unwrap();
        let mut found_ids: Vec<_> = found.documents.iter().map(|document| document.id()).collect();
        found_ids.sort_unstable();
        assert_eq!(found_ids, find_ids(&collection, make_body("scanned")).await, "{pattern}");
        narrowed_count += u64::from(found.summary.stats.keys_examined < 75);
    }
    assert!(narrowed_count > scale_case_count(150), "only {narrowed_count} patterns narrowed the scan");
}
