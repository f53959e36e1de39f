//! The input and the output of one batch of a pass.

use super::checksums::Checksums;
use super::report::CheckReport;
use crate::index::Context;
use crate::kv::{BatchLimits, Cursor};

#[derive(Default)]
pub(super) struct PassOutput {
    pub(super) report: CheckReport,
    pub(super) checksums: Checksums,
}

impl PassOutput {
    pub(super) fn merge(mut self, other: Self) -> Self {
        self.report.merge(other.report);
        self.checksums.merge(other.checksums);
        self
    }
}

/// One attempt of one batch.
pub(super) struct ScrubBatch<'a> {
    pub(super) cx: Context<'a>,
    pub(super) cursor: &'a Cursor,
    pub(super) limits: BatchLimits,
    pub(super) repairs: bool,
    pub(super) output: PassOutput,
}
