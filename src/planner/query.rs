//! A parsed query, and the statistics of its execution.

use std::sync::Arc;

use serde::Serialize;

use super::query_shape::encode_shape;
use crate::catalog::{IndexName, SortField};
use crate::error::{Error, InvalidKind, Limit, Result};
use crate::json::{Json, Kind, Path, Projection, normalize_object};
use crate::selector::{Condition, Predicate, parse_selector};

const DEFAULT_LIMIT: u64 = 25;
const MAX_SORT_FIELDS: usize = 16;
const MAX_PROJECTED_FIELDS: usize = 1000;
/// A `PredicateSet` has 64 members, which must also hold the sort fields and the filter of a partial index.
const MAX_SELECTOR_PREDICATES: usize = 40;

/// What a query returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum QueryMode {
    Documents,
    /// The number of matches, regardless of `skip`, `limit` and the bookmark.
    Count,
}

/// What a query has read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The number of index entries and ids, including those that were read to choose a plan.
    pub keys_examined: u64,
    /// The number of documents.
    pub documents_examined: u64,
    /// The number of results, or the count.
    pub returned: u64,
    /// The number of snapshots. It exceeds 1 if the query outlasted a transaction.
    pub snapshots: u32,
}

/// A Mango query: the body of CouchDB's `_find`. Clones are cheap.
///
/// ```
/// use mango_layer::Query;
/// use serde_json::json;
///
/// let largest: Query = r#"{"selector":{"country":"FR"},"sort":[{"population":"desc"}],"limit":5}"#.parse()?;
/// let name = "Oslo";
/// let named = Query::try_from(json!({"selector": {"name": name}}))?;
/// # Ok::<(), mango_layer::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Query {
    pub(crate) body: Arc<QueryBody>,
    pub(crate) skip: u64,
    pub(crate) limit: u64,
    pub(crate) bookmark: Option<String>,
}

/// The parts of a query that are the same for every page.
#[derive(Debug, Default)]
pub(crate) struct QueryBody {
    /// The selector's conjuncts, followed by one that requires each sort field that they do not require.
    pub(crate) predicates: Arc<[Arc<Predicate>]>,
    pub(crate) selector_predicate_count: usize,
    /// Each path with whether it is descending.
    pub(crate) sort: Vec<(Path, bool)>,
    pub(crate) projection: Option<Projection>,
    /// A namespace, optionally followed by a name in it.
    pub(crate) use_index: Vec<String>,
    pub(crate) forbids_fallback: bool,
    /// The key of the plan cache, if the query's plan can be cached.
    pub(crate) shape: Option<Box<[u8]>>,
    requests_stats: bool,
}

impl Query {
    /// Parses the JSON text of a `_find` body.
    pub fn parse(json: impl AsRef<[u8]>) -> Result<Self> {
        let json = normalize_object(json.as_ref(), &"the query")?;
        let missing = || Error::invalid(InvalidKind::MissingKey, "Missing required key: selector");
        let selector = parse_selector(Json(&json).member("selector").ok_or_else(missing)?)?;
        let mut body = QueryBody::default();
        let (mut skip, mut limit, mut bookmark) = (0, DEFAULT_LIMIT, None);
        for (name, value) in Json(&json).members() {
            match &*name.as_str().unwrap_or_default() {
                "selector" => {}
                "limit" => limit = parse_count(name, value)?,
                "skip" => skip = parse_count(name, value)?,
                "sort" => body.sort = parse_sort(value, &selector)?,
                "fields" => body.projection = parse_projection(value)?,
                "use_index" => body.use_index = parse_use_index(value)?,
                "allow_fallback" => body.forbids_fallback = !parse_flag(name, value)?,
                "execution_stats" => body.requests_stats = parse_flag(name, value)?,
                "bookmark" => bookmark = parse_bookmark(value)?,
                other => validate_inert_option(other, name, value)?,
            }
        }
        let mut predicates = split_conjuncts(selector, MAX_SELECTOR_PREDICATES);
        body.selector_predicate_count = predicates.len();
        require_sort_fields(&body.sort, &mut predicates);
        if body.use_index.is_empty() {
            body.shape = encode_shape(&predicates, &body.sort, body.projection.as_ref().map(Projection::paths));
        }
        body.predicates = predicates.into();
        Ok(Self { body: Arc::new(body), skip, limit, bookmark })
    }

