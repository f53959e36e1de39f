//! The catalog of one collection as plain data, and the state transitions of an index.

use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::definition::{Definition, IndexName};
use crate::collation::{Collation, CollatorId};
use crate::error::{Error, InvalidKind, Limit, Result};
use crate::keyspace::FORMAT_VERSION;

const MAX_INDEXES: usize = 64;
const MAX_NAME_BYTES: usize = 250;
const MAX_VERSIONS: usize = 10;
const MAX_LOG_ENTRIES: usize = 50;
const MAX_FAILURE_BYTES: usize = 5000;

/// What writers and queries do with an index, or with one of its generations.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum IndexState {
    /// Writers maintain it while a build indexes the existing documents. Queries do not read it.
    #[serde(rename = "building")]
    WriteOnly,
    /// Writers maintain it and queries read it. A replacement may be building beside it.
    #[serde(rename = "active")]
    Readable,
    /// It has no entries, and waits for a rebuild because its collator or analyzer has changed.
    #[serde(rename = "disabled")]
    Disabled,
    /// It has no entries, because its last build failed.
    #[serde(rename = "failed")]
    Failed,
}

impl std::fmt::Display for IndexState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One definition that an index has had.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IndexVersion {
    /// The version number, which starts at 1.
    pub id: u32,
    /// The time at which it was defined.
    pub created_at: Timestamp,
    /// The fields and properties.
    pub definition: Definition,
}

/// A change of the current version of an index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct VersionLogEntry {
    /// The time at which it took effect.
    pub at: Timestamp,
    /// The version that became current.
    pub version: u32,
}

