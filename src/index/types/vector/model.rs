//! The trained model of a vector index: centroids, codebooks, and the default number of cells that a query reads.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::codec::{CODEBOOK_SIZE, Codec, Quantizer, split_dimensions};
use super::math::{Metric, Points, negated_product, squared_difference};
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::index::context::Context;
use crate::index::descriptor::IndexDescriptor;
use crate::keyspace::push_element;
use crate::kv::{Isolation, chunked_value};

const MODEL_FORMAT: u8 = 1;

pub(super) struct Model {
    pub(super) centroids: Points,
    pub(super) codec: Codec,
    pub(super) nprobe: usize,
}

/// Returns the prefix of the keys of the entries in `cell`.
pub(super) fn encode_cell_prefix(cell: usize) -> Vec<u8> {
    let mut key = Vec::new();
    push_element(&mut key, &(cell as u16).to_be_bytes(), false);
    key
}

/// Returns the numbers of all `points`, nearest to `vector` first.
pub(super) fn sort_by_distance(points: &Points, vector: &[f32], metric: Metric) -> Vec<usize> {
    let distances = match metric {
        Metric::Dot => points.sum_terms(vector, negated_product),
        Metric::L2 | Metric::Cosine => points.sum_terms(vector, squared_difference),
    };
    let mut order: Vec<usize> = (0..distances.len()).collect();
    order.sort_unstable_by(|a, b| distances[*a].total_cmp(&distances[*b]));
    order
}

/// Creates the codec of `settings`, calling `create_codebook` with the dimensions of each subvector if it needs any.
pub(super) fn create_codec(
    settings: &Settings,
    create_codebook: impl FnMut(Range<usize>) -> Option<Points>,
) -> Option<Codec> {
    Some(match settings.quantizer {
        Quantizer::Flat => Codec::Flat,
        Quantizer::Scalar => Codec::Scalar,
        Quantizer::Product => {
            let subvectors = split_dimensions(settings.dimension, settings.subvector_count);
            Codec::Product(subvectors.map(create_codebook).collect::<Option<_>>()?)
        }
    })
}

impl Model {
    /// One cell of unquantized vectors, which makes the search exact.
    fn untrained(dimension: usize) -> Self {
        Self { centroids: Points::new(vec![0.0; dimension], dimension), codec: Codec::Flat, nprobe: 1 }
    }

    /// Returns the cell and the code of `vector`.
    pub(super) fn quantize(&self, vector: &[f32]) -> (usize, Vec<u8>) {
        let cell = self.centroids.find_nearest(vector);
        (cell, self.codec.encode(vector, self.centroids.point(cell)))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let codebooks = if let Codec::Product(codebooks) = &self.codec { &codebooks[..] } else { &[] };
        let components = [&self.centroids].into_iter().chain(codebooks).flat_map(|points| &points.flat);
        let counts = [self.centroids.len() as u16, self.nprobe as u16].into_iter().flat_map(u16::to_le_bytes);
        [MODEL_FORMAT].into_iter().chain(counts).chain(components.flat_map(|value| value.to_le_bytes())).collect()
    }

    fn decode(stored: &[u8], settings: &Settings) -> Option<Self> {
        let (cell_count, rest) = stored.strip_prefix(&[MODEL_FORMAT])?.split_first_chunk()?;
        let (nprobe, rest) = rest.split_first_chunk()?;
        let mut components = rest.as_chunks().0;
        let mut decode_points = |count: usize, dimension: usize| {
            let flat = components.split_off(..count * dimension).filter(|_| count > 0)?;
            Some(Points::new(flat.iter().copied().map(f32::from_le_bytes).collect(), dimension))
        };
        let centroids = decode_points(u16::from_le_bytes(*cell_count).into(), settings.dimension)?;
        let codec = create_codec(settings, |subvector| decode_points(CODEBOOK_SIZE, subvector.len()))?;
        Some(Self { centroids, codec, nprobe: u16::from_le_bytes(*nprobe).max(1).into() })
    }
}

/// The settings of one generation, with its model once that has been read.
pub(super) struct ModelCache {
    pub(super) settings: Settings,
    model: OnceLock<Model>,
}

impl ModelCache {
    pub(super) fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, model: OnceLock::new() })
    }

    pub(super) fn get(&self) -> Option<&Model> {
        self.model.get()
    }

    /// Needs no conflict range, because the model of a generation never changes.
    pub(super) async fn load(&self, cx: Context<'_>, index: &IndexDescriptor) -> Result<&Model> {
        if let Some(model) = self.get() {
            return Ok(model);
        }
        let Some(stored) = cx.tx.get(&index.keys.model(), Isolation::Snapshot).await? else {
            return Ok(self.model.get_or_init(|| Model::untrained(self.settings.dimension)));
        };
        let stored = chunked_value::assemble(cx.tx, stored, || index.keys.model_chunk_prefix()).await?;
        let corruption = || Error::corruption(format!("cannot decode the model of vector index {}", index.name));
        let model = Model::decode(&stored, &self.settings).ok_or_else(corruption)?;
        Ok(self.model.get_or_init(|| model))
    }
}
