//! An in-memory back end whose contents are cheap to copy.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use futures::FutureExt;
use futures::future::{ok, pending};
use mango_layer::Result;
use mango_layer::kv::{
    Attempt, Backend, Bytes, Isolation, KeyRange, MetadataVersion, MutationType, Page, Priority, Scan, StorageFuture,
    Transaction, Tx,
};

pub type Rows = BTreeMap<Vec<u8>, Bytes>;

/// A back end without isolation: writes apply immediately, so it supports one caller at a time. Clones share their rows.
#[derive(Clone, Default)]
pub struct MemoryBackend {
    rows: Arc<Mutex<Rows>>,
    metadata_version: Arc<AtomicU64>,
    /// Whether this transaction has incremented `metadata_version`. Each transaction has its own flag.
    is_metadata_modified: Arc<AtomicBool>,
}

impl MemoryBackend {
    /// Locks the stored key-value pairs for direct access.
    pub fn rows(&self) -> MutexGuard<'_, Rows> {
        self.rows.lock().unwrap()
    }
}

impl Backend for MemoryBackend {
    fn begin(&self, _: Priority) -> Result<Tx> {
        Ok(Arc::new(Self { is_metadata_modified: Arc::default(), ..self.clone() }))
    }
}

impl Attempt for MemoryBackend {
    fn watch(&self, _: &[u8]) -> StorageFuture<'static, ()> {
        pending().boxed()
    }

    fn commit(self: Arc<Self>) -> StorageFuture<'static, ()> {
        ok(()).boxed()
    }
}

impl Transaction for MemoryBackend {
    fn get(&self, key: &[u8], _: Isolation) -> StorageFuture<'_, Option<Bytes>> {
        ok(self.rows().get(key).cloned()).boxed()
    }

    fn scan(&self, Scan { range, limit, reverse }: Scan, _: Isolation) -> StorageFuture<'_, Page> {
        let stored_rows = self.rows();
        let rows_in_range = stored_rows.range(range.begin.clone()..range.end.max(range.begin));
        let rows_in_range = rows_in_range.map(|(key, value)| (key.clone().into(), value.clone()));
        let rows: Vec<_> =
            if reverse { rows_in_range.rev().take(limit).collect() } else { rows_in_range.take(limit).collect() };
        ok(Page { more: rows.len() == limit, rows }).boxed()
    }

    fn estimate_bytes(&self, _: &KeyRange) -> StorageFuture<'_, u64> {
        ok(0).boxed()
    }

    fn read_version(&self) -> StorageFuture<'_, u64> {
        ok(0).boxed()
    }

    fn metadata_version(&self) -> StorageFuture<'_, Option<MetadataVersion>> {
        let version = MetadataVersion(self.metadata_version.load(Relaxed).into());
        ok((!self.is_metadata_modified.load(Relaxed)).then_some(version)).boxed()
    }

    fn set(&self, key: &[u8], value: &[u8]) {
        self.rows().insert(key.into(), Bytes::copy_from_slice(value));
    }

    fn clear(&self, key: &[u8]) {
        self.rows().remove(key);
    }

    fn clear_range(&self, range: &KeyRange) {
        self.rows().retain(|key, _| !range.contains(key));
    }

    fn atomic(&self, key: &[u8], mutation_type: MutationType, operand: &[u8]) {
        let Some(stored) = self.rows().get(key).cloned() else {
            return if mutation_type != MutationType::CompareAndClear {
                self.set(key, operand)
            };
        };
        let byte_pairs = operand.iter().zip(stored.iter().chain(std::iter::repeat(&0)));
        let mut sum = 0;
        let value: Vec<u8> = match mutation_type {
            MutationType::CompareAndClear => {
                return if stored == operand {
                    self.clear(key)
                };
            }
            MutationType::BitOr => byte_pairs.map(|(a, b)| a | b).collect(),
            MutationType::BitAnd => byte_pairs.map(|(a, b)| a & b).collect(),
            MutationType::Add => {
                let add_with_carry = |(a, b): (&u8, &u8)| {
                    sum = (sum >> 8) + u16::from(*a) + u16::from(*b);
                    sum as u8
                };
                byte_pairs.map(add_with_carry).collect()
            }
        };
        self.set(key, &value);
    }

    fn add_read_conflict(&self, _: &KeyRange) -> Result<()> {
        Ok(())
    }

    fn increment_metadata_version(&self) {
        self.metadata_version.fetch_add(1, Relaxed);
        self.is_metadata_modified.store(true, Relaxed);
    }
}
