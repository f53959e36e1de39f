//! A document store with `_id` and `_rev`. It uses only the public index layer.

mod collection;
mod document_write;
mod layout;
mod revision;
mod transaction;
mod upsert;
mod write_many;
mod write_path;

pub use collection::Collection;
pub use document_write::{DocumentWrite, MAX_DOCUMENT_BYTES, WriteResult};
pub use revision::find_revision;
pub use transaction::StoreTransaction;
pub use upsert::{BloomSettings, BulkOptions, BulkReport, RejectedDocument};

use self::layout::Layout;
use crate::kv::Database;
use crate::{Collation, Config, Layer, Result};

/// Collections of JSON documents with revisions and indexes. Clones share one cache.
///
/// ```
/// # #[tokio::main] async fn main() -> mango_layer::Result<()> {
/// use mango_layer::{Definition, Store};
/// use serde_json::{Value, json};
/// # let directory = tempfile::tempdir().unwrap();
///
/// let store = Store::embedded(&directory).await?;
/// let cities = store.create_collection("cities").await?;
/// cities.indexes().create("by_country", Definition::btree(["country"])).await?.wait().await?;
/// cities.put(&json!({"_id": "oslo", "country": "NO"})).await?;
///
/// let found = cities.find(&r#"{"selector":{"country":"NO"},"fields":["_id"]}"#.parse()?).await?;
/// assert_eq!(found.parse::<Value>()?, [json!({"_id": "oslo"})]);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Store {
    layer: Layer,
}

impl Store {
    /// The prefix that the `mango` program uses: the tuple `("mango")`.
    pub const DEFAULT_PREFIX: &[u8] = b"\x02mango\x00";

    /// Opens the store whose keys all start with `prefix`.
    pub async fn open(database: impl Into<Database>, prefix: impl AsRef<[u8]>) -> Result<Self> {
        Self::open_with(database, prefix, Config::default()).await
    }

    /// Like [`open`](Self::open), with the given settings.
    pub async fn open_with(database: impl Into<Database>, prefix: impl AsRef<[u8]>, config: Config) -> Result<Self> {
        Ok(Self { layer: Layer::open_with(database, prefix, Layout, config).await? })
    }

    /// Returns the index layer under the store.
    pub fn layer(&self) -> &Layer {
        &self.layer
    }

    /// Opens or creates a store in a local directory, as `mango --db` does.
    #[cfg(feature = "embedded")]
    pub async fn embedded(directory: impl AsRef<std::path::Path>) -> Result<Self> {
        Self::open(Database::embedded(directory)?, Self::DEFAULT_PREFIX).await
    }

    /// Returns a handle on a collection, which need not exist yet.
    pub fn collection(&self, name: &str) -> Collection {
        Collection { layer: self.layer.clone(), name: name.into() }
    }

    /// Creates a collection whose strings are ordered by ICU4X.
    pub async fn create_collection(&self, name: &str) -> Result<Collection> {
        self.create_collection_with(name, Collation::default()).await
    }

    /// Creates a collection with the given collator.
    pub async fn create_collection_with(&self, name: &str, collation: Collation) -> Result<Collection> {
        self.layer.create_collection_with(name, collation).await.map(|()| self.collection(name))
    }

    /// Removes a collection with its documents and indexes, in one commit.
    pub async fn drop_collection(&self, name: &str) -> Result<()> {
        self.layer.drop_collection(name).await
    }

    /// Returns the names of all collections, in byte order.
    pub async fn collections(&self) -> Result<Vec<String>> {
        self.layer.collections().await
    }

    /// Runs reads, writes and queries on any collections as one serializable transaction, which is applied once.
    /// `work` is called again after a conflict.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mango_layer::Result<()> {
    /// # use serde_json::{Value, json};
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let store = mango_layer::Store::embedded(&directory).await?;
    /// # store.create_collection("stock").await?.put(&json!({"_id": "tea", "left": 3})).await?;
    /// # store.create_collection("orders").await?;
    /// store.transact(|mut tx| async move {
    ///     let mut tea: Value = tx.get("stock", "tea").await?.unwrap();
    ///     tea["left"] = (tea["left"].as_i64().unwrap() - 1).into();
    ///     tx.put("stock", &tea).await?;
    ///     tx.put("orders", &json!({"item": "tea"})).await
    /// })
    /// .await?;
    /// # Ok(()) }
    /// ```
    pub async fn transact<T, F: Future<Output = Result<T>>>(
        &self,
        mut work: impl FnMut(StoreTransaction) -> F,
    ) -> Result<T> {
        self.layer.transact(|tx| work(StoreTransaction { layer: self.layer.clone(), tx })).await
    }

    /// Returns the background work of all collections; see [`Layer::worker`].
    pub fn worker(&self) -> impl Future<Output = std::convert::Infallible> + Send + 'static + use<> {
        self.layer.worker()
    }
}
