//! Upserts a stream of documents: parses them on all cores, and writes them in several concurrent transactions.

mod bloom_filters;
mod group;
mod scheduler;
mod settings;

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, Stream, StreamExt};
pub use settings::{BloomSettings, BulkOptions, BulkReport, RejectedDocument};

use self::bloom_filters::BloomFilters;
use self::scheduler::Scheduler;
use super::write_many::MAX_GROUP_BYTES;
use super::{Collection, DocumentWrite};
use crate::json::{Fields, Json, Kind, Path, normalize_object};
use crate::{Error, InvalidKind, Result, Runtime};

/// How long a group waits for further input before it is written.
const MAX_GROUP_DELAY: Duration = Duration::from_millis(200);
const MAX_CONCURRENT_PARSERS: usize = 2;

impl Collection {
    /// Stores every document of a stream, replacing whatever is stored under its id.
    ///
    /// Each item is JSON text with a tag of your choice, such as its line number. A new document keeps its `_rev`, and a
    /// document that equals the stored one is not written, so repeating an upsert changes nothing. `on_rejection` is
    /// called for each document that is not stored.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> mango_layer::Result<()> {
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let cities = mango_layer::Store::embedded(&directory).await?.create_collection("cities").await?;
    /// let lines = [r#"{"_id":"oslo"}"#, r#"{"_id":"lima"}"#];
    /// let input = futures::stream::iter(lines.into_iter().map(Into::into).enumerate());
    /// let report = cities.upsert(input, &Default::default(), |bad| eprintln!("line {}: {}", bad.tag, bad.error)).await?;
    /// assert_eq!(report.stored, 2);
    /// # Ok(()) }
    /// ```
    pub async fn upsert<T: Clone + Send + 'static>(
        &self,
        input: impl Stream<Item = (T, Bytes)> + Send,
        options: &BulkOptions,
        on_rejection: impl FnMut(RejectedDocument<T>) + Send,
    ) -> Result<BulkReport<T>> {
        let id_path = options.id_field.as_deref().map(Path::parse).transpose()?;
        let filters = options.bloom.clone().map(|settings| BloomFilters::new(self, settings)).transpose()?;
        self.len().await?;
        let runtime = self.layer.database().runtime();
        let parse_group = |group: Vec<(T, Bytes)>| {
            let id_path = id_path.clone();
            runtime.spawn_task(async move {
                Ok(group.into_iter().map(|(tag, json)| (tag, parse_document(&json, id_path.as_ref()))).collect())
            })
        };
        let groups = group_input(input, self.layer.config().knobs.write_batch_documents, runtime);
        let mut groups = pin!(groups.map(parse_group).buffered(MAX_CONCURRENT_PARSERS));
        let mut scheduler = Scheduler::new(self, filters, options.skip_bad, on_rejection);
        while !scheduler.has_stopped()
            && let Some(group) = groups.next().await
        {
            scheduler.submit(group?).await;
        }
        Ok(scheduler.finish().await)
    }
}

/// Groups `input` by count, size and arrival time.
fn group_input<T>(
    input: impl Stream<Item = (T, Bytes)>,
    max_len: usize,
    runtime: &dyn Runtime,
) -> impl Stream<Item = Vec<(T, Bytes)>> {
    stream::unfold(Box::pin(input.peekable()), move |mut input| async move {
        let mut group = vec![input.next().await?];
        let mut byte_count = group[0].1.len();
        let fill = async {
            while group.len() < max_len
                && let Some(next) = input.as_mut().next_if(|(_, json)| byte_count + json.len() <= MAX_GROUP_BYTES).await
            {
                byte_count += group.push_mut(next).1.len();
            }
        };
        runtime.timeout(MAX_GROUP_DELAY, fill).await;
        Some((group, input))
    })
}

fn parse_document(json: &[u8], id_path: Option<&Path>) -> Result<DocumentWrite> {
    let json = normalize_object(json, &"the document")?;
    let document = Json(&json);
    let id = id_path.map(|path| match document.field(path).found() {
        Some(id) if id.is_integer() => Ok(String::from_utf8_lossy(id.0)),
        Some(id) if id.kind() == Kind::String => Ok(id.as_str().unwrap_or_default()),
        _ => Err(Error::invalid(
            InvalidKind::DocumentId,
            format!("the document has no string or integer at {path} to be its id"),
        )),
    });
    DocumentWrite::from_validated_json(document, id.transpose()?.as_deref())
}
