//! Changes to the indexes of a collection inside the caller's transaction.

use futures::future::try_join_all;

use super::index::Index;
use super::shared::CollectionHandle;
use crate::catalog::{Catalog, Definition, IndexName, IndexState, read_catalog};
use crate::error::{Error, Result};
use crate::index::Schema;
use crate::indexer::{IndexInfo, apply_catalog_change, complete_definition, read_index_info, switch_to_version};
use crate::kv::{Isolation, Transaction};

/// What to do if an index with the name has another definition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    /// Fail with [`Error::IndexExists`].
    Fail,
    /// Leave that index unchanged.
    Keep,
    /// Build the new definition beside it, as its next version.
    Replace,
}

/// The result of [`Indexes::define`](crate::Indexes::define) or [`CatalogEditor::define`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DefineOutcome {
    /// The index with the name.
    pub index: Index,
    /// Whether the index was created or given a new version.
    pub changed: bool,
}

/// The catalog of one collection, as read serializably in one transaction and edited in memory.
///
/// ```
/// # #[tokio::main] async fn main() -> mango_layer::Result<()> {
/// use mango_layer::{Definition, IfExists, Store};
/// # let directory = tempfile::tempdir().unwrap();
/// # let store = Store::embedded(&directory).await?;
/// # let cities = store.create_collection("cities").await?;
/// # cities.indexes().create("by_name", Definition::btree(["name"])).await?;
/// let layer = store.layer();
/// let created = layer.transact(|tx| async move {
///     let mut editor = layer.edit_catalog(&*tx, "cities").await?;
///     editor.drop_index(&"by_name".into())?;
///     let created = editor.define("by_country", Definition::btree(["country"]), IfExists::Fail).await?;
///     editor.apply().await.map(|()| created)
/// });
/// created.await?.index.wait().await?;
/// assert!(!cities.indexes().exists("by_name").await?);
/// # Ok(()) }
/// ```
pub struct CatalogEditor<'a> {
    collection: CollectionHandle,
    tx: &'a dyn Transaction,
    stored: Catalog,
    edited: Catalog,
}

impl std::fmt::Debug for CatalogEditor<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CatalogEditor").field("collection", &self.collection.name).finish_non_exhaustive()
    }
}

impl<'a> CatalogEditor<'a> {
    pub(super) async fn open(collection: CollectionHandle, tx: &'a dyn Transaction) -> Result<Self> {
        let stored = read_catalog(tx, &collection.layer.environment().keys, &collection.name).await?;
        Ok(Self { collection, tx, edited: stored.clone(), stored })
    }

    /// Returns all indexes in the order of their names, including the edits so far.
    pub async fn list(&self) -> Result<Vec<IndexInfo>> {
        let environment = self.collection.layer.environment();
        let schema = Schema::compile(self.edited.clone(), &environment.keys)?;
        let cx = schema.create_context(environment, self.tx, Isolation::Snapshot);
        let mut indexes =
            try_join_all(schema.catalog.indexes.iter().map(|index| read_index_info(cx, index)).collect::<Vec<_>>())
                .await?;
        indexes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(indexes)
    }

    /// Like [`Indexes::define`](crate::Indexes::define). The index is built after the commit, by a worker or by [`Index::wait`].
    pub async fn define(
        &mut self,
        name: impl Into<IndexName>,
        definition: Definition,
        if_exists: IfExists,
    ) -> Result<DefineOutcome> {
        let (name, collection) = (name.into(), &self.collection);
        let definition = complete_definition(&collection.layer.state, self.tx, &collection.name, definition).await?;
        let mut edited = self.edited.clone();
        let outcome = define_index(collection, &mut edited, &name, &definition, if_exists)?;
        self.edited = edited;
        Ok(outcome)
    }

    /// Removes an index with all its keys.
    pub fn drop_index(&mut self, name: &IndexName) -> Result<()> {
        self.edited.require_index(name).map(|position| drop(self.edited.indexes.remove(position)))
    }

    /// Writes the edits in the transaction. Without this call they are discarded.
    pub async fn apply(self) -> Result<()> {
        apply_catalog_change(&self.collection.layer.state, self.tx, &self.stored, self.edited).await
    }
}

/// Adds an index or a version to `catalog`. `definition` must be complete.
pub(super) fn define_index(
    collection: &CollectionHandle,
    catalog: &mut Catalog,
    name: &IndexName,
    definition: &Definition,
    if_exists: IfExists,
) -> Result<DefineOutcome> {
    let environment = collection.layer.environment();
    let uuid = uuid::Builder::from_random_bytes(environment.runtime().random_u128().to_le_bytes()).into_uuid();
    let position = catalog.find_or_add_index(name, uuid)?;
    let index = &mut catalog.indexes[position];
    let changed = match if_exists {
        _ if index.state() == IndexState::Failed => true,
        _ if index.target_version()?.definition == *definition => false,
        IfExists::Fail => return Err(Error::IndexExists { name: index.name.to_string() }),
        IfExists::Keep => false,
        IfExists::Replace => true,
    };
    if changed {
        let now = environment.get_timestamp();
        let version = index.add_version(definition.clone(), now);
        switch_to_version(catalog, position, version, now)?;
    }
    Ok(DefineOutcome { index: Index::new(collection, &catalog.indexes[position]), changed })
}
