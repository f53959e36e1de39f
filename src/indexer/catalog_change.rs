//! Commits a change to a catalog, with all that follows from it. It is one transaction, whatever the collection's size.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::checkpoint::BuildCheckpoint;
use super::inline_build::build_inline;
use crate::catalog::{Catalog, IndexSnapshot, IndexState, append_snapshot, read_catalog, write_catalog};
use crate::error::{Error, Result, StorageError};
use crate::index::{Context, Generation, INDEX_TYPES, LayerState, Schema};
use crate::kv::{Isolation, Transaction, Tx};

/// An inline build conflicts with every write, so after this many attempts the build is left to the online builder.
const MAX_INLINE_BUILD_ATTEMPTS: u32 = 2;

/// Applies `edit` to the catalog of `collection`, exactly once.
pub(crate) async fn change_catalog<T>(
    state: &LayerState,
    collection: &str,
    edit: impl Fn(&mut Catalog) -> Result<T>,
) -> Result<T> {
    match commit_edit(state, collection, &edit, MAX_INLINE_BUILD_ATTEMPTS).await {
        Err(Error::Storage(StorageError::TransactionTooLarge)) => {
            Box::pin(commit_edit(state, collection, &edit, 0)).await
        }
        outcome => outcome,
    }
}

/// The first `inline_build_attempts` attempts also build the new generations of a small collection.
async fn commit_edit<T>(
    state: &LayerState,
    collection: &str,
    edit: &impl Fn(&mut Catalog) -> Result<T>,
    inline_build_attempts: u32,
) -> Result<T> {
    let mut attempt_count = 0;
    let attempt = |tx: Tx| {
        attempt_count += 1;
        let may_build_inline = attempt_count <= inline_build_attempts;
        async move {
            let old = read_catalog(&*tx, &state.environment.keys, collection).await?;
            let mut new = old.clone();
            let outcome = edit(&mut new)?;
            if may_build_inline && new.collection.last_number > old.collection.last_number {
                build_inline(&state.environment, &*tx, &mut new, old.collection.last_number).await?;
            }
            apply_catalog_change(state, &*tx, &old, new).await.map(|()| outcome)
        }
    };
    state.environment.database.run_idempotent(&state.idempotency_keys, attempt).await
}

/// Writes `new` in `tx`, which has read `old` serializably.
pub(crate) async fn apply_catalog_change(
    state: &LayerState,
    tx: &dyn Transaction,
    old: &Catalog,
    mut new: Catalog,
) -> Result<()> {
    if new == *old {
        return Ok(());
    }
    count_namespace_edits(old, &mut new)?;
    let schema = Schema::compile(new, &state.environment.keys)?;
    let cx = schema.create_context(&state.environment, tx, Isolation::Serializable);
    let was_readable = |number| {
        let mut current = old.indexes.iter().filter_map(|index| index.current.as_ref());
        current.any(|generation| generation.number == number && generation.state == IndexState::Readable)
    };
    for generation in schema.readable_generations().filter(|generation| !was_readable(generation.record.number)) {
        let checkpoint = BuildCheckpoint::read(tx, &generation.keys).await?;
        record_snapshot(cx, generation, checkpoint.document_count, checkpoint.entry_count).await?;
        tx.clear(&generation.keys.build_checkpoint());
    }
    for factory in INDEX_TYPES {
        if !schema
            .generations
            .iter()
            .any(|generation| generation.factory.name() == factory.name() && generation.is_maintained())
        {
            factory.clear_state(tx, &schema.collection.keys);
        }
    }
    let needs_worker = schema.generations.iter().any(|generation| {
        generation.state() != IndexState::Readable
            || generation.is_deferred
            || generation.maintainer.as_trainable().is_some()
    });
    let mut new = schema.catalog;
    new.collection.needs_worker = needs_worker;
    write_catalog(tx, &state.environment.keys, old, &new);
    Ok(())
}

/// Increments `edit_count` on every index of each namespace whose set of indexes or target versions has changed.
fn count_namespace_edits(old: &Catalog, new: &mut Catalog) -> Result<()> {
    let list_members = |catalog: &Catalog, namespace: &str| -> Result<BTreeSet<(Uuid, u32)>> {
        let members = catalog.indexes.iter().filter(|index| index.name.design() == namespace);
        members.map(|index| Ok((index.uuid, index.target_version()?.id))).collect()
    };
    for position in 0..new.indexes.len() {
        let namespace = new.indexes[position].name.design();
        if list_members(old, namespace)? != list_members(new, namespace)? {
            new.indexes[position].edit_count = new.indexes[position].edit_count.wrapping_add(1);
        }
    }
    Ok(())
}

/// Records that `generation` contains every document of the snapshot of `cx`.
pub(super) async fn record_snapshot(
    cx: Context<'_>,
    generation: &Generation,
    documents: u64,
    entries: u64,
) -> Result<()> {
    let snapshot = IndexSnapshot {
        id: 0,
        at: cx.environment.get_timestamp(),
        commit_version: cx.tx.read_version().await?,
        version: generation.record.version,
        documents,
        entries,
        training_size: Some(generation.record.training_size).filter(|size| *size > 0),
    };
    append_snapshot(cx.tx, &cx.collection.keys, generation.index_number, snapshot).await
}
