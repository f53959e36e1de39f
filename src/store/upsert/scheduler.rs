//! Starts the groups of an upsert in input order, and reports their outcomes in that order.
//!
//! A group waits while an earlier one with one of its ids is in flight, so the last document with an id is the one
//! that is stored. Only the scheduler uses the Bloom filters.

use std::collections::{HashSet, VecDeque};

use super::bloom_filters::BloomFilters;
use super::group::{GroupOutcome, Record, RecordOutcome, write_group};
use super::{BulkReport, RejectedDocument};
use crate::store::{Collection, DocumentWrite};
use crate::{Error, Result, Task};

const MAX_CONCURRENT_GROUPS: usize = 4;

struct RunningGroup<T> {
    id_hashes: HashSet<u64>,
    /// One for each input item, with its error if it could not be parsed.
    items: Vec<(T, Option<Error>)>,
    task: Task<GroupOutcome>,
}

pub(super) struct Scheduler<'a, T, R> {
    collection: &'a Collection,
    filters: Option<BloomFilters>,
    continues_after_rejection: bool,
    on_rejection: R,
    running: VecDeque<RunningGroup<T>>,
    report: BulkReport<T>,
}

impl<'a, T: Clone, R: FnMut(RejectedDocument<T>)> Scheduler<'a, T, R> {
    pub(super) fn new(
        collection: &'a Collection,
        filters: Option<BloomFilters>,
        continues_after_rejection: bool,
        on_rejection: R,
    ) -> Self {
        let report = BulkReport {
            stored: 0,
            replaced: 0,
            rejected: 0,
            through: None,
            reads_skipped: 0,
            false_positives: 0,
            failure: None,
        };
        Self { collection, filters, continues_after_rejection, on_rejection, running: VecDeque::new(), report }
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.report.failure.is_some() || (self.report.rejected > 0 && !self.continues_after_rejection)
    }

    pub(super) async fn submit(&mut self, mut group: Vec<(T, Result<DocumentWrite>)>) {
        let first_fatal =
            group.iter().position(|(_, write)| write.is_err()).filter(|_| !self.continues_after_rejection);
        group.truncate(first_fatal.map_or(usize::MAX, |position| position + 1));
        let mut records = Vec::with_capacity(group.len());
        let items = group
            .into_iter()
            .map(|(tag, write)| (tag, write.map(|write| records.push(Record::new(write))).err()))
            .collect();
        let id_hashes: HashSet<u64> = records.iter().map(|record| record.id_hash).collect();

        let last_overlap = self.running.iter().rposition(|earlier| !earlier.id_hashes.is_disjoint(&id_hashes));
        let excess_count = (self.running.len() + 1).saturating_sub(MAX_CONCURRENT_GROUPS);
        self.await_groups(last_overlap.map_or(0, |position| position + 1).max(excess_count)).await;
        if self.filters.as_ref().is_some_and(|filters| filters.should_acquire_token(records.len())) {
            // A group that does not have the new token would invalidate it.
            self.await_groups(self.running.len()).await;
        }
        if self.has_stopped() {
            return;
        }
        let mut token = None;
        if let Some(filters) = &mut self.filters {
            let uncommitted: Vec<_> = self.running.iter().map(|group| &group.id_hashes).collect();
            match filters.classify(&mut records, &uncommitted).await {
                Ok(valid_token) => token = valid_token,
                Err(failure) => return self.report.failure = Some(failure),
            }
        }
        let collection = self.collection.clone();
        let write = async move { write_group(&collection, &records, token).await };
        self.running.push_back(RunningGroup {
            id_hashes,
            items,
            task: self.collection.layer.database().runtime().spawn_task(write),
        });
        if first_fatal.is_some() {
            self.await_groups(self.running.len()).await;
        }
    }

    /// Waits for the oldest `count` groups.
    async fn await_groups(&mut self, count: usize) {
        for _ in 0..count {
            let Some(RunningGroup { items, task, .. }) = self.running.pop_front() else { return };
            match task.await {
                Ok(outcome) if self.report.failure.is_none() => self.report_group(items, outcome),
                outcome => self.report.failure = self.report.failure.take().or(outcome.err()),
            }
        }
    }

    fn report_group(&mut self, items: Vec<(T, Option<Error>)>, outcome: GroupOutcome) {
        self.report.reads_skipped += outcome.skipped_read_count;
        self.report.false_positives += outcome.false_positive_count;
        self.filters.iter_mut().for_each(|filters| filters.record_outcome(&outcome));
        self.report.through = items.last().map(|(tag, _)| tag.clone());
        let mut record_outcomes = outcome.records.into_iter();
        for (tag, parse_error) in items {
            match parse_error.map(RecordOutcome::Rejected).or_else(|| record_outcomes.next()) {
                Some(RecordOutcome::Rejected(error)) => {
                    self.report.rejected += 1;
                    (self.on_rejection)(RejectedDocument { tag, error });
                }
                outcome => {
                    self.report.stored += 1;
                    self.report.replaced += u64::from(matches!(outcome, Some(RecordOutcome::Replaced)));
                }
            }
        }
    }

    pub(super) async fn finish(mut self) -> BulkReport<T> {
        self.await_groups(self.running.len()).await;
        if let Some(filters) = self.filters.filter(|_| self.report.failure.is_none()) {
            filters.release_token().await;
        }
        self.report
    }
}
