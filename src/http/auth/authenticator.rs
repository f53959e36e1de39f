//! Identifying the caller by Basic credentials or by a session cookie.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use subtle::ConstantTimeEq;

use super::cache::MetadataVersionCache;
use super::identity::Identity;
use super::password::{PasswordChecker, Sha256Digest, compute_digest};
use super::revocations::{is_session_revoked, revoke_session};
use super::session::SessionCookie;
use super::users::{UserRecord, Users, validate_name, validate_password};
use crate::http::error::{HttpError, HttpResult};
use crate::{Layer, Result, Store};

pub(in crate::http) struct Authenticator {
    layer: Layer,
    users: Users,
    user_cache: MetadataVersionCache<UserRecord>,
    passwords: PasswordChecker,
    /// The administrator, who is not stored, has no password hash and hides a stored user of the same name.
    admin: Arc<UserRecord>,
    /// The digest of the administrator's name and password. Comparing it takes the same time for every input length.
    admin_digest: Sha256Digest,
}

impl Authenticator {
    pub(in crate::http) async fn new(store: &Store, admin_name: &str, admin_password: &str) -> Result<Self> {
        validate_name(admin_name)?;
        validate_password(admin_name, admin_password)?;
        let (users, layer) = (Users::new(store), store.layer().clone());
        let admin_digest = compute_digest(&[admin_name.as_bytes(), admin_password.as_bytes()]);
        let session_key = compute_digest(&[&users.get_or_create_secret().await?, &admin_digest]);
        Ok(Self {
            admin: Arc::new(UserRecord {
                name: admin_name.into(),
                roles: Vec::new(),
                hash: String::new(),
                session_key,
            }),
            admin_digest,
            user_cache: MetadataVersionCache::new(layer.database()),
            passwords: PasswordChecker::new(layer.database()),
            users,
            layer,
        })
    }

    /// Returns `None` if `headers` have neither credentials nor a valid cookie. Wrong credentials are an error.
    pub(in crate::http) async fn authenticate(&self, headers: &HeaderMap) -> HttpResult<Option<Identity>> {
        let Some(header) = headers.get(AUTHORIZATION) else {
            return Ok(Box::pin(self.verify_cookie(headers)).await?);
        };
        let credentials = decode_basic_credentials(header).unwrap_or_default();
        let (name, password) = credentials.split_once(':').unwrap_or_default();
        self.verify_credentials(name, password).await.map(Some)
    }

    pub(in crate::http) async fn verify_credentials(&self, name: &str, password: &str) -> HttpResult<Identity> {
        if compute_digest(&[name.as_bytes(), password.as_bytes()]).ct_eq(&self.admin_digest).into() {
            return Ok(Identity { user: self.admin.clone(), is_server_admin: true, session: None });
        }
        Box::pin(self.verify_stored_user(name, password)).await
    }

    /// Ends the session of the cookie in `headers`, if that is valid.
    pub(in crate::http) async fn end_session(&self, headers: &HeaderMap) -> Result<()> {
        match self.verify_cookie(headers).await?.and_then(|identity| identity.session) {
            Some(session) => revoke_session(&self.layer, session.id).await,
            None => Ok(()),
        }
    }

    async fn verify_stored_user(&self, name: &str, password: &str) -> HttpResult<Identity> {
        let user = self.get_stored_user(name).await?.filter(|_| name != self.admin.name);
        let is_correct = self.passwords.check(name, password, user.as_ref().map(|user| user.hash.as_str())).await?;
        let user =
            user.filter(|_| is_correct).ok_or_else(|| HttpError::unauthorized("Name or password is incorrect."))?;
        Ok(Identity { user, is_server_admin: false, session: None })
    }

    async fn verify_cookie(&self, headers: &HeaderMap) -> Result<Option<Identity>> {
        let Some(cookie) = SessionCookie::from_headers(headers) else { return Ok(None) };
        let is_server_admin = cookie.user_name == self.admin.name;
        let get_user = async {
            if is_server_admin { Ok(Some(self.admin.clone())) } else { self.get_stored_user(&cookie.user_name).await }
        };
        let (user, is_revoked) = futures::try_join!(get_user, is_session_revoked(&self.layer, cookie.session.id))?;
        let user = user.filter(|user| !is_revoked && cookie.is_valid(&user.session_key));
        Ok(user.map(|user| Identity { user, is_server_admin, session: Some(cookie.session) }))
    }

    /// Returns the current record, so a removed user is rejected at once.
    async fn get_stored_user(&self, name: &str) -> Result<Option<Arc<UserRecord>>> {
        self.user_cache.get(name, self.users.read_record(name)).await
    }
}

/// Returns `name:password`.
fn decode_basic_credentials(header: &HeaderValue) -> Option<String> {
    let (_, encoded) =
        header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()
}
