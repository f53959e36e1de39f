//! Runs an import: starts the reader thread, upserts its documents, creates the indexes and reports the result.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use indicatif::ProgressBar;
use tokio::sync::{Semaphore, mpsc};

use super::couchdb::CouchDbSource;
use super::pipeline::{Pipeline, ReadOptions, ReadReport};
use super::record::{Position, ReadError, Record};
use super::source::Source;
use crate::cli::args::Import;
use crate::cli::error::{CliError, CliResult};
use crate::cli::indexes::wait_for_build;
use crate::cli::output::{create_progress_bar, is_terminal, print_diagnostic, print_line, quote_for_shell};
use crate::{BloomSettings, BulkOptions, BulkReport, Collection, Definition, Error, IfExists, IndexName};
use crate::{RejectedDocument, Store};

/// The maximum size and number of the records that are read but not yet taken by the upsert.
const MAX_QUEUED_BYTES: usize = 8 << 20;
const MAX_QUEUED_RECORDS: usize = 4096;

/// Accompanies a record through the upsert.
#[derive(Clone)]
struct Tag {
    position: Position,
    /// Set for a bad record. Its text is empty, so that the upsert rejects it in input order.
    read_error: Option<Arc<str>>,
}

enum Input {
    Sources(Vec<Source>),
    CouchDb(CouchDbSource),
}

pub(in crate::cli) async fn run_import(store: &Store, arguments: Import) -> CliResult {
    let progress = create_progress_bar("{wide_bar} {binary_bytes}/{binary_total_bytes}, {eta} left");
    let input = resolve_input(&arguments, &progress).map_err(CliError::InvalidInput)?;
    let (collection, is_new) = match store.create_collection(&arguments.collection).await {
        Err(Error::CollectionExists { .. }) => (store.collection(&arguments.collection), false),
        created => (created?, true),
    };

    let started_at = Instant::now();
    let options = ReadOptions { unwraps: !arguments.no_unwrap, has_id_field: arguments.id.is_some() };
    let (records, reader) = spawn_reader(input, options, progress.clone());
    let print_rejection = |RejectedDocument::<Tag> { tag, error, .. }| {
        let cause = tag.read_error.map_or_else(|| error.to_string(), |cause| cause.to_string());
        progress.suspend(|| print_diagnostic(format_args!("{}: {cause}", tag.position)));
    };
    let mut report = collection.upsert(records, &make_bulk_options(&arguments), print_rejection).await?;
    progress.finish_and_clear();

    // After an early stop, the reader may still be blocked on its input.
    let has_stopped = report.failure.is_some() || (report.rejected > 0 && !arguments.skip_bad);
    let panicked = |_| ReadReport { error: Some("the reader thread panicked".into()), ..ReadReport::default() };
    let read_report = if has_stopped { ReadReport::default() } else { reader.join().unwrap_or_else(panicked) };
    let is_incomplete = has_stopped || read_report.error.is_some();
    if is_incomplete && is_new && report.failure.is_none() && report.stored == 0 && collection.len().await? == 0 {
        store.drop_collection(collection.name()).await?;
    }
    if let (Some(error), Some(_), None) = (&read_report.error, &arguments.from_couchdb, &report.through) {
        return Err(CliError::InvalidInput(error.clone()));
    }
    print_summary(&report, &read_report, started_at.elapsed())?;
    if is_new && report.replaced > 0 {
        let count = report.replaced;
        print_diagnostic(format_args!("warning: ids repeat in the input, so {count} records replaced an earlier one"));
    }

    let stored_extent = describe_stored_extent(&report);
    if let Some(failure) = report.failure.take() {
        print_diagnostic(format_args!(
            "{stored_extent}; some later ones may be stored too. Repeating the import is safe for documents with ids.{}",
            describe_resumption(&report)
        ));
        return Err(failure.into());
    }
    if let Some(error) = read_report.error {
        let resumption = describe_resumption(&report);
        return Err(CliError::Failed(format!(
            "{error}. The rest of the input was not read. {stored_extent}.{resumption}"
        )));
    }
    if has_stopped {
        let rest = if report.stored > 0 { "; no later one is" } else { "" };
        return Err(CliError::Failed(format!(
            "{stored_extent}{rest}. Correct the input and repeat, or use --skip-bad."
        )));
    }
    create_indexes(&collection, read_report.indexes).await?;
    match report.rejected {
        0 => Ok(()),
        count => Err(CliError::Failed(format!(
            "the {count} records or line ranges listed above were skipped; the rest of the input is stored"
        ))),
    }
}

