//! A catalog compiled for use: filters parsed, maintainers opened and key prefixes computed.

use std::sync::Arc;

use super::context::{CollectionInfo, Context, Environment};
use super::descriptor::IndexDescriptor;
use super::generation::Generation;
use crate::catalog::{Catalog, IndexRecord, IndexState};
use crate::collation::Collator;
use crate::error::Result;
use crate::keyspace::Keyspace;
use crate::kv::{Isolation, Transaction};

pub(crate) struct Schema {
    pub(crate) catalog: Catalog,
    pub(crate) collection: CollectionInfo,
    /// Sorted by index name, with an index's current generation before its next.
    pub(crate) generations: Vec<Arc<Generation>>,
}

impl AsRef<Catalog> for Schema {
    fn as_ref(&self) -> &Catalog {
        &self.catalog
    }
}

impl Schema {
    pub(crate) fn compile(catalog: Catalog, keys: &Keyspace) -> Result<Self> {
        let record = &catalog.collection;
        let keys = keys.collection(record.number);
        let mut generations = Vec::new();
        for index in &catalog.indexes {
            for generation in index.generations() {
                generations.push(Arc::new(Generation::open(index, generation, &keys, &generations)?));
            }
        }
        generations.sort_by(|a, b| a.name.cmp(&b.name));
        // While the collator is being changed, the readable indexes still define the order.
        let defines_order = |generation: &&Arc<Generation>| {
            generation.state() == IndexState::Readable
                && generation.missing_dependency.is_none()
                && generation.uses_collator()
        };
        let collator = generations.iter().find(defines_order).map(|generation| generation.collator);
        let collator = collator.or(Collator::find(record.collation)).unwrap_or(Collator::built_in());
        let collection = CollectionInfo::new(record.name.clone(), record.number, keys, collator);
        Ok(Self { catalog, collection, generations })
    }

    pub(crate) fn create_context<'a>(
        &'a self,
        environment: &'a Environment,
        tx: &'a dyn Transaction,
        isolation: Isolation,
    ) -> Context<'a> {
        Context { environment, collection: &self.collection, tx, isolation }
    }

    /// Returns the generation that `descriptor`, which may be from an earlier schema, describes.
    pub(crate) fn find_generation(&self, descriptor: &IndexDescriptor) -> Option<&Arc<Generation>> {
        self.generations.iter().find(|generation| generation.is_same_generation(descriptor))
    }

    pub(crate) fn find_index_record(&self, descriptor: &IndexDescriptor) -> Option<&IndexRecord> {
        self.catalog.indexes.iter().find(|index| index.uuid == descriptor.uuid)
    }

    /// Returns the readable generations whose keys this program can compute.
    pub(crate) fn readable_generations(&self) -> impl Iterator<Item = &Arc<Generation>> {
        let is_readable = |generation: &&Arc<Generation>| generation.state() == IndexState::Readable;
        self.generations.iter().filter(is_readable).filter(|generation| generation.missing_dependency.is_none())
    }

    /// Whether queries in this process can take answers from `generation`.
    pub(crate) fn can_query(&self, generation: &Generation) -> bool {
        generation.state() == IndexState::Readable
            && generation.missing_dependency.is_none()
            && (!generation.uses_collator() || std::ptr::eq(generation.collator, self.collection.collator))
    }

    pub(crate) fn has_incompatible_generation(&self) -> bool {
        self.generations.iter().any(|generation| generation.is_incompatible())
    }
}
