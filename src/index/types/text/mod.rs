//! The text index: `(term, id) = the positions of the term in the document`, with counters for BM25.

mod analyzer;
mod factory;
mod fields;
mod posting;
mod query;
mod search;
mod source;
mod statistics;
mod syntax;

pub(super) use factory::TextFactory;