    /// Returns the same query for the page after the one that returned `bookmark`.
    #[must_use]
    pub fn after(&self, bookmark: impl Into<String>) -> Self {
        Self { bookmark: Some(bookmark.into()), skip: 0, ..self.clone() }
    }

    /// Returns the same query with another limit; `u64::MAX` for none.
    #[must_use]
    pub fn with_limit(&self, limit: u64) -> Self {
        Self { limit, ..self.clone() }
    }

    /// Returns the maximum number of results.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Whether the body had `"execution_stats": true`.
    pub fn requests_stats(&self) -> bool {
        self.body.requests_stats
    }

    /// Returns the names that `use_index` can refer to. A single string may be a namespace or a name.
    pub(super) fn list_named_indexes<'a>(
        &self,
        names: impl Iterator<Item = &'a IndexName> + Clone,
    ) -> Vec<&'a IndexName> {
        let (namespace, given) = match &self.body.use_index[..] {
            [only] => (Some(only), IndexName::from(only.as_str())),
            [design, name] => (None, IndexName { design: Some(design.clone()), name: name.clone() }),
            _ => return Vec::new(),
        };
        let is_exact =
            |name: &&IndexName| namespace.is_some_and(|own| own == name.design()) || given.matches_exactly(name);
        let exact: Vec<_> = names.clone().filter(is_exact).collect();
        if exact.is_empty() { names.filter(|name| given.matches_ignoring_case(name)).collect() } else { exact }
    }
}

impl std::str::FromStr for Query {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        Self::parse(json)
    }
}

impl TryFrom<serde_json::Value> for Query {
    type Error = Error;

    fn try_from(json: serde_json::Value) -> Result<Self> {
        Self::parse(serde_json::to_vec(&json)?)
    }
}

/// Returns the conjuncts of `predicate`. Those beyond `max_count` remain combined in the last.
pub(super) fn split_conjuncts(predicate: Predicate, max_count: usize) -> Vec<Arc<Predicate>> {
    fn flatten(predicate: Predicate, conjuncts: &mut Vec<Predicate>) {
        match predicate {
            Predicate::Or(operands) if operands.len() > 1 => conjuncts.push(Predicate::Or(operands)),
            Predicate::And(operands) | Predicate::Or(operands) => {
                operands.into_iter().for_each(|operand| flatten(operand, conjuncts));
            }
            // Separately, each value can restrict an index. An array value would have another meaning on its own.
            Predicate::Field(path, Condition::All(values))
                if (2..=4).contains(&values.len()) && values.iter().all(|value| value.json().kind() != Kind::Array) =>
            {
                conjuncts.extend(
                    values.into_iter().map(|value| Predicate::Field(path.clone(), Condition::All(vec![value]))),
                );
            }
            other => conjuncts.push(other),
        }
    }
    let mut conjuncts = Vec::new();
    flatten(predicate, &mut conjuncts);
    if conjuncts.len() > max_count {
        let rest = conjuncts.split_off(max_count - 1);
        conjuncts.push(Predicate::And(rest));
    }
    conjuncts.into_iter().map(Arc::new).collect()
}

fn require_sort_fields(sort: &[(Path, bool)], predicates: &mut Vec<Arc<Predicate>>) {
    for (path, _) in sort {
        let requires_field = |predicate: &Arc<Predicate>| matches!(&**predicate, Predicate::Field(own, condition) if own == path && *condition != Condition::Exists(false));
        if !predicates.iter().any(requires_field) {
            predicates.push(Arc::new(Predicate::Field(path.clone(), Condition::Exists(true))));
        }
    }
}

/// Accepts the options that cannot change a result here, where every read is current and there is one replica.
fn validate_inert_option(option: &str, name: Json<'_>, value: Json<'_>) -> Result<()> {
    match option {
        "conflicts" | "update" | "stable" => parse_flag(name, value).map(drop),
        "r" if parse_count(name, value).is_ok_and(|quorum| quorum > 0) => Ok(()),
        "r" => Err(Error::invalid(InvalidKind::PositiveInteger, format!("{value} is not a positive integer"))),
        "stale" if value.is_str("ok") || value.is_str("false") || value.as_bool() == Some(false) => Ok(()),
        "stale" => Err(Error::invalid(InvalidKind::Stale, format!("Invalid stale: {value}"))),
        "partition" if value.is_str("") => Ok(()),
        "partition" => Err(Error::unsupported("a query on a partition")),
        _ => Err(Error::invalid(InvalidKind::UnknownKey, format!("Invalid key {name} for this request."))),
    }
}

