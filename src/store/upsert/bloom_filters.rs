//! Bloom filters of the stored ids, one for each range of ids that the input touches.
//!
//! A filter is valid if it contains every id that was stored when its range was scanned, and every id inserted since.
//! The token, acquired before any scan, proves that no other writer has inserted. This writer adds its own ids before
//! it writes them.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound::{Included, Unbounded};
use std::time::Duration;

use fastbloom::BloomFilter;
use xxhash_rust::xxh3::xxh3_64;

use super::BloomSettings;
use super::group::{GroupOutcome, Presence, Record};
use crate::kv::{Cursor, Isolation, KeyRange, Tx};
use crate::store::Collection;
use crate::store::layout::{InsertToken, acquire_token, is_system_id, release_token};
use crate::{Error, InvalidKind, Result, Scope};

/// Each read that a filter could have avoided adds this to the scan budget, so a small import never scans a large
/// collection. It is several times the bytes that can be scanned in the time of that read.
const BUDGET_BYTES_PER_READ: usize = 16_000;
const INITIAL_BUDGET_BYTES: usize = 1 << 20;
/// The cost of scanning a row, in addition to its bytes.
const ROW_OVERHEAD_BYTES: usize = 100;
const SCAN_PAGE_ROWS: usize = 2000;
const MAX_SCANNED_IDS: usize = 1 << 20;
const MAX_FILTER_BYTES: usize = 64 << 20;
/// A smaller group does not justify acquiring a token.
const MIN_GROUP_LEN: usize = 16;

struct Partition {
    end: Vec<u8>,
    filter: BloomFilter,
    remaining_capacity: usize,
    last_used: Duration,
}

pub(super) struct BloomFilters {
    collection: Collection,
    settings: BloomSettings,
    token: Option<InsertToken>,
    /// By the start of their ranges.
    partitions: BTreeMap<Vec<u8>, Partition>,
    scan_budget_bytes: usize,
    /// The budget from which a token is acquired. It doubles with each invalidation, as a backoff from other writers.
    token_threshold_bytes: usize,
}

impl BloomFilters {
    pub(super) fn new(collection: &Collection, settings: BloomSettings) -> Result<Self> {
        if !(1e-9..=0.5).contains(&settings.false_positive_probability) {
            return Err(Error::invalid(
                InvalidKind::Argument,
                "the false-positive probability must be from 1e-9 to 0.5",
            ));
        }
        Ok(Self {
            collection: collection.clone(),
            settings,
            token: None,
            partitions: BTreeMap::new(),
            scan_budget_bytes: INITIAL_BUDGET_BYTES,
            token_threshold_bytes: INITIAL_BUDGET_BYTES,
        })
    }

    pub(super) fn should_acquire_token(&self, group_len: usize) -> bool {
        self.token.is_none() && self.scan_budget_bytes >= self.token_threshold_bytes && group_len >= MIN_GROUP_LEN
    }

    /// Sets the presence of each record, and returns the token under which it holds. `uncommitted` has the hashes of the
    /// ids that a scan may not see yet.
    pub(super) async fn classify(
        &mut self,
        records: &mut [Record],
        uncommitted: &[&HashSet<u64>],
    ) -> Result<Option<InsertToken>> {
        if self.should_acquire_token(records.len()) {
            let token = self.collection.layer.database().runtime().random_u128().to_le_bytes();
            self.commit(|scope| acquire_token(scope, token)).await?;
            self.token = Some(token);
        }
        if self.token.is_none() {
            return Ok(None);
        }
        let (now, time_to_live) = (self.collection.layer.database().runtime().now(), self.settings.time_to_live);
        self.partitions.retain(|_, partition| {
            partition.remaining_capacity > 0 && now.saturating_sub(partition.last_used) <= time_to_live
        });
        let uncovered: Vec<&str> =
            records.iter().map(|record| record.write.id()).filter(|id| self.find_partition(id).is_none()).collect();
        let should_scan = uncovered.len() * 10 >= records.len() && self.scan_budget_bytes >= INITIAL_BUDGET_BYTES;
        if let Some(first_id) = uncovered.iter().min().filter(|_| should_scan) {
            self.add_partition(first_id.as_bytes(), uncommitted, now).await?;
        }
        for record in records.iter_mut().filter(|record| !is_system_id(record.write.id())) {
            let Some(partition) = self.find_partition(record.write.id()) else { continue };
            let was_present = partition.filter.insert_hash(record.id_hash);
            record.presence = match was_present {
                _ if partition.remaining_capacity == 0 => Presence::Unknown,
                true => Presence::PossiblyStored,
                false => Presence::Absent,
            };
            partition.remaining_capacity = partition.remaining_capacity.saturating_sub(usize::from(!was_present));
            partition.last_used = now;
        }
        Ok(self.token)
    }

