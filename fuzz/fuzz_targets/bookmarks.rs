//! Arbitrary text as a bookmark, and valid bookmarks with an arbitrary position and a recomputed checksum. No bookmark
//! may make a query return a document that it does not match.

#![no_main]

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use foundationdb_tuple::{pack, unpack};
use mango_layer::{Query, QueryPage};
use mango_layer_fuzz::{COLLECTIONS, RUNTIME, ignore_input_error};

const QUERIES: [&str; 9] = [
    r#"{"selector":{"_id":{"$gt":"d2","$lt":"d7"}}}"#,
    r#"{"selector":{"_id":{"$gt":"d2"}},"sort":[{"_id":"desc"}]}"#,
    r#"{"selector":{"n":{"$gt":3,"$lt":9}},"sort":["n"]}"#,
    r#"{"selector":{"a":{"$in":["a",7,1]}},"sort":[{"a":"desc"}]}"#,
    r#"{"selector":{"$or":[{"n":2},{"a":"a"}]}}"#,
    r#"{"selector":{"n":{"$lt":5}},"sort":["t"]}"#,
    r#"{"selector":{"b":2}}"#,
    r#"{"selector":{"$text":"red OR fox"}}"#,
    r#"{"selector":{"b":0,"v":{"$nearest":{"vector":[1,1]}}}}"#,
];

/// Each query with its first page, which contains all its matches.
static FIRST_PAGES: LazyLock<[(Query, QueryPage); 9]> = LazyLock::new(|| {
    let indexed = &COLLECTIONS.indexed;
    QUERIES
        .map(|body| body.parse().unwrap())
        .map(|query| (Query::clone(&query), RUNTIME.block_on(indexed.find(&query)).unwrap()))
});

/// The collection number XOR the collator's fingerprint.
static CHECKSUM_SEED: LazyLock<u64> = LazyLock::new(|| {
    let indexes = COLLECTIONS.indexed.indexes();
    let collator = RUNTIME.block_on(indexes.list()).unwrap().remove(0).collator.unwrap();
    1 ^ u64::from_str_radix(collator.split(['(', ')']).nth(1).unwrap(), 16).unwrap()
});

/// Returns `bookmark` with its position truncated to `prefix_length` bytes and extended by `suffix`, and with its
/// ranking statistics replaced if `statistics` is given.
fn mutate_bookmark(bookmark: &str, prefix_length: usize, suffix: &[u8], statistics: Option<Vec<u64>>) -> String {
    let bytes = URL_SAFE_NO_PAD.decode(bookmark).unwrap();
    let (format, index_fingerprints, plan_signature, mut position, original_statistics): (
        u32,
        Vec<u32>,
        u64,
        Vec<u8>,
        Vec<u8>,
    ) = unpack(&bytes[..bytes.len() - 8]).unwrap();
    position.truncate(prefix_length);
    position.extend(suffix);
    let mut bytes = pack(&(
        format,
        index_fingerprints,
        plan_signature,
        position,
        statistics.map_or(original_statistics, |numbers| pack(&numbers)),
    ));
    bytes.extend(xxhash_rust::xxh3::xxh3_64_with_seed(&bytes, *CHECKSUM_SEED).to_le_bytes());
    URL_SAFE_NO_PAD.encode(bytes)
}

libfuzzer_sys::fuzz_target!(|input: (u8, u8, Option<Vec<u64>>, &[u8])| {
    let (query_index, prefix_length, statistics, suffix) = input;
    let (query, first_page) = &FIRST_PAGES[usize::from(query_index) % QUERIES.len()];
    let indexed = &COLLECTIONS.indexed;
    ignore_input_error(RUNTIME.block_on(indexed.find(&query.after(String::from_utf8_lossy(suffix)))));
    let resumed_query = query.after(mutate_bookmark(
        first_page.summary.bookmark.as_ref().unwrap(),
        prefix_length.into(),
        suffix,
        statistics,
    ));
    let page = RUNTIME.block_on(indexed.find(&resumed_query)).unwrap();
    assert!(page.documents.iter().all(|document| first_page.documents.contains(document)));
});
