//! The contract of the `kv` traits, which every back end must satisfy.

use std::time::Duration;

use mango_layer::kv::Isolation::{Serializable, Snapshot};
use mango_layer::kv::*;
use mango_layer::{Error, StorageError};
use tokio::time::timeout;

use crate::support::TestDatabase;

test_on_all_backends!(
    a_repeated_read_sees_its_own_snapshot,
    a_commit_fails_only_if_what_it_read_has_changed,
    a_range_read_conflicts_on_gaps_up_to_its_last_row,
    reads_see_one_snapshot_and_their_own_writes,
    atomic_operations_combine_and_never_conflict,
    ranges_page_in_both_directions,
    a_long_scan_may_skip_and_change_its_limit,
    a_large_range_is_cleared_at_once_and_can_be_written_again,
    a_watch_fires_on_a_change,
    the_metadata_version_increases_when_incremented,
    limits_are_inclusive_and_reject_the_whole_commit,
    a_transaction_expires_after_five_seconds,
    the_size_limit_counts_mutation_overhead,
    the_size_limit_counts_conflict_range_overhead,
    the_size_limit_counts_repeated_operations_once,
    a_range_read_does_not_conflict_on_its_own_writes,
    an_oversized_key_reads_as_absent,
    a_reserved_key_cannot_be_read,
);

async fn begin_transaction(db: &TestDatabase) -> Tx {
    let tx = db.database().begin().unwrap();
    tx.read_version().await.unwrap();
    tx
}

async fn put_value(db: &TestDatabase, key: &str, value: &[u8]) {
    db.database()
        .run(|tx| async move {
            tx.set(&db.key(key), value);
            Ok(())
        })
        .await
        .unwrap();
}

async fn get_value(db: &TestDatabase, key: &str) -> Option<Vec<u8>> {
    db.database().read(|tx| async move { tx.get(&db.key(key), Snapshot).await }).await.unwrap().map(Into::into)
}

async fn scan_keys(db: &TestDatabase, tx: &Tx, limit: usize, reverse: bool) -> Vec<String> {
    let scan = Scan { range: KeyRange::prefixed(&db.prefix), limit, reverse };
    let rows = read_all(&**tx, scan, Serializable).await.unwrap().rows;
    rows.iter().map(|(key, _)| String::from_utf8_lossy(&key[db.prefix.len()..]).into()).collect()
}

async fn commit_conflicts(db: &TestDatabase, tx: Tx) -> bool {
    tx.set(&db.key("~"), b"");
    match tx.commit().await {
        Err(Error::Storage(StorageError::Conflict)) => true,
        other => other.map(|()| false).unwrap(),
    }
}

async fn a_commit_fails_only_if_what_it_read_has_changed(db: TestDatabase) {
    let [read, snapshot, blind, explicit, other] =
        futures::future::join_all([(); 5].map(|()| begin_transaction(&db))).await.try_into().ok().unwrap();
    read.get(&db.key("a"), Serializable).await.unwrap();
    snapshot.get(&db.key("a"), Snapshot).await.unwrap();
    blind.set(&db.key("a"), b"blind");
    explicit.add_read_conflict(&KeyRange::single(&db.key("a"))).unwrap();
    other.get(&db.key("b"), Serializable).await.unwrap();
    put_value(&db, "a", b"new").await;
    assert!(commit_conflicts(&db, read).await);
    assert!(commit_conflicts(&db, explicit).await);
    assert!(!commit_conflicts(&db, snapshot).await);
    assert!(!commit_conflicts(&db, blind).await);
    assert!(!commit_conflicts(&db, other).await);

    let tx = begin_transaction(&db).await;
    tx.get(&db.key("a"), Serializable).await.unwrap();
    let db = &db;
    db.database()
        .run(|tx| async move {
            tx.clear_range(&KeyRange::prefixed(&db.prefix));
            Ok(())
        })
        .await
        .unwrap();
    assert!(commit_conflicts(db, tx).await);
}

