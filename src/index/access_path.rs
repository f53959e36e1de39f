//! What an index offers to the planner: ranges of ordered keys that end in document ids.
//!
//! Everything here is immutable. The state of a read is in a [`ComputedCursor`] or in the executor, so nothing that
//! the planner reads at snapshot isolation can leak into a serializable execution.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::ready;

use super::column::Column;
use super::context::Context;
use super::descriptor::IndexDescriptor;
use crate::collation::Collator;
use crate::documents::Document;
use crate::json::{DocumentView, Path};
use crate::kv::{Cursor, KeyRange, Page, Scan, StorageFuture};
use crate::selector::{Literal, Predicate};

/// The maximum number of key fields of an index.
pub(super) const MAX_COLUMNS: usize = 16;

/// A subset of a query's top-level predicates, by position. A query has at most 64.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PredicateSet(u64);

impl PredicateSet {
    pub(crate) const EMPTY: Self = Self(0);

    /// Returns the positions `0..count`.
    pub(crate) fn all(count: usize) -> Self {
        Self(u64::MAX.unbounded_shr(64_u32.saturating_sub(count as u32)))
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub(crate) fn contains(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }

    /// Whether evaluating the set on a batch is too brief to delay other tasks.
    pub(crate) fn is_cheap(self, predicates: &[Arc<Predicate>]) -> bool {
        const MAX_COST: usize = 32;
        self.select(predicates).map(Predicate::estimate_cost).sum::<usize>() <= MAX_COST
    }

    /// Returns the members of `predicates` that are in the set.
    pub(crate) fn select(self, predicates: &[Arc<Predicate>]) -> impl Iterator<Item = &Predicate> {
        predicates.iter().enumerate().filter(move |(position, _)| self.contains(*position)).map(|(_, found)| &**found)
    }
}

impl FromIterator<usize> for PredicateSet {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        Self(positions.into_iter().fold(0, |bits, position| bits | 1 << position))
    }
}

impl BitOr for PredicateSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for PredicateSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for PredicateSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for PredicateSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The planner's request to an index for an access path.
#[derive(Clone, Copy)]
pub(crate) struct AccessRequest<'a> {
    /// The conjunction to satisfy.
    pub(crate) predicates: &'a [Arc<Predicate>],
    pub(crate) collator: &'static Collator,
    /// Every index that the query may read, for a type that combines several.
    pub(crate) indexes: &'a [Arc<IndexDescriptor>],
    /// Which of the index's [alternatives](AccessPath::alternative_count) to return.
    pub(crate) alternative: usize,
    /// Whether to fill in [`ScanRange::bounds`], which only `explain` needs.
    pub(crate) records_bounds: bool,
}

impl<'a> AccessRequest<'a> {
    pub(crate) fn new(predicates: &'a [Arc<Predicate>], collator: &'static Collator) -> Self {
        Self { predicates, collator, indexes: &[], alternative: 0, records_bounds: false }
    }
}

/// Why an index offers no access path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unusable {
    /// The selector can match documents that the index omits.
    FieldNotRequired,
    /// The index type serves only its own operator.
    SearchOnly,
}

/// A way to enumerate a superset of the documents that match a conjunction.
#[derive(Clone)]
pub(crate) struct AccessPath {
    pub(crate) source: Source,
    /// Sorted and disjoint.
    pub(crate) ranges: Vec<ScanRange>,
    pub(crate) key_order: KeyOrder,
    /// The fields whose values each entry stores.
    pub(crate) stored_fields: Option<Arc<[Path]>>,
    pub(crate) may_return_duplicates: bool,
    /// Whether the ranges exclude some value of the first column.
    pub(crate) is_selective: bool,
    /// Whether each range contains at most one document.
    pub(crate) is_unique: bool,
    pub(crate) alternative: usize,
    /// The number of ways to use this index. Each predicate on an indexed array is a separate way.
    pub(crate) alternative_count: usize,
}

