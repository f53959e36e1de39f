//! The vector index type and its entries.

use std::sync::Arc;

use futures::FutureExt;

use super::model::{ModelCache, encode_cell_prefix};
use super::search::NearestSearch;
use super::settings::{Settings, TYPE_NAME};
use super::trainer::{VectorTrainer, get_min_training_size};
use crate::catalog::Definition;
use crate::collation::Collator;
use crate::config::Knobs;
use crate::documents::Document;
use crate::error::Result;
use crate::index::context::Context;
use crate::index::descriptor::IndexDescriptor;
use crate::index::entry::{Effect, Entry};
use crate::index::maintainer::{
    IndexMaintainer, IndexMaintainerFactory, SearchIndex, SearchRequest, TrainableIndex, Trainer,
};
use crate::index::search::Search;
use crate::index::types::counter::Counter;
use crate::json::{DocumentView, Fields, Json, Path};
use crate::keyspace::push_id;
use crate::kv::{KeyRange, StorageFuture};
use crate::selector::parse_vector;

/// An index is retrained when it has this many times the vectors on which it was trained.
const RETRAINING_GROWTH_FACTOR: u64 = 4;

pub(crate) struct VectorFactory;

impl IndexMaintainerFactory for VectorFactory {
    fn name(&self) -> &'static str {
        TYPE_NAME
    }

    fn aliases(&self) -> &'static [(&'static str, Option<(&'static str, &'static str)>)] {
        &[
            ("ivf_flat", Some(("quantizer", "flat"))),
            ("ivf_sq", Some(("quantizer", "sq"))),
            ("ivf_pq", Some(("quantizer", "pq"))),
        ]
    }

    fn build_properties(&self) -> &'static [&'static str] {
        &["metric", "dimension", "nlist", "quantizer", "subvectors"]
    }

    fn query_properties(&self) -> &'static [&'static str] {
        &["nprobe"]
    }

    fn open(&self, definition: &Definition, _: &'static Collator) -> Result<Box<dyn IndexMaintainer>> {
        Ok(Box::new(VectorIndex(ModelCache::new(Settings::parse(definition)?))))
    }

    fn infer_properties(&self, definition: &mut Definition, sample: &[Document]) {
        let Some(path) = definition.fields.first().and_then(|key| Path::parse(&key.field).ok()) else { return };
        let extract_vector =
            |document: &Document| parse_vector(Json(document.json().trim_ascii()).field(&path).found()?);
        if let Some(vector) = sample.iter().find_map(extract_vector) {
            definition.properties.entry("dimension".into()).or_insert(vector.len().to_string());
        }
    }

    fn is_search_type(&self) -> bool {
        true
    }

    /// The first index that fits supplies the default metric even while it is building, so that the ranking does not
    /// change when the build completes. Without an index, `$nearest` is an exact scan.
    fn plan_search(&self, request: &SearchRequest<'_>) -> Result<Option<Arc<dyn Search>>> {
        let mut searches = request.indexes.iter().map(|index| index.maintainer.create_search(index, request));
        searches
            .find_map(Result::transpose)
            .map_or_else(|| NearestSearch::plan(request, None), |search| search.map(Some))
    }
}

struct VectorIndex(Arc<ModelCache>);

impl IndexMaintainer for VectorIndex {
    fn compute_entries(&self, document: &DocumentView<'_>, entries: &mut Vec<Entry>) -> Result<(), String> {
        let Some(vector) = self.0.settings.extract_vector(document)? else { return Ok(()) };
        let (cell, code) = self.0.get().ok_or("its model is not loaded")?.quantize(&vector);
        let mut key = encode_cell_prefix(cell);
        push_id(&mut key, document.id);
        entries.extend([Entry { key, effect: Effect::Value(code) }, Counter::Documents.create_entry(document.id, 1)]);
        Ok(())
    }

    fn validate_document(&self, document: &DocumentView<'_>) -> Result<(), String> {
        self.0.settings.extract_vector(document).map(drop)
    }

    fn create_search(&self, index: &SearchIndex<'_>, request: &SearchRequest<'_>) -> Result<Option<Arc<dyn Search>>> {
        NearestSearch::plan(request, Some((index, &self.0)))
    }

    fn counter_range(&self) -> Option<KeyRange> {
        Some(Counter::key_range())
    }

    fn as_trainable(&self) -> Option<&dyn TrainableIndex> {
        Some(self)
    }
}

impl TrainableIndex for VectorIndex {
    fn create_trainer(&self, knobs: &Knobs) -> Box<dyn Trainer> {
        Box::new(VectorTrainer::new(self.0.settings.clone(), knobs))
    }

    fn load_model<'a>(&'a self, cx: Context<'a>, index: &'a IndexDescriptor) -> StorageFuture<'a, ()> {
        self.0.load(cx, index).map(|model| model.map(drop)).boxed()
    }

    fn has_model(&self) -> bool {
        self.0.get().is_some()
    }

    fn needs_retraining<'a>(&'a self, cx: Context<'a>, index: &'a IndexDescriptor) -> StorageFuture<'a, bool> {
        let grown_size = index.record.training_size.saturating_mul(RETRAINING_GROWTH_FACTOR);
        let threshold = grown_size.max(get_min_training_size(cx.knobs()) as u64);
        let has_reached = move |count: i64| u64::try_from(count).is_ok_and(|count| count >= threshold);
        Counter::Documents.read_sum(cx, index).map(move |count| count.map(has_reached)).boxed()
    }
}
