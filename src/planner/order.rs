//! The order that a query requires, and which access paths already have it.

use std::sync::Arc;

use super::query::{Query, QueryMode};
use crate::collation::Collator;
use crate::index::{AccessPath, Column, KeyOrder, Search, encode_rank_key};
use crate::json::{DocumentView, Fields, Path};
use crate::keyspace::{push_element, push_id};
use crate::selector::{Condition, Operator, Predicate};

/// The total order of the results, which defines their positions.
#[derive(Clone)]
pub(crate) enum ResultOrder {
    /// The query requires none. A position is the number of an access path followed by a key in it.
    AccessPaths,
    /// By the columns and then the id, or in the exact reverse of that. A position is that key, inverted if reversed.
    Columns { columns: Vec<Column>, is_reverse: bool },
    /// By the rank of a search and then the id.
    Rank(Arc<dyn Search>),
}

impl ResultOrder {
    pub(crate) fn is_reverse(&self) -> bool {
        matches!(self, Self::Columns { is_reverse: true, .. })
    }

    /// Converts the suffix of a key to a position, or back.
    pub(crate) fn orient(&self, bytes: &mut [u8]) {
        if self.is_reverse() {
            bytes.iter_mut().for_each(|byte| *byte = !*byte);
        }
    }

    /// Returns the position of `document`, or `None` if it depends on the access paths.
    pub(crate) fn compute_position(
        &self,
        document: &DocumentView<'_, impl Fields>,
        collator: &Collator,
        statistics: &[u64],
    ) -> Option<Vec<u8>> {
        match self {
            Self::AccessPaths => None,
            Self::Rank(search) => Some(encode_rank_key(search.compute_rank(document, statistics), document.id)),
            Self::Columns { columns, .. } => {
                let (mut position, mut sort_key) = (Vec::new(), Vec::new());
                for column in columns {
                    sort_key.clear();
                    column.write_sort_key(document.field(&column.path).found(), collator, &mut sort_key);
                    push_element(&mut position, &sort_key, column.is_descending);
                }
                push_id(&mut position, document.id);
                self.orient(&mut position);
                Some(position)
            }
        }
    }
}

/// The partial order that a query requests.
pub(super) enum RequiredOrder {
    Any,
    Sort {
        /// The sort fields, without the constant ones and without those after `_id`.
        fields: Vec<(Path, bool)>,
        /// The fields that an equality makes the same in every result.
        constant_fields: Vec<Path>,
    },
    Rank(Arc<dyn Search>),
}

impl RequiredOrder {
    pub(super) fn new(
        query: &Query,
        mode: QueryMode,
        predicates: &[Arc<Predicate>],
        searches: &[Arc<dyn Search>],
    ) -> Self {
        let sort = &query.body.sort;
        if mode == QueryMode::Count || sort.is_empty() {
            return searches.first().filter(|_| mode == QueryMode::Documents).cloned().map_or(Self::Any, Self::Rank);
        }
        let get_constant_field = |predicate: &Arc<Predicate>| match &**predicate {
            Predicate::Field(path, Condition::Compare(Operator::Eq, _)) => Some(path.clone()),
            _ => None,
        };
        let constant_fields: Vec<Path> = predicates.iter().filter_map(get_constant_field).collect();
        let significant_len =
            sort.iter().position(|(path, _)| path.is_id()).map_or(sort.len(), |position| position + 1);
        let fields: Vec<_> =
            sort[..significant_len].iter().filter(|(path, _)| !constant_fields.contains(path)).cloned().collect();
        if fields.is_empty() { Self::Any } else { Self::Sort { fields, constant_fields } }
    }

    /// Chooses a total order that suits `paths`. Also returns for each path the column from which its keys are in that
    /// order, if there is one.
    pub(super) fn resolve(&self, paths: &[AccessPath]) -> (ResultOrder, Vec<Option<usize>>) {
        match self {
            Self::Any => (ResultOrder::AccessPaths, vec![Some(0); paths.len()]),
            Self::Rank(search) => {
                let is_ranked =
                    |path: &AccessPath| matches!(path.key_order, KeyOrder::Rank(field) if field == search.field());
                (ResultOrder::Rank(search.clone()), paths.iter().map(|path| is_ranked(path).then_some(0)).collect())
            }
            Self::Sort { fields, constant_fields } => {
                let matches: Vec<_> = paths.iter().map(|path| match_key_order(path, fields, constant_fields)).collect();
                let (columns, is_reverse) = match matches.iter().flatten().next() {
                    Some(found) => (found.columns.to_vec(), found.is_reverse),
                    None => create_in_memory_order(fields),
                };
                let agrees = |found: &KeyOrderMatch<'_>| found.columns == columns && found.is_reverse == is_reverse;
                let first_columns =
                    matches.into_iter().map(|found| found.filter(agrees).map(|found| found.first_column));
                let first_columns = first_columns.collect();
                (ResultOrder::Columns { columns, is_reverse }, first_columns)
            }
        }
    }
}

/// Ties follow the direction of the last field, as they do in an ascending index on the same fields.
fn create_in_memory_order(sort: &[(Path, bool)]) -> (Vec<Column>, bool) {
    let is_reverse = sort.last().is_some_and(|(_, is_descending)| *is_descending);
    let create_column = |(path, is_descending): &(Path, bool)| Column {
        path: path.clone(),
        element_path: None,
        is_descending: *is_descending != is_reverse,
    };
    (sort.iter().map(create_column).collect(), is_reverse)
}

/// The suffix of a key that is in a requested order.
struct KeyOrderMatch<'a> {
    first_column: usize,
    columns: &'a [Column],
    is_reverse: bool,
}

fn match_key_order<'a>(
    path: &'a AccessPath,
    sort: &[(Path, bool)],
    constant_fields: &[Path],
) -> Option<KeyOrderMatch<'a>> {
    let all_columns: &[Column] = match &path.key_order {
        KeyOrder::Columns(columns) => columns,
        KeyOrder::Id => &[],
        _ => return None,
    };
    let id = Column { path: Path::id(), element_path: None, is_descending: false };
    let (first_field, is_descending) = sort.first()?;
    let is_first_field = |column: &Column| column.path == *first_field && column.element_path.is_none();
    let first_column = all_columns.iter().chain([&id]).position(is_first_field)?;
    let columns = &all_columns[first_column..];
    let is_reverse = columns.first().unwrap_or(&id).is_descending != *is_descending;
    let mut varying = columns.iter().chain([&id]).filter(|column| !constant_fields.contains(&column.path));
    let has_sort_fields = sort.iter().all(|(field, is_descending)| {
        varying
            .next()
            .is_some_and(|column| column.path == *field && (column.is_descending != is_reverse) == *is_descending)
    });
    let has_constant_prefix =
        path.ranges.is_empty() || path.ranges.iter().any(|range| range.equality_column_count >= first_column);
    let is_single_valued = columns.iter().all(|column| column.element_path.is_none());
    (has_sort_fields && has_constant_prefix && is_single_valued).then_some(KeyOrderMatch {
        first_column,
        columns,
        is_reverse,
    })
}