/// What the keys of an access path contain before the id.
#[derive(Clone)]
pub(crate) enum KeyOrder {
    /// Nothing: the keys are in id order.
    Id,
    Columns(Arc<[Column]>),
    /// The rank by the search with this field, as [`encode_rank_key`](super::encode_rank_key) writes it.
    Rank(&'static str),
    /// The keys are approximately the best by the search with this field, in no particular order.
    AnnCandidates(&'static str),
    Unspecified,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ScanRange {
    pub(crate) keys: KeyRange,
    /// The predicates that hold for every key in the range.
    pub(crate) satisfied_predicates: PredicateSet,
    /// The number of leading columns that have one value throughout the range.
    pub(crate) equality_column_count: usize,
    /// The number of leading columns that are constrained at all.
    pub(crate) constrained_column_count: usize,
    /// The offset in the key of each equality column, and of what follows the last one.
    pub(super) column_offsets: [u16; MAX_COLUMNS + 1],
    /// The lowest and highest value of each constrained column, if [`AccessRequest::records_bounds`] was set.
    pub(crate) bounds: Vec<[Option<Literal>; 2]>,
}

impl ScanRange {
    pub(super) fn unbounded() -> Self {
        Self { keys: KeyRange::all(), ..Self::default() }
    }

    /// Returns the offset at which `column` starts, if it is the same in every key of the range.
    pub(crate) fn get_column_offset(&self, column: usize) -> Option<usize> {
        (column <= self.equality_column_count).then(|| self.column_offsets[column].into())
    }
}

impl AccessPath {
    /// Returns a selective access path over `ranges`, without duplicates, stored fields or alternatives.
    pub(super) fn new(source: Source, ranges: Vec<ScanRange>, key_order: KeyOrder) -> Self {
        Self {
            source,
            ranges,
            key_order,
            stored_fields: None,
            may_return_duplicates: false,
            is_selective: true,
            is_unique: false,
            alternative: 0,
            alternative_count: 1,
        }
    }

    /// Returns an access path over all keys of `source`.
    pub(super) fn computed(source: Arc<dyn ComputedSource>, key_order: KeyOrder, satisfied: PredicateSet) -> Self {
        let range = ScanRange { satisfied_predicates: satisfied, ..ScanRange::unbounded() };
        Self::new(Source::Computed(source), vec![range], key_order)
    }

    pub(crate) fn indexes(&self) -> &[Arc<IndexDescriptor>] {
        match &self.source {
            Source::Documents => &[],
            Source::Entries(index) => std::slice::from_ref(index),
            Source::Computed(source) => source.indexes(),
        }
    }

    pub(crate) fn stored_fields(&self) -> &[Path] {
        self.stored_fields.as_deref().unwrap_or_default()
    }

    pub(crate) fn contains_key(&self, key: &[u8]) -> bool {
        let first_not_before = self.ranges.partition_point(|range| range.keys.end[..] <= *key);
        self.ranges.get(first_not_before).is_some_and(|range| range.keys.contains(key))
    }
}

#[derive(Clone)]
pub(crate) enum Source {
    /// The host's documents. Keys are bare ids, and values are the documents.
    Documents,
    /// The stored entries of one index.
    Entries(Arc<IndexDescriptor>),
    /// Keys that an index type computes from its entries.
    Computed(Arc<dyn ComputedSource>),
}

impl Source {
    /// Requests one page of a source that is not computed.
    pub(crate) fn read_stored_page<'a>(&self, cx: Context<'a>, scan: Scan) -> StorageFuture<'a, Page> {
        if let Self::Entries(index) = self {
            return cx.scan_prefix(&index.keys.entry_prefix, &scan).boxed();
        }
        let into_pairs = |Page { rows, more }: Page<Document>| Page {
            rows: rows.into_iter().map(|document| (document.id.into_bytes(), document.json)).collect(),
            more,
        };
        cx.scan_documents(scan).map(move |page| page.map(into_pairs)).boxed()
    }

    /// Calls [`Cursor::skip_past`] with the row type of this source.
    pub(crate) fn skip_past(&self, cursor: &mut Cursor, key: &[u8]) {
        match self {
            Self::Documents => cursor.skip_past::<Document>(key),
            _ => cursor.skip_past::<(Bytes, Bytes)>(key),
        }
    }

    /// Calls [`Cursor::advance`] with the row type of this source.
    pub(crate) fn advance(&self, cursor: &mut Cursor, page: &Page) {
        match page.rows.last().filter(|_| page.more) {
            Some((last_key, _)) => self.skip_past(cursor, last_key),
            None => cursor.advance(page),
        }
    }

    /// Calls [`Cursor::rewind_to`] with the row type of this source.
    pub(crate) fn rewind_to(&self, cursor: &mut Cursor, key: &[u8]) {
        match self {
            Self::Documents => cursor.rewind_to::<Document>(key),
            _ => cursor.rewind_to::<(Bytes, Bytes)>(key),
        }
    }
}

/// The context of a read from a computed source.
#[derive(Clone, Copy)]
pub(crate) struct SourceContext<'a> {
    pub(crate) cx: Context<'a>,
    /// The output of the query's [`StatisticsCollector`](super::StatisticsCollector).
    pub(crate) statistics: &'a [u64],
}

/// The immutable description of keys that an index type computes, such as the matches of a search in rank order.
pub(crate) trait ComputedSource: Send + Sync {
    fn indexes(&self) -> &[Arc<IndexDescriptor>];

    /// Returns one line for `explain`.
    fn describe(&self) -> String;

    fn open_cursor(self: Arc<Self>) -> Box<dyn ComputedCursor>;

    /// Returns the key that a matching document has, or would have once a deferred index has caught up.
    fn locate<'a>(&'a self, _: SourceContext<'a>, _: &'a DocumentView<'a>) -> StorageFuture<'a, Option<Vec<u8>>> {
        ready(Ok(None)).boxed()
    }

    /// Returns the exact number of keys and the predicates that hold for all of them, if that is cheaper than a scan.
    fn count<'a>(&'a self, _: Context<'a>) -> StorageFuture<'a, Option<(u64, PredicateSet)>> {
        ready(Ok(None)).boxed()
    }

    /// Returns an upper bound on the number of keys for the planner, if one is cheap.
    fn estimate_key_count<'a>(&'a self, cx: Context<'a>) -> StorageFuture<'a, Option<u64>> {
        self.count(cx).map(|count| Ok(count?.map(|(count, _)| count))).boxed()
    }
}

/// The execution state of one scan of a [`ComputedSource`].
pub(crate) trait ComputedCursor: Send + Sync {
    /// Reads one page in ascending order. The values are empty.
    fn read_page<'a>(&'a mut self, context: SourceContext<'a>, scan: Scan) -> StorageFuture<'a, Page>;

    /// Discards what it has read, because the next read is in a later snapshot.
    fn invalidate(&mut self);

    /// Called when all keys have been processed and `match_count` of them were results. Returns whether a new scan
    /// from the start returns further keys, as an approximate search does when a filter has rejected too many.
    fn expand(&mut self, _match_count: u64) -> bool {
        false
    }
}

/// Returns the first page of `scan` from ascending `keys`.
pub(super) fn collect_page(keys: impl Iterator<Item = Vec<u8>>, scan: &Scan) -> Page {
    let keys = keys.filter(|key| scan.range.contains(key)).take(scan.limit);
    let rows: Vec<_> = keys.map(|key| (key.into(), Bytes::new())).collect();
    Page { more: rows.len() == scan.limit, rows }
}
