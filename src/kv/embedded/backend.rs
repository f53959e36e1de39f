//! The public handle on an embedded database.

use std::path::Path;
use std::sync::Arc;

use super::engine::Engine;
use super::transaction::EmbeddedTransaction;
use crate::error::Result;
use crate::kv::transaction::{Backend, Priority, Tx};

/// The embedded back end. Transactions are serializable, and are synced to disk before their commit returns.
///
/// One process at a time can open a directory. After a disk error, commits and [`Backend::check_writable`] fail while
/// reads continue; the back end reopens itself once the disk accepts writes again. Dropping the last handle blocks
/// until dropped collections and indexes are erased from the files.
pub struct Embedded(Arc<Engine>);

impl Embedded {
    /// The cache size that [`Database::embedded`](crate::kv::Database::embedded) uses.
    pub const DEFAULT_CACHE_BYTES: u64 = 160 << 20;

    /// Opens or creates a database in `directory`, and caches up to `cache_bytes` of it in memory.
    ///
    /// Restricts `directory` to its owner. Fails with [`Error::Corruption`](crate::Error::Corruption), and modifies no
    /// data, if recovery would lose acknowledged commits.
    pub fn open(directory: impl AsRef<Path>, cache_bytes: u64) -> Result<Self> {
        Ok(Self(Arc::new(Engine::start(directory.as_ref(), cache_bytes)?)))
    }
}

impl std::fmt::Debug for Embedded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Embedded").finish_non_exhaustive()
    }
}

impl Backend for Embedded {
    fn begin(&self, _: Priority) -> Result<Tx> {
        Ok(Arc::new(EmbeddedTransaction::new(self.0.get_latest_snapshot()?, self.0.clone())))
    }

    fn loses_commit_results(&self) -> bool {
        false
    }

    fn check_writable(&self) -> Result<()> {
        Ok(self.0.check_writable()?)
    }
}
