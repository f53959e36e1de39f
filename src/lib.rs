//! Transactional indexes for JSON documents on FoundationDB, queried with CouchDB's Mango.
//!
//! [`Layer`] maintains indexes over documents in your key layout, in your transaction. [`Store`] is a document store
//! built on it. Both run on any back end in [`kv`].
//!
//! ```
//! use mango_layer::kv::{Bytes, Database, Page, Scan};
//! use mango_layer::{Change, Definition, Document, Documents, Layer, Query, Result, Scope};
//!
//! /// Stores each document under its id, in the key prefix that the layer reserves for the collection.
//! struct OrderStorage;
//!
//! impl Documents for OrderStorage {
//!     async fn get(&self, scope: Scope<'_>, id: &str) -> Result<Option<Bytes>> {
//!         scope.get(&[scope.space(), b"/", id.as_bytes(), b"\0"].concat()).await
//!     }
//!
//!     async fn scan(&self, scope: Scope<'_>, ids: Scan) -> Result<Page<Document>> {
//!         let prefix = [scope.space(), b"/"].concat();
//!         let Page { rows, more } = scope.scan(ids.within(&prefix)).await?;
//!         let rows = rows.into_iter().map(|(key, json)| Document::new(key.slice(prefix.len()..key.len() - 1), json));
//!         Ok(Page { rows: rows.collect::<Result<_>>()?, more })
//!     }
//!
//!     fn write(&self, scope: Scope<'_>, id: &str, _old: Option<&[u8]>, new: Option<&[u8]>) {
//!         let key = [scope.space(), b"/", id.as_bytes(), b"\0"].concat();
//!         match new {
//!             Some(json) => scope.transaction().set(&key, json),
//!             None => scope.transaction().clear(&key),
//!         }
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! # let directory = tempfile::tempdir().unwrap();
//! // Or a `foundationdb::Database`, whose own transactions can be bound too.
//! let layer = &Layer::open(Database::embedded(&directory)?, "indexes", OrderStorage).await?;
//! layer.create_collection("orders").await?;
//! layer.indexes("orders").create("by_total", Definition::btree(["total"])).await?.wait().await?;
//!
//! let large: &Query = &r#"{"selector":{"total":{"$gt":10}}}"#.parse()?;
//! let found = layer.transact(|tx| async move {
//!     let mut orders = layer.bind(&*tx, "orders").await?;
//!     orders.update(Change::put("o1", r#"{"total":12}"#)).await?;
//!     orders.find(large).await
//! });
//! assert_eq!(found.await?.documents[0].id(), "o1");
//! # Ok(()) }
//! ```

mod catalog;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod collation;
mod config;
pub mod couch;
mod documents;
mod error;
mod executor;
#[cfg(feature = "server")]
pub mod http;
mod index;
mod indexer;
pub mod json;
mod keyspace;
pub mod kv;
mod layer;
mod memory;
mod planner;
mod runtime;
mod selector;
#[cfg(feature = "sql")]
pub mod sql;
mod store;

pub use catalog::{Definition, IndexName, IndexSnapshot, IndexState, IndexVersion, SortField, VersionLogEntry};
pub use collation::Collation;
pub use config::{Config, Knobs};
pub use documents::{Document, Documents, MAX_ID_BYTES, Scope, validate_id};
pub use error::{Error, InvalidKind, Limit, Result, StorageError};
pub use executor::QuerySummary;
pub use index::{Change, IndexTypeInfo, find_index_type, normalize_definition};
pub use indexer::{
    BuildProgress, CheckReport, Inconsistency, InconsistencyKind, IndexInfo, IndexUsage, WorkerFailure, WorkerStatus,
};
pub use layer::{Bound, CatalogEditor, DefineOutcome, IfExists, Index, Indexes, Layer, QueryPage, QueryStream};
pub use memory::{MemoryBudget, MemoryReservation};
pub use planner::{Analysis, Explanation, IndexRejection, PlanStep, Query, RejectedIndex, Stats, Warning};
pub use runtime::{Runtime, Task, TokioRuntime};
pub use store::{
    BloomSettings, BulkOptions, BulkReport, Collection, DocumentWrite, MAX_DOCUMENT_BYTES, RejectedDocument, Store,
    StoreTransaction, WriteResult, find_revision,
};

/// Runs the manual's Rust examples.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/embedding.md")]
struct Manual;
