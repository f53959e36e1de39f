//! Parses JSON into a [`Predicate`], with CouchDB's normalization and error messages.

use super::pattern::Pattern;
use super::predicate::{Condition, Literal, Nearest, OPERATORS, Operator, Predicate, ValueList, parse_vector};
use crate::error::{Error, InvalidKind, Limit, Result};
use crate::json::{Json, Kind, Path};

const MAX_SELECTOR_BYTES: usize = 1 << 20;
const MAX_MEMBERS: usize = 30_000;
const MAX_LIST_VALUES: usize = 10_000;
const MAX_PATTERNS: usize = 100;

/// Parses a selector that has passed [`normalize`](crate::json::normalize).
pub(crate) fn parse_selector(selector: Json<'_>) -> Result<Predicate> {
    if selector.kind() != Kind::Object {
        return Err(Error::invalid(
            InvalidKind::SelectorType,
            format!("Selector must be a JSON object, not: {selector}"),
        ));
    }
    if selector.0.len() > MAX_SELECTOR_BYTES {
        return Err(Error::limit_exceeded(Limit::InputBytes, "the selector", None, MAX_SELECTOR_BYTES));
    }
    if selector.members().next().is_none() {
        return Ok(Predicate::And(Vec::new()));
    }
    let mut parser = Parser::default();
    let predicate = push_negations(parser.parse_selector(selector, "")?, false)?;
    let is_nearest = |predicate: &Predicate| matches!(predicate, Predicate::Field(_, Condition::Nearest(_)));
    if parser.nearest_count > 1
        || (parser.nearest_count == 1 && !predicate.list_conjuncts().into_iter().any(is_nearest))
    {
        let reason = "$nearest can appear once, and not under $or, $not or an array operator";
        return Err(Error::invalid(InvalidKind::Selector, reason));
    }
    match predicate {
        Predicate::Field(path, _) if path.0.is_empty() => {
            Err(Error::invalid(InvalidKind::Selector, "One or more conditions is missing a field name."))
        }
        Predicate::And(operands) | Predicate::Or(operands) if operands.is_empty() => Ok(Predicate::Never),
        predicate => Ok(predicate),
    }
}

#[derive(Default)]
struct Parser {
    member_count: usize,
    pattern_count: usize,
    nearest_count: usize,
    is_inside_value: bool,
    has_nor: bool,
}

fn bad_argument(operator: &str, argument: Json<'_>) -> Error {
    Error::invalid(InvalidKind::OperatorArgument, format!("Bad argument for operator {operator}: {argument}"))
}

impl Parser {
    /// `field` is the dotted name that the enclosing objects have spelled so far.
    fn parse_selector(&mut self, value: Json<'_>, field: &str) -> Result<Predicate> {
        let mut operands = Vec::new();
        for (name, argument) in value.members() {
            operands.push(self.parse_member(&name.as_str().unwrap_or_default(), argument, field)?);
        }
        match operands.len() {
            0 => self.parse_member("$eq", value, field),
            1 => Ok(operands.remove(0)),
            _ => Ok(Predicate::And(operands)),
        }
    }

    fn parse_member(&mut self, name: &str, argument: Json<'_>, field: &str) -> Result<Predicate> {
        self.member_count += 1;
        if self.member_count > MAX_MEMBERS {
            return Err(Error::limit_exceeded(Limit::SelectorMembers, "the selector", None, MAX_MEMBERS));
        }
        match name {
            "$and" => self.parse_list(name, argument, field).map(Predicate::And),
            "$or" => self.parse_list(name, argument, field).map(Predicate::Or),
            "$nor" => {
                self.has_nor = true;
                let operands = self.parse_list(name, argument, field)?;
                Ok(Predicate::And(operands.into_iter().map(|operand| Predicate::Not(Box::new(operand))).collect()))
            }
            "$not" => self.parse_object(name, argument, field).map(Predicate::Not),
            "$text" => self.parse_text(argument, field),
            _ if name.starts_with('$') => {
                let condition = self.parse_condition(name, argument)?;
                Ok(Predicate::Field(if field.is_empty() { Path::default() } else { Path::parse(field)? }, condition))
            }
            _ if field.is_empty() => self.parse_selector(argument, name),
            _ if field.len() > Path::MAX_BYTES => {
                Err(Error::limit_exceeded(Limit::InputBytes, "a field name", None, Path::MAX_BYTES))
            }
            _ => self.parse_selector(argument, &format!("{field}.{name}")),
        }
    }

