//! Conditions that a caller should know of, although the query has succeeded.

use std::fmt;

use crate::catalog::IndexName;

/// A note on how a query was answered.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// No index served the query, so it scanned the collection.
    FullScan,
    /// The query examined more than ten documents for each result.
    HighDocumentsExamined,
    /// No index that `use_index` names could serve the query.
    NamedIndexUnusable {
        /// The namespace in `use_index`.
        design: String,
        /// The name in `use_index`, if it has one.
        name: Option<String>,
    },
    /// `use_index` names a partial index, so its filter was added to the selector.
    PartialFilterApplied {
        /// The partial index.
        index: IndexName,
    },
    /// The query scanned the collection, because the index that would serve it is not readable yet.
    IndexBuilding {
        /// The index that is being built.
        index: IndexName,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FullScan => write!(f, "no index serves this query, so it scans the collection"),
            Self::HighDocumentsExamined => write!(f, "the query examined more than ten documents for each result"),
            Self::NamedIndexUnusable { design, name } => {
                let name = name.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
                write!(f, "use_index names {design}{name}, which cannot serve this query")
            }
            Self::PartialFilterApplied { index } => {
                write!(
                    f,
                    "use_index names the partial index {index}, so only documents that match its filter are returned"
                )
            }
            Self::IndexBuilding { index } => write!(f, "index {index} would serve this query, but is still building"),
        }
    }
}
