//! A position in the order of a plan, as text.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use foundationdb_tuple::{pack, unpack};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::{Error, InvalidKind, Result};
use crate::index::Schema;
use crate::keyspace::push_element;

/// The tuple encoding of the format number, 0.
const FORMAT_PREFIX: &[u8] = &[0x14];

pub(super) struct Bookmark {
    /// The fingerprints of the indexes that the plan read.
    pub(super) index_fingerprints: Vec<u32>,
    /// Distinguishes the plan from others on the same indexes.
    pub(super) plan_signature: u64,
    pub(super) position: Vec<u8>,
    /// The ranking statistics of the first page.
    pub(super) statistics: Vec<u64>,
}

pub(super) fn invalid_bookmark(reason: &str) -> Error {
    Error::invalid(InvalidKind::Bookmark, format!("Invalid bookmark: {reason}"))
}

/// Detects mistakes, not forgery. Forgery gains nothing, because a position can only narrow the query's own ranges.
fn compute_checksum(content: &[u8], schema: &Schema) -> [u8; 8] {
    xxh3_64_with_seed(content, schema.collection.number ^ schema.collection.collator.id.fingerprint).to_le_bytes()
}

/// Returns the prefix of every bookmark of a plan.
pub(super) fn encode_bookmark_header(index_fingerprints: &[u32], plan_signature: u64) -> Vec<u8> {
    [FORMAT_PREFIX, &pack(&(index_fingerprints, plan_signature))].concat()
}

pub(super) fn encode_bookmark(header: &[u8], position: &[u8], statistics: &[u64], schema: &Schema) -> String {
    let mut bytes = Vec::with_capacity(header.len() + position.len() + 32);
    bytes.extend_from_slice(header);
    push_element(&mut bytes, position, false);
    push_element(&mut bytes, &pack(&statistics), false);
    bytes.extend(compute_checksum(&bytes, schema));
    URL_SAFE_NO_PAD.encode(bytes)
}

impl Bookmark {
    pub(super) fn decode(text: &str, schema: &Schema) -> Result<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        if !bytes.starts_with(FORMAT_PREFIX) {
            return Err(Error::invalid(InvalidKind::Bookmark, format!("Invalid bookmark value: {text:.100?}")));
        }
        let verified = bytes.split_last_chunk().filter(|(content, sum)| compute_checksum(content, schema) == **sum);
        let (_, index_fingerprints, plan_signature, position, statistics): (u32, _, _, _, Vec<u8>) = verified
            .and_then(|(content, _)| unpack(content).ok())
            .ok_or_else(|| invalid_bookmark("it is corrupt, or from another collection or collator"))?;
        Ok(Self { index_fingerprints, plan_signature, position, statistics: unpack(&statistics).unwrap_or_default() })
    }
}
