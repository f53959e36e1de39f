//! The reader thread's work: turns the records of each source into documents and index definitions.

use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use indicatif::ProgressBar;
use memchr::memmem::Finder;

use super::container::{Item, detect_format, extract_row_document, read_records};
use super::couchdb::CouchDbSource;
use super::extended_json::{convert_document, replace_values};
use super::record::{Format, Position, ReadError, Record};
use super::revisions::{GetRevision, Revision, RevisionResolver, RevisionStatus};
use super::scanner::Scanner;
use super::source::Source;
use crate::cli::output::print_diagnostic;
use crate::couch::parse_design;
use crate::json::{Json, Kind, normalize};
use crate::{Definition, Error, IndexName};

const SUPPORTED_INPUT: &str = "the input must be JSON, plain or gzipped, in UTF-8 or in UTF-16 with a byte order mark";

/// What the reader found, other than documents.
#[derive(Default)]
pub(super) struct ReadReport {
    /// The names of the formats that were read, without repetitions.
    pub(super) formats: Vec<&'static str>,
    pub(super) indexes: Vec<(IndexName, Definition)>,
    /// The number of attachments, conflicts and other parts that were listed as not imported.
    pub(super) omitted_count: u64,
    /// The number of records of a dump whose winning revision is a deletion.
    pub(super) deleted_count: u64,
    /// The reason why the rest of the input was not read.
    pub(super) error: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct ReadOptions {
    /// Whether dumps, FeatureCollections and Extended JSON are recognized.
    pub(super) unwraps: bool,
    /// Whether the upsert takes ids from another field than `_id`.
    pub(super) has_id_field: bool,
}

/// `Sink` passes a record to the upsert, blocks while that is behind, and fails when it has stopped.
pub(super) struct Pipeline<Sink> {
    sink: Sink,
    options: ReadOptions,
    renamed_feature_count: u64,
    progress: ProgressBar,
    report: ReadReport,
    typed_value_finder: Finder<'static>,
    conflicts_finder: Finder<'static>,
}

impl<Sink: FnMut(Position, Record) -> Result<(), ReadError>> Pipeline<Sink> {
    pub(super) fn new(sink: Sink, options: ReadOptions, progress: ProgressBar) -> Self {
        let (typed_value_finder, conflicts_finder) = (Finder::new(b"\"$"), Finder::new(b"\"_conflicts\""));
        Self {
            sink,
            options,
            renamed_feature_count: 0,
            progress,
            report: ReadReport::default(),
            typed_value_finder,
            conflicts_finder,
        }
    }

    pub(super) fn read_couchdb(mut self, mut source: CouchDbSource) -> ReadReport {
        self.record_format(Format::CouchDb.name());
        let result = source.read_documents(&mut |id, record| {
            self.send_record(Position::DocumentId(id.into()), record, Format::CouchDb)
        });
        self.report.error = result.err().map(|error| format!("cannot read {}: {error}", source.url()));
        self.report
    }

    pub(super) fn read_sources(mut self, sources: &[Source]) -> ReadReport {
        let result = sources.iter().try_for_each(|source| {
            let name = source.name();
            let input = source.open(&self.progress).map_err(|error| format!("cannot read {name}: {error}"))?;
            let mut scanner = Scanner::new(input);
            self.read_source(source, &mut scanner).map_err(|error| format!("{name}:{}: {error}", scanner.line()))
        });
        self.report.error = result.err();
        self.report
    }

    fn read_source(&mut self, source: &Source, scanner: &mut Scanner<impl Read>) -> Result<(), ReadError> {
        let name: Arc<str> = source.name().into();
        let make_position = |line| Position::Line { source: name.clone(), line };
        let format = detect_format(scanner, self.options.unwraps)?;
        self.record_format(format.name());
        let uses_feature_ids = format == Format::GeoJson && !self.options.has_id_field;
        let get_revision: Option<GetRevision> = match format {
            Format::JsonLines => None,
            Format::GeoJson => uses_feature_ids.then_some(Revision::from_feature),
            _ => self.options.unwraps.then_some(Revision::from_document),
        };
        let (mut resolver, mut is_first_record) = (None, true);
        let result = read_records(scanner, format, &mut |item| {
            let (line, mut record) = match item {
                Item::Record(line, record) => (line, record),
                Item::Row(line, row) if resolver.is_some() => (line, row.and_then(extract_row_document)),
                // `_all_docs` lists only winning revisions.
                Item::Row(line, row) => {
                    return self.send_record(make_position(line), row.and_then(extract_row_document), format);
                }
                Item::ForeignMember(member) => {
                    self.report_omitted(format_args!("the member {member:?} of the FeatureCollection"));
                    return Ok(());
                }
            };
            if std::mem::take(&mut is_first_record)
                && format == Format::JsonLines
                && let Err(cause) = &mut record
            {
                if let Some(message) = source.describe_unsupported_format() {
                    return Err(ReadError::Malformed(message));
                }
                *cause = format!("{cause} ({SUPPORTED_INPUT})");
            }
            if uses_feature_ids {
                record = record.map(copy_feature_id);
            }
            if let (None, Some(get_revision), Ok(json)) = (&resolver, get_revision, &record)
                && get_revision(Json(json), 0).is_some()
            {
                resolver = Some(RevisionResolver::new(get_revision));
            }
            match &mut resolver {
                Some(resolver) => Ok(resolver.push(line, &record)?),
                None => self.send_record(make_position(line), record, format),
            }
        });
        // The records before a read error are stored too.
        let replay_result = resolver.map_or(Ok(()), |resolver| {
            resolver.replay(|line, record, status| self.send_revision(make_position(line), record, status, format))
        });
        result.and(replay_result)
    }

