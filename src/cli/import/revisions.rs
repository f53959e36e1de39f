//! Selects CouchDB's winning revision of each document in a dump, wherever the revisions are in the file.
//! Features of a FeatureCollection that repeat an id are found the same way.
//!
//! Records are spooled to a temporary file, and their revisions to one of several partitions by the hash of the id.
//! At the end of the input each partition is resolved in memory, and the records are replayed in their original order.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::record::{ReadError, Record};
use crate::json::Json;

const PARTITION_COUNT: usize = 64;
/// The size at which the record spool, and each partition, moves from memory to disk.
const MAX_IN_MEMORY_RECORD_BYTES: usize = 4 << 20;
const MAX_IN_MEMORY_PARTITION_BYTES: usize = 64 << 10;

/// The role of a record among the revisions of its document.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RevisionStatus {
    /// The winning revision, or a record without a revision.
    Winner,
    /// A live leaf revision that lost.
    Conflict,
    /// A repetition, an ancestor of another revision, or a deleted leaf that lost.
    Obsolete,
}

/// The field order makes the greatest revision of a document its winner.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Revision {
    id: String,
    is_live: bool,
    generation: u64,
    hash: String,
    record_index: usize,
}

impl Revision {
    /// Returns the revision that `_id`, `_rev` and `_deleted` specify.
    pub(super) fn from_document(document: Json<'_>, record_index: usize) -> Option<Self> {
        let (id, rev) = (document.member("_id")?.as_str()?, document.member("_rev")?.as_str()?);
        let (generation, hash) = rev.split_once('-')?;
        let is_live = document.member("_deleted").is_none_or(|flag| flag.0 != b"true");
        Some(Self { id: id.into(), is_live, generation: generation.parse().ok()?, hash: hash.into(), record_index })
    }

    /// Returns a revision that wins against all later features with the same `_id`.
    pub(super) fn from_feature(feature: Json<'_>, record_index: usize) -> Option<Self> {
        let (id, generation) = (feature.member("_id")?.as_str()?.into(), u64::MAX - record_index as u64);
        Some(Self { id, is_live: true, generation, hash: String::new(), record_index })
    }

    /// Returns a key that identifies the revision `generation`-`hash` of the same document.
    fn make_key(&self, generation: u64, hash: &str) -> [u8; 16] {
        let seed = xxh3_64(hash.as_bytes()) ^ generation;
        xxh3_128_with_seed(self.id.as_bytes(), seed).to_le_bytes()
    }

    /// Returns the concatenated keys of the ancestors that `_revisions` lists, newest first, after this revision.
    fn make_ancestor_keys(&self, document: Json<'_>) -> Vec<u8> {
        let hashes = document.member("_revisions").and_then(|history| history.member("ids")).into_iter();
        let ancestors = (0..self.generation).rev().zip(hashes.flat_map(Json::elements).skip(1));
        ancestors.flat_map(|(generation, hash)| self.make_key(generation, &hash.as_str().unwrap_or_default())).collect()
    }
}

/// A temporary file of length-prefixed frames.
struct Spool(BufWriter<SpooledTempFile>);

impl Spool {
    fn new(max_in_memory_bytes: usize) -> Self {
        Self(BufWriter::new(SpooledTempFile::new(max_in_memory_bytes)))
    }

    fn write_pair(&mut self, header: impl foundationdb_tuple::TuplePack, body: &[u8]) -> io::Result<()> {
        let mut write_frame = |frame: &[u8]| {
            self.0.write_all(&frame.len().to_le_bytes())?;
            self.0.write_all(frame)
        };
        write_frame(&foundationdb_tuple::pack(&header)).and_then(|()| write_frame(body)).map_err(add_context)
    }

    /// Calls `visit` with each header and body, from the start of the file.
    fn read_pairs<Header: for<'a> foundationdb_tuple::TupleUnpack<'a>>(
        &mut self,
        mut visit: impl FnMut(Header, Vec<u8>) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        self.0.rewind().map_err(add_context)?;
        let mut reader = BufReader::new(self.0.get_mut());
        while !reader.fill_buf()?.is_empty() {
            let header = foundationdb_tuple::unpack(&read_frame(&mut reader)?).map_err(io::Error::other)?;
            visit(header, read_frame(&mut reader)?)?;
        }
        Ok(())
    }
}

