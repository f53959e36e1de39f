//! For `explain`: why a plan does not use an index, and which index would improve it.

use serde::Serialize;

use super::candidates::contains_all_matches;
use super::coverage::Coverage;
use super::physical_plan::PhysicalPlan;
use super::warning::Warning;
use crate::catalog::{Definition, IndexName, IndexState, SortField};
use crate::index::{AccessPath, AccessRequest, Generation, Unusable};
use crate::json::Path;
use crate::selector::{Condition, Operator, Predicate};

/// The reason why a plan does not use an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "`describe` explains each variant")]
pub enum IndexRejection {
    Building,
    Incompatible,
    FilterNotImplied,
    NoSearchOperator,
    FirstFieldNotRequired,
    OtherIndexNamed,
    BookmarkUsesOtherPlan,
    MoreFields,
    NameSortsLater,
    HigherCost,
    FewerPredicatesSatisfied,
}

impl IndexRejection {
    /// Whether the index could have answered the query.
    pub fn is_usable(self) -> bool {
        use IndexRejection::{Building, FilterNotImplied, FirstFieldNotRequired, Incompatible, NoSearchOperator};
        !matches!(self, Building | Incompatible | FilterNotImplied | NoSearchOperator | FirstFieldNotRequired)
    }

    /// Returns the reason as a sentence about the index.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Building => "it is still building",
            Self::Incompatible => "its keys are from another collator or analyzer",
            Self::FilterNotImplied => "the selector does not imply its filter",
            Self::NoSearchOperator => "the selector has no operator for it, or another plan reads less",
            Self::FirstFieldNotRequired => "the selector does not require its first field",
            Self::OtherIndexNamed => "use_index names another index",
            Self::BookmarkUsesOtherPlan => "the bookmark requires the plan of the first page",
            Self::MoreFields => "it reads no less, and has more fields",
            Self::NameSortsLater => "it has the same cost, and its name sorts later",
            Self::HigherCost => "it reads more for these values, or is not in the requested order",
            Self::FewerPredicatesSatisfied => "its ranges satisfy fewer of the predicates",
        }
    }
}

/// An index that a plan does not use.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RejectedIndex {
    /// The name of the index.
    pub index: IndexName,
    /// Whether it could have answered the query.
    pub usable: bool,
    /// Whether its entries have every field that the query needs.
    pub covering: bool,
    /// Why it is not used.
    #[serde(rename = "code")]
    pub rejection: IndexRejection,
    /// The same as text.
    pub reason: &'static str,
}

/// Returns the indexes that `plan` does not use, each once.
pub(super) fn list_rejected_indexes(plan: &PhysicalPlan) -> Vec<RejectedIndex> {
    let mut unused: Vec<_> = plan.schema.generations.iter().collect();
    unused.dedup_by_key(|index| index.uuid);
    unused.retain(|index| plan.indexes().all(|used| used.uuid != index.uuid));
    unused.into_iter().map(|index| describe_rejection(plan, index)).collect()
}

