//! A naive query evaluator over `serde_json::Value`. It shares no code with the crate.
//!
//! It covers the operators and the `$text` syntax that the random tests generate, and panics on anything else. `$text`
//! means the standard analyzer on the field `body`.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use icu_collator::CollatorBorrowed;
use mango_layer::Document;
use serde_json::{Value, json};

use super::text_oracle::Corpus;

/// A collection's documents by id, without `_rev`.
pub type Model = BTreeMap<String, Value>;

const RANK_TOLERANCE: f64 = 1e-9;

/// Parses `document` and removes its revision.
pub fn parse_without_revision(document: &Document) -> Value {
    let mut value: Value = document.parse().unwrap();
    value.as_object_mut().unwrap().shift_remove("_rev");
    value
}

pub fn make_model(documents: &[Document]) -> Model {
    documents.iter().map(|document| (document.id().into(), parse_without_revision(document))).collect()
}

fn get_type(value: &Value) -> (u8, &'static str) {
    match value {
        Value::Null => (0, "null"),
        Value::Bool(_) => (1, "boolean"),
        Value::Number(_) => (2, "number"),
        Value::String(_) => (3, "string"),
        Value::Array(_) => (4, "array"),
        Value::Object(_) => (5, "object"),
    }
}

/// CouchDB's order of values.
fn collate(left: &Value, right: &Value) -> Ordering {
    static COLLATOR: LazyLock<CollatorBorrowed> =
        LazyLock::new(|| CollatorBorrowed::try_new(Default::default(), Default::default()).unwrap());
    let flatten = |object: &serde_json::Map<String, Value>| -> Value {
        object.iter().flat_map(|(name, value)| [name.as_str().into(), value.clone()]).collect()
    };
    match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
        (Value::Number(left), Value::Number(right)) => left.as_f64().partial_cmp(&right.as_f64()).unwrap(),
        (Value::String(left), Value::String(right)) => COLLATOR.compare(left, right),
        (Value::Array(left), Value::Array(right)) => {
            let difference =
                left.iter().zip(right).map(|(left, right)| collate(left, right)).find(|order| order.is_ne());
            difference.unwrap_or(left.len().cmp(&right.len()))
        }
        (Value::Object(left), Value::Object(right)) => collate(&flatten(left), &flatten(right)),
        _ => get_type(left).cmp(&get_type(right)),
    }
}

fn compare_field(path: &str, left: &Value, right: &Value) -> Ordering {
    if path == "_id" { left.as_str().unwrap().cmp(right.as_str().unwrap()) } else { collate(left, right) }
}

enum Lookup<'a> {
    Found(&'a Value),
    /// An object on the path lacks the name.
    Missing,
    /// The path continues below a value that is not an object.
    Invalid,
}

fn look_up<'a>(mut value: &'a Value, path: &str) -> Lookup<'a> {
    for name in path.split('.').filter(|name| !name.is_empty()) {
        match value.as_object().map(|object| object.get(name)) {
            Some(Some(member)) => value = member,
            Some(None) => return Lookup::Missing,
            None => return Lookup::Invalid,
        }
    }
    Lookup::Found(value)
}

fn get_field<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    if let Lookup::Found(field) = look_up(value, path) { Some(field) } else { None }
}

fn parse_vector(value: &Value) -> Option<Vec<f64>> {
    value.as_array()?.iter().map(|number| Some(f64::from(number.as_f64()? as f32))).collect()
}

/// Supports alternatives of literals, each with an optional `^` before it, and `$` or `a?` after it.
fn matches_regex(pattern: &str, text: &str) -> bool {
    pattern.split('|').any(|alternative| {
        let literal = alternative.trim_start_matches('^').trim_end_matches('$').trim_end_matches("a?");
        assert!(!literal.contains(|character| r"\.[](){}*+?".contains(character)), "unsupported pattern {pattern}");
        match (alternative.starts_with('^'), alternative.ends_with('$')) {
            (true, true) => text == literal,
            (true, false) => text.starts_with(literal),
            (false, true) => text.ends_with(literal),
            (false, false) => text.contains(literal),
        }
    })
}

