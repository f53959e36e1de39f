//! CouchDB's wire formats: index definitions, design documents, explanations and error names.
//!
//! ```
//! let body = r#"{"index":{"fields":["country",{"population":"desc"}],"unique":true},"name":"by_size"}"#;
//! let (name, definition) = mango_layer::couch::parse_index(body)?;
//! assert!(name.name == "by_size" && definition.unique);
//! # Ok::<(), mango_layer::Error>(())
//! ```

mod design;
mod error_name;
mod explanation;
mod index;
mod index_listing;
mod warning;

pub use design::{design_documents, parse_design};
pub use error_name::error_name;
pub use explanation::format_explanation;
pub use index::parse_index;
pub use index_listing::{design_id, list_indexes_with_status, type_name};
pub use warning::format_warning;
