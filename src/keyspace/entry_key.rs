//! The key of an index entry: any number of tuple byte-string elements, then the document id as a string element.
//!
//! The elements are written here rather than by the tuple crate, which cannot invert or truncate them in one pass.

use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

const BYTES_TAG: u8 = 1;
const STRING_TAG: u8 = 2;

/// A longer sort key is truncated to this length and followed by a hash, which keeps unequal values distinct.
pub(crate) const MAX_SORT_KEY_BYTES: usize = 256;

/// Appends an unterminated element, so that `key` is a prefix of every element that starts with `bytes`.
pub(crate) fn push_element_prefix(key: &mut Vec<u8>, bytes: &[u8], is_inverted: bool) {
    key.reserve(bytes.len() + 2);
    key.push(BYTES_TAG);
    let mask = if is_inverted { 0xFF } else { 0 };
    // A byte that becomes zero is escaped as `00 FF`.
    for segment in bytes.split_inclusive(|&byte| byte == mask) {
        key.extend(segment.iter().map(|byte| byte ^ mask));
        key.extend(segment.ends_with(&[mask]).then_some(0xFF));
    }
}

/// Appends `bytes` as an element. Inverting reverses the order of elements of which none is a prefix of another.
pub(crate) fn push_element(key: &mut Vec<u8>, bytes: &[u8], is_inverted: bool) {
    push_element_prefix(key, bytes, is_inverted);
    key.push(0);
}

/// Appends `sort_key` as an element, truncated if it exceeds [`MAX_SORT_KEY_BYTES`].
pub(crate) fn push_sort_key(key: &mut Vec<u8>, sort_key: &[u8], is_inverted: bool) {
    if sort_key.len() <= MAX_SORT_KEY_BYTES {
        return push_element(key, sort_key, is_inverted);
    }
    push_element(key, &[&sort_key[..MAX_SORT_KEY_BYTES], &Sha256::digest(sort_key)[..16]].concat(), is_inverted);
}

pub(crate) fn push_id(key: &mut Vec<u8>, id: impl AsRef<[u8]>) {
    key.reserve(id.as_ref().len() + 2);
    key.push(STRING_TAG);
    key.extend_from_slice(id.as_ref());
    key.push(0);
}

/// Splits `key` into the elements before its id, and the id.
pub(crate) fn split_id(key: &[u8]) -> Result<(&[u8], &str)> {
    let parts = key.strip_suffix(&[0]).and_then(|unterminated| {
        let id_start = unterminated.iter().rposition(|&byte| byte == 0).map_or(0, |terminator| terminator + 1);
        let (elements, id) = unterminated.split_at(id_start);
        Some((elements, std::str::from_utf8(id.strip_prefix(&[STRING_TAG])?).ok()?))
    });
    parts.ok_or_else(|| Error::corruption(format!("index key {} does not end in a document id", key.escape_ascii())))
}

/// Returns the decoded first element of `key`, and the rest of `key`.
pub(crate) fn split_element(key: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut rest = key.strip_prefix(&[BYTES_TAG])?;
    let mut bytes = Vec::new();
    loop {
        let (byte, tail) = match rest {
            [0, 0xFF, tail @ ..] => (0, tail),
            [0, tail @ ..] => return Some((bytes, tail)),
            [byte, tail @ ..] => (*byte, tail),
            [] => return None,
        };
        bytes.push(byte);
        rest = tail;
    }
}

/// Returns the offset at which the first element that exceeds [`MAX_SORT_KEY_BYTES`] is, or would be, truncated.
/// The bytes of a stored key from there on do not follow the sort order.
pub(crate) fn find_truncation_point(key: &[u8]) -> Option<usize> {
    if key.len() <= MAX_SORT_KEY_BYTES {
        return None;
    }
    let mut offset = 0;
    while key.get(offset) == Some(&BYTES_TAG) {
        offset += 1;
        for decoded_len in 0.. {
            let encoded_len = match &key[offset..] {
                [0, 0xFF, ..] => 2,
                [0, ..] | [] => break,
                _ => 1,
            };
            if decoded_len == MAX_SORT_KEY_BYTES {
                return Some(offset);
            }
            offset += encoded_len;
        }
        offset += 1;
    }
    None
}
