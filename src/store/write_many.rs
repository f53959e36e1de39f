//! Writes with revision checks in several concurrent transactions.

use std::collections::HashSet;

use futures::stream::{self, StreamExt};

use super::write_path::{process_in_batches, write_checking_revisions};
use super::{Collection, DocumentWrite, WriteResult};
use crate::kv::Tx;
use crate::{Error, Result, StorageError};

/// The size of the documents of one task. Their entries usually fit the same transaction.
pub(super) const MAX_GROUP_BYTES: usize = 500_000;
const MAX_CONCURRENT_GROUPS: usize = 8;

impl Collection {
    /// Writes any number of documents, in as many transactions as they require. Each write succeeds or fails separately,
    /// and a second write of one id is a conflict. The outer error means that nothing was written.
    pub async fn write_many(&self, writes: Vec<DocumentWrite>) -> Result<Vec<Result<WriteResult>>> {
        if writes.is_empty() {
            return self.len().await.map(|_| Vec::new());
        }
        let mut ids = HashSet::with_capacity(writes.len());
        let repeated_ids: Vec<Option<String>> =
            writes.iter().map(|write| (!ids.insert(write.id())).then(|| write.id().into())).collect();
        let distinct =
            writes.into_iter().zip(&repeated_ids).filter_map(|(write, repeated)| repeated.is_none().then_some(write));
        // Half the size of an upsert's groups, so that one request uses several cores.
        let groups = group_writes(distinct, self.layer.config().knobs.write_batch_documents.div_ceil(2));

        let spawn = |group: Vec<DocumentWrite>| {
            let (collection, group_len) = (self.clone(), group.len());
            let task =
                self.layer.database().runtime().spawn_task(async move { Ok(collection.write_group(&group).await) });
            async move { (group_len, task.await.unwrap_or_else(|panic| (Vec::new(), Some(panic)))) }
        };
        let mut results = stream::iter(groups).map(spawn).buffered(MAX_CONCURRENT_GROUPS);
        let (mut outcomes, mut first_failure) = (Vec::with_capacity(repeated_ids.len()), None);
        while let Some((group_len, (committed, failure))) = results.next().await {
            let failed_count = group_len - committed.len();
            outcomes.extend(committed);
            outcomes.extend(failure.iter().flat_map(|failure| (0..failed_count).map(|_| Err(copy_error(failure)))));
            first_failure = first_failure.or(failure);
        }
        let may_have_written = outcomes
            .iter()
            .any(|outcome| outcome.as_ref().err().is_none_or(|error| matches!(error, Error::Storage(_))));
        if let Some(failure) = first_failure.filter(|_| !may_have_written) {
            return Err(failure);
        }
        let mut outcomes = outcomes.into_iter();
        let reject = |id| Err(Error::RevisionConflict { id });
        Ok(repeated_ids.into_iter().filter_map(|repeated| repeated.map(reject).or_else(|| outcomes.next())).collect())
    }

    async fn write_group(&self, writes: &[DocumentWrite]) -> (Vec<Result<WriteResult>>, Option<Error>) {
        let write_prefix = |tx: Tx, writes, max_bytes| async move {
            write_checking_revisions(&self.layer, &*tx, &self.name, writes, max_bytes).await
        };
        process_in_batches(&self.layer, writes, write_prefix).await
    }
}

fn group_writes(writes: impl Iterator<Item = DocumentWrite>, max_writes: usize) -> Vec<Vec<DocumentWrite>> {
    let (mut groups, mut byte_count) = (Vec::<Vec<_>>::new(), 0);
    for write in writes {
        byte_count += write.byte_len();
        match groups.last_mut().filter(|group| group.len() < max_writes && byte_count <= MAX_GROUP_BYTES) {
            Some(group) => group.push(write),
            None => {
                byte_count = write.byte_len();
                groups.push(vec![write]);
            }
        }
    }
    groups
}

/// Returns the error of a failed transaction for one of its writes.
fn copy_error(failure: &Error) -> Error {
    match failure {
        Error::Storage(cause) => cause.clone().into(),
        Error::NoCollection { name } => Error::NoCollection { name: name.clone() },
        // The task may have committed some of its transactions first.
        Error::TaskPanicked { .. } => {
            StorageError::MaybeCommitted(StorageError::backend(failure.to_string()).into()).into()
        }
        other => Error::caller(other.to_string()),
    }
}
