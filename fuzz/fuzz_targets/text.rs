//! Arbitrary text as the argument of `$text`. Results must not depend on indexes.

#![no_main]

libfuzzer_sys::fuzz_target!(|text_query: &str| {
    let body = serde_json::json!({"selector": {"$text": text_query}});
    mango_layer_fuzz::assert_indexes_preserve_results(body.to_string().as_bytes());
});
