//! The sessions that have logged out, stored until their last cookie has expired.
//!
//! Each request with a cookie reads its session's key. A cache would need every logout to increment the metadata
//! version, which would let any user invalidate every cache on the cluster.

use foundationdb_tuple::Subspace;

use super::keys::{REVOCATION_EXPIRIES, REVOKED_SESSIONS, pack_key};
use super::session::{COOKIE_LIFETIME_SECONDS, get_unix_seconds};
use crate::kv::{Isolation, KeyRange, Scan, Tx};
use crate::{Error, Layer, Result};

/// The margin covers concurrent renewals and clock skew between servers.
const RETENTION_SECONDS: u64 = COOKIE_LIFETIME_SECONDS + 3600;
const MAX_REMOVALS_PER_LOGOUT: usize = 100;

pub(super) async fn is_session_revoked(layer: &Layer, session_id: u64) -> Result<bool> {
    let key = &pack_key(layer, (REVOKED_SESSIONS, session_id));
    Ok(layer.database().read(|tx| async move { tx.get(key, Isolation::Snapshot).await }).await?.is_some())
}

/// Revokes a session on every server, and removes revocations that have expired.
pub(super) async fn revoke_session(layer: &Layer, session_id: u64) -> Result<()> {
    let (now, expiries) = (get_unix_seconds(), &Subspace::from_bytes(pack_key(layer, REVOCATION_EXPIRIES)));
    let revoke = |tx: Tx| async move {
        let expired = KeyRange { begin: expiries.bytes().to_vec(), end: expiries.pack(&now) };
        for (key, _) in tx.scan(Scan::new(expired, MAX_REMOVALS_PER_LOGOUT), Isolation::Snapshot).await?.rows {
            let corruption = |error| Error::corruption(format!("cannot decode the key of a revoked session: {error}"));
            let (_, expired_id): (u64, u64) = expiries.unpack(&key).map_err(corruption)?;
            tx.clear(&pack_key(layer, (REVOKED_SESSIONS, expired_id)));
            tx.clear(&key);
        }
        tx.set(&pack_key(layer, (REVOKED_SESSIONS, session_id)), b"");
        tx.set(&expiries.pack(&(now + RETENTION_SECONDS, session_id)), b"");
        Ok(())
    };
    layer.database().run(revoke).await
}
