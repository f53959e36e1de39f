//! The types that the stages of an import exchange.

use std::fmt;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

/// The JSON text of one record, or the reason why a part of the input is not a record.
pub(super) type Record = Result<Bytes, String>;

/// The position of a record in the input.
#[derive(Clone)]
pub(super) enum Position {
    Line {
        source: Arc<str>,
        line: u64,
    },
    /// The id of a document in a live CouchDB.
    DocumentId(Arc<str>),
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line { source, line } => write!(f, "{source}:{line}"),
            Self::DocumentId(id) => write!(f, "document {id:?}"),
        }
    }
}

/// The container of an input's records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// Objects, one after another, with any white space.
    JsonLines,
    JsonArray,
    /// Responses of `_all_docs` or `_find`, or requests of `_bulk_docs`.
    CouchDb,
    CouchBackup,
    PouchDbDump,
    GeoJson,
}

impl Format {
    /// Returns the name that the summary shows.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::JsonLines => "json-lines",
            Self::JsonArray => "json-array",
            Self::CouchDb => "couchdb",
            Self::CouchBackup => "couchbackup",
            Self::PouchDbDump => "pouchdb-dump",
            Self::GeoJson => "geojson",
        }
    }
}

/// The reason why the rest of an input cannot be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The input is invalid, and the start of the next record cannot be determined.
    #[error("{0}")]
    Malformed(String),
    /// The upsert accepts no more documents.
    #[error("the import has stopped")]
    Cancelled,
}
