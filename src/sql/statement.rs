//! Statements, and their execution.

use std::num::NonZeroU32;

use serde_json::{Value, json};

use super::show;
use crate::{Collation, Definition, Error, IfExists, Index, IndexName, Indexes, Result};

/// An index statement on one collection.
#[derive(Debug, Clone, PartialEq)]
pub struct Statement {
    collection: String,
    action: Action,
}

/// What a [`Statement`] does.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// `CREATE INDEX`.
    Create(IndexName, Definition, IfExists),
    /// `ALTER INDEX`, or `REINDEX` of one index.
    Alter(IndexName, Alteration),
    /// `DROP INDEX`.
    Drop {
        /// The index to drop.
        name: IndexName,
        /// Whether a missing index is a success.
        if_exists: bool,
    },
    /// Rebuilds all indexes, with a new collator if one is given.
    RebuildAll(Option<Collation>),
    /// `SHOW INDEX`.
    Show {
        /// Restricts the list to indexes of this type.
        kind: Option<String>,
    },
    /// Lists the changes of an index's version.
    History(IndexName),
}

/// A change to an existing index.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Alteration {
    /// Sets properties, as names and values.
    Set(Vec<(String, String)>),
    /// Returns to the definition with this version number.
    RollBack(u32),
    /// Builds the index again.
    Rebuild,
    /// Pauses the build.
    Pause,
    /// Resumes a paused build.
    Resume,
    /// Cancels the build.
    Cancel,
    /// Limits builds to this many documents per second, or removes the limit.
    Rate(Option<NonZeroU32>),
}

/// The result of a statement whose builds may still be running.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Started {
    /// The rows of a `SHOW` statement, or one row with the result for each affected index.
    pub rows: Vec<Value>,
    /// The indexes to [wait](Index::wait) for.
    pub builds: Vec<Index>,
}

fn make_result(name: &IndexName, result: &str, build: Option<Index>) -> Started {
    Started { rows: vec![json!({"index": name.to_string(), "result": result})], builds: build.into_iter().collect() }
}

impl Statement {
    /// Creates a statement without parsing SQL.
    pub fn new(collection: impl Into<String>, action: Action) -> Self {
        Self { collection: collection.into(), action }
    }

    /// Returns what the statement does.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// Returns the collection name after `ON` or `FROM`, as it was written.
    pub fn collection(&self) -> &str {
        &self.collection
    }

    /// Whether the statement changes nothing.
    pub fn is_read_only(&self) -> bool {
        matches!(self.action, Action::Show { .. } | Action::History(_))
    }

    /// Executes the statement on `indexes` and waits for its builds. Dropping the future leaves them to a worker.
    pub async fn run(&self, indexes: &Indexes) -> Result<Vec<Value>> {
        let Started { rows, builds } = self.start(indexes).await?;
        for index in builds {
            index.wait().await?;
        }
        Ok(rows)
    }

    /// Executes the statement on `indexes` without waiting for its builds.
    pub async fn start(&self, indexes: &Indexes) -> Result<Started> {
        Ok(match &self.action {
            Action::Create(name, definition, if_exists) => {
                let created = indexes.define(name, definition.clone(), *if_exists).await?;
                let info = created.index.info().await?;
                let is_awaited = created.changed || info.build.is_some_and(|build| !build.paused);
                make_result(
                    &info.name,
                    if created.changed { "created" } else { "exists" },
                    is_awaited.then_some(created.index),
                )
            }
            Action::Alter(name, alteration) => alter_index(indexes.load(name).await?, alteration).await?,
            Action::Drop { name, if_exists } => match async { indexes.load(name).await?.drop().await }.await {
                Err(Error::NoIndex { .. }) if *if_exists => make_result(name, "absent", None),
                dropped => dropped.map(|()| make_result(name, "dropped", None))?,
            },
            Action::RebuildAll(collation) => {
                let builds = indexes.rebuild_all(*collation).await?;
                Started {
                    rows: builds.iter().flat_map(|index| make_result(index.name(), "rebuilt", None).rows).collect(),
                    builds,
                }
            }
            Action::Show { kind } => {
                Started { rows: show::list_indexes(indexes, kind.as_deref()).await?, builds: Vec::new() }
            }
            Action::History(name) => {
                Started { rows: show::list_history(&indexes.load(name).await?.info().await?), builds: Vec::new() }
            }
        })
    }
}

async fn alter_index(index: Index, alteration: &Alteration) -> Result<Started> {
    let (result, may_build) = match alteration {
        Alteration::Set(properties) => {
            let properties: Vec<_> = properties.iter().map(|(name, value)| (&**name, &**value)).collect();
            index.set_properties(&properties).await.map(|()| ("altered", true))
        }
        Alteration::RollBack(version) => index.roll_back(*version).await.map(|()| ("rolled back", true)),
        Alteration::Rebuild => index.rebuild().await.map(|()| ("rebuilt", true)),
        Alteration::Pause => index.pause().await.map(|()| ("paused", false)),
        Alteration::Resume => index.resume().await.map(|()| ("resumed", true)),
        Alteration::Cancel => index.cancel().await.map(|()| ("cancelled", false)),
        Alteration::Rate(rate) => index.limit_rate(*rate).await.map(|()| ("limited", false)),
    }?;
    Ok(make_result(index.name(), result, may_build.then(|| index.clone())))
}
