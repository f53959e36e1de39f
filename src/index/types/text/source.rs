//! The matches of a text query in rank order, computed from postings alone.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{ready, try_join_all};

use super::posting::{Posting, encode_term_prefix};
use super::query::{Statistics, TextQuery};
use super::statistics::{convert_sums, read_counters};
use super::syntax::Term;
use crate::error::Result;
use crate::index::access_path::{ComputedCursor, ComputedSource, SourceContext, collect_page};
use crate::index::context::Context;
use crate::index::descriptor::IndexDescriptor;
use crate::index::search::{encode_rank_key, to_ordered_bits};
use crate::json::DocumentView;
use crate::keyspace::{push_element, push_element_prefix, split_element, split_id};
use crate::kv::{BatchLimits, Cursor, CursorRow, KeyRange, Page, Scan, StorageFuture};
use crate::memory::MemoryReservation;

/// A point read costs about as much as this many rows of a range read.
const POINT_READ_COST: u64 = 8;

pub(super) struct TextSource(pub(super) Arc<TextQuery>);

impl ComputedSource for TextSource {
    fn indexes(&self) -> &[Arc<IndexDescriptor>] {
        std::slice::from_ref(&self.0.index)
    }

    fn describe(&self) -> String {
        let clauses: Vec<_> = self.0.clauses.iter().map(|clause| format!("{:?}", clause.text)).collect();
        format!("text search of {} for {}", self.0.index.name, clauses.join(" and "))
    }

    fn open_cursor(self: Arc<Self>) -> Box<dyn ComputedCursor> {
        Box::new(TextCursor { query: self.0.clone(), matches: None })
    }

    fn locate<'a>(
        &'a self,
        context: SourceContext<'a>,
        document: &'a DocumentView<'a>,
    ) -> StorageFuture<'a, Option<Vec<u8>>> {
        let score = self.0.score_document(document, &self.0.compute_weights(Statistics(context.statistics)));
        ready(Ok(score.map(|score| encode_rank_key(-score, document.id)))).boxed()
    }

    fn estimate_key_count<'a>(&'a self, cx: Context<'a>) -> StorageFuture<'a, Option<u64>> {
        async move {
            let (query, sums) = (&self.0, convert_sums(read_counters(cx, &self.0).await?));
            let terms = query.choose_driving_terms(Statistics(&sums));
            let estimate = |term| query.estimate_frequency(term, Statistics(&sums));
            Ok(terms.map(|terms| terms.into_iter().map(estimate).fold(0, u64::saturating_add)))
        }
        .boxed()
    }
}

/// The rank of a match as ordered bits, and its id as the element that ends a key.
type Match = (u64, Bytes);

/// The id elements and postings of one term, in id order.
struct PostingList {
    rows: Vec<(Bytes, Bytes)>,
    reservation: MemoryReservation,
}

struct TextCursor {
    query: Arc<TextQuery>,
    /// All matches in one snapshot, unordered, with the memory of the pages that they refer to.
    matches: Option<(Vec<Match>, Vec<MemoryReservation>)>,
}

/// Reads `range` under `prefix`, reserving memory as it grows.
async fn read_postings(cx: Context<'_>, prefix: &[u8], range: KeyRange) -> Result<PostingList> {
    const BATCH_LIMITS: BatchLimits = BatchLimits::rows(20_000);
    let mut list =
        PostingList { rows: Vec::new(), reservation: cx.environment.config.memory_budget.create_reservation() };
    let (mut cursor, mut byte_count) = (Cursor::new(range), 0);
    while !cursor.is_exhausted() {
        let mut batch = cx.read_prefix(prefix, &cursor, BATCH_LIMITS).await?;
        byte_count += batch.rows.iter().map(|row| prefix.len() + row.byte_len() + size_of_val(row)).sum::<usize>();
        list.reservation.try_resize(byte_count)?;
        list.rows.append(&mut batch.rows);
        cursor = batch.continuation;
    }
    Ok(list)
}

