//! The planner's entry point: decides which indexes a query may use, and runs the passes in order.

use std::sync::Arc;

use super::bookmark::{Bookmark, invalid_bookmark};
use super::candidate::Candidate;
use super::candidates::{contains_all_matches, list_candidates};
use super::cost::{remove_dominated_scan, sort_by_cost};
use super::coverage::Requirements;
use super::order::RequiredOrder;
use super::physical_plan::PhysicalPlan;
use super::plan_cache::PlanCache;
use super::plan_tree::PlanTree;
use super::query::{Query, QueryMode, split_conjuncts};
use super::sampling::{choose_by_sampling, is_choice_clear};
use super::warning::Warning;
use crate::catalog::IndexState;
use crate::error::{Error, InvalidKind, Result};
use crate::index::{
    AccessPath, AccessRequest, Context, Generation, INDEX_TYPES, Schema, Search, SearchIndex, SearchRequest,
};
use crate::selector::Predicate;

const MAX_FILTER_PREDICATES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct PlanRequest<'a> {
    pub(crate) schema: &'a Arc<Schema>,
    pub(crate) cache: &'a PlanCache,
    pub(crate) query: &'a Query,
    pub(crate) mode: QueryMode,
    /// Whether the plan is for `explain`, and so must record the literals that bound its ranges.
    pub(crate) is_explained: bool,
}

impl PlanRequest<'_> {
    fn create_plan(
        &self,
        tree: Arc<PlanTree>,
        paths: Vec<AccessPath>,
        predicates: Arc<[Arc<Predicate>]>,
    ) -> PhysicalPlan {
        PhysicalPlan {
            tree,
            paths,
            query: self.query.clone(),
            mode: self.mode,
            predicates,
            searches: Vec::new(),
            schema: self.schema.clone(),
            start_after: None,
            statistics: None,
            is_fallback: false,
            warnings: Vec::new(),
        }
    }
}

/// Returns the plan, and the number of keys that were read to choose it. The plan reads no generation whose number is
/// in `excluded`.
pub(crate) async fn plan_query(
    cx: Context<'_>,
    request: PlanRequest<'_>,
    excluded: &[u64],
) -> Result<(PhysicalPlan, u64)> {
    let PlanRequest { schema, cache, query, mode, is_explained } = request;
    if !is_explained
        && excluded.is_empty()
        && let Some((tree, path)) = cache.get(schema, query, mode)
    {
        return Ok((request.create_plan(tree, vec![path], query.body.predicates.clone()), 0));
    }
    Box::pin(plan_uncached(cx, request, excluded)).await
}

