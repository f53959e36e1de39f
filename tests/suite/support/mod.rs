//! A fresh database for each test, and small helpers.

pub mod faults;
pub mod layout;
pub mod logs;
pub mod oracle;
pub mod program;
pub mod random;
pub mod runtime;
mod text_oracle;
pub mod waiting;

use std::sync::Arc;

use mango_layer::kv::{Backend, Database, Embedded, Isolation, KeyRange, Scan, read_all};
use mango_layer::{Collection, Definition, DocumentWrite, Index, Query, Store};
use serde_json::{Value, json};

use self::faults::{Faults, Faulty};

/// Runs each `async fn name(db: TestDatabase)` on both back ends.
macro_rules! test_on_all_backends {
    ($($name:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $name() {
                super::$name(crate::support::TestDatabase::embedded()).await;
            })*
        }

        #[cfg(feature = "fdb")]
        mod fdb {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $name() {
                super::$name(crate::support::TestDatabase::cluster()).await;
            })*
        }
    };
}

/// A back end, and a prefix in it that belongs to one test.
pub struct TestDatabase {
    backend: std::sync::OnceLock<Arc<dyn Backend>>,
    pub name: String,
    pub prefix: Vec<u8>,
    pub cluster_file: Option<String>,
    pub directory: tempfile::TempDir,
}

impl TestDatabase {
    fn new(cluster_file: Option<String>) -> Self {
        let name = format!("test-{:016x}", rand::random::<u64>());
        let (prefix, directory) = (foundationdb_tuple::pack(&name), tempfile::tempdir().unwrap());
        Self { backend: Default::default(), name, prefix, cluster_file, directory }
    }

    /// Returns an empty database on the same type of back end.
    pub fn create_sibling(&self) -> Self {
        Self::new(self.cluster_file.clone())
    }

    pub fn embedded() -> Self {
        Self::new(None)
    }

    #[cfg(feature = "fdb")]
    pub fn cluster() -> Self {
        Self::new(Some(std::env::var("MANGO_TEST_CLUSTER_FILE").expect("scripts/test sets MANGO_TEST_CLUSTER_FILE")))
    }

    pub fn backend(&self) -> Arc<dyn Backend> {
        let open = || -> Arc<dyn Backend> {
            #[cfg(feature = "fdb")]
            if let Some(file) = &self.cluster_file {
                return Arc::new(connect(file));
            }
            Arc::new(Embedded::open(self.directory.path().join("data"), 32 << 20).unwrap())
        };
        self.backend.get_or_init(open).clone()
    }

    /// Releases the directory, so that the program can open it.
    pub fn close(mut self) -> Self {
        self.backend.take();
        self
    }

    pub fn database(&self) -> Database {
        Database::new(self.backend())
    }

    /// Each store has its own caches, like a separate process.
    pub async fn store(&self) -> Store {
        Store::open(self.database(), &self.prefix).await.unwrap()
    }

    pub async fn store_with(&self, faults: Arc<dyn Faults>) -> Store {
        Store::open(Faulty::new(self.backend(), faults), &self.prefix).await.unwrap()
    }

    pub async fn collection(&self, documents: impl IntoIterator<Item = Value>) -> Collection {
        let collection = self.store().await.create_collection("c").await.unwrap();
        load_documents(&collection, documents).await;
        collection
    }

    pub fn key(&self, rest: impl AsRef<[u8]>) -> Vec<u8> {
        [&self.prefix[..], rest.as_ref()].concat()
    }

    /// Returns the rows under a tuple of the first collection; `docs/format.md` has the numbers.
    pub async fn read_subspace(&self, tuple: impl foundationdb_tuple::TuplePack) -> Vec<(Vec<u8>, Vec<u8>)> {
        let prefix = self.key([foundationdb_tuple::pack(&(7, 1)), foundationdb_tuple::pack(&tuple)].concat());
        let all = &Scan::new(KeyRange::prefixed(&prefix), usize::MAX);
        let page =
            self.database().read(|tx| async move { read_all(&*tx, all.clone(), Isolation::Snapshot).await }).await;
        page.unwrap().rows.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// Returns the number of generations of the first collection that have any key.
    pub async fn count_stored_generations(&self) -> usize {
        let start = self.key(foundationdb_tuple::pack(&(7, 1, 4))).len();
        let mut numbers: Vec<_> =
            self.read_subspace(4).await.into_iter().map(|(key, _)| key[start..][..2].to_vec()).collect();
        numbers.dedup();
        numbers.len()
    }
}

#[cfg(feature = "fdb")]
#[expect(unsafe_code, reason = "the client is started once, and stopped when the process exits")]
mod client {
    use std::sync::{Mutex, mpsc};
    use std::thread::JoinHandle;

