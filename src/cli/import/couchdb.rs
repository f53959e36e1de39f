//! Reads a live CouchDB database through `_all_docs`, in pages, with timeouts and retries.

use std::io::Read;
use std::time::Duration;

use base64::Engine;
use indicatif::ProgressBar;
use ureq::tls::{RootCerts, TlsConfig};

use super::container::{Item, Wrapper, extract_row_document, read_wrapper};
use super::record::{ReadError, Record};
use super::scanner::Scanner;
use crate::json::Json;

const PASSWORD_VARIABLE: &str = "MANGO_COUCHDB_PASSWORD";
const PAGE_ROWS: usize = 2000;
/// The number of consecutive failed requests, without a new row, that ends the import.
const MAX_ATTEMPTS: u32 = 6;
const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
/// The bounds of the ids of design documents.
const DESIGN_START: &str = "_design/";
const DESIGN_END: &str = "_design0";

type Emit<'a> = dyn FnMut(&str, Record) -> Result<(), ReadError> + 'a;

pub(super) struct CouchDbSource {
    agent: ureq::Agent,
    /// The database's URL, without credentials.
    url: String,
    authorization: Option<String>,
    resume_after: Option<String>,
    has_connected: bool,
    progress: ProgressBar,
}

enum PageError {
    /// The request may succeed later. `retry_after` is the delay that the server asked for.
    Transient {
        cause: String,
        retry_after: Option<Duration>,
    },
    Permanent(ReadError),
}

impl PageError {
    fn transient(cause: impl ToString) -> Self {
        Self::Transient { cause: cause.to_string(), retry_after: None }
    }

    fn permanent(cause: impl ToString) -> Self {
        Self::Permanent(ReadError::Malformed(cause.to_string()))
    }
}

