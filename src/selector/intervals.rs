//! Derives the sort keys that a field can have in a matching document.
//!
//! The intervals always contain every match. An interval is *exact* if every key in it matches, so that the predicate
//! need not be evaluated.

use std::cmp::Ordering;

use super::predicate::{Condition, Literal, Operator, Predicate};
use crate::collation::{Collator, END_TAG, encode_id_key, first_tag, tag_after};
use crate::json::{Json, Kind, Path, quote};

/// The position immediately before or after all keys that start with `prefix`.
#[derive(Debug, Clone)]
pub(crate) struct RangeBound {
    pub(crate) prefix: Vec<u8>,
    pub(crate) is_after: bool,
    /// Whether the prefix is one value's whole key.
    pub(crate) is_whole_key: bool,
    /// The value from which it was derived, because keys cannot be decoded.
    pub(crate) literal: Option<Literal>,
}

impl RangeBound {
    fn before_tag(tag: u8) -> Self {
        Self { prefix: vec![tag], is_after: false, is_whole_key: false, literal: None }
    }

    fn compare(&self, other: &Self) -> Ordering {
        let shared = self.prefix.len().min(other.prefix.len());
        let side = |bound: &Self| match (bound.prefix.len() == shared, bound.is_after) {
            (true, false) => -1,
            (false, _) => 0,
            (true, true) => 1,
        };
        self.prefix[..shared].cmp(&other.prefix[..shared]).then_with(|| side(self).cmp(&side(other)))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Interval {
    pub(crate) low: RangeBound,
    pub(crate) high: RangeBound,
    pub(crate) is_exact: bool,
}

impl Interval {
    fn starting_with(prefix: Vec<u8>, is_whole_key: bool, literal: Option<Literal>, is_exact: bool) -> Self {
        let low = RangeBound { prefix, is_after: false, is_whole_key, literal };
        Self { high: RangeBound { is_after: true, ..low.clone() }, low, is_exact }
    }

    fn between_tags(first: u8, after: u8, is_exact: bool) -> Self {
        Self { low: RangeBound::before_tag(first), high: RangeBound::before_tag(after), is_exact }
    }

    fn of_kind(kind: Kind, is_exact: bool) -> Self {
        Self::between_tags(first_tag(kind), tag_after(kind), is_exact)
    }

    fn any_value(is_exact: bool) -> Self {
        Self::between_tags(first_tag(Kind::Null), END_TAG, is_exact)
    }

    pub(crate) fn is_point(&self) -> bool {
        self.low.is_whole_key && self.high.is_whole_key && self.low.prefix == self.high.prefix
    }

    pub(crate) fn is_any_value(&self) -> bool {
        self.low.prefix == [first_tag(Kind::Null)] && !self.low.is_after && self.high.prefix == [END_TAG]
    }
}

/// Sorted, disjoint and non-empty intervals.
#[derive(Debug, Clone, Default)]
pub(crate) struct IntervalSet(pub(crate) Vec<Interval>);

impl From<Interval> for IntervalSet {
    fn from(interval: Interval) -> Self {
        Self::union(vec![interval])
    }
}

impl IntervalSet {
    pub(crate) fn union(mut intervals: Vec<Interval>) -> Self {
        intervals.retain(|interval| interval.low.compare(&interval.high).is_lt());
        intervals.sort_by(|a, b| a.low.compare(&b.low));
        intervals.dedup_by(|next, kept| {
            let overlaps = next.low.compare(&kept.high).is_lt();
            if overlaps && next.high.compare(&kept.high).is_gt() {
                kept.high = next.high.clone();
                kept.is_exact &= next.is_exact;
            }
            overlaps
        });
        Self(intervals)
    }

    pub(crate) fn intersect(&self, other: &Self) -> Self {
        let (mut a, mut b) = (&self.0[..], &other.0[..]);
        let mut shared = Vec::new();
        while let ([x, x_rest @ ..], [y, y_rest @ ..]) = (a, b) {
            let low = if x.low.compare(&y.low).is_ge() { &x.low } else { &y.low };
            let x_ends_first = x.high.compare(&y.high).is_le();
            let high = if x_ends_first { &x.high } else { &y.high };
            if low.compare(high).is_lt() {
                shared.push(Interval { low: low.clone(), high: high.clone(), is_exact: x.is_exact && y.is_exact });
            }
            if x_ends_first { a = x_rest } else { b = y_rest }
        }
        Self(shared)
    }

    /// Whether one exact interval contains all of `inner`.
    pub(crate) fn contains_exactly(&self, inner: &Interval) -> bool {
        let index = self.0.partition_point(|outer| outer.high.compare(&inner.high).is_lt());
        self.0.get(index).is_some_and(|outer| outer.is_exact && outer.low.compare(&inner.low).is_le())
    }

    /// Returns the values outside the set, as exact intervals.
    pub(crate) fn complement(&self) -> Self {
        let Interval { low: mut from, high: end, .. } = Interval::any_value(true);
        let mut gaps = Vec::new();
        for interval in &self.0 {
            let low = std::mem::replace(&mut from, interval.high.clone());
            gaps.push(Interval { low, high: interval.low.clone(), is_exact: true });
        }
        gaps.push(Interval { low: from, high: end, is_exact: true });
        Self::union(gaps)
    }

    fn into_inexact(mut self) -> Self {
        self.0.iter_mut().for_each(|interval| interval.is_exact = false);
        self
    }
}

/// Returns the keys of the field at `path`, or `None` if the predicate can match without that field.
pub(crate) fn derive_field_intervals(predicate: &Predicate, path: &Path, collator: &Collator) -> Option<IntervalSet> {
    let keys = if path.is_id() { KeyEncoding::Ids } else { KeyEncoding::Collated(collator) };
    derive_recursively(predicate, true, &|field, condition| derive_at_path(path, keys, field, condition))
}

/// Returns the keys that some element of the array at `array` has at `inner`.
///
/// A value that is not an array is also indexed, after [`END_TAG`], because `$in` matches it.
pub(crate) fn derive_element_intervals(
    predicate: &Predicate,
    array: &Path,
    inner: &Path,
    collator: &Collator,
) -> Option<IntervalSet> {
    let keys = KeyEncoding::Collated(collator);
    let scalar = |value: &Literal| {
        let key = [&[END_TAG][..], &collator.encode_sort_key(value.json())].concat();
        Interval::starting_with(key, true, Some(value.clone()), true)
    };
    // Two conditions on an array may be met by different elements, so they do not intersect.
    derive_recursively(predicate, false, &|field, condition| match condition {
        _ if field != array => None,
        // The index holds collated keys, but a field named `_id` is not compared that way.
        Condition::ElemMatch(_) if inner.is_id() => derive_element_id_intervals(condition, collator),
        Condition::ElemMatch(element) => {
            derive_recursively(element, true, &|field, condition| derive_at_path(inner, keys, field, condition))
        }
        _ if !inner.0.is_empty() => None,
        Condition::In(list) => {
            let both = list.values.iter().flat_map(|value| keys.create_point(value).into_iter().chain([scalar(value)]));
            Some(IntervalSet::union(both.collect()))
        }
        Condition::Compare(Operator::Eq, value) if value.json().kind() != Kind::Array => Some(scalar(value).into()),
        Condition::All(expected) => match &expected[..] {
            [] => Some(IntervalSet::default()),
            [only] if only.json().kind() == Kind::Array => None,
            [first, ..] => Some(IntervalSet::union(keys.create_point(first).into_iter().collect()).into_inexact()),
        },
        _ => None,
    })
}

/// Equal ids have equal sort keys, so an equality restricts the index. Their order differs, so a range does not.
fn derive_element_id_intervals(condition: &Condition, collator: &Collator) -> Option<IntervalSet> {
    let Condition::ElemMatch(element) = condition else { return None };
    let ranges = derive_recursively(element, true, &|field, condition| match condition {
        Condition::Compare(Operator::Eq, _) | Condition::In(_) => {
            derive_at_path(&Path::id(), KeyEncoding::Collated(collator), field, condition)
        }
        _ => None,
    });
    ranges.map(IntervalSet::into_inexact)
}

/// Whether every document that satisfies all of `known` satisfies `expected`. `false` means only that it could not be proved.
pub(crate) fn implies(known: &[&Predicate], expected: &Predicate, collator: &Collator) -> bool {
    let is_implied_by = |predicate: &&Predicate| match predicate {
        Predicate::And(_) => implies(&predicate.list_conjuncts(), expected, collator),
        Predicate::Or(operands) => {
            !operands.is_empty() && operands.iter().all(|operand| implies(&[operand], expected, collator))
        }
        _ => false,
    };
    let is_directly_implied = match expected {
        _ if known.contains(&expected) => true,
        Predicate::And(operands) => operands.iter().all(|operand| implies(known, operand, collator)),
        Predicate::Or(operands) => {
            operands.is_empty() || operands.iter().any(|operand| implies(known, operand, collator))
        }
        Predicate::Field(path, _) => {
            let possible = known
                .iter()
                .filter_map(|predicate| derive_field_intervals(predicate, path, collator))
                .reduce(|a, b| a.intersect(&b));
            let allowed = derive_field_intervals(expected, path, collator);
            possible
                .zip(allowed)
                .is_some_and(|(possible, allowed)| possible.0.iter().all(|operand| allowed.contains_exactly(operand)))
        }
        _ => false,
    };
    is_directly_implied || known.iter().any(is_implied_by)
}

fn derive_recursively(
    predicate: &Predicate,
    intersects: bool,
    leaf: &dyn Fn(&Path, &Condition) -> Option<IntervalSet>,
) -> Option<IntervalSet> {
    match predicate {
        Predicate::Field(path, condition) => leaf(path, condition),
        Predicate::Never => Some(IntervalSet::default()),
        Predicate::Or(operands) if !operands.is_empty() => {
            let operands = operands
                .iter()
                .map(|operand| derive_recursively(operand, intersects, leaf))
                .collect::<Option<Vec<_>>>()?;
            Some(IntervalSet::union(operands.into_iter().flat_map(|operand| operand.0).collect()))
        }
        Predicate::And(operands) => {
            let used = operands.iter().filter_map(|operand| derive_recursively(operand, intersects, leaf));
            let used: Vec<IntervalSet> = used.take(if intersects { usize::MAX } else { 1 }).collect();
            let all_used = used.len() == operands.len();
            let shared = used.into_iter().reduce(|a, b| a.intersect(&b))?;
            Some(if all_used { shared } else { shared.into_inexact() })
        }
        _ => None,
    }
}

fn derive_at_path(path: &Path, keys: KeyEncoding<'_>, field: &Path, condition: &Condition) -> Option<IntervalSet> {
    match field.strip_prefix(path)? {
        _ if *condition == Condition::Exists(false) => None,
        [] => Some(keys.derive_intervals(condition)),
        _ => Some(Interval::any_value(false).into()),
    }
}

/// How the field's values become keys.
#[derive(Clone, Copy)]
enum KeyEncoding<'a> {
    Collated(&'a Collator),
    Ids,
}

impl KeyEncoding<'_> {
    /// Returns `None` if no key can equal `value`.
    fn create_point(self, value: &Literal) -> Option<Interval> {
        let key = match self {
            Self::Collated(collator) => collator.encode_sort_key(value.json()),
            Self::Ids => encode_id_key(&value.json().as_str().filter(|id| !id.contains('\0'))?),
        };
        Some(Interval::starting_with(key, true, Some(value.clone()), true))
    }

    fn derive_intervals(self, condition: &Condition) -> IntervalSet {
        let points =
            |values: &[Literal]| values.iter().filter_map(|value| self.create_point(value)).collect::<Vec<_>>();
        // An array is in a list if one of its elements is, which its key does not show.
        let arrays = matches!(self, Self::Collated(_)).then(|| Interval::of_kind(Kind::Array, false));
        let not_array = |interval: &Interval| interval.low.prefix.first() != Some(&first_tag(Kind::Array));
        let listed =
            |values| IntervalSet::union(points(values).into_iter().filter(not_array).chain(arrays.clone()).collect());
        match condition {
            Condition::Compare(operator, value) => self.derive_comparison(*operator, value),
            Condition::In(list) if list.values.is_empty() => IntervalSet::default(),
            Condition::In(list) => listed(&list.values),
            Condition::NotIn(list) => {
                IntervalSet::union(listed(&list.values).complement().0.into_iter().chain(arrays.clone()).collect())
            }
            Condition::Exists(_) => Interval::any_value(true).into(),
            Condition::Type(_, kind) => kind.map(|kind| Interval::of_kind(kind, true).into()).unwrap_or_default(),
            Condition::BeginsWith(start) => self.derive_prefix_interval(start).into(),
            Condition::Regex(pattern) => {
                IntervalSet::from(self.derive_prefix_interval(&pattern.literal_start())).into_inexact()
            }
            Condition::Mod { .. } => Interval::of_kind(Kind::Number, false).into(),
            Condition::KeyMapMatch(_) => Interval::of_kind(Kind::Object, false).into(),
            Condition::All(_)
            | Condition::Size(_)
            | Condition::ElemMatch(_)
            | Condition::AllMatch(_)
            | Condition::Nearest(_) => Interval::of_kind(Kind::Array, false).into(),
            Condition::Not(_) => Interval::any_value(false).into(),
        }
    }

    fn derive_comparison(self, operator: Operator, value: &Literal) -> IntervalSet {
        let Some(point) = self.create_point(value) else {
            // Every id is greater than a non-string. A string with a zero byte is left to the filter.
            return match (operator, value.json().kind() == Kind::String) {
                (Operator::Eq, _) | (Operator::Lt | Operator::Lte, false) => IntervalSet::default(),
                (_, is_string) => Interval::any_value(!is_string).into(),
            };
        };
        let all = || Interval::any_value(true);
        match operator {
            Operator::Eq => IntervalSet(vec![point]),
            Operator::Ne => IntervalSet(vec![point]).complement(),
            Operator::Lt => Interval { high: point.low, ..all() }.into(),
            Operator::Lte => Interval { high: point.high, ..all() }.into(),
            Operator::Gte => Interval { low: point.low, ..all() }.into(),
            Operator::Gt => Interval { low: point.high, ..all() }.into(),
        }
    }

    fn derive_prefix_interval(self, start: &str) -> Interval {
        let (prefix, is_exact) = match self {
            Self::Collated(collator) => (collator.encode_key_prefix(start), false),
            Self::Ids => {
                let key = encode_id_key(start);
                (key.into_iter().take_while(|&byte| byte != 0).collect(), !start.contains('\0'))
            }
        };
        let literal = |text: &str| {
            let mut quoted = Vec::new();
            quote(text, &mut quoted);
            (!start.is_empty()).then(|| Literal::new(Json(&quoted)))
        };
        let mut interval = Interval::starting_with(prefix, false, literal(start), is_exact);
        interval.high.literal = literal(&format!("{start}\u{FFFF}"));
        interval
    }
}
