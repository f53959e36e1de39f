//! Drops rows whose id has recently occurred, so that a document with many entries is usually fetched once.

use std::collections::HashSet;

use futures::FutureExt;

use crate::executor::context::StepContext;
use crate::executor::operator::{Operator, RowBatch};
use crate::executor::row::{Row, hash_id};
use crate::kv::StorageFuture;

const MAX_IDS: usize = 100_000;

pub(crate) struct SkipSeenIds {
    input: Box<dyn Operator>,
    seen_ids: HashSet<u128>,
}

impl SkipSeenIds {
    pub(crate) fn new(input: Box<dyn Operator>) -> Self {
        Self { input, seen_ids: HashSet::new() }
    }
}

impl Operator for SkipSeenIds {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        async move {
            let mut batch = self.input.next_batch(step, max_rows).await?;
            if self.seen_ids.len() >= MAX_IDS {
                self.seen_ids.clear();
            }
            batch.rows.retain(|row| self.seen_ids.insert(hash_id(&row.id)));
            Ok(batch)
        }
        .boxed()
    }

    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        self.seen_ids.clear();
        self.input.rewind(step, unconsumed);
    }
}
