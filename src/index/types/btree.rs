//! The ordered index: `(sort key of each field, id) = stored field values`.

use std::sync::Arc;

use crate::catalog::Definition;
use crate::collation::{Collator, END_TAG, MISSING_TAG};
use crate::error::{Error, Limit, Result};
use crate::index::access_path::{AccessPath, AccessRequest, MAX_COLUMNS, Source, Unusable};
use crate::index::column::Column;
use crate::index::descriptor::IndexDescriptor;
use crate::index::entry::{Effect, Entry};
use crate::index::maintainer::{IndexMaintainer, IndexMaintainerFactory};
use crate::index::properties::invalid_definition;
use crate::index::scan_ranges::create_column_access_path;
use crate::index::stored_fields::StoredFields;
use crate::json::{DocumentView, Fields, Json, Kind, Lookup, Path};
use crate::keyspace::{push_id, push_sort_key, split_element, split_id};

const MAX_ARRAY_ELEMENTS: usize = 10_000;

pub(super) struct BTreeFactory;

impl IndexMaintainerFactory for BTreeFactory {
    fn name(&self) -> &'static str {
        "btree"
    }

    fn aliases(&self) -> &'static [(&'static str, Option<(&'static str, &'static str)>)] {
        &[("json", None)]
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn open(&self, definition: &Definition, collator: &'static Collator) -> Result<Box<dyn IndexMaintainer>> {
        match definition.fields.len() {
            0 => return Err(invalid_definition("an index needs at least one field")),
            1..=MAX_COLUMNS => {}
            count => return Err(Error::limit_exceeded(Limit::Fields, "the index", count, MAX_COLUMNS)),
        }
        let columns = definition.fields.iter().map(|key| Column::parse(&key.field, key.descending));
        let columns: Arc<[Column]> = columns.collect::<Result<_>>()?;
        let (array_columns, scalar_columns): (Vec<_>, Vec<_>) =
            columns.iter().partition(|column| column.element_path.is_some());
        if array_columns.array_windows().any(|[a, b]| a.path != b.path) {
            return Err(invalid_definition("an index can use the elements of only one array"));
        }
        let mut stored_fields: Vec<Path> = scalar_columns.iter().map(|column| column.path.clone()).collect();
        for field in &definition.include {
            match Column::parse(field, false)? {
                Column { path, element_path: None, .. } => stored_fields.push(path),
                _ => return Err(invalid_definition(format!("include the whole array, not {field:?}"))),
            }
        }
        let array = array_columns.first().map(|column| column.path.clone());
        Ok(Box::new(BTreeIndex { columns, array, stored_fields: stored_fields.into(), collator }))
    }
}

struct BTreeIndex {
    columns: Arc<[Column]>,
    /// The array from whose elements some columns come.
    array: Option<Path>,
    /// The paths of the other columns, followed by the included fields.
    stored_fields: Arc<[Path]>,
    collator: &'static Collator,
}