    fn send_revision(
        &mut self,
        position: Position,
        record: Record,
        status: RevisionStatus,
        format: Format,
    ) -> Result<(), ReadError> {
        let document = Json(record.as_deref().unwrap_or_default());
        match status {
            RevisionStatus::Winner => {
                self.report.deleted_count +=
                    u64::from(document.member("_deleted").is_some_and(|flag| flag.0 == b"true"));
                return self.send_record(position, record, format);
            }
            RevisionStatus::Conflict if format == Format::GeoJson => {
                self.renamed_feature_count += 1;
                let id = document.member("_id").unwrap_or(document);
                let new_id = format!("{}#{}", id.as_str().unwrap_or_default(), self.renamed_feature_count);
                let message = format!("{position}: an earlier feature has the id {id}, so this one gets {new_id:?}");
                self.progress.suspend(|| print_diagnostic(message));
                let feature = replace_values(document, &[(id, serde_json::Value::from(new_id).to_string())]);
                return self.send_record(position, Ok(feature.into()), format);
            }
            RevisionStatus::Conflict => {
                let [rev, id] = ["_rev", "_id"].map(|name| document.member(name).unwrap_or(document));
                self.report_omitted(format_args!("the conflicting revision {rev} of {id}"));
            }
            RevisionStatus::Obsolete => {}
        }
        Ok(())
    }

    fn send_record(&mut self, position: Position, record: Record, format: Format) -> Result<(), ReadError> {
        match record.and_then(|json| self.convert_record(json, format)).transpose() {
            Some(record) => (self.sink)(position, record),
            None => Ok(()),
        }
    }

    /// Returns the document to store, or `None` for a design document that defines indexes or cannot be stored.
    fn convert_record(&mut self, mut json: Bytes, format: Format) -> Result<Option<Bytes>, String> {
        // A document with a revision was exported from CouchDB or by this program, and must round-trip.
        if self.options.unwraps
            && self.typed_value_finder.find(&json).is_some()
            && !has_revision(Json(&json))
            && let Some(converted) = convert_document(Json(&json))
        {
            self.record_format("extended-json");
            json = converted.into();
        }
        let document = Json(&json);
        let Some(id) = document.member("_id") else { return Ok(Some(json)) };
        if matches!(id.kind(), Kind::Number | Kind::Object) {
            return Ok(Some(replace_values(document, &[(id, quote_id(id)?)]).into()));
        }
        let is_from_dump = || format != Format::JsonLines && has_revision(document);
        if let Some(id) = id.as_str().filter(|id| id.starts_with("_design/")) {
            match parse_design(&json) {
                Ok(None) => {}
                Ok(Some(indexes)) => {
                    self.report.indexes.extend(indexes);
                    return Ok(None);
                }
                Err(error) if is_from_dump() || matches!(error, Error::Unsupported { .. }) => {
                    self.report_omitted(format_args!("{id}: {error}"));
                    return Ok(None);
                }
                Err(error) => return Err(error.to_string()),
            }
        }
        if self.conflicts_finder.find(&json).is_some() {
            for rev in document.member("_conflicts").into_iter().flat_map(Json::elements) {
                self.report_omitted(format_args!("the conflicting revision {rev} of {id}"));
            }
        }
        if is_from_dump()
            && let Some(attachments) = document.member("_attachments")
        {
            attachments
                .members()
                .for_each(|(name, _)| self.report_omitted(format_args!("the attachment {name} of {id}")));
            return Ok(Some(replace_values(document, &[(attachments, "{}".into())]).into()));
        }
        Ok(Some(json))
    }

    fn record_format(&mut self, name: &'static str) {
        if !self.report.formats.contains(&name) {
            self.report.formats.push(name);
        }
    }

    fn report_omitted(&mut self, description: impl Display) {
        self.report.omitted_count += 1;
        self.progress.suspend(|| print_diagnostic(format_args!("not imported: {description}")));
    }
}

fn has_revision(document: Json<'_>) -> bool {
    document.member("_rev").is_some_and(|rev| rev.kind() == Kind::String)
}

/// Returns a JSON string that contains the compact text of `id`.
fn quote_id(id: Json<'_>) -> Result<String, String> {
    let text = normalize(id.0, &"the id").map_err(|error| error.to_string())?;
    Ok(serde_json::Value::from(String::from_utf8_lossy(&text)).to_string())
}

/// Inserts an `_id` that equals the GeoJSON feature's `id`, unless it has no `id` or already has an `_id`.
fn copy_feature_id(feature: Bytes) -> Bytes {
    let (None, Some(id)) = (Json(&feature).member("_id"), Json(&feature).member("id")) else { return feature };
    let quote: &[u8] = match id.kind() {
        Kind::String if id.0 != b"\"\"" => b"",
        Kind::Number => b"\"",
        _ => return feature,
    };
    [br#"{"_id":"#, quote, id.0, quote, b",", &feature[1..]].concat().into()
}
