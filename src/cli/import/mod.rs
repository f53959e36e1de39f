//! `mango import`. A reader thread turns the input into documents, and the library's bulk upsert stores them.
//!
//! `source` opens the input, `scanner` splits it into JSON values, and `container` recognizes the file format and
//! extracts its records; `couchdb` does the same for a live database. `revisions` selects the winning revisions of a
//! dump, and `pipeline` converts each record to a document. `command` runs the upsert and reports the result.

mod command;
mod container;
mod couchdb;
mod extended_json;
mod pipeline;
mod record;
mod revisions;
mod scanner;
mod source;

pub(super) use command::run_import;
