//! Sort keys: a tag for the type, then bytes that order the values of that type, then a terminator.

use super::collator::Collator;
use crate::json::{Decimal, Json, Kind};

/// Below every tag, digit and weight, so that a prefix sorts first.
const TERMINATOR: u8 = 1;
/// Stands for a field that a document lacks.
pub(crate) const MISSING_TAG: u8 = 2;
const NULL: u8 = 3;
const FALSE: u8 = 4;
const TRUE: u8 = 5;
const NEGATIVE: u8 = 6;
const ZERO: u8 = 7;
const POSITIVE: u8 = 8;
pub(super) const STRING: u8 = 9;
const ARRAY: u8 = 10;
const OBJECT: u8 = 11;
/// Above every tag.
pub(crate) const END_TAG: u8 = 12;

/// Returns the lowest tag of a type's values.
pub(crate) fn first_tag(kind: Kind) -> u8 {
    match kind {
        Kind::Null => NULL,
        Kind::Boolean => FALSE,
        Kind::Number => NEGATIVE,
        Kind::String => STRING,
        Kind::Array => ARRAY,
        Kind::Object => OBJECT,
    }
}

/// Returns the lowest tag above a type's values.
pub(crate) fn tag_after(kind: Kind) -> u8 {
    match kind {
        Kind::Boolean => NEGATIVE,
        Kind::Number => STRING,
        single => first_tag(single) + 1,
    }
}

/// Returns the key of a document id, which sorts by its bytes. An id contains no zero byte.
pub(crate) fn encode_id_key(id: &str) -> Vec<u8> {
    [&[STRING], id.as_bytes(), &[0]].concat()
}

impl Collator {
    pub(crate) fn encode_sort_key(&self, value: Json<'_>) -> Vec<u8> {
        let mut key = Vec::with_capacity(value.0.len().min(256) + 12);
        self.write_sort_key(value, &mut key);
        key
    }

    pub(crate) fn write_sort_key(&self, value: Json<'_>, output: &mut Vec<u8>) {
        self.write_nested_key(value, crate::json::MAX_DEPTH, output);
    }

    /// `remaining_depth` matters only for stored text that never passed validation.
    fn write_nested_key(&self, value: Json<'_>, remaining_depth: usize, output: &mut Vec<u8>) {
        match value.kind() {
            Kind::Null => return output.push(NULL),
            Kind::Boolean => return output.push(if value.as_bool() == Some(true) { TRUE } else { FALSE }),
            Kind::Number => return write_number(&Decimal::parse(value), output),
            Kind::String => {
                output.push(STRING);
                self.write_text_key(&value.as_str().unwrap_or_default(), output);
            }
            container => {
                output.push(first_tag(container));
                let parts = value.elements().chain(value.members().flat_map(<[_; 2]>::from));
                parts
                    .take_while(|_| remaining_depth > 0)
                    .for_each(|part| self.write_nested_key(part, remaining_depth - 1, output));
            }
        }
        output.push(TERMINATOR);
    }
}

/// Writes the exponent, then two digits in each byte. A negative number is its magnitude with all bits inverted.
fn write_number(number: &Decimal<'_>, output: &mut Vec<u8>) {
    if number.digits.is_empty() {
        return output.push(ZERO);
    }
    output.push(if number.negative { NEGATIVE } else { POSITIVE });
    let start = output.len();
    match number.exponent {
        small @ -100..=100 => output.push((128 + small) as u8),
        large => {
            output.push(if large < 0 { 2 } else { 253 });
            output.extend((large.cast_unsigned() ^ (1 << 31)).to_be_bytes());
        }
    }
    let digit = |pair: &[u8], index: usize| pair.get(index).map_or(0, |digit| digit & 0x0F);
    output.extend(number.digits.chunks(2).map(|pair| 2 + 10 * digit(pair, 0) + digit(pair, 1)));
    output.push(TERMINATOR);
    if number.negative {
        output[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::collation::Collation;

    const SCALARS: &str = r#"[null,false,true,0,-0,-0.0,0e5,1,1.0,10e-1,-1,0.1,0.10000000000000001,0.11,-0.1,-0.11,10,
        100,101,1e2,9007199254740992,9007199254740993,9007199254740992.0,9007199254740994.0,-9007199254740993,1e22,
        10000000000000000000000,1e23,99999999999999991611392,100000000000000000000000,5e-324,1e-101,1e-102,1e99,1e100,
        1e101,-1e101,1.7976931348623157e308,1e999,-1e999,"","a","A","aa","a\u0000","a b","á","a\u0301","b","ß","ss",
        "\ufffe","\uffff","й","и\u0306","中","😀","_","-","1","10","9"]"#;

    fn random_value(random: &mut StdRng, depth: u8) -> String {
        let size = random.random_range(0..3);
        match random.random_range(0..if depth == 0 { 6 } else { 8 }) {
            0 => random.random_range(-1200..1200).to_string(),
            1 => format!("{:e}", f64::from(random.random_range(-999..999)) * 10_f64.powi(random.random_range(-4..25))),
            2..6 => Json(SCALARS.as_bytes()).elements().choose(random).unwrap().to_string(),
            6 => format!("[{}]", (0..size).map(|_| random_value(random, depth - 1)).collect::<Vec<_>>().join(",")),
            _ => {
                let members =
                    ["a", "B"][..size].iter().map(|name| format!("{name:?}:{}", random_value(random, depth - 1)));
                format!("{{{}}}", members.collect::<Vec<_>>().join(","))
            }
        }
    }

    #[test]
    fn keys_are_prefix_free_and_ordered_like_values() {
        let mut random = StdRng::seed_from_u64(1);
        let values: Vec<String> = (0..500).map(|_| random_value(&mut random, 2)).collect();
        for collator in [Collation::Icu4x, Collation::Icu4c].into_iter().filter_map(Collator::find) {
            let keyed: Vec<_> =
                values.iter().map(|v| Json(v.as_bytes())).map(|v| (v, collator.encode_sort_key(v))).collect();
            for (a, a_key) in &keyed {
                for (b, b_key) in &keyed {
                    assert_eq!(a_key.cmp(b_key), collator.compare(*a, *b), "{a} and {b}");
                    assert!(a_key == b_key || !a_key.starts_with(b_key), "{a} and {b}");
                }
            }
        }
    }

    #[test]
    fn integers_and_floats_share_one_exact_order() {
        let key = |text: &str| Collator::built_in().encode_sort_key(Json(text.as_bytes()));
        assert_eq!(key("1"), key("1.0"));
        assert_eq!(key("9007199254740992"), key("9007199254740993.0"));
        assert!(key("9007199254740992.0") < key("9007199254740993"));
        assert_eq!(key("1e23"), key("99999999999999991611392"));
        assert!(key("1e23") < key("100000000000000000000000"));
    }
}
