//! Parallel reads whose total size is not known in advance.

use std::task::Poll;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, poll};

use crate::error::Result;
use crate::kv::StorageFuture;

/// How many reads may advance beyond their first request before any result has shown their size.
const INITIAL_CONCURRENCY: usize = 4;

/// Returns the results of a non-empty prefix of `reads`, which ends once they total `max_bytes`.
///
/// Every read makes its first request at once, so single-request reads take one round trip in total. A read that needs
/// further requests, such as one of a chunked value, advances only while results of the observed size fit `max_bytes`.
pub(crate) async fn read_in_parallel<'a, T: Send + 'a>(
    reads: impl IntoIterator<Item = StorageFuture<'a, T>, IntoIter: Send>,
    max_bytes: usize,
    measure: impl Fn(&T) -> usize + Send,
) -> Result<Vec<T>> {
    let mut reads = reads.into_iter();
    let (mut results, mut byte_count) = (Vec::with_capacity(reads.size_hint().0), 0);
    let mut started = Vec::new();
    for mut read in &mut reads {
        match poll!(&mut read) {
            // Reads that complete at once, as those of the embedded back end do, need no queue.
            Poll::Ready(result) if started.is_empty() => {
                byte_count += measure(results.push_mut(result?));
                if byte_count >= max_bytes {
                    break;
                }
            }
            Poll::Ready(result) => started.push(std::future::ready(result).boxed()),
            Poll::Pending => started.push(read),
        }
    }
    if started.is_empty() {
        return Ok(results);
    }
    let (mut started, mut running) = (started.into_iter(), FuturesOrdered::new());
    while results.is_empty() || byte_count < max_bytes {
        let concurrency = match byte_count.checked_div(results.len()).filter(|&average| average > 0) {
            Some(average_bytes) => (max_bytes - byte_count).div_ceil(average_bytes),
            None => INITIAL_CONCURRENCY.max(results.len()),
        };
        running.extend(started.by_ref().take(concurrency.saturating_sub(running.len())));
        let Some(result) = running.next().await else { break };
        byte_count += measure(results.push_mut(result?));
    }
    Ok(results)
}
