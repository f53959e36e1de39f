//! CouchDB's HTTP API over a [`Store`](crate::Store). The server keeps no state, so several on one cluster behave as one.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use mango_layer::http::Server;
//!
//! let store = mango_layer::Store::embedded("mango-data").await?;
//! tokio::spawn(store.worker());
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:5984").await?;
//! Server::new(store, "admin", "a long secret").await?.serve(listener, std::future::pending()).await;
//! # Ok(()) }
//! ```
//!
//! A request passes through `listener`, `connection`, `dispatch` and `router` to a function in `handlers`. To add an
//! endpoint, write its handler and add a row to the table in `endpoints`.

mod auth;
mod connection;
mod context;
mod dispatch;
mod endpoints;
mod error;
mod handlers;
mod idle;
mod listener;
mod memory;
mod metrics;
mod options;
mod path;
mod request_body;
mod response;
mod router;
mod server;
mod socket;
mod state;
mod streaming;
mod tls;

pub use auth::Users;
pub use server::Server;
