//! Keeps the rows whose id is also in a second range. Both are in id order, so the probe skips between the ids.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::FutureExt;

use crate::error::Result;
use crate::executor::context::StepContext;
use crate::executor::operator::{BufferedInput, Operator, RowBatch};
use crate::executor::row::Row;
use crate::keyspace::push_id;
use crate::kv::{KeyRange, Scan, StorageFuture};

const PROBE_PAGE_ROWS: usize = 512;

pub(crate) struct Intersection {
    input: BufferedInput,
    /// The position of the probed access path in the plan.
    probe: usize,
    /// The keys of the probe's last page that no row has passed yet.
    probe_keys: VecDeque<Bytes>,
    is_last_probe_page: bool,
}

impl Intersection {
    pub(crate) fn new(input: Box<dyn Operator>, probe: usize) -> Self {
        Self { input: BufferedInput::new(input), probe, probe_keys: VecDeque::new(), is_last_probe_page: false }
    }

    async fn intersect(&mut self, step: &StepContext<'_>, max_rows: usize) -> Result<RowBatch> {
        self.input.fill(step, max_rows).await?;
        let probe = &step.plan.paths[self.probe];
        let (range, mut rows) = (&probe.ranges[0], Vec::new());
        while let Some(row) = self.input.rows.front() {
            let mut expected_key = range.keys.begin.clone();
            push_id(&mut expected_key, &*row.id);
            while self.probe_keys.pop_front_if(|key| *key < expected_key).is_some() {}
            if self.probe_keys.is_empty() && !self.is_last_probe_page {
                if !rows.is_empty() {
                    break;
                }
                let keys = KeyRange { begin: expected_key.clone(), end: range.keys.end.clone() };
                let page = probe.source.read_stored_page(step.cx, Scan::new(keys, PROBE_PAGE_ROWS)).await?;
                step.shared.keys_examined.add(page.rows.len());
                (self.probe_keys, self.is_last_probe_page) =
                    (page.rows.into_iter().map(|(key, _)| key).collect(), !page.more);
            }
            let Some(probe_key) = self.probe_keys.front() else { return Ok(RowBatch { rows, is_last: true }) };
            let row = self.input.rows.pop_front().filter(|_| *probe_key == expected_key);
            rows.extend(row.map(|row| Row { satisfied: row.satisfied | range.satisfied_predicates, ..row }));
        }
        Ok(self.input.finish_batch(rows))
    }
}

impl Operator for Intersection {
    fn next_batch<'a>(&'a mut self, step: &'a StepContext<'a>, max_rows: usize) -> StorageFuture<'a, RowBatch> {
        self.intersect(step, max_rows).boxed()
    }

    fn rewind(&mut self, step: &StepContext<'_>, unconsumed: &mut Vec<Row>) {
        (self.probe_keys, self.is_last_probe_page) = (VecDeque::new(), false);
        self.input.rewind(step, unconsumed);
    }
}