/// The record of one completed build or catch-up. It cannot be queried.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IndexSnapshot {
    /// The snapshot number, which starts at 1 for each index.
    pub id: u64,
    /// The time at which it was recorded.
    pub at: Timestamp,
    /// The index contained every document that was committed up to this database version.
    pub commit_version: u64,
    /// The version of the definition.
    pub version: u32,
    /// The number of documents that the build or catch-up processed.
    pub documents: u64,
    /// The number of entries of those documents.
    pub entries: u64,
    /// The number of documents on which the index was trained, if it was.
    pub training_size: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Catalog {
    pub(crate) collection: CollectionRecord,
    pub(crate) indexes: Vec<IndexRecord>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CollectionRecord {
    pub(crate) name: String,
    /// Never reused.
    pub(crate) number: u64,
    /// Incremented by every change to the catalog.
    pub(crate) version: u64,
    /// The collator of new generations.
    pub(crate) collation: Collation,
    /// The last number that was allocated to an index or a generation.
    pub(crate) last_number: u64,
    /// Whether an index is building, disabled, deferred or trainable.
    pub(crate) needs_worker: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct IndexRecord {
    pub(crate) number: u64,
    pub(crate) uuid: Uuid,
    pub(crate) format_version: u64,
    pub(crate) name: IndexName,
    pub(crate) versions: Vec<IndexVersion>,
    pub(crate) log: Vec<VersionLogEntry>,
    /// Readable, or disabled until a rebuild replaces it.
    pub(crate) current: Option<GenerationRecord>,
    /// The generation that a build fills: write-only, or disabled until its model is trained.
    pub(crate) next: Option<GenerationRecord>,
    pub(crate) is_paused: bool,
    pub(crate) max_documents_per_second: Option<NonZeroU32>,
    /// Why the last build did not complete.
    pub(crate) failure: Option<String>,
    /// Incremented whenever the indexes of its namespace, or their target versions, change.
    pub(crate) edit_count: u64,
}

/// One physical copy of an index.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GenerationRecord {
    pub(crate) number: u64,
    pub(crate) version: u32,
    pub(crate) state: IndexState,
    pub(crate) collator: CollatorId,
    /// Identifies the other libraries on which its keys depend, such as a tokenizer. Empty if there are none.
    pub(crate) analyzer: String,
    /// The number of documents on which its model was trained.
    pub(crate) training_size: u64,
}

impl Catalog {
    pub(crate) fn allocate_number(&mut self) -> u64 {
        self.collection.last_number = self.collection.last_number.wrapping_add(1);
        self.collection.last_number
    }

    /// Returns the position in `indexes` of the one index whose name satisfies `matches`.
    fn find_single(&self, name: &IndexName, matches: fn(&IndexName, &IndexName) -> bool) -> Result<Option<usize>> {
        let mut found = self.indexes.iter().enumerate().filter(|(_, index)| matches(name, &index.name));
        match (found.next(), found.next()) {
            (Some((_, a)), Some((_, b))) => {
                let [a, b] = [a, b].map(|index| format!("{}/{}", index.name.design(), index.name.name));
                let reason = format!("index name {:?} is ambiguous: specify {a:?} or {b:?}", name.name);
                Err(Error::invalid(InvalidKind::Argument, reason))
            }
            (only, _) => Ok(only.map(|(position, _)| position)),
        }
    }

    /// Returns the position of the index with this name, preferring an exact match.
    pub(crate) fn find_index(&self, name: &IndexName) -> Result<Option<usize>> {
        match self.find_single(name, IndexName::matches_exactly)? {
            None => self.find_single(name, IndexName::matches_ignoring_case),
            exact => Ok(exact),
        }
    }

    pub(crate) fn require_index(&self, name: &IndexName) -> Result<usize> {
        self.find_index(name)?.ok_or_else(|| Error::NoIndex { name: name.to_string() })
    }

    /// Returns the position of the index that a definition with this name applies to, adding one without versions if
    /// there is none. A name with a namespace is case-sensitive here, as the members of a design document are.
    pub(crate) fn find_or_add_index(&mut self, name: &IndexName, uuid: Uuid) -> Result<usize> {
        let existing = match name.design {
            Some(_) => self.find_single(name, IndexName::matches_exactly)?,
            None => self.find_index(name)?,
        };
        existing.map_or_else(|| self.add_index(name, uuid), Ok)
    }

    fn add_index(&mut self, name: &IndexName, uuid: Uuid) -> Result<usize> {
        if self.indexes.len() >= MAX_INDEXES {
            let subject = format!("collection {:?}", self.collection.name);
            return Err(Error::limit_exceeded(Limit::Indexes, subject, None, MAX_INDEXES));
        }
        for part in [name.design(), &name.name] {
            if part.is_empty() || part.len() > MAX_NAME_BYTES || part.contains(char::is_control) {
                let reason = format!("an index name must have 1 to {MAX_NAME_BYTES} bytes and no control character");
                return Err(Error::invalid(InvalidKind::IndexName, reason));
            }
        }
        let number = self.allocate_number();
        self.indexes.push(IndexRecord {
            number,
            uuid,
            format_version: FORMAT_VERSION,
            name: IndexName { design: Some(name.design().into()), name: name.name.clone() },
            versions: Vec::new(),
            log: Vec::new(),
            current: None,
            next: None,
            is_paused: false,
            max_documents_per_second: None,
            failure: None,
            edit_count: 0,
        });
        Ok(self.indexes.len() - 1)
    }

    /// Returns the index with `uuid`, if it is still building the generation with `generation_number`.
    pub(crate) fn find_building_index(&mut self, uuid: Uuid, generation_number: u64) -> Option<&mut IndexRecord> {
        let is_building =
            |index: &IndexRecord| index.next.as_ref().is_some_and(|next| next.number == generation_number);
        self.indexes.iter_mut().find(|index| index.uuid == uuid && is_building(index))
    }
}

impl IndexRecord {
    pub(crate) fn state(&self) -> IndexState {
        match (self.current.as_ref().map(|current| current.state), &self.next, &self.failure) {
            (Some(IndexState::Readable), ..) => IndexState::Readable,
            (_, Some(_), _) => IndexState::WriteOnly,
            (Some(_), None, None) => IndexState::Disabled,
            _ => IndexState::Failed,
        }
    }

    pub(crate) fn generations(&self) -> impl Iterator<Item = &GenerationRecord> {
        self.current.iter().chain(&self.next)
    }

    pub(crate) fn get_version(&self, id: u32) -> Result<&IndexVersion> {
        let version = self.versions.iter().find(|version| version.id == id);
        version.ok_or_else(|| Error::corruption(format!("index {} has no version {id}", self.name)))
    }

    /// Returns the version of the current generation, or else the newest version.
    pub(crate) fn current_version(&self) -> Result<&IndexVersion> {
        self.get_version(self.current.as_ref().map_or(self.newest_version_id(), |current| current.version))
    }

    /// Returns the version that the index will have when its build completes.
    pub(crate) fn target_version(&self) -> Result<&IndexVersion> {
        self.next.as_ref().map_or_else(|| self.current_version(), |next| self.get_version(next.version))
    }

    fn newest_version_id(&self) -> u32 {
        self.versions.last().map_or(0, |version| version.id)
    }

    /// Appends a version and returns its id. Removes the oldest unused version beyond [`MAX_VERSIONS`].
    pub(crate) fn add_version(&mut self, definition: Definition, now: Timestamp) -> u32 {
        let id = self.newest_version_id().wrapping_add(1);
        self.versions.push(IndexVersion { id, created_at: now, definition });
        if self.versions.len() > MAX_VERSIONS {
            let is_unused = |version: &IndexVersion| self.generations().all(|used| used.version != version.id);
            let oldest_unused = self.versions.iter().position(is_unused).unwrap_or_default();
            self.versions.remove(oldest_unused);
        }
        id
    }

    /// Starts building `next`, replacing any generation that is building.
    pub(crate) fn start_build(&mut self, next: GenerationRecord) {
        self.stop_build();
        self.next = Some(next);
    }

    /// Discards the generation that is building, and any recorded failure.
    pub(crate) fn stop_build(&mut self) {
        (self.next, self.is_paused, self.failure) = (None, false, None);
    }

    /// Discards the generation that is building and records `reason`. The current generation is unaffected.
    pub(crate) fn fail_build(&mut self, reason: &str) {
        self.stop_build();
        self.failure = Some(reason[..reason.floor_char_boundary(MAX_FAILURE_BYTES)].into());
    }

    /// Makes `generation` the current generation, and readable.
    pub(crate) fn make_readable(&mut self, generation: GenerationRecord, now: Timestamp) {
        if self.log.last().is_none_or(|entry| entry.version != generation.version) {
            self.log.push(VersionLogEntry { at: now, version: generation.version });
            self.log.drain(..self.log.len().saturating_sub(MAX_LOG_ENTRIES));
        }
        self.current = Some(GenerationRecord { state: IndexState::Readable, ..generation });
        self.stop_build();
    }
}
