//! The heartbeats of a disabled index, which show whether processes with different libraries are still active.
//!
//! The key has a fingerprint of the process's collator and analyzer. The value is the Unix time in milliseconds.

use std::time::Duration;

use super::context::Context;
use super::generation::Generation;
use crate::error::Result;
use crate::kv::{Scan, decode_counter, read_all};

#[derive(Default)]
pub(crate) struct HeartbeatAges {
    pub(crate) own: Option<Duration>,
    pub(crate) youngest_other: Option<Duration>,
}

fn encode_own_key(cx: Context<'_>, generation: &Generation) -> Vec<u8> {
    let collator = if generation.uses_collator() { generation.collator.id.to_string() } else { String::new() };
    let libraries = collator + &generation.maintainer.analyzer_fingerprint();
    cx.collection.keys.heartbeat(generation.index_number, xxhash_rust::xxh3::xxh3_64(libraries.as_bytes()))
}

/// A blind write, so it causes no conflict.
pub(crate) fn write_heartbeat(cx: Context<'_>, generation: &Generation) {
    let now = cx.environment.runtime().unix_time().as_millis() as i64;
    cx.tx.set(&encode_own_key(cx, generation), &now.to_le_bytes());
}

pub(crate) async fn read_heartbeat_ages(cx: Context<'_>, generation: &Generation) -> Result<HeartbeatAges> {
    let scan = Scan::new(cx.collection.keys.heartbeats(generation.index_number), usize::MAX);
    let (own_key, mut ages) = (encode_own_key(cx, generation), HeartbeatAges::default());
    for (key, value) in read_all(cx.tx, scan, cx.isolation).await?.rows {
        let written_at = Duration::from_millis(decode_counter(Some(&value))?.try_into().unwrap_or(0));
        let age = cx.environment.runtime().unix_time().saturating_sub(written_at);
        let slot = if key == own_key { &mut ages.own } else { &mut ages.youngest_other };
        *slot = Some(slot.map_or(age, |youngest| youngest.min(age)));
    }
    Ok(ages)
}
