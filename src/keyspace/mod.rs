//! The layout of every key of the layer. `docs/format.md` specifies the values.

mod entry_key;
mod layout;

pub(crate) use entry_key::{
    MAX_SORT_KEY_BYTES, find_truncation_point, push_element, push_element_prefix, push_id, push_sort_key,
    split_element, split_id,
};
pub(crate) use layout::{CollectionKeys, FORMAT_VERSION, GenerationKeys, Keyspace};