async fn a_range_read_conflicts_on_gaps_up_to_its_last_row(db: TestDatabase) {
    for key in ["b", "d", "f"] {
        put_value(&db, key, b"").await;
    }
    for (inserted, expected) in [("e", false), ("c", true)] {
        let tx = begin_transaction(&db).await;
        assert_eq!(scan_keys(&db, &tx, 2, false).await, ["b", "d"]);
        put_value(&db, inserted, b"").await;
        assert_eq!(commit_conflicts(&db, tx).await, expected, "{inserted}");
    }
}

async fn reads_see_one_snapshot_and_their_own_writes(db: TestDatabase) {
    for key in ["a", "b", "c", "d"] {
        put_value(&db, key, b"old").await;
    }
    let tx = begin_transaction(&db).await;
    put_value(&db, "a", b"new").await;
    put_value(&db, "e", b"new").await;
    tx.clear_range(&KeyRange { begin: db.key("b"), end: db.key("d") });
    tx.set(&db.key("bb"), b"own");
    tx.clear(&db.key("d"));
    assert_eq!(tx.get(&db.key("a"), Snapshot).await.unwrap().unwrap(), &b"old"[..]);
    assert_eq!(tx.get(&db.key("bb"), Snapshot).await.unwrap().unwrap(), &b"own"[..]);
    assert_eq!(tx.get(&db.key("c"), Snapshot).await.unwrap(), None);
    assert_eq!(scan_keys(&db, &tx, 9, false).await, ["a", "bb"]);
    assert_eq!(scan_keys(&db, &tx, 9, true).await, ["bb", "a"]);
    drop(tx);
    assert_eq!(get_value(&db, "bb").await, None);
}

async fn atomic_operations_combine_and_never_conflict(db: TestDatabase) {
    let mut commits = Vec::new();
    for amount in [200_i64, 100, -1] {
        let tx = begin_transaction(&db).await;
        tx.atomic(&db.key("sum"), MutationType::Add, &amount.to_le_bytes());
        commits.push(tx.commit());
    }
    futures::future::try_join_all(commits).await.unwrap();
    assert_eq!(decode_counter(get_value(&db, "sum").await.as_deref()).unwrap(), 299);

    type Step<'a> = (MutationType, &'a [u8], Option<&'a [u8]>);
    let steps: [Step<'_>; 6] = [
        (MutationType::BitAnd, &[0b0110, 1], Some(&[0b0110, 1])),
        (MutationType::BitOr, &[0b0001, 2, 4], Some(&[0b0111, 3, 4])),
        (MutationType::BitAnd, &[0b0011], Some(&[0b0011])),
        (MutationType::CompareAndClear, &[9], Some(&[0b0011])),
        (MutationType::CompareAndClear, &[0b0011], None),
        (MutationType::Add, &[5], Some(&[5])),
    ];
    for (operation, operand, expected) in steps {
        let tx = begin_transaction(&db).await;
        tx.atomic(&db.key("bits"), operation, operand);
        assert_eq!(tx.get(&db.key("bits"), Snapshot).await.unwrap().as_deref(), expected);
        tx.commit().await.unwrap();
        assert_eq!(get_value(&db, "bits").await.as_deref(), expected);
    }
}

async fn write_numbered_keys(db: &TestDatabase, count: usize, size: usize) -> Vec<String> {
    let names: Vec<String> = (0..count).map(|n| format!("{n:05}")).collect();
    let names_ref = &names;
    let write = |tx: Tx| async move {
        names_ref.iter().for_each(|name| tx.set(&db.key(name), &vec![7; size]));
        Ok(())
    };
    db.database().run(write).await.unwrap();
    names
}

