//! A service's own layout of documents, for tests of the layer without the store.

use mango_layer::kv::{Bytes, Isolation, Page, Scan};
use mango_layer::{Change, Document, Documents, Layer, Result, Scope};

use super::TestDatabase;

/// Stores each document under its id, with no terminator.
pub struct FlatLayout;

fn make_key(scope: Scope<'_>, id: &str) -> Vec<u8> {
    [scope.space(), b"flat/", id.as_bytes()].concat()
}

impl Documents for FlatLayout {
    async fn get(&self, scope: Scope<'_>, id: &str) -> Result<Option<Bytes>> {
        scope.get(&make_key(scope, id)).await
    }

    async fn scan(&self, scope: Scope<'_>, ids: Scan) -> Result<Page<Document>> {
        let prefix = make_key(scope, "");
        let Page { rows, more } = scope.scan(ids.within(&prefix)).await?;
        let rows = rows.into_iter().map(|(key, json)| Document::new(key.slice(prefix.len()..), json));
        Ok(Page { rows: rows.collect::<Result<_>>()?, more })
    }

    fn write(&self, scope: Scope<'_>, id: &str, _: Option<&[u8]>, new: Option<&[u8]>) {
        match new {
            Some(json) => scope.transaction().set(&make_key(scope, id), json),
            None => scope.transaction().clear(&make_key(scope, id)),
        }
    }
}

/// Opens a layer with [`FlatLayout`] and creates the collection `c`.
pub async fn create_layer(db: &TestDatabase) -> Layer {
    let layer = Layer::open(db.database(), &db.prefix, FlatLayout).await.unwrap();
    layer.create_collection("c").await.unwrap();
    layer
}

/// Writes one document of the collection `c` in a transaction of its own.
pub async fn put_document(layer: &Layer, id: &str, json: &str) -> Result<()> {
    layer.transact(|tx| async move { layer.bind(&*tx, "c").await?.update(Change::put(id, json)).await }).await
}

/// Writes or deletes documents of the collection `c` directly, so that no index is updated and nothing is validated.
pub async fn write_bypassing_indexes(layer: &Layer, documents: &[(String, Option<String>)]) {
    let write = layer.transact(|tx| async move {
        let bound = layer.bind(&*tx, "c").await?;
        for (id, json) in documents {
            FlatLayout.write(bound.scope(Isolation::Serializable)?, id, None, json.as_deref().map(str::as_bytes));
        }
        Ok(())
    });
    write.await.unwrap();
}
