//! Writes one group of an upsert.

use std::collections::HashSet;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::kv::{Isolation, Tx};
use crate::store::layout::{InsertToken, is_token_valid};
use crate::store::write_path::{PreparedWrite, apply_writes, process_in_batches};
use crate::store::{Collection, DocumentWrite, find_revision};
use crate::{Bound, Error, Result, Runtime};

pub(super) struct Record {
    pub(super) write: DocumentWrite,
    pub(super) id_hash: u64,
    pub(super) presence: Presence,
}

/// What the Bloom filters say about an id, while their token is valid.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    /// No filter covers the id.
    Unknown,
    Absent,
    PossiblyStored,
}

impl Record {
    pub(super) fn new(write: DocumentWrite) -> Self {
        Self { id_hash: xxh3_64(write.id().as_bytes()), write, presence: Presence::Unknown }
    }
}

pub(super) enum RecordOutcome {
    /// No document had its id.
    New,
    /// A document had its id, or a later record has.
    Replaced,
    Rejected(Error),
}

#[derive(Default)]
pub(super) struct GroupOutcome {
    /// One for each record.
    pub(super) records: Vec<RecordOutcome>,
    pub(super) skipped_read_count: u64,
    pub(super) false_positive_count: u64,
    /// The number of new ids that were read.
    pub(super) wasted_read_count: u64,
    pub(super) invalid_token: Option<InsertToken>,
}

/// What one transaction did with one record.
struct Attempted {
    outcome: RecordOutcome,
    was_read: bool,
    has_invalid_token: bool,
}

/// Writes the last record of each id. An earlier one is written only if all later ones are rejected.
pub(super) async fn write_group(
    collection: &Collection,
    records: &[Record],
    token: Option<InsertToken>,
) -> Result<GroupOutcome> {
    let mut group = GroupOutcome::default();
    group.records.resize_with(records.len(), || RecordOutcome::Replaced);
    let mut unwritten: Vec<usize> = (0..records.len()).collect();
    while !unwritten.is_empty() {
        let mut ids = HashSet::with_capacity(unwritten.len());
        let mut round: Vec<usize> =
            unwritten.iter().rev().copied().filter(|&position| ids.insert(records[position].write.id())).collect();
        round.reverse();
        let round_records: Vec<&Record> = round.iter().map(|&position| &records[position]).collect();
        let write = |tx, records, max_bytes| write_prefix(collection, tx, records, token, max_bytes);
        let (attempts, failure) = process_in_batches(&collection.layer, &round_records, write).await;
        failure.map_or(Ok(()), Err)?;

        let mut rejected_ids = HashSet::new();
        for (&position, Attempted { outcome, was_read, has_invalid_token }) in round.iter().zip(attempts) {
            let is_wasted_read = was_read && matches!(outcome, RecordOutcome::New);
            group.skipped_read_count += u64::from(!was_read);
            group.wasted_read_count += u64::from(is_wasted_read);
            group.false_positive_count +=
                u64::from(is_wasted_read && records[position].presence == Presence::PossiblyStored);
            group.invalid_token = group.invalid_token.or(token.filter(|_| has_invalid_token));
            rejected_ids.extend(matches!(outcome, RecordOutcome::Rejected(_)).then(|| records[position].write.id()));
            group.records[position] = outcome;
        }
        unwritten.retain(|position| {
            rejected_ids.contains(records[*position].write.id()) && round.binary_search(position).is_err()
        });
    }
    Ok(group)
}

/// Writes a non-empty prefix of `records`, which have distinct ids.
async fn write_prefix(
    collection: &Collection,
    tx: Tx,
    records: &[&Record],
    token: Option<InsertToken>,
    max_bytes: usize,
) -> Result<Vec<Attempted>> {
    let (mut bound, runtime) =
        (collection.layer.bind(&*tx, &collection.name).await?, collection.layer.database().runtime());
    let may_skip_reads = records.iter().any(|record| record.presence == Presence::Absent);
    let skips_reads = may_skip_reads && verify_token(&bound, token).await?;
    let needs_read = |record: &Record| !skips_reads || record.presence != Presence::Absent;
    let ids: Vec<&str> = records.iter().filter(|record| needs_read(record)).map(|record| record.write.id()).collect();
    let mut stored = bound.get_documents(&ids, Isolation::Serializable).await?.into_iter();

    let (mut attempts, mut writes, mut write_positions) = (Vec::new(), Vec::new(), Vec::new());
    for record in records {
        let was_read = needs_read(record);
        let Some(old) = (if was_read { stored.next() } else { Some(None) }) else { break };
        let outcome = if old.is_some() { RecordOutcome::Replaced } else { RecordOutcome::New };
        if let Some(write) = prepare_replacement(&record.write, old, runtime) {
            writes.push(write);
            write_positions.push(attempts.len());
        }
        attempts.push(Attempted { outcome, was_read, has_invalid_token: false });
    }
    // A transaction that neither skips a read nor inserts does not depend on the token, and saves that round trip.
    let needs_token = may_skip_reads || writes.iter().any(PreparedWrite::is_insertion);
    let has_valid_token = if may_skip_reads { skips_reads } else { needs_token && verify_token(&bound, token).await? };

    let outcomes = apply_writes(&mut bound, &writes, max_bytes, has_valid_token, runtime).await?;
    attempts.truncate(write_positions.get(outcomes.len()).copied().unwrap_or(usize::MAX));
    for (position, error) in
        write_positions.into_iter().zip(outcomes).filter_map(|(position, outcome)| Some((position, outcome.err()?)))
    {
        attempts[position].outcome = RecordOutcome::Rejected(error);
    }
    attempts.iter_mut().for_each(|attempt| attempt.has_invalid_token = needs_token && !has_valid_token);
    Ok(attempts)
}

/// Any other writer's insert invalidates the token, so this read replaces a conflict range on each id that is not read.
async fn verify_token(bound: &Bound<'_>, token: Option<InsertToken>) -> Result<bool> {
    match token {
        Some(token) => is_token_valid(bound.scope(Isolation::Serializable)?, token).await,
        None => Ok(false),
    }
}

/// Returns `None` if `write` would not change the stored document `old`.
fn prepare_replacement<'a>(
    write: &'a DocumentWrite,
    old: Option<Bytes>,
    runtime: &dyn Runtime,
) -> Option<PreparedWrite<'a>> {
    let json = match (old.as_deref().and_then(find_revision), write.base_revision()) {
        (Some(stored_revision), _) if write.to_json(&stored_revision).as_deref() == old.as_deref() => return None,
        (None, Some(own_revision)) => write.to_json(own_revision),
        (stored_revision, _) => write.to_json(&write.create_revision(stored_revision.as_deref(), runtime)),
    };
    (old.is_some() || json.is_some()).then(|| PreparedWrite::replacing(write, old, json))
}
