//! Arbitrary bytes as the body of `_find`. Results must not depend on indexes.

#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| mango_layer_fuzz::assert_indexes_preserve_results(body));
