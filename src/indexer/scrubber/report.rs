//! The result of a check.

use std::fmt;

use serde::Serialize;

use crate::index::Generation;

const MAX_LISTED_INCONSISTENCIES: usize = 100;

/// A way in which an index and the documents differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum InconsistencyKind {
    /// A document lacks an entry.
    Missing,
    /// An entry belongs to no current document.
    #[serde(rename = "stray")]
    Dangling,
    /// An entry or a counter has the wrong value.
    Stale,
    /// Two documents share a value of a unique index. Change one of them.
    Duplicate,
    /// The index cannot store the document. Change or delete the document.
    Unindexable,
    /// The stored document is not a JSON object without repeated names. Replace or delete it.
    Invalid,
}

/// One difference between an index and the documents.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Inconsistency {
    /// The name of the index; `None` for an invalid document.
    pub index: Option<String>,
    /// The id of the document, if it can be determined.
    pub id: Option<String>,
    /// What is wrong.
    #[serde(rename = "fault")]
    pub kind: InconsistencyKind,
}

impl fmt::Display for Inconsistency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(index) = &self.index else {
            return write!(f, "document {:?} is not a valid JSON object", self.id.as_deref().unwrap_or_default());
        };
        write!(f, "index {index}: ")?;
        self.kind.serialize(&mut *f)?;
        self.id.iter().try_for_each(|id| write!(f, " for document {id:?}"))
    }
}

/// The result of [`Indexes::check`](crate::Indexes::check) or [`Indexes::repair`](crate::Indexes::repair).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// The number of documents that were compared.
    pub documents: u64,
    /// The number of entries that were compared.
    pub entries: u64,
    /// The number of inconsistencies.
    pub differences: u64,
    /// The number of those that were repaired.
    pub repaired: u64,
    /// The first hundred inconsistencies.
    pub problems: Vec<Inconsistency>,
    /// What could not be compared, and why.
    pub unchecked: Vec<String>,
}

impl CheckReport {
    /// Whether no inconsistency remains.
    pub fn is_clean(&self) -> bool {
        self.differences == self.repaired
    }

    pub(super) fn add_inconsistency(
        &mut self,
        generation: Option<&Generation>,
        id: Option<&str>,
        kind: InconsistencyKind,
        is_repaired: bool,
    ) {
        self.differences += 1;
        self.repaired += u64::from(is_repaired);
        if self.problems.len() < MAX_LISTED_INCONSISTENCIES {
            self.problems.push(Inconsistency {
                index: generation.map(|index| index.name.to_string()),
                id: id.map(Into::into),
                kind,
            });
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.documents += other.documents;
        self.entries += other.entries;
        self.differences += other.differences;
        self.repaired += other.repaired;
        self.problems.extend(other.problems.into_iter().take(MAX_LISTED_INCONSISTENCIES - self.problems.len()));
        self.unchecked.extend(other.unchecked);
    }
}