async fn ranges_page_in_both_directions(db: TestDatabase) {
    let mut names = write_numbered_keys(&db, 300, 10_000).await;
    let tx = begin_transaction(&db).await;
    let first = tx.scan(Scan::new(KeyRange::prefixed(&db.prefix), 1000), Snapshot).await.unwrap();
    assert!(first.more && (1..300).contains(&first.rows.len()), "a page is bounded by bytes");
    assert_eq!(scan_keys(&db, &tx, 1000, false).await, names);
    names.reverse();
    assert_eq!(scan_keys(&db, &tx, 250, true).await, names[..250]);
    let backwards = KeyRange { begin: db.key("9"), end: db.key("0") };
    assert_eq!(tx.scan(Scan::new(backwards, 10), Snapshot).await.unwrap(), Page { rows: vec![], more: false });
}

async fn a_large_range_is_cleared_at_once_and_can_be_written_again(db: TestDatabase) {
    write_numbered_keys(&db, 30_000, 1).await;
    let (before, tx) = (begin_transaction(&db).await, begin_transaction(&db).await);
    tx.clear_range(&KeyRange { begin: db.key("00001"), end: db.key("29999") });
    tx.commit().await.unwrap();
    assert_eq!(scan_keys(&db, &begin_transaction(&db).await, 9, true).await, ["29999", "00000"]);
    assert_eq!(get_value(&db, "29998").await, None);
    put_value(&db, "29000", b"again").await;
    assert_eq!(scan_keys(&db, &begin_transaction(&db).await, 9, false).await, ["00000", "29000", "29999"]);
    assert_eq!(scan_keys(&db, &before, 2, false).await, ["00000", "00001"]);
}

async fn a_watch_fires_on_a_change(db: TestDatabase) {
    let tx = begin_transaction(&db).await;
    let mut watch = tx.watch(&db.key("w"));
    tx.commit().await.unwrap();
    put_value(&db, "other", b"1").await;
    assert!(timeout(Duration::from_millis(100), &mut watch).await.is_err());
    put_value(&db, "w", b"1").await;
    timeout(Duration::from_secs(20), watch).await.unwrap().unwrap();

    let abandoned = begin_transaction(&db).await.watch(&db.key("w"));
    assert!(abandoned.await.is_err());
}

async fn the_metadata_version_increases_when_incremented(db: TestDatabase) {
    let before = begin_transaction(&db).await;
    let metadata_version = before.metadata_version().await.unwrap();
    db.database()
        .run(|tx| async move {
            tx.increment_metadata_version();
            Ok(())
        })
        .await
        .unwrap();
    assert!(begin_transaction(&db).await.metadata_version().await.unwrap() > metadata_version);
    assert_eq!(before.metadata_version().await.unwrap(), metadata_version);
    assert!(!commit_conflicts(&db, before).await);
}

async fn limits_are_inclusive_and_reject_the_whole_commit(db: TestDatabase) {
    let db = &db;
    let commit = async |key: usize, value: usize, count: u8| {
        let write = |tx: Tx| async move {
            (0..count).for_each(|n| tx.set(&db.key(vec![n; key - db.prefix.len()]), &vec![0; value]));
            Ok(())
        };
        db.database().run(write).await
    };
    assert!(matches!(commit(MAX_KEY + 1, 0, 1).await, Err(Error::Storage(StorageError::KeyTooLarge))));
    assert!(matches!(commit(100, MAX_VALUE + 1, 1).await, Err(Error::Storage(StorageError::ValueTooLarge))));
    assert!(matches!(commit(100, MAX_VALUE, 100).await, Err(Error::Storage(StorageError::TransactionTooLarge))));
    assert_eq!(scan_keys(db, &begin_transaction(db).await, 1, false).await.len(), 0);
    commit(MAX_KEY, MAX_VALUE, 1).await.unwrap();
}

async fn a_transaction_expires_after_five_seconds(db: TestDatabase) {
    let tx = begin_transaction(&db).await;
    tx.get(&db.key("a"), Serializable).await.unwrap();
    // A cluster forgets old versions only as it commits new ones.
    for _ in 0..14 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        put_value(&db, "tick", b"").await;
    }
    tx.set(&db.key("a"), b"late");
    assert!(matches!(tx.commit().await, Err(Error::Storage(StorageError::TooOld))));
}

