//! The part of FoundationDB's API that the layer uses, with FoundationDB's semantics on every back end.
//!
//! Transactions are serializable, read one snapshot plus their own writes, and expire after five seconds. With the
//! `fdb` feature, `foundationdb::Transaction` implements [`Transaction`].
//!
//! ```
//! # #[tokio::main] async fn main() -> mango_layer::Result<()> {
//! use mango_layer::kv::{Database, Isolation};
//! # let directory = tempfile::tempdir().unwrap();
//!
//! let database = Database::embedded(&directory)?;
//! database.run(|tx| async move { Ok(tx.set(b"greeting", b"hello")) }).await?;
//! let value = database.read(|tx| async move { tx.get(b"greeting", Isolation::Snapshot).await }).await?;
//! assert_eq!(value.as_deref(), Some(&b"hello"[..]));
//! # Ok(()) }
//! ```

mod batch_runner;
pub mod chunked_value;
mod cursor;
mod database;
#[cfg(feature = "embedded")]
mod embedded;
#[cfg(feature = "fdb")]
mod fdb;
mod idempotency;
mod instrumented;
mod range;
mod retry;
mod transaction;

pub use batch_runner::{BatchAttempt, BatchRunner};
pub use bytes::Bytes;
pub use cursor::{Batch, BatchLimits, Cursor, CursorRow, StopReason, read_all};
pub use database::Database;
#[cfg(feature = "embedded")]
pub use embedded::Embedded;
pub(crate) use idempotency::IdempotencyKeyPool;
pub use instrumented::InstrumentedTransaction;
pub(crate) use range::prefix_end;
pub use range::{KeyRange, Page, Scan};
pub use transaction::{
    Attempt, Backend, Isolation, MAX_KEY, MAX_TRANSACTION, MAX_VALUE, MUTATION_OVERHEAD_BYTES, MetadataVersion,
    MutationType, Priority, StorageFuture, Transaction, Tx, decode_counter,
};
