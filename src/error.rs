//! The error types. Each variant carries the values that a caller needs in order to act on it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The result of any operation of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The cause of a failed operation.
///
/// With the `fdb` feature it converts into `foundationdb::FdbBindingError` and keeps a retryable error code, so `?`
/// inside `foundationdb::Database::run` retries the errors that should be retried.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// A query, definition, document or argument is malformed.
    #[error("{reason}")]
    Invalid { kind: InvalidKind, reason: String },
    /// `subject` exceeds a documented limit. `actual` is `None` if measuring stopped at `maximum`.
    #[error(
        "{subject} exceeds the limit of {maximum} {}{}",
        .limit.unit(),
        .actual.map(|actual| format!(": it has {actual}")).unwrap_or_default()
    )]
    LimitExceeded { limit: Limit, subject: String, actual: Option<usize>, maximum: usize },
    /// The input requests a feature that is not implemented.
    #[error("{feature} is not supported")]
    Unsupported { feature: String },
    /// The process's [`MemoryBudget`](crate::MemoryBudget) has no room for the operation. Retry later, unless
    /// `requested` exceeds `capacity`.
    #[error("cannot reserve {requested} bytes: the memory budget of {capacity} bytes is exhausted")]
    MemoryBudgetExceeded { requested: usize, capacity: usize },
    /// A query ran for [`Config::query_timeout`](crate::Config::query_timeout) without producing a batch of results.
    #[error("the query exceeded its timeout of {timeout:?}; narrow the selector or create an index for it")]
    QueryTimeout { timeout: Duration },

    /// The collection must be created first.
    #[error("there is no collection {name:?}")]
    NoCollection { name: String },
    /// A collection with this name exists.
    #[error("collection {name:?} already exists")]
    CollectionExists { name: String },
    /// No document has this id.
    #[error("there is no document {id:?}")]
    NoDocument { id: String },
    /// The write does not name the document's current revision. Read the document again.
    #[error("document {id:?} is not at the revision that the write names")]
    RevisionConflict { id: String },

    /// No index has this name.
    #[error("there is no index {name:?}")]
    NoIndex { name: String },
    /// An index with this name has a different definition. Replace it, or choose another name.
    #[error("index {name:?} already exists with another definition")]
    IndexExists { name: String },
    /// The index that a handle or a running query refers to was dropped. Load the index or run the query again.
    #[error("index {name:?} was dropped while it was in use")]
    StaleIndex { name: String },
    /// The operation requires an index that is not readable yet. Retry later.
    #[error("index {name:?} is still building")]
    IndexBuilding { name: String },
    /// An index build failed. Remove the cause and create the index again.
    #[error("the build of index {name:?} failed: {reason}")]
    BuildFailed { name: String, reason: String },
    /// Document `existing_id` has the same values in a unique index. `values` are JSON texts, one for each of `fields`.
    #[error(
        "document {id:?} violates unique index {index:?}: document {existing_id:?} already has ({}) = ({})",
        .fields.join(", "),
        .values.join(", ")
    )]
    UniqueViolation { index: String, id: String, existing_id: String, fields: Box<[String]>, values: Box<[String]> },
    /// The write was rejected because an index cannot store the document.
    #[error("index {index:?} cannot store document {id:?}: {reason}")]
    Unindexable { index: String, id: String, reason: String },

    /// The data was written by a later release.
    #[error("the data has format version {found}, and this release reads up to version {supported}")]
    NewerFormat { found: u64, supported: u64 },
    /// Stored bytes do not have the format that this crate writes.
    #[error("corrupt data: {detail}")]
    Corruption { detail: String },
    /// A [`Documents`](crate::Documents) method returned a document that violates the trait's contract.
    #[error("stored document {id:?} is invalid: {reason}")]
    InvalidStoredDocument { id: String, reason: String },
    /// A background task panicked. The operation had no effect beyond its committed transactions.
    #[error("a task panicked: {message}")]
    TaskPanicked { message: String },
    /// The key-value store failed.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// A value could not be converted to or from JSON.
    #[error("cannot convert the document: {0}")]
    Convert(#[from] serde_json::Error),
    /// The caller's own error, from a transaction's closure or a [`Documents`](crate::Documents) method.
    #[error(transparent)]
    Caller(BoxError),
}

impl Error {
    /// Wraps an application error, to abort a transaction with it.
    pub fn caller(error: impl Into<BoxError>) -> Self {
        Self::Caller(error.into())
    }