#[derive(Clone, Copy)]
struct Evaluator<'a> {
    corpus: &'a Corpus,
    /// Inside `$elemMatch` and `$allMatch`, CouchDB's `$not` is plain negation, so a missing field satisfies it.
    is_in_element: bool,
}

impl Evaluator<'_> {
    /// Whether the field of `root` at `path` satisfies `selector`, or with `is_negated` its negation. As in CouchDB, a
    /// negation applies to each condition, and a missing field fails both a condition and its negation.
    fn matches(&self, root: &Value, path: &str, selector: &Value, is_negated: bool) -> bool {
        let Some(members) = selector.as_object().filter(|members| !members.is_empty()) else {
            return self.matches_condition(root, path, "$eq", selector, is_negated);
        };
        let mut results = members.iter().map(|(name, argument)| {
            let evaluate_all = |is_negated| -> Vec<bool> {
                argument.as_array().unwrap().iter().map(|part| self.matches(root, path, part, is_negated)).collect()
            };
            match (name.as_str(), is_negated) {
                ("$and", false) | ("$or", true) => !evaluate_all(is_negated).contains(&false),
                ("$or", false) | ("$and", true) => evaluate_all(is_negated).contains(&true),
                ("$nor", false) => !evaluate_all(true).contains(&false),
                ("$nor", true) => evaluate_all(false).contains(&true),
                ("$not", _) if self.is_in_element => !self.matches(root, path, argument, false),
                ("$not", _) => self.matches(root, path, argument, !is_negated),
                ("$text", false) => self.corpus.compute_score(argument.as_str().unwrap(), root).is_some(),
                (operator, _) if operator.starts_with('$') => {
                    self.matches_condition(root, path, operator, argument, is_negated)
                }
                (name, _) => self.matches(root, format!("{path}.{name}").trim_start_matches('.'), argument, is_negated),
            }
        });
        if is_negated { results.any(|result| result) } else { results.all(|result| result) }
    }

    fn matches_condition(&self, root: &Value, path: &str, operator: &str, argument: &Value, is_negated: bool) -> bool {
        let value = match look_up(root, path) {
            Lookup::Found(value) => value,
            Lookup::Missing => return operator == "$exists" && *argument == is_negated,
            Lookup::Invalid => return false,
        };
        let arguments = argument.as_array().map_or(&[][..], Vec::as_slice);
        let elements = value.as_array().map_or(&[][..], Vec::as_slice);
        let compare = || compare_field(path, value, argument);
        let is_listed = || {
            let candidates = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            candidates
                .iter()
                .any(|candidate| arguments.iter().any(|listed| compare_field(path, candidate, listed).is_eq()))
        };
        let matches_element = |element| Self { is_in_element: true, ..*self }.matches(element, "", argument, false);
        let is_satisfied = match operator {
            "$eq" => compare().is_eq(),
            "$ne" => compare().is_ne(),
            "$lt" => compare().is_lt(),
            "$lte" => compare().is_le(),
            "$gt" => compare().is_gt(),
            "$gte" => compare().is_ge(),
            "$in" => is_listed(),
            "$nin" => !is_listed(),
            "$exists" => *argument == true,
            "$type" => *argument == get_type(value).1,
            "$size" => value.is_array() && *argument == elements.len(),
            "$mod" => value.as_i64().is_some_and(|number| arguments[1] == number % arguments[0].as_i64().unwrap()),
            "$beginsWith" => value.as_str().is_some_and(|text| text.starts_with(argument.as_str().unwrap())),
            "$regex" => value.as_str().is_some_and(|text| matches_regex(argument.as_str().unwrap(), text)),
            // Membership is exact, so 1 is not 1.0. A single array also matches an equal array, and there 1 is 1.0.
            "$all" => {
                let is_equal_array = matches!(arguments, [only @ Value::Array(_)] if convert_to_floats(only) == convert_to_floats(value));
                is_equal_array
                    || (!arguments.is_empty() && arguments.iter().all(|required| elements.contains(required)))
            }
            "$elemMatch" => elements.iter().any(matches_element),
            "$allMatch" => !elements.is_empty() && elements.iter().all(matches_element),
            "$nearest" => parse_vector(value).map(|vector| vector.len()) == argument["vector"].as_array().map(Vec::len),
            _ => panic!("unsupported operator {operator}"),
        };
        is_satisfied != is_negated
    }
}

