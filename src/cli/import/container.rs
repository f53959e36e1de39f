//! Recognizes the format of an input by its first values, and extracts its records.

use std::io::Read;

use bytes::Bytes;

use super::record::{Format, ReadError, Record};
use super::scanner::{Nesting, Scanner};
use crate::json::{Json, Kind};

const ALL_DOCS_MEMBERS: [&str; 4] = ["rows", "total_rows", "offset", "update_seq"];
/// The members of `_bulk_docs` requests and `_find` responses.
const DOCS_MEMBERS: [&str; 5] = ["docs", "new_edits", "bookmark", "warning", "execution_stats"];
const POUCHDB_HEADER_MEMBERS: [&str; 4] = ["version", "db_type", "start_time", "db_info"];
/// couchbackup appends this when it resumes. The line that it ends may be incomplete, and is then written again.
const COUCHBACKUP_RESUME_MARKER: &[u8] = br#"{"marker":"@cloudant/couchbackup:resume"}"#;

/// What [`read_records`] finds in an input.
pub(super) enum Item {
    /// A record, and the line on which it starts.
    Record(u64, Record),
    /// An element of the `rows` of `_all_docs`, and the line on which it starts.
    Row(u64, Record),
    /// The name of a member of a FeatureCollection that belongs to no feature.
    ForeignMember(String),
}

type Emit<'a> = dyn FnMut(Item) -> Result<(), ReadError> + 'a;

/// An object that contains the records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wrapper {
    AllDocs,
    Docs,
    FeatureCollection,
}

impl Wrapper {
    /// Classifies `object`, which may be only a prefix of a large or invalid object unless it `is_complete`.
    fn classify(object: Json<'_>, is_complete: bool) -> Option<Self> {
        let get_first_element =
            |name| object.member(name).filter(|list| list.kind() == Kind::Array).map(|list| list.elements().next());
        let has_type = |value: Json<'_>, name| value.member("type").is_some_and(|actual| actual.is_str(name));
        if has_only_members(object, &ALL_DOCS_MEMBERS) {
            let is_row = |row: Json<'_>| row.member("key").is_some() && row.member("id").is_some();
            let first_row = get_first_element("rows")?;
            first_row.map_or(object.member("total_rows").is_some(), is_row).then_some(Self::AllDocs)
        } else if has_only_members(object, &DOCS_MEMBERS) {
            get_first_element("docs")?.is_none_or(|first| first.kind() == Kind::Object).then_some(Self::Docs)
        } else {
            // In a large file with sorted keys, `type` follows the buffered prefix.
            let starts_with_feature = get_first_element("features")?.is_some_and(|first| has_type(first, "Feature"));
            let is_collection = has_type(object, "FeatureCollection") || (!is_complete && starts_with_feature);
            (is_collection && object.member("_id").is_none()).then_some(Self::FeatureCollection)
        }
    }

    fn format(self) -> Format {
        if self == Self::FeatureCollection { Format::GeoJson } else { Format::CouchDb }
    }

    /// Returns the name of the member that contains the records.
    fn list_name(self) -> &'static str {
        match self {
            Self::AllDocs => "rows",
            Self::Docs => "docs",
            Self::FeatureCollection => "features",
        }
    }
}

fn has_only_members(object: Json<'_>, names: &[&str]) -> bool {
    object.members().all(|(name, _)| names.iter().any(|expected| name.is_str(expected)))
}

/// Buffers the value at `offset`. Returns the wrapper that it is, and its end if it is valid and fits the buffer.
fn peek_wrapper(
    scanner: &mut Scanner<impl Read>,
    offset: usize,
) -> Result<(Option<Wrapper>, Option<usize>), ReadError> {
    let end = scanner.measure_value(offset)?.ok();
    let text = &scanner.buffer()[offset..end.unwrap_or(scanner.buffer().len())];
    let text = &text[text.iter().position(|&byte| byte > b' ' && byte != b',').unwrap_or(text.len())..];
    Ok((Wrapper::classify(Json(text), end.is_some()), end))
}

/// Determines the format of the input, and consumes its header if it has one. Only JSON Lines and arrays are
/// recognized unless `unwraps`.
pub(super) fn detect_format(scanner: &mut Scanner<impl Read>, unwraps: bool) -> Result<Format, ReadError> {
    match scanner.peek()? {
        Some(b'[') => return Ok(Format::JsonArray),
        Some(b'{') if unwraps => {}
        _ => return Ok(Format::JsonLines),
    }
    match peek_wrapper(scanner, 0)? {
        (Some(wrapper), None) => Ok(wrapper.format()),
        (Some(wrapper), Some(end)) => {
            // A record of JSON Lines can resemble a wrapper, so a second valid value must be one too.
            let (next_wrapper, next_end) = peek_wrapper(scanner, end)?;
            Ok(if next_wrapper.is_none() && next_end.is_some() { Format::JsonLines } else { wrapper.format() })
        }
        (None, Some(end)) => {
            let header = Json(&scanner.buffer()[..end]);
            let format = if is_couchbackup_header(header) {
                Format::CouchBackup
            } else if is_pouchdb_header(header) {
                Format::PouchDbDump
            } else {
                return Ok(Format::JsonLines);
            };
            scanner.consume(end);
            Ok(format)
        }
        (None, None) => Ok(Format::JsonLines),
    }
}

