//! Turns a [`Query`] into an immutable [`PhysicalPlan`].
//!
//! The passes are: list the candidates that the indexes offer (`candidates`), order them by a static cost (`cost`),
//! decide close cases by reading a few keys (`sampling`), and build the operator tree (`plan_tree`). `plan_cache`
//! skips all of them for a query of a known shape. The planner knows no index type, only their access paths.
//!
//! Every result has a *position*: bytes whose order is the order of the results. Merging, sorting, removing duplicates,
//! bookmarks and resuming in a later snapshot all operate on positions.

mod bookmark;
mod candidate;
mod candidates;
mod cost;
mod coverage;
mod explain;
mod index_advice;
mod order;
mod physical_plan;
mod plan_cache;
mod plan_query;
mod plan_tree;
mod query;
mod query_shape;
mod sampling;
mod warning;

pub use explain::{Analysis, Explanation, PlanStep};
pub(crate) use explain::{OperatorMetrics, explain_plan};
pub use index_advice::{IndexRejection, RejectedIndex};
pub(crate) use order::ResultOrder;
pub(crate) use physical_plan::PhysicalPlan;
pub(crate) use plan_cache::PlanCache;
pub(crate) use plan_query::{PlanRequest, plan_query};
pub(crate) use plan_tree::{PlanNode, SortMode};
pub(crate) use query::QueryMode;
pub use query::{Query, Stats};
pub use warning::Warning;
