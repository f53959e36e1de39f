//! Trains the model of a generation before it is built, and rebuilds an index whose collection has outgrown its model.

use super::catalog_change::{apply_catalog_change, change_catalog};
use super::version_change::start_build;
use crate::catalog::{Catalog, IndexRecord, IndexState, read_catalog};
use crate::error::{Error, Result};
use crate::index::{Generation, LayerState};
use crate::json::DocumentView;
use crate::kv::{BatchLimits, Cursor, Isolation, KeyRange, Tx, chunked_value};

/// Writers ignore the generation until the commit that stores its model, so all of its entries use the same model.
pub(super) async fn train_generation(state: &LayerState, collection: &str, generation: &Generation) -> Result<()> {
    let (environment, runtime) = (&state.environment, state.environment.runtime());
    let corruption =
        || Error::corruption(format!("index {} awaits training, but its type has no model", generation.name));
    let mut trainer =
        generation.maintainer.as_trainable().ok_or_else(corruption)?.create_trainer(&environment.config.knobs);
    let mut runner = state.create_background_runner(environment.config.knobs.indexer_batch_documents);
    let mut cursor = Cursor::new(KeyRange::all());
    while !cursor.is_exhausted() {
        let read = async |tx: Tx, limits: BatchLimits| {
            let schema = state.get_schema(&*tx, collection).await?;
            schema.create_context(environment, &*tx, Isolation::Snapshot).read_documents(&cursor, limits).await
        };
        let batch = match runner.read(|tx, attempt| read(tx, attempt.limits)).await {
            // The build fails on the same document, and records the reason.
            Err(Error::InvalidStoredDocument { .. }) => break,
            batch => batch?,
        };
        let documents = batch.rows.iter().map(|document| DocumentView::from_json(document.id(), document.json()));
        documents
            .filter(|document| generation.matches_filter(document).unwrap_or(false))
            .for_each(|document| trainer.add_document(&document));
        cursor = batch.continuation;
        runtime.yield_now().await;
    }
    let trained = &runtime.run_blocking(|| trainer.train()).await?;
    let store_model = |tx: Tx| async move {
        let old = read_catalog(&*tx, &environment.keys, collection).await?;
        let mut new = old.clone();
        let next =
            new.find_building_index(generation.uuid, generation.record.number).and_then(|index| index.next.as_mut());
        let Some(next) = next.filter(|next| next.state == IndexState::Disabled) else { return Ok(()) };
        next.state = IndexState::WriteOnly;
        if let Some((model, training_size)) = trained {
            next.training_size = *training_size;
            chunked_value::write(
                &*tx,
                &generation.keys.model(),
                || generation.keys.model_chunk_prefix(),
                0,
                Some(model),
            );
        }
        apply_catalog_change(state, &*tx, &old, new).await
    };
    environment.database.run(store_model).await
}

/// Whether no build of `index` is running or has failed. After a failure, only the user starts the next one.
pub(super) fn is_idle(index: &IndexRecord) -> bool {
    index.next.is_none() && index.failure.is_none()
}

/// Starts a rebuild if the collection has outgrown the model of `generation`. Returns whether it did.
pub(super) async fn retrain_if_outgrown(state: &LayerState, collection: &str, generation: &Generation) -> Result<bool> {
    let Some(trainable) = generation.maintainer.as_trainable() else { return Ok(false) };
    let check = |tx: Tx| async move {
        let schema = state.get_schema(&*tx, collection).await?;
        trainable
            .needs_retraining(schema.create_context(&state.environment, &*tx, Isolation::Snapshot), generation)
            .await
    };
    if !state.environment.database.with_batch_priority().read(check).await? {
        return Ok(false);
    }
    let is_unchanged =
        |index: &IndexRecord| index.uuid == generation.uuid && index.current.as_ref() == Some(&generation.record);
    let edit =
        |catalog: &mut Catalog| match catalog.indexes.iter().position(|index| is_unchanged(index) && is_idle(index)) {
            Some(position) => start_build(catalog, position, generation.record.version).map(|()| true),
            None => Ok(false),
        };
    change_catalog(state, collection, edit).await
}
