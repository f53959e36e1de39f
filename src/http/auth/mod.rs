//! Authentication (who the caller is) and authorization (what the caller may do).

mod authenticator;
mod authorizer;
mod cache;
mod identity;
mod keys;
mod password;
mod revocations;
mod session;
mod users;

pub(super) use authenticator::Authenticator;
pub(super) use authorizer::{Authorizer, Permission, SECURITY_ID, SecurityObject};
pub(super) use identity::Identity;
pub(super) use session::make_removal_cookie;
pub use users::Users;
