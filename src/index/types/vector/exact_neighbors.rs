//! The exact nearest neighbors of several documents in one pass, as the ground truth for measuring recall.

use std::collections::BinaryHeap;

use super::math::{Metric, Points, negated_product, squared_difference};
use super::settings::{Settings, TYPE_NAME};
use crate::catalog::Definition;
use crate::index::search::to_ordered_bits;
use crate::json::DocumentView;

pub(crate) struct ExactNeighbors {
    settings: Settings,
    neighbor_count: usize,
    query_ids: Vec<String>,
    query_vectors: Points,
    /// For each query, the distances and ids of the nearest documents so far.
    nearest: Vec<BinaryHeap<(u64, String)>>,
}

impl ExactNeighbors {
    /// Returns `None` unless `definition` is that of a vector index.
    pub(crate) fn new(definition: &Definition, neighbor_count: usize) -> Option<Self> {
        let settings = Settings::parse(Some(definition).filter(|definition| definition.kind == TYPE_NAME)?).ok()?;
        let query_vectors = Points::new(Vec::new(), settings.dimension);
        Some(Self { settings, neighbor_count, query_ids: Vec::new(), query_vectors, nearest: Vec::new() })
    }

    pub(crate) fn extract_vector(&self, document: &DocumentView<'_>) -> Option<Vec<f32>> {
        self.settings.extract_vector(document).ok()?
    }

    /// Sets the ids and vectors of the documents whose neighbors to find.
    pub(crate) fn set_queries(&mut self, queries: &[(String, Vec<f32>)]) {
        self.query_ids = queries.iter().map(|(id, _)| id.clone()).collect();
        let components = queries.iter().flat_map(|(_, vector)| vector).copied().collect();
        self.query_vectors = Points::new(components, self.settings.dimension);
        self.nearest = vec![BinaryHeap::new(); queries.len()];
    }

    /// A document does not count as its own neighbor, which any index would find.
    pub(crate) fn add_document(&mut self, document: &DocumentView<'_>) {
        let Some(vector) = self.extract_vector(document) else { return };
        let distances = match self.settings.metric {
            Metric::L2 => self.query_vectors.sum_terms(&vector, squared_difference),
            Metric::Cosine | Metric::Dot => self.query_vectors.sum_terms(&vector, negated_product),
        };
        for ((nearest, query_id), distance) in self.nearest.iter_mut().zip(&self.query_ids).zip(distances) {
            let distance = to_ordered_bits(distance.into());
            let is_nearer =
                nearest.len() < self.neighbor_count || nearest.peek().is_some_and(|worst| distance < worst.0);
            if is_nearer && query_id != document.id {
                nearest.push((distance, document.id.into()));
                if nearest.len() > self.neighbor_count {
                    nearest.pop();
                }
            }
        }
    }

    /// Returns the ids of the neighbors of each query.
    pub(crate) fn into_ids(self) -> Vec<Vec<String>> {
        self.nearest.into_iter().map(|nearest| nearest.into_iter().map(|(_, id)| id).collect()).collect()
    }
}
