//! Runs a [`PhysicalPlan`](crate::planner::PhysicalPlan).
//!
//! Each node of the plan becomes an operator that pulls batches of rows from its inputs. An [`Execution`] drives the
//! root one batch at a time and applies `skip` and `limit`. It holds no transaction, so it can continue in a later
//! snapshot. To add an operator, add a file to `operators` and one arm to `operator_tree`.

mod context;
mod execution;
mod limit;
mod operator;
mod operator_tree;
mod operators;
mod position;
mod projection;
mod row;
mod timeout;

pub(crate) use execution::Execution;
pub use execution::QuerySummary;
pub(crate) use timeout::TimeoutWindow;
