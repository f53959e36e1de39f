//! The baseline on FoundationDB: a client with precomputed keys that reads and writes only documents and entries.
//!
//! It reads the keys that the layer wrote, and writes copies of them under an unused collection number. It therefore
//! depends on the key layout in `docs/format.md`.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foundationdb::options::StreamingMode;
use foundationdb::tuple::{Element, Subspace, pack, unpack};
use foundationdb::{Database, RangeOption, RetryableTransaction};
use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};
use mango_layer::kv::{Bytes, Isolation, KeyRange, Scan};

use crate::context::BenchContext;
use crate::data::Dataset;
use crate::workloads::{MAX_RESULTS, PAGE_SIZE, ReadRequest, SetupStep, System, make_sort_key};

/// The key-value pair of one document, followed by those of its entries in index order.
type Record = Vec<(Vec<u8>, Bytes)>;

const MAX_CONCURRENT_TRANSACTIONS: usize = 4;

pub struct BareClient {
    pub database: Database,
    dataset: &'static Dataset,
    layer_database: mango_layer::kv::Database,
    layer_subspace: Subspace,
    bare_subspace: Subspace,
    records: OnceLock<Vec<Record>>,
    /// Indexes into `records`, in key order.
    key_order: OnceLock<Vec<usize>>,
    /// The generation number of the layer's first index. Each index allocates two numbers: its own and a generation's.
    first_generation: AtomicUsize,
}

/// A prepared read: `ranges` are scanned in order until `limit` rows are read.
pub struct RangeRead {
    ranges: Vec<KeyRange>,
    limit: usize,
    reverse: bool,
    /// The subspace from which to fetch each entry's document, or `None` to fetch nothing.
    documents: Option<Subspace>,
}

fn make_range_option(range: &KeyRange, limit: Option<usize>, reverse: bool) -> RangeOption<'_> {
    RangeOption { limit, reverse, mode: StreamingMode::WantAll, ..(&range.begin[..], &range.end[..]).into() }
}

/// Encodes `text` as the layer encodes a string in an entry key.
fn encode_text_element(text: &str) -> Vec<u8> {
    pack(&[&[9], &make_sort_key(text)[..], &[1]].concat())
}

/// Returns the last tuple element of `key`, which is the encoded document id.
fn extract_id(key: &[u8]) -> &[u8] {
    &key[key[..key.len() - 1].iter().rposition(|byte| *byte == 0).unwrap() + 1..]
}

/// Returns the documents per batch: at most `max_count`, and on average at most `max_count` kB, as in the layer.
fn compute_batch_size(dataset: &Dataset, max_count: usize) -> usize {
    (max_count * 1000 * dataset.lines.len() / dataset.lines.iter().map(Bytes::len).sum::<usize>()).clamp(1, max_count)
}

impl BareClient {
    pub fn new(bench: &BenchContext, cluster_file: &str) -> Self {
        let collection = |collection_number| Subspace::from_bytes(&bench.prefix[..]).subspace(&(7, collection_number));
        Self {
            database: Database::from_path(cluster_file).unwrap(),
            dataset: bench.dataset,
            layer_database: bench.database.clone(),
            layer_subspace: collection(1),
            bare_subspace: collection(99),
            records: OnceLock::new(),
            key_order: OnceLock::new(),
            first_generation: 2.into(),
        }
    }

    fn record(&self, index: usize) -> &Record {
        &self.records.get().unwrap()[index % self.dataset.lines.len()]
    }

    /// Reads the layer's keys, moves them to `bare_subspace` and groups them by document, in data set order.
    async fn copy_records(&self) -> Vec<Record> {
        let (mut scan, mut records_by_id) =
            (Scan::new(KeyRange::prefixed(self.layer_subspace.bytes()), 10_000), HashMap::<String, Record>::new());
        loop {
            let request = &scan;
            let page = self
                .layer_database
                .read(|tx| async move { tx.scan(request.clone(), Isolation::Snapshot).await })
                .await
                .unwrap();
            for (key, value) in &page.rows {
                if let Some(Element::String(id)) = unpack::<Vec<Element>>(key).unwrap().pop() {
                    let key = [self.bare_subspace.bytes(), &key[self.layer_subspace.bytes().len()..]].concat();
                    records_by_id.entry(id.into()).or_default().push((key, value.clone()));
                }
            }
            let Some((last, _)) = page.rows.last().filter(|_| page.more) else { break };
            scan.range.begin = [&last[..], &[0]].concat();
        }
        self.dataset.cities.iter().map(|city| records_by_id.remove(&city.id).unwrap()).collect()
    }

