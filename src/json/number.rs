//! The exact value of a number. As in CouchDB, an integer has any magnitude and everything else is a 64-bit float.

use std::borrow::Cow;

use super::value::Json;

/// `0.DIGITS × 10^exponent`, with no zero at either end of the digits. Zero has no digits.
pub(crate) struct Decimal<'a> {
    pub(crate) negative: bool,
    pub(crate) exponent: i32,
    pub(crate) digits: Cow<'a, [u8]>,
}

/// From this magnitude every float is an integer, and its shortest representation may be a different integer.
const EXACT_INTEGERS_END: f64 = (1_u64 << 53) as f64;

impl<'a> Decimal<'a> {
    pub(crate) fn parse(number: Json<'a>) -> Self {
        let negative = number.0.starts_with(b"-");
        if number.is_integer() {
            return Self::from_integer(negative, &number.0[usize::from(negative)..]);
        }
        let magnitude = number.as_number::<f64>().unwrap_or_default().abs();
        if magnitude.is_infinite() {
            return Self { negative, exponent: i32::MAX, digits: Cow::Borrowed(b"1") };
        }
        if magnitude == 0.0 {
            return Self::from_integer(negative, b"0");
        }
        if magnitude >= EXACT_INTEGERS_END {
            let integer = format!("{magnitude:.0}");
            let Decimal { exponent, digits, .. } = Decimal::from_integer(negative, integer.as_bytes());
            return Self { negative, exponent, digits: Cow::Owned(digits.into_owned()) };
        }
        let shortest = format!("{magnitude:e}");
        let (mantissa, exponent) = shortest.split_once('e').unwrap_or_default();
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).collect();
        Self { negative, exponent: exponent.parse::<i32>().unwrap_or_default() + 1, digits }
    }

    fn from_integer(negative: bool, digits: &'a [u8]) -> Self {
        let significant = digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
        let exponent = i32::try_from(digits.len()).unwrap_or(i32::MAX);
        Self { negative, exponent, digits: Cow::Borrowed(&digits[..significant]) }
    }
}
