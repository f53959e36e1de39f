//! FoundationDB's semantics on a local directory.
//!
//! fjall stores the keys (`storage`). A `transaction` reads an immutable `snapshot` and buffers a `write_set`. The
//! commit thread (`engine`, `committer`) checks the queued commits for conflicts, writes them as one `commit_group`
//! with a single sync, and only then publishes the next snapshot, so no reader sees data that a crash could undo.

mod backend;
mod commit_group;
mod commit_request;
mod committer;
mod compaction;
mod directory;
mod engine;
mod journal;
mod read_ahead;
mod read_cache;
mod read_set;
mod size_estimate;
mod snapshot;
mod storage;
mod transaction;
mod transaction_size;
mod write_set;

pub use backend::Embedded;