fn resolve_input(arguments: &Import, progress: &ProgressBar) -> Result<Input, String> {
    match (&arguments.from_couchdb, &arguments.files[..]) {
        (Some(url), _) => {
            let timeout = Duration::from_secs(arguments.timeout);
            CouchDbSource::new(url, timeout, arguments.resume_after.clone(), progress.clone()).map(Input::CouchDb)
        }
        (None, []) => Ok(Input::Sources(vec![Source::StandardInput])),
        (None, paths) => {
            paths.iter().map(|path| Source::new(path, progress)).collect::<Result<_, _>>().map(Input::Sources)
        }
    }
}

/// Reads `input` on a dedicated thread, because a blocked read of standard input would stall the runtime's shutdown.
fn spawn_reader(
    input: Input,
    options: ReadOptions,
    progress: ProgressBar,
) -> (impl Stream<Item = (Tag, Bytes)> + Send, JoinHandle<ReadReport>) {
    let (sender, mut receiver) = mpsc::channel(MAX_QUEUED_RECORDS);
    let (capacity, runtime) = (Arc::new(Semaphore::new(MAX_QUEUED_BYTES)), tokio::runtime::Handle::current());
    let sink = move |position, record: Record| {
        let (json, read_error) = record.map_or_else(|cause| (Bytes::new(), Some(cause.into())), |json| (json, None));
        let size = json.len().min(MAX_QUEUED_BYTES) as u32;
        let permit = capacity.clone().try_acquire_many_owned(size);
        let permit = permit.or_else(|_| runtime.block_on(capacity.clone().acquire_many_owned(size)));
        sender.blocking_send(((Tag { position, read_error }, json), permit)).map_err(|_| ReadError::Cancelled)
    };
    let pipeline = Pipeline::new(sink, options, progress);
    let reader = std::thread::spawn(move || match input {
        Input::Sources(sources) => pipeline.read_sources(&sources),
        Input::CouchDb(source) => pipeline.read_couchdb(source),
    });
    (stream::poll_fn(move |context| receiver.poll_recv(context)).map(|(record, _permit)| record), reader)
}

#[allow(clippy::field_reassign_with_default, reason = "other crates cannot construct these types with a literal")]
fn make_bulk_options(arguments: &Import) -> BulkOptions {
    let mut bloom = BloomSettings::default();
    bloom.expected_records = arguments.expected_records.unwrap_or(bloom.expected_records);
    bloom.false_positive_probability = arguments.false_positive_probability.unwrap_or(bloom.false_positive_probability);
    bloom.time_to_live = arguments.time_to_live.map_or(bloom.time_to_live, Duration::from_secs);
    let mut options = BulkOptions::default();
    (options.id_field, options.skip_bad) = (arguments.id.clone(), arguments.skip_bad);
    options.bloom = (!arguments.no_bloom).then_some(bloom);
    options
}

fn describe_stored_extent(report: &BulkReport<Tag>) -> String {
    match (&report.through, report.stored) {
        (Some(tag), 1..) => format!("Every record up to {} is stored, except any listed above", tag.position),
        _ => "Nothing was stored".into(),
    }
}

fn describe_resumption(report: &BulkReport<Tag>) -> String {
    match report.through.as_ref().map(|tag| &tag.position) {
        Some(Position::DocumentId(id)) => format!(" To continue, add --resume-after={}", quote_for_shell(id)),
        _ => String::new(),
    }
}

fn print_summary(report: &BulkReport<Tag>, read_report: &ReadReport, duration: Duration) -> std::io::Result<()> {
    let BulkReport { replaced, rejected, reads_skipped, .. } = report;
    let (rate, seconds) = (report.false_positive_rate(), duration.as_secs_f64());
    let (format, deleted) = (read_report.formats.join(", "), read_report.deleted_count);
    let stored = report.stored.saturating_sub(deleted);
    if is_terminal() {
        let format = if format.is_empty() { format } else { format!(" from {format}") };
        return print_line(format_args!(
            "Stored {stored} documents{format} in {seconds:.1} s \
             ({replaced} replaced, {reads_skipped} reads skipped, {:.2}% false positives).",
            100.0 * rate
        ));
    }
    print_line(serde_json::json!({
        "stored": stored, "replaced": replaced, "deleted": deleted, "refused": rejected,
        "not_carried": read_report.omitted_count, "indexes": read_report.indexes.len(),
        "format": Some(format).filter(|format| !format.is_empty()),
        "reads_skipped": reads_skipped, "false_positive_rate": rate, "seconds": seconds,
    }))
}

/// Defines all indexes before waiting for any, so that one scan builds them.
async fn create_indexes(collection: &Collection, definitions: Vec<(IndexName, Definition)>) -> CliResult {
    let mut indexes = Vec::new();
    for (name, definition) in definitions {
        indexes.push(collection.indexes().define(name, definition, IfExists::Replace).await?.index);
    }
    for index in indexes {
        wait_for_build(&index).await?;
    }
    Ok(())
}
