//! `mango import` on the file formats that users have, valid and invalid.

use serde_json::{Value, json};

use crate::support::TestDatabase;
use crate::support::program::gzip;

test_on_all_backends!(
    every_container_gives_the_same_documents,
    the_recorded_cases_give_their_expected_results,
    ids_are_taken_from_a_field,
    a_bad_record_stops_the_import_at_its_line,
    skip_bad_lists_each_bad_record_and_stores_the_others,
    a_dump_gives_the_winning_revision_in_any_order,
    the_summary_counts_replaced_documents,
);

const COUCHBACKUP_HEADER: &str = r#"{"name":"@cloudant/couchbackup","version":"2.11.0","mode":"full"}"#;

/// Returns the documents in id order, without `_rev`.
fn export_documents(db: &TestDatabase, collection: &str) -> Vec<Value> {
    let mut documents = db.mango(&["export", collection]).rows();
    documents.iter_mut().for_each(|document| drop(document.as_object_mut().unwrap().shift_remove("_rev")));
    documents
}

/// Returns the concatenated ids of the documents.
fn export_ids(db: &TestDatabase, collection: &str) -> String {
    export_documents(db, collection).iter().map(|document| document["_id"].as_str().unwrap()).collect()
}

/// Imports `input` into an empty database, and returns the summary and the documents.
#[track_caller]
fn import_text(input: impl AsRef<[u8]>) -> (Value, Vec<Value>) {
    let db = TestDatabase::embedded();
    (db.mango_with(&["import", "c"], input).rows().remove(0), export_documents(&db, "c"))
}

fn join_lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

