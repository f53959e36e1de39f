//! The state that all operators of one execution share.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytestring::ByteString;
use parking_lot::Mutex;

use super::row::hash_id;
use crate::index::{Context, SourceContext};
use crate::planner::{OperatorMetrics, PhysicalPlan};

/// The ids that a deferred index of the plan had not applied in some snapshot of the execution. It only grows.
#[derive(Default)]
pub(super) struct PendingIds {
    pub(super) in_arrival_order: Vec<ByteString>,
    members: HashSet<u128>,
}

impl PendingIds {
    pub(super) fn extend(&mut self, ids: Vec<ByteString>) {
        self.in_arrival_order.extend(ids.into_iter().filter(|id| self.members.insert(hash_id(id))));
    }

    pub(super) fn contains(&self, id: &str) -> bool {
        !self.members.is_empty() && self.members.contains(&hash_id(id))
    }
}

/// A count that concurrent operators increment.
#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub(super) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct SharedState {
    /// The collection-wide statistics on which a ranking depends.
    pub(super) statistics: Vec<u64>,
    pub(super) pending_ids: PendingIds,
    /// The hashes of the ids that were returned from earlier snapshots. A write may since have moved those documents
    /// to a later position.
    pub(super) returned_ids: HashSet<u128>,
    pub(super) keys_examined: Counter,
    pub(super) documents_examined: Counter,
    /// The number of scanned rows that have reached the sort.
    pub(super) match_count: Counter,
    /// One for each node of the plan in pre-order, if the execution is profiled.
    pub(super) metrics: Mutex<Vec<OperatorMetrics>>,
}

impl SharedState {
    pub(super) fn was_returned(&self, id: &str) -> bool {
        !self.returned_ids.is_empty() && self.returned_ids.contains(&hash_id(id))
    }
}

/// The context of one step of an execution.
pub(super) struct StepContext<'a> {
    pub(super) cx: Context<'a>,
    pub(super) plan: &'a Arc<PhysicalPlan>,
    pub(super) shared: &'a SharedState,
    /// The number of further rows that `skip` and `limit` can use.
    pub(super) required_rows: u64,
}

impl<'a> StepContext<'a> {
    pub(super) fn source_context(&self) -> SourceContext<'a> {
        SourceContext { cx: self.cx, statistics: &self.shared.statistics }
    }
}