    fn find_partition(&mut self, id: &str) -> Option<&mut Partition> {
        let (_, partition) = self.partitions.range_mut::<[u8], _>((Unbounded, Included(id.as_bytes()))).next_back()?;
        Some(partition).filter(|partition| id.as_bytes() < &partition.end[..])
    }

    /// Scans from `first_id` towards the next partition, until the budget is spent.
    async fn add_partition(&mut self, first_id: &[u8], uncommitted: &[&HashSet<u64>], now: Duration) -> Result<()> {
        if self.partitions.values().map(|partition| partition.filter.num_bits() / 8).sum::<usize>() >= MAX_FILTER_BYTES
        {
            return Ok(());
        }
        let previous_end =
            self.partitions.range(..first_id.to_vec()).next_back().map(|(_, partition)| partition.end.clone());
        let end =
            self.partitions.range(first_id.to_vec()..).next().map_or(KeyRange::all().end, |(begin, _)| begin.clone());
        // In a small collection the whole gap is cheap to scan. In a large one, the input may only append.
        let is_small = self.collection.len().await? as usize * 4 * ROW_OVERHEAD_BYTES < self.scan_budget_bytes;
        let begin = if is_small { previous_end.unwrap_or_default() } else { first_id.to_vec() };

        let (mut cursor, mut hashes) = (Cursor::new(KeyRange { begin: begin.clone(), end: end.clone() }), Vec::new());
        while let Some(scan) =
            cursor.next_scan(SCAN_PAGE_ROWS).filter(|_| self.scan_budget_bytes > 0 && hashes.len() < MAX_SCANNED_IDS)
        {
            let page = self.collection.scan(&scan).await?;
            hashes.extend(page.rows.iter().map(|document| xxh3_64(document.id().as_bytes())));
            let cost = page.rows.iter().map(|document| document.json().len() + ROW_OVERHEAD_BYTES).sum();
            self.scan_budget_bytes = self.scan_budget_bytes.saturating_sub(cost);
            cursor.advance(&page);
        }
        let BloomSettings { expected_records, false_positive_probability, .. } = self.settings;
        let capacity = if cursor.is_exhausted() { expected_records.max(hashes.len()).max(1) } else { 3 * hashes.len() };
        let bits_per_id = -false_positive_probability.log2() / std::f64::consts::LN_2;
        let remaining_capacity = capacity.min((MAX_FILTER_BYTES as f64 * 8.0 / bits_per_id) as usize);
        hashes.extend(uncommitted.iter().copied().flatten());
        let mut filter = BloomFilter::with_false_pos(false_positive_probability)
            .seed(&0)
            .expected_items(hashes.len() + remaining_capacity);
        hashes.into_iter().for_each(|hash| _ = filter.insert_hash(hash));
        let end = cursor.remaining().map_or(end, |unscanned| unscanned.begin.clone());
        self.partitions.insert(begin, Partition { end, filter, remaining_capacity, last_used: now });
        Ok(())
    }

    pub(super) fn record_outcome(&mut self, outcome: &GroupOutcome) {
        self.scan_budget_bytes =
            self.scan_budget_bytes.saturating_add(outcome.wasted_read_count as usize * BUDGET_BYTES_PER_READ);
        if outcome.invalid_token.is_some() && outcome.invalid_token == self.token {
            (self.token, self.scan_budget_bytes) = (None, 0);
            self.token_threshold_bytes = self.token_threshold_bytes.saturating_mul(2).max(16 * INITIAL_BUDGET_BYTES);
            self.partitions.clear();
        }
    }

    /// A token that remains stored has no effect, so a failure is ignored.
    pub(super) async fn release_token(self) {
        if let Some(token) = self.token {
            _ = self.commit(|scope| release_token(scope, token)).await;
        }
    }

    async fn commit(&self, write: impl Fn(Scope<'_>) + Sync) -> Result<()> {
        let (Collection { layer, name }, write) = (&self.collection, &write);
        layer
            .database()
            .run(|tx: Tx| async move { layer.bind(&*tx, name).await?.scope(Isolation::Serializable).map(write) })
            .await
    }
}
