//! Compares every readable index with the documents, in both directions, and optionally repairs it.
//!
//! Each batch compares within one snapshot, so concurrent writes cause no false report, and memory does not grow with
//! the collection. Finding a dangling entry requires the document of each entry, which would be quadratic in a
//! document's number of entries. So both directions first sum checksums by id, and only the ids of a bucket whose sums
//! differ are compared entry by entry.

mod batch;
mod checksums;
mod counter_pass;
mod document_pass;
mod entry_pass;
mod pass;
mod report;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
pub use report::{CheckReport, Inconsistency, InconsistencyKind};

use self::batch::PassOutput;
use self::pass::{Pass, ScrubJob};
use super::verification::find_duplicates;
use crate::error::Result;
use crate::index::LayerState;

const MAX_CONCURRENT_PASSES: usize = 4;

pub(crate) async fn scrub_collection(state: &Arc<LayerState>, collection: &str, repairs: bool) -> Result<CheckReport> {
    let schema = state.get_latest_schema(collection).await?;
    let mut report = CheckReport::default();
    for generation in &schema.generations {
        let (name, version) = (&generation.name, generation.record.version);
        report.unchecked.extend(match &generation.missing_dependency {
            _ if !generation.is_current => Some(format!("version {version} of index {name} is building")),
            _ if generation.awaits_rebuild() => Some(format!("index {name} is disabled until it is rebuilt")),
            missing => missing.as_ref().map(|dependency| format!("index {name} needs {dependency}")),
        });
    }
    let generations: Vec<_> = schema.readable_generations().cloned().collect();
    let job = Arc::new(ScrubJob { state: state.clone(), collection: collection.into(), generations, repairs });

    let first_passes: Vec<_> =
        [Pass::Documents].into_iter().chain((0..job.generations.len()).map(Pass::EntryChecksums)).collect();
    let tasks =
        stream::iter(first_passes).map(|pass| state.environment.runtime().spawn_task(job.clone().run_pass(pass)));
    let outputs: Vec<PassOutput> = tasks.buffered(MAX_CONCURRENT_PASSES).try_collect().await?;
    let PassOutput { report: findings, checksums } = outputs.into_iter().fold(PassOutput::default(), PassOutput::merge);
    report.merge(findings);

    // In this order, each pass of a repair sees the corrections of the one before.
    for (position, generation) in job.generations.iter().enumerate() {
        let suspects = checksums.list_mismatches(position);
        let passes = [
            (!suspects.is_empty()).then_some(Pass::DanglingEntries(position, suspects)),
            generation.has_forward_index.then_some(Pass::ForwardRecords(position)),
            generation.maintainer.counter_range().map(|_| Pass::Counters(position)),
        ];
        for pass in passes.into_iter().flatten() {
            report.merge(job.clone().run_pass(pass).await?.report);
        }
        for [_, id] in find_duplicates(state, collection, generation).await? {
            report.add_inconsistency(Some(generation), Some(&id), InconsistencyKind::Duplicate, false);
        }
    }
    Ok(report)
}
