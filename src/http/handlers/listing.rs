//! The options that select rows of `_all_docs` and `_all_dbs`.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use super::lookup::check_lookup_count;
use crate::http::context::RequestContext;
use crate::http::error::{HttpError, HttpResult};
use crate::http::options::parse_query_string;
use crate::json::{Json, Kind, normalize, quote};
use crate::kv::{CursorRow, KeyRange};
use crate::{Document, Limit, MAX_ID_BYTES};

/// The spellings of a bound, by precedence. A document id bounds the range only if no key does, as in CouchDB.
const START_NAMES: &[&str] = &["key", "startkey", "start_key", "startkey_docid", "start_key_doc_id"];
const END_NAMES: &[&str] = &["key", "endkey", "end_key", "endkey_docid", "end_key_doc_id"];

pub(super) struct Listing {
    pub(super) range: KeyRange,
    pub(super) descending: bool,
    pub(super) skip: usize,
    pub(super) limit: usize,
    /// The JSON text of each requested key. If present, `range` is unbounded.
    pub(super) keys: Option<Vec<Box<[u8]>>>,
    pub(super) include_docs: bool,
}

/// Returns each query parameter's name, and its value as JSON text that is not yet validated.
pub(super) fn collect_parameters(context: &RequestContext<'_>) -> Vec<(String, Vec<u8>)> {
    let to_json = |(name, value): (Cow<'_, str>, Cow<'_, str>)| {
        let mut json = Vec::new();
        match &*value {
            // In a query string, document ids have no quotes.
            id if name.ends_with("_docid") || name.ends_with("_doc_id") => quote(id, &mut json),
            // Python clients capitalize booleans.
            "True" | "False" => json.extend(value.to_ascii_lowercase().bytes()),
            text => json.extend(text.bytes()),
        }
        (name.into_owned(), json)
    };
    parse_query_string(&context.head.uri).map(to_json).collect()
}

/// The options of one request. A query parameter takes precedence over a member of the body.
struct OptionValues<'a> {
    parameters: &'a [(String, Vec<u8>)],
    members: Vec<(Json<'a>, Json<'a>)>,
}

impl<'a> OptionValues<'a> {
    fn get(&self, name: &str) -> HttpResult<Option<Cow<'a, [u8]>>> {
        match self.parameters.iter().rfind(|(key, _)| key == name) {
            Some((_, text)) => {
                let normalized = normalize(text, &format_args!("the value of `{name}`"));
                normalized.map(Some).map_err(|error| HttpError::invalid_option(error.to_string()))
            }
            None => {
                let member = self.members.iter().find(|(key, _)| key.is_str(name));
                Ok(member.map(|(_, value)| value.0.into()))
            }
        }
    }

    fn parse<T: DeserializeOwned>(&self, name: &str) -> HttpResult<Option<T>> {
        let Some(text) = self.get(name)? else { return Ok(None) };
        let invalid = || HttpError::invalid_option(format!("Invalid value for {name}: {}", Json(&text)));
        let is_scalar = matches!(Json(&text).kind(), Kind::Boolean | Kind::Number);
        is_scalar.then(|| serde_json::from_slice(&text).ok()).flatten().map(Some).ok_or_else(invalid)
    }

    /// Fails if `name` is present together with one of `others`.
    fn check_exclusive(&self, name: &str, others: &[&str]) -> HttpResult<()> {
        for other in others.iter().filter(|other| **other != name) {
            if self.get(name)?.is_some() && self.get(other)?.is_some() {
                return Err(HttpError::invalid_option(format!("`{name}` is incompatible with `{other}`")));
            }
        }
        Ok(())
    }

    /// Returns the bound just before the first of `names` that is present, or just after it if `is_after`.
    fn parse_bound(&self, names: &[&str], is_after: bool) -> HttpResult<Option<Vec<u8>>> {
        let key = names.iter().find_map(|name| self.get(name).transpose()).transpose()?;
        Ok(key.map(|key| make_bound(Json(&key), is_after)))
    }
}

fn make_bound(key: Json<'_>, is_after: bool) -> Vec<u8> {
    let Some(id) = key.as_str() else {
        return if key.kind() > Kind::String { KeyRange::all().end } else { Vec::new() };
    };
    // No id is longer or contains a zero byte, so such a key sorts just after its valid prefix.
    let valid_prefix = id.as_bytes()[..id.len().min(MAX_ID_BYTES)].split(|&byte| byte == 0).next().unwrap_or_default();
    if is_after || valid_prefix.len() < id.len() { Document::bound_after(valid_prefix) } else { valid_prefix.to_vec() }
}

impl Listing {
    /// `parameters` is the result of [`collect_parameters`]. The member names of `body` must have been validated.
    pub(super) fn parse(parameters: &[(String, Vec<u8>)], body: Option<Json<'_>>) -> HttpResult<Self> {
        let options = OptionValues { parameters, members: body.into_iter().flat_map(Json::members).collect() };
        options.check_exclusive("keys", &[START_NAMES, END_NAMES].concat())?;
        options.check_exclusive("key", &["startkey", "start_key", "endkey", "end_key"])?;
        let descending = options.parse("descending")?.unwrap_or(false);
        let inclusive_end = options.parse("inclusive_end")?.unwrap_or(true);
        let start = options.parse_bound(START_NAMES, descending)?;
        let end = options.parse_bound(END_NAMES, inclusive_end != descending)?;
        let (lower, upper) = if descending { (end, start) } else { (start, end) };
        Ok(Self {
            range: KeyRange { begin: lower.unwrap_or_default(), end: upper.unwrap_or_else(|| KeyRange::all().end) },
            descending,
            skip: options.parse("skip")?.unwrap_or(0),
            limit: options.parse("limit")?.unwrap_or(usize::MAX),
            keys: options.get("keys")?.map(|keys| parse_keys(Json(&keys))).transpose()?,
            include_docs: options.parse("include_docs")?.unwrap_or(false),
        })
    }
}

fn parse_keys(keys: Json<'_>) -> HttpResult<Vec<Box<[u8]>>> {
    if keys.kind() != Kind::Array {
        return Err(HttpError::invalid_option(format!("`keys` must be an array, not {keys}")));
    }
    check_lookup_count(keys, Limit::Keys)?;
    Ok(keys.elements().map(|key| key.0.into()).collect())
}
