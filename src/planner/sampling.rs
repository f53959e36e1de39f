//! Chooses among candidates by reading a few keys of each, because the best one depends on the values in the query.

use std::collections::HashSet;

use bytes::Bytes;
use futures::future::try_join_all;

use super::candidate::Candidate;
use super::coverage::Requirements;
use crate::error::Result;
use crate::index::{AccessPath, Context, Source};
use crate::kv::{Cursor, Isolation};

/// Each round reads this many times the keys of the previous one. The first candidate to be exhausted is the smallest.
const ROUND_GROWTH_FACTOR: usize = 8;
const ROUND_COUNT: u32 = 3;
const MAX_SAMPLED_CANDIDATES: usize = 6;
const MAX_CONCURRENT_RANGES: usize = 32;
/// Fetching a document costs about as much as reading this many keys.
const FETCH_COST: usize = 10;

#[derive(Default)]
struct Sample {
    keys: Vec<Bytes>,
    /// The number of keys of the candidate, if it is below the round's limit.
    key_count: Option<usize>,
}

/// Whether the first of the sorted `candidates` is so good that sampling could not pay for itself.
pub(super) fn is_choice_clear(candidates: &[Candidate], requirements: Requirements<'_>) -> bool {
    let [best, _, ..] = candidates else { return true };
    let all = requirements.all_predicates();
    best.is_point_lookup() || (best.can_stop_early() && best.typically_satisfied(all) == all)
}

/// Returns the best of the sorted `candidates`, or an intersection of two, with the number of keys that it has read.
pub(super) async fn choose_by_sampling(
    cx: Context<'_>,
    mut candidates: Vec<Candidate>,
    requirements: Requirements<'_>,
) -> Result<(Candidate, u64)> {
    // No result depends on a sample, so it needs no conflict range.
    let cx = cx.with_isolation(Isolation::Snapshot);
    candidates.truncate(MAX_SAMPLED_CANDIDATES);
    let estimates =
        try_join_all(candidates.iter().map(|candidate| estimate_computed(cx, candidate)).collect::<Vec<_>>()).await?;
    let mut keys_read = 0;
    for round in 0..ROUND_COUNT {
        let limit = cx.knobs().sampling_keys.max(1).saturating_mul(ROUND_GROWTH_FACTOR.pow(round));
        let reads = candidates
            .iter()
            .zip(&estimates)
            .map(|(candidate, estimate)| read_sample(cx, candidate, *estimate, limit, round));
        let samples = try_join_all(reads.collect::<Vec<_>>()).await?;
        keys_read += samples.iter().map(|sample| sample.keys.len() as u64).sum::<u64>();
        let compute_cost = |i: usize| {
            Some(samples[i].key_count? * if candidates[i].is_covering(requirements) { 1 } else { FETCH_COST })
        };
        let cheapest = (0..candidates.len()).filter_map(|i| Some((compute_cost(i)?, i))).min().map(|(_, i)| i);
        let leader = cheapest.unwrap_or(0);
        let partner =
            candidates.iter().position(|other| candidates[leader].can_intersect(other, requirements.all_predicates()));
        match (cheapest, partner) {
            (_, Some(partner)) if round > 0 && (cheapest.is_some() || candidates.len() == 2) => {
                return Ok((
                    choose_by_overlap([leader, partner].map(|i| (candidates[i].clone(), &samples[i]))),
                    keys_read,
                ));
            }
            (Some(cheapest), _) => return Ok((candidates.swap_remove(cheapest), keys_read)),
            (None, _) => {}
        }
    }
    Ok((candidates.swap_remove(0), keys_read))
}

async fn estimate_computed(cx: Context<'_>, candidate: &Candidate) -> Result<Option<u64>> {
    match &candidate.paths[..] {
        [AccessPath { source: Source::Computed(source), .. }] => source.estimate_key_count(cx).await,
        _ => Ok(None),
    }
}

async fn read_sample(
    cx: Context<'_>,
    candidate: &Candidate,
    estimate: Option<u64>,
    limit: usize,
    round: u32,
) -> Result<Sample> {
    let is_computed = candidate.paths.iter().any(|path| matches!(path.source, Source::Computed(_)));
    if is_computed || (candidate.is_full_scan() && round > 0) {
        let key_count = estimate.and_then(|estimate| usize::try_from(estimate).ok()).filter(|count| *count < limit);
        return Ok(Sample { keys: Vec::new(), key_count });
    }
    let ranges = candidate.paths.iter().flat_map(|path| path.ranges.iter().map(move |range| (&path.source, range)));
    let mut unread: Vec<_> = ranges.map(|(source, range)| (source, Cursor::new(range.keys.clone()))).collect();
    unread.retain(|(_, cursor)| !cursor.is_exhausted());
    let mut keys = Vec::new();
    while !unread.is_empty() && keys.len() < limit {
        let mut group = unread.split_off(unread.len().saturating_sub(MAX_CONCURRENT_RANGES));
        let page_limit = (limit - keys.len()).div_ceil(group.len()).max(2);
        let reads = group
            .iter()
            .filter_map(|(source, cursor)| Some(source.read_stored_page(cx, cursor.next_scan(page_limit)?)));
        let pages = try_join_all(reads.collect::<Vec<_>>()).await?;
        for ((source, cursor), page) in group.iter_mut().zip(pages) {
            source.advance(cursor, &page);
            keys.extend(page.rows.into_iter().map(|(key, _)| key));
        }
        unread.extend(group.into_iter().filter(|(_, cursor)| !cursor.is_exhausted()));
    }
    Ok(Sample { key_count: unread.is_empty().then_some(keys.len()), keys })
}

/// Compares two samples in id order over the ids that both reach. Returns the sparser candidate, intersected with the
/// other if that saves more fetches than it costs keys.
fn choose_by_overlap(pair: [(Candidate, &Sample); 2]) -> Candidate {
    let list_ids = |(candidate, sample): &(Candidate, &Sample)| {
        let offset = candidate.get_id_offset().unwrap_or_default();
        sample.keys.iter().map(|key| key.slice(offset.min(key.len())..)).collect::<Vec<_>>()
    };
    let lists = pair.each_ref().map(list_ids);
    let last_common_id = (0..2).filter(|&i| pair[i].1.key_count.is_none()).filter_map(|i| lists[i].last()).min();
    let is_reached = |id: &&Bytes| last_common_id.is_none_or(|last| *id <= last);
    let [a, b] = lists.each_ref().map(|ids| ids.iter().filter(is_reached).collect::<HashSet<_>>());
    let saved_fetches = a.len().min(b.len()) - a.intersection(&b).count();
    let [(first, _), (second, _)] = pair;
    let (sparse, dense) = if a.len() <= b.len() { (first, second) } else { (second, first) };
    if saved_fetches * FETCH_COST > a.len().max(b.len()) { sparse.intersect(dense) } else { sparse }
}
