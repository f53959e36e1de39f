//! The embedded back end's files: recovery, disk errors, permissions and erasure.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use mango_layer::kv::{Bytes, Database, Isolation, KeyRange, Scan, Tx, read_all};
use mango_layer::{Error, Result, Store};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::support::TestDatabase;

async fn put_value(database: &Database, key: &[u8], value: &[u8]) -> Result<()> {
    let write = |tx: Tx| async move {
        tx.set(key, value);
        Ok(())
    };
    database.run(write).await
}

async fn read_keys(database: &Database) -> Vec<Bytes> {
    let read =
        |tx: Tx| async move { read_all(&*tx, Scan::new(KeyRange::all(), usize::MAX), Isolation::Snapshot).await };
    database.read(read).await.unwrap().rows.into_iter().map(|(key, _)| key).collect()
}

async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition().await {
        assert!(Instant::now() < deadline, "timed out waiting until {description}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn make_random_text(length: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), length)
}

fn list_files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flatten().flat_map(|entry| list_files(&entry.path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// A closed database whose journal has one commit for each of the keys `[1]`, `[2]` and `[3]`.
struct JournalFixture {
    directory: TempDir,
    path: PathBuf,
    /// The journal's length before the first of these commits, and after each.
    boundaries: Vec<usize>,
    contents: Vec<u8>,
}

impl JournalFixture {
    async fn create() -> Self {
        let directory = tempdir().unwrap();
        // After one restart, the journal is no longer preallocated.
        put_value(&Database::embedded(&directory).unwrap(), &[0], b"").await.unwrap();
        let (database, path) = (Database::embedded(&directory).unwrap(), directory.path().join("0.jnl"));
        let mut boundaries = vec![fs::read(&path).unwrap().len()];
        for key in 1..=3 {
            put_value(&database, &[key], b"value").await.unwrap();
            boundaries.push(fs::read(&path).unwrap().len());
        }
        drop(database);
        let contents = fs::read(&path).unwrap();
        Self { directory, path, boundaries, contents }
    }

    fn write_with_inverted_byte(&self, length: usize, offset: usize) -> Vec<u8> {
        let mut contents = self.contents[..length].to_vec();
        contents[offset] ^= 0xFF;
        fs::write(&self.path, &contents).unwrap();
        contents
    }
}

#[tokio::test]
async fn any_corrupt_byte_before_the_last_commit_fails_the_open_and_keeps_the_journal() {
    let fixture = JournalFixture::create().await;
    for offset in fixture.boundaries[1]..fixture.boundaries[2] {
        let corrupted = fixture.write_with_inverted_byte(fixture.contents.len(), offset);
        let result = Database::embedded(&fixture.directory);
        assert!(matches!(result, Err(Error::Corruption { .. })), "offset {offset}: {result:?}");
        assert_eq!(fs::read(&fixture.path).unwrap(), corrupted, "offset {offset}");
    }
}

#[tokio::test]
async fn a_corrupt_last_commit_is_detected_after_a_clean_close() {
    let fixture = JournalFixture::create().await;
    fixture.write_with_inverted_byte(fixture.contents.len(), fixture.boundaries[2]);
    assert!(matches!(Database::embedded(&fixture.directory), Err(Error::Corruption { .. })));
}

#[tokio::test]
async fn the_remedy_for_a_corrupt_journal_keeps_the_earlier_commits() {
    let fixture = JournalFixture::create().await;
    fixture.write_with_inverted_byte(fixture.contents.len(), fixture.boundaries[1] + 13);
    let message = Database::embedded(&fixture.directory).unwrap_err().to_string();
    assert!(Command::new("sh").args(["-c", message.split('`').nth(1).unwrap()]).status().unwrap().success());
    assert_eq!(read_keys(&Database::embedded(&fixture.directory).unwrap()).await, [&[0][..], &[1]]);
}

#[tokio::test]
async fn a_torn_last_commit_is_discarded() {
    let fixture = JournalFixture::create().await;
    let (start, end) = (fixture.boundaries[2], fixture.boundaries[3]);
    let incomplete = fixture.contents[..end - 5].to_vec();
    let mut unwritten_value = fixture.contents[..end].to_vec();
    unwritten_value[end - 18..end - 13].fill(0);
    let mut unwritten_header = fixture.contents[..end].to_vec();
    unwritten_header[start..start + 20].fill(0);
    for torn in [incomplete, unwritten_value, unwritten_header] {
        fs::write(&fixture.path, torn).unwrap();
        assert_eq!(read_keys(&Database::embedded(&fixture.directory).unwrap()).await, [&[0][..], &[1], &[2]]);
    }
}

#[tokio::test]
async fn a_torn_commit_is_corruption_only_if_a_later_journal_has_commits() {
    let fixture = JournalFixture::create().await;
    let later_journal = fixture.directory.path().join("1.jnl");
    fs::write(&fixture.path, &fixture.contents[..fixture.boundaries[2] - 5]).unwrap();
    fs::write(&later_journal, &fixture.contents[fixture.boundaries[2]..]).unwrap();
    assert!(matches!(Database::embedded(&fixture.directory), Err(Error::Corruption { .. })));
    fs::write(&later_journal, b"").unwrap();
    assert_eq!(read_keys(&Database::embedded(&fixture.directory).unwrap()).await, [&[0][..], &[1]]);
}

#[tokio::test]
async fn an_interrupted_creation_is_restarted() {
    let creation_order = ["owner", "lock", "0.jnl", "version", "keyspaces/0/v0", "keyspaces/1/v0"];
    for file_count in 1..=creation_order.len() {
        let directory = tempdir().unwrap();
        for path in creation_order[..file_count].iter().map(|name| directory.path().join(name)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, b"").unwrap();
        }
        put_value(&Database::embedded(&directory).unwrap(), b"key", b"").await.unwrap();
        assert_eq!(read_keys(&Database::embedded(&directory).unwrap()).await, ["key"], "{file_count} files");
    }
}

#[tokio::test]
async fn a_database_without_its_version_file_is_not_recreated() {
    let directory = tempdir().unwrap();
    put_value(&Database::embedded(&directory).unwrap(), b"key", b"").await.unwrap();
    let version_file = directory.path().join("version");
    let version = fs::read(&version_file).unwrap();
    fs::remove_file(&version_file).unwrap();
    assert!(matches!(Database::embedded(&directory), Err(Error::Corruption { .. })));
    fs::write(version_file, version).unwrap();
    assert_eq!(read_keys(&Database::embedded(&directory).unwrap()).await, ["key"]);
}

/// A file size limit applies to a whole process, so this runs `test_name` again in a child that ignores `SIGXFSZ`.
/// Returns true in that child.
fn run_in_child_process(test_name: &str) -> bool {
    if std::env::var_os("MANGO_TEST_CHILD").is_some() {
        return true;
    }
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$0" --exact "embedded_storage::$1""#]);
    let output = command.arg(std::env::current_exe().unwrap()).arg(test_name).env("MANGO_TEST_CHILD", "1").output();
    let stdout = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(stdout.contains("1 passed"), "{stdout}");
    false
}

fn set_file_size_limit(bytes: u64) {
    rlimit::Resource::FSIZE.set(bytes, rlimit::INFINITY).unwrap();
}

/// Stores the key `before`, then makes a journal write fail and returns its error.
async fn cause_write_failure(database: &Database) -> Error {
    put_value(database, b"before", b"").await.unwrap();
    set_file_size_limit(2000);
    put_value(database, b"failed", &[7; 3000]).await.unwrap_err()
}

#[tokio::test]
async fn a_failed_journal_write_is_reported_as_maybe_committed() {
    if run_in_child_process("a_failed_journal_write_is_reported_as_maybe_committed") {
        let directory = tempdir().unwrap();
        let error = cause_write_failure(&Database::embedded(&directory).unwrap()).await;
        assert!(error.is_maybe_committed() && error.to_string().contains("may have been applied"), "{error}");
    }
}

#[tokio::test]
async fn a_commit_after_a_disk_error_is_reported_as_not_applied() {
    if run_in_child_process("a_commit_after_a_disk_error_is_reported_as_not_applied") {
        let directory = tempdir().unwrap();
        let database = Database::embedded(&directory).unwrap();
        cause_write_failure(&database).await;
        let error = put_value(&database, b"rejected", b"").await.unwrap_err();
        assert!(!error.is_maybe_committed() && error.to_string().contains("was not applied"), "{error}");
        set_file_size_limit(rlimit::INFINITY);
        drop(database);
        assert!(!read_keys(&Database::embedded(&directory).unwrap()).await.contains(&"rejected".into()));
    }
}

#[tokio::test]
async fn the_database_is_read_only_after_a_disk_error_until_the_disk_recovers() {
    if run_in_child_process("the_database_is_read_only_after_a_disk_error_until_the_disk_recovers") {
        let directory = tempdir().unwrap();
        let database = Database::embedded(&directory).unwrap();
        let tx = database.begin().unwrap();
        let watch = tx.watch(b"later");
        tx.commit().await.unwrap();
        cause_write_failure(&database).await;
        assert!(database.check_writable().is_err());
        assert_eq!(read_keys(&database).await, ["before"]);

        set_file_size_limit(rlimit::INFINITY);
        wait_until("the database is writable", async || database.check_writable().is_ok()).await;
        put_value(&database, b"later", b"").await.unwrap();
        watch.await.unwrap();
        drop(database);
        let mut keys = read_keys(&Database::embedded(&directory).unwrap()).await;
        keys.retain(|key| key != "failed");
        assert_eq!(keys, ["before", "later"]);
    }
}

#[test]
fn the_storage_engine_log_reaches_standard_error() {
    let db = TestDatabase::embedded();
    db.mango(&["collection", "create", "c"]).rows();
    fs::write(db.directory.path().join("input"), json!({"text": make_random_text(100_000)}).to_string()).unwrap();
    let mut command = db.configure(Command::new("sh"));
    command.args(["-c", r#"trap '' XFSZ; ulimit -f 20; exec "$0" import c input"#, env!("CARGO_BIN_EXE_mango")]);
    let stderr = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(stderr.contains("persist failed") && stderr.contains("File too large"), "{stderr}");
}

fn get_mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_new_or_existing_data_directory_is_restricted_to_its_owner() {
    let parent = tempdir().unwrap();
    let path = parent.path().join("data");
    for _ in 0..2 {
        drop(Database::embedded(&path).unwrap());
        assert_eq!(get_mode(&path), 0o700);
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn in_a_directory_with_unrelated_files_only_the_data_files_are_restricted() {
    let directory = tempdir().unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    fs::write(directory.path().join("notes.txt"), b"").unwrap();
    drop(Database::embedded(&directory).unwrap());
    assert_eq!([".", "keyspaces", "0.jnl"].map(|name| get_mode(directory.path().join(name))), [0o755, 0o700, 0o600]);
}

/// Returns `count` documents, and random texts from the first and the last, which compression leaves intact.
fn make_secret_documents(count: usize) -> (Vec<serde_json::Value>, [String; 2]) {
    let documents: Vec<_> =
        (0..count).map(|n| json!({"_id": format!("{n:05}"), "text": make_random_text(24)})).collect();
    let secrets = [0, count - 1].map(|index| documents[index]["text"].as_str().unwrap()[4..20].to_owned());
    (documents, secrets)
}

fn contains_any(directory: &Path, texts: &[String]) -> bool {
    let mut contents = list_files(directory).into_iter().filter_map(|path| fs::read(path).ok());
    contents.any(|bytes| texts.iter().any(|text| memchr::memmem::find(&bytes, text.as_bytes()).is_some()))
}

#[test]
fn a_command_that_drops_a_collection_erases_it_from_journals_and_tables() {
    for document_count in [3, 5000] {
        let (db, (documents, secrets)) = (TestDatabase::embedded(), make_secret_documents(document_count));
        let directory = db.directory.path().join("data");
        db.mango_with(&["import", "kept"], r#"{"_id":"a"}"#).rows();
        db.mango_with(&["import", "dropped"], json!(documents).to_string()).rows();
        assert!(contains_any(&directory, &secrets));
        db.mango(&["collection", "drop", "dropped"]).rows();
        assert!(!contains_any(&directory, &secrets), "{document_count} documents");
        assert_eq!(db.mango(&["export", "kept"]).rows()[0]["_id"], "a");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_open_database_erases_a_dropped_collection() {
    let (directory, (documents, secrets)) = (tempdir().unwrap(), make_secret_documents(3000));
    let store = Store::embedded(&directory).await.unwrap();
    let kept = store.create_collection("kept").await.unwrap();
    crate::support::load_documents(&store.create_collection("dropped").await.unwrap(), documents).await;
    assert!(contains_any(directory.path(), &secrets));
    store.drop_collection("dropped").await.unwrap();
    kept.put(&json!({"_id": "during"})).await.unwrap();
    wait_until("the data is erased", async || !contains_any(directory.path(), &secrets)).await;
    kept.put(&json!({"_id": "after"})).await.unwrap();
    assert_eq!(kept.len().await.unwrap(), 2);
}

#[tokio::test]
async fn an_erasure_that_a_crash_interrupted_is_completed_by_the_next_process() {
    let (db, (documents, secrets)) = (TestDatabase::embedded(), make_secret_documents(3));
    db.collection(documents).await;
    // An open transaction postpones the erasure, so the copy is the state after a crash at this point.
    let open_transaction = db.database().begin().unwrap();
    db.store().await.drop_collection("c").await.unwrap();
    let copy = db.directory.path().join("copy");
    assert!(Command::new("cp").arg("-R").arg(db.directory.path().join("data")).arg(&copy).status().unwrap().success());
    drop(open_transaction);
    assert!(contains_any(&copy, &secrets));
    drop(Database::embedded(&copy).unwrap());
    assert!(!contains_any(&copy, &secrets));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_size_estimate_reads_no_data_blocks() {
    if !run_in_child_process("a_size_estimate_reads_no_data_blocks") {
        return;
    }
    let get_bytes_read =
        || -> u64 { fs::read_to_string("/proc/self/io").unwrap().split_whitespace().nth(1).unwrap().parse().unwrap() };
    let (directory, value) = (tempdir().unwrap(), &make_random_text(8000));
    let write = |tx: Tx| async move {
        (0..7000).for_each(|n| tx.set(&(n as u32).to_be_bytes(), &value.as_bytes()[n..n + 1000]));
        Ok(())
    };
    Database::embedded(&directory).unwrap().run(write).await.unwrap();
    let tx = Database::embedded(&directory).unwrap().begin().unwrap();
    let range = KeyRange { begin: 1000_u32.to_be_bytes().into(), end: 4000_u32.to_be_bytes().into() };
    let bytes_read_before = get_bytes_read();
    let estimate = tx.estimate_bytes(&range).await.unwrap();
    let bytes_read = get_bytes_read() - bytes_read_before;
    assert!((2_000_000..4_000_000).contains(&estimate), "{estimate}");
    assert!(bytes_read < 100_000, "{bytes_read}");
}

#[tokio::test]
async fn the_empty_key_is_stored_scanned_and_cleared() {
    let directory = tempdir().unwrap();
    let database = Database::embedded(&directory).unwrap();
    put_value(&database, b"", b"value").await.unwrap();
    put_value(&database, b"a", b"").await.unwrap();
    assert_eq!(database.begin().unwrap().get(b"", Isolation::Snapshot).await.unwrap().unwrap(), "value");
    assert_eq!(read_keys(&database).await, ["", "a"]);
    let clear = |tx: Tx| async move {
        tx.clear_range(&KeyRange::single(b""));
        Ok(())
    };
    database.run(clear).await.unwrap();
    assert_eq!(read_keys(&database).await, ["a"]);
}
