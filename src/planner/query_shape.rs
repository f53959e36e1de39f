//! The shape of a query: everything that planning depends on, apart from the values of its literals.

use std::sync::Arc;

use crate::json::Path;
use crate::selector::{Condition, Literal, Predicate};

/// A longer shape is not worth caching.
const MAX_SHAPE_BYTES: usize = 1024;

/// Encodes a shape injectively. Returns `None` if the query has a disjunction or a search, whose planning depends on
/// more than the shape.
pub(super) fn encode_shape(
    predicates: &[Arc<Predicate>],
    sort: &[(Path, bool)],
    fields: Option<&[Path]>,
) -> Option<Box<[u8]>> {
    let mut shape = Vec::with_capacity(128);
    for predicate in predicates {
        encode_predicate(predicate, &mut shape)?;
    }
    for (path, is_descending) in sort {
        shape.push(if *is_descending { b'>' } else { b'<' });
        encode_path(path, &mut shape);
    }
    for path in fields.unwrap_or_default() {
        shape.push(b'p');
        encode_path(path, &mut shape);
    }
    (shape.len() <= MAX_SHAPE_BYTES).then(|| shape.into())
}

/// UTF-8 contains neither of the two delimiters.
fn encode_path(path: &Path, shape: &mut Vec<u8>) {
    for segment in &path.0 {
        shape.extend_from_slice(segment.as_bytes());
        shape.push(0xFE);
    }
    shape.push(0xFF);
}

fn encode_predicate(predicate: &Predicate, shape: &mut Vec<u8>) -> Option<()> {
    let (path, condition) = match predicate {
        Predicate::Field(path, condition) => (path, condition),
        Predicate::And(operands) => {
            shape.push(b'(');
            operands.iter().try_for_each(|operand| encode_predicate(operand, shape))?;
            shape.push(b')');
            return Some(());
        }
        _ => return None,
    };
    shape.push(b'f');
    encode_path(path, shape);
    let kind_of = |literal: &Literal| literal.json().kind() as u8;
    match condition {
        Condition::Compare(operator, literal) => shape.extend([b'c', *operator as u8, kind_of(literal)]),
        Condition::In(_) => shape.push(b'i'),
        Condition::NotIn(_) => shape.push(b'n'),
        Condition::Exists(expected) => shape.extend([b'e', (*expected).into()]),
        Condition::BeginsWith(_) => shape.push(b'b'),
        Condition::All(literals) => match &literals[..] {
            [only] => shape.extend([b'a', kind_of(only)]),
            _ => return None,
        },
        Condition::ElemMatch(element) => {
            shape.push(b'm');
            encode_predicate(element, shape)?;
        }
        _ => return None,
    }
    Some(())
}
