//! Reads the BM25 statistics that an immediate index would have, whatever the state of the index.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{try_join, try_join_all};

use super::query::TextQuery;
use crate::error::Result;
use crate::index::context::Context;
use crate::index::forward_index::ForwardIndexRecord;
use crate::index::parallel_read::read_in_parallel;
use crate::index::pending_updates::list_pending_ids;
use crate::index::search::StatisticsCollector;
use crate::index::types::counter::Counter;
use crate::json::DocumentView;
use crate::kv::{BatchLimits, Cursor, Isolation, KeyRange, StorageFuture};

pub(super) struct TextStatisticsCollector {
    query: Arc<TextQuery>,
    /// If not, the statistics only choose the driving terms, so they add no conflict and omit pending updates.
    is_exact: bool,
    /// The unread documents, once the counters have proved unusable, with the sums over the documents before them.
    scan: Option<(Cursor, Vec<i64>)>,
    can_read_counters: bool,
}

impl TextStatisticsCollector {
    pub(super) fn new(query: Arc<TextQuery>, is_exact: bool, is_index_readable: bool) -> Self {
        Self { query, is_exact, scan: None, can_read_counters: is_index_readable }
    }

    /// Adds what a document contributes to each statistic.
    fn add_document(&self, sums: &mut [i64], id: &str, json: &[u8]) -> Result<()> {
        let document = DocumentView::from_json(id, json);
        if !self.query.index.matches_filter(&document)? {
            return Ok(());
        }
        let analyzed = self.query.fields.analyze(&document);
        for (sum, counter) in sums.iter_mut().zip(self.query.list_counters()) {
            *sum = sum.wrapping_add(match counter {
                Some(Counter::Documents) => (analyzed.length > 0).into(),
                Some(Counter::TotalLength) => analyzed.length.into(),
                Some(Counter::DocumentFrequency(term)) => analyzed.postings.contains_key(term).into(),
                None => 0,
            });
        }
        Ok(())
    }

    /// Returns the stored counters, corrected for pending updates, or `None` if there are too many of those.
    async fn read_from_index(&self, cx: Context<'_>) -> Result<Option<Vec<i64>>> {
        let index = &self.query.index;
        if !self.is_exact || !index.is_deferred {
            let isolation = if self.is_exact { cx.isolation } else { Isolation::Snapshot };
            return read_counters(cx.with_isolation(isolation), &self.query).await.map(Some);
        }
        let (mut sums, pending_ids) = try_join(read_counters(cx, &self.query), list_pending_ids(cx, index)).await?;
        let Some(pending_ids) = pending_ids else { return Ok(None) };
        let ids: Vec<&str> = pending_ids.iter().map(|id| &**id).collect();
        let mut unread = &ids[..];
        while !unread.is_empty() {
            let documents = cx.fetch_documents(unread).await?;
            let reads = (0..documents.len()).map(|i| ForwardIndexRecord::read(cx, &index.keys, unread[i]).boxed());
            let records = read_in_parallel(reads, cx.knobs().fetch_bytes, |record| record.stored_len).await?;
            for ((id, json), record) in unread.iter().zip(documents).zip(&records) {
                for (sum, counter) in sums.iter_mut().zip(self.query.list_counters()) {
                    *sum = sum.wrapping_sub(counter.map_or(0, |counter| counter.find_amount(id, &record.entries)));
                }
                json.map_or(Ok(()), |json| self.add_document(&mut sums, id, &json))?;
            }
            unread = &unread[records.len()..];
        }
        Ok(Some(sums))
    }

    /// Analyzes one batch of documents. Returns the sums after the last batch.
    async fn scan_batch(&mut self, cx: Context<'_>) -> Result<Option<Vec<i64>>> {
        const BATCH_BYTES: usize = 256 << 10;
        let initial = || (Cursor::new(KeyRange::all()), vec![0; self.query.list_counters().len()]);
        let (cursor, mut sums) = self.scan.clone().unwrap_or_else(initial);
        let limits = BatchLimits { rows: cx.knobs().query_batch_rows, bytes: BATCH_BYTES };
        let batch = cx.read_documents(&cursor, limits).await?;
        batch.rows.iter().try_for_each(|document| self.add_document(&mut sums, document.id(), document.json()))?;
        let (cursor, sums) = self.scan.insert((batch.continuation, sums));
        Ok(cursor.is_exhausted().then(|| sums.clone()))
    }
}

pub(super) async fn read_counters(cx: Context<'_>, query: &TextQuery) -> Result<Vec<i64>> {
    let read_sum = async |counter: Option<Counter<'_>>| match counter {
        Some(counter) => counter.read_sum(cx, &query.index).await,
        None => Ok(0),
    };
    try_join_all(query.list_counters().into_iter().map(&read_sum).collect::<Vec<_>>()).await
}

/// A counter is negative only if the index is corrupt.
pub(super) fn convert_sums(sums: Vec<i64>) -> Vec<u64> {
    sums.into_iter().map(|sum| sum.try_into().unwrap_or(0)).collect()
}

impl StatisticsCollector for TextStatisticsCollector {
    fn step<'a>(&'a mut self, cx: Context<'a>) -> StorageFuture<'a, Option<Vec<u64>>> {
        async move {
            let sums = match (self.can_read_counters, self.is_exact) {
                (true, _) => self.read_from_index(cx).await?,
                (false, true) => self.scan_batch(cx).await?,
                (false, false) => Some(vec![0; self.query.list_counters().len()]),
            };
            self.can_read_counters = false;
            Ok(sums.map(convert_sums))
        }
        .boxed()
    }

    /// The counters must be read in one snapshot, and that has failed. The scan can span any number.
    fn change_snapshot(&mut self) {
        self.can_read_counters = false;
    }
}