fn convert_to_floats(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(elements) => elements.iter().map(convert_to_floats).collect(),
        Value::Object(members) => members.iter().map(|(name, member)| (name, convert_to_floats(member))).collect(),
        other => other.clone(),
    }
}

/// Returns the argument of the first `operator` in `selector`, with the name of the member that contains it.
fn find_operator<'a>(selector: &'a Value, parent: &'a str, operator: &str) -> Option<(&'a str, &'a Value)> {
    match selector {
        Value::Array(parts) => parts.iter().find_map(|part| find_operator(part, parent, operator)),
        Value::Object(members) => members.iter().find_map(|(name, argument)| {
            if name == operator { Some((parent, argument)) } else { find_operator(argument, name, operator) }
        }),
        _ => None,
    }
}

fn compute_distance(nearest: &Value, vector: &Value) -> f64 {
    let (target, vector) = (parse_vector(&nearest["vector"]).unwrap(), parse_vector(vector).unwrap());
    let dot = |left: &[f64], right: &[f64]| left.iter().zip(right).map(|(left, right)| left * right).sum::<f64>();
    match nearest["metric"].as_str().unwrap_or("l2") {
        "l2" => target.iter().zip(&vector).map(|(left, right)| (left - right).powi(2)).sum::<f64>().sqrt(),
        "dot" => -dot(&target, &vector),
        "cosine" => 1.0 - dot(&target, &vector) / (dot(&target, &target) * dot(&vector, &vector)).sqrt(),
        metric => panic!("unsupported metric {metric}"),
    }
}

fn project(document: &Value, fields: &Value) -> Value {
    let Some(paths) = fields.as_array() else { return document.clone() };
    let mut projected = json!({});
    for path in paths.iter().map(|path| path.as_str().unwrap()) {
        if let Some(value) = get_field(document, path) {
            *path.split('.').fold(&mut projected, |parent, name| &mut parent[name]) = value.clone();
        }
    }
    projected
}

struct Row {
    id: String,
    projected: Value,
    sort_values: Vec<Value>,
    /// The BM25 score or the distance.
    rank: f64,
}

/// All the results of a query, before `skip` and `limit`.
pub struct Answer {
    rows: Vec<Row>,
    /// Each field with whether it is descending.
    sort: Vec<(String, bool)>,
    /// `_score` or `_distance`.
    rank_field: Option<&'static str>,
    is_rank_projected: bool,
}

