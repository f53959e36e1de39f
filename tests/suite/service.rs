//! The example service, and the layer's errors inside FoundationDB's own retry loop.

#[path = "../../examples/service.rs"]
#[expect(dead_code, reason = "its `main` is for `cargo run`")]
mod example;

mod fdb {
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use mango_layer::{Error, StorageError};

    use crate::support::{TestDatabase, connect};

    #[tokio::test]
    async fn example_returns_its_orders() {
        let db = TestDatabase::cluster();
        let subspace = foundationdb::tuple::Subspace::from_bytes(db.prefix.clone());
        assert_eq!(
            super::example::run(connect(db.cluster_file.as_ref().unwrap()), &subspace).await.unwrap(),
            ["o3", "o1"]
        );
    }

    #[tokio::test]
    async fn native_retry_loop_retries_a_retryable_error() {
        let attempt_count = &AtomicU32::new(0);
        let fail_once = |_, _| async move {
            match attempt_count.fetch_add(1, Relaxed) {
                0 => Err(Error::from(StorageError::TooOld).into()),
                attempt => Ok(attempt),
            }
        };
        assert_eq!(connect(&TestDatabase::cluster().cluster_file.unwrap()).run(fail_once).await.unwrap(), 1);
    }
}