    fn parse_list(&mut self, operator: &str, argument: Json<'_>, field: &str) -> Result<Vec<Predicate>> {
        if argument.kind() != Kind::Array {
            return Err(bad_argument(operator, argument));
        }
        argument.elements().map(|operand| self.parse_selector(operand, field)).collect()
    }

    fn parse_object(&mut self, operator: &str, argument: Json<'_>, field: &str) -> Result<Box<Predicate>> {
        if argument.kind() != Kind::Object {
            return Err(bad_argument(operator, argument));
        }
        self.parse_selector(argument, field).map(Box::new)
    }

    fn parse_element_selector(&mut self, operator: &str, argument: Json<'_>) -> Result<Box<Predicate>> {
        let outer = (std::mem::replace(&mut self.is_inside_value, true), std::mem::take(&mut self.has_nor));
        let predicate = self.parse_object(operator, argument, "")?;
        // CouchDB cannot evaluate `$nor` here, and treats the error as a mismatch.
        let predicate = if self.has_nor { Box::new(Predicate::Never) } else { predicate };
        (self.is_inside_value, self.has_nor) = outer;
        Ok(predicate)
    }

    fn parse_text(&self, argument: Json<'_>, field: &str) -> Result<Predicate> {
        if !field.is_empty() || self.is_inside_value {
            return Err(Error::invalid(
                InvalidKind::OperatorOnField,
                "$text cannot be applied to a field; write {\"$text\":\"field:word\"}",
            ));
        }
        match argument.kind() {
            Kind::String => Ok(Predicate::Text(argument.as_str().unwrap_or_default().into())),
            Kind::Number | Kind::Boolean => Ok(Predicate::Text(format!("\"{argument}\""))),
            _ => Err(bad_argument("$text", argument)),
        }
    }

    fn parse_condition(&mut self, operator: &str, argument: Json<'_>) -> Result<Condition> {
        if let Some((_, comparison)) = OPERATORS.iter().find(|(name, _)| *name == operator) {
            return Ok(Condition::Compare(*comparison, Literal::new(argument)));
        }
        let bad = || bad_argument(operator, argument);
        let list = || parse_literals(operator, argument).map(|values| ValueList { values, keys: Default::default() });
        Ok(match (operator, argument.as_str()) {
            ("$in", _) => Condition::In(list()?),
            ("$nin", _) => Condition::NotIn(list()?),
            ("$all", _) => Condition::All(parse_literals(operator, argument)?),
            ("$exists", _) => Condition::Exists(argument.as_bool().ok_or_else(bad)?),
            ("$type", None) => return Err(bad()),
            ("$type", Some(name)) => Condition::Type(name.to_string(), Kind::from_name(&name)),
            ("$size", _) => Condition::Size(argument.as_number().ok_or_else(bad)?),
            ("$mod", _) => match argument.elements().map(Json::as_number).take(3).collect::<Vec<_>>()[..] {
                [Some(divisor), Some(remainder)] if divisor != 0 => Condition::Mod { divisor, remainder },
                _ => return Err(bad()),
            },
            ("$regex", Some(_)) if self.pattern_count == MAX_PATTERNS => {
                return Err(Error::limit_exceeded(Limit::RegularExpressions, "the selector", None, MAX_PATTERNS));
            }
            ("$regex", Some(source)) => {
                self.pattern_count += 1;
                Condition::Regex(Pattern::compile(&source)?)
            }
            ("$beginsWith", Some(start)) => Condition::BeginsWith(start.into()),
            ("$regex" | "$beginsWith", None) => {
                return Err(Error::invalid(
                    InvalidKind::Operator,
                    format!("{operator} needs a string, not: {argument}"),
                ));
            }
            ("$elemMatch", _) => Condition::ElemMatch(self.parse_element_selector(operator, argument)?),
            ("$allMatch", _) => Condition::AllMatch(self.parse_element_selector(operator, argument)?),
            ("$keyMapMatch", _) => Condition::KeyMapMatch(self.parse_element_selector(operator, argument)?),
            ("$nearest", _) => {
                self.nearest_count += 1;
                Condition::Nearest(parse_nearest(argument)?)
            }
            ("$where" | "$geoWithin" | "$geoIntersects" | "$near" | "$nearSphere", _) => {
                return Err(Error::invalid(
                    InvalidKind::UnsupportedOperator,
                    format!("Unsupported operator: {operator}"),
                ));
            }
            _ => {
                return Err(Error::invalid(
                    InvalidKind::Operator,
                    format!("Invalid operator: {}", operator.escape_debug()),
                ));
            }
        })
    }
}

