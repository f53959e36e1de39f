//! The interface through which the layer reads and writes the documents of its host.

use bytes::Bytes;
use bytestring::ByteString;
use futures::FutureExt;

use crate::error::{Error, InvalidKind, Limit, Result};
use crate::kv::{CursorRow, Isolation, Page, Scan, StorageFuture, Transaction};

/// The maximum size of a document id, in bytes.
pub const MAX_ID_BYTES: usize = 2000;

/// A stored JSON object and its id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Document {
    pub(crate) id: ByteString,
    pub(crate) json: Bytes,
}

impl Document {
    /// Pairs an id with its JSON text. Fails if `id` is not UTF-8.
    #[inline]
    pub fn new(id: impl Into<Bytes>, json: impl Into<Bytes>) -> Result<Self> {
        let corruption = |cause| Error::corruption(format!("a document id is not UTF-8: {cause}"));
        Ok(Self { id: ByteString::try_from(id.into()).map_err(corruption)?, json: json.into() })
    }

    /// Returns the id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the JSON text. In the results of a query with `fields`, it contains only those fields.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// Returns the JSON text without copying it.
    pub fn into_json(self) -> Bytes {
        self.json
    }

    /// Deserializes the JSON text.
    pub fn parse<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T> {
        Ok(serde_json::from_slice(&self.json)?)
    }
}

impl CursorRow for Document {
    fn key(&self) -> &[u8] {
        self.id.as_bytes()
    }

    fn byte_len(&self) -> usize {
        self.id.len() + self.json.len()
    }

    /// The byte 1 rather than 0, because the host's key may have a zero byte after the id.
    fn bound_after(id: &[u8]) -> Vec<u8> {
        [id, &[1]].concat()
    }
}

/// The transaction and the collection in which a [`Documents`] method operates.
///
/// Its reads have the isolation level that the calling operation requires.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub(crate) transaction: &'a dyn Transaction,
    pub(crate) isolation: Isolation,
    pub(crate) collection: &'a str,
    pub(crate) space: &'a [u8],
}

impl<'a> Scope<'a> {
    /// Reads one key.
    pub fn get(&self, key: &[u8]) -> StorageFuture<'a, Option<Bytes>> {
        self.transaction.get(key, self.isolation)
    }

    /// Reads one page of a range.
    pub fn scan(&self, scan: Scan) -> StorageFuture<'a, Page> {
        self.transaction.scan(scan, self.isolation)
    }

    /// Returns the transaction, for writes.
    pub fn transaction(&self) -> &'a dyn Transaction {
        self.transaction
    }

    /// Returns the name of the collection.
    pub fn collection(&self) -> &'a str {
        self.collection
    }

    /// Returns a short key prefix that the host may use. Dropping the collection clears it.
    pub fn space(&self) -> &'a [u8] {
        self.space
    }
}

impl std::fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scope").field("collection", &self.collection).finish_non_exhaustive()
    }
}

/// The host's storage layout for its documents.
///
/// The layer calls [`write`](Self::write) in the same step in which it updates the indexes, so the two cannot diverge.
/// An id is UTF-8 without a zero byte, and a document is a JSON object without repeated names. The
/// [crate documentation](crate) has an example.
pub trait Documents: Send + Sync + 'static {
    /// Reads the JSON text of one document.
    fn get(&self, scope: Scope<'_>, id: &str) -> impl Future<Output = Result<Option<Bytes>>> + Send;

    /// Reads one page of the documents in the range `ids`, in the byte order of their ids, or in reverse if `ids` says so.
    ///
    /// If a key is a prefix, the id, and optionally a zero byte (as in a tuple), read `ids.within(prefix)`.
    fn scan(&self, scope: Scope<'_>, ids: Scan) -> impl Future<Output = Result<Page<Document>>> + Send;

    /// Replaces `old` with `new`. `None` for `new` deletes the document.
    fn write(&self, scope: Scope<'_>, id: &str, old: Option<&[u8]>, new: Option<&[u8]>);

    /// Returns the number of documents, if that is cheap. It is used only to report progress.
    fn count(&self, scope: Scope<'_>) -> impl Future<Output = Result<Option<u64>>> + Send {
        let _ = scope;
        async { Ok(None) }
    }

    /// Whether every stored document was validated when it was written. If so, builds and queries skip parsing it again.
    fn stores_validated_json(&self) -> bool {
        false
    }
}

/// The object-safe form of [`Documents`], so that no other type of the layer is generic.
pub(crate) trait DynDocuments: Send + Sync {
    fn get<'a>(&'a self, scope: Scope<'a>, id: &'a str) -> StorageFuture<'a, Option<Bytes>>;
    fn scan<'a>(&'a self, scope: Scope<'a>, ids: Scan) -> StorageFuture<'a, Page<Document>>;
    fn write(&self, scope: Scope<'_>, id: &str, old: Option<&[u8]>, new: Option<&[u8]>);
    fn count<'a>(&'a self, scope: Scope<'a>) -> StorageFuture<'a, Option<u64>>;
    fn stores_validated_json(&self) -> bool;
}

impl<D: Documents> DynDocuments for D {
    fn get<'a>(&'a self, scope: Scope<'a>, id: &'a str) -> StorageFuture<'a, Option<Bytes>> {
        Documents::get(self, scope, id).boxed()
    }

    fn scan<'a>(&'a self, scope: Scope<'a>, ids: Scan) -> StorageFuture<'a, Page<Document>> {
        async move {
            let page = Documents::scan(self, scope, ids.clone()).await?;
            validate_scan_order(&ids, &page.rows).map(|()| page)
        }
        .boxed()
    }

    fn write(&self, scope: Scope<'_>, id: &str, old: Option<&[u8]>, new: Option<&[u8]>) {
        Documents::write(self, scope, id, old, new);
    }

    fn count<'a>(&'a self, scope: Scope<'a>) -> StorageFuture<'a, Option<u64>> {
        Documents::count(self, scope).boxed()
    }

    fn stores_validated_json(&self) -> bool {
        Documents::stores_validated_json(self)
    }
}

/// A page that is unordered or outside its range would make a cursor skip documents or never end.
fn validate_scan_order(scan: &Scan, documents: &[Document]) -> Result<()> {
    let invalid = |document: &Document, problem: String| {
        let reason = format!("`Documents::scan` must return ids in byte order, and returned it {problem}");
        Err(Error::InvalidStoredDocument { id: document.id().into(), reason })
    };
    let is_unordered = |[a, b]: &&[Document; 2]| if scan.reverse { a.key() <= b.key() } else { a.key() >= b.key() };
    if let Some([previous, document]) = documents.array_windows().find(is_unordered) {
        return invalid(document, format!("after {:?}", previous.id()));
    }
    match documents.first().into_iter().chain(documents.last()).find(|document| !scan.range.contains(document.key())) {
        Some(document) => invalid(document, "outside the requested range".into()),
        None => Ok(()),
    }
}

/// Fails unless `id` is a valid document id: not empty, without a zero byte and at most [`MAX_ID_BYTES`] long.
pub fn validate_id(id: &str) -> Result<()> {
    if id.len() > MAX_ID_BYTES {
        let subject = format!("the document id that starts {:?}", &id[..id.floor_char_boundary(40)]);
        return Err(Error::limit_exceeded(Limit::InputBytes, subject, id.len(), MAX_ID_BYTES));
    }
    if id.is_empty() || id.contains('\0') {
        let reason = format!("the document id {id:?} is empty or contains a zero byte");
        return Err(Error::invalid(InvalidKind::DocumentId, reason));
    }
    Ok(())
}
