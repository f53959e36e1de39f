//! Password hashing, with bounds on its memory and on its queue.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{OnceCell, Semaphore};

use crate::http::error::{HttpError, HttpResult};
use crate::kv::Database;
use crate::{Error, InvalidKind, Result};

/// Each hash uses 19 MiB for some tens of milliseconds.
const MAX_CONCURRENT_HASHES: usize = 2;
/// Further logins get 503, so an admitted login waits for about a second at most.
const MAX_PENDING_LOGINS: usize = 64;
/// Guessing one user's password cannot fill the queue for other users.
const MAX_PENDING_LOGINS_PER_NAME: usize = 4;

pub(super) type Sha256Digest = [u8; 32];

/// Returns a digest that differs for each sequence of `parts`.
pub(super) fn compute_digest(parts: &[&[u8]]) -> Sha256Digest {
    let add_part = |hash: Sha256, part: &&[u8]| hash.chain_update(part.len().to_le_bytes()).chain_update(part);
    parts.iter().fold(Sha256::new(), add_part).finalize().into()
}

/// Returns an Argon2id hash with a random salt. It blocks.
pub(super) fn hash_password(password: &str) -> Result<String> {
    let hash = Argon2::default().hash_password(password.as_bytes());
    hash.map(|hash| hash.to_string()).map_err(|error| Error::invalid(InvalidKind::Argument, error.to_string()))
}

/// Blocks equally long if there is no `stored_hash`, so that timing does not reveal which users exist.
fn verify_password(password: &str, stored_hash: Option<&str>) -> bool {
    match stored_hash.map(PasswordHash::new) {
        Some(hash) => hash.is_ok_and(|hash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok()),
        None => {
            let _ = std::hint::black_box(hash_password(password));
            false
        }
    }
}

/// Verifies passwords on blocking threads, and caches those that were correct.
pub(super) struct PasswordChecker {
    database: Database,
    /// For each user name, the digest of the last stored hash and password that matched.
    verified: RwLock<HashMap<String, Sha256Digest>>,
    pending: Mutex<Vec<PendingLogin>>,
    hash_permits: Arc<Semaphore>,
}

/// One verification, which all concurrent requests with the same credentials share.
struct PendingLogin {
    name: String,
    digest: Sha256Digest,
    /// It has no strong reference once those requests have finished or disconnected.
    result: Weak<OnceCell<bool>>,
}

impl PasswordChecker {
    pub(super) fn new(database: &Database) -> Self {
        Self {
            database: database.clone(),
            verified: RwLock::default(),
            pending: Mutex::default(),
            hash_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_HASHES)),
        }
    }

    /// Whether `password` matches `stored_hash`, which is `None` if no user has this `name`.
    pub(super) async fn check(&self, name: &str, password: &str, stored_hash: Option<&str>) -> HttpResult<bool> {
        let digest = compute_digest(&[stored_hash.unwrap_or_default().as_bytes(), password.as_bytes()]);
        if self.verified.read().get(name).is_some_and(|verified| verified.ct_eq(&digest).into()) {
            return Ok(true);
        }
        let result = self.enqueue(name, digest)?;
        let is_correct = *result.get_or_try_init(|| self.verify(password, stored_hash)).await?;
        if is_correct {
            self.verified.write().insert(name.into(), digest);
        }
        Ok(is_correct)
    }

    fn enqueue(&self, name: &str, digest: Sha256Digest) -> HttpResult<Arc<OnceCell<bool>>> {
        let mut pending = self.pending.lock();
        pending.retain(|login| login.result.strong_count() > 0);
        let with_name = pending.iter().filter(|login| login.name == name);
        if let Some(shared) =
            with_name.clone().find(|login| login.digest == digest).and_then(|login| login.result.upgrade())
        {
            return Ok(shared);
        }
        if pending.len() >= MAX_PENDING_LOGINS || with_name.count() >= MAX_PENDING_LOGINS_PER_NAME {
            return Err(HttpError::unavailable("Too many logins are waiting for password verification; try again."));
        }
        let result = Arc::default();
        pending.push(PendingLogin { name: name.into(), digest, result: Arc::downgrade(&result) });
        Ok(result)
    }

    async fn verify(&self, password: &str, stored_hash: Option<&str>) -> Result<bool> {
        let permit = self.hash_permits.clone().acquire_owned().await;
        let (password, stored_hash) = (password.to_owned(), stored_hash.map(str::to_owned));
        let verify = move || {
            // The thread owns the permit, because it keeps hashing after the client disconnects.
            let _permit = permit;
            verify_password(&password, stored_hash.as_deref())
        };
        self.database.runtime().run_blocking(verify).await
    }
}