fn parse_literals(operator: &str, argument: Json<'_>) -> Result<Vec<Literal>> {
    if argument.kind() != Kind::Array {
        return Err(bad_argument(operator, argument));
    }
    let values: Vec<_> = argument.elements().take(MAX_LIST_VALUES + 1).map(Literal::new).collect();
    if values.len() > MAX_LIST_VALUES {
        return Err(Error::limit_exceeded(Limit::Values, format!("the list of {operator}"), None, MAX_LIST_VALUES));
    }
    Ok(values)
}

fn parse_nearest(argument: Json<'_>) -> Result<Nearest> {
    let bad = |problem: &str| {
        Error::invalid(InvalidKind::OperatorArgument, format!("Bad argument for operator $nearest: {problem}"))
    };
    let vector = argument.member("vector").and_then(parse_vector).ok_or_else(|| bad("`vector` must list numbers"))?;
    let mut nearest = Nearest { vector, nprobe: None, metric: None };
    for (name, value) in argument.members() {
        match &*name.as_str().unwrap_or_default() {
            "vector" => {}
            "nprobe" => {
                let count = value.as_number().filter(|&count| count > 0);
                nearest.nprobe = Some(count.ok_or_else(|| bad("`nprobe` must be a positive integer"))?);
            }
            "metric" => nearest.metric = Some(value.as_str().ok_or_else(|| bad("`metric` must be a string"))?.into()),
            _ => return Err(bad(&format!("it takes `vector`, `nprobe` and `metric`, not {name}"))),
        }
    }
    Ok(nearest)
}

/// Applies De Morgan's laws down to the fields, which is why a negation never matches a missing field.
fn push_negations(predicate: Predicate, negated: bool) -> Result<Predicate> {
    let element = |operands: Vec<Predicate>| {
        operands.into_iter().map(|operand| push_negations(operand, negated)).collect::<Result<_>>()
    };
    Ok(match (predicate, negated) {
        (Predicate::Not(inner), _) => push_negations(*inner, !negated)?,
        (Predicate::And(operands), false) | (Predicate::Or(operands), true) => Predicate::And(element(operands)?),
        (Predicate::Or(operands), false) | (Predicate::And(operands), true) => Predicate::Or(element(operands)?),
        (Predicate::Field(path, condition), true) => Predicate::Field(path, negate(condition)),
        (Predicate::Text(_), true) => {
            return Err(Error::invalid(
                InvalidKind::OperatorArgument,
                "$text cannot be negated; write NOT inside its query",
            ));
        }
        (predicate, _) => predicate,
    })
}

fn negate(condition: Condition) -> Condition {
    match condition {
        Condition::Compare(operator, value) => {
            let opposite = match operator {
                Operator::Lt => Operator::Gte,
                Operator::Lte => Operator::Gt,
                Operator::Eq => Operator::Ne,
                Operator::Ne => Operator::Eq,
                Operator::Gte => Operator::Lt,
                Operator::Gt => Operator::Lte,
            };
            Condition::Compare(opposite, value)
        }
        Condition::In(list) => Condition::NotIn(list),
        Condition::NotIn(list) => Condition::In(list),
        Condition::Exists(expected) => Condition::Exists(!expected),
        other => Condition::Not(Box::new(other)),
    }
}
