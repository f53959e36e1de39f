//! The store's keys, under the host prefix of each collection.
//!
//! ```text
//! (0, id)        the document, or the length of a chunked one
//! (1, id, n)     the chunks of a large document
//! (2, shard)     one shard of the document count
//! (3, shard)     the token of the upsert whose Bloom filters are valid
//! (4, id)        a system document: `_design/…`, `_local/…` or `_security`
//! ```

use bytes::{Buf, Bytes};
use foundationdb_tuple::{TuplePack, pack_into};
use futures::future::try_join_all;

use crate::kv::{MutationType, Page, Scan, chunked_value, decode_counter};
use crate::{Document, Documents, Error, MAX_ID_BYTES, Result, Runtime, Scope};

const DOCUMENTS: u32 = 0;
const CHUNKS: u32 = 1;
const COUNTS: u32 = 2;
const TOKENS: u32 = 3;
const SYSTEM_DOCUMENTS: u32 = 4;

/// Every insert writes one count and one token, so both are sharded to avoid a hot key.
const SHARD_COUNT: u32 = 16;
/// A page ends when its documents total this size.
const MAX_PAGE_BYTES: usize = 4 << 20;

pub(super) struct Layout;

/// System documents are stored, but neither indexed, counted nor returned by queries.
pub(super) fn is_system_id(id: &str) -> bool {
    id.starts_with('_')
}

fn encode_key(scope: Scope<'_>, elements: impl TuplePack) -> Vec<u8> {
    let mut key = Vec::with_capacity(scope.space().len() + 48);
    key.extend_from_slice(scope.space());
    pack_into(&elements, &mut key);
    key
}

fn encode_document_key(scope: Scope<'_>, id: &str) -> Vec<u8> {
    encode_key(scope, (if is_system_id(id) { SYSTEM_DOCUMENTS } else { DOCUMENTS }, id))
}

async fn read_chunks(scope: Scope<'_>, id: &str, header: Bytes) -> Result<Bytes> {
    Box::pin(chunked_value::assemble(scope.transaction(), header, || encode_key(scope, (CHUNKS, id)))).await
}

async fn scan_subspace(scope: Scope<'_>, subspace: u32, ids: Scan) -> Result<Page<Document>> {
    const STRING_TAG: u8 = 2;
    let mut prefix = encode_key(scope, subspace);
    prefix.push(STRING_TAG);
    let page = scope.scan(ids.within(&prefix)).await?;
    let (mut rows, mut byte_count) = (Vec::with_capacity(page.rows.len()), 0);
    for (mut id, mut json) in page.rows {
        if byte_count >= MAX_PAGE_BYTES {
            return Ok(Page { rows, more: true });
        }
        if id.len() <= prefix.len() || !id.ends_with(&[0]) {
            return Err(Error::corruption(format!("document key {} does not end in an id", id.escape_ascii())));
        }
        id.truncate(id.len() - 1);
        id.advance(prefix.len());
        if chunked_value::is_chunked(&json) {
            json = read_chunks(scope, &String::from_utf8_lossy(&id), json).await?;
        }
        byte_count += json.len();
        rows.push(Document::new(id, json)?);
    }
    Ok(Page { rows, more: page.more })
}

impl Documents for Layout {
    async fn get(&self, scope: Scope<'_>, id: &str) -> Result<Option<Bytes>> {
        if id.len() > MAX_ID_BYTES {
            return Ok(None);
        }
        match scope.get(&encode_document_key(scope, id)).await? {
            Some(header) if chunked_value::is_chunked(&header) => read_chunks(scope, id, header).await.map(Some),
            stored => Ok(stored),
        }
    }

    fn scan(&self, scope: Scope<'_>, ids: Scan) -> impl Future<Output = Result<Page<Document>>> + Send {
        scan_subspace(scope, DOCUMENTS, ids)
    }

    fn write(&self, scope: Scope<'_>, id: &str, old: Option<&[u8]>, new: Option<&[u8]>) {
        let (key, chunk_prefix) = (encode_document_key(scope, id), || encode_key(scope, (CHUNKS, id)));
        chunked_value::write(scope.transaction(), &key, chunk_prefix, old.map_or(0, <[u8]>::len), new);
    }

    async fn count(&self, scope: Scope<'_>) -> Result<Option<u64>> {
        let shards = read_shards(scope, COUNTS).await?;
        let sum = shards
            .iter()
            .try_fold(0_i64, |sum, shard| decode_counter(shard.as_deref()).map(|count| sum.wrapping_add(count)))?;
        Ok(Some(sum.try_into().unwrap_or(0)))
    }

    fn stores_validated_json(&self) -> bool {
        true
    }
}

async fn read_shards(scope: Scope<'_>, subspace: u32) -> Result<Vec<Option<Bytes>>> {
    try_join_all((0..SHARD_COUNT).map(|shard| scope.get(&encode_key(scope, (subspace, shard)))).collect::<Vec<_>>())
        .await
}

pub(super) async fn scan_system_documents(scope: Scope<'_>, ids: Scan) -> Result<Page<Document>> {
    scan_subspace(scope, SYSTEM_DOCUMENTS, ids).await
}

fn encode_random_shard(scope: Scope<'_>, subspace: u32, runtime: &dyn Runtime) -> Vec<u8> {
    encode_key(scope, (subspace, runtime.random_u64() % u64::from(SHARD_COUNT)))
}

pub(super) fn update_document_count(scope: Scope<'_>, difference: i64, runtime: &dyn Runtime) {
    if difference != 0 {
        scope.transaction().atomic(
            &encode_random_shard(scope, COUNTS, runtime),
            MutationType::Add,
            &difference.to_le_bytes(),
        );
    }
}

/// Proves to one upsert that no other writer has inserted a document since it acquired the token.
pub(super) type InsertToken = [u8; 16];

pub(super) fn acquire_token(scope: Scope<'_>, token: InsertToken) {
    (0..SHARD_COUNT).for_each(|shard| scope.transaction().set(&encode_key(scope, (TOKENS, shard)), &token));
}

pub(super) async fn is_token_valid(scope: Scope<'_>, token: InsertToken) -> Result<bool> {
    Ok(read_shards(scope, TOKENS).await?.iter().all(|shard| shard.as_deref() == Some(&token)))
}

/// Every transaction that inserts a document calls this, unless it has verified its own token.
pub(super) fn invalidate_token(scope: Scope<'_>, runtime: &dyn Runtime) {
    scope.transaction().clear(&encode_random_shard(scope, TOKENS, runtime));
}

pub(super) fn release_token(scope: Scope<'_>, token: InsertToken) {
    for shard in 0..SHARD_COUNT {
        scope.transaction().atomic(&encode_key(scope, (TOKENS, shard)), MutationType::CompareAndClear, &token);
    }
}
