//! User accounts. They are stored in the database, so every server has the same.

use serde::{Deserialize, Serialize};

use super::keys::{SECRET, USERS, pack_key};
use super::password::hash_password;
use super::session::SessionKey;
use crate::kv::{Isolation, KeyRange, Scan, Tx, read_all};
use crate::{Error, InvalidKind, Layer, Result, Store};

const MAX_NAME_BYTES: usize = 250;

/// The users who may log in, other than the administrator.
#[derive(Debug, Clone)]
pub struct Users {
    layer: Layer,
}

/// The stored form of a user.
#[derive(Serialize, Deserialize)]
pub(super) struct UserRecord {
    pub(super) name: String,
    pub(super) roles: Vec<String>,
    /// Argon2id, in the PHC string format.
    pub(super) hash: String,
    /// Signs the user's cookies, so replacing or removing the record invalidates them.
    pub(super) session_key: SessionKey,
}

impl UserRecord {
    fn decode(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(|error| Error::corruption(format!("cannot decode a user: {error}")))
    }
}

pub(super) fn validate_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(|c: char| c == ':' || c.is_control()) {
        let reason = format!("a user name must have 1 to {MAX_NAME_BYTES} bytes, and no colon or control character");
        return Err(Error::invalid(InvalidKind::Argument, reason));
    }
    Ok(())
}

pub(super) fn validate_password(name: &str, password: &str) -> Result<()> {
    if password.is_empty() {
        return Err(Error::invalid(InvalidKind::Argument, format!("the password cannot be empty (user {name:?})")));
    }
    Ok(())
}

impl Users {
    /// Returns the users of all servers on `store`.
    pub fn new(store: &Store) -> Self {
        Self { layer: store.layer().clone() }
    }

    /// Adds a user, or replaces one and ends their sessions.
    pub async fn add(&self, name: &str, password: &str, roles: &[String]) -> Result<()> {
        validate_name(name)?;
        validate_password(name, password)?;
        if let Some(role) = roles.iter().find(|role| role.starts_with('_')) {
            let reason = format!("invalid role {role:?}: role names must not start with \"_\"");
            return Err(Error::invalid(InvalidKind::Argument, reason));
        }
        let password = password.to_owned();
        let hash = self.layer.database().runtime().run_blocking(move || hash_password(&password)).await??;
        let user = UserRecord { name: name.into(), roles: roles.to_vec(), hash, session_key: rand::random() };
        let (key, record) = (&pack_key(&self.layer, (USERS, name)), &serde_json::to_vec(&user)?);
        let write = |tx: Tx| async move {
            tx.set(key, record);
            tx.increment_metadata_version();
            Ok(())
        };
        self.layer.transact(write).await
    }

    /// Removes a user, whose next request then fails on every server. Returns whether the user existed.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        validate_name(name)?;
        let key = &pack_key(&self.layer, (USERS, name));
        let remove = |tx: Tx| async move {
            let existed = tx.get(key, Isolation::Serializable).await?.is_some();
            tx.clear(key);
            tx.increment_metadata_version();
            Ok(existed)
        };
        self.layer.transact(remove).await
    }

    /// Returns the name and roles of each user.
    pub async fn list(&self) -> Result<Vec<(String, Vec<String>)>> {
        let scan = &Scan::new(KeyRange::prefixed(&pack_key(&self.layer, USERS)), usize::MAX);
        let read = |tx: Tx| async move { read_all(&*tx, scan.clone(), Isolation::Snapshot).await };
        let page = self.layer.database().read(read).await?;
        page.rows.iter().map(|(_, record)| UserRecord::decode(record).map(|user| (user.name, user.roles))).collect()
    }

    pub(super) async fn read_record(&self, name: &str) -> Result<Option<UserRecord>> {
        if validate_name(name).is_err() {
            return Ok(None);
        }
        let key = &pack_key(&self.layer, (USERS, name));
        let record = self.layer.database().read(|tx| async move { tx.get(key, Isolation::Snapshot).await }).await?;
        record.as_deref().map(UserRecord::decode).transpose()
    }

    /// Returns random bytes that all servers on the store share. The first call generates them.
    pub(super) async fn get_or_create_secret(&self) -> Result<Vec<u8>> {
        let key = &pack_key(&self.layer, SECRET);
        let get_or_create = |tx: Tx| async move {
            if let Some(secret) = tx.get(key, Isolation::Serializable).await? {
                return Ok(secret.to_vec());
            }
            let secret: [u8; 32] = rand::random();
            tx.set(key, &secret);
            Ok(secret.to_vec())
        };
        self.layer.database().run(get_or_create).await
    }
}
