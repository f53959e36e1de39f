//! CouchDB's HTTP API, through the `mango` program or an in-process server.

mod design_documents;
mod documents;
mod fixture;
mod health;
mod indexes;
mod options;
mod queries;
mod resources;
mod sessions;