impl TextCursor {
    /// Reads the postings of `term`: at least those of `candidates`, or all of them.
    async fn read_term(
        &self,
        context: SourceContext<'_>,
        term: usize,
        candidates: Option<&[&Bytes]>,
    ) -> Result<PostingList> {
        let (cx, keys) = (context.cx, &self.query.index.keys);
        let frequency = self.query.estimate_frequency(term, Statistics(context.statistics));
        match (&self.query.terms[term], candidates) {
            (Term::Exact(term), Some(ids)) if ids.len() as u64 * POINT_READ_COST < frequency => {
                let prefix = keys.entry(&encode_term_prefix(term));
                let reads: Vec<_> = ids.iter().map(|id| cx.get(&[&prefix[..], id].concat())).collect();
                let rows = ids
                    .iter()
                    .zip(try_join_all(reads).await?)
                    .filter_map(|(&id, posting)| Some((id.clone(), posting?)));
                Ok(PostingList {
                    rows: rows.collect(),
                    reservation: cx.environment.config.memory_budget.create_reservation(),
                })
            }
            (Term::Exact(term), _) => {
                let all_ids = KeyRange { begin: vec![1], ..KeyRange::all() };
                read_postings(cx, &keys.entry(&encode_term_prefix(term)), all_ids).await
            }
            (Term::Prefix { prefix, field_number }, _) => {
                let mut key_prefix = Vec::new();
                push_element_prefix(&mut key_prefix, prefix.as_bytes(), false);
                let mut list = read_postings(cx, &keys.entry_prefix, KeyRange::prefixed(&key_prefix)).await?;
                list.rows.retain(|(_, posting)| Posting(posting).may_be_in_field(*field_number));
                for (key, _) in &mut list.rows {
                    *key = key.slice(split_id(key)?.0.len()..);
                }
                list.rows.sort_by(|a, b| a.0.cmp(&b.0));
                Ok(list)
            }
        }
    }

    /// Reads the postings of the driving terms, then those of the other terms for the same documents, and scores them.
    async fn find_matches(&self, context: SourceContext<'_>) -> Result<(Vec<Match>, Vec<MemoryReservation>)> {
        let (query, statistics) = (&self.query, Statistics(context.statistics));
        let driving_terms = query.choose_driving_terms(statistics).unwrap_or_default();
        let (driving, others): (Vec<usize>, _) = (0..query.terms.len()).partition(|term| driving_terms.contains(term));
        let reads: Vec<_> = driving.iter().map(|term| self.read_term(context, *term, None)).collect();
        let driving_lists = try_join_all(reads).await?;
        let mut ids: Vec<&Bytes> = driving_lists.iter().flat_map(|list| &list.rows).map(|(id, _)| id).collect();
        if driving_lists.len() > 1 {
            ids.sort();
        }
        ids.dedup();
        let reads: Vec<_> = others.iter().map(|term| self.read_term(context, *term, Some(&ids))).collect();
        let other_lists = try_join_all(reads).await?;

        let lists = driving_lists.iter().chain(&other_lists).map(|list| &list.rows[..]);
        let mut unread_lists: Vec<_> = driving.iter().chain(&others).zip(lists).collect();
        let (weights, mut postings, mut matches) =
            (query.compute_weights(statistics), vec![None; query.terms.len()], Vec::new());
        for id in ids {
            for (term, unread) in &mut unread_lists {
                *unread = &unread[unread.iter().take_while(|(other, _)| other < id).count()..];
                postings[**term] = unread.first().filter(|(other, _)| other == id).map(|(_, posting)| Posting(posting));
            }
            let score = if postings.iter().flatten().any(|posting| posting.is_omitted()) {
                let id = split_id(id)?.1;
                let json = context.cx.get_document(id).await?;
                json.and_then(|json| query.score_document(&DocumentView::from_json(id, &json), &weights))
            } else {
                query.score_postings(&postings, &weights)
            };
            matches.extend(score.map(|score| (to_ordered_bits(-score), id.clone())));
        }
        Ok((matches, driving_lists.into_iter().map(|list| list.reservation).collect()))
    }
}

impl ComputedCursor for TextCursor {
    fn read_page<'a>(&'a mut self, context: SourceContext<'a>, scan: Scan) -> StorageFuture<'a, Page> {
        async move {
            let matches = match self.matches.take() {
                Some(matches) => matches,
                None => self.find_matches(context).await?,
            };
            let (matches, _) = self.matches.insert(matches);
            let start = split_element(&scan.range.begin).and_then(|(rank, id)| Some((rank.try_into().ok()?, id)));
            let start = start.map(|(rank, id)| (u64::from_be_bytes(rank), id)).unwrap_or_default();
            let mut remaining: Vec<&Match> = matches.iter().filter(|(rank, id)| (*rank, &id[..]) >= start).collect();
            if remaining.len() > scan.limit {
                remaining.select_nth_unstable(scan.limit);
                remaining.truncate(scan.limit);
            }
            remaining.sort_unstable();
            let encode_key = |(rank, id): &Match| {
                let mut key = Vec::new();
                push_element(&mut key, &rank.to_be_bytes(), false);
                key.extend_from_slice(id);
                key
            };
            Ok(collect_page(remaining.into_iter().map(encode_key), &scan))
        }
        .boxed()
    }

    fn invalidate(&mut self) {
        self.matches = None;
    }
}
