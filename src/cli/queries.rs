//! `mango find`, `count` and `explain`.

use std::io;

use super::args::QueryArguments;
use super::error::CliResult;
use super::input::read_argument;
use super::output::{is_terminal, print_diagnostic, print_json_lines, print_line, print_table, quote_for_shell};
use crate::json::Json;
use crate::{Collection, Definition, Document, Query, Store};

/// A longer result is printed as several tables, which bounds memory.
const MAX_TABLE_ROWS: usize = 1000;

fn parse_query(store: &Store, arguments: &QueryArguments) -> CliResult<(Collection, Query)> {
    Ok((store.collection(&arguments.collection), read_argument(&arguments.query)?.parse()?))
}

pub(super) async fn run_find(store: &Store, arguments: &QueryArguments, ignores_limit: bool) -> CliResult {
    let (collection, query) = parse_query(store, arguments)?;
    let query = if ignores_limit { query.with_limit(u64::MAX) } else { query };
    let mut rows = collection.stream(&query).await?;
    if is_terminal() {
        let mut documents = Vec::new();
        while let Some(batch) = rows.next_batch().await? {
            if documents.len() >= MAX_TABLE_ROWS {
                print_document_table(&std::mem::take(&mut documents))?;
            }
            documents.extend(batch);
        }
        print_document_table(&documents)?;
    } else {
        while let Some(batch) = rows.next_batch().await? {
            print_json_lines(&batch)?;
        }
    }
    let summary = rows.summary();
    summary.warnings.iter().for_each(|warning| print_diagnostic(format_args!("warning: {warning}")));
    if summary.stats.snapshots > 1 {
        let snapshot_count = summary.stats.snapshots;
        print_diagnostic(format_args!("The query exceeded one transaction, and read {snapshot_count} snapshots."));
    }
    if query.requests_stats() {
        print_diagnostic(serde_json::json!(summary.stats));
    }
    if let Some(bookmark) = summary.bookmark.filter(|_| summary.stats.returned == query.limit()) {
        print_diagnostic(format_args!(r#"There may be more results: use --all, or add "bookmark":"{bookmark}""#));
    }
    Ok(())
}

fn print_document_table(documents: &[Document]) -> io::Result<()> {
    print_table(&documents.iter().map(|document| Json(document.json())).collect::<Vec<_>>(), &[])
}

pub(super) async fn run_count(store: &Store, arguments: &QueryArguments) -> CliResult {
    let (collection, query) = parse_query(store, arguments)?;
    Ok(print_line(collection.count(&query).await?)?)
}

pub(super) async fn run_explain(
    store: &Store,
    arguments: &QueryArguments,
    analyze: bool,
    json: Option<bool>,
) -> CliResult {
    let (collection, query) = parse_query(store, arguments)?;
    let explanation = collection.explain(&query, analyze).await?;
    let command = explanation.suggestion.as_ref().map(|definition| format_create_command(&collection, definition));
    if json.unwrap_or(!is_terminal()) {
        let mut value = serde_json::json!(explanation);
        value["suggested_command"] = command.into();
        return Ok(print_line(value)?);
    }
    print_line(explanation.to_string().trim_end())?;
    if let Some(command) = command {
        print_line(format_args!("This index would serve it: {command}"))?;
    }
    Ok(())
}

/// Returns the shell command that creates a B-tree on the fields of `definition`.
fn format_create_command(collection: &Collection, definition: &Definition) -> String {
    let fields = definition.fields.iter().map(ToString::to_string);
    let operands: Vec<_> = std::iter::once(collection.name().to_owned()).chain(fields).collect();
    let end_of_options = if operands.iter().any(|operand| operand.starts_with('-')) { "-- " } else { "" };
    let operands: Vec<_> = operands.iter().map(|operand| quote_for_shell(operand)).collect();
    format!("mango index create {end_of_options}{}", operands.join(" "))
}
