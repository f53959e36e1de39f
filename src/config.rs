//! The settings of a layer. They bound resources and shape batches; none changes a stored key or an exact answer.

use std::time::Duration;

use crate::memory::MemoryBudget;

/// The settings for [`Layer::open_with`](crate::Layer::open_with) and [`Store::open_with`](crate::Store::open_with).
///
/// ```
/// use mango_layer::{Config, MemoryBudget};
///
/// let mut config = Config::default();
/// config.memory_budget = MemoryBudget::new(512 << 20);
/// config.query_timeout = Some(std::time::Duration::from_secs(30));
/// ```
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Config {
    /// The budget from which queries reserve their sort buffers, postings and fetched documents. Unlimited by default.
    pub memory_budget: MemoryBudget,
    /// The execution time that a query may use for each 1,000 results or 1 MiB of results. Time spent waiting for the
    /// consumer does not count, so a large result is never cut off while it is being delivered. `None` by default.
    pub query_timeout: Option<Duration>,
    /// Batch sizes and thresholds.
    pub knobs: Knobs,
}

/// Batch sizes and thresholds. Tests randomize them to reach rare paths with little data. A size of 0 acts as 1.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Knobs {
    /// The largest collection that is indexed in the transaction that creates an index. The default is 500.
    pub inline_build_max_documents: usize,
    /// The most documents in one transaction of a build, a catch-up or a check. The default is 1,000.
    pub indexer_batch_documents: usize,
    /// The most documents in one transaction of a build while the process serves requests. The default is 32.
    pub throttled_batch_documents: usize,
    /// The most documents in one transaction of a bulk write. The default is 500.
    pub write_batch_documents: usize,
    /// The bytes of documents or mutations after which a batch ends. The default is 2 MiB.
    pub batch_bytes: usize,
    /// The bytes after which a parallel fetch of documents ends. The default is 4 MiB.
    pub fetch_bytes: usize,
    /// The most rows in one batch between query operators. The default is 1,024.
    pub query_batch_rows: usize,
    /// The number of keys that the first round of plan sampling reads from each candidate. The default is 32.
    pub sampling_keys: usize,
    /// The most pending updates of a deferred index that a query merges; beyond it, it scans. The default is 2,000.
    pub max_pending_updates: usize,
    /// How many row numbers a process uses of each bitmap chunk that it reserves. The default is all 2,048.
    pub rows_per_bitmap_chunk: usize,
    /// The number of vectors from which a vector index is trained; at least 16. The default is 2,048.
    pub min_training_vectors: usize,
    /// The most bytes of documents that a write scans to enforce a disabled unique index. The default is 16 MiB.
    pub unique_scan_bytes: usize,
    /// How long no process with another collator or analyzer must have been active before a disabled index is rebuilt.
    /// The default is one minute.
    pub upgrade_quiet_period: Duration,
}

impl Default for Knobs {
    fn default() -> Self {
        Self {
            inline_build_max_documents: 500,
            indexer_batch_documents: 1000,
            throttled_batch_documents: 32,
            write_batch_documents: 500,
            batch_bytes: 2 << 20,
            fetch_bytes: 4 << 20,
            query_batch_rows: 1024,
            sampling_keys: 32,
            max_pending_updates: 2000,
            rows_per_bitmap_chunk: 2048,
            min_training_vectors: 2048,
            unique_scan_bytes: 16 << 20,
            upgrade_quiet_period: Duration::from_secs(60),
        }
    }
}