    /// In one transaction, reads each document key, clears `cleared_key` and writes `records`.
    async fn write_records(&self, records: &[Record], cleared_key: Option<&[u8]>) {
        let attempt = |tx: RetryableTransaction, _| async move {
            try_join_all(records.iter().map(|record| tx.get(&record[0].0, false))).await?;
            cleared_key.into_iter().for_each(|key| tx.clear(key));
            records.iter().flatten().for_each(|(key, value)| tx.set(key, value));
            Ok(())
        };
        self.database.run(attempt).await.unwrap();
    }

    /// In one transaction, scans the documents at `record_indexes`, which are adjacent in key order, and writes their
    /// entries.
    async fn index_documents(&self, record_indexes: &[usize]) {
        let [first, last] =
            [record_indexes[0], record_indexes[record_indexes.len() - 1]].map(|index| &self.record(index)[0].0);
        let range = &KeyRange { begin: first.clone(), end: KeyRange::single(last).end };
        let attempt = |tx: RetryableTransaction, _| async move {
            let pages = tx.get_ranges(make_range_option(range, None, false), false);
            assert_eq!(
                pages.try_fold(0, |row_count, page| async move { Ok(row_count + page.len()) }).await?,
                record_indexes.len()
            );
            record_indexes
                .iter()
                .flat_map(|index| &self.record(*index)[1..])
                .for_each(|(key, value)| tx.set(key, value));
            Ok(())
        };
        self.database.run(attempt).await.unwrap();
    }

    /// Like [`System::read`] for one range, but with a mapped range read: the storage server fetches the documents.
    pub async fn read_mapped(&self, read: &RangeRead) -> usize {
        // The id follows the six prefix elements and the indexed fields.
        let id = if read.reverse { "{K[8]}" } else { "{K[7]}" };
        let mapper = read.documents.as_ref().unwrap().pack(&(id, "{...}"));
        let tx = self.database.create_trx().unwrap();
        let pages =
            tx.get_mapped_ranges(make_range_option(&read.ranges[0], Some(read.limit), read.reverse), &mapper, false);
        pages
            .try_fold(0, |row_count, row| {
                std::future::ready(Ok(row_count + row.iter().map(|mapping| mapping.key_values().len()).sum::<usize>()))
            })
            .await
            .unwrap()
    }
}

impl System for BareClient {
    const NAME: &str = "bare";
    type PreparedRead = RangeRead;

    async fn prepare_step(&self, step: SetupStep) {
        if step == SetupStep::Load {
            self.records.set(self.copy_records().await).unwrap();
            let mut key_order = Vec::from_iter(0..self.dataset.lines.len());
            key_order.sort_by_key(|index| &self.record(*index)[0].0);
            self.key_order.set(key_order).unwrap();
        }
    }

    async fn run_step(&self, step: SetupStep) {
        match (step, self.records.get().zip(self.key_order.get())) {
            (SetupStep::Load, Some((records, _))) => {
                let batches = stream::iter(records.chunks(compute_batch_size(self.dataset, 500)));
                batches.for_each_concurrent(MAX_CONCURRENT_TRANSACTIONS, |batch| self.write_records(batch, None)).await;
            }
            (SetupStep::CreateIndexes, Some((_, key_order))) => {
                let batches = stream::iter(key_order.chunks(compute_batch_size(self.dataset, 1000)));
                batches.for_each_concurrent(MAX_CONCURRENT_TRANSACTIONS, |batch| self.index_documents(batch)).await;
            }
            (SetupStep::DropIndexes, _) => {
                self.first_generation.fetch_add(6, Relaxed);
                let tx = self.database.create_trx().unwrap();
                tx.clear_subspace_range(&self.bare_subspace.subspace(&4));
                tx.commit().await.unwrap();
            }
            _ => {}
        }
    }

