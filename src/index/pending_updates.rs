//! Reads the pending updates of a deferred index: the ids that were written since it last applied them.

use bytestring::ByteString;

use super::context::Context;
use super::descriptor::IndexDescriptor;
use crate::error::Result;
use crate::keyspace::split_id;
use crate::kv::KeyRange;

/// Returns `None` if there are more than [`Knobs::max_pending_updates`](crate::Knobs::max_pending_updates).
pub(crate) async fn list_pending_ids(cx: Context<'_>, index: &IndexDescriptor) -> Result<Option<Vec<ByteString>>> {
    let max_count = cx.knobs().max_pending_updates;
    let rows = cx.read_rows(&index.keys.pending_update_prefix(), KeyRange::all(), max_count.saturating_add(1)).await?;
    (rows.len() <= max_count).then(|| rows.iter().map(|(key, _)| Ok(split_id(key)?.1.into())).collect()).transpose()
}

pub(crate) async fn is_update_pending(cx: Context<'_>, index: &IndexDescriptor, id: &str) -> Result<bool> {
    Ok(index.is_deferred && cx.get(&index.keys.pending_update(id)).await?.is_some())
}