fn is_couchbackup_header(object: Json<'_>) -> bool {
    object.member("name").is_some_and(|name| name.is_str("@cloudant/couchbackup"))
        && object.member("mode").is_some()
        && object.member("_id").is_none()
}

fn is_pouchdb_header(object: Json<'_>) -> bool {
    has_only_members(object, &POUCHDB_HEADER_MEMBERS) && object.member("db_info").is_some()
}

/// Reads the rest of an input of `format`, and passes each item to `emit`.
pub(super) fn read_records(
    scanner: &mut Scanner<impl Read>,
    format: Format,
    emit: &mut Emit<'_>,
) -> Result<(), ReadError> {
    while let Some(first_byte) = scanner.peek()? {
        let line = scanner.line();
        if format == Format::CouchBackup && scanner.peek_line()?.ends_with(COUCHBACKUP_RESUME_MARKER) {
            scanner.skip_line()?;
        } else if first_byte == b'[' {
            read_array(scanner, Nesting::TopLevelArray, &mut |line, record| emit(Item::Record(line, record)))?;
        } else if first_byte != b'{' {
            let found = String::from_utf8_lossy(scanner.peek_line()?.chunks(40).next().unwrap_or_default());
            let cause = format!("expected a JSON object, found {found:?}");
            emit(Item::Record(line, scanner.skip_invalid_value(cause, Nesting::TopLevel)?))?;
        } else if matches!(format, Format::JsonLines | Format::JsonArray) {
            emit(Item::Record(line, read_record(scanner, Nesting::TopLevel)?))?;
        } else if let (Some(wrapper), _) = peek_wrapper(scanner, 0)? {
            read_wrapper(scanner, wrapper, emit)?;
        } else {
            let record = read_record(scanner, Nesting::TopLevel)?;
            if !record.as_ref().is_ok_and(|json| is_dump_metadata(Json(json), format)) {
                let name = format.name();
                let cause =
                    format!("the input starts as {name}, but this value is not; --no-unwrap stores all as they are");
                emit(Item::Record(line, record.and(Err(cause))))?;
            }
        }
    }
    Ok(())
}

/// Whether `object` is a checkpoint, or the header of a concatenated dump.
fn is_dump_metadata(object: Json<'_>, format: Format) -> bool {
    match format {
        Format::CouchBackup => is_couchbackup_header(object),
        Format::PouchDbDump => is_pouchdb_header(object) || has_only_members(object, &["seq"]),
        _ => false,
    }
}

fn read_record(scanner: &mut Scanner<impl Read>, nesting: Nesting) -> Result<Record, ReadError> {
    match scanner.measure_value(0)? {
        Ok(length) => Ok(Ok(scanner.consume(length))),
        Err(cause) => scanner.skip_invalid_value(cause, nesting),
    }
}

fn read_array(
    scanner: &mut Scanner<impl Read>,
    nesting: Nesting,
    emit: &mut dyn FnMut(u64, Record) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    scanner.consume(1);
    while scanner.peek()? != Some(b']') {
        let (line, record) = (scanner.line(), read_record(scanner, nesting)?);
        let is_invalid = record.is_err();
        emit(line, record)?;
        // The skipped input may have included the end of this array.
        if is_invalid && nesting == Nesting::TopLevelArray && scanner.peek()? == Some(b'[') {
            return Ok(());
        }
    }
    scanner.consume(1);
    Ok(())
}

/// Reads the `wrapper` at the current position, and returns whether it had its list of records.
pub(super) fn read_wrapper(
    scanner: &mut Scanner<impl Read>,
    wrapper: Wrapper,
    emit: &mut Emit<'_>,
) -> Result<bool, ReadError> {
    let mut has_list = false;
    scanner.consume(1);
    while scanner.peek()? != Some(b'}') {
        let name = scanner.read_value()?;
        let name = Json(&name).as_str().unwrap_or_default();
        if scanner.peek()? != Some(b':') {
            return Err(ReadError::Malformed(format!("not JSON: expected `:` after the name {name:?}")));
        }
        scanner.consume(1);
        if name == wrapper.list_name() && scanner.peek()? == Some(b'[') {
            let make_item = if wrapper == Wrapper::AllDocs { Item::Row } else { Item::Record };
            read_array(scanner, Nesting::MemberArray, &mut |line, record| emit(make_item(line, record)))?;
            has_list = true;
            continue;
        }
        scanner.read_value()?;
        match wrapper {
            Wrapper::FeatureCollection if name == "type" || name == "bbox" => {}
            Wrapper::FeatureCollection => emit(Item::ForeignMember(name.into()))?,
            _ if ALL_DOCS_MEMBERS.contains(&&*name) || DOCS_MEMBERS.contains(&&*name) => {}
            _ => {
                let cause = format!("a CouchDB dump has no member {name:?}; --no-unwrap stores it as one document");
                return Err(ReadError::Malformed(cause));
            }
        }
    }
    scanner.consume(1);
    Ok(has_list)
}

/// Returns the document of an `_all_docs` row.
pub(super) fn extract_row_document(row: Bytes) -> Record {
    let document = Json(&row).member("doc").filter(|document| document.kind() == Kind::Object);
    let document = document.ok_or("the row has no document; request _all_docs with include_docs=true")?;
    Ok(row.slice_ref(document.0))
}
