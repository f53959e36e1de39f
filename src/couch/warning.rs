//! CouchDB's texts for warnings, and its codes for indexes that a plan does not use.

use crate::{IndexRejection, Warning};

/// Returns the text of `warning` in a `_find` response. It is CouchDB's, where CouchDB has the same warning.
pub fn format_warning(warning: &Warning) -> String {
    match warning {
        Warning::FullScan => "No matching index found, create an index to optimize query time.".into(),
        Warning::HighDocumentsExamined => {
            "The number of documents examined is high in proportion to the number of results returned. \
             Consider adding a more specific index to improve this."
                .into()
        }
        Warning::NamedIndexUnusable { design, name: None } => {
            format!("_design/{design} was not used because it does not contain a valid index for this query.")
        }
        Warning::NamedIndexUnusable { design, name: Some(name) } => {
            format!("_design/{design}, {name} was not used because it is not a valid index for this query.")
        }
        other => other.to_string(),
    }
}

/// Returns the name of the reason in an `_explain` response.
pub(super) fn get_rejection_code(rejection: IndexRejection) -> &'static str {
    match rejection {
        IndexRejection::Building => "building",
        IndexRejection::Incompatible => "collator_mismatch",
        IndexRejection::FilterNotImplied => "is_partial",
        IndexRejection::NoSearchOperator | IndexRejection::FirstFieldNotRequired => "field_mismatch",
        IndexRejection::OtherIndexNamed | IndexRejection::BookmarkUsesOtherPlan => "excluded_by_user",
        IndexRejection::MoreFields => "too_many_fields",
        IndexRejection::NameSortsLater => "alphabetically_comes_after",
        IndexRejection::HigherCost | IndexRejection::FewerPredicatesSatisfied => "less_overlap",
    }
}