impl Answer {
    /// Evaluates the `_find` request `body` on `model`.
    pub fn compute(model: &Model, body: &Value) -> Self {
        let parse_sort_field = |field: &Value| match field.as_object().and_then(|field| field.iter().next()) {
            Some((path, direction)) => (path.clone(), direction == "desc"),
            None => (field.as_str().unwrap().to_owned(), false),
        };
        let sort: Vec<_> = body["sort"].as_array().into_iter().flatten().map(parse_sort_field).collect();
        let selector = &body["selector"];
        let (text, nearest) = (find_operator(selector, "", "$text"), find_operator(selector, "", "$nearest"));
        let corpus = &Corpus::new(model.values().filter(|_| text.is_some()));
        let evaluator = Evaluator { corpus, is_in_element: false };
        let make_row = |(id, document): (&String, &Value)| {
            let sort_values = sort.iter().map(|(path, _)| get_field(document, path).cloned()).collect::<Option<_>>()?;
            let rank = match (text, nearest) {
                (Some((_, text)), _) => corpus.compute_score(text.as_str().unwrap(), document).unwrap_or(0.0),
                (_, Some((path, nearest))) => compute_distance(nearest, &document[path]),
                _ => 0.0,
            };
            Some(Row { id: id.clone(), projected: project(document, &body["fields"]), sort_values, rank })
        };
        let is_match =
            |(_, document): &(_, &Value)| *selector == json!({}) || evaluator.matches(document, "", selector, false);
        let mut rows: Vec<_> = model.iter().filter(is_match).filter_map(make_row).collect();
        let rank_field = text.map(|_| "_score").or(nearest.map(|_| "_distance"));
        let is_rank_projected =
            body["fields"].as_array().is_some_and(|fields| fields.iter().any(|field| field.as_str() == rank_field));
        let answer = Self { rows: Vec::new(), sort, rank_field, is_rank_projected };
        rows.sort_by(|left, right| answer.compare_rows(left, right));
        Self { rows, ..answer }
    }

    fn compare_rows(&self, left: &Row, right: &Row) -> Ordering {
        if self.sort.is_empty() {
            let order = if (left.rank - right.rank).abs() < RANK_TOLERANCE {
                Ordering::Equal
            } else {
                left.rank.total_cmp(&right.rank)
            };
            return if self.rank_field == Some("_score") { order.reverse() } else { order };
        }
        let values = self.sort.iter().zip(left.sort_values.iter().zip(&right.sort_values));
        let mut orders = values.map(|((path, is_descending), (left, right))| {
            if *is_descending { compare_field(path, right, left) } else { compare_field(path, left, right) }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn list_ids(&self) -> BTreeSet<&str> {
        self.rows.iter().map(|row| row.id.as_str()).collect()
    }

    /// Asserts that `found` is the whole answer, in order. Ties may be in any order.
    #[track_caller]
    pub fn assert_equals(&self, found: &[Document], context: &str) {
        assert_eq!(found.iter().map(Document::id).collect::<BTreeSet<_>>(), self.list_ids(), "{context}");
        self.assert_window_equals(found, 0, usize::MAX, context);
    }

    /// Asserts that `found` is the answer after `skip` and `limit`.
    #[track_caller]
    pub fn assert_window_equals(&self, found: &[Document], skip: usize, limit: usize, context: &str) {
        let found_ids: Vec<_> = found.iter().map(Document::id).collect();
        assert_eq!(found.len(), self.len().saturating_sub(skip).min(limit), "row count of {found_ids:?}: {context}");
        assert_eq!(
            found_ids.iter().collect::<BTreeSet<_>>().len(),
            found.len(),
            "duplicate in {found_ids:?}: {context}"
        );
        for (document, expected) in found.iter().zip(self.rows.iter().skip(skip)) {
            let id = document.id();
            let Some(row) = self.rows.iter().find(|row| row.id == id) else {
                panic!("{id:?} does not match: {context}")
            };
            assert!(
                self.compare_rows(row, expected).is_eq(),
                "{id:?} is in the position of {:?}: {context}",
                expected.id
            );
            let mut actual = parse_without_revision(document);
            if let Some(field) = self.rank_field.filter(|_| self.is_rank_projected) {
                let rank = actual.as_object_mut().unwrap().shift_remove(field).and_then(|rank| rank.as_f64());
                let is_close = rank.is_some_and(|rank| (rank - row.rank).abs() < RANK_TOLERANCE);
                assert!(is_close, "{field} of {id:?} is {rank:?} instead of {}: {context}", row.rank);
            }
            assert_eq!(actual, row.projected, "{context}");
        }
    }
}
