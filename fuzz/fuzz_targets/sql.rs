//! Arbitrary text as index statements. Every index must be consistent after they run.

#![no_main]

use mango_layer::Error;
use mango_layer_fuzz::{RUNTIME, create_populated_collection, ignore_input_error};

libfuzzer_sys::fuzz_target!(|sql: &str| {
    let Some(statements) = ignore_input_error(mango_layer::sql::parse(sql)) else { return };
    RUNTIME.block_on(async {
        let collection = create_populated_collection().await;
        for statement in statements {
            let result = statement.start(&collection.indexes()).await;
            assert!(!matches!(result, Err(Error::Storage(_) | Error::Corruption { .. })), "{result:?}");
        }
        collection.indexes().run_maintenance_until_idle().await.unwrap();
        assert_eq!(collection.indexes().check().await.unwrap().problems, []);
    });
});
