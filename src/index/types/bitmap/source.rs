//! The intersection of a query's bitmap expressions, as a source of keys `(row number, id)`.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::try_join_all;

use super::expression::{Expression, RowSet};
use super::row_numbers::{read_id, read_row_number};
use crate::error::Result;
use crate::index::access_path::{ComputedCursor, ComputedSource, PredicateSet, SourceContext, collect_page};
use crate::index::context::Context;
use crate::index::descriptor::IndexDescriptor;
use crate::json::DocumentView;
use crate::keyspace::{push_element, push_id, split_element};
use crate::kv::{Page, Scan, StorageFuture};

pub(super) struct BitmapSource {
    /// The position of each predicate that has an expression, with that expression.
    pub(super) expressions: Vec<(usize, Expression)>,
    pub(super) indexes: Vec<Arc<IndexDescriptor>>,
}

impl BitmapSource {
    /// Returns the rows, and the predicates that hold for all of them.
    async fn evaluate(&self, cx: Context<'_>) -> Result<(RowSet, PredicateSet)> {
        let evaluations: Vec<_> = self.expressions.iter().map(|(_, expression)| expression.evaluate(cx)).collect();
        let results = try_join_all(evaluations).await?;
        let exact = self.expressions.iter().zip(&results).filter(|(_, (_, is_exact))| *is_exact);
        let satisfied = exact.map(|((position, _), _)| *position).collect();
        Ok((RowSet::intersect_all(results.into_iter().map(|(rows, _)| rows)), satisfied))
    }
}

fn encode_row_key(row: u64, id: &str) -> Vec<u8> {
    let mut key = Vec::new();
    push_element(&mut key, &row.to_be_bytes(), false);
    push_id(&mut key, id);
    key
}

impl ComputedSource for BitmapSource {
    fn indexes(&self) -> &[Arc<IndexDescriptor>] {
        &self.indexes
    }

    fn describe(&self) -> String {
        format!(
            "bitmap scan of {}",
            self.indexes.iter().map(|index| index.name.to_string()).collect::<Vec<_>>().join(", ")
        )
    }

    fn open_cursor(self: Arc<Self>) -> Box<dyn ComputedCursor> {
        Box::new(BitmapCursor { source: self, rows: None })
    }

    fn locate<'a>(
        &'a self,
        context: SourceContext<'a>,
        document: &'a DocumentView<'a>,
    ) -> StorageFuture<'a, Option<Vec<u8>>> {
        read_row_number(context.cx, document.id).map(|row| Ok(row?.map(|row| encode_row_key(row, document.id)))).boxed()
    }

    fn count<'a>(&'a self, cx: Context<'a>) -> StorageFuture<'a, Option<(u64, PredicateSet)>> {
        self.evaluate(cx).map(|result| result.map(|(rows, satisfied)| Some((rows.count_rows(), satisfied)))).boxed()
    }
}

struct BitmapCursor {
    source: Arc<BitmapSource>,
    /// Evaluated once for each snapshot, because the chunks of a range of values cannot be read in row order.
    rows: Option<RowSet>,
}

impl ComputedCursor for BitmapCursor {
    fn read_page<'a>(&'a mut self, SourceContext { cx, .. }: SourceContext<'a>, scan: Scan) -> StorageFuture<'a, Page> {
        async move {
            let rows = match &mut self.rows {
                Some(rows) => rows,
                unevaluated => unevaluated.insert(self.source.evaluate(cx).await?.0),
            };
            let start = split_element(&scan.range.begin).and_then(|(row, rest)| Some((row.try_into().ok()?, rest)));
            // A lower bound that ends in the successor byte excludes its own row.
            let mut next_row = start
                .map_or(0, |(row, rest)| u64::from_be_bytes(row).saturating_add(u64::from(rest.ends_with(&[0, 0]))));
            let mut keys = Vec::new();
            while keys.len() < scan.limit {
                let batch: Vec<u64> = rows.list_rows_from(next_row).take(scan.limit - keys.len()).collect();
                let Some(last_row) = batch.last().filter(|&&row| row < u64::MAX) else { break };
                next_row = last_row + 1;
                let ids = try_join_all(batch.iter().map(|row| read_id(cx, *row)).collect::<Vec<_>>()).await?;
                // A deferred index can still have the bit of a deleted document, whose row has no id.
                let found = batch.iter().zip(ids).filter_map(|(row, id)| Some(encode_row_key(*row, &id?)));
                keys.extend(found.filter(|key| scan.range.contains(key)));
            }
            Ok(collect_page(keys.into_iter(), &scan))
        }
        .boxed()
    }

    fn invalidate(&mut self) {
        self.rows = None;
    }
}
