//! What a transaction submits to the commit thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::read_set::ReadSet;
use super::snapshot::Snapshot;
use super::write_set::WriteSet;
use crate::error::StorageError;

/// The age at which a transaction can no longer read, or commit what depends on its reads.
pub(super) const MAX_TRANSACTION_AGE: Duration = Duration::from_secs(5);

pub(super) type ReplySender = oneshot::Sender<Result<(), StorageError>>;

pub(super) struct CommitRequest {
    /// The snapshot that the transaction read. Holding it retains the commit history that its conflict check needs.
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) started_at: Instant,
    pub(super) write_set: WriteSet,
    pub(super) read_set: ReadSet,
    pub(super) watches: Vec<Watch>,
    pub(super) reply: ReplySender,
}

/// A request for a notification when the value of `key` differs from `observed_value`.
pub(super) struct Watch {
    pub(super) key: Vec<u8>,
    pub(super) observed_value: Option<Bytes>,
    pub(super) notify: oneshot::Sender<()>,
}
