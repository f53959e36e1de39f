//! A selector's normal form as JSON, for explanations.

use serde_json::{Value, json};

use super::predicate::{Condition, Literal, OPERATORS, Predicate};

impl Predicate {
    pub(crate) fn to_value(&self) -> Value {
        let list = |operands: &[Self]| operands.iter().map(Self::to_value).collect::<Vec<_>>();
        match self {
            Self::And(operands) if operands.is_empty() => json!({}),
            Self::And(operands) => json!({"$and": list(operands)}),
            Self::Or(operands) => json!({"$or": list(operands)}),
            Self::Not(operand) => json!({"$not": operand.to_value()}),
            Self::Never => json!({"$or": []}),
            Self::Text(query) => json!({"$text": query}),
            Self::Field(path, condition) if path.0.is_empty() => condition.to_value(),
            Self::Field(path, condition) => json!({path.to_string(): condition.to_value()}),
        }
    }
}

impl Condition {
    fn to_value(&self) -> Value {
        let to_array = |values: &[Literal]| values.iter().map(|value| value.json().to_value()).collect::<Vec<_>>();
        match self {
            Self::Compare(operator, value) => {
                let names = OPERATORS.iter().filter(|(_, known)| known == operator);
                names.map(|(name, _)| (*name, value.json().to_value())).collect()
            }
            Self::In(list) => json!({"$in": to_array(&list.values)}),
            Self::NotIn(list) => json!({"$nin": to_array(&list.values)}),
            Self::All(values) => json!({"$all": to_array(values)}),
            Self::Exists(expected) => json!({"$exists": expected}),
            Self::Type(name, _) => json!({"$type": name}),
            Self::Size(size) => json!({"$size": size}),
            Self::Mod { divisor, remainder } => json!({"$mod": [divisor, remainder]}),
            Self::Regex(pattern) => json!({"$regex": pattern.source}),
            Self::BeginsWith(start) => json!({"$beginsWith": start}),
            Self::ElemMatch(predicate) => json!({"$elemMatch": predicate.to_value()}),
            Self::AllMatch(predicate) => json!({"$allMatch": predicate.to_value()}),
            Self::KeyMapMatch(predicate) => json!({"$keyMapMatch": predicate.to_value()}),
            Self::Not(inner) => json!({"$not": inner.to_value()}),
            Self::Nearest(nearest) => json!({"$nearest": {"vector": nearest.vector}}),
        }
    }
}
