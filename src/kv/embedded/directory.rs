//! The data directory: its lock, its permissions, and the files that are not fjall's.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::journal::list_journals;
use crate::error::{Error, Result, StorageError};

const LOCK_FILE: &str = "owner";
/// Exists from the drop of a collection or an index until no file contains its data.
const ERASURE_MARKER: &str = "erasure-pending";
const PROBE_FILE: &str = "write-probe";
const FJALL_LOCK_FILE: &str = "lock";
const FJALL_VERSION_FILE: &str = "version";
const FJALL_KEYSPACES: &str = "keyspaces";

/// Exclusive use of a data directory. It outlives fjall's own lock, so it also covers journal truncation and reopening.
pub(super) struct DirectoryLock {
    path: PathBuf,
    lock_file: File,
}

impl DirectoryLock {
    /// Creates the directory if necessary, and locks it.
    pub(super) fn acquire(path: &Path) -> Result<Self, StorageError> {
        let add_context = |error: io::Error| StorageError::backend(format!("cannot use {}: {error}", path.display()));
        let absolute_path = std::path::absolute(path).map_err(add_context)?;
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path).map_err(add_context)?;
        let lock_file = File::create(path.join(LOCK_FILE)).map_err(add_context)?;
        match lock_file.try_lock() {
            Ok(()) => Ok(Self { path: absolute_path, lock_file }),
            Err(TryLockError::WouldBlock) => Err(StorageError::Locked(path.into())),
            Err(TryLockError::Error(error)) => Err(add_context(error)),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the permissions of group and others, because the database holds password hashes and the session secret.
    ///
    /// A directory that also contains unrelated files keeps its mode, and only the existing data files are restricted.
    pub(super) fn restrict_permissions(&self) {
        let restrict_all = || -> io::Result<bool> {
            let journals = list_journals(&self.path)?;
            let own_names = [
                LOCK_FILE,
                ERASURE_MARKER,
                PROBE_FILE,
                FJALL_LOCK_FILE,
                FJALL_VERSION_FILE,
                FJALL_KEYSPACES,
                "lost+found",
            ];
            let is_own = |path: &PathBuf| journals.contains(path) || own_names.iter().any(|name| path.ends_with(name));
            if list_entries(&self.path)?.iter().all(is_own) {
                return restrict_to_owner(&self.path).map(|()| true);
            }
            journals.iter().chain([&self.path.join(FJALL_KEYSPACES)]).try_for_each(|path| restrict_to_owner(path))?;
            Ok(get_private_permissions(&self.path)?.is_none())
        };
        let directory = self.path.display();
        match restrict_all() {
            Ok(true) => {}
            Ok(false) => {
                tracing::warn!(%directory, "other users can access the data directory, which has unrelated files")
            }
            Err(error) => tracing::warn!(%directory, %error, "cannot restrict the data directory to its owner"),
        }
    }

    /// Removes the files of a database that never stored a commit, because fjall cannot resume an interrupted creation.
    pub(super) fn discard_incomplete_creation(&self, has_journaled_commits: bool) -> Result<()> {
        let add_context = |error| StorageError::backend(format!("cannot use {}: {error}", self.path.display()));
        let (version_file, first_journal) = (self.path.join(FJALL_VERSION_FILE), self.path.join("0.jnl"));
        if has_journaled_commits || self.has_flushed_commits().map_err(add_context)? {
            if version_file.try_exists().map_err(add_context)? {
                return Ok(());
            }
            let path = version_file.display();
            return Err(Error::corruption(format!("the database has data, but {path} is missing; restore a backup")));
        }
        // fjall creates this journal before any file that it could not create again, so it is removed last.
        if list_journals(&self.path).map_err(add_context)? == [first_journal.as_path()] {
            ignore_not_found(fs::remove_file(version_file))
                .and_then(|()| ignore_not_found(fs::remove_dir_all(self.path.join(FJALL_KEYSPACES))))
                .and_then(|()| fs::remove_file(first_journal))
                .map_err(add_context)?;
        }
        Ok(())
    }

    /// Whether a keyspace other than fjall's catalog (number 0) has a table, or a manifest after its initial `v0`.
    fn has_flushed_commits(&self) -> io::Result<bool> {
        let is_later_manifest = |path: &PathBuf| {
            let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix('v')?.parse::<u64>().ok());
            number.is_some_and(|number| number > 0)
        };
        for keyspace in list_entries(&self.path.join(FJALL_KEYSPACES))? {
            if keyspace.is_dir()
                && !keyspace.ends_with("0")
                && (list_entries(&keyspace)?.iter().any(is_later_manifest)
                    || !list_entries(&keyspace.join("tables"))?.is_empty())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fails if the database's files were removed, so that reopening would create an empty database.
    pub(super) fn check_database_exists(&self) -> Result<(), StorageError> {
        let path = self.path.join(FJALL_VERSION_FILE);
        path.metadata().map(drop).map_err(|error| StorageError::backend(format!("{}: {error}", path.display())))
    }

    /// Whether a file of `byte_count` bytes can be written and synced.
    pub(super) fn can_write(&self, byte_count: u64) -> bool {
        let path = self.path.join(PROBE_FILE);
        let result = File::create(&path).and_then(|mut file| {
            file.write_all(&vec![0; byte_count as usize])?;
            file.sync_all()
        });
        fs::remove_file(path).and(result).is_ok()
    }

    pub(super) fn is_erasure_pending(&self) -> bool {
        self.path.join(ERASURE_MARKER).exists()
    }

    /// Records whether the next process must erase dropped data. A failure is only logged: a drop may be what frees space.
    pub(super) fn set_erasure_pending(&self, is_pending: bool) {
        let path = self.path.join(ERASURE_MARKER);
        let result = if is_pending { File::create(&path).map(drop) } else { ignore_not_found(fs::remove_file(&path)) };
        result
            .unwrap_or_else(|error| tracing::warn!(path = %path.display(), %error, "cannot update the erasure marker"));
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing the file would not release the lock while a forked child process shares the descriptor.
        let _ = self.lock_file.unlock();
    }
}

fn ignore_not_found<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

/// Returns the paths in `directory`, or none if it does not exist.
fn list_entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    ignore_not_found(directory.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()))
}

fn restrict_to_owner(path: &Path) -> io::Result<()> {
    get_private_permissions(path)?.map_or(Ok(()), |permissions| fs::set_permissions(path, permissions))
}

/// Returns the permissions of `path` without those of group and others, or `None` if it has none of these.
#[cfg(unix)]
fn get_private_permissions(path: &Path) -> io::Result<Option<fs::Permissions>> {
    use std::os::unix::fs::PermissionsExt;
    let mode = path.metadata()?.permissions().mode();
    Ok((mode & 0o077 != 0).then(|| fs::Permissions::from_mode(mode & !0o077)))
}

#[cfg(not(unix))]
fn get_private_permissions(_: &Path) -> io::Result<Option<fs::Permissions>> {
    Ok(None)
}
