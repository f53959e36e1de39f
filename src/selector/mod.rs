//! Mango's selectors: their grammar, their meaning, and the sort keys that a match can have.

mod intervals;
mod matcher;
mod parse;
mod pattern;
mod pcre;
mod predicate;
mod print;
mod regex_budget;

pub(crate) use intervals::{
    Interval, IntervalSet, RangeBound, derive_element_intervals, derive_field_intervals, implies,
};
pub(crate) use matcher::{Matcher, TextMatcher};
pub(crate) use parse::parse_selector;
pub(crate) use predicate::{Condition, Literal, Nearest, Operator, Predicate, parse_vector};
