//! Distances and k-means.
//!
//! The loops work on fixed-size arrays, which the compiler turns into the vector instructions that `pulp` selects at
//! run time. Each lane adds in a fixed order, so the results are the same on every CPU.

use std::str::FromStr;

use pulp::Arch;
use rand::prelude::*;

const LANES: usize = 32;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Metric {
    #[default]
    L2,
    Cosine,
    Dot,
}

impl FromStr for Metric {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        [("l2", Self::L2), ("cosine", Self::Cosine), ("dot", Self::Dot)]
            .iter()
            .find(|m| m.0 == name)
            .map(|m| m.1)
            .ok_or(())
    }
}

impl Metric {
    pub(super) const NAMES: &str = "l2, cosine or dot";

    /// Scales `vector` to unit length for cosine, so that the order by cosine distance is the order by L2 distance.
    pub(super) fn normalize(self, mut vector: Vec<f32>) -> Vec<f32> {
        let length = if self == Self::Cosine { exact_dot(&vector, &vector).sqrt() } else { 0.0 };
        if length > 0.0 {
            vector.iter_mut().for_each(|number| *number = (f64::from(*number) / length) as f32);
        }
        vector
    }

    /// Returns the exact distance, which orders results and is reported as `_distance`.
    pub(super) fn compute_distance(self, a: &[f32], b: &[f32]) -> f64 {
        match self {
            Self::L2 => a.iter().zip(b).map(|(a, b)| (f64::from(*a) - f64::from(*b)).powi(2)).sum::<f64>().sqrt(),
            Self::Dot => -exact_dot(a, b),
            Self::Cosine => 1.0 - exact_dot(a, b) / (exact_dot(a, a) * exact_dot(b, b)).sqrt().max(f64::MIN_POSITIVE),
        }
    }
}

pub(super) fn exact_dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum()
}

#[inline(always)]
pub(super) fn squared_difference(a: f32, b: f32) -> f32 {
    (a - b) * (a - b)
}

#[inline(always)]
pub(super) fn negated_product(a: f32, b: f32) -> f32 {
    -a * b
}

/// Returns the sum of `term` over the components of `vector` and of `stored`, which is little-endian floats.
#[inline(always)]
pub(super) fn sum_stored(vector: &[f32], stored: &[u8], term: impl Fn(f32, f32) -> f32) -> f32 {
    let (blocks, tail) = vector.as_chunks::<LANES>();
    let (stored_blocks, stored_tail) = stored.as_chunks::<4>().0.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a, b) in blocks.iter().zip(stored_blocks) {
        for lane in 0..LANES {
            sums[lane] += term(a[lane], f32::from_le_bytes(b[lane]));
        }
    }
    let partial_sums: [f32; 8] = std::array::from_fn(|i| (sums[i] + sums[i + 8]) + (sums[i + 16] + sums[i + 24]));
    partial_sums.into_iter().chain(tail.iter().zip(stored_tail).map(|(a, b)| term(*a, f32::from_le_bytes(*b)))).sum()
}

/// Points in a transposed layout, so that one vector is compared with many of them at once.
pub(super) struct Points {
    /// For each group of [`LANES`] points, one array for each dimension.
    groups: Vec<[f32; LANES]>,
    pub(super) flat: Vec<f32>,
    dimension: usize,
}

impl Points {
    pub(super) fn new(flat: Vec<f32>, dimension: usize) -> Self {
        let mut groups = vec![[0.0; LANES]; (flat.len() / dimension).div_ceil(LANES) * dimension];
        for (number, point) in flat.chunks_exact(dimension).enumerate() {
            for (component, value) in point.iter().enumerate() {
                groups[number / LANES * dimension + component][number % LANES] = *value;
            }
        }
        Self { groups, flat, dimension }
    }

    pub(super) fn len(&self) -> usize {
        self.flat.len() / self.dimension
    }

    pub(super) fn point(&self, number: usize) -> &[f32] {
        &self.flat[number * self.dimension..][..self.dimension]
    }

    /// Returns, for each point, the sum of `term` over its components and those of `vector`.
    pub(super) fn sum_terms(&self, vector: &[f32], term: impl Fn(f32, f32) -> f32) -> Vec<f32> {
        let mut all = Vec::with_capacity(self.len() + LANES);
        Arch::new().dispatch(
            #[inline(always)]
            || {
                for group in self.groups.chunks_exact(self.dimension) {
                    let mut sums = [0.0; LANES];
                    for (value, others) in vector.iter().zip(group) {
                        for lane in 0..LANES {
                            sums[lane] += term(*value, others[lane]);
                        }
                    }
                    all.extend_from_slice(&sums);
                }
            },
        );
        all.truncate(self.len());
        all
    }

    pub(super) fn find_nearest(&self, vector: &[f32]) -> usize {
        // The bits of non-negative floats have the same order as the floats, and integers are faster to compare.
        let distances = self.sum_terms(vector, squared_difference);
        let minimum = distances.iter().map(|distance| distance.to_bits()).min();
        distances.iter().position(|distance| Some(distance.to_bits()) == minimum).unwrap_or(0)
    }

    /// Runs Lloyd's k-means algorithm, starting from `count` random samples.
    pub(super) fn train_k_means(samples: &[&[f32]], count: usize, random: &mut impl Rng) -> Self {
        const ITERATIONS: usize = 8;
        let dimension = samples.first().map_or(1, |sample| sample.len());
        let mut centroids =
            Self::new(samples.sample(random, count).flat_map(|s| s.iter().copied()).collect(), dimension);
        for _ in 0..ITERATIONS {
            let mut sums = vec![0.0_f64; centroids.flat.len()];
            let mut sizes = vec![0_u32; centroids.len()];
            for sample in samples {
                let cell = centroids.find_nearest(sample);
                sizes[cell] += 1;
                sums[cell * dimension..].iter_mut().zip(*sample).for_each(|(sum, value)| *sum += f64::from(*value));
            }
            let mut means = Vec::with_capacity(sums.len());
            for (sum, size) in sums.chunks_exact(dimension).zip(sizes) {
                match samples.choose(random).filter(|_| size == 0) {
                    Some(replacement) => means.extend_from_slice(replacement),
                    None => means.extend(sum.iter().map(|sum| (sum / f64::from(size)) as f32)),
                }
            }
            centroids = Self::new(means, dimension);
        }
        centroids
    }
}
