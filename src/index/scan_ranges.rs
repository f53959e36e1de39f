//! Derives from a conjunction the key ranges of an ordered index, or of the documents by id.

use std::sync::Arc;

use super::access_path::{AccessPath, AccessRequest, KeyOrder, PredicateSet, ScanRange, Source};
use super::column::Column;
use crate::collation::first_tag;
use crate::documents::Document;
use crate::json::{Kind, Path};
use crate::keyspace::{MAX_SORT_KEY_BYTES, push_element_prefix, push_sort_key};
use crate::kv::{CursorRow, KeyRange, prefix_end};
use crate::selector::{Interval, IntervalSet, Predicate, RangeBound, derive_element_intervals, derive_field_intervals};

/// If a further column would multiply the ranges beyond this, it is left to a filter.
const MAX_RANGES: usize = 20_000;

/// The values that a conjunction allows in one column.
struct ColumnConstraint {
    /// The position of each predicate that constrains the column, with the values that it allows.
    by_predicate: Vec<(usize, IntervalSet)>,
    /// The intersection of those, if there is more than one.
    intersection: Option<IntervalSet>,
}

/// The one predicate that constrains the array columns, which all come from the same element.
#[derive(Clone, Copy)]
struct ArrayPredicate {
    position: usize,
    alternative_count: usize,
}

impl ColumnConstraint {
    fn new(by_predicate: Vec<(usize, IntervalSet)>) -> Option<Self> {
        let ((_, first), rest) = by_predicate.split_first()?;
        let intersect =
            |all: Option<IntervalSet>, (_, next): &(_, _)| Some(all.as_ref().unwrap_or(first).intersect(next));
        Some(Self { intersection: rest.iter().fold(None, intersect), by_predicate })
    }

    fn for_field(path: &Path, request: &AccessRequest<'_>) -> Option<Self> {
        let derive = |(position, predicate): (usize, &Arc<Predicate>)| {
            Some((position, derive_field_intervals(predicate, path, request.collator)?))
        };
        Self::new(request.predicates.iter().enumerate().filter_map(derive).collect())
    }

    /// The first array column chooses the predicate by `request.alternative`, and stores it in `chosen`.
    fn for_array_element(
        array: &Path,
        element_path: &Path,
        request: &AccessRequest<'_>,
        chosen: &mut Option<ArrayPredicate>,
    ) -> Option<Self> {
        let derive = |(position, predicate): (usize, &Arc<Predicate>)| {
            let is_allowed =
                chosen.is_none_or(|chosen| chosen.position == position && matches!(**predicate, Predicate::Field(..)));
            let intervals =
                is_allowed.then(|| derive_element_intervals(predicate, array, element_path, request.collator));
            Some((position, intervals??))
        };
        let mut alternatives: Vec<_> = request.predicates.iter().enumerate().filter_map(derive).collect();
        alternatives.sort_by_key(|(_, intervals)| (!intervals.0.iter().all(Interval::is_point), intervals.0.len()));
        let alternative_count = alternatives.len();
        let alternative = alternatives.into_iter().nth(if chosen.is_some() { 0 } else { request.alternative })?;
        chosen.get_or_insert(ArrayPredicate { position: alternative.0, alternative_count });
        Self::new(vec![alternative])
    }

    fn allowed(&self) -> &IntervalSet {
        self.intersection.as_ref().unwrap_or(&self.by_predicate[0].1)
    }

    /// Returns `parent` restricted to `keys`, in which this column is in `interval`.
    fn restrict(&self, parent: &ScanRange, keys: KeyRange, interval: &Interval, records_bounds: bool) -> ScanRange {
        let satisfied = self.by_predicate.iter().filter(|(_, allowed)| allowed.contains_exactly(interval));
        let satisfied: PredicateSet = satisfied.map(|(position, _)| *position).collect();
        let mut bounds = parent.bounds.clone();
        bounds.extend(records_bounds.then(|| [interval.low.literal.clone(), interval.high.literal.clone()]));
        ScanRange {
            keys,
            satisfied_predicates: parent.satisfied_predicates | satisfied,
            constrained_column_count: parent.constrained_column_count + 1,
            bounds,
            ..*parent
        }
    }
}

/// Truncated keys with a common prefix are unordered, so a bound inside such a group moves to the group's boundary.
/// Returns `None` if no bound has to move.
pub(super) fn widen_to_truncated_keys(allowed: &IntervalSet) -> Option<IntervalSet> {
    let is_long = |bound: &RangeBound| bound.prefix.len() > MAX_SORT_KEY_BYTES;
    allowed.0.iter().find(|interval| (is_long(&interval.low) || is_long(&interval.high)) && !interval.is_point())?;
    let mut intervals = allowed.0.clone();
    for interval in &mut intervals {
        interval.is_exact = false;
        for (bound, is_after) in [(&mut interval.low, false), (&mut interval.high, true)] {
            if is_long(bound) {
                bound.prefix.truncate(MAX_SORT_KEY_BYTES);
                (bound.is_after, bound.is_whole_key) = (is_after, false);
            }
        }
    }
    Some(IntervalSet::union(intervals))
}