/// The source of the array columns of one entry.
#[derive(Clone, Copy)]
enum ArrayItem<'a> {
    Element(Json<'a>),
    /// The field holds a value that is not an array. It is indexed because `$in` matches it.
    NonArray(Json<'a>),
    Absent,
}

impl BTreeIndex {
    /// Returns one item for each entry of `document`.
    fn list_array_items<'a>(&self, document: &'a DocumentView<'_>, array: &Path) -> Vec<ArrayItem<'a>> {
        let items: Vec<_> = match document.field(array).found() {
            Some(value) if value.kind() != Kind::Array => vec![ArrayItem::NonArray(value)],
            value => value
                .into_iter()
                .flat_map(Json::elements)
                .take(MAX_ARRAY_ELEMENTS + 1)
                .map(ArrayItem::Element)
                .collect(),
        };
        if items.is_empty() { vec![ArrayItem::Absent] } else { items }
    }

    /// Returns the value of each column. `stored_values` are the values of [`Self::stored_fields`].
    fn list_column_values<'a>(
        &self,
        stored_values: &[Lookup<'a>],
        item: ArrayItem<'a>,
    ) -> impl Iterator<Item = (&Column, Option<Json<'a>>)> {
        let mut stored_values = stored_values.iter();
        self.columns.iter().map(move |column| match (&column.element_path, item) {
            (None, _) => (column, stored_values.next().and_then(|value| value.found())),
            (Some(path), ArrayItem::Element(element)) => (column, Lookup::Found(element).descend(&path.0).found()),
            (Some(path), ArrayItem::NonArray(value)) if path.0.is_empty() => (column, Some(value)),
            (Some(_), _) => (column, None),
        })
    }

    /// Returns `None` if the first column is missing, because no query that can use the index matches such a document.
    fn encode_key(&self, id: &str, stored_values: &[Lookup<'_>], item: ArrayItem<'_>) -> Option<Vec<u8>> {
        let (mut key, mut sort_key) = (Vec::with_capacity(64 + id.len()), Vec::with_capacity(48));
        for (column, value) in self.list_column_values(stored_values, item) {
            if value.is_none() && key.is_empty() {
                return None;
            }
            sort_key.clear();
            if value.is_some() && column.element_path.is_some() && matches!(item, ArrayItem::NonArray(_)) {
                sort_key.push(END_TAG);
            }
            column.write_sort_key(value, self.collator, &mut sort_key);
            push_sort_key(&mut key, &sort_key, column.is_descending);
        }
        push_id(&mut key, id);
        Some(key)
    }
}

impl IndexMaintainer for BTreeIndex {
    fn compute_entries(&self, document: &DocumentView<'_>, entries: &mut Vec<Entry>) -> Result<(), String> {
        let stored_values: Vec<_> = self.stored_fields.iter().map(|path| document.field(path)).collect();
        let value = StoredFields::encode(stored_values.iter().copied());
        let Some(array) = &self.array else {
            let key = self.encode_key(document.id, &stored_values, ArrayItem::Absent);
            entries.extend(key.map(|key| Entry { key, effect: Effect::Value(value) }));
            return Ok(());
        };
        let items = self.list_array_items(document, array);
        if items.len() > MAX_ARRAY_ELEMENTS {
            return Err(format!("{array} exceeds the limit of {MAX_ARRAY_ELEMENTS} elements"));
        }
        let keys = items.into_iter().filter_map(|item| self.encode_key(document.id, &stored_values, item));
        entries.extend(keys.map(|key| Entry { key, effect: Effect::Value(value.clone()) }));
        Ok(())
    }

    fn create_access_path(
        &self,
        index: &Arc<IndexDescriptor>,
        request: &AccessRequest<'_>,
    ) -> Result<AccessPath, Unusable> {
        let path = create_column_access_path(Source::Entries(index.clone()), &self.columns, request);
        let path = path.ok_or(Unusable::FieldNotRequired)?;
        let has_only_equalities = path.ranges.iter().all(|range| range.equality_column_count == self.columns.len());
        let is_unique = index.definition.unique && has_only_equalities;
        Ok(AccessPath { is_unique, stored_fields: Some(self.stored_fields.clone()), ..path })
    }

    /// An entry that lacks a field has no unique prefix.
    fn get_unique_prefix<'k>(&self, key: &'k [u8]) -> Result<Option<&'k [u8]>> {
        let (prefix, _) = split_id(key)?;
        let mut rest = prefix;
        for column in self.columns.iter() {
            let corruption = || Error::corruption(format!("index key {} has too few elements", key.escape_ascii()));
            let (sort_key, tail) = split_element(rest).ok_or_else(corruption)?;
            if sort_key == [if column.is_descending { !MISSING_TAG } else { MISSING_TAG }] {
                return Ok(None);
            }
            rest = tail;
        }
        Ok(Some(prefix))
    }

    fn describe_key(&self, document: &DocumentView<'_>, key: &[u8]) -> Vec<String> {
        let stored_values: Vec<_> = self.stored_fields.iter().map(|path| document.field(path)).collect();
        let items = self.array.as_ref().map_or(Vec::new(), |array| self.list_array_items(document, array));
        let has_key =
            |item: &ArrayItem<'_>| self.encode_key(document.id, &stored_values, *item).as_deref() == Some(key);
        let item = items.into_iter().find(has_key).unwrap_or(ArrayItem::Absent);
        let values = self.list_column_values(&stored_values, item);
        values.map(|(_, value)| value.map_or(String::new(), |value| value.to_string())).collect()
    }
}
