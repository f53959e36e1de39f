//! The planner's output: an operator tree with the access paths and literals of one query. It is immutable.

use std::sync::Arc;

use super::bookmark::encode_bookmark;
use super::coverage::Requirements;
use super::plan_tree::PlanTree;
use super::query::{Query, QueryMode, Stats};
use super::warning::Warning;
use crate::index::{AccessPath, AccessRequest, IndexDescriptor, PredicateSet, Schema, Search, create_id_access_path};
use crate::selector::{Matcher, Predicate};

/// The ratio of examined documents to results above which a query has a warning.
const MAX_EXAMINED_PER_RESULT: u64 = 10;

#[derive(Clone)]
pub(crate) struct PhysicalPlan {
    pub(crate) tree: Arc<PlanTree>,
    pub(crate) paths: Vec<AccessPath>,
    pub(crate) query: Query,
    pub(crate) mode: QueryMode,
    /// The query's predicates, and those of a partial index that it names.
    pub(crate) predicates: Arc<[Arc<Predicate>]>,
    pub(crate) searches: Vec<Arc<dyn Search>>,
    /// The schema for which it was planned.
    pub(crate) schema: Arc<Schema>,
    /// Only results after this position are returned.
    pub(crate) start_after: Option<Vec<u8>>,
    /// The ranking statistics of the first page, if the query has a bookmark.
    pub(crate) statistics: Option<Vec<u64>>,
    /// Whether it scans the documents instead of its access paths.
    pub(crate) is_fallback: bool,
    pub(super) warnings: Vec<Warning>,
}

impl PhysicalPlan {
    pub(super) fn requirements(&self) -> Requirements<'_> {
        Requirements { query: &self.query, mode: self.mode, predicates: &self.predicates }
    }

    pub(crate) fn all_predicates(&self) -> PredicateSet {
        self.requirements().all_predicates()
    }

    /// Returns the indexes of its access paths. A fallback plan does not read them, but takes its order from them.
    pub(crate) fn indexes(&self) -> impl Iterator<Item = &Arc<IndexDescriptor>> {
        self.paths.iter().flat_map(AccessPath::indexes)
    }

    /// Returns the number of rows to skip and the number to return.
    pub(crate) fn skip_and_limit(&self) -> (u64, u64) {
        if self.mode == QueryMode::Count { (0, u64::MAX) } else { (self.query.skip, self.query.limit) }
    }

    pub(crate) fn create_matcher(&self) -> Matcher<'_> {
        let text_matcher = self.searches.iter().find_map(|search| search.text_matcher());
        Matcher::new(self.schema.collection.collator).with_text_matcher(text_matcher)
    }

    /// Returns a plan that finds the results after `start_after` by a scan of the documents.
    pub(crate) fn create_fallback(&self, start_after: Option<Vec<u8>>) -> Self {
        let mut fallback = Self { start_after, is_fallback: true, ..self.clone() };
        if !self.is_fallback {
            fallback.tree = self.tree.build_fallback(self.requirements()).into();
            fallback.paths.push(create_id_access_path(&AccessRequest::new(&[], self.schema.collection.collator)));
        }
        fallback
    }

    pub(crate) fn encode_bookmark(&self, position: &[u8], statistics: &[u64]) -> String {
        encode_bookmark(&self.tree.bookmark_header, position, statistics, &self.schema)
    }

    pub(crate) fn list_warnings(&self, stats: Stats) -> Vec<Warning> {
        let mut warnings = self.warnings.clone();
        warnings.extend(self.tree.is_full_scan.then_some(Warning::FullScan));
        if stats.documents_examined > MAX_EXAMINED_PER_RESULT * stats.returned.max(1) && !self.tree.is_approximate {
            warnings.push(Warning::HighDocumentsExamined);
        }
        warnings
    }
}