#[cfg(feature = "fdb")]
#[tokio::test]
async fn an_unreachable_cluster_is_an_error_and_not_a_hang() {
    // Bound, so that nothing else is there, and never answered.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("none:none@{}", silent.local_addr().unwrap())).unwrap();
    let database = Database::from(crate::support::connect(file.path().to_str().unwrap()))
        .with_deadline(Duration::from_millis(300));
    let error = mango_layer::Store::open(database, b"x").await.unwrap_err();
    assert!(error.to_string().contains("is it running and reachable"), "{error}");
}

/// The embedded back end caches values and ranges, and must not serve them to an earlier or a later snapshot.
async fn a_repeated_read_sees_its_own_snapshot(db: TestDatabase) {
    let (database, db, mut random) = (db.database(), &db, crate::support::random::Random::new(1));
    let mut short_key = || db.key((0..random.below(7)).map(|_| random.pick(b"ab")).collect::<Vec<_>>());
    let ranges = [(); 12].map(|()| KeyRange::prefixed(&short_key()));
    let mut earlier = database.begin().unwrap();
    for round in 0..60_u8 {
        let key = &short_key();
        let change = |tx: Tx| async move {
            match round % 5 {
                0 => tx.clear(key),
                1 => tx.clear_range(&KeyRange::prefixed(key)),
                _ => tx.set(key, &[round]),
            }
            Ok(())
        };
        database.run(change).await.unwrap();
        let later = database.begin().unwrap();
        for (tx, range) in [&later, &earlier].into_iter().flat_map(|tx| ranges.iter().map(move |range| (tx, range))) {
            let read = async |isolation| {
                let rows = tx.scan(Scan::new(range.clone(), 1 + usize::from(round % 4)), isolation).await.unwrap().rows;
                (rows, tx.get(&range.begin, isolation).await.unwrap())
            };
            assert_eq!(read(Isolation::Snapshot).await, read(Isolation::Serializable).await, "round {round}");
        }
        earlier = later;
    }
}

async fn a_long_scan_may_skip_and_change_its_limit(db: TestDatabase) {
    let (db, key) = (&db, |n: usize| db.key(format!("{n:04}")));
    let fill = |tx: Tx| async move {
        (0..3000).for_each(|n| tx.set(&key(n), &[n as u8; 500]));
        Ok(())
    };
    db.database().run(fill).await.unwrap();
    let (tx, mut next) = (begin_transaction(db).await, 0);
    for (skipped, limit) in [(0, 100), (0, 100), (0, 100), (1, 70), (0, 150), (500, 100), (0, 100), (0, 1), (0, 100)] {
        next += skipped;
        let page = tx.scan(Scan::new(KeyRange { begin: key(next), end: key(3000) }, limit), Snapshot).await.unwrap();
        assert!(page.more && (1..=limit).contains(&page.rows.len()));
        for (stored, value) in page.rows {
            assert_eq!((stored.to_vec(), value[0]), (key(next), next as u8));
            next += 1;
        }
    }
}

/// Checks that a transaction with `operations`, whose size is `operation_bytes`, can be padded to exactly the limit.
async fn assert_transaction_size(db: &TestDatabase, operation_bytes: usize, operations: impl Fn(&Tx)) {
    let padding_key = |index: usize| db.key(format!("padding{index:03}"));
    let overhead = MUTATION_OVERHEAD_BYTES + 3 * padding_key(0).len() + 1;
    for excess in [1, 0] {
        let value_bytes = MAX_TRANSACTION + excess - operation_bytes - 100 * overhead;
        let write = |tx: Tx| {
            let operations = &operations;
            async move {
                tx.read_version().await?;
                operations(&tx);
                (0..100).for_each(|index| tx.set(&padding_key(index), &vec![0; (value_bytes + index) / 100]));
                Ok(())
            }
        };
        match db.database().with_deadline(Duration::from_secs(120)).run(write).await {
            Err(Error::Storage(StorageError::TransactionTooLarge)) if excess == 1 => {}
            Ok(()) if excess == 0 => {}
            unexpected => panic!("{excess} bytes over the limit: {unexpected:?}"),
        }
    }
}