async fn plan_uncached(cx: Context<'_>, request: PlanRequest<'_>, excluded: &[u64]) -> Result<(PhysicalPlan, u64)> {
    let PlanRequest { schema, cache, query, mode, is_explained } = request;
    let bookmark = query.bookmark.as_deref().filter(|_| mode == QueryMode::Documents);
    let bookmark = bookmark.map(|text| Bookmark::decode(text, schema)).transpose()?;
    let named = find_named_indexes(schema, query)?;
    let mut warnings = Vec::new();
    let predicates = add_named_filter(schema, query, &named, &mut warnings);
    let requirements = Requirements { query, mode, predicates: &predicates };
    let base_request =
        AccessRequest { records_bounds: is_explained, ..AccessRequest::new(&predicates, schema.collection.collator) };

    let eligible = list_eligible_indexes(schema, &base_request, &named);
    let is_usable = |index: &&Generation| {
        let is_in_bookmark =
            bookmark.as_ref().is_none_or(|bookmark| bookmark.index_fingerprints.contains(&index.fingerprint));
        schema.can_query(index) && is_in_bookmark && !excluded.contains(&index.record.number)
    };
    let usable: Vec<&Generation> = eligible.iter().copied().filter(is_usable).collect();
    let descriptors: Vec<_> = usable.iter().map(|index| index.descriptor.clone()).collect();
    let searches = plan_searches(requirements, &eligible, &is_usable)?;
    let required_order = RequiredOrder::new(query, mode, &predicates, &searches);

    let access_request = AccessRequest { indexes: &descriptors, ..base_request };
    let mut candidates = list_candidates(&usable, &access_request, &searches, &required_order);
    warnings.extend(restrict_to_named(&mut candidates, query, &named, &searches)?);
    if bookmark.is_none() {
        remove_dominated_scan(&mut candidates, &required_order, query.body.forbids_fallback);
        if candidates.iter().all(Candidate::is_full_scan) {
            warnings.extend(report_full_scan(query, &eligible, &base_request)?);
        }
    }
    sort_by_cost(&mut candidates, requirements);
    let is_sole_candidate = candidates.len() == 1 && excluded.is_empty();
    let (candidate, keys_read) = match &bookmark {
        Some(bookmark) => (find_bookmarked(candidates, bookmark, requirements)?, 0),
        // The documents are always a candidate, unless a named index has replaced them.
        None if is_choice_clear(&candidates, requirements) => (candidates.swap_remove(0), 0),
        None => choose_by_sampling(cx, candidates, requirements).await?,
    };

    let tree = Arc::new(PlanTree::build(&candidate, requirements));
    let paths: Vec<_> = candidate.paths.into_iter().chain(candidate.probe).collect();
    if let ([path], true) = (&paths[..], is_sole_candidate) {
        cache.insert(schema, query, mode, &tree, path);
    }
    let (start_after, statistics) = bookmark.map(|bookmark| (bookmark.position, bookmark.statistics)).unzip();
    let statistics_len: usize = searches.iter().map(|search| search.statistics_len()).sum();
    let statistics = statistics.filter(|statistics| statistics.len() == statistics_len);
    Ok((
        PhysicalPlan {
            searches,
            start_after,
            statistics,
            warnings,
            ..request.create_plan(tree, paths, predicates.clone())
        },
        keys_read,
    ))
}

/// Returns the current generations of the indexes that `use_index` names. Fails if one has no such generation yet.
fn find_named_indexes<'a>(schema: &'a Schema, query: &Query) -> Result<Vec<&'a Generation>> {
    let names = query.list_named_indexes(schema.generations.iter().map(|index| &index.name));
    let named = || schema.generations.iter().filter(|index| names.contains(&&index.name)).map(Arc::as_ref);
    match named().find(|index| !named().any(|other| other.uuid == index.uuid && other.is_current)) {
        Some(building) => Err(Error::IndexBuilding { name: building.name.to_string() }),
        None => Ok(named().filter(|index| index.is_current).collect()),
    }
}

/// Naming a partial index restricts the query to the documents that are in it.
fn add_named_filter(
    schema: &Schema,
    query: &Query,
    named: &[&Generation],
    warnings: &mut Vec<Warning>,
) -> Arc<[Arc<Predicate>]> {
    let own = &query.body.predicates;
    let add_filter = |index: &Generation| {
        let filter = index.filter.iter().flat_map(|filter| split_conjuncts(filter.clone(), MAX_FILTER_PREDICATES));
        let predicates: Arc<[_]> = own.iter().cloned().chain(filter).collect();
        let indexes = std::slice::from_ref(&index.descriptor);
        let request = AccessRequest { indexes, ..AccessRequest::new(&predicates, schema.collection.collator) };
        (index.factory.is_search_type() || index.create_access_path(&request).is_ok()).then_some(predicates)
    };
    let choices = named.iter().filter_map(|index| Some((*index, add_filter(index)?)));
    let Some((index, predicates)) = choices.min_by_key(|(_, predicates)| predicates.len()) else { return own.clone() };
    if !contains_all_matches(index, &AccessRequest::new(own, schema.collection.collator)) {
        warnings.push(Warning::PartialFilterApplied { index: index.name.clone() });
    }
    predicates
}

