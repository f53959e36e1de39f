//! Revisions, such as `3-5f0c…`: the number of writes to a document, and a token that never repeats.

use std::borrow::Cow;

use crate::Runtime;
use crate::json::Json;

/// Returns the `_rev` of a document that a [`Store`](super::Store) has stored.
///
/// ```
/// assert_eq!(mango_layer::find_revision(br#"{"_id":"a","_rev":"1-x"}"#).as_deref(), Some("1-x"));
/// ```
pub fn find_revision(stored: &[u8]) -> Option<Cow<'_, str>> {
    Json(stored).member("_rev")?.as_str()
}

/// Returns `None` unless `revision` is well formed.
pub(super) fn parse_generation(revision: &str) -> Option<u64> {
    let (generation, token) = revision.split_once('-')?;
    let is_token = (1..=64).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_alphanumeric());
    generation.parse().ok().filter(|_| is_token)
}

/// The token is random rather than a hash of the content. Deleted documents leave no tombstone, so a hash would repeat
/// when a document is created again, and a writer with the old revision would succeed.
pub(super) fn create_revision(previous: Option<&str>, runtime: &dyn Runtime) -> String {
    format!("{}-{:032x}", previous.and_then(parse_generation).unwrap_or(0).saturating_add(1), runtime.random_u128())
}

/// As in CouchDB, the revision of a local document only counts its writes.
pub(super) fn create_local_revision(previous: Option<&str>, is_deletion: bool) -> String {
    let write_count = previous.and_then(|revision| revision.strip_prefix("0-")?.parse::<u64>().ok()).unwrap_or(0);
    format!("0-{}", if is_deletion { 0 } else { write_count.saturating_add(1) })
}
