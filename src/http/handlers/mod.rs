//! One function for each endpoint. The dispatcher has checked the endpoint's permission and query parameter names.

pub(super) mod all_docs;
mod builds;
pub(super) mod bulk_docs;
pub(super) mod bulk_get;
pub(super) mod catalog;
pub(super) mod databases;
pub(super) mod design_documents;
pub(super) mod documents;
pub(super) mod indexes;
mod listing;
mod lookup;
pub(super) mod queries;
pub(super) mod server;
pub(super) mod sessions;
mod submission;
