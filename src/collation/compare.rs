//! Compares two values without encoding their keys.

use std::cmp::Ordering;

use super::collator::Collator;
use crate::json::{Json, Kind};

impl Collator {
    pub(crate) fn compare(&self, a: Json<'_>, b: Json<'_>) -> Ordering {
        if a == b {
            return Ordering::Equal;
        }
        a.kind().cmp(&b.kind()).then_with(|| match a.kind() {
            Kind::Null | Kind::Boolean => a.as_bool().cmp(&b.as_bool()),
            // Rounding is monotonic, so only numbers that round to the same float need their exact values.
            Kind::Number => match a.as_number::<f64>().partial_cmp(&b.as_number()) {
                Some(Ordering::Equal) | None => self.encode_sort_key(a).cmp(&self.encode_sort_key(b)),
                Some(unequal) => unequal,
            },
            Kind::String => self.compare_text(&a.as_str().unwrap_or_default(), &b.as_str().unwrap_or_default()),
            Kind::Array => self.compare_all(a.elements(), b.elements()),
            Kind::Object => {
                self.compare_all(a.members().flat_map(<[_; 2]>::from), b.members().flat_map(<[_; 2]>::from))
            }
        })
    }

    fn compare_all<'a>(
        &self,
        mut a: impl Iterator<Item = Json<'a>>,
        mut b: impl Iterator<Item = Json<'a>>,
    ) -> Ordering {
        loop {
            match (a.next(), b.next()) {
                (Some(a), Some(b)) => match self.compare(a, b) {
                    Ordering::Equal => {}
                    unequal => return unequal,
                },
                (a, b) => return a.is_some().cmp(&b.is_some()),
            }
        }
    }
}

/// The order under a field named `_id`, which is Erlang's: strings compare as bytes and come after everything else.
pub(crate) fn compare_as_ids(collator: &Collator, a: Json<'_>, b: Json<'_>) -> Ordering {
    let rank = |value: Json<'_>| match value.kind() {
        Kind::Number => 0,
        Kind::Boolean if value.as_bool() == Some(false) => 1,
        Kind::Null => 2,
        Kind::Boolean => 3,
        Kind::Object => 4,
        Kind::Array => 5,
        Kind::String => 6,
    };
    match (a.as_str(), b.as_str()) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => rank(a).cmp(&rank(b)).then_with(|| collator.compare(a, b)),
    }
}
