//! The index types, and the write path that they share.
//!
//! An index type implements [`maintainer::IndexMaintainer`]: it computes the [`Entry`]s of a document and offers
//! [`AccessPath`]s to the planner. Writing the difference, enforcing uniqueness, building, deferring and checking are
//! implemented once, in terms of those two. To add a type, add a module to [`types`] and one line to its list.

mod access_path;
mod column;
mod context;
mod descriptor;
mod document_state;
mod entry;
mod forward_index;
mod generation;
mod heartbeat;
mod layer_state;
mod maintainer;
mod normalize;
mod parallel_read;
mod pending_updates;
mod properties;
mod reindex;
mod scan_ranges;
mod schema;
mod search;
mod stored_fields;
mod transaction_lock;
mod types;
mod unique;
mod update;
mod writer;

pub(crate) use access_path::{
    AccessPath, AccessRequest, ComputedCursor, KeyOrder, PredicateSet, ScanRange, Source, SourceContext, Unusable,
};
pub(crate) use column::Column;
pub(crate) use context::{Context, Environment};
pub(crate) use descriptor::IndexDescriptor;
pub(crate) use document_state::DocumentStates;
pub(crate) use entry::{Effect, Entry, MAX_DOCUMENT_MUTATION_BYTES};
pub(crate) use forward_index::ForwardIndexRecord;
pub(crate) use generation::Generation;
pub(crate) use heartbeat::{read_heartbeat_ages, write_heartbeat};
pub(crate) use layer_state::LayerState;
pub(crate) use maintainer::{SearchIndex, SearchRequest, StoredEntry};
pub use normalize::{IndexTypeInfo, find_index_type, normalize_definition};
pub(crate) use normalize::{find_factory, have_same_entries};
pub(crate) use parallel_read::read_in_parallel;
pub(crate) use pending_updates::{is_update_pending, list_pending_ids};
pub(crate) use reindex::{DocumentEntries, reindex_documents};
pub(crate) use scan_ranges::create_id_access_path;
pub(crate) use schema::Schema;
pub(crate) use search::{Search, StatisticsCollector, encode_rank_key};
pub(crate) use stored_fields::StoredFields;
pub(crate) use types::{ExactNeighbors, INDEX_TYPES};
pub use update::Change;
pub(crate) use update::{Precondition, update_documents};
pub(crate) use writer::EntryWriter;
