//! The approximate nearest neighbors of a query vector, as a source of ids.

use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;

use super::codec::DistanceEstimator;
use super::model::{Model, ModelCache, encode_cell_prefix, sort_by_distance};
use crate::error::Result;
use crate::index::access_path::{ComputedCursor, ComputedSource, SourceContext, collect_page};
use crate::index::context::Context;
use crate::index::descriptor::IndexDescriptor;
use crate::index::search::to_ordered_bits;
use crate::kv::{Cursor, KeyRange, Page, Scan, StorageFuture};

const MAX_CONCURRENT_CELLS: usize = 32;

pub(super) struct AnnSource {
    pub(super) index: Arc<IndexDescriptor>,
    pub(super) model: Arc<ModelCache>,
    pub(super) vector: Vec<f32>,
    /// The number of cells to read, if the query or the index sets it.
    pub(super) nprobe: Option<usize>,
    pub(super) required_rows: u64,
}

impl AnnSource {
    fn choose_nprobe(&self, model: &Model) -> usize {
        // The model's default is tuned for ten results, and further results are in further cells.
        self.nprobe.unwrap_or((model.nprobe as f64 * (self.required_rows as f64 / 10.0).sqrt().max(1.0)) as usize)
    }

    /// Returns the id elements of the candidates, and whether those are all entries of the index.
    async fn find_candidates(&self, cx: Context<'_>, oversampling_factor: f64) -> Result<(BTreeSet<Bytes>, bool)> {
        let (model, metric) = (self.model.load(cx, &self.index).await?, self.model.settings.metric);
        let estimator = DistanceEstimator::new(self.vector.clone(), metric, &model.codec);
        let mut cells = sort_by_distance(&model.centroids, &self.vector, metric);
        cells.truncate((self.choose_nprobe(model) as f64 * oversampling_factor) as usize);
        let capacity = (model.codec.count_candidates(self.required_rows) as f64 * oversampling_factor) as usize;

        let (mut nearest, mut entry_count) = (BinaryHeap::<(u64, Bytes)>::new(), 0);
        let all_ids = Cursor::new(KeyRange { begin: vec![1], ..KeyRange::all() });
        for group in cells.chunks(MAX_CONCURRENT_CELLS) {
            let mut cursors: Vec<_> = group.iter().map(|cell| (*cell, all_ids.clone())).collect();
            while !cursors.is_empty() {
                let request_page = |(cell, cursor): &(usize, Cursor)| {
                    Some(cx.scan_prefix(
                        &self.index.keys.entry(&encode_cell_prefix(*cell)),
                        &cursor.next_scan(usize::MAX)?,
                    ))
                };
                let requests: Vec<_> = cursors.iter().filter_map(request_page).collect();
                for ((cell, cursor), request) in cursors.iter_mut().zip(requests) {
                    let page = request.await?;
                    entry_count += page.rows.len();
                    let codes = page.rows.iter().map(|(id, code)| (id, &code[..]));
                    estimator.estimate_distances(model.centroids.point(*cell), codes, |id, distance| {
                        let distance = to_ordered_bits(distance.into());
                        if nearest.len() < capacity
                            || nearest.peek().is_some_and(|worst| (distance, id) < (worst.0, &worst.1))
                        {
                            nearest.push((distance, id.clone()));
                            if nearest.len() > capacity {
                                nearest.pop();
                            }
                        }
                    });
                    cursor.advance(&page);
                }
                cursors.retain(|(_, cursor)| !cursor.is_exhausted());
            }
        }
        let is_complete = cells.len() == model.centroids.len() && entry_count <= capacity;
        Ok((nearest.into_iter().map(|(_, id)| id).collect(), is_complete))
    }
}

impl ComputedSource for AnnSource {
    fn indexes(&self) -> &[Arc<IndexDescriptor>] {
        std::slice::from_ref(&self.index)
    }

    fn describe(&self) -> String {
        let count_cells = |model: &Model| {
            let cell_count = model.centroids.len();
            format!(
                ": {} of {cell_count} cells, and more if the filter needs them",
                self.choose_nprobe(model).min(cell_count)
            )
        };
        format!("vector search of {}{}", self.index.name, self.model.get().map(count_cells).unwrap_or_default())
    }

    fn open_cursor(self: Arc<Self>) -> Box<dyn ComputedCursor> {
        let (candidates, earlier_candidates) = (None, BTreeSet::new());
        Box::new(AnnCursor {
            source: self,
            oversampling_factor: 1.0,
            candidates,
            earlier_candidates,
            is_complete: false,
        })
    }
}

struct AnnCursor {
    source: Arc<AnnSource>,
    /// Multiplies the cells and the candidates, to compensate for those that a filter rejects.
    oversampling_factor: f64,
    /// The candidates of the current round.
    candidates: Option<BTreeSet<Bytes>>,
    /// The candidates of earlier rounds, which are not returned again.
    earlier_candidates: BTreeSet<Bytes>,
    is_complete: bool,
}

impl ComputedCursor for AnnCursor {
    fn read_page<'a>(&'a mut self, context: SourceContext<'a>, scan: Scan) -> StorageFuture<'a, Page> {
        async move {
            if self.candidates.is_none() {
                let (ids, is_complete) = self.source.find_candidates(context.cx, self.oversampling_factor).await?;
                (self.candidates, self.is_complete) = (Some(&ids - &self.earlier_candidates), is_complete);
            }
            let remaining =
                self.candidates.iter().flat_map(|ids| ids.range(Bytes::copy_from_slice(&scan.range.begin)..));
            Ok(collect_page(remaining.map(|id| id.to_vec()), &scan))
        }
        .boxed()
    }

    fn invalidate(&mut self) {
        self.candidates = None;
    }

    /// A filter that accepts one candidate in `n` needs `n` times as many for the same recall.
    fn expand(&mut self, match_count: u64) -> bool {
        let candidate_count = self.earlier_candidates.len() + self.candidates.as_ref().map_or(0, BTreeSet::len);
        let required_factor = candidate_count as f64 / match_count.max(1) as f64;
        let has_enough = match_count >= self.source.required_rows && required_factor < 1.5 * self.oversampling_factor;
        if self.is_complete || has_enough {
            return false;
        }
        self.oversampling_factor = (2.0 * self.oversampling_factor).max(required_factor);
        self.earlier_candidates.extend(self.candidates.take().into_iter().flatten());
        true
    }
}
