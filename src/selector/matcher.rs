//! Evaluates a selector on a document. This is the definition with which every index must agree.

use std::cmp::Ordering;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::predicate::{Condition, Literal, Operator, Predicate, ValueList, parse_vector};
use crate::collation::{Collator, compare_as_ids};
use crate::error::Result;
use crate::json::{Fields, Json, Kind, Lookup, Path};

/// Evaluates `$text`, whose meaning comes from an index's analyzer.
pub(crate) trait TextMatcher: Sync {
    fn matches_text(&self, query: &str, document: &dyn Fields) -> bool;
}

#[derive(Clone, Copy)]
pub(crate) struct Matcher<'a> {
    collator: &'static Collator,
    text_matcher: Option<&'a dyn TextMatcher>,
    is_cancelled: Option<&'a AtomicBool>,
    is_under_id: bool,
}

/// Up to this many values of an `$in` are compared one by one.
const MAX_LINEAR_SEARCH_VALUES: usize = 8;

fn try_any<T>(items: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl<'a> Matcher<'a> {
    pub(crate) fn new(collator: &'static Collator) -> Self {
        Self { collator, text_matcher: None, is_cancelled: None, is_under_id: false }
    }

    pub(crate) fn with_text_matcher(self, text_matcher: Option<&'a dyn TextMatcher>) -> Self {
        Self { text_matcher, ..self }
    }

    /// Once `is_cancelled` is set, the remaining conditions are skipped and the result is unspecified.
    pub(crate) fn with_cancellation(self, is_cancelled: &'a AtomicBool) -> Self {
        Self { is_cancelled: Some(is_cancelled), ..self }
    }

    pub(crate) fn matches(self, predicate: &Predicate, document: &dyn Fields) -> Result<bool> {
        Ok(match predicate {
            Predicate::And(operands) => self.matches_all(operands, document)?,
            Predicate::Or(operands) => operands.is_empty() || self.has_outcome(true, operands, document)?,
            Predicate::Not(operand) => !self.matches(operand, document)?,
            Predicate::Never => false,
            Predicate::Text(query) => {
                self.text_matcher.is_some_and(|text_matcher| text_matcher.matches_text(query, document))
            }
            Predicate::Field(path, condition) => self.matches_lookup(path, condition, document.field(path))?,
        })
    }

    pub(crate) fn matches_all<'p>(
        self,
        predicates: impl IntoIterator<Item = &'p Predicate>,
        document: &dyn Fields,
    ) -> Result<bool> {
        Ok(!self.has_outcome(false, predicates, document)?)
    }

    /// Whether any of `predicates` evaluates to `outcome`. Adjacent predicates on one field, such as the two ends of a
    /// range, share a lookup.
    fn has_outcome<'p>(
        self,
        outcome: bool,
        predicates: impl IntoIterator<Item = &'p Predicate>,
        document: &dyn Fields,
    ) -> Result<bool> {
        let mut last_lookup = None;
        try_any(predicates, |predicate| match predicate {
            Predicate::Field(path, condition) => {
                let lookup = last_lookup
                    .filter(|(last_path, _)| *last_path == path)
                    .unwrap_or_else(|| (path, document.field(path)));
                Ok(self.matches_lookup(path, condition, last_lookup.insert(lookup).1)? == outcome)
            }
            other => Ok(self.matches(other, document)? == outcome),
        })
    }

    fn matches_lookup(self, path: &Path, condition: &Condition, field: Lookup<'_>) -> Result<bool> {
        match field {
            _ if self.is_cancelled.is_some_and(|is_cancelled| is_cancelled.load(Relaxed)) => Ok(false),
            Lookup::Found(value) => {
                Self { is_under_id: self.is_under_id || path.is_id(), ..self }.matches_value(condition, value)
            }
            Lookup::Missing => Ok(*condition == Condition::Exists(false)),
            Lookup::Unreachable => Ok(false),
        }
    }

    fn matches_value(self, condition: &Condition, value: Json<'_>) -> Result<bool> {
        Ok(match condition {
            Condition::Compare(operator, literal) => {
                let rounded = literal.number.and_then(|number| value.as_number::<f64>()?.partial_cmp(&number));
                let order =
                    rounded.filter(|order| order.is_ne()).unwrap_or_else(|| self.compare(value, literal.json()));
                match operator {
                    Operator::Lt => order.is_lt(),
                    Operator::Lte => order.is_le(),
                    Operator::Eq => order.is_eq(),
                    Operator::Ne => order.is_ne(),
                    Operator::Gte => order.is_ge(),
                    Operator::Gt => order.is_gt(),
                }
            }
            Condition::In(list) => self.is_in(list, value),
            Condition::NotIn(list) => !self.is_in(list, value),
            Condition::All(expected) => self.has_all(expected, value),
            Condition::Exists(expected) => *expected,
            Condition::Type(_, kind) => Some(value.kind()) == *kind,
            Condition::Size(size) => value.kind() == Kind::Array && value.elements().count() as u64 == *size,
            Condition::Mod { divisor, remainder } => {
                value.is_integer() && compute_remainder(value, *divisor) == i128::from(*remainder)
            }
            Condition::Regex(pattern) => try_any(value.as_str(), |text| pattern.is_match(&text))?,
            Condition::BeginsWith(start) => value.as_str().is_some_and(|text| text.starts_with(start)),
            Condition::ElemMatch(predicate) => try_any(value.elements(), |element| self.matches(predicate, &element))?,
            Condition::AllMatch(predicate) => {
                value.elements().next().is_some()
                    && !try_any(value.elements(), |element| Ok(!self.matches(predicate, &element)?))?
            }
            Condition::KeyMapMatch(predicate) => try_any(value.members(), |(name, _)| self.matches(predicate, &name))?,
            Condition::Not(inner) => !self.matches_value(inner, value)?,
            Condition::Nearest(nearest) => {
                parse_vector(value).is_some_and(|vector| vector.len() == nearest.vector.len())
            }
        })
    }

    fn compare(self, a: Json<'_>, b: Json<'_>) -> Ordering {
        if self.is_under_id { compare_as_ids(self.collator, a, b) } else { self.collator.compare(a, b) }
    }

    /// An array is in the list if any of its elements is.
    fn is_in(self, list: &ValueList, value: Json<'_>) -> bool {
        let keys = (list.values.len() > MAX_LINEAR_SEARCH_VALUES).then(|| {
            let all_keys =
                || list.values.iter().map(|candidate| self.collator.encode_sort_key(candidate.json())).collect();
            list.keys.get_or_init(|| (&self.collator.id, all_keys()))
        });
        let is_listed = |value: Json<'_>| match keys.filter(|(collator_id, _)| **collator_id == self.collator.id) {
            Some((_, keys)) if !keys.contains(&self.collator.encode_sort_key(value)) => false,
            // Ids with equal sort keys can still differ.
            Some(_) if !self.is_under_id => true,
            _ => list.values.iter().any(|candidate| self.compare(value, candidate.json()).is_eq()),
        };
        if value.kind() == Kind::Array { value.elements().any(is_listed) } else { is_listed(value) }
    }

    fn has_all(self, expected: &[Literal], value: Json<'_>) -> bool {
        let has = |literal: &Literal| value.elements().any(|element| self.are_identical(element, literal.json(), true));
        match expected {
            [] => false,
            [only] if only.json().kind() == Kind::Array && self.are_identical(only.json(), value, false) => true,
            _ => expected.iter().all(has),
        }
    }

    /// Erlang's equality: strings by their bytes, and with `strict` an integer is not a float.
    fn are_identical(self, a: Json<'_>, b: Json<'_>, strict: bool) -> bool {
        fn operands(value: Json<'_>) -> impl Iterator<Item = Json<'_>> {
            value.elements().chain(value.members().flat_map(<[_; 2]>::from))
        }
        match a.kind() {
            kind if kind != b.kind() => false,
            Kind::String => a.as_str() == b.as_str(),
            Kind::Array | Kind::Object => {
                operands(a).count() == operands(b).count()
                    && operands(a).zip(operands(b)).all(|(a, b)| self.are_identical(a, b, strict))
            }
            _ => self.collator.compare(a, b).is_eq() && (!strict || a.is_integer() == b.is_integer()),
        }
    }
}

/// Returns the truncated remainder of an integer of any size.
fn compute_remainder(integer: Json<'_>, divisor: i64) -> i128 {
    let digits = integer.0.iter().filter(|byte| byte.is_ascii_digit());
    let size = digits.fold(0, |rest, digit| (rest * 10 + i128::from(digit - b'0')) % i128::from(divisor));
    if integer.0.starts_with(b"-") { -size } else { size }
}
