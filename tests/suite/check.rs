//! `check` finds the differences between indexes and documents, and `repair` removes them.

use mango_layer::kv::Tx;
use mango_layer::{Collection, InconsistencyKind};

use crate::support::random::{Random, list_definitions_of_every_type};
use crate::support::{TestDatabase, assert_clean, create_index};

test_on_all_backends!(
    check_reports_the_entries_of_a_deleted_document,
    check_reports_missing_and_stale_entries,
    check_lists_the_same_problems_each_time,
    repair_restores_every_key,
);

/// An indexed collection, with the index keys that it had before any corruption.
struct Fixture<'a> {
    db: &'a TestDatabase,
    collection: Collection,
    original_rows: Vec<(Vec<u8>, Vec<u8>)>,
}

impl<'a> Fixture<'a> {
    async fn new(db: &'a TestDatabase) -> Self {
        let mut random = Random::new(1);
        let collection = db.collection((0..60).map(|n| random.document(&format!("d{n}")))).await;
        for (name, definition) in list_definitions_of_every_type() {
            create_index(&collection, name, definition).await;
        }
        Self { db, collection, original_rows: db.read_subspace(4).await }
    }

    /// Inserts and deletes the document `deleted`, and writes its entries back.
    async fn add_dangling_entries(&self) {
        let written = self.collection.put(&Random::new(2).document("deleted")).await.unwrap();
        self.collection.indexes().run_maintenance_until_idle().await.unwrap();
        let rows = &self.db.read_subspace(4).await;
        self.collection.delete("deleted", &written.rev).await.unwrap();
        self.collection.indexes().run_maintenance_until_idle().await.unwrap();
        assert_eq!(self.db.read_subspace(4).await, self.original_rows);
        self.db
            .database()
            .run(|tx| async move {
                rows.iter().for_each(|(key, value)| tx.set(key, value));
                Ok(())
            })
            .await
            .unwrap();
    }

    /// Clears one entry in seven, and overwrites another.
    async fn corrupt_entries(&self) {
        const TUPLE_ZERO: u8 = 0x14;
        // Entries are in subspace 0 of their generation, whose number has two bytes.
        let subspace_offset = self.db.key(foundationdb_tuple::pack(&(7, 1, 4))).len() + 2;
        let corrupt = |tx: Tx| async move {
            for (number, (key, value)) in
                self.original_rows.iter().enumerate().filter(|(_, (key, _))| key[subspace_offset] == TUPLE_ZERO)
            {
                match number % 7 {
                    0 => tx.clear(key),
                    1 => tx.set(key, &vec![1; value.len()]),
                    _ => {}
                }
            }
            Ok(())
        };
        self.db.database().run(corrupt).await.unwrap();
    }
}

async fn check_reports_the_entries_of_a_deleted_document(db: TestDatabase) {
    let fixture = Fixture::new(&db).await;
    fixture.add_dangling_entries().await;
    let problems = fixture.collection.indexes().check().await.unwrap().problems;
    assert!(
        problems
            .iter()
            .any(|problem| problem.kind == InconsistencyKind::Dangling && problem.id.as_deref() == Some("deleted")),
        "{problems:?}"
    );
}

async fn check_reports_missing_and_stale_entries(db: TestDatabase) {
    let fixture = Fixture::new(&db).await;
    fixture.corrupt_entries().await;
    let report = fixture.collection.indexes().check().await.unwrap();
    assert!(!report.is_clean() && report.repaired == 0);
    for kind in [InconsistencyKind::Missing, InconsistencyKind::Stale] {
        assert!(report.problems.iter().any(|problem| problem.kind == kind), "{report:?}");
    }
}

async fn check_lists_the_same_problems_each_time(db: TestDatabase) {
    let fixture = Fixture::new(&db).await;
    fixture.add_dangling_entries().await;
    fixture.corrupt_entries().await;
    let report = fixture.collection.indexes().check().await.unwrap();
    assert!(report.differences > report.problems.len() as u64, "the list is not truncated");
    for _ in 0..5 {
        assert_eq!(fixture.collection.indexes().check().await.unwrap(), report);
    }
}

async fn repair_restores_every_key(db: TestDatabase) {
    let fixture = Fixture::new(&db).await;
    fixture.add_dangling_entries().await;
    fixture.corrupt_entries().await;
    assert!(fixture.collection.indexes().repair().await.unwrap().is_clean());
    assert_eq!(db.read_subspace(4).await, fixture.original_rows);
    assert_clean(&fixture.collection).await;
}
