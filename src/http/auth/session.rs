//! Session cookies. They are signed, so any server on the same store can verify them.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cookie::time::{Duration, OffsetDateTime};
use cookie::{Cookie, SameSite};
use hmac::{Hmac, KeyInit, Mac};
use hyper::HeaderMap;
use hyper::header::COOKIE;
use sha2::Sha256;

const COOKIE_NAME: &str = "AuthSession";
/// CouchDB's default.
pub(super) const COOKIE_LIFETIME_SECONDS: u64 = 600;

pub(super) type SessionKey = [u8; 32];

pub(super) fn get_unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// One login. Renewing its cookie keeps the `id`.
#[derive(Clone, Copy)]
pub(in crate::http) struct Session {
    pub(super) id: u64,
    /// In seconds since the Unix epoch.
    expires_at: u64,
}

impl Session {
    pub(super) fn new(id: u64) -> Self {
        Self { id, expires_at: get_unix_seconds() + COOKIE_LIFETIME_SECONDS }
    }

    /// Whether a tenth of the cookie's lifetime has passed.
    pub(super) fn needs_renewal(self) -> bool {
        self.expires_at < get_unix_seconds() + COOKIE_LIFETIME_SECONDS * 9 / 10
    }
}

/// The content of a session cookie, which is not trusted before [`is_valid`](Self::is_valid).
pub(super) struct SessionCookie {
    pub(super) user_name: String,
    pub(super) session: Session,
    signature: Vec<u8>,
}

fn compute_mac(key: &SessionKey, user_name: &str, session: Session) -> Option<Hmac<Sha256>> {
    let message = foundationdb_tuple::pack(&(user_name, session.id, session.expires_at));
    Some(Hmac::<Sha256>::new_from_slice(key).ok()?.chain_update(message))
}

impl SessionCookie {
    pub(super) fn sign(key: &SessionKey, user_name: &str, session: Session) -> Self {
        let signature = compute_mac(key, user_name, session).map(|mac| mac.finalize().into_bytes().to_vec());
        Self { user_name: user_name.into(), session, signature: signature.unwrap_or_default() }
    }

    pub(super) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let headers = headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok());
        let cookie = headers.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == COOKIE_NAME)?;
        let bytes = URL_SAFE_NO_PAD.decode(cookie.value_trimmed()).ok()?;
        let (user_name, id, expires_at, signature) = foundationdb_tuple::unpack(&bytes).ok()?;
        Some(Self { user_name, session: Session { id, expires_at }, signature })
    }

    /// Whether the cookie was signed with `key` and has not expired.
    pub(super) fn is_valid(&self, key: &SessionKey) -> bool {
        let mac = compute_mac(key, &self.user_name, self.session);
        get_unix_seconds() < self.session.expires_at && mac.is_some_and(|mac| mac.verify_slice(&self.signature).is_ok())
    }

    /// Returns the value of a `Set-Cookie` header.
    pub(super) fn to_header(&self, is_tls: bool) -> String {
        let Self { user_name, session, signature } = self;
        let bytes = foundationdb_tuple::pack(&(user_name, session.id, session.expires_at, signature));
        format_cookie(URL_SAFE_NO_PAD.encode(bytes), COOKIE_LIFETIME_SECONDS, is_tls)
    }
}

/// Returns the value of a `Set-Cookie` header that makes the client delete its cookie.
pub(in crate::http) fn make_removal_cookie(is_tls: bool) -> String {
    format_cookie(String::new(), 0, is_tls)
}

fn format_cookie(value: String, lifetime_seconds: u64, is_tls: bool) -> String {
    let lifetime = Duration::seconds(lifetime_seconds.cast_signed());
    let cookie = Cookie::build((COOKIE_NAME, value)).path("/").http_only(true).same_site(SameSite::Lax).secure(is_tls);
    cookie.max_age(lifetime).expires(OffsetDateTime::now_utc() + lifetime).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: SessionKey = [7; 32];

    #[test]
    fn cookie_is_valid_until_it_expires() {
        assert!(SessionCookie::sign(&KEY, "ann", Session::new(1)).is_valid(&KEY));
        assert!(
            !SessionCookie::sign(&KEY, "ann", Session { id: 1, expires_at: get_unix_seconds() - 1 }).is_valid(&KEY)
        );
    }

    #[test]
    fn signature_covers_every_field() {
        let session = Session::new(1);
        let sign = || SessionCookie::sign(&KEY, "ann", session);
        assert!(!SessionCookie { user_name: "bob".into(), ..sign() }.is_valid(&KEY));
        assert!(!SessionCookie { session: Session { id: 2, ..session }, ..sign() }.is_valid(&KEY));
        assert!(!SessionCookie { session: Session { expires_at: u64::MAX, ..session }, ..sign() }.is_valid(&KEY));
    }
}
