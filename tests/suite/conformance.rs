//! Compares the library's results with CouchDB's, which are recorded in `tests/conformance`.

use std::collections::HashMap;
use std::path::Path;

use mango_layer::{Collation, Collection, Document, DocumentWrite, Error, Query, Store, couch};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::support::{TestDatabase, assert_clean};

test_on_all_backends!(results_match_couchdb_with_and_without_indexes);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum FixtureLine {
    Index(Box<RawValue>),
    Doc(Box<RawValue>),
    Case(Case),
}

/// A request and its expected result.
#[derive(Deserialize)]
struct Case {
    name: String,
    query: Option<Box<RawValue>>,
    /// The request body as text, which takes precedence over `query`.
    raw: Option<String>,
    /// Present if the request is for `_index` instead of `_find`.
    endpoint: Option<String>,
    /// The expected error name.
    error: Option<String>,
    /// The expected rows in order, before `skip`. The order within a group is unspecified.
    #[serde(default)]
    groups: Vec<Vec<Value>>,
    /// The expected number of rows.
    #[serde(default)]
    count: usize,
    /// If present, the query is also run with bookmarks and this page size.
    page: Option<u64>,
}

async fn results_match_couchdb_with_and_without_indexes(db: TestDatabase) {
    let (store, mut results) = (db.store().await, Vec::new());
    let collations = [Collation::Icu4x].into_iter().chain(cfg!(feature = "icu4c").then_some(Collation::Icu4c));
    for collation in collations {
        for path in std::fs::read_dir("tests/conformance").unwrap().map(|entry| entry.unwrap().path()) {
            if path.extension().is_some_and(|extension| extension == "jsonl") {
                results.extend(run_fixture(&store, &path, collation).await);
            }
        }
    }
    let case_count = results.len();
    let failures: Vec<String> = results.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{} of {case_count} cases failed:\n{}", failures.len(), failures.join("\n"));
    assert!(case_count > 3000, "only {case_count} cases ran");
}

/// Runs each case of the file at `path` before and after building its indexes, and returns one result for each run.
async fn run_fixture(store: &Store, path: &Path, collation: Collation) -> Vec<Result<(), String>> {
    let collection = store.create_collection_with(&format!("{collation} {path:?}"), collation).await.unwrap();
    let (mut indexes, mut writes, mut cases) = (Vec::new(), Vec::new(), Vec::new());
    for line in std::fs::read_to_string(path).unwrap().lines() {
        match serde_json::from_str(line).unwrap() {
            FixtureLine::Index(index) => indexes.push(couch::parse_index(index.get()).unwrap()),
            FixtureLine::Doc(document) => writes.push(DocumentWrite::from_json(document.get()).unwrap()),
            FixtureLine::Case(case) => cases.push(case),
        }
    }
    assert!(collection.write_many(writes).await.unwrap().iter().all(Result::is_ok));
    let mut results = Vec::new();
    for mode in ["scan", "indexed"] {
        for case in &cases {
            let result = run_case(&collection, case).await;
            results.push(result.map_err(|reason| format!("{} {mode} {collation}: {reason:.300}", case.name)));
        }
        for (name, definition) in indexes.drain(..) {
            collection.indexes().create(name, definition).await.unwrap().wait().await.unwrap();
        }
    }
    assert_clean(&collection).await;
    results
}

/// Returns a description of the mismatch if `case` does not have its expected result.
async fn run_case(collection: &Collection, case: &Case) -> Result<(), String> {
    let body = case.raw.as_deref().or(case.query.as_deref().map(RawValue::get)).unwrap();
    let result = match &case.endpoint {
        Some(_) => couch::parse_index(body).map(|_| None),
        None => async { collection.find(&Query::parse(body)?).await.map(Some) }.await,
    };
    let page = match (result, &case.error) {
        (Err(Error::Invalid { kind, .. }), Some(expected)) if couch::error_name(kind) == expected => return Ok(()),
        (Ok(Some(page)), None) => page,
        (result, expected) => return Err(format!("{body}: expected the error {expected:?}, got {result:?}")),
    };
    let options: HashMap<&str, &RawValue> = serde_json::from_str(body).unwrap();
    let is_projected = options.get("fields").is_some_and(|fields| fields.get().starts_with("[\""));
    let skip = options.get("skip").map_or(0, |skip| skip.get().parse().unwrap());
    compare_rows(&page.documents, case, skip, is_projected).map_err(|reason| format!("{reason} for {body}"))?;
    if let Some(page_size) = case.page {
        let (mut query, mut rows) = (Query::parse(body).unwrap().with_limit(page_size), Vec::new());
        while rows.len() <= case.count {
            let page = collection.find(&query).await.map_err(|error| error.to_string())?;
            rows.extend_from_slice(&page.documents);
            if page.documents.len() as u64 != page_size {
                break;
            }
            query = query.after(page.summary.bookmark.unwrap());
        }
        compare_rows(&rows, case, 0, is_projected).map_err(|reason| format!("with bookmarks, {reason} for {body}"))?;
    }
    Ok(())
}

/// Requires `rows[i]` to be a distinct member of the group that covers position `skip + i`. Rows are compared by id
/// unless `is_projected`.
fn compare_rows(rows: &[Document], case: &Case, skip: usize, is_projected: bool) -> Result<(), String> {
    if rows.len() != case.count {
        return Err(format!("expected {} rows, got {}", case.count, rows.len()));
    }
    let mut unmatched = case.groups.clone();
    let group_indexes =
        case.groups.iter().enumerate().flat_map(|(index, group)| std::iter::repeat_n(index, group.len()));
    for (row, group_index) in rows.iter().zip(group_indexes.skip(skip)) {
        let row: Value = if is_projected { row.parse().unwrap() } else { row.id().into() };
        let member_index = unmatched[group_index]
            .iter()
            .position(|member| is_equivalent(member, &row))
            .ok_or_else(|| format!("{row} is not in the expected group {group_index}"))?;
        unmatched[group_index].swap_remove(member_index);
    }
    Ok(())
}

/// JSON equality that compares numbers as `f64` and ignores the order of object members.
fn is_equivalent(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_equivalent(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| is_equivalent(a, b)))
        }
        _ => a == b,
    }
}