fn describe_rejection(plan: &PhysicalPlan, index: &Generation) -> RejectedIndex {
    let indexes = std::slice::from_ref(&index.descriptor);
    let request = AccessRequest { indexes, ..AccessRequest::new(&plan.predicates, plan.schema.collection.collator) };
    let path = index.create_access_path(&request);
    let count_satisfied =
        |path: &AccessPath| path.ranges.iter().map(|range| range.satisfied_predicates.len()).max().unwrap_or(0);
    let follows_use_index = !plan.query.body.use_index.is_empty()
        && !plan.warnings.iter().any(|warning| matches!(warning, Warning::NamedIndexUnusable { .. }));
    let rejection = match &path {
        _ if index.state() != IndexState::Readable && !index.awaits_rebuild() => IndexRejection::Building,
        _ if !plan.schema.can_query(index) => IndexRejection::Incompatible,
        _ if !contains_all_matches(index, &request) => IndexRejection::FilterNotImplied,
        Err(Unusable::SearchOnly) => IndexRejection::NoSearchOperator,
        Err(Unusable::FieldNotRequired) => IndexRejection::FirstFieldNotRequired,
        Ok(_) if follows_use_index => IndexRejection::OtherIndexNamed,
        Ok(_) if plan.query.bookmark.is_some() => IndexRejection::BookmarkUsesOtherPlan,
        Ok(path) if count_satisfied(path) < count_satisfied(&plan.paths[0]) => IndexRejection::FewerPredicatesSatisfied,
        Ok(_) => match plan.indexes().next().map(|used| &used.definition.fields) {
            Some(used) if used.len() < index.definition.fields.len() => IndexRejection::MoreFields,
            Some(used) if *used == index.definition.fields => IndexRejection::NameSortsLater,
            _ => IndexRejection::HigherCost,
        },
    };
    let covers = |path: AccessPath| {
        Coverage::compute(&path, &plan.tree.order, plan.requirements()).is_complete(&path, plan.all_predicates())
    };
    let (usable, reason) = (rejection.is_usable(), rejection.describe());
    RejectedIndex { index: index.name.clone(), usable, covering: path.is_ok_and(covers), rejection, reason }
}

/// Returns the field of an index that `condition` would restrict, and whether it would restrict it to single values.
pub(super) fn find_indexable_field(path: &Path, condition: &Condition) -> Option<(String, bool)> {
    match condition {
        Condition::Compare(Operator::Eq, _) | Condition::In(_) => Some((path.to_string(), true)),
        Condition::Compare(Operator::Ne, _) => None,
        Condition::Compare(..) | Condition::BeginsWith(_) => Some((path.to_string(), false)),
        Condition::Regex(pattern) if !pattern.literal_start().is_empty() => Some((path.to_string(), false)),
        Condition::All(_) => Some((format!("{path}.[]"), true)),
        Condition::ElemMatch(element) => element.list_conjuncts().into_iter().find_map(|conjunct| {
            let Predicate::Field(inner, condition) = conjunct else { return None };
            let (field, is_equality) =
                find_indexable_field(inner, condition).filter(|(field, _)| !field.contains("[]"))?;
            Some((format!("{path}.[]{}{field}", if field.is_empty() { "" } else { "." }), is_equality))
        }),
        _ => None,
    }
}

pub(super) fn list_sort_fields(plan: &PhysicalPlan) -> impl Iterator<Item = SortField> {
    plan.query.body.sort.iter().map(|(path, descending)| SortField { field: path.to_string(), descending: *descending })
}

/// Returns an index on the equality fields, followed by the sort fields or else by one range field.
pub(super) fn suggest_index(plan: &PhysicalPlan) -> Option<Definition> {
    let indexable = plan.predicates.iter().filter_map(|predicate| match &**predicate {
        Predicate::Field(path, condition) if !path.is_id() => find_indexable_field(path, condition),
        _ => None,
    });
    let (equalities, ranges): (Vec<_>, Vec<_>) = indexable.partition(|(_, is_equality)| *is_equality);
    let range = ranges.iter().take(usize::from(plan.query.body.sort.is_empty()));
    let to_ascending = |(field, _): &(String, bool)| SortField::from(field.as_str());
    // An ascending index also serves a sort in which every field descends.
    let is_reverse = list_sort_fields(plan).all(|key| key.descending);
    let sort = list_sort_fields(plan).map(|key| SortField { descending: key.descending && !is_reverse, ..key });
    let mut fields: Vec<SortField> = Vec::new();
    for next in equalities.iter().map(to_ascending).chain(sort).chain(range.map(to_ascending)) {
        let conflicts =
            |key: &SortField| key.field == next.field || (key.field.contains("[]") && next.field.contains("[]"));
        if !fields.iter().any(conflicts) && next.field != "_id" {
            fields.push(next);
        }
    }
    (!fields.is_empty() && plan.searches.is_empty()).then(|| Definition::btree(fields))
}