    /// Creates an [`Error::Invalid`].
    pub fn invalid(kind: InvalidKind, reason: impl Into<String>) -> Self {
        Self::Invalid { kind, reason: reason.into() }
    }

    /// Creates an [`Error::LimitExceeded`].
    pub fn limit_exceeded(
        limit: Limit,
        subject: impl Into<String>,
        actual: impl Into<Option<usize>>,
        maximum: usize,
    ) -> Self {
        Self::LimitExceeded { limit, subject: subject.into(), actual: actual.into(), maximum }
    }

    /// Creates an [`Error::Unsupported`].
    pub fn unsupported(feature: impl Into<String>) -> Self {
        Self::Unsupported { feature: feature.into() }
    }

    /// Creates an [`Error::Corruption`].
    pub fn corruption(detail: impl Into<String>) -> Self {
        Self::Corruption { detail: detail.into() }
    }

    /// Whether the same operation may succeed in a new transaction.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Storage(error) if error.is_retryable())
    }

    /// Whether the failed write may have been applied, so that repeating it could apply it twice.
    pub fn is_maybe_committed(&self) -> bool {
        use StorageError::{CommitUnknown, DeadlineExceeded, MaybeCommitted};
        matches!(
            self,
            Self::Storage(CommitUnknown | MaybeCommitted(_) | DeadlineExceeded { maybe_committed: true, .. })
        )
    }
}

/// The part of the input that an [`Error::Invalid`] rejects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidKind {
    /// An argument or a request body, where no other kind applies.
    Argument,
    /// Text that is not JSON, or not a JSON object.
    Json,
    /// A collection name.
    CollectionName,
    /// A document id.
    DocumentId,
    /// A reserved member of a document, such as `_deleted`.
    DocumentMember,
    /// A field path.
    FieldPath,
    /// A required key that is absent.
    MissingKey,
    /// A key that is not recognized.
    UnknownKey,
    /// An option that must be a boolean.
    Boolean,
    /// An option that must be a string.
    String,
    /// An option that must not be the empty string.
    EmptyString,
    /// An option that must be an integer of 0 or more.
    NonNegativeInteger,
    /// An option that must be an integer of 1 or more.
    PositiveInteger,
    /// A selector that is not a JSON object.
    SelectorType,
    /// The structure of a selector.
    Selector,
    /// The name of an operator, or the type of a string operator's argument.
    Operator,
    /// The argument of an operator.
    OperatorArgument,
    /// An operator that is recognized but not implemented.
    UnsupportedOperator,
    /// An operator that cannot be applied to a field.
    OperatorOnField,
    /// The `sort` option.
    Sort,
    /// One element of `sort`.
    SortField,
    /// The `fields` option.
    Projection,
    /// One element of `fields`.
    ProjectionField,
    /// The `stale` option.
    Stale,
    /// A bookmark.
    Bookmark,
    /// An index name.
    IndexName,
    /// An index definition.
    IndexDefinition,
    /// The field list of a text index definition.
    TextIndexFields,
    /// A query that requires an index and has none.
    NoUsableIndex,
    /// A query that forbids fallback and cannot use an index, or the index that it names.
    FallbackForbidden,
    /// A `$text` query that more than one index could serve.
    AmbiguousTextIndex,
    /// An SQL statement.
    Sql,
}

/// The limit that an [`Error::LimitExceeded`] reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The size of a document.
    DocumentBytes,
    /// The size of any other input, such as an id, a selector or an index definition.
    InputBytes,
    /// The memory of one in-memory sort.
    SortBytes,
    /// The nesting depth of JSON, a field path or a `$text` query.
    NestingDepth,
    /// The number of fields in a sort, a projection or an index.
    Fields,
    /// The number of field names and operators in a selector.
    SelectorMembers,
    /// The number of values in a list.
    Values,
    /// The number of regular expressions in a selector.
    RegularExpressions,
    /// The work of one regular expression match.
    RegexSteps,
    /// The number of terms in a `$text` query.
    Terms,
    /// The number of indexes of a collection.
    Indexes,
    /// The number of documents in a request.
    Documents,
    /// The number of keys in a request.
    Keys,
}

