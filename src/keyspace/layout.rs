//! The subspaces. Every key is a tuple under the caller's prefix.
//!
//! ```text
//! (0)                                       format version
//! (1)                                       counter of catalog changes, which workers watch
//! (2)                                       last collection number
//! (3, name)                                 collection record; every writer has a read conflict on it
//! (4, collection, index)                    index record
//! (5, day, random)                          idempotency keys
//! (6, ...)                                  the host's keys
//! (7, collection, 0, ...)                   the host's keys that are dropped with the collection
//! (7, collection, 1, index)                 index snapshots
//! (7, collection, 2)                        next bitmap chunk number
//! (7, collection, 3, 0, id)                 row number of a document
//! (7, collection, 3, 1, row)                id of a row
//! (7, collection, 4, generation, 0, ...)    entries, in the layout of their index type
//! (7, collection, 4, generation, 1, id)     forward index record
//! (7, collection, 4, generation, 2, id, n)  chunks of a large forward index record
//! (7, collection, 4, generation, 3, id)     pending update
//! (7, collection, 4, generation, 4)         build checkpoint
//! (7, collection, 4, generation, 5, ...)    trained model
//! (7, collection, 5, index, fingerprint)    heartbeat of the processes that use a disabled index
//! ```

use foundationdb_tuple::Subspace;

use crate::kv::KeyRange;

/// The version of the layout above and of every value in it.
pub(crate) const FORMAT_VERSION: u64 = 2;

/// The keys of one layer.
#[derive(Clone)]
pub(crate) struct Keyspace(Subspace);

impl Keyspace {
    pub(crate) fn new(prefix: &[u8]) -> Self {
        Self(Subspace::from_bytes(prefix))
    }

    pub(crate) fn format_version(&self) -> Vec<u8> {
        self.0.pack(&0)
    }

    pub(crate) fn catalog_change_counter(&self) -> Vec<u8> {
        self.0.pack(&1)
    }

    pub(crate) fn last_collection_number(&self) -> Vec<u8> {
        self.0.pack(&2)
    }

    pub(crate) fn collection_records(&self) -> KeyRange {
        KeyRange::prefixed(&self.0.pack(&3))
    }

    pub(crate) fn collection_record(&self, name: &str) -> Vec<u8> {
        self.0.pack(&(3, name))
    }

    pub(crate) fn index_records(&self, collection: u64) -> KeyRange {
        KeyRange::prefixed(&self.0.pack(&(4, collection)))
    }

    pub(crate) fn index_record(&self, collection: u64, index: u64) -> Vec<u8> {
        self.0.pack(&(4, collection, index))
    }

    pub(crate) fn idempotency_keys(&self) -> Subspace {
        self.0.subspace(&5)
    }

    /// A key that a transaction sets, reads and clears to verify read-your-writes. It is never stored.
    pub(crate) fn own_write_probe(&self, random: u64) -> Vec<u8> {
        self.0.pack(&(5, 0, random))
    }

    pub(crate) fn host_prefix(&self) -> Vec<u8> {
        self.0.pack(&6)
    }

    pub(crate) fn collection(&self, number: u64) -> CollectionKeys {
        let subspace = self.0.subspace(&(7, number));
        CollectionKeys { host_prefix: subspace.pack(&0), subspace }
    }
}

/// The keys of one collection, apart from its catalog records.
#[derive(Clone)]
pub(crate) struct CollectionKeys {
    subspace: Subspace,
    pub(crate) host_prefix: Vec<u8>,
}

impl CollectionKeys {
    pub(crate) fn range(&self) -> KeyRange {
        KeyRange::prefixed(self.subspace.bytes())
    }

    pub(crate) fn index_snapshots(&self, index: u64) -> Vec<u8> {
        self.subspace.pack(&(1, index))
    }

    pub(crate) fn next_bitmap_chunk(&self) -> Vec<u8> {
        self.subspace.pack(&2)
    }

    pub(crate) fn row_mappings(&self) -> KeyRange {
        KeyRange::prefixed(&self.subspace.pack(&3))
    }

    pub(crate) fn row_by_id(&self, id: &str) -> Vec<u8> {
        self.subspace.pack(&(3, 0, id))
    }

    pub(crate) fn id_by_row(&self, row: u64) -> Vec<u8> {
        self.subspace.pack(&(3, 1, row))
    }

    pub(crate) fn generation(&self, number: u64) -> GenerationKeys {
        let subspace = self.subspace.subspace(&(4, number));
        GenerationKeys { entry_prefix: subspace.pack(&0), subspace }
    }

    pub(crate) fn heartbeats(&self, index: u64) -> KeyRange {
        KeyRange::prefixed(&self.subspace.pack(&(5, index)))
    }

    pub(crate) fn heartbeat(&self, index: u64, fingerprint: u64) -> Vec<u8> {
        self.subspace.pack(&(5, index, fingerprint))
    }
}

/// The keys of one generation, which is one physical copy of an index.
#[derive(Clone)]
pub(crate) struct GenerationKeys {
    subspace: Subspace,
    /// Index types see their keys without this prefix.
    pub(crate) entry_prefix: Vec<u8>,
}

impl GenerationKeys {
    pub(crate) fn range(&self) -> KeyRange {
        KeyRange::prefixed(self.subspace.bytes())
    }

    pub(crate) fn entry(&self, key: &[u8]) -> Vec<u8> {
        [&self.entry_prefix, key].concat()
    }

    pub(crate) fn forward_record_prefix(&self) -> Vec<u8> {
        self.subspace.pack(&1)
    }

    pub(crate) fn forward_record(&self, id: &str) -> Vec<u8> {
        self.subspace.pack(&(1, id))
    }

    pub(crate) fn forward_record_chunk_prefix(&self, id: &str) -> Vec<u8> {
        self.subspace.pack(&(2, id))
    }

    pub(crate) fn pending_update_prefix(&self) -> Vec<u8> {
        self.subspace.pack(&3)
    }

    pub(crate) fn pending_update(&self, id: &str) -> Vec<u8> {
        self.subspace.pack(&(3, id))
    }

    pub(crate) fn build_checkpoint(&self) -> Vec<u8> {
        self.subspace.pack(&4)
    }

    pub(crate) fn model(&self) -> Vec<u8> {
        self.subspace.pack(&(5, 0))
    }

    pub(crate) fn model_chunk_prefix(&self) -> Vec<u8> {
        self.subspace.pack(&(5, 1))
    }
}
