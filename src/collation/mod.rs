//! CouchDB's order of JSON values: null, false, true, numbers, strings, arrays, objects.
//!
//! It is implemented both as a comparison and as sort keys whose bytes compare the same way. No key is a prefix of
//! another, so keys can be concatenated, and inverted for a descending order.

mod collator;
mod compare;
mod key;
mod prefix;

pub use collator::Collation;
pub(crate) use collator::{Collator, CollatorId};
pub(crate) use compare::compare_as_ids;
pub(crate) use key::{END_TAG, MISSING_TAG, encode_id_key, first_tag, tag_after};
