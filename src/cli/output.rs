//! Printing: JSON Lines for a pipe, and tables and progress bars for a terminal.
//!
//! Everything that is printed to a terminal or to standard error passes through [`escape_control_characters`].

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Write};

use comfy_table::{ContentArrangement, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use crate::Document;
use crate::json::Json;

const MAX_CELL_CHARACTERS: usize = 60;
const MAX_COLUMNS: usize = 12;

/// Whether standard output is a terminal.
pub(super) fn is_terminal() -> bool {
    io::stdout().is_terminal()
}

/// Replaces each character that could control a terminal or reorder its text, except `\n`, by a `\uXXXX` escape.
/// JSON text keeps its meaning.
pub(super) fn escape_control_characters(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        // Unicode's bidirectional controls, and its line and paragraph separators.
        let affects_layout = matches!(character, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
        if affects_layout || (character.is_control() && character != '\n') {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Returns `word` as one argument for a POSIX shell.
pub(super) fn quote_for_shell(word: &str) -> String {
    let is_literal = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-/".contains(c));
    if is_literal { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Prints a line to standard error.
pub(super) fn print_diagnostic(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape_control_characters(text));
}

/// Prints a line to standard output.
pub(super) fn print_line(text: impl Display) -> io::Result<()> {
    if is_terminal() {
        writeln!(io::stdout(), "{}", escape_control_characters(text))
    } else {
        writeln!(io::stdout(), "{text}")
    }
}

/// Prints `documents` as JSON Lines.
pub(super) fn print_json_lines(documents: &[Document]) -> io::Result<()> {
    if is_terminal() {
        return documents.iter().try_for_each(|document| print_line(String::from_utf8_lossy(document.json())));
    }
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    for document in documents {
        output.write_all(document.json())?;
        output.write_all(b"\n")?;
    }
    output.flush()
}

/// Prints `rows` as JSON Lines, or on a terminal as a table of `columns` (all if that is empty).
pub(super) fn print_rows(rows: &[Value], columns: &[&str]) -> io::Result<()> {
    if !is_terminal() {
        return rows.iter().try_for_each(print_line);
    }
    let texts: Vec<_> = rows.iter().map(Value::to_string).collect();
    print_table(&texts.iter().map(|text| Json(text.as_bytes())).collect::<Vec<_>>(), columns)
}

/// Prints JSON objects as a table of `columns` (all if that is empty). A column whose values are all null is omitted.
pub(super) fn print_table(rows: &[Json<'_>], columns: &[&str]) -> io::Result<()> {
    if rows.is_empty() {
        return print_line("(none)");
    }
    let members = rows.iter().flat_map(|row| row.members()).filter(|(_, value)| value.0 != b"null");
    let mut names = Vec::new();
    for name in members.filter_map(|(name, _)| name.as_str()) {
        if names.contains(&name) || !(columns.is_empty() || columns.contains(&&*name)) {
            continue;
        }
        if names.len() == MAX_COLUMNS {
            print_diagnostic("Some fields are not shown; name them in `fields`, or pipe the output.");
            break;
        }
        names.push(name);
    }
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED);
    // A terminal whose size was never set reports a width of zero.
    if table.width() != Some(0) {
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
    table.set_header(names.iter().map(escape_control_characters));
    for row in rows {
        table.add_row(names.iter().map(|name| row.member(name).map(format_cell).unwrap_or_default()));
    }
    print_line(table)
}

fn format_cell(value: Json<'_>) -> String {
    let text = value.as_str().unwrap_or_else(|| String::from_utf8_lossy(value.0));
    let prefix: String = text.chars().take(MAX_CELL_CHARACTERS).collect();
    escape_control_characters(format_args!("{prefix}{}", if prefix.len() < text.len() { "…" } else { "" }))
}

/// Creates a progress bar, which is hidden unless standard error is a terminal.
pub(super) fn create_progress_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}
