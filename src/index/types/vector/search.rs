//! `$nearest` as the planner and the executor see it. An index supplies only candidates; the executor orders them by
//! the exact distance of their documents' vectors.

use std::sync::Arc;

use super::math::Metric;
use super::model::ModelCache;
use super::source::AnnSource;
use crate::error::{Error, InvalidKind, Result};
use crate::index::access_path::{AccessPath, KeyOrder, PredicateSet};
use crate::index::maintainer::{SearchIndex, SearchRequest};
use crate::index::search::Search;
use crate::json::{Fields, Path};
use crate::selector::{Condition, Nearest, Predicate, parse_vector};

const DISTANCE_FIELD: &str = "_distance";

pub(super) struct NearestSearch {
    path: Path,
    vector: Vec<f32>,
    metric: Metric,
    access_path: Option<AccessPath>,
}

/// Returns the path and argument of the `$nearest` in `predicates`, and its position if it is a top-level predicate.
fn find_nearest(predicates: &[Arc<Predicate>]) -> Option<(&Path, &Nearest, PredicateSet)> {
    predicates.iter().enumerate().find_map(|(position, predicate)| {
        predicate.list_leaves().into_iter().find_map(|leaf| {
            let Predicate::Field(path, Condition::Nearest(nearest)) = leaf else { return None };
            Some((path, nearest, std::ptr::eq(leaf, &**predicate).then_some(position).into_iter().collect()))
        })
    })
}

fn invalid_argument(problem: String) -> Error {
    Error::invalid(InvalidKind::OperatorArgument, format!("Bad argument for operator $nearest: {problem}"))
}

impl NearestSearch {
    /// Returns `None` if the query has no `$nearest`, or if `index` is on another field or has another metric.
    pub(super) fn plan(
        request: &SearchRequest<'_>,
        index: Option<(&SearchIndex<'_>, &Arc<ModelCache>)>,
    ) -> Result<Option<Arc<dyn Search>>> {
        let Some((path, nearest, satisfied)) = find_nearest(request.predicates) else { return Ok(None) };
        let parse_metric =
            |name: &String| name.parse().map_err(|()| invalid_argument(format!("`metric` is {}", Metric::NAMES)));
        let requested_metric: Option<Metric> = nearest.metric.as_ref().map(parse_metric).transpose()?;
        let (vector, metric) = (nearest.vector.clone(), requested_metric.unwrap_or_default());
        let mut search = Self { path: path.clone(), vector, metric, access_path: None };
        if let Some((index, model)) = index {
            let settings = &model.settings;
            if settings.path != *path || requested_metric.is_some_and(|metric| metric != settings.metric) {
                return Ok(None);
            }
            if nearest.vector.len() != settings.dimension {
                let (actual, name, expected) = (nearest.vector.len(), &index.descriptor.name, settings.dimension);
                return Err(invalid_argument(format!(
                    "`vector` has {actual} numbers, and index {name} has {expected}"
                )));
            }
            search.metric = settings.metric;
            search.access_path = index.is_readable.then(|| {
                let source = AnnSource {
                    index: index.descriptor.clone(),
                    model: model.clone(),
                    vector: settings.metric.normalize(nearest.vector.clone()),
                    nprobe: nearest.nprobe.or(settings.nprobe),
                    required_rows: request.required_rows,
                };
                AccessPath::computed(Arc::new(source), KeyOrder::AnnCandidates(DISTANCE_FIELD), satisfied)
            });
        }
        Ok(Some(Arc::new(search)))
    }
}

impl Search for NearestSearch {
    fn field(&self) -> &'static str {
        DISTANCE_FIELD
    }

    fn compute_value(&self, document: &dyn Fields, _: &[u64]) -> f64 {
        let vector = document.field(&self.path).found().and_then(parse_vector);
        vector.map_or(f64::MAX, |vector| self.metric.compute_distance(&self.vector, &vector))
    }

    fn create_access_path(&self) -> Option<AccessPath> {
        self.access_path.clone()
    }
}
