//! SQLite in process: JSONB documents, expression indexes, prepared statements and a connection for each thread.

use std::cell::RefCell;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use crate::data::{Dataset, increment_population};
use crate::workloads::{MAX_RESULTS, PAGE_SIZE, ReadRequest, SetupStep, System, copy_with_name};

const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -524288;
    PRAGMA mmap_size = 2147483648; PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 10000; PRAGMA threads = 2";
const INSERT: &str = "INSERT INTO docs (id, doc) VALUES (?, jsonb(?))";
const SELECT_DOCUMENTS: &str = "SELECT json(doc) FROM docs";

pub struct Sqlite {
    dataset: &'static Dataset,
    directory: tempfile::TempDir,
    /// Writers queue on this mutex, which is faster than SQLite's sleeping busy handler.
    write_connection: Mutex<Connection>,
}

fn open_connection(directory: &tempfile::TempDir) -> Connection {
    let connection = Connection::open(directory.path().join("cities.db")).unwrap();
    // Without the query planner stability guarantee, each new argument value causes replanning.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).unwrap();
    connection.execute_batch(PRAGMAS).unwrap();
    connection
}

impl Sqlite {
    pub fn new(dataset: &'static Dataset) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let write_connection = open_connection(&directory);
        write_connection.execute_batch("CREATE TABLE docs (n INTEGER PRIMARY KEY, id TEXT UNIQUE, doc BLOB)").unwrap();
        Self { dataset, directory, write_connection: write_connection.into() }
    }

    /// Runs `sql` on this thread's connection, and returns the first column of each row.
    fn select_first_column(&self, sql: &str, arguments: &[Value]) -> Vec<String> {
        thread_local!(static READ_CONNECTION: RefCell<Option<Connection>> = const { RefCell::new(None) });
        READ_CONNECTION.with_borrow_mut(|connection| {
            let mut statement =
                connection.get_or_insert_with(|| open_connection(&self.directory)).prepare_cached(sql).unwrap();
            statement.query_map(params_from_iter(arguments), |row| row.get(0)).unwrap().map(Result::unwrap).collect()
        })
    }

    /// Runs `sql`, which must change exactly one row.
    fn write_row(&self, sql: &str, arguments: [&str; 2]) {
        assert_eq!(self.write_connection.lock().prepare_cached(sql).unwrap().execute(arguments).unwrap(), 1);
    }
}

impl System for Sqlite {
    const NAME: &str = "SQLite";
    type PreparedRead = (String, Vec<Value>);

    async fn run_step(&self, step: SetupStep) {
        let mut write_connection = self.write_connection.lock();
        let sql = match step {
            SetupStep::CreateIndexes => {
                "CREATE INDEX by_name ON docs (doc->>'name');
                CREATE INDEX by_country ON docs (doc->>'country', doc->>'population');
                CREATE INDEX by_timezone ON docs (doc->>'timezone', doc->>'name')"
            }
            SetupStep::DropIndexes => "DROP INDEX by_name; DROP INDEX by_country; DROP INDEX by_timezone",
            // SQLite cannot index array elements; the standard alternative is a junction table.
            SetupStep::CreateArrayIndex => {
                "CREATE TABLE aliases (alias TEXT, n INTEGER, PRIMARY KEY (alias, n)) WITHOUT ROWID;
                INSERT OR IGNORE INTO aliases SELECT value, n FROM docs, json_each(doc, '$.aliases') ORDER BY 1, 2;
                PRAGMA wal_checkpoint(TRUNCATE)"
            }
            SetupStep::DropArrayIndex => "DROP TABLE aliases",
            SetupStep::Load => {
                for batch_start in (0..self.dataset.lines.len()).step_by(1000) {
                    let tx = write_connection.transaction().unwrap();
                    for index in batch_start..self.dataset.lines.len().min(batch_start + 1000) {
                        tx.prepare_cached(INSERT)
                            .unwrap()
                            .execute([&self.dataset.cities[index].id, self.dataset.json(index)])
                            .unwrap();
                    }
                    tx.commit().unwrap();
                }
                return;
            }
        };
        write_connection.execute_batch(sql).unwrap();
    }

    fn prepare_read(&self, read: &ReadRequest) -> Self::PreparedRead {
        let get_min_population =
            |city_index: &usize| Value::from(self.dataset.cities[*city_index].population.cast_signed());
        match read {
            ReadRequest::Point(name) => {
                (format!("{SELECT_DOCUMENTS} WHERE doc->>'name' = ? LIMIT {MAX_RESULTS}"), vec![name.clone().into()])
            }
            ReadRequest::Array(alias) => (
                format!("{SELECT_DOCUMENTS} JOIN aliases USING (n) WHERE alias = ? LIMIT {MAX_RESULTS}"),
                vec![alias.clone().into()],
            ),
            ReadRequest::Scan(low, high) => (
                format!("{SELECT_DOCUMENTS} WHERE doc->>'$.location.lat' BETWEEN ? AND ? LIMIT {MAX_RESULTS}"),
                vec![(*low).into(), (*high).into()],
            ),
            ReadRequest::In { countries, city_index } => (
                format!(
                    "{SELECT_DOCUMENTS} INDEXED BY by_country WHERE doc->>'country' IN (?, ?, ?, ?, ?) AND doc->>'population' >= ? LIMIT {PAGE_SIZE}"
                ),
                countries
                    .iter()
                    .cycle()
                    .take(5)
                    .cloned()
                    .map(Value::from)
                    .chain([get_min_population(city_index)])
                    .collect(),
            ),
            ReadRequest::Range { city_index, is_covered } => {
                let projection =
                    if *is_covered { "SELECT doc->>'country', doc->>'population' FROM docs" } else { SELECT_DOCUMENTS };
                let filter_and_order =
                    "WHERE doc->>'country' = ? AND doc->>'population' >= ? ORDER BY doc->>'population' DESC";
                (
                    format!("{projection} {filter_and_order} LIMIT {PAGE_SIZE}"),
                    vec![self.dataset.cities[*city_index].country.clone().into(), get_min_population(city_index)],
                )
            }
        }
    }

    async fn read(&self, (sql, arguments): &Self::PreparedRead) -> Option<usize> {
        Some(self.select_first_column(sql, arguments).len())
    }

    async fn insert(&self, index: usize, name: Option<&str>) {
        let (json, id) = copy_with_name(self.dataset, index, name);
        self.write_row(INSERT, [&id, &json]);
    }

    async fn update(&self, index: usize) {
        let id = &self.dataset.city(index).id;
        let old_rows = self.select_first_column("SELECT json(doc) FROM docs WHERE id = ?", &[id.clone().into()]);
        self.write_row(
            "UPDATE docs SET doc = jsonb(?) WHERE id = ?",
            [&increment_population(old_rows[0].as_bytes()), id],
        );
    }

    async fn compute_checksum(&self) -> Option<u64> {
        self.select_first_column("SELECT CAST(sum(1 + (doc->>'population')) AS TEXT) FROM docs", &[])[0].parse().ok()
    }
}
