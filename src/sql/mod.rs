//! Index statements in SQL.
//!
//! ```
//! # #[tokio::main] async fn main() -> mango_layer::Result<()> {
//! # let directory = tempfile::tempdir().unwrap();
//! # let store = mango_layer::Store::embedded(&directory).await?;
//! # let cities = store.create_collection("cities").await?;
//! let mut rows = Vec::new();
//! for statement in mango_layer::sql::parse("CREATE INDEX by_size ON cities (population DESC); SHOW INDEX FROM cities")? {
//!     rows = statement.run(&store.collection(statement.collection()).indexes()).await?;
//! }
//! assert_eq!(rows[0]["state"], "active");
//! # Ok(()) }
//! ```

mod parse;
mod show;
mod statement;

pub use parse::parse;
pub use statement::{Action, Alteration, Started, Statement};
