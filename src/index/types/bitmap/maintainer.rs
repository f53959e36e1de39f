//! The entries and the access path of a bitmap index.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::try_join_all;

use super::expression::Expression;
use super::layout::{PRESENT_TAG, ROWS_PER_CHUNK, TYPE_NAME, decode_chunk_number, encode_set_key, list_rows};
use super::row_numbers::{RowNumbers, read_id};
use super::source::BitmapSource;
use crate::catalog::Definition;
use crate::collation::{Collator, MISSING_TAG};
use crate::error::Result;
use crate::index::access_path::{AccessPath, AccessRequest, KeyOrder, Unusable};
use crate::index::column::Column;
use crate::index::context::Context;
use crate::index::descriptor::IndexDescriptor;
use crate::index::entry::{Effect, Entry};
use crate::index::maintainer::{DocumentStateStore, IndexMaintainer, IndexMaintainerFactory, StoredEntry};
use crate::index::properties::invalid_definition;
use crate::json::{DocumentView, Fields, Lookup};
use crate::keyspace::CollectionKeys;
use crate::kv::{StorageFuture, Transaction};

pub(crate) struct BitmapFactory;

impl IndexMaintainerFactory for BitmapFactory {
    fn name(&self) -> &'static str {
        TYPE_NAME
    }

    fn open(&self, definition: &Definition, collator: &'static Collator) -> Result<Box<dyn IndexMaintainer>> {
        let [key] = &definition.fields[..] else {
            return Err(invalid_definition(
                "a bitmap index has one field; create one for each, and queries combine them",
            ));
        };
        let column = Column::parse(&key.field, false)?;
        if column.element_path.is_some() {
            return Err(invalid_definition("a bitmap index cannot use the elements of an array; use a B-tree"));
        }
        Ok(Box::new(BitmapIndex { column, collator }))
    }

    fn create_state_store(&self) -> Option<Arc<dyn DocumentStateStore>> {
        Some(Arc::new(RowNumbers::default()))
    }

    fn clear_state(&self, tx: &dyn Transaction, keys: &CollectionKeys) {
        tx.clear_range(&keys.row_mappings());
    }
}

struct BitmapIndex {
    column: Column,
    collator: &'static Collator,
}

impl IndexMaintainer for BitmapIndex {
    /// Each entry names a set. [`RowNumbers`] appends the chunk number and selects the bit.
    fn compute_entries(&self, document: &DocumentView<'_>, entries: &mut Vec<Entry>) -> Result<(), String> {
        let mut add_to_set =
            |sort_key: &[u8]| entries.push(Entry { key: encode_set_key(sort_key), effect: Effect::SetBit(0) });
        match document.field(&self.column.path) {
            Lookup::Found(value) => {
                let mut sort_key = Vec::new();
                self.column.write_sort_key(Some(value), self.collator, &mut sort_key);
                add_to_set(&sort_key);
                add_to_set(&[PRESENT_TAG]);
            }
            Lookup::Missing => add_to_set(&[MISSING_TAG]),
            Lookup::Unreachable => {}
        }
        Ok(())
    }

    /// One access path combines every bitmap that helps. The first of those indexes offers it.
    fn create_access_path(
        &self,
        index: &Arc<IndexDescriptor>,
        request: &AccessRequest<'_>,
    ) -> Result<AccessPath, Unusable> {
        let mut indexes = Vec::new();
        let predicates = request.predicates.iter().enumerate();
        let expressions: Vec<_> = predicates
            .filter_map(|(position, predicate)| Some((position, Expression::derive(predicate, request, &mut indexes)?)))
            .collect();
        if !indexes.first().is_some_and(|first| Arc::ptr_eq(first, index)) {
            return Err(Unusable::FieldNotRequired);
        }
        let exact = expressions.iter().filter(|(_, expression)| expression.is_always_exact());
        let satisfied = exact.map(|(position, _)| *position).collect();
        Ok(AccessPath::computed(Arc::new(BitmapSource { expressions, indexes }), KeyOrder::Unspecified, satisfied))
    }

    fn list_stored_entries<'a>(
        &'a self,
        cx: Context<'a>,
        key: &'a [u8],
        bits: &'a [u8],
    ) -> StorageFuture<'a, Vec<StoredEntry>> {
        async move {
            let create_entry = |id, effect| StoredEntry { id, entry: Entry { key: key.to_vec(), effect } };
            let Ok(chunk_number) = decode_chunk_number(key) else {
                return Ok(vec![create_entry(None, Effect::Digest(0))]);
            };
            let rows: Vec<u64> = list_rows(chunk_number, bits).collect();
            let ids = try_join_all(rows.iter().map(|row| read_id(cx, *row)).collect::<Vec<_>>()).await?;
            let effects = rows.iter().map(|row| Effect::SetBit((row % ROWS_PER_CHUNK) as u16));
            Ok(ids.into_iter().zip(effects).map(|(id, effect)| create_entry(id, effect)).collect())
        }
        .boxed()
    }
}
