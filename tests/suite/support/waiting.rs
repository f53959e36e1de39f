//! Waiting for background work, with timeouts that only a hang reaches.

use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(120);

pub async fn expect_termination<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("the operation does not terminate")
}

pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    assert!(tokio::time::timeout(TIMEOUT, poll).await.is_ok(), "timed out waiting until {description}");
}
