//! The description, progress and size of an index.

use std::time::Duration;

use serde::Serialize;
use uuid::Uuid;

use super::checkpoint::BuildCheckpoint;
use crate::catalog::{
    Definition, IndexName, IndexRecord, IndexSnapshot, IndexState, IndexVersion, VersionLogEntry, read_snapshots,
};
use crate::error::Result;
use crate::index::Context;
use crate::keyspace::GenerationKeys;
use crate::kv::{BatchLimits, Cursor, CursorRow, KeyRange};

/// A range up to this size is measured by reading it, because the database's estimate of it is too coarse.
const EXACT_SIZE_LIMITS: BatchLimits = BatchLimits { rows: 100_000, bytes: 3 << 20 };

/// The catalog entry of an index.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct IndexInfo {
    /// The name of the index.
    pub name: IndexName,
    /// Differs from that of any earlier or later index with the same name.
    pub uuid: Uuid,
    /// The format version of its record.
    pub format_version: u64,
    /// Whether queries can use it.
    pub state: IndexState,
    /// The version that queries use, or else the newest.
    pub version: u32,
    /// The definition of that version.
    pub definition: Definition,
    /// The collator of its keys.
    pub collator: Option<String>,
    /// The running build.
    pub build: Option<BuildProgress>,
    /// Why the last build did not complete.
    pub failure: Option<String>,
    /// The last ten versions, oldest first.
    pub versions: Vec<IndexVersion>,
    /// The last fifty changes of the current version, oldest first.
    pub log: Vec<VersionLogEntry>,
    /// The last ten builds and catch-ups, oldest first.
    pub snapshots: Vec<IndexSnapshot>,
    /// Increases whenever an index of its namespace is added, dropped or given another target version.
    #[serde(skip)]
    pub edit_count: u64,
}

impl IndexInfo {
    /// Returns the definition that is being built, or else the current one.
    pub fn target_definition(&self) -> &Definition {
        let is_building =
            |version: &&IndexVersion| self.build.as_ref().is_some_and(|build| build.version == version.id);
        self.versions.iter().find(is_building).map_or(&self.definition, |version| &version.definition)
    }
}

/// The progress of a running build.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BuildProgress {
    /// The version that is being built.
    pub version: u32,
    /// The number of documents that it has indexed.
    pub done: u64,
    /// The number of documents in the collection, if the host counts them.
    pub total: Option<u64>,
    /// The remaining time at the average rate so far.
    pub time_left: Option<Duration>,
    /// Whether it is paused.
    pub paused: bool,
    /// The limit in documents per second.
    pub rate: Option<u32>,
}

/// The size and the completeness of an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IndexUsage {
    /// The size of its keys and values: exact for a small index, and the database's estimate for a large one.
    pub bytes: u64,
    /// The number of documents for which it is current, if known.
    pub indexed: Option<u64>,
    /// The number of documents that a build or a catch-up has yet to index, if known.
    pub not_indexed: Option<u64>,
}

async fn read_build_progress(cx: Context<'_>, index: &IndexRecord) -> Result<Option<BuildProgress>> {
    let Some(next) = &index.next else { return Ok(None) };
    let keys = cx.collection.keys.generation(next.number);
    let (checkpoint, total) = futures::try_join!(BuildCheckpoint::read(cx.tx, &keys), cx.count_documents())?;
    let estimate_time = |total: u64| {
        let remaining = total.saturating_sub(checkpoint.document_count);
        checkpoint.elapsed_milliseconds.saturating_mul(remaining).checked_div(checkpoint.document_count)
    };
    Ok(Some(BuildProgress {
        version: next.version,
        done: checkpoint.document_count,
        total,
        time_left: total.and_then(estimate_time).map(Duration::from_millis),
        paused: index.is_paused,
        rate: index.max_documents_per_second.map(Into::into),
    }))
}

pub(crate) async fn read_index_info(cx: Context<'_>, index: &IndexRecord) -> Result<IndexInfo> {
    let snapshots = read_snapshots(cx.tx, &cx.collection.keys, index.number);
    let (build, snapshots) = futures::try_join!(read_build_progress(cx, index), snapshots)?;
    let current = index.current_version()?;
    Ok(IndexInfo {
        name: index.name.clone(),
        uuid: index.uuid,
        format_version: index.format_version,
        state: index.state(),
        version: current.id,
        definition: current.definition.clone(),
        collator: index.generations().next().map(|generation| generation.collator.to_string()),
        build,
        failure: index.failure.clone(),
        versions: index.versions.clone(),
        log: index.log.clone(),
        snapshots,
        edit_count: index.edit_count,
    })
}

pub(crate) async fn read_index_usage(cx: Context<'_>, index: &IndexRecord) -> Result<IndexUsage> {
    let mut bytes = 0;
    for generation in index.generations() {
        bytes += measure_range(cx, cx.collection.keys.generation(generation.number).range()).await?.byte_count;
    }
    let total = cx.count_documents().await?;
    let (indexed, not_indexed) = match index.current.as_ref().filter(|current| current.state == IndexState::Readable) {
        Some(current) => {
            let pending_count = count_pending_updates(cx, &cx.collection.keys.generation(current.number)).await?;
            (total.map(|total| total.saturating_sub(pending_count)), Some(pending_count))
        }
        None => {
            let done = read_build_progress(cx, index).await?.map_or(0, |build| build.done);
            (Some(done), total.map(|total| total.saturating_sub(done)))
        }
    };
    Ok(IndexUsage { bytes, indexed, not_indexed })
}

async fn count_pending_updates(cx: Context<'_>, keys: &GenerationKeys) -> Result<u64> {
    Ok(measure_range(cx, KeyRange::prefixed(&keys.pending_update_prefix())).await?.row_count)
}

struct RangeSize {
    row_count: u64,
    byte_count: u64,
}

/// Beyond [`EXACT_SIZE_LIMITS`], the size is the database's estimate, and the row count is extrapolated from it.
async fn measure_range(cx: Context<'_>, range: KeyRange) -> Result<RangeSize> {
    let batch = Cursor::new(range.clone()).read_batch(EXACT_SIZE_LIMITS, |scan| cx.tx.scan(scan, cx.isolation)).await?;
    let (row_count, read_bytes) =
        (batch.rows.len() as u64, batch.rows.iter().map(CursorRow::byte_len).sum::<usize>() as u64);
    if batch.continuation.is_exhausted() {
        return Ok(RangeSize { row_count, byte_count: read_bytes });
    }
    let byte_count = cx.tx.estimate_bytes(&range).await?.max(read_bytes);
    Ok(RangeSize { row_count: (row_count as f64 * byte_count as f64 / read_bytes as f64) as u64, byte_count })
}
