//! The index types. Each is one module, and one line of [`INDEX_TYPES`].

mod bitmap;
mod btree;
mod counter;
mod text;
mod vector;

pub(crate) use vector::ExactNeighbors;

use super::maintainer::IndexMaintainerFactory;

/// If a query has the search operators of two types, the earlier type orders the results.
pub(crate) const INDEX_TYPES: &[&dyn IndexMaintainerFactory] =
    &[&btree::BTreeFactory, &bitmap::BitmapFactory, &vector::VectorFactory, &text::TextFactory];