    /// The thread that started the client. It has to outlive the tests, and be the one to stop it.
    static OWNER: Mutex<Option<(mpsc::SyncSender<()>, JoinHandle<()>)>> = Mutex::new(None);

    /// `exit` destroys the main thread's locals first, and only then the statics that the client's thread is using.
    /// A handler from `atexit` would come after some of those.
    struct StopAtExit;

    impl Drop for StopAtExit {
        fn drop(&mut self) {
            if let Some((running, owner)) = OWNER.lock().unwrap().take() {
                drop(running);
                owner.join().unwrap();
            }
        }
    }

    /// The test harness has no other way to run code on the main thread.
    #[used]
    #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
    static BEFORE_MAIN: extern "C" fn() = {
        extern "C" fn arm() {
            thread_local!(static STOP: StopAtExit = const { StopAtExit });
            STOP.with(|_| ());
        }
        arm
    };

    pub fn connect(cluster_file: &str) -> foundationdb::Database {
        OWNER.lock().unwrap().get_or_insert_with(|| {
            let (running, until_exit) = mpsc::sync_channel(0);
            let owner = std::thread::spawn(move || {
                // SAFETY: this runs once, and `StopAtExit` ends the thread before the process exits.
                let _network = unsafe { foundationdb::boot() };
                until_exit.iter().for_each(drop);
            });
            running.send(()).unwrap();

            (running, owner)
        });
        foundationdb::Database::from_path(cluster_file).unwrap()
    }
}

#[cfg(feature = "fdb")]
pub use client::connect;

/// Returns `usual` times `MANGO_CASES`.
pub fn scale_case_count(usual: u64) -> u64 {
    usual * std::env::var("MANGO_CASES").map_or(1, |factor| factor.parse().unwrap())
}

pub async fn load_documents(collection: &Collection, documents: impl IntoIterator<Item = Value>) {
    let writes = documents.into_iter().map(|document| DocumentWrite::new(&document).unwrap()).collect();
    collection.write_many(writes).await.unwrap().into_iter().for_each(|outcome| drop(outcome.unwrap()));
}

/// Writes a document regardless of its current revision.
pub async fn overwrite_document(collection: &Collection, mut document: Value) -> mango_layer::Result<()> {
    let stored: Option<Value> = collection.get(document["_id"].as_str().unwrap()).await?;
    document["_rev"] = stored.map_or(Value::Null, |stored| stored["_rev"].clone());
    collection.put(&document).await.map(drop)
}

/// `{"_id": "00007", "n": 7, "tens": 0}` and so on.
pub fn create_numbered(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|n| json!({"_id": format!("{n:05}"), "n": n, "tens": n / 10}))
}

pub async fn create_index(collection: &Collection, name: &str, definition: Definition) -> Index {
    let index = collection.indexes().create(name, definition).await.unwrap();
    index.wait().await.unwrap();
    index
}

pub fn parse_query(body: Value) -> Query {
    body.try_into().unwrap()
}

pub async fn find_ids(collection: &Collection, body: Value) -> Vec<String> {
    collection.find(&parse_query(body)).await.unwrap().documents.iter().map(|document| document.id().into()).collect()
}

pub async fn list_used_indexes(collection: &Collection, body: Value) -> Vec<String> {
    collection.explain(&parse_query(body), false).await.unwrap().indexes.iter().map(ToString::to_string).collect()
}

pub async fn assert_clean(collection: &Collection) {
    let report = collection.indexes().check().await.unwrap();
    assert_eq!(report.problems, []);
    let all = collection.count(&parse_query(json!({"selector": {}}))).await.unwrap();
    assert_eq!((report.documents, collection.len().await.unwrap()), (all, all));
}
