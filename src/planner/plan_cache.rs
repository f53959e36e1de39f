//! Operator trees by query shape.
//!
//! A plan is cached only if it was the sole candidate, so a cached plan is always the one that planning would choose.
//! On a hit, only that candidate's key ranges are computed from the new literals.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::plan_tree::PlanTree;
use super::query::{Query, QueryMode};
use crate::index::{AccessPath, AccessRequest, PredicateSet, Schema, Source, create_id_access_path};

const MAX_ENTRIES: usize = 1024;

/// The properties of an access path from which a tree is built. Literals can change them, so a hit compares them.
#[derive(PartialEq)]
struct PathProfile {
    is_empty: bool,
    is_selective: bool,
    satisfied_by_all_ranges: PredicateSet,
    max_equality_column_count: usize,
}

impl PathProfile {
    /// Returns `None` if the tree would also depend on the ranges, as its bookmarks do when rows can repeat.
    fn new(path: &AccessPath) -> Option<Self> {
        let ranges = path.ranges.iter();
        (!path.may_return_duplicates && path.alternative_count == 1).then(|| Self {
            is_empty: path.ranges.is_empty(),
            is_selective: path.is_selective,
            satisfied_by_all_ranges: ranges
                .clone()
                .fold(PredicateSet::all(64), |set, range| set & range.satisfied_predicates),
            max_equality_column_count: ranges.map(|range| range.equality_column_count).max().unwrap_or(0),
        })
    }
}

struct CachedPlan {
    shape: Box<[u8]>,
    mode: QueryMode,
    /// Keeps the schema's address from being reused, but not its contents in memory.
    schema: Weak<Schema>,
    /// The position of the index in the schema's generations, or `None` for a read by id.
    generation: Option<usize>,
    profile: PathProfile,
    tree: Arc<PlanTree>,
}

/// Entries are keyed by a hash, and verified against the whole shape.
#[derive(Default)]
pub(crate) struct PlanCache(RwLock<HashMap<u64, CachedPlan>>);

/// Returns the hash and the shape of a query whose plan can be cached.
fn compute_key<'a>(schema: &Schema, query: &'a Query, mode: QueryMode) -> Option<(u64, &'a [u8])> {
    let shape = query.body.shape.as_deref().filter(|_| query.bookmark.is_none() && !query.body.forbids_fallback)?;
    Some((xxh3_64_with_seed(shape, schema.collection.number << 1 | u64::from(mode == QueryMode::Count)), shape))
}

impl PlanCache {
    /// Returns the cached tree for the shape of `query`, with the access path for its literals.
    pub(super) fn get(
        &self,
        schema: &Arc<Schema>,
        query: &Query,
        mode: QueryMode,
    ) -> Option<(Arc<PlanTree>, AccessPath)> {
        let (hash, shape) = compute_key(schema, query, mode)?;
        let entries = self.0.read();
        let is_match = |cached: &&CachedPlan| {
            *cached.shape == *shape && cached.mode == mode && cached.schema.as_ptr() == Arc::as_ptr(schema)
        };
        let cached = entries.get(&hash).filter(is_match)?;
        let request = AccessRequest::new(&query.body.predicates, schema.collection.collator);
        let path = match cached.generation {
            Some(position) => schema.generations[position].create_access_path(&request).ok()?,
            None => create_id_access_path(&request),
        };
        (PathProfile::new(&path)? == cached.profile).then(|| (cached.tree.clone(), path))
    }

    /// Caches `tree`, whose one access path `path` was the only candidate of `query`.
    pub(super) fn insert(
        &self,
        schema: &Arc<Schema>,
        query: &Query,
        mode: QueryMode,
        tree: &Arc<PlanTree>,
        path: &AccessPath,
    ) {
        // Whether a partial index is a candidate depends on the literals.
        let key =
            compute_key(schema, query, mode).filter(|_| schema.generations.iter().all(|index| index.filter.is_none()));
        let (Some((hash, shape)), Some(profile)) = (key, PathProfile::new(path)) else { return };
        let names_id = query.body.predicates.iter().any(|predicate| predicate.mentions_id());
        let generation = match &path.source {
            // A predicate on `_id` can make the read by id a second candidate for other literals.
            Source::Entries(used) if !names_id => {
                schema.generations.iter().position(|index| index.is_same_generation(used))
            }
            Source::Documents if path.is_selective => None,
            _ => return,
        };
        let mut entries = self.0.write();
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        let (shape, schema, tree) = (shape.into(), Arc::downgrade(schema), tree.clone());
        entries.insert(hash, CachedPlan { shape, mode, schema, generation, profile, tree });
    }
}