fn read_frame(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; size_of::<usize>()];
    reader.read_exact(&mut length)?;
    let mut frame = vec![0; usize::from_le_bytes(length)];
    reader.read_exact(&mut frame).map(|()| frame)
}

fn add_context(error: io::Error) -> io::Error {
    let directory = std::env::temp_dir();
    io::Error::other(format!("cannot write a temporary file in {}: {error}; set TMPDIR", directory.display()))
}

/// Returns the revision of a record, given its text and its index.
pub(super) type GetRevision = fn(Json<'_>, usize) -> Option<Revision>;

/// The records of one input, from the first that has a revision.
pub(super) struct RevisionResolver {
    get_revision: GetRevision,
    records: Spool,
    record_count: usize,
    partitions: Vec<Spool>,
}

impl RevisionResolver {
    pub(super) fn new(get_revision: GetRevision) -> Self {
        let partitions = (0..PARTITION_COUNT).map(|_| Spool::new(MAX_IN_MEMORY_PARTITION_BYTES)).collect();
        Self { get_revision, records: Spool::new(MAX_IN_MEMORY_RECORD_BYTES), record_count: 0, partitions }
    }

    pub(super) fn push(&mut self, line: u64, record: &Record) -> io::Result<()> {
        if let Ok(json) = record
            && let Some(revision) = (self.get_revision)(Json(json), self.record_count)
        {
            let Revision { id, is_live, generation, hash, record_index } = &revision;
            let partition = &mut self.partitions[xxh3_64(id.as_bytes()) as usize % PARTITION_COUNT];
            let header = (id, *is_live, *generation, hash, *record_index);
            partition.write_pair(header, &revision.make_ancestor_keys(Json(json)))?;
        }
        self.record_count += 1;
        self.records.write_pair((line, record.is_ok()), record.as_deref().unwrap_or_else(|cause| cause.as_bytes()))
    }

    /// Calls `emit` with the line, the record and the status of each record, in input order.
    pub(super) fn replay(
        mut self,
        mut emit: impl FnMut(u64, Record, RevisionStatus) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let mut statuses = vec![RevisionStatus::Winner; self.record_count];
        for partition in self.partitions {
            resolve_partition(partition, &mut statuses)?;
        }
        let mut statuses = statuses.into_iter();
        self.records.read_pairs(|(line, is_valid): (u64, bool), body| {
            let record = if is_valid { Ok(body.into()) } else { Err(String::from_utf8_lossy(&body).into_owned()) };
            emit(line, record, statuses.next().unwrap_or(RevisionStatus::Winner))
        })
    }
}

/// Sets the status of each losing record in `partition`.
fn resolve_partition(mut partition: Spool, statuses: &mut [RevisionStatus]) -> Result<(), ReadError> {
    type Header = (String, bool, u64, String, usize);
    let mut leaves = HashMap::new();
    partition.read_pairs(|(id, is_live, generation, hash, record_index): Header, _| {
        let revision = Revision { id, is_live, generation, hash, record_index };
        if let Some(repeated) = leaves.insert(revision.make_key(generation, &revision.hash), revision) {
            statuses[repeated.record_index] = RevisionStatus::Obsolete;
        }
        Ok(())
    })?;
    // A document that was updated during the dump appears with both its old and its new revision.
    partition.read_pairs(|_: Header, ancestor_keys| {
        for ancestor in ancestor_keys.as_chunks::<16>().0.iter().filter_map(|key| leaves.remove(key)) {
            statuses[ancestor.record_index] = RevisionStatus::Obsolete;
        }
        Ok(())
    })?;
    let mut leaves: Vec<_> = leaves.into_values().collect();
    leaves.sort_unstable();
    for [loser, _] in leaves.array_windows().filter(|[revision, next]| revision.id == next.id) {
        statuses[loser.record_index] = if loser.is_live { RevisionStatus::Conflict } else { RevisionStatus::Obsolete };
    }
    Ok(())
}
