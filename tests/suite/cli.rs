//! The commands, on the bundled sample.

use std::io::Read;
use std::process::Stdio;

use serde_json::json;

use crate::support::TestDatabase;

test_on_all_backends!(
    the_sample_is_imported_indexed_found_and_checked,
    invalid_input_exits_with_status_2_and_names_the_cause,
    every_index_subcommand_changes_the_catalog
);

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data/cities-sample.jsonl.gz");

async fn the_sample_is_imported_indexed_found_and_checked(db: TestDatabase) {
    assert_eq!(db.mango(&["import", "cities", SAMPLE]).rows()[0]["stored"], 10_000);
    let mut french: Vec<u64> = db
        .mango(&["export", "cities"])
        .rows()
        .iter()
        .filter(|city| city["country"] == "FR")
        .map(|city| city["population"].as_u64().unwrap())
        .collect();
    french.sort_unstable_by(|a, b| b.cmp(a));
    let largest = r#"{"selector":{"country":"FR"},"sort":[{"population":"desc"}],"limit":5,"fields":["population"]}"#;
    assert_eq!(
        db.mango(&["explain", "cities", largest]).rows()[0]["suggested_command"],
        "mango index create cities country population"
    );

    db.mango(&["index", "create", "cities", "country", "population", "--no-wait"]).rows();
    assert_eq!(db.mango(&["index", "list", "cities"]).rows()[0]["state"], "building");
    db.mango(&["worker", "--once"]).rows();
    let found = db.mango_with(&["find", "cities", "-"], largest);
    assert_eq!(
        found.rows(),
        french[..5].iter().map(|population| json!({"population": population})).collect::<Vec<_>>()
    );
    assert!(found.stderr.contains("\"bookmark\":") && !found.stderr.contains("warning"));
    assert_eq!(db.mango(&["count", "cities", largest]).rows(), [french.len()]);
    assert_eq!(db.mango(&["find", "cities", largest, "--all"]).rows().len(), french.len());
    assert_eq!(db.mango(&["explain", "cities", largest, "--analyze"]).rows()[0]["analysis"]["keys_examined"], 5);
    assert_eq!(db.mango(&["check", "cities"]).rows()[0]["entries"], 10_000);

    let mut export = db.command(&["export", "cities"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    export.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = export.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "a closed pipe is quiet");

    // Opened last, since an embedded database takes one process at a time.
    let key = &db.read_subspace(4).await.remove(0).0;
    db.database()
        .run(|tx| async move {
            tx.clear(key);
            Ok(())
        })
        .await
        .unwrap();
    let db = db.close();
    db.mango(&["check", "cities"]).assert_fails(1, "1 differences remain");
    assert_eq!(db.mango(&["check", "cities", "--repair"]).rows()[0]["problems"][0]["fault"], "missing");
    db.mango(&["check", "cities"]).rows();
}

async fn invalid_input_exits_with_status_2_and_names_the_cause(db: TestDatabase) {
    db.mango(&["collection", "create", "c"]).rows();
    for (arguments, message) in [
        (&["find", "none", r#"{"selector":{}}"#][..], "there is no collection \"none\"; `mango collection list`"),
        (&["find", "c", r#"{"selector":{"a":}}"#], "the query is not JSON: expected value at line 1 column 18"),
        (&["find", "c", r#"{"selector":{"a":{"$frob":1}}}"#], "Invalid operator: $frob"),
        (&["find", "c", r#"{"a":1}"#], "Missing required key: selector"),
        (&["index", "drop", "c", "x\u{1b}[2J"], r#"there is no index "x\u{1b}[2J""#),
        (&["index", "create", "c"], "at least one field"),
        (&["import", "c", "absent.json"], "cannot read absent.json"),
        (&["sql", "DROP INDEX"], "Line: 1, Column: 11"),
        (&["--db", "a", "--cluster-file", "b", "collection", "list"], "choose one"),
        (&["--db", "absent", "collection", "list"], "there is no database in absent"),
    ] {
        db.mango(arguments).assert_fails(2, message);
    }
    assert_eq!(db.mango(&["collection", "list"]).rows(), [json!({"name": "c", "documents": 0})]);
    assert!(db.mango(&["completions", "bash"]).stdout.contains("mango__"));
}

async fn every_index_subcommand_changes_the_catalog(db: TestDatabase) {
    let documents: String = crate::support::create_numbered(700).map(|document| format!("{document}\n")).collect();
    db.mango_with(&["import", "c"], documents).rows();
    let index = |arguments: &str| db.mango(&["index"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>());
    index("create c tens --name i --unique").assert_fails(1, "share a value");
    index(r#"create c tens n:desc --name i --include a,b --filter {"n":{"$gt":5}} --property comment=hello"#).rows();
    index("create c n --name i").assert_fails(2, "--replace");
    assert_eq!(index("create c n --name i --if-not-exists").rows()[0]["result"], "exists");
    for step in [
        "create c n --name i --replace --no-wait",
        "pause c i",
        "rate c i 5000",
        "resume c i",
        "alter c i maintenance=deferred",
    ] {
        index(step).rows();
    }
    for step in
        ["rebuild c i --no-wait", "cancel c i", "rollback c i 2", "rebuild c", "create c tens --type bitmap --name few"]
    {
        index(step).rows();
    }
    assert_eq!(index("history c i").rows().iter().map(|row| row["version"].clone()).collect::<Vec<_>>(), [2, 3, 4, 2]);
    assert_eq!(index("show c i").rows()[0]["definition"]["include"], json!(["a", "b"]));
    assert_eq!(index("list c --type bitmap").rows().len(), 1);
    assert_eq!(db.mango(&["sql", "drop index I on C; show index from c"]).rows()[1]["name"], "few");
}

/// Runs a command on a pseudo-terminal, and returns what it printed.
#[cfg(target_os = "linux")]
fn run_on_terminal(db: &TestDatabase, arguments: &str) -> String {
    let mut command = db.configure(std::process::Command::new("script"));
    command.args(["-qec", &format!("'{}' {arguments}", env!("CARGO_BIN_EXE_mango")), "/dev/null"]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[cfg(target_os = "linux")]
#[test]
fn control_and_bidirectional_characters_are_escaped_on_a_terminal_only() {
    let (db, text) = (TestDatabase::embedded(), "a\u{202e}b\u{9b}c\u{2066}d\u{7f}");
    db.mango_with(&["import", "c"], json!({"_id": "x", text: text}).to_string()).rows();
    for arguments in ["export c", r#"find c '{"selector":{}}'"#] {
        let printed = run_on_terminal(&db, arguments);
        assert_eq!(printed.matches(r"a\u202eb\u009bc\u2066d\u007f").count(), 2, "{printed:?}");
    }
    assert!(db.mango(&["export", "c"]).stdout.contains(text));
}

/// The second program is this one without ICU4C; `scripts/test` builds it.
#[cfg(feature = "icu4c")]
#[test]
#[ignore = "needs MANGO_WITHOUT_ICU4C"]
fn data_indexed_under_icu4c_is_usable_without_it_and_rebuilt_by_the_worker() {
    for db in [
        TestDatabase::embedded(),
        #[cfg(feature = "fdb")]
        TestDatabase::cluster(),
    ] {
        let without = |arguments: &[&str], input: &str| {
            let mut command = db.configure(std::process::Command::new(std::env::var("MANGO_WITHOUT_ICU4C").unwrap()));
            command.args(arguments);
            crate::support::program::CommandOutput::capture(command, input.as_bytes())
        };
        db.mango(&["collection", "create", "cities", "--collator", "icu4c"]).rows();
        db.mango(&["import", "cities", SAMPLE]).rows();
        db.mango(&["sql", "CREATE INDEX by_name ON cities (name); CREATE INDEX few ON cities (country) USING BITMAP"])
            .rows();
        let find = ["find", "cities", r#"{"selector":{"name":{"$gte":"San","$lt":"Sao"}},"sort":["name"]}"#, "--all"];
        let expected = db.mango(&find).rows();
        assert!(expected.len() > 100 && without(&find, "").rows() == expected);

        without(&["import", "cities"], r#"{"name":"Zed"}"#).rows();
        without(&["worker", "--once"], "").rows();
        let indexes = without(&["index", "list", "cities"], "").rows();
        let is_rebuilt = |index: &serde_json::Value| index["collator"].as_str().unwrap().starts_with("icu4x");
        assert!(indexes.len() == 2 && indexes.iter().all(is_rebuilt), "{indexes:?}");
        let found = without(&find, "");
        assert!(found.rows() == expected && !found.stderr.contains("warning"));
        let report = without(&["check", "cities"], "").rows().remove(0);
        assert!(report["documents"] == 10_001 && report["unchecked"] == json!([]));
    }
}
