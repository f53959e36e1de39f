//! The response of `POST /{db}/_explain`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::index_listing::{IndexObject, describe_all_docs_index, describe_index};
use super::warning::get_rejection_code;
use crate::json::Json;
use crate::{Explanation, IndexInfo, IndexName, SortField};

/// Returns `explanation` with CouchDB's keys. `query` is the request body, and `indexes` are those of `database`.
pub fn format_explanation(database: &str, query: Json<'_>, explanation: &Explanation, indexes: &[IndexInfo]) -> Value {
    let describe = |name: &IndexName| {
        indexes.iter().find(|index| index.name == *name).map(|index| describe_index(name, &index.definition))
    };
    let list_fields = |is_indexable: bool| -> BTreeSet<_> {
        explanation.fields.iter().filter(|field| field.1 == is_indexable).map(|(name, _)| name).collect()
    };
    let indexable_fields = list_fields(true);
    let unindexable_fields = &list_fields(false) - &indexable_fields;
    let options = list_options(query);
    json!({
        "dbname": database,
        "index": explanation.indexes.first().and_then(describe).unwrap_or_else(describe_all_docs_index),
        "partitioned": false,
        "selector": explanation.selector,
        "limit": options["limit"],
        "skip": options["skip"],
        "fields": options["fields"],
        "index_candidates": list_candidates(explanation, describe),
        "selector_hints": [{"type": "json", "indexable_fields": indexable_fields, "unindexable_fields": unindexable_fields}],
        "mrargs": make_view_arguments(explanation, &options),
        "opts": options,
        "covering": explanation.covering,
        "plan": explanation.plan,
        "suggested_index": explanation.suggestion.as_ref().map(|definition| json!({"index": IndexObject::new(definition)})),
        "analysis": explanation.analysis,
    })
}

/// Returns the options of `query`, with CouchDB's defaults for the absent ones.
fn list_options(query: Json<'_>) -> Value {
    let mut options = json!({
        "use_index": [], "bookmark": "nil", "limit": 25, "skip": 0, "sort": {}, "fields": [], "partition": "", "r": 1,
        "conflicts": false, "stale": false, "update": true, "stable": false, "execution_stats": false,
        "allow_fallback": true,
    });
    for (name, value) in query.members().filter(|(name, value)| !name.is_str("selector") && value.0 != b"null") {
        let name = name.as_str().unwrap_or_default();
        options[&*name] = match (&*name, value.as_str()) {
            ("sort", _) => SortField::parse_list(value)
                .unwrap_or_default()
                .iter()
                .map(|key| (&*key.field, key.direction()))
                .collect(),
            ("use_index", Some(index)) => index.trim_start_matches("_design/").split('/').collect(),
            _ => serde_json::from_slice(value.0).unwrap_or_default(),
        };
    }
    options
}

/// Returns the indexes that the plan does not use. Usable ones rank first, then `_all_docs`, then the others.
fn list_candidates(explanation: &Explanation, describe: impl Fn(&IndexName) -> Option<Value>) -> Vec<Value> {
    let make_candidate = |index: Value, usable: bool, reason: &str, ranking: usize, covering: Option<bool>| {
        let analysis =
            json!({"usable": usable, "reasons": [{"name": reason}], "ranking": ranking, "covering": covering});
        json!({"index": index, "analysis": analysis})
    };
    let all_docs_ranking = explanation.rejected_indexes.iter().filter(|rejected| rejected.usable).count() + 1;
    let (mut candidates, mut usable_count) = (Vec::new(), 0);
    for rejected in &explanation.rejected_indexes {
        usable_count += usize::from(rejected.usable);
        let ranking = if rejected.usable { usable_count } else { all_docs_ranking + 1 };
        let Some(index) = describe(&rejected.index) else { continue };
        candidates.push(make_candidate(
            index,
            rejected.usable,
            get_rejection_code(rejected.rejection),
            ranking,
            Some(rejected.covering),
        ));
    }
    candidates.reverse();
    if !explanation.indexes.is_empty() {
        candidates.push(make_candidate(describe_all_docs_index(), true, "unfavored_type", all_docs_ranking, None));
    }
    candidates
}

/// Returns the plan's outer bounds as the arguments of the view query that CouchDB would run.
fn make_view_arguments(explanation: &Explanation, options: &Value) -> Value {
    let [mut lower, mut upper] =
        [0, 1].map(|side| explanation.bounds.iter().map_while(move |bounds| bounds[side].clone()));
    let (mut start_key, mut end_key) = match explanation.indexes.is_empty() {
        true => (lower.next().unwrap_or_default(), upper.next().unwrap_or("<MAX>".into())),
        false => (lower.collect(), upper.chain(["<MAX>".into()]).collect()),
    };
    if explanation.reverse {
        std::mem::swap(&mut start_key, &mut end_key);
    }
    json!({
        "include_docs": !explanation.covering,
        "view_type": "map",
        "reduce": false,
        "partition": null,
        "start_key": start_key,
        "end_key": end_key,
        "direction": if explanation.reverse { "rev" } else { "fwd" },
        "stable": options["stable"],
        "update": options["update"],
        "conflicts": "undefined",
    })
}
