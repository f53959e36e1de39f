//! Design documents. One with indexes is derived from the catalog; any other is stored as a system document.

use bytes::Bytes;
use serde_json::json;

use super::builds::BuildWait;
use crate::couch::{design_documents, design_id, parse_design};
use crate::http::auth::Permission;
use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::path::DESIGN_PREFIX;
use crate::http::response::make_json_response;
use crate::kv::{Transaction, Tx};
use crate::{
    Collection, DefineOutcome, Definition, Document, DocumentWrite, Error, IfExists, IndexInfo, IndexName, Layer,
    Result, WriteResult, find_revision,
};

/// Returns all design documents in the order of their ids. Indexes hide a stored document with the same id.
pub(super) async fn list_design_documents(collection: &Collection) -> Result<Vec<Document>> {
    let indexes = collection.indexes();
    let (indexes, stored) = futures::try_join!(indexes.list(), collection.list_design_documents())?;
    let mut designs = [design_documents(&indexes)?, stored].concat();
    designs.sort_by(|a, b| a.id().cmp(b.id()));
    designs.dedup_by(|later, earlier| later.id() == earlier.id());
    Ok(designs)
}

/// Returns those of `indexes` that are in the design document `id`.
fn filter_by_design(mut indexes: Vec<IndexInfo>, id: &str) -> Vec<IndexInfo> {
    indexes.retain(|index| design_id(&index.name) == id);
    indexes
}

pub(super) async fn read_design_document(collection: &Collection, id: &str) -> Result<Option<Bytes>> {
    match design_documents(&filter_by_design(collection.indexes().list().await?, id))?.pop() {
        Some(document) => Ok(Some(document.into_json())),
        None => collection.get_json(id).await,
    }
}

/// Atomically replaces the design document and its indexes, and then waits for their builds.
pub(super) async fn write_design_document(
    context: &RequestContext<'_>,
    write: &DocumentWrite,
    build_wait: BuildWait,
) -> HttpResult<WriteResult> {
    context.permission.require(Permission::DatabaseAdmin)?;
    let (layer, collection) = (context.state.store.layer(), &context.collection());
    let definitions = &write.to_json("").map(parse_design).transpose()?.flatten().unwrap_or_default();
    let apply = |tx: Tx| async move { apply_design_write(layer, &*tx, collection, write, definitions).await };
    let (result, outcomes) = layer.transact(apply).await?;
    for outcome in outcomes {
        build_wait.wait_until_readable(&outcome).await?;
    }
    Ok(result)
}

/// `definitions` are the indexes of `write`. Returns one outcome for each.
async fn apply_design_write(
    layer: &Layer,
    tx: &dyn Transaction,
    collection: &Collection,
    write: &DocumentWrite,
    definitions: &[(IndexName, Definition)],
) -> Result<(WriteResult, Vec<DefineOutcome>)> {
    let (id, mut editor) = (write.id(), layer.edit_catalog(tx, collection.name()).await?);
    let existing = filter_by_design(editor.list().await?, id);
    if existing.is_empty() && definitions.is_empty() {
        return Ok((collection.write_in(tx, write).await?, Vec::new()));
    }
    let stored = collection.get_json_in(tx, id).await?;
    let stored_revision = stored.as_deref().and_then(find_revision);
    if derive_revision(&existing)?.as_deref().or(stored_revision.as_deref()) != write.base_revision() {
        return Err(Error::RevisionConflict { id: id.into() });
    }

    for index in &existing {
        // The type of an index cannot change, so one with another type is created anew.
        if !definitions.iter().any(|(name, new)| name.name == index.name.name && new.kind == index.definition.kind) {
            editor.drop_index(&index.name)?;
        }
    }
    let mut outcomes = Vec::new();
    for (name, definition) in definitions {
        outcomes.push(editor.define(name, definition.clone(), IfExists::Replace).await?);
    }
    if let Some(revision) = stored_revision {
        collection.write_in(tx, &DocumentWrite::delete(id, &revision)?).await?;
    }
    if definitions.is_empty() && !write.is_deletion() {
        let result = collection.write_in(tx, &write.clone().without_base_revision()).await?;
        return editor.apply().await.map(|()| (result, outcomes));
    }
    editor.apply().await?;
    // Applying the edits increments the counters from which the revision is derived.
    let indexes = filter_by_design(layer.edit_catalog(tx, collection.name()).await?.list().await?, id);
    let revision = derive_revision(&indexes)?.unwrap_or_else(|| format!("2-{:032x}", rand::random::<u128>()));
    Ok((WriteResult::new(id, revision), outcomes))
}

/// Returns the revision of the design document that consists of `indexes`, or `None` if there are none.
fn derive_revision(indexes: &[IndexInfo]) -> Result<Option<String>> {
    Ok(design_documents(indexes)?.pop().and_then(|design| Some(find_revision(design.json())?.into_owned())))
}

pub(in crate::http) async fn get_design_info(context: &mut RequestContext<'_>) -> HttpResult {
    let (collection, id) = (context.collection(), &*context.segments[1]);
    let json = read_design_document(&collection, id).await?.ok_or_else(HttpError::missing)?;
    let (indexes, mut byte_count) = (filter_by_design(collection.indexes().list().await?, id), 0);
    for index in &indexes {
        byte_count += collection.indexes().load(&index.name).await?.usage().await?.bytes;
    }
    Ok(make_json_response(&json!({
        "name": id.strip_prefix(DESIGN_PREFIX),
        "view_index": {
            "language": "query",
            "signature": find_revision(&json).unwrap_or_default().split('-').next_back(),
            "sizes": {"file": byte_count, "external": byte_count, "active": byte_count},
            "updater_running": indexes.iter().any(|index| index.build.is_some()),
            "compact_running": false,
        },
    })))
}
