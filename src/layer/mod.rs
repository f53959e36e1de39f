//! The public index layer. It joins the catalog, the write path, the planner, the executor and the indexer.

mod bound;
mod catalog_editor;
mod entry_point;
mod index;
mod indexes;
mod query_stream;
mod recall;
mod shared;

pub use bound::Bound;
pub use catalog_editor::{CatalogEditor, DefineOutcome, IfExists};
pub use entry_point::Layer;
pub use index::Index;
pub use indexes::Indexes;
pub use query_stream::{QueryPage, QueryStream};
