//! The operators, one in each file. [`PlanNode`](crate::planner::PlanNode) states the contract of each.

mod fetch;
mod filter;
mod first_occurrence;
mod intersection;
mod pending_updates;
mod profiler;
mod range_scan;
mod skip_seen_ids;
mod sort;
mod union;

pub(super) use fetch::Fetch;
pub(super) use filter::Filter;
pub(super) use first_occurrence::FirstOccurrence;
pub(super) use intersection::Intersection;
pub(super) use pending_updates::PendingUpdates;
pub(super) use profiler::Profiler;
pub(super) use range_scan::RangeScan;
pub(super) use skip_seen_ids::SkipSeenIds;
pub(super) use sort::Sort;
pub(super) use union::{Union, UnionOrder};
