//! An authenticated caller.

use std::sync::Arc;

use super::session::{Session, SessionCookie};
use super::users::UserRecord;

pub(in crate::http) struct Identity {
    pub(super) user: Arc<UserRecord>,
    pub(super) is_server_admin: bool,
    /// `None` if the caller sent a password instead of a cookie.
    pub(super) session: Option<Session>,
}

impl Identity {
    pub(in crate::http) fn name(&self) -> &str {
        &self.user.name
    }

    /// Returns the user's roles, with `_admin` for the server's administrator.
    pub(in crate::http) fn list_roles(&self) -> Vec<&str> {
        self.user.roles.iter().map(String::as_str).chain(self.is_server_admin.then_some("_admin")).collect()
    }

    pub(in crate::http) fn has_session(&self) -> bool {
        self.session.is_some()
    }

    /// Returns the `Set-Cookie` value for a new session.
    pub(in crate::http) fn start_session(&self, is_tls: bool) -> String {
        self.make_cookie(rand::random(), is_tls)
    }

    /// Returns a `Set-Cookie` value that extends the caller's session, if that is due.
    pub(in crate::http) fn renew_cookie(&self, is_tls: bool) -> Option<String> {
        self.session.filter(|session| session.needs_renewal()).map(|session| self.make_cookie(session.id, is_tls))
    }

    fn make_cookie(&self, session_id: u64, is_tls: bool) -> String {
        SessionCookie::sign(&self.user.session_key, self.name(), Session::new(session_id)).to_header(is_tls)
    }
}