async fn the_size_limit_counts_mutation_overhead(db: TestDatabase) {
    let key_bytes = db.key("a").len();
    let (set_or_atomic, clear, clear_range) = (3 * key_bytes + 1 + 8, 4 * key_bytes + 2, 4 * key_bytes);
    let metadata_version = 3 * 17 + 1 + 14;
    let size = 5 * MUTATION_OVERHEAD_BYTES + 2 * set_or_atomic + clear + clear_range + metadata_version;
    assert_transaction_size(&db, size, |tx| {
        tx.set(&db.key("a"), &[0; 8]);
        tx.atomic(&db.key("b"), MutationType::Add, &[0; 8]);
        tx.clear(&db.key("c"));
        tx.clear_range(&KeyRange { begin: db.key("d"), end: db.key("e") });
        tx.increment_metadata_version();
    })
    .await;
}

async fn the_size_limit_counts_conflict_range_overhead(db: TestDatabase) {
    let key = |index: usize| db.key(format!("{index:04}"));
    assert_transaction_size(&db, 1000 * (24 + 2 * key(0).len() + 1), |tx| {
        (0..1000).for_each(|index| tx.add_read_conflict(&KeyRange::single(&key(index))).unwrap());
    })
    .await;
}

async fn the_size_limit_counts_repeated_operations_once(db: TestDatabase) {
    let key_bytes = db.key("a").len();
    let size = 2 * (MUTATION_OVERHEAD_BYTES + 3 * key_bytes + 1 + 8) + 24 + 2 * key_bytes;
    assert_transaction_size(&db, size, |tx| {
        for _ in 0..100 {
            tx.set(&db.key("a"), &[0; 8]);
            tx.atomic(&db.key("b"), MutationType::Add, &[0; 8]);
            tx.add_read_conflict(&KeyRange { begin: db.key("c"), end: db.key("e") }).unwrap();
            tx.add_read_conflict(&KeyRange { begin: db.key("d"), end: db.key("f") }).unwrap();
        }
    })
    .await;
}

async fn a_range_read_does_not_conflict_on_its_own_writes(db: TestDatabase) {
    for (concurrent_key, expected) in [("b", false), ("cc", false), ("a", true), ("bb", true), ("d", true)] {
        let tx = begin_transaction(&db).await;
        tx.set(&db.key("b"), b"own");
        tx.clear_range(&KeyRange { begin: db.key("c"), end: db.key("d") });
        scan_keys(&db, &tx, 100, false).await;
        put_value(&db, concurrent_key, b"").await;
        assert_eq!(commit_conflicts(&db, tx).await, expected, "{concurrent_key}");
    }
}

async fn an_oversized_key_reads_as_absent(db: TestDatabase) {
    put_value(&db, "b", b"").await;
    let (tx, oversized) = (begin_transaction(&db).await, db.key("a".repeat(70_000)));
    assert_eq!(tx.get(&oversized, Serializable).await.unwrap(), None);
    let page = tx.scan(Scan::new(KeyRange { begin: oversized, end: db.key("c") }, 10), Snapshot).await.unwrap();
    assert_eq!(page.rows, [(db.key("b").into(), Bytes::new())]);
}

async fn a_reserved_key_cannot_be_read(db: TestDatabase) {
    let result = begin_transaction(&db).await.get(b"\xffcleared", Snapshot).await;
    assert!(matches!(result, Err(Error::Storage(StorageError::ReservedKey))), "{result:?}");
}