impl CouchDbSource {
    /// Parses `url`. `timeout` applies to connecting and to each read. Ids up to `resume_after` are not copied.
    pub(super) fn new(
        url: &str,
        timeout: Duration,
        resume_after: Option<String>,
        progress: ProgressBar,
    ) -> Result<Self, String> {
        let make_error = || "the URL must have the form http://name@host:5984/database".to_owned();
        let (scheme, rest) = url.split_once("://").ok_or_else(make_error)?;
        let (credentials, location) = rest.rsplit_once('@').map_or((None, rest), |(left, right)| (Some(left), right));
        let location = location.trim_end_matches('/');
        if !location.contains('/') {
            return Err(make_error());
        }
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_per_read(Some(timeout))
            .timeout_per_write(Some(timeout));
        let (agent, url) = (config.build().into(), format!("{scheme}://{location}"));
        let authorization = credentials.map(make_authorization).transpose()?;
        Ok(Self { agent, url, authorization, resume_after, has_connected: false, progress })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    /// Calls `emit` with the id and the text of each document, in id order.
    pub(super) fn read_documents(&mut self, emit: &mut Emit<'_>) -> Result<(), ReadError> {
        let resume_after = self.resume_after.clone();
        // Indexes are created at the end of an import, so an interrupted one has created none.
        if let Some(id) = resume_after.as_deref().filter(|id| *id > DESIGN_START) {
            self.read_range(Some(DESIGN_START.into()), Some(id.min(DESIGN_END)), emit)?;
        }
        self.read_range(resume_after, None, emit)
    }

    /// Reads the documents whose ids are greater than `last_id` and at most `end_id`.
    fn read_range(
        &mut self,
        mut last_id: Option<String>,
        end_id: Option<&str>,
        emit: &mut Emit<'_>,
    ) -> Result<(), ReadError> {
        let mut failure_count = 0;
        loop {
            let start_id = last_id.clone();
            let result = self.read_page(&mut last_id, end_id, emit);
            if last_id != start_id {
                failure_count = 0;
            }
            match result {
                Ok(row_count) if row_count < PAGE_ROWS => return Ok(()),
                Ok(_) => {}
                Err(PageError::Permanent(error)) => return Err(error),
                Err(PageError::Transient { cause, .. }) if failure_count + 1 == MAX_ATTEMPTS => {
                    return Err(ReadError::Malformed(format!(
                        "{MAX_ATTEMPTS} attempts failed, the last with: {cause}"
                    )));
                }
                Err(PageError::Transient { cause, retry_after }) => {
                    let delay = retry_after.map_or(INITIAL_BACKOFF * (1 << failure_count), |d| d.min(MAX_RETRY_AFTER));
                    self.progress.suspend(|| tracing::warn!(cause, ?delay, "retrying the request to CouchDB"));
                    std::thread::sleep(delay);
                    failure_count += 1;
                }
            }
        }
    }

    /// Reads one page, advances `last_id` with each row, and returns the number of rows.
    fn read_page(
        &mut self,
        last_id: &mut Option<String>,
        end_id: Option<&str>,
        emit: &mut Emit<'_>,
    ) -> Result<usize, PageError> {
        let mut scanner = Scanner::new(self.request_page(last_id.as_deref(), end_id)?);
        // The page is read in one pass, so that the rows before a failure are not requested again.
        scanner.peek().map_err(PageError::transient)?;
        let (mut row_count, mut has_rows, mut rejection) = (0, false, None);
        let mut handle_item = |item| {
            let Item::Row(_, row) = item else { return Ok(()) };
            let row = row.map_err(ReadError::Malformed)?;
            let id = Json(&row).member("id").and_then(Json::as_str).unwrap_or_default();
            row_count += 1;
            let result = match last_id.as_deref().map(|last_id| (*id).cmp(last_id)) {
                // `skip=1` would omit another row if the start document has been deleted.
                Some(std::cmp::Ordering::Equal) if row_count == 1 => return Ok(()),
                Some(order) if order.is_le() => Err(ReadError::Malformed(format!("the row {id:?} is not in id order"))),
                _ => emit(&id, extract_row_document(row.clone())),
            };
            *last_id = Some(id.into());
            result.map_err(|error| {
                rejection = Some(error);
                ReadError::Cancelled
            })
        };
        let result = match scanner.buffer().first() {
            Some(b'{') => read_wrapper(&mut scanner, Wrapper::AllDocs, &mut handle_item).map(|found| has_rows = found),
            _ => Ok(()),
        };
        match (rejection, result) {
            (Some(error), _) => Err(PageError::Permanent(error)),
            (None, Ok(())) if has_rows => Ok(row_count),
            (None, Err(error)) if row_count > 0 || matches!(error, ReadError::Io(_)) => {
                Err(PageError::transient(error))
            }
            _ => Err(PageError::permanent("this is not a CouchDB database: the response to _all_docs has no rows")),
        }
    }

    fn request_page(&mut self, start_id: Option<&str>, end_id: Option<&str>) -> Result<impl Read + use<>, PageError> {
        let url = format!("{}/_all_docs?include_docs=true&conflicts=true&limit={PAGE_ROWS}", self.url);
        let mut request = self.agent.get(url).header("Accept", "application/json");
        for (parameter, id) in [("startkey", start_id), ("endkey", end_id)] {
            request = request.query_pairs(id.map(|id| (parameter, serde_json::Value::from(id).to_string())));
        }
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let response = request.call().map_err(|error| match error {
            ureq::Error::Timeout(_) => PageError::transient(error),
            // Before the first response, the likely cause is a wrong URL or an untrusted certificate.
            _ if self.has_connected => PageError::transient(error),
            _ => PageError::permanent(error),
        })?;
        self.has_connected = true;
        let status = response.status();
        match status.as_u16() {
            200 => Ok(self.progress.wrap_read(response.into_body().into_reader())),
            401 | 403 => Err(PageError::permanent(format!(
                "authentication failed ({status}); put name@ before the host, and the password in {PASSWORD_VARIABLE}"
            ))),
            404 => Err(PageError::permanent("the database does not exist")),
            408 | 429 | 500.. => {
                let seconds = response.headers().get("Retry-After").and_then(|value| value.to_str().ok()?.parse().ok());
                Err(PageError::Transient {
                    cause: format!("status {status}"),
                    retry_after: seconds.map(Duration::from_secs),
                })
            }
            _ => Err(PageError::permanent(format!("unexpected status {status}"))),
        }
    }
}

/// Returns the `Authorization` header for the URL's `name:password`, or for its `name` and the password variable.
fn make_authorization(credentials: &str) -> Result<String, String> {
    let mut decoded: Vec<u8> = percent_encoding::percent_decode_str(credentials).collect();
    if !credentials.contains(':') {
        let password = std::env::var(PASSWORD_VARIABLE);
        let password =
            password.map_err(|error| format!("the URL has no password, and {PASSWORD_VARIABLE}: {error}"))?;
        decoded.extend(format!(":{password}").bytes());
    }
    Ok(format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(decoded)))
}
