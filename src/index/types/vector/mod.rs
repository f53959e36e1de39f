//! The vector index: vectors are partitioned into cells around trained centroids, and a query reads the nearest cells.
//!
//! `(cell, id) = the vector, whole or quantized`. Until there are enough to train on, all are whole and in one cell.

mod codec;
mod exact_neighbors;
mod factory;
mod math;
mod model;
mod search;
mod settings;
mod source;
mod trainer;

pub(crate) use exact_neighbors::ExactNeighbors;
pub(super) use factory::VectorFactory;
