//! Measures the recall of a vector index on its own documents.

use rand::prelude::*;
use serde_json::json;

use super::index::Index;
use super::query_stream::QueryStream;
use crate::catalog::Definition;
use crate::error::{Error, InvalidKind, Result};
use crate::index::ExactNeighbors;
use crate::json::DocumentView;
use crate::planner::{Query, QueryMode};

impl Index {
    /// Returns the fraction of the true `k` nearest neighbors that this vector index finds, with `samples` random
    /// documents as the queries. It reads the collection twice.
    pub async fn recall(&self, k: usize, samples: usize, nprobe: Option<usize>) -> Result<f64> {
        let (layer, collection) = (&self.collection.layer, &*self.collection.name);
        let schema = layer.state.get_latest_schema(collection).await?;
        let invalid = |reason| {
            Error::invalid(InvalidKind::Argument, format!("cannot measure recall: index {} {reason}", self.name))
        };
        let definition =
            schema.readable_generations().find(|index| index.uuid == self.uuid).map(|index| &index.definition);
        let (definition, mut exact) = definition
            .and_then(|definition| Some((definition, ExactNeighbors::new(definition, k)?)))
            .ok_or_else(|| invalid("is not an active vector index"))?;

        // A reservoir sample, seeded so that the measurement is repeatable.
        let (mut queries, mut vector_count, mut random) = (Vec::new(), 0, StdRng::seed_from_u64(0));
        self.visit_documents(definition, |document| {
            let Some(vector) = exact.extract_vector(document) else { return };
            vector_count += 1;
            if queries.len() < samples {
                queries.push((document.id.to_owned(), vector));
            } else if let Some(replaced) = queries.get_mut(random.random_range(0..vector_count)) {
                *replaced = (document.id.into(), vector);
            }
        })
        .await?;
        exact.set_queries(&queries);
        self.visit_documents(definition, |document| exact.add_document(document)).await?;

        let (mut found_count, mut expected_count) = (0, 0);
        for ((_, vector), neighbors) in queries.iter().zip(exact.into_ids()) {
            let nearest =
                nprobe.map_or(json!({"vector": vector}), |nprobe| json!({"vector": vector, "nprobe": nprobe}));
            let query = json!({
                "selector": {&definition.fields[0].field: {"$nearest": nearest}},
                "use_index": [self.name.design(), self.name.name],
                // The document itself is one of the results.
                "limit": k.saturating_add(1),
            });
            let results = QueryStream::start(layer, collection, &query.try_into()?, QueryMode::Documents)
                .await?
                .collect()
                .await?
                .documents;
            found_count += neighbors.iter().filter(|id| results.iter().any(|result| result.id() == *id)).count();
            expected_count += neighbors.len();
        }
        if expected_count == 0 {
            Err(invalid("has fewer than two vectors"))
        } else {
            Ok(found_count as f64 / expected_count as f64)
        }
    }

    /// Calls `visit` with each document that matches the filter of `definition`.
    async fn visit_documents(&self, definition: &Definition, mut visit: impl FnMut(&DocumentView<'_>)) -> Result<()> {
        let query = Query::parse(format!(r#"{{"selector":{}}}"#, definition.filter.as_deref().unwrap_or("{}")))?;
        let mut stream = QueryStream::start(
            &self.collection.layer,
            &self.collection.name,
            &query.with_limit(u64::MAX),
            QueryMode::Documents,
        )
        .await?;
        while let Some(batch) = stream.next_batch().await? {
            batch.iter().for_each(|document| visit(&DocumentView::from_json(document.id(), document.json())));
        }
        Ok(())
    }
}
