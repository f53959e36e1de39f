//! A posting: the occurrences of one term in one document.
//!
//! It is a sequence of varints: the document's length, then for each occurrence twice its distance from the previous
//! one. An odd distance is followed by the number of the field that contains this occurrence and those after it.

use integer_encoding::VarInt;

use crate::json::Path;
use crate::keyspace::push_sort_key;

pub(super) fn compute_field_number(path: &Path) -> u32 {
    xxhash_rust::xxh3::xxh3_64(path.to_string().as_bytes()) as u32
}

/// Returns the prefix of the keys of the postings of `term`.
pub(super) fn encode_term_prefix(term: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(term.len() + 24);
    push_sort_key(&mut key, term.as_bytes(), false);
    key
}

#[derive(Default)]
pub(super) struct PostingBuilder {
    occurrences: Vec<u8>,
    /// The field number and the position of the last occurrence.
    last: Option<(u32, u32)>,
}

impl PostingBuilder {
    pub(super) fn add_occurrence(&mut self, field_number: u32, position: u32) {
        let changes_field = self.last.is_none_or(|(last_field, _)| last_field != field_number);
        let distance = position - self.last.map_or(0, |(_, last_position)| last_position);
        self.occurrences.extend((u64::from(distance) << 1 | u64::from(changes_field)).encode_var_vec());
        if changes_field {
            self.occurrences.extend(field_number.to_le_bytes());
        }
        self.last = Some((field_number, position));
    }

    pub(super) fn encode(&self, document_length: u32) -> Vec<u8> {
        [&document_length.encode_var_vec()[..], &self.occurrences].concat()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Posting<'a>(pub(super) &'a [u8]);

impl Posting<'_> {
    /// Whether the posting was too large to store, so that the document must be analyzed instead.
    pub(super) fn is_omitted(self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn document_length(self) -> u32 {
        u32::decode_var(self.0).map_or(0, |(length, _)| length)
    }

    /// Whether the term may occur in the field with `field_number`, or in any field for `None`.
    pub(super) fn may_be_in_field(self, field_number: Option<u32>) -> bool {
        self.is_omitted() || self.positions(field_number).next().is_some()
    }

    /// Returns the positions in ascending order, in the field with `field_number` or in all fields.
    pub(super) fn positions(self, field_number: Option<u32>) -> impl Iterator<Item = u64> {
        let mut rest = u32::decode_var(self.0).map_or(&[][..], |(_, size)| &self.0[size..]);
        let (mut position, mut field) = (0_u64, 0);
        let occurrences = std::iter::from_fn(move || {
            let (delta, size) = u64::decode_var(rest)?;
            rest = &rest[size..];
            if delta & 1 == 1 {
                let (number, tail) = rest.split_first_chunk()?;
                (field, rest) = (u32::from_le_bytes(*number), tail);
            }
            position = position.checked_add(delta >> 1)?;
            Some((field, position))
        });
        occurrences
            .filter(move |(field, _)| field_number.is_none_or(|number| number == *field))
            .map(|(_, position)| position)
    }
}