/// Returns the keys that start with `prefix` and whose next column is in `interval`.
pub(super) fn create_key_range(prefix: &[u8], interval: &Interval, is_descending: bool) -> KeyRange {
    let start_key = |bound: &RangeBound| {
        let mut key = Vec::with_capacity(prefix.len() + bound.prefix.len() + 4);
        key.extend_from_slice(prefix);
        key
    };
    if interval.is_point() {
        let mut key = start_key(&interval.low);
        push_sort_key(&mut key, &interval.low.prefix, is_descending);
        return KeyRange { end: prefix_end(&key), begin: key };
    }
    let encode = |bound: &RangeBound| {
        let mut key = start_key(bound);
        push_element_prefix(&mut key, &bound.prefix, is_descending);
        if bound.is_after == is_descending { key } else { prefix_end(&key) }
    };
    let (first, last) = if is_descending { (&interval.high, &interval.low) } else { (&interval.low, &interval.high) };
    KeyRange { begin: encode(first), end: encode(last) }
}

/// Returns the access path with equalities on the first `columns` and one range on the next, or `None` if the
/// conjunction does not require the first column.
pub(super) fn create_column_access_path(
    source: Source,
    columns: &Arc<[Column]>,
    request: &AccessRequest<'_>,
) -> Option<AccessPath> {
    // A further column can restrict only the ranges that have equalities on all earlier columns.
    let (mut equality_ranges, mut ranges) = (vec![ScanRange::default()], Vec::new());
    let (mut is_selective, mut single_value_array_columns, mut array_predicate) = (None, 0, None);
    for column in columns.iter() {
        let constraint = match &column.element_path {
            _ if equality_ranges.is_empty() => None,
            None => ColumnConstraint::for_field(&column.path, request),
            Some(path) => ColumnConstraint::for_array_element(&column.path, path, request, &mut array_predicate),
        };
        let Some(constraint) = constraint else { break };
        let widened = widen_to_truncated_keys(constraint.allowed());
        let IntervalSet(intervals) = widened.as_ref().unwrap_or(constraint.allowed());
        if equality_ranges.len() > 1 && equality_ranges.len() * intervals.len() > MAX_RANGES {
            break;
        }
        is_selective.get_or_insert(!intervals.iter().any(Interval::is_any_value));
        // A value that is not an array has one entry, so its intervals cannot return a document twice.
        let mut of_elements = intervals.iter().filter(|interval| interval.low.prefix[0] <= first_tag(Kind::Object));
        let is_single_value = of_elements.next().is_none_or(Interval::is_point) && of_elements.next().is_none();
        single_value_array_columns +=
            usize::from(column.element_path.is_some() && is_single_value && ranges.is_empty());
        for parent in std::mem::take(&mut equality_ranges) {
            for interval in intervals {
                let keys = create_key_range(&parent.keys.begin, interval, column.is_descending);
                let mut range = constraint.restrict(&parent, keys, interval, request.records_bounds);
                if interval.is_point() {
                    range.equality_column_count += 1;
                    range.column_offsets[range.equality_column_count] = range.keys.begin.len() as u16;
                }
                if interval.is_point() { &mut equality_ranges } else { &mut ranges }.push(range);
            }
        }
    }
    equality_ranges.append(&mut ranges);
    equality_ranges.sort_unstable_by(|a, b| a.keys.cmp(&b.keys));
    let array_column_count = columns.iter().filter(|column| column.element_path.is_some()).count();
    Some(AccessPath {
        is_selective: is_selective?,
        may_return_duplicates: single_value_array_columns < array_column_count,
        alternative: request.alternative,
        alternative_count: array_predicate.map_or(1, |chosen| chosen.alternative_count),
        ..AccessPath::new(source, equality_ranges, KeyOrder::Columns(columns.clone()))
    })
}

/// Returns the access path over the documents, restricted by any predicate on `_id`.
pub(crate) fn create_id_access_path(request: &AccessRequest<'_>) -> AccessPath {
    let Some(constraint) = ColumnConstraint::for_field(&Path::id(), request) else {
        let full_scan = AccessPath::new(Source::Documents, vec![ScanRange::unbounded()], KeyOrder::Id);
        return AccessPath { is_selective: false, ..full_scan };
    };
    let encode = |bound: &RangeBound| match bound.prefix.split_first() {
        Some((&tag, id)) if tag == first_tag(Kind::String) => match (id.strip_suffix(&[0]), bound.is_after) {
            (Some(whole_id), true) => Document::bound_after(whole_id),
            (Some(whole_id), false) => whole_id.to_vec(),
            (None, true) => prefix_end(id),
            (None, false) => id.to_vec(),
        },
        Some((&tag, _)) if tag > first_tag(Kind::String) => KeyRange::all().end,
        _ => KeyRange::all().begin,
    };
    let create_range = |interval: &Interval| {
        let keys = KeyRange { begin: encode(&interval.low), end: encode(&interval.high) };
        constraint.restrict(&ScanRange::default(), keys, interval, request.records_bounds)
    };
    let intervals = &constraint.allowed().0;
    let ranges: Vec<_> = intervals.iter().map(create_range).filter(|range| !range.keys.is_empty()).collect();
    AccessPath {
        is_selective: ranges.iter().all(|range| range.keys != KeyRange::all()),
        is_unique: intervals.iter().all(Interval::is_point),
        ..AccessPath::new(Source::Documents, ranges, KeyOrder::Id)
    }
}
