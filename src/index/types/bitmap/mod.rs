//! The bitmap index: for each value of a field, the set of the row numbers that have it.
//!
//! `(1, sort key, chunk number) = bits`. One more set contains the rows that have the field, and one those that lack it.
//! All bitmap indexes of a collection share row numbers, so they combine without reading a document.

mod expression;
mod layout;
mod maintainer;
mod row_numbers;
mod source;

pub(super) use maintainer::BitmapFactory;
