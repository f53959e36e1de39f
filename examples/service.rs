//! A service that has its own documents, its own key layout and its own transactions, and uses the layer for indexes.
//!
//!     cargo run --example service --no-default-features --features fdb -- CLUSTER_FILE

use foundationdb::tuple::Subspace;
use foundationdb::{Database, FdbBindingError};
use mango_layer::kv::{Bytes, Page, Scan};
use mango_layer::{Change, Definition, Document, Documents, Layer, Query, Scope};
use std::sync::Arc;

/// Stores each document under `(service, "documents", collection, id)`.
struct DocumentStorage(Subspace);

impl Documents for DocumentStorage {
    async fn get(&self, scope: Scope<'_>, id: &str) -> mango_layer::Result<Option<Bytes>> {
        scope.get(&self.0.pack(&(scope.collection(), id))).await
    }

    async fn scan(&self, scope: Scope<'_>, ids: Scan) -> mango_layer::Result<Page<Document>> {
        // The tuple layer encodes a string as the type code 0x02, its bytes and the terminator 0x00.
        let prefix = [self.0.pack(&scope.collection()), vec![2]].concat();
        let page = scope.scan(ids.within(&prefix)).await?;
        let to_document = |(key, json): (Bytes, Bytes)| Document::new(key.slice(prefix.len()..key.len() - 1), json);
        Ok(Page { rows: page.rows.into_iter().map(to_document).collect::<Result<_, _>>()?, more: page.more })
    }

    fn write(&self, scope: Scope<'_>, id: &str, _old: Option<&[u8]>, new: Option<&[u8]>) {
        let key = self.0.pack(&(scope.collection(), id));
        match new {
            Some(json) => scope.transaction().set(&key, json),
            None => scope.transaction().clear(&key),
        }
    }
}

/// Returns the ids of one customer's orders, largest first.
pub async fn run(database: Database, service: &Subspace) -> Result<Vec<String>, FdbBindingError> {
    let database = Arc::new(database);
    let storage = DocumentStorage(service.subspace(&"documents"));
    let layer = &Layer::open(database.clone(), service.pack(&"indexes"), storage).await?;
    match layer.create_collection("orders").await {
        Ok(()) | Err(mango_layer::Error::CollectionExists { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    layer.indexes("orders").create("by_customer", Definition::btree(["customer", "total"])).await?.wait().await?;

    let largest_first: &Query = &r#"{"selector":{"customer":"ada"},"sort":[{"total":"desc"}]}"#.parse()?;
    let write_and_query = |tx: foundationdb::RetryableTransaction, _| async move {
        let mut orders = layer.bind(&*tx, "orders").await?;
        orders.update(Change::put("o1", r#"{"customer":"ada","total":12}"#)).await?;
        orders.update(Change::put("o2", r#"{"customer":"bob","total":99}"#)).await?;
        orders.update(Change::put("o3", r#"{"customer":"ada","total":40}"#)).await?;
        // The service's other writes commit atomically with the documents and their index entries.
        tx.set(&service.pack(&"last order"), b"o3");
        Ok(orders.find(largest_first).await?.documents.iter().map(|order| order.id().to_owned()).collect())
    };
    database.run(write_and_query).await
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster_file = std::env::args().nth(1).ok_or("give the path of a cluster file")?;
    #[expect(unsafe_code, reason = "starting the client is the program's job")]
    // SAFETY: this runs once, and the guard is dropped before the program exits.
    let _network = unsafe { foundationdb::boot() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let ids = runtime.block_on(run(Database::from_path(&cluster_file)?, &Subspace::all().subspace(&"example")))?;
    println!("{ids:?}");
    Ok(())
}
