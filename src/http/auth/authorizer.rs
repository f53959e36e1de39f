//! Determining a caller's permission from a database's security object.

use serde::Deserialize;

use super::cache::MetadataVersionCache;
use super::identity::Identity;
use crate::http::error::{HttpError, HttpResult};
use crate::{Result, Store};

/// The id of the system document that holds a collection's security object.
pub(in crate::http) const SECURITY_ID: &str = "_security";

/// Each permission includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(in crate::http) enum Permission {
    Anonymous,
    Member,
    DatabaseAdmin,
    ServerAdmin,
}

impl Permission {
    /// Fails with CouchDB's error for an authenticated caller unless this permission includes `required`.
    pub(in crate::http) fn require(self, required: Self) -> HttpResult<()> {
        match (self, required) {
            _ if self >= required => Ok(()),
            (_, Self::ServerAdmin) => Err(HttpError::unauthorized("You are not a server admin.")),
            (Self::Member, _) => Err(HttpError::forbidden("You are not a db or server admin.")),
            _ => Err(HttpError::forbidden("You are not allowed to access this db.")),
        }
    }
}

/// CouchDB's security object. Unlike in CouchDB, an empty list of members admits no one.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(in crate::http) struct SecurityObject {
    admins: Group,
    members: Group,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Group {
    names: Vec<String>,
    roles: Vec<String>,
}

impl Group {
    fn contains(&self, Identity { user, .. }: &Identity) -> bool {
        self.names.contains(&user.name) || self.roles.iter().any(|role| user.roles.contains(role))
    }
}

pub(in crate::http) struct Authorizer {
    store: Store,
    security_cache: MetadataVersionCache<SecurityObject>,
}

impl Authorizer {
    pub(in crate::http) fn new(store: &Store) -> Self {
        Self { store: store.clone(), security_cache: MetadataVersionCache::new(store.layer().database()) }
    }

    /// Returns the caller's permission, or an error if it does not include `required`. The security object of
    /// `database_name` is consulted only if `required` is a permission on a database.
    pub(in crate::http) async fn authorize(
        &self,
        identity: Option<&Identity>,
        database_name: &str,
        required: Permission,
    ) -> HttpResult<Permission> {
        let permission = match (identity, required) {
            (Some(identity), _) if identity.is_server_admin => Permission::ServerAdmin,
            (_, Permission::Anonymous) | (Some(_), Permission::ServerAdmin) => Permission::Anonymous,
            (Some(identity), _) => Box::pin(self.get_database_permission(identity, database_name)).await?,
            (None, _) => return Err(HttpError::unauthorized("You are not authorized to access this resource.")),
        };
        permission.require(required).map(|()| permission)
    }

    async fn get_database_permission(&self, identity: &Identity, database_name: &str) -> Result<Permission> {
        let read = async { self.store.collection(database_name).get(SECURITY_ID).await };
        Ok(match self.security_cache.get(database_name, read).await? {
            Some(security) if security.admins.contains(identity) => Permission::DatabaseAdmin,
            Some(security) if security.members.contains(identity) => Permission::Member,
            _ => Permission::Anonymous,
        })
    }
}
