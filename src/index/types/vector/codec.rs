//! How a vector is stored in its entry, and how its distance from a query is estimated.
//!
//! | Quantizer | Value |
//! |---|---|
//! | `flat` | the components |
//! | `sq` | squared norm, minimum, step, then one byte for each component of the residual |
//! | `pq` | squared norm, then one codebook index for each subvector of the residual |

use std::ops::Range;
use std::str::FromStr;

use pulp::Arch;

use super::math::{Metric, Points, exact_dot, negated_product, squared_difference, sum_stored};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Quantizer {
    Flat,
    #[default]
    Scalar,
    Product,
}

impl FromStr for Quantizer {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        [("flat", Self::Flat), ("sq", Self::Scalar), ("pq", Self::Product)]
            .iter()
            .find(|q| q.0 == name)
            .map(|q| q.1)
            .ok_or(())
    }
}

pub(super) const CODEBOOK_SIZE: usize = 256;

/// Returns the dimensions of each of the `count` subvectors of a product code.
pub(super) fn split_dimensions(dimension: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).map(move |part| part * dimension / count..(part + 1) * dimension / count)
}

pub(super) enum Codec {
    Flat,
    Scalar,
    Product(Vec<Points>),
}

impl Codec {
    /// Returns how many candidates to re-rank for `result_count` results, to compensate for quantization error.
    pub(super) fn count_candidates(&self, result_count: u64) -> u64 {
        match self {
            Self::Flat => result_count.saturating_add(2),
            Self::Scalar => result_count.saturating_add(result_count / 4 + 2),
            Self::Product(_) => result_count.saturating_mul(4).saturating_add(20),
        }
    }

    pub(super) fn encode(&self, vector: &[f32], centroid: &[f32]) -> Vec<u8> {
        let encode_floats =
            |numbers: &[f32]| numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>();
        // The norm is that of the decoded vector; with the original, the quantization error would count twice.
        let squared_norm = |residual: &mut dyn Iterator<Item = f32>| {
            residual.zip(centroid).map(|(residual, center)| f64::from(residual + center).powi(2)).sum::<f64>() as f32
        };
        let residual: Vec<f32> = vector.iter().zip(centroid).map(|(value, center)| value - center).collect();
        match self {
            Self::Flat => encode_floats(vector),
            Self::Scalar => {
                let (low, high) =
                    residual.iter().fold((f32::MAX, f32::MIN), |(low, high), v| (low.min(*v), high.max(*v)));
                let step = (high - low) / 255.0;
                let bytes: Vec<u8> = residual.iter().map(|value| ((value - low) / step).round() as u8).collect();
                let norm = squared_norm(&mut bytes.iter().map(|byte| low + step * f32::from(*byte)));
                [encode_floats(&[norm, low, step]), bytes].concat()
            }
            Self::Product(codebooks) => {
                let subvectors = split_dimensions(vector.len(), codebooks.len()).zip(codebooks);
                let indexes: Vec<u8> =
                    subvectors.map(|(part, codebook)| codebook.find_nearest(&residual[part]) as u8).collect();
                let mut decoded = indexes
                    .iter()
                    .zip(codebooks)
                    .flat_map(|(index, codebook)| codebook.point((*index).into()))
                    .copied();
                [encode_floats(&[squared_norm(&mut decoded)]), indexes].concat()
            }
        }
    }
}

/// A query vector, prepared to estimate distances from the codes of one codec.
pub(super) struct DistanceEstimator {
    vector: Vec<f32>,
    metric: Metric,
    prepared: PreparedQuery,
}

enum PreparedQuery {
    Flat,
    /// The query quantized to multiples of `step`, so that the inner loop uses integers.
    Scalar {
        steps: Vec<i16>,
        step: f32,
        sum: f32,
    },
    /// The dot product of each subvector of the query with each centroid of its codebook.
    Product(Vec<[f32; CODEBOOK_SIZE]>),
}

impl DistanceEstimator {
    pub(super) fn new(vector: Vec<f32>, metric: Metric, codec: &Codec) -> Self {
        let prepared = match codec {
            Codec::Flat => PreparedQuery::Flat,
            Codec::Scalar => {
                // Small enough that 4,096 products with a byte fit 32 bits.
                let step = vector.iter().fold(0.0_f32, |maximum, value| maximum.max(value.abs())) / 2047.0;
                let steps = vector.iter().map(|value| (value / step).round() as i16).collect();
                PreparedQuery::Scalar { steps, step, sum: vector.iter().sum() }
            }
            Codec::Product(codebooks) => {
                let table = |(part, codebook): (Range<usize>, &Points)| {
                    let products = codebook.sum_terms(&vector[part], |a, b| a * b);
                    std::array::from_fn(|index| products.get(index).copied().unwrap_or_default())
                };
                PreparedQuery::Product(
                    split_dimensions(vector.len(), codebooks.len()).zip(codebooks).map(table).collect(),
                )
            }
        };
        Self { vector, metric, prepared }
    }

    /// Passes the estimated distance of each code to `report`. Only the order of the estimates is meaningful.
    pub(super) fn estimate_distances<'a, T>(
        &self,
        centroid: &[f32],
        codes: impl Iterator<Item = (T, &'a [u8])>,
        mut report: impl FnMut(T, f32),
    ) {
        let to_centroid = exact_dot(&self.vector, centroid) as f32;
        let distance = |squared_norm: f32, dot_residual: f32| match self.metric {
            Metric::Dot | Metric::Cosine => -(to_centroid + dot_residual),
            Metric::L2 => squared_norm - 2.0 * (to_centroid + dot_residual),
        };
        Arch::new().dispatch(
            #[inline(always)]
            || {
                for (item, code) in codes {
                    let float =
                        |index: usize| code.as_chunks().0.get(index).copied().map_or(f32::NAN, f32::from_le_bytes);
                    let after = |floats: usize| code.get(4 * floats..).unwrap_or_default();
                    let estimate = match &self.prepared {
                        PreparedQuery::Flat if self.metric == Metric::L2 => {
                            sum_stored(&self.vector, code, squared_difference)
                        }
                        PreparedQuery::Flat => sum_stored(&self.vector, code, negated_product),
                        PreparedQuery::Scalar { steps, step, sum } => {
                            let product = |(a, b): (&i16, &u8)| i32::from(*a).wrapping_mul(i32::from(*b));
                            let dot = steps.iter().zip(after(3)).map(product).fold(0, i32::wrapping_add);
                            distance(float(0), float(1) * sum + float(2) * step * dot as f32)
                        }
                        PreparedQuery::Product(tables) => distance(
                            float(0),
                            tables.iter().zip(after(1)).map(|(table, index)| table[usize::from(*index)]).sum(),
                        ),
                    };
                    report(item, estimate);
                }
            },
        );
    }
}
