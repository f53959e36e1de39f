//! The indexes of one collection.

use super::catalog_editor::{CatalogEditor, DefineOutcome, IfExists, define_index};
use super::index::Index;
use super::shared::CollectionHandle;
use crate::catalog::{Definition, IndexName};
use crate::collation::Collation;
use crate::error::{Error, Result};
use crate::index::find_index_type;
use crate::indexer::{
    CheckReport, IndexInfo, complete_definition, require_collator, run_maintenance_until_idle, scrub_collection,
    start_build,
};
use crate::kv::Tx;

/// Lists, creates and checks the indexes of a collection. Each change is one transaction, and blocks no reader or writer.
///
/// ```
/// # #[tokio::main] async fn main() -> mango_layer::Result<()> {
/// use mango_layer::{Definition, IfExists, Store};
/// # let directory = tempfile::tempdir().unwrap();
/// # let cities = Store::embedded(&directory).await?.create_collection("cities").await?;
///
/// let indexes = cities.indexes();
/// indexes.create("by_size", Definition::btree(["country", "population"])).await?.wait().await?;
///
/// // The old version stays readable until the new one is built.
/// let wider = Definition::btree(["country", "population"]).include(["name"]);
/// let index = indexes.define("by_size", wider, IfExists::Replace).await?.index;
/// index.wait().await?;
/// assert_eq!(index.info().await?.version, 2);
/// assert!(indexes.check().await?.is_clean());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Indexes {
    pub(super) collection: CollectionHandle,
}

impl Indexes {
    /// Creates an index, unless an identical one exists. It is readable once it is built: see [`Index::wait`].
    pub async fn create(&self, name: impl Into<IndexName>, definition: Definition) -> Result<Index> {
        Ok(self.define(name, definition, IfExists::Fail).await?.index)
    }

    /// Creates an index, or applies `if_exists` if the name has another definition. A failed index is built again.
    pub async fn define(
        &self,
        name: impl Into<IndexName>,
        definition: Definition,
        if_exists: IfExists,
    ) -> Result<DefineOutcome> {
        let (name, definition) = (name.into(), &definition);
        let complete = |tx: Tx| async move {
            complete_definition(&self.collection.layer.state, &*tx, &self.collection.name, definition.clone()).await
        };
        let definition = self.collection.layer.database().read(complete).await?;
        self.collection
            .change_catalog(|catalog| define_index(&self.collection, catalog, &name, &definition, if_exists))
            .await
    }

    /// Returns a handle on the index with this name.
    pub async fn load(&self, name: impl Into<IndexName>) -> Result<Index> {
        let name = name.into();
        let catalog = &self.collection.layer.state.get_latest_schema(&self.collection.name).await?.catalog;
        Ok(Index::new(&self.collection, &catalog.indexes[catalog.require_index(&name)?]))
    }

    /// Whether an index has this name.
    pub async fn exists(&self, name: impl Into<IndexName>) -> Result<bool> {
        match self.load(name).await {
            Err(Error::NoIndex { .. }) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Returns all indexes in the order of their names.
    pub async fn list(&self) -> Result<Vec<IndexInfo>> {
        self.collection
            .layer
            .database()
            .read(|tx| async move { CatalogEditor::open(self.collection.clone(), &*tx).await?.list().await })
            .await
    }

    /// Returns the indexes of the type with this name or alias.
    pub async fn list_of_type(&self, type_name: &str) -> Result<Vec<IndexInfo>> {
        let type_name = find_index_type(type_name)?.name;
        Ok(self.list().await?.into_iter().filter(|index| index.definition.kind == type_name).collect())
    }

    /// Rebuilds every index, with another collator if one is given. The old entries stay readable meanwhile.
    pub async fn rebuild_all(&self, collation: Option<Collation>) -> Result<Vec<Index>> {
        self.collection
            .change_catalog(|catalog| {
                catalog.collection.collation = collation.unwrap_or(catalog.collection.collation);
                require_collator(catalog.collection.collation)?;
                let mut started = Vec::new();
                for position in 0..catalog.indexes.len() {
                    if catalog.indexes[position].generations().next().is_some() {
                        start_build(catalog, position, catalog.indexes[position].target_version()?.id)?;
                        started.push(Index::new(&self.collection, &catalog.indexes[position]));
                    }
                }
                Ok(started)
            })
            .await
    }

    /// Does the work of a [worker](crate::Layer::worker) for this collection until none remains.
    pub async fn run_maintenance_until_idle(&self) -> Result<()> {
        run_maintenance_until_idle(&self.collection.layer.state, &self.collection.name).await
    }

    /// Compares every index with the documents, while both are in use.
    pub async fn check(&self) -> Result<CheckReport> {
        scrub_collection(&self.collection.layer.state, &self.collection.name, false).await
    }

    /// Like [`check`](Self::check), and repairs missing, dangling and stale entries.
    pub async fn repair(&self) -> Result<CheckReport> {
        scrub_collection(&self.collection.layer.state, &self.collection.name, true).await
    }
}