async fn every_container_gives_the_same_documents(db: TestDatabase) {
    let documents =
        [json!({"_id": "a", "s": "é\n}{", "docs": [{}]}), json!({"_id": "b", "o": {"x": [1.5, {"y": null}]}})];
    let [a, b] = &documents;
    let rows = documents
        .clone()
        .map(|document| json!({"id": document["_id"], "key": document["_id"], "value": {}, "doc": document}));
    let texts = [
        format!("{a}\n{b}\n"),
        format!("\u{FEFF}\r\n{a}\r\n\r\n\u{FEFF}{b}"),
        format!("{a:#}\n{b:#}\n"),
        format!("{a},\n{b},\n"),
        format!("{:#}", json!(documents)),
        format!("[{a}]\n[]\n[{b}]"),
        json!({"new_edits": false, "docs": documents}).to_string(),
        format!("{:#}", json!({"docs": documents, "bookmark": "x"})),
        json!({"total_rows": 2, "offset": 0, "rows": rows}).to_string(),
        join_lines([json!({"docs": [a]}), json!({"docs": [b]})]),
    ];
    let utf16 = format!("\u{FEFF}{a}\r\n{b}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = texts.iter().map(|text| text.clone().into_bytes()).chain([gzip(&texts[0]), gzip(&texts[8]), utf16]);
    for (index, bytes) in files.enumerate() {
        let name = index.to_string();
        std::fs::write(db.directory.path().join(&name), &bytes).unwrap();
        let output =
            if index % 2 == 0 { db.mango(&["import", &name, &name]) } else { db.mango_with(&["import", &name], bytes) };
        assert_eq!(output.rows()[0]["stored"], 2, "input {index}");
        assert_eq!(export_documents(&db, &name), documents, "input {index}");
    }
}

async fn the_recorded_cases_give_their_expected_results(db: TestDatabase) {
    for (index, line) in include_str!("../fixtures/import-cases.jsonl").lines().enumerate() {
        let (case, collection): (Value, _) = (serde_json::from_str(line).unwrap(), index.to_string());
        let file_name = case["file_name"].as_str().unwrap();
        std::fs::write(db.directory.path().join(file_name), case["file_text"].as_str().unwrap()).unwrap();
        db.mango(&["import", &collection, file_name]).rows();
        let actual = match case.get("query") {
            Some(query) => {
                let documents = db.mango(&["find", &collection, &query.to_string()]).rows();
                json!({"ids": documents.iter().map(|document| &document["_id"]).collect::<Vec<_>>()})
            }
            None => json!({"documents": export_documents(&db, &collection)}),
        };
        assert_eq!(actual, case["expected"], "{}", case["name"]);
    }
}

async fn ids_are_taken_from_a_field(db: TestDatabase) {
    let input = r#"{"key":{"n":7}} {"key":{"n":{"$oid":"x"}},"_id":{"$oid":"1"}}"#;
    db.mango_with(&["import", "c", "--id", "key.n"], input).rows();
    let expected = [json!({"_id": "7", "key": {"n": 7}}), json!({"_id": "x", "key": {"n": "x"}})];
    assert_eq!(export_documents(&db, "c"), expected);
}

const INPUT_WITH_BAD_RECORDS: &str = "{\"_id\":\"a\"}\n\n{\"_id\":\"b\",\"x\":[1,\n{\"_id\":\"c\"}\n{\"_id\":\"d\"}\n42\n\
    {\"_id\":true}\n{\"_id\":\"e\",\"s\":\"truncated\n{\"_id\":\"f\"}";

async fn a_bad_record_stops_the_import_at_its_line(db: TestDatabase) {
    std::fs::write(db.directory.path().join("in.jsonl"), INPUT_WITH_BAD_RECORDS).unwrap();
    let output = db.mango(&["import", "c", "in.jsonl"]);
    output.assert_fails(1, "in.jsonl:3: not JSON");
    output.assert_fails(1, "Every record up to in.jsonl:3 is stored, except any listed above; no later one is");
    assert_eq!(export_ids(&db, "c"), "a");
}

async fn skip_bad_lists_each_bad_record_and_stores_the_others(db: TestDatabase) {
    let output = db.mango_with(&["import", "c", "--skip-bad"], INPUT_WITH_BAD_RECORDS);
    for message in [":3: not JSON", ":6: expected a JSON object", ":7: Document id", ":8: not JSON", "the 4 records"] {
        output.assert_fails(1, message);
    }
    assert_eq!(export_ids(&db, "c"), "acdf");
}

#[test]
fn skip_bad_resumes_at_the_next_record_in_every_layout() {
    let db = TestDatabase::embedded();
    let layouts = [
        "  A\n  B\n  C\n  D\n",
        "A\nB\n\tC\n  D\n",
        "A\rB\rC\rD\r",
        "A\r\nB\r\nC\r\nD",
        "[\n  A,\n  B,\n  C,\n  D\n]\n",
        "[A,\r B,\r C,\r D]",
        "[A\n,B\n,C\n,D]",
        "[A,B]\n[C,D]\n",
        "[\nA,\nC,\nD,\nB\n]",
        "{\"docs\":[\nA,\nB,\nC,\nD\n]}",
    ];
    let multiline = "{\n      \"_id\": \"b\",\n      \"list\": [\n        {\"_id\": \"nested\"}\n      ] oops\n    }";
    let bad_records = [r#"{"_id":"b","x":}"#, r#"{"_id":"b","x":"truncated"#, r#"{"_id":"b""#, multiline];
    let cases = layouts.iter().flat_map(|layout| bad_records.map(|bad| (*layout, bad)));
    let cases = cases.filter(|(layout, bad)| !(layout.contains("\tC") && *bad == multiline));
    for (index, (layout, bad)) in cases.chain([("[A,B,C,D]", bad_records[0]), ("A B C D", bad_records[0])]).enumerate()
    {
        let records = [("A", r#"{"_id":"a"}"#), ("C", r#"{"_id":"c"}"#), ("D", r#"{"_id":"d"}"#), ("B", bad)];
        let input = records.iter().fold(layout.to_owned(), |text, (name, record)| text.replace(name, record));
        let output = db.mango_with(&["import", &index.to_string(), "--skip-bad"], &input);
        assert!(output.status == 1 && output.stdout.contains(r#""stored":3,"#), "{input:?}: {output:?}");
        assert_eq!(export_ids(&db, &index.to_string()), "acd", "{input:?}");
    }
}

#[test]
fn carriage_returns_count_as_line_ends() {
    let input = "{\"_id\":\"a\"}\r{\"_id\":\"b\"}\r{\"_id\":}\r";
    let output = TestDatabase::embedded().mango_with(&["import", "c"], input);
    output.assert_fails(1, "standard input:3: not JSON: expected value at line 3, column 8");
}

#[test]
fn skip_bad_reports_the_input_that_it_could_not_read() {
    let db = TestDatabase::embedded();
    let output = db.mango_with(&["import", "c", "--skip-bad"], r#"[{"_id":"a"},{"_id":"b,{"_id":"c"}]"#);
    output.assert_fails(1, "The rest of the input was not read");
    let output = db.mango_with(&["import", "c", "--skip-bad"], "{\"_id\":\"a\"}\n{\"_id\"\nx\ny\n{\"_id\":\"c\"}");
    output.assert_fails(1, "skipped to the end of line 4");
}

#[test]
fn an_import_that_stores_nothing_creates_no_collection() {
    let db = TestDatabase::embedded();
    let rows_without_documents = r#"{"total_rows":1,"rows":[{"id":"a","key":"a"}]}"#;
    db.mango_with(&["import", "c"], rows_without_documents).assert_fails(1, "include_docs=true");
    let large = json!({"_id": "large", "s": "x".repeat(9 << 20)}).to_string();
    db.mango_with(&["import", "c"], large).assert_fails(1, "standard input:1: document \"large\" exceeds the limit");
    assert_eq!(db.mango(&["collection", "list"]).rows().len(), 0);
}

#[test]
fn an_unsupported_format_is_named() {
    let db = TestDatabase::embedded();
    let utf16: Vec<u8> = r#"{"a":1}"#.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, contents, message) in [
        ("in.csv", &b"\"id\",\"name\"\n1,a\n"[..], "CSV is not supported"),
        ("in.CSV.gz", &gzip("id,name\n1,a\n"), "CSV is not supported"),
        ("in.jsonl.zst", b"\x28\xB5\x2F\xFD\x00", "zstd -dc"),
        ("in.json", &utf16, "UTF-16 with a byte order mark"),
    ] {
        std::fs::write(db.directory.path().join(name), contents).unwrap();
        db.mango(&["import", "c", name]).assert_fails(1, message);
    }
}

#[test]
fn records_that_resemble_a_dump_are_stored_as_they_are() {
    let (plain, wrapper) = (json!({"n": 1}), json!({"docs": [{"x": 1}, {"x": 2}]}));
    for records in [
        vec![json!({"offset": 1, "rows": []})],
        vec![json!({"offset": 2, "docs": [{"x": 1}]}), json!({"page": 2, "docs": [{"x": 1}]})],
        vec![json!({"docs": [{}], "title": "t"}), json!({"rows": [[1]]})],
        vec![plain.clone(), wrapper.clone(), json!({"type": "FeatureCollection", "features": []})],
        vec![wrapper.clone(), plain],
    ] {
        let (summary, mut documents) = import_text(join_lines(records.clone()));
        documents.iter_mut().for_each(|document| drop(document.as_object_mut().unwrap().shift_remove("_id")));
        assert_eq!((documents, &summary["format"]), (records, &json!("json-lines")));
    }
}

#[test]
fn no_unwrap_stores_dumps_and_extended_json_as_they_are() {
    let db = TestDatabase::embedded();
    db.mango_with(&["import", "c", "--no-unwrap"], r#"{"docs":[{"n":{"$numberInt":"1"}},{}]}"#).rows();
    assert_eq!(export_documents(&db, "c")[0]["docs"], json!([{"n": {"$numberInt": "1"}}, {}]));
}

async fn the_summary_counts_replaced_documents(db: TestDatabase) {
    let output = db.mango_with(&["import", "c"], r#"{"_id":"a"} {"_id":"b"} {"_id":"a","n":1}"#);
    assert!(output.rows()[0]["stored"] == 3 && output.rows()[0]["replaced"] == 1, "{output:?}");
    assert!(output.stderr.contains("ids repeat in the input"), "{output:?}");
}

async fn a_dump_gives_the_winning_revision_in_any_order(db: TestDatabase) {
    let history = json!({"start": 3, "ids": ["c", "b", "a"]});
    let mut revisions = vec![
        json!({"_id": "live", "_rev": "2-a", "wins": true}),
        json!({"_id": "generation", "_rev": "10-a", "wins": true}),
        json!({"_id": "hash", "_rev": "2-b", "wins": true}),
        json!({"_id": "deleted", "_rev": "1-a"}),
        json!({"_id": "hash", "_rev": "2-b", "wins": true}),
    ];
    revisions.extend((0..1200).map(|n| json!({"_id": format!("padding{n}"), "_rev": "1-a", "_deleted": true})));
    revisions.extend([
        json!({"_id": "live", "_rev": "5-f", "_deleted": true}),
        json!({"_id": "generation", "_rev": "9-f"}),
        json!({"_id": "hash", "_rev": "2-a"}),
        json!({"_id": "deleted", "_rev": "3-c", "_deleted": true, "_revisions": history}),
    ]);
    for collection in ["forward", "reversed"] {
        let input = format!("{COUCHBACKUP_HEADER}\n{}", join_lines(revisions.chunks(500).map(|batch| json!(batch))));
        let output = db.mango_with(&["import", collection], input);
        let summary = output.rows().remove(0);
        let expected = ["generation", "hash", "live"].map(|id| json!({"_id": id, "wins": true}));
        assert_eq!(export_documents(&db, collection), expected);
        assert!(
            summary["stored"] == 3 && summary["not_carried"] == 2 && summary["format"] == "couchbackup",
            "{summary}"
        );
        assert!(output.stderr.contains(r#"the conflicting revision "9-f" of "generation""#), "{output:?}");
        revisions.reverse();
    }
}

#[test]
fn a_resumed_couchbackup_is_read_without_its_interrupted_line() {
    let (a, b) = (r#"{"_id":"a","_rev":"1-a"}"#, r#"{"_id":"b","_rev":"1-b"}"#);
    let marker = r#"{"marker":"@cloudant/couchbackup:resume"}"#;
    let (_, documents) =
        import_text(format!("{COUCHBACKUP_HEADER}\n[{a}]\n{marker}\n[{{\"_id\":{marker}\n[{a},{b}]\n"));
    assert_eq!(documents, [json!({"_id": "a"}), json!({"_id": "b"})]);
}

#[test]
fn attachments_in_a_dump_are_listed_and_their_documents_stored() {
    let db = TestDatabase::embedded();
    let document = json!({"_id": "a", "_rev": "1-a", "_attachments": {"logo.png": {"stub": true}}, "n": 1});
    let output = db.mango_with(&["import", "c"], format!("{COUCHBACKUP_HEADER}\n[{document}]"));
    assert!(output.rows()[0]["not_carried"] == 1 && output.stderr.contains("logo.png"), "{output:?}");
    assert_eq!(export_documents(&db, "c"), [json!({"_id": "a", "n": 1})]);
}

#[test]
fn the_metadata_of_a_pouchdb_dump_is_not_stored() {
    let (summary, documents) = import_text(join_lines([
        json!({"version": "1.2.6", "db_type": "http", "start_time": "2026-01-01T00:00:00.000Z", "db_info": {}}),
        json!({"docs": [{"_id": "a", "_rev": "2-b", "n": 1}]}),
        json!({"seq": 1}),
        json!({"docs": [{"_id": "a", "_rev": "2-a", "n": 2}]}),
        json!({"seq": "2-g1A"}),
    ]));
    assert_eq!((documents, &summary["format"]), (vec![json!({"_id": "a", "n": 1})], &json!("pouchdb-dump")));
}

#[test]
fn extended_json_becomes_plain_values() {
    let binary = json!({"$binary": {"base64": "AQ==", "subType": "00"}});
    let cases = [
        (json!({"$oid": "65f0aa000000000000000001"}), json!("65f0aa000000000000000001")),
        (json!({"$numberLong": "-9007199254740993"}), json!(-9_007_199_254_740_993_i64)),
        (json!([{"a": {"$numberDouble": "1.5E+3"}}, {"$numberDecimal": "0.25"}]), json!([{"a": 1500.0}, 0.25])),
        (json!({"$date": "2024-03-01T10:00:00Z"}), json!("2024-03-01T10:00:00.000Z")),
        (json!({"$date": "2024-03-01T10:00:00.5+0100"}), json!("2024-03-01T09:00:00.500Z")),
        (json!({"$date": {"$numberLong": "-1"}}), json!("1969-12-31T23:59:59.999Z")),
        (json!({"$date": 253_402_300_799_999_i64}), json!("9999-12-31T23:59:59.999Z")),
        (
            json!({"$binary": {"base64": "AAECAwQFBgcICQoLDA0ODw==", "subType": "04"}}),
            json!("00010203-0405-0607-0809-0a0b0c0d0e0f"),
        ),
        (json!({"$numberDouble": "NaN"}), json!({"$numberDouble": "NaN"})),
        (json!({"$oid": "a", "other": 1}), json!({"$oid": "a", "other": 1})),
        (binary.clone(), binary),
    ];
    let input = cases.iter().enumerate().map(|(index, (value, _))| json!({"_id": 100 + index, "value": value}));
    let (summary, documents) = import_text(join_lines(input));
    let expected =
        cases.iter().enumerate().map(|(index, case)| json!({"_id": (100 + index).to_string(), "value": case.1}));
    assert_eq!(documents, expected.collect::<Vec<_>>());
    assert_eq!(summary["format"], "json-lines, extended-json");
}

#[test]
fn a_compound_id_becomes_its_json_text() {
    let (_, documents) = import_text(r#"{"_id": {"year": {"$numberInt": "2024"}, "shop": "a"}}"#);
    assert_eq!(documents, [json!({"_id": r#"{"year":2024,"shop":"a"}"#})]);
}

#[test]
fn a_document_with_a_revision_is_not_converted() {
    let (_, documents) = import_text(r#"{"_id":"a","_rev":"1-a","when":{"$date":0}}"#);
    assert_eq!(documents, [json!({"_id": "a", "when": {"$date": 0}})]);
}

#[test]
fn a_feature_collection_gives_one_document_for_each_feature() {
    let features =
        [json!({"id": 7, "type": "Feature", "geometry": null}), json!({"type": "Feature", "geometry": null})];
    let collection = json!({"crs": {"type": "name"}, "features": features, "type": "FeatureCollection"});
    let (summary, documents) = import_text(format!("{collection:#}"));
    assert!(summary["format"] == "geojson" && summary["not_carried"] == 1, "{summary}");
    assert_eq!(documents.len(), 2);
    assert_eq!(documents[1], json!({"_id": "7", "id": 7, "type": "Feature", "geometry": null}));
}

#[test]
fn features_that_share_an_id_are_all_stored() {
    let features = [0, 1, 2].map(|n| json!({"type": "Feature", "id": "-99", "properties": {"n": n}}));
    let (_, documents) = import_text(json!({"type": "FeatureCollection", "features": features}).to_string());
    let ids_and_numbers: Vec<_> =
        documents.iter().map(|feature| json!([feature["_id"], feature["properties"]["n"]])).collect();
    assert_eq!(json!(ids_and_numbers), json!([["-99", 0], ["-99#1", 1], ["-99#2", 2]]));
}

#[test]
fn records_that_span_reads_of_the_input_are_complete() {
    let documents: Vec<_> =
        (0..40).map(|n| json!({"_id": format!("{n:02}"), "text": "é\"".repeat(n * 1000)})).collect();
    let rows: Vec<_> = documents.iter().map(|document| json!({"id": "", "key": "", "doc": document})).collect();
    for input in [join_lines(documents.clone()), json!(documents).to_string(), json!({"rows": rows}).to_string()] {
        assert!(import_text(input).1 == documents);
    }
}
