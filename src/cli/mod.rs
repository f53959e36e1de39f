//! The `mango` program. It parses its arguments, calls the library's public API, and prints the result.

mod args;
mod collections;
mod error;
mod export;
mod import;
mod indexes;
mod input;
mod output;
mod program;
mod queries;
mod server;

pub use program::main;
