//! `mango export`, and importing its output.

use crate::support::TestDatabase;

test_on_all_backends!(an_export_round_trips, an_export_lists_what_it_omits, a_failed_index_is_not_exported);

/// Returns the lines of `export`. The `_rev` of an index's design document identifies one copy of it, so it is removed.
fn remove_index_revisions(export: &str) -> Vec<String> {
    let remove_revision = |line: &str| match line.split_once(r#","language":"query""#) {
        Some((id_and_revision, rest)) => format!("{}{rest}", id_and_revision.split_once(r#","_rev""#).unwrap().0),
        None => line.into(),
    };
    export.lines().map(remove_revision).collect()
}

async fn an_export_round_trips(db: TestDatabase) {
    let input = r#"{"_id":"a","z":1.10,"a":123456789012345678901234567890,"e":-1E+2,"s":"\u00e9","__v":0}
        {"_id":"_design/notes","about":"plain"}
        {"_id":"_design/old","language":"query","views":{"v":{"map":{"fields":{"z":"asc"},"partial_filter_selector":{"a":{"$gt":100000000000000000000001}}}}}}
        {"_id":"_design/js","views":{"v":{"map":"function(doc){}"}}}"#;
    let first = db.mango_with(&["import", "first"], input);
    assert!(first.rows()[0]["indexes"] == 1 && first.stderr.contains("not imported: _design/js"), "{first:?}");
    let statements = "CREATE UNIQUE INDEX u ON first (a DESC, s) INCLUDE (e); CREATE INDEX t ON first (s) USING TERM WITH (analyzer = french);
        CREATE INDEX b ON first (z) USING BITMAP; CREATE INDEX near ON first (v) USING IVF_PQ WITH (dimension = 4, maintenance = deferred)";
    db.mango(&["sql", statements]).rows();
    let update = r#"{"_id":"b"} {"_id":"a","z":1.10,"a":123456789012345678901234567890,"e":-1E+2,"s":"\u00e9"}"#;
    db.mango_with(&["import", "first"], update).rows();

    let export = db.mango(&["export", "first", "--indexes"]).stdout;
    assert!(export.contains(r#""z":1.10,"a":123456789012345678901234567890,"e":-1E+2,"s":"\u00e9"}"#));
    assert!(export.contains("100000000000000000000001"));
    for _ in 0..2 {
        assert_eq!(db.mango_with(&["import", "second"], &export).rows()[0]["indexes"], 5);
        let second_export = db.mango(&["export", "second", "--indexes"]).stdout;
        assert_eq!(remove_index_revisions(&second_export), remove_index_revisions(&export));
    }
}

async fn an_export_lists_what_it_omits(db: TestDatabase) {
    db.mango_with(&["import", "c"], r#"{"_id":"a","email":"a"} {"_id":"_local/x"} {"_id":"_local/y"}"#).rows();
    db.mango(&["index", "create", "c", "email", "--unique", "--name", "by_email"]).rows();
    let server = db.serve();
    server.client.ok("PUT", "/c/_security", serde_json::json!({"members": {"names": ["ann"]}}));
    drop(server);
    let output = db.mango(&["export", "c"]);
    assert_eq!(output.rows().len(), 1);
    for omitted in ["by_email (unique)", "--indexes", "2 _local documents", "_security"] {
        assert!(output.stderr.contains(omitted), "{omitted}: {output:?}");
    }
    assert!(!db.mango(&["export", "c", "--indexes"]).stderr.contains("by_email"));
}

async fn a_failed_index_is_not_exported(db: TestDatabase) {
    db.mango_with(&["import", "c"], r#"{"email":"a"} {"email":"a"}"#).rows();
    db.mango(&["index", "create", "c", "email", "--unique", "--name", "by_email", "--no-wait"]).rows();
    db.mango(&["worker", "--once"]);
    assert_eq!(db.mango(&["index", "list", "c"]).rows()[0]["state"], "failed");
    let export = db.mango(&["export", "c", "--indexes"]);
    assert!(export.stderr.contains("by_email"), "{export:?}");
    assert_eq!(db.mango_with(&["import", "copy"], export.stdout).rows()[0]["indexes"], 0);
}