    fn prepare_read(&self, read: &ReadRequest) -> RangeRead {
        let make_entry_prefix = |index: usize, text: &str| {
            [
                self.layer_subspace.pack(&(4, self.first_generation.load(Relaxed) + 2 * index, 0)),
                encode_text_element(text),
            ]
            .concat()
        };
        let make_population_range = |country: &str, city_index: usize| {
            let population = pack(&unpack::<Vec<Element>>(&self.record(city_index)[2].0).unwrap()[7]);
            KeyRange {
                begin: [make_entry_prefix(1, country), population].concat(),
                ..KeyRange::prefixed(&make_entry_prefix(1, country))
            }
        };
        let documents = Some(self.layer_subspace.subspace(&(0, 0)));
        let scan_prefix = |prefix: Vec<u8>, documents| RangeRead {
            ranges: vec![KeyRange::prefixed(&prefix)],
            limit: MAX_RESULTS,
            reverse: false,
            documents,
        };
        match read {
            // Only the workload `fresh` writes a name with " #", and it writes to `bare_subspace`.
            ReadRequest::Point(name) if name.contains(" #") => scan_prefix(
                [self.bare_subspace.pack(&(4, 2, 0)), encode_text_element(name)].concat(),
                Some(self.bare_subspace.subspace(&(0, 0))),
            ),
            ReadRequest::Point(name) => scan_prefix(make_entry_prefix(0, name), documents),
            ReadRequest::Array(alias) => scan_prefix(make_entry_prefix(3, alias), documents),
            ReadRequest::Scan(..) => {
                RangeRead { limit: usize::MAX, ..scan_prefix(self.layer_subspace.pack(&(0, 0)), None) }
            }
            ReadRequest::In { countries, city_index } => RangeRead {
                ranges: countries.iter().map(|country| make_population_range(country, *city_index)).collect(),
                limit: PAGE_SIZE,
                reverse: false,
                documents,
            },
            ReadRequest::Range { city_index, is_covered } => RangeRead {
                ranges: vec![make_population_range(&self.dataset.cities[*city_index].country, *city_index)],
                limit: PAGE_SIZE,
                reverse: true,
                documents: documents.filter(|_| !is_covered),
            },
        }
    }

    async fn read(&self, RangeRead { ranges, limit, reverse, documents }: &RangeRead) -> Option<usize> {
        let (tx, mut row_count, mut keys) = (self.database.create_trx().unwrap(), 0, Vec::new());
        for range in ranges {
            let mut next_request = (row_count < *limit)
                .then(|| make_range_option(range, Some((limit - row_count).min(1 << 30)), *reverse));
            while let Some(request) = next_request {
                let page = tx.get_range(&request, 1, true).await.unwrap();
                row_count += page.len();
                if let Some(documents) = documents {
                    keys.extend(page.iter().map(|entry| [documents.bytes(), extract_id(entry.key())].concat()));
                }
                next_request = request.next_range(&page);
            }
        }
        let fetched = try_join_all(keys.iter().map(|key| tx.get(key, true)).collect::<Vec<_>>()).await.unwrap();
        assert!(fetched.iter().all(Option::is_some));
        // A full scan reads every document but evaluates no predicate, so it has no result count.
        (*limit != usize::MAX).then_some(row_count)
    }

    async fn insert(&self, index: usize, name: Option<&str>) {
        let suffix = format!("-{index}\0");
        let append_suffix =
            |(key, value): &(Vec<u8>, Bytes)| ([&key[..key.len() - 1], suffix.as_bytes()].concat(), value.clone());
        let mut record: Record = self.record(index).iter().map(append_suffix).collect();
        if let Some(name) = name {
            record[1].0 =
                [&self.bare_subspace.pack(&(4, 2, 0)), &encode_text_element(name), extract_id(&record[1].0)].concat();
        }
        self.write_records(&[record], None).await;
    }

    /// Reads the document, then in a second transaction writes it and replaces one entry.
    async fn update(&self, index: usize) {
        let [document, _, (entry, value), _] = &self.record(index)[..] else { unreachable!() };
        self.database.create_trx().unwrap().get(&document.0, true).await.unwrap().unwrap();
        self.write_records(&[vec![document.clone(), ([&entry[..], &[1]].concat(), value.clone())]], Some(entry)).await;
    }

    async fn compute_checksum(&self) -> Option<u64> {
        None
    }
}
