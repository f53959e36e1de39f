//! The server's keys, under [`Layer::space`](crate::Layer::space).
//!
//! ```text
//! (0, name)            a user, in JSON
//! (1)                  the secret from which the administrator's session key is derived
//! (2, session)         a revoked session
//! (3, time, session)   the time after which that revocation can be removed
//! ```

use foundationdb_tuple::{Subspace, TuplePack};

use crate::Layer;

pub(super) const USERS: u32 = 0;
pub(super) const SECRET: u32 = 1;
pub(super) const REVOKED_SESSIONS: u32 = 2;
pub(super) const REVOCATION_EXPIRIES: u32 = 3;

pub(super) fn pack_key(layer: &Layer, tuple: impl TuplePack) -> Vec<u8> {
    Subspace::from_bytes(layer.space()).pack(&tuple)
}