fn parse_count(name: Json<'_>, value: Json<'_>) -> Result<u64> {
    if !value.is_integer() || value.0.starts_with(b"-") {
        return Err(Error::invalid(InvalidKind::NonNegativeInteger, format!("{name} must be 0 or more, not: {value}")));
    }
    Ok(value.as_number().unwrap_or(u64::MAX))
}

fn parse_flag(name: Json<'_>, value: Json<'_>) -> Result<bool> {
    let invalid = || Error::invalid(InvalidKind::Boolean, format!("{name} must be true or false, not: {value}"));
    value.as_bool().ok_or_else(invalid)
}

fn parse_bookmark(value: Json<'_>) -> Result<Option<String>> {
    match value.as_str() {
        None if value.kind() != Kind::Null => {
            Err(Error::invalid(InvalidKind::Bookmark, "Invalid bookmark: it is not a string"))
        }
        text => Ok(text.filter(|text| !matches!(&**text, "" | "nil")).map(Into::into)),
    }
}

fn parse_sort(value: Json<'_>, selector: &Predicate) -> Result<Vec<(Path, bool)>> {
    let fields = SortField::parse_list(value)?;
    if fields.len() > MAX_SORT_FIELDS {
        return Err(Error::limit_exceeded(Limit::Fields, "the sort", fields.len(), MAX_SORT_FIELDS));
    }
    fields.iter().map(|key| Ok((remove_type_suffix(Path::parse(&key.field)?, selector), key.descending))).collect()
}

/// In Mango, `age:number` sorts by `age` in a text index. A field that the selector names is taken literally.
fn remove_type_suffix(path: Path, selector: &Predicate) -> Path {
    let remove_suffix = |Path(segments): &Path| {
        let (last, parents) = segments.split_last()?;
        let name = last.strip_suffix(":number").or(last.strip_suffix(":string")).filter(|name| !name.is_empty())?;
        Some(Path(parents.iter().cloned().chain((name != "[]" || parents.is_empty()).then(|| name.into())).collect()))
    };
    let is_unnamed = || selector.all_leaves(&mut |leaf| !matches!(leaf, Predicate::Field(own, _) if *own == path));
    remove_suffix(&path).filter(|_| is_unnamed()).unwrap_or(path)
}

fn parse_projection(value: Json<'_>) -> Result<Option<Projection>> {
    if value.kind() != Kind::Array && !value.is_str("all_fields") {
        return Err(Error::invalid(
            InvalidKind::Projection,
            format!("Fields must be an array of strings, not: {value}"),
        ));
    }
    if value.elements().nth(MAX_PROJECTED_FIELDS).is_some() {
        return Err(Error::limit_exceeded(Limit::Fields, "`fields`", None, MAX_PROJECTED_FIELDS));
    }
    let parse_path = |field: Json<'_>| match field.as_str() {
        Some(name) => Path::parse(&name),
        None => Err(Error::invalid(InvalidKind::ProjectionField, format!("Invalid JSON for field spec: {field}"))),
    };
    let paths = value.elements().map(parse_path).collect::<Result<Vec<_>>>()?;
    Ok((!paths.is_empty()).then(|| Projection::new(paths)))
}

fn parse_use_index(value: Json<'_>) -> Result<Vec<String>> {
    let strip_prefix = |design: &str| design.strip_prefix("_design/").unwrap_or(design).to_owned();
    let parts: Option<Vec<String>> = match value.kind() {
        Kind::Null | Kind::Array => value.elements().take(3).map(|part| Some(strip_prefix(&part.as_str()?))).collect(),
        _ => value.as_str().map(|name| strip_prefix(&name).split('/').take(3).map(Into::into).collect()),
    };
    let invalid = || Error::invalid(InvalidKind::IndexName, format!("Invalid index name: {value}"));
    parts.filter(|parts| parts.len() <= 2).ok_or_else(invalid)
}
