//! The syntax tree of a selector.

use std::collections::HashSet;
use std::sync::OnceLock;

use bytes::Bytes;

use super::pattern::Pattern;
use crate::collation::CollatorId;
use crate::json::{Json, Kind, Path};

/// A selector in CouchDB's normal form: negations are pushed down to the fields, except inside `$elemMatch`,
/// `$allMatch` and `$keyMapMatch`, where [`Predicate::Not`] remains.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Predicate {
    /// True when empty.
    And(Vec<Predicate>),
    /// Also true when empty, as in CouchDB.
    Or(Vec<Predicate>),
    Not(Box<Predicate>),
    Never,
    /// False where the field is absent, unless the condition is `$exists: false`. An empty path is the value itself.
    Field(Path, Condition),
    Text(String),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Condition {
    Compare(Operator, Literal),
    In(ValueList),
    NotIn(ValueList),
    All(Vec<Literal>),
    Exists(bool),
    /// The name as given, and the type that it names if any.
    Type(String, Option<Kind>),
    Size(u64),
    Mod {
        divisor: i64,
        remainder: i64,
    },
    Regex(Pattern),
    BeginsWith(String),
    ElemMatch(Box<Predicate>),
    AllMatch(Box<Predicate>),
    KeyMapMatch(Box<Predicate>),
    Not(Box<Condition>),
    Nearest(Nearest),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Operator {
    Lt,
    Lte,
    Eq,
    Ne,
    Gte,
    Gt,
}

pub(super) const OPERATORS: [(&str, Operator); 6] = [
    ("$lt", Operator::Lt),
    ("$lte", Operator::Lte),
    ("$eq", Operator::Eq),
    ("$ne", Operator::Ne),
    ("$gte", Operator::Gte),
    ("$gt", Operator::Gt),
];

/// A value in a selector.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Literal {
    text: Bytes,
    /// Parsed once, since a scan compares it with every document.
    pub(super) number: Option<f64>,
}

impl Literal {
    pub(crate) fn new(value: Json<'_>) -> Self {
        Self { text: Bytes::copy_from_slice(value.0), number: value.as_number() }
    }

    pub(crate) fn json(&self) -> Json<'_> {
        Json(&self.text)
    }
}

/// The values of an `$in`.
#[derive(Debug, Clone)]
pub(crate) struct ValueList {
    pub(crate) values: Vec<Literal>,
    /// A long list is searched by sort key.
    pub(super) keys: OnceLock<(&'static CollatorId, HashSet<Vec<u8>>)>,
}

impl PartialEq for ValueList {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

/// The argument of `$nearest`. As a condition it requires only a vector of the same length.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Nearest {
    pub(crate) vector: Vec<f32>,
    pub(crate) nprobe: Option<usize>,
    pub(crate) metric: Option<String>,
}

/// Returns the elements of a non-empty array of numbers that are finite as 32-bit floats.
pub(crate) fn parse_vector(value: Json<'_>) -> Option<Vec<f32>> {
    let numbers = value.elements().map(|element| element.as_number::<f32>().filter(|number| number.is_finite()));
    numbers.collect::<Option<Vec<f32>>>().filter(|vector| !vector.is_empty())
}

impl Predicate {
    /// Returns the operands that must all hold.
    pub(crate) fn list_conjuncts(&self) -> Vec<&Predicate> {
        match self {
            Self::And(operands) => operands.iter().flat_map(Self::list_conjuncts).collect(),
            Self::Or(operands) if operands.len() <= 1 => operands.iter().flat_map(Self::list_conjuncts).collect(),
            other => vec![other],
        }
    }

    /// Whether `test` holds for every field and text condition that is not inside another condition.
    pub(crate) fn all_leaves<'a>(&'a self, test: &mut impl FnMut(&'a Predicate) -> bool) -> bool {
        match self {
            Self::And(operands) | Self::Or(operands) => operands.iter().all(|operand| operand.all_leaves(test)),
            Self::Not(operand) => operand.all_leaves(test),
            Self::Never => true,
            leaf => test(leaf),
        }
    }

    pub(crate) fn list_leaves(&self) -> Vec<&Predicate> {
        let mut leaves = Vec::new();
        self.all_leaves(&mut |leaf| {
            leaves.push(leaf);
            true
        });
        leaves
    }

    /// Returns the number of its values that could bound a range.
    pub(crate) fn count_values(&self) -> usize {
        match self {
            Self::And(operands) | Self::Or(operands) => operands.iter().map(Self::count_values).sum(),
            Self::Field(_, Condition::In(list) | Condition::NotIn(list)) => list.values.len(),
            Self::Field(_, Condition::ElemMatch(element)) => element.count_values(),
            _ => 1,
        }
    }

    /// Whether it has a condition that also ranks: `$text` or `$nearest`.
    pub(crate) fn has_search(&self) -> bool {
        !self.all_leaves(&mut |leaf| !matches!(leaf, Self::Text(_) | Self::Field(_, Condition::Nearest(_))))
    }

    pub(crate) fn mentions_id(&self) -> bool {
        !self.all_leaves(&mut |leaf| !matches!(leaf, Self::Field(path, _) if path.starts_with_id()))
    }

    /// Returns the work of one evaluation, in passes over a document.
    pub(crate) fn estimate_cost(&self) -> usize {
        match self {
            Self::And(operands) | Self::Or(operands) => operands.iter().map(Self::estimate_cost).sum(),
            Self::Not(operand) => operand.estimate_cost(),
            Self::Never => 0,
            Self::Field(_, condition) => condition.estimate_cost(),
            Self::Text(_) => UNBOUNDED_COST,
        }
    }
}

/// The cost of a condition that can take far longer than one pass over a document.
const UNBOUNDED_COST: usize = 1000;

impl Condition {
    fn estimate_cost(&self) -> usize {
        match self {
            Self::Regex(_) => UNBOUNDED_COST,
            Self::All(values) => values.len(),
            Self::ElemMatch(element) | Self::AllMatch(element) | Self::KeyMapMatch(element) => {
                1 + element.estimate_cost()
            }
            Self::Not(inner) => inner.estimate_cost(),
            _ => 1,
        }
    }
}
