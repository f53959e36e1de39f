//! CouchDB's names for invalid input.

use crate::InvalidKind;

/// Returns the value of `error` in CouchDB's reply to input of this `kind`.
pub fn error_name(kind: InvalidKind) -> &'static str {
    match kind {
        InvalidKind::Argument | InvalidKind::Json => "bad_request",
        InvalidKind::CollectionName => "illegal_database_name",
        InvalidKind::DocumentId => "illegal_docid",
        InvalidKind::DocumentMember => "doc_validation",
        InvalidKind::FieldPath => "invalid_field_name",
        InvalidKind::MissingKey => "missing_required_key",
        InvalidKind::UnknownKey => "invalid_key",
        InvalidKind::Boolean => "invalid_boolean",
        InvalidKind::String => "invalid_string",
        InvalidKind::EmptyString => "invalid_empty_string",
        InvalidKind::NonNegativeInteger => "invalid_non_neg_integer",
        InvalidKind::PositiveInteger => "invalid_pos_integer",
        InvalidKind::SelectorType => "invalid_selector_json",
        InvalidKind::Selector => "invalid_selector",
        InvalidKind::Operator => "invalid_operator",
        InvalidKind::OperatorArgument => "bad_arg",
        InvalidKind::UnsupportedOperator => "not_supported",
        InvalidKind::OperatorOnField => "bad_field",
        InvalidKind::Sort => "invalid_sort_json",
        InvalidKind::SortField => "invalid_sort_field",
        InvalidKind::Projection => "invalid_fields",
        InvalidKind::ProjectionField => "invalid_field",
        InvalidKind::Stale => "invalid_ok_or_false_value",
        InvalidKind::Bookmark => "invalid_bookmark",
        InvalidKind::IndexName => "invalid_index_name",
        InvalidKind::IndexDefinition | InvalidKind::FallbackForbidden => "invalid_index",
        InvalidKind::TextIndexFields => "invalid_index_fields_definition",
        InvalidKind::NoUsableIndex => "no_usable_index",
        InvalidKind::AmbiguousTextIndex => "multiple_text_indexes",
        InvalidKind::Sql => "invalid_sql",
    }
}