/// Returns the generations, in any state, that contain every match. Naming a search index excludes the others of its type.
fn list_eligible_indexes<'a>(
    schema: &'a Schema,
    request: &AccessRequest<'_>,
    named: &[&Generation],
) -> Vec<&'a Generation> {
    let is_excluded_by_name = |index: &Generation| {
        let mut same_type = named.iter().filter(|named| named.factory.name() == index.factory.name()).peekable();
        index.factory.is_search_type() && same_type.peek().is_some() && !same_type.any(|named| named.uuid == index.uuid)
    };
    let generations = schema.generations.iter().map(Arc::as_ref);
    generations.filter(|index| contains_all_matches(index, request) && !is_excluded_by_name(index)).collect()
}

fn plan_searches(
    Requirements { query, predicates, .. }: Requirements<'_>,
    eligible: &[&Generation],
    is_usable: &dyn Fn(&&Generation) -> bool,
) -> Result<Vec<Arc<dyn Search>>> {
    let mut searches = Vec::new();
    for factory in INDEX_TYPES.iter().filter(|_| predicates.iter().any(|predicate| predicate.has_search())) {
        let mut of_type: Vec<_> = eligible.iter().filter(|index| index.factory.name() == factory.name()).collect();
        of_type.sort_by_key(|index| !index.is_current);
        let indexes: Vec<_> = of_type
            .into_iter()
            .map(|index| SearchIndex {
                descriptor: &index.descriptor,
                maintainer: &*index.maintainer,
                is_readable: is_usable(index),
            })
            .collect();
        let required_rows = query.skip.saturating_add(query.limit);
        searches.extend(factory.plan_search(&SearchRequest { predicates, indexes: &indexes, required_rows })?);
    }
    Ok(searches)
}

/// Keeps the candidates that use a named index. If there are none, returns a warning or, without fallback, an error.
fn restrict_to_named(
    candidates: &mut Vec<Candidate>,
    query: &Query,
    named: &[&Generation],
    searches: &[Arc<dyn Search>],
) -> Result<Option<Warning>> {
    let uses_named = |candidate: &Candidate| {
        candidate.indexes().any(|used| named.iter().any(|index| index.is_same_generation(used)))
    };
    if candidates.iter().any(uses_named) {
        candidates.retain(uses_named);
        return Ok(None);
    }
    let defines_search = !searches.is_empty() && named.iter().any(|index| index.factory.is_search_type());
    let Some((design, name)) = query.body.use_index.split_first().filter(|_| !defines_search) else { return Ok(None) };
    let warning = Warning::NamedIndexUnusable { design: design.clone(), name: name.first().cloned() };
    if query.body.forbids_fallback {
        return Err(Error::invalid(InvalidKind::FallbackForbidden, format!("{warning}, and allow_fallback is false")));
    }
    Ok(Some(warning))
}

/// Returns a warning if an index that is being built would avoid the scan. Without fallback, the scan is an error.
fn report_full_scan(query: &Query, eligible: &[&Generation], request: &AccessRequest<'_>) -> Result<Option<Warning>> {
    let would_serve = |index: &&&Generation| {
        let request = AccessRequest { indexes: std::slice::from_ref(&index.descriptor), ..*request };
        index.state() == IndexState::WriteOnly && index.create_access_path(&request).is_ok()
    };
    match (eligible.iter().find(would_serve), query.body.forbids_fallback) {
        (Some(index), true) => Err(Error::IndexBuilding { name: index.name.to_string() }),
        (None, true) => Err(Error::invalid(
            InvalidKind::FallbackForbidden,
            "no index serves this query, and allow_fallback is false",
        )),
        (building, false) => Ok(building.map(|index| Warning::IndexBuilding { index: index.name.clone() })),
    }
}

/// Returns the candidate that the bookmark's first page used.
fn find_bookmarked(
    mut candidates: Vec<Candidate>,
    bookmark: &Bookmark,
    requirements: Requirements<'_>,
) -> Result<Candidate> {
    let position = candidates.iter().position(|candidate| candidate.compute_signature() == bookmark.plan_signature);
    let reason = "the index that it pages through is gone, or the query has changed; start from the first page";
    let candidate = candidates.remove(position.ok_or_else(|| invalid_bookmark(reason))?);
    Ok(match candidates.into_iter().find(|other| candidate.can_intersect(other, requirements.all_predicates())) {
        Some(other) => candidate.intersect(other),
        None => candidate,
    })
}
