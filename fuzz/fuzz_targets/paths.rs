//! Arbitrary text as a field path in a selector, a sort, `fields` and index definitions. Results must not depend on
//! indexes, and every accepted index must be consistent.

#![no_main]

use mango_layer::Definition;
use mango_layer_fuzz::{RUNTIME, assert_indexes_preserve_results, create_populated_collection, ignore_input_error};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|path: &str| {
    for body in
        [json!({"selector": {path: {"$gte": 0}}}), json!({"selector": {}, "sort": [path], "fields": [path, "a.b"]})]
    {
        assert_indexes_preserve_results(body.to_string().as_bytes());
    }
    RUNTIME.block_on(async {
        let collection = create_populated_collection().await;
        for index_type in ["btree", "bitmap", "text"] {
            ignore_input_error(collection.indexes().create(index_type, Definition::new(index_type, [path])).await);
        }
        assert_eq!(collection.indexes().check().await.unwrap().problems, []);
    });
});
