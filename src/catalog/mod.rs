//! The indexes that exist: their definitions, versions and states, the stored form of these, and their cache.

mod cache;
mod default_name;
mod definition;
mod record;
mod storage;
mod stored;

pub(crate) use cache::CatalogCache;
pub use definition::{Definition, IndexName, SortField};
pub(crate) use record::{Catalog, CollectionRecord, GenerationRecord, IndexRecord};
pub use record::{IndexSnapshot, IndexState, IndexVersion, VersionLogEntry};
pub(crate) use storage::{
    append_snapshot, create_collection, drop_collection, list_collections, read_catalog, read_collection_record,
    read_snapshots, upgrade_format, write_catalog,
};
pub(crate) use stored::{decode_json, encode_definition, encode_json, encode_key_layout};
