//! The table of endpoints. It determines routing, permissions, query parameters, `Allow` and metric labels.

use std::future::ready;
use std::sync::LazyLock;

use super::auth::Permission::{Anonymous, DatabaseAdmin, Member, ServerAdmin};
use super::error::HttpError;
use super::handlers::{
    all_docs, bulk_docs, bulk_get, catalog, databases, design_documents, documents, indexes, queries, server, sessions,
};
use super::router::{ANY_METHOD, Endpoint};

macro_rules! route {
    ($method:tt $path:literal, $permission:ident, $handler:path) => {
        Endpoint::new($method, $path, $permission, |context| Box::pin($handler(context)))
    };
}

/// Answers every request with 501. The name of the feature defaults to the path segment with the given index.
macro_rules! unsupported {
    ($path:literal, $permission:ident, segment $index:literal) => {
        Endpoint::new(ANY_METHOD, $path, $permission, |context| {
            Box::pin(ready(Err(HttpError::unsupported(&context.segments[$index]))))
        })
        .any_options()
    };
    ($path:literal, $permission:ident, $feature:literal) => {
        Endpoint::new(ANY_METHOD, $path, $permission, |_| Box::pin(ready(Err(HttpError::unsupported($feature)))))
            .any_options()
    };
}

/// The first pattern that matches a path is used, so the most frequent come first and the most general last.
///
/// Writing a design document and SQL other than `SHOW` also require `DatabaseAdmin`. Their handlers check that, since
/// it depends on the body.
#[rustfmt::skip]
pub(super) static ENDPOINTS: LazyLock<Vec<Endpoint>> = LazyLock::new(|| vec![
    route!("POST"   "/{db}/_find", Member, queries::find_documents).read_only().label("_find"),
    route!("GET"    "/{db}/{id}", Member, documents::get_document).options(&documents::READ_OPTIONS).label("document"),
    route!("PUT"    "/{db}/{id}", Member, documents::put_document).options(&documents::WRITE_OPTIONS).label("document"),
    route!("DELETE" "/{db}/{id}", Member, documents::delete_document).options(&documents::WRITE_OPTIONS).label("document"),
    route!("COPY"   "/{db}/{id}", Member, documents::copy_document).options(&documents::WRITE_OPTIONS).label("document"),
    route!("POST"   "/{db}", Member, documents::put_document).options(&documents::WRITE_OPTIONS).label("document"),
    route!("POST"   "/{db}/_bulk_docs", Member, bulk_docs::write_documents).options(&bulk_docs::OPTIONS).label("_bulk_docs"),
    route!("POST"   "/{db}/_bulk_get", Member, bulk_get::get_documents).options(&bulk_get::OPTIONS).read_only().label("_bulk_get"),
    route!("GET"    "/{db}/_all_docs", Member, all_docs::list_documents).options(&all_docs::OPTIONS).label("_all_docs"),
    route!("POST"   "/{db}/_all_docs", Member, all_docs::list_documents).options(&all_docs::OPTIONS).read_only().label("_all_docs"),
    route!("POST"   "/{db}/_count", Member, queries::count_documents).read_only().label("_count"),
    route!("POST"   "/{db}/_explain", Member, queries::explain_query).options(&queries::EXPLAIN_OPTIONS).read_only().label("_explain"),

    route!("GET"    "/{db}/_index", Member, indexes::list_indexes).options(&indexes::LIST_OPTIONS).label("_index"),
    route!("POST"   "/{db}/_index", DatabaseAdmin, indexes::create_index).options(&indexes::CREATE_OPTIONS).label("_index"),
    route!("DELETE" "/{db}/_index/{name}/{name}/{name}", DatabaseAdmin, indexes::delete_index).label("_index"),
    route!("POST"   "/{db}/_index/_bulk_delete", DatabaseAdmin, indexes::delete_indexes).label("_index"),
    route!("GET"    "/{db}/{design}/_info", Member, design_documents::get_design_info),
    route!("GET"    "/{db}/_catalog", Member, catalog::list_entries).options(&catalog::LIST_OPTIONS),
    route!("GET"    "/{db}/_catalog/..", Member, catalog::get_entry),
    route!("POST"   "/{db}/_sql", Member, catalog::run_sql).options(&catalog::SQL_OPTIONS).label("_sql"),
    route!("POST"   "/{db}/_check", DatabaseAdmin, catalog::check_indexes),

    route!("GET"    "/{db}", Member, databases::get_database),
    route!("PUT"    "/{db}", ServerAdmin, databases::create_database).options(&databases::CREATE_OPTIONS),
    route!("DELETE" "/{db}", ServerAdmin, databases::delete_database).options(&databases::DELETE_OPTIONS),
    route!("GET"    "/{db}/_security", Member, databases::get_security),
    route!("PUT"    "/{db}/_security", DatabaseAdmin, databases::put_security),
    route!("GET"    "/_all_dbs", ServerAdmin, databases::list_databases).options(&databases::LIST_OPTIONS),

    route!("GET"    "/", Anonymous, server::get_welcome).any_options(),
    route!("GET"    "/_up", Anonymous, server::check_health).any_options(),
    route!("GET"    "/_uuids", Anonymous, server::generate_uuids).options(&server::UUID_OPTIONS),
    route!("GET"    "/_active_tasks", ServerAdmin, server::list_active_tasks),
    route!("GET"    "/_metrics", ServerAdmin, server::get_metrics),
    route!("GET"    "/_node/_local/_prometheus", ServerAdmin, server::get_metrics),
    route!("GET"    "/_session", Anonymous, sessions::get_session).label("_session"),
    route!("POST"   "/_session", Anonymous, sessions::log_in).label("_session"),
    route!("DELETE" "/_session", Anonymous, sessions::log_out).label("_session"),

    unsupported!("/_replicate/..", ServerAdmin, "replication"),
    unsupported!("/_replicator/..", ServerAdmin, "replication"),
    unsupported!("/_scheduler/..", ServerAdmin, "replication"),
    unsupported!("/_db_updates", ServerAdmin, "replication"),
    unsupported!("/_users/..", ServerAdmin, "the database _users (see `mango user`)"),
    unsupported!("/{db}/_revs_diff", Member, "replication"),
    unsupported!("/{db}/_missing_revs", Member, "replication"),
    unsupported!("/{db}/_ensure_full_commit", Member, "replication"),
    unsupported!("/{db}/_purge", Member, "replication"),
    unsupported!("/{db}/_changes", Member, segment 1),
    unsupported!("/{db}/_design_docs/..", Member, segment 1),
    unsupported!("/{db}/_local_docs/..", Member, segment 1),
    unsupported!("/{db}/_partition/..", Member, "a partition"),
    unsupported!("/{db}/_temp_view", Member, "a view"),
    unsupported!("/{db}/_view_cleanup", Member, "a view"),
    unsupported!("/{db}/{name}/_view/..", Member, "a view"),
    unsupported!("/{db}/{design}/{_name}/..", Member, segment 2),
    unsupported!("/{db}/{id}/{name}/..", Member, "an attachment"),

    route!(ANY_METHOD "/{db}/{_name}", Member, documents::reject_reserved_id).any_options(),
    route!(ANY_METHOD "/{_name}", ServerAdmin, databases::reject_reserved_name).any_options(),
]);
