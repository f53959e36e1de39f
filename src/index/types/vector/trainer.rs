//! Trains a model on a uniform sample of bounded size.

use std::ops::Range;

use rand::prelude::*;

use super::codec::CODEBOOK_SIZE;
use super::math::{Metric, Points};
use super::model::{Model, create_codec, sort_by_distance};
use super::settings::{Settings, compute_max_cells};
use crate::config::Knobs;
use crate::index::maintainer::Trainer;
use crate::json::{DocumentView, Fields};

const MAX_SAMPLE_BYTES: usize = 64 << 20;
const MAX_SAMPLES: usize = 100_000;
const MAX_VALIDATION_QUERIES: usize = 200;
/// The fraction of the true neighbors that the default number of cells contains. It allows for quantization error.
const TARGET_RECALL: f64 = 0.965;

/// Below this number of vectors, reading all of them is about as fast as choosing cells.
pub(super) fn get_min_training_size(knobs: &Knobs) -> usize {
    knobs.min_training_vectors.max(16)
}

pub(super) struct VectorTrainer {
    settings: Settings,
    min_training_size: usize,
    /// A reservoir sample.
    samples: Vec<Vec<f32>>,
    vector_count: u64,
    /// Seeded, so that equal data gives an equal model.
    random: StdRng,
}

impl VectorTrainer {
    pub(super) fn new(settings: Settings, knobs: &Knobs) -> Self {
        let min_training_size = get_min_training_size(knobs);
        Self { settings, min_training_size, samples: Vec::new(), vector_count: 0, random: StdRng::seed_from_u64(0) }
    }
}

impl Trainer for VectorTrainer {
    fn add_document(&mut self, document: &DocumentView<'_>) {
        if document.field(&self.settings.path).found().is_none_or(|value| value.elements().next().is_none()) {
            return;
        }
        self.vector_count += 1;
        let capacity = (MAX_SAMPLE_BYTES / size_of::<f32>() / self.settings.dimension).min(MAX_SAMPLES);
        let slot = match self.samples.len() {
            len if len < capacity => len,
            _ => self.random.random_range(0..self.vector_count) as usize,
        };
        // The build reports an invalid vector.
        if let Some(Ok(Some(vector))) = (slot < capacity).then(|| self.settings.extract_vector(document)) {
            self.samples.resize(self.samples.len().max(slot + 1), Vec::new());
            self.samples[slot] = vector;
        }
    }

    fn train(self: Box<Self>) -> Option<(Vec<u8>, u64)> {
        let Self { settings, min_training_size, mut samples, vector_count, mut random } = *self;
        if (vector_count as usize) < min_training_size || samples.len() < 16 {
            return None;
        }
        samples.shuffle(&mut random);
        let samples: Vec<&[f32]> = samples.iter().map(Vec::as_slice).collect();
        let (queries, samples) = samples.split_at(MAX_VALIDATION_QUERIES.min(samples.len() / 4));
        let default_cell_count = (2 * vector_count.isqrt() as usize).min(compute_max_cells(settings.dimension));
        let cell_count = settings.nlist.unwrap_or(default_cell_count).min(samples.len() / 8);
        let centroids = Points::train_k_means(samples, cell_count, &mut random);

        let cells: Vec<usize> = samples.iter().map(|sample| centroids.find_nearest(sample)).collect();
        let train_codebook = |subvector: Range<usize>| {
            let compute_residual = |(sample, cell): (&&[f32], &usize)| {
                subvector.clone().map(|i| sample[i] - centroids.point(*cell)[i]).collect::<Vec<f32>>()
            };
            // A codebook has a fixed size, so a smaller sample is repeated.
            let residual_count = samples.len().clamp(CODEBOOK_SIZE, 32 * CODEBOOK_SIZE);
            let residuals: Vec<_> =
                samples.iter().zip(&cells).cycle().take(residual_count).map(compute_residual).collect();
            Some(Points::train_k_means(
                &residuals.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                CODEBOOK_SIZE,
                &mut random,
            ))
        };
        let codec = create_codec(&settings, train_codebook)?;
        let nprobe = choose_nprobe(&centroids, queries, samples, &cells, settings.metric);
        Some((Model { centroids, codec, nprobe }.encode(), vector_count))
    }
}

/// Returns how many cells contain [`TARGET_RECALL`] of the ten nearest `samples` of held-out `queries`.
fn choose_nprobe(centroids: &Points, queries: &[&[f32]], samples: &[&[f32]], cells: &[usize], metric: Metric) -> usize {
    let points = Points::new(samples.concat(), centroids.point(0).len());
    let mut cell_ranks = Vec::new();
    for query in queries {
        let probe_order = sort_by_distance(centroids, query, metric);
        let neighbors = sort_by_distance(&points, query, metric).into_iter().take(10);
        cell_ranks
            .extend(neighbors.filter_map(|neighbor| probe_order.iter().position(|cell| *cell == cells[neighbor])));
    }
    cell_ranks.sort_unstable();
    cell_ranks.get((cell_ranks.len() as f64 * TARGET_RECALL) as usize).map_or(1, |rank| rank + 1)
}