impl Limit {
    /// The unit in which the limit is measured.
    pub fn unit(self) -> &'static str {
        match self {
            Self::DocumentBytes | Self::InputBytes | Self::SortBytes => "bytes",
            Self::NestingDepth => "levels",
            Self::Fields => "fields",
            Self::SelectorMembers => "names and operators",
            Self::Values => "values",
            Self::RegularExpressions => "regular expressions",
            Self::RegexSteps => "steps",
            Self::Terms => "terms",
            Self::Indexes => "indexes",
            Self::Documents => "documents",
            Self::Keys => "keys",
        }
    }
}

/// A failure of the key-value store, the same for every back end.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    /// A key that the transaction read has changed. Retry.
    #[error("the transaction conflicted with another")]
    Conflict,
    /// The transaction's read version is more than five seconds old. Retry with less work.
    #[error("the transaction ran for more than five seconds")]
    TooOld,
    /// The transaction exceeded a timeout that was set on it or on its database handle. Retry with less work.
    #[error("the transaction exceeded its timeout")]
    Timeout,
    /// The cluster is lagging or throttling, with this FoundationDB error code. Retry.
    #[error("the cluster is busy (error {0})")]
    Busy(i32),
    /// The cluster is locked, for example by a restore. Retry after it is unlocked.
    #[error("the cluster is locked, for example by a restore or by `fdbcli lock`")]
    ClusterLocked,
    /// The result of a commit was lost. Retry only an idempotent transaction.
    #[error("it is not known whether the transaction committed")]
    CommitUnknown,
    /// A commit failed with this cause after it was submitted, so it may have been applied.
    #[error("{0} (the write may have been applied)")]
    MaybeCommitted(Box<StorageError>),
    /// A commit was rejected with this cause before any of it was written.
    #[error("{0} (the write was not applied)")]
    NotCommitted(Box<StorageError>),
    /// A key exceeds [`MAX_KEY`](crate::kv::MAX_KEY).
    #[error("a key exceeds the limit of 10,000 bytes")]
    KeyTooLarge,
    /// A value exceeds [`MAX_VALUE`](crate::kv::MAX_VALUE).
    #[error("a value exceeds the limit of 100,000 bytes")]
    ValueTooLarge,
    /// The transaction exceeds [`MAX_TRANSACTION`](crate::kv::MAX_TRANSACTION).
    #[error("the transaction exceeds the limit of 10,000,000 bytes")]
    TransactionTooLarge,
    /// A key begins with `0xFF`.
    #[error("keys that begin with 0xFF are reserved by the database")]
    ReservedKey,
    /// No attempt succeeded before the deadline.
    #[error(
        "no result within {deadline:?}: {}{}",
        .last.as_ref().map_or("the database does not answer; is it running and reachable?".into(), |e| e.to_string()),
        if *.maybe_committed { " (the write may have been applied)" } else { "" }
    )]
    DeadlineExceeded {
        /// The time allowed for all attempts.
        deadline: Duration,
        /// The error of the last attempt that ended.
        last: Option<Box<StorageError>>,
        /// Whether a commit was submitted and its result is unknown.
        maybe_committed: bool,
    },
    /// A clone of the transaction outlived its closure, so it could not commit.
    #[error("the transaction is still in use outside its closure")]
    TransactionKept,
    /// The transaction does not read its own writes, which index maintenance requires.
    #[error("the transaction has read-your-writes disabled, so indexes cannot be updated in it")]
    ReadYourWritesDisabled,
    /// Another process has the embedded database open.
    #[error("{} is in use by another process; stop that process, or connect to its server", .0.display())]
    Locked(PathBuf),
    /// The back end failed with an error that is not retryable.
    #[error("storage failed: {0}")]
    Backend(Arc<dyn std::error::Error + Send + Sync>),
}

impl StorageError {
    /// Wraps a back end's own error.
    pub fn backend(error: impl Into<BoxError>) -> Self {
        Self::Backend(error.into().into())
    }

    /// Whether the same operation may succeed in a new transaction.
    pub fn is_retryable(&self) -> bool {
        matches!(
            self,
            Self::Conflict | Self::TooOld | Self::Timeout | Self::Busy(_) | Self::ClusterLocked | Self::CommitUnknown
        )
    }

    /// Whether a commit that returned this error is known not to have been applied.
    pub(crate) fn proves_abort(&self) -> bool {
        matches!(
            self,
            Self::Conflict
                | Self::TooOld
                | Self::Busy(_)
                | Self::ClusterLocked
                | Self::NotCommitted(_)
                | Self::KeyTooLarge
                | Self::ValueTooLarge
                | Self::TransactionTooLarge
                | Self::ReservedKey
                | Self::TransactionKept
        )
    }
}
