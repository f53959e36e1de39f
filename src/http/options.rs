//! The options of a query string or a request body. Each is honoured or rejected by name, unless it has no effect.

use std::borrow::Cow;

use hyper::Uri;

use super::error::{HttpError, HttpResult};
use crate::json::Json;

/// Options about CouchDB's cluster, which clients also send to endpoints that do not define them.
const CLUSTER_OPTIONS: Options =
    Options { without_effect: &["q", "n", "r", "w"], default_only: &[("partitioned", "false")], ..Options::NONE };

/// The valid options of a query string or a JSON object.
pub(super) struct Options {
    /// Options that the handler reads.
    pub(super) honoured: &'static [&'static str],
    /// Options that cannot change a result here, where there is one current copy and no conflict or attachment.
    pub(super) without_effect: &'static [&'static str],
    /// Options that are implemented only for the given value.
    pub(super) default_only: &'static [(&'static str, &'static str)],
    /// Options that CouchDB has and that are not implemented.
    pub(super) unsupported: &'static [&'static str],
}

impl Options {
    pub(super) const NONE: Self = Self { honoured: &[], without_effect: &[], default_only: &[], unsupported: &[] };

    pub(super) const fn honoured(names: &'static [&'static str]) -> Self {
        Self { honoured: names, ..Self::NONE }
    }

    /// Fails with 501 if the option or its value is not implemented, and with 400 if the option is unknown.
    pub(super) fn validate(&self, name: &str, value: &[u8]) -> HttpResult<()> {
        if [self.honoured, self.without_effect, CLUSTER_OPTIONS.without_effect]
            .iter()
            .any(|names| names.contains(&name))
        {
            return Ok(());
        }
        match self.default_only.iter().chain(CLUSTER_OPTIONS.default_only).find(|(known, _)| *known == name) {
            Some((_, default)) if value.eq_ignore_ascii_case(default.as_bytes()) => Ok(()),
            Some((_, default)) => Err(HttpError::unsupported(&format!("`{name}` with a value other than {default}"))),
            None if self.unsupported.contains(&name) => Err(HttpError::unsupported(&format!("the option `{name}`"))),
            None => {
                let valid = if self.honoured.is_empty() { "none".into() } else { self.honoured.join(", ") };
                Err(HttpError::invalid_option(format!("Unknown option `{name:.100}`; valid options: {valid}.")))
            }
        }
    }

    /// Validates each member of `object`.
    pub(super) fn validate_members(&self, object: Json<'_>) -> HttpResult<()> {
        object.members().try_for_each(|(name, value)| self.validate(&name.as_str().unwrap_or_default(), value.0))
    }
}

/// Returns the decoded names and values in the query string of `uri`. As in CouchDB, `;` also separates them.
pub(super) fn parse_query_string(uri: &Uri) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    uri.query().into_iter().flat_map(|query| query.split(';')).flat_map(|part| form_urlencoded::parse(part.as_bytes()))
}
