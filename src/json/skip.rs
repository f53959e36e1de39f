//! Skips strings, arrays and objects many bytes at a time, which is most of the work of finding a field.

use wide::u8x16;

pub(super) const BLOCK_BYTES: usize = 64;

/// Returns the length of the string that `text` starts with, quotes included.
#[inline(always)]
pub(super) fn string_len(text: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // The high bit of the first byte that equals `target` is set, and none before it.
    let find_byte = |word: u64, target: u8| {
        let differences = word ^ (ONES * u64::from(target));
        differences.wrapping_sub(ONES) & !differences & (ONES << 7)
    };
    let mut offset = 1;
    loop {
        // Eight bytes at a time, because most strings are too short for a call to `memchr` to be faster.
        while let Some(word) = text.get(offset..).and_then(<[u8]>::first_chunk).map(|bytes| u64::from_le_bytes(*bytes))
        {
            let found = find_byte(word, b'"') | find_byte(word, b'\\');
            offset += found.trailing_zeros() as usize / 8;
            if found != 0 {
                break;
            }
        }
        match text.get(offset) {
            None => return text.len(),
            Some(b'"') => return offset + 1,
            Some(b'\\') => offset += 2,
            Some(_) => offset += 1,
        }
    }
}

/// Returns the length of the array or object that `text` starts with.
pub(super) fn container_len(text: &[u8]) -> usize {
    let mut scanner = BlockScanner::default();
    while let Some(block) = scanner.read_block(text, 0) {
        for offset in iter_bits(block.opening | block.closing) {
            scanner.pass_bracket(&block, offset);
            if scanner.depth == 0 {
                return block.start + offset + 1;
            }
        }
    }
    text.len()
}

/// Calls `visit` with the offset of each string that is directly in `container` and may start with `first_byte`, until
/// it returns a value.
#[inline]
pub(super) fn find_string<T>(container: &[u8], first_byte: u8, mut visit: impl FnMut(usize) -> Option<T>) -> Option<T> {
    let mut scanner = BlockScanner::default();
    while let Some(block) = scanner.read_block(container, first_byte) {
        for offset in iter_bits(block.opening | block.closing | block.candidate_strings) {
            if block.candidate_strings >> offset & 1 == 0 {
                scanner.pass_bracket(&block, offset);
            } else if scanner.depth == 1
                && let Some(found) = visit(block.start + offset)
            {
                return Some(found);
            }
        }
    }
    None
}

fn iter_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let offset = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        offset
    })
}

/// The structure of one block, with one bit for each byte.
struct Block {
    /// The offset of the block in the text.
    start: usize,
    /// The brackets that are outside strings.
    opening: u64,
    closing: u64,
    /// The opening quotes of the strings that may start with the requested byte.
    candidate_strings: u64,
}

/// The state between consecutive blocks.
#[derive(Default)]
struct BlockScanner {
    next_start: usize,
    depth: usize,
    /// All ones if the next block starts inside a string.
    starts_inside: u64,
    /// 1 if the first byte of the next block is escaped.
    starts_escaped: u64,
}

impl BlockScanner {
    #[inline(always)]
    fn read_block(&mut self, text: &[u8], first_byte: u8) -> Option<Block> {
        let (start, bytes) = (self.next_start, text.get(self.next_start..).filter(|rest| !rest.is_empty())?);
        let padded: [u8; BLOCK_BYTES] = bytes.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; BLOCK_BYTES];
            padded[..bytes.len()].copy_from_slice(bytes);
            padded
        });
        let find = |ignored_bits: u8, byte: u8| {
            padded.as_chunks().0.iter().enumerate().fold(0, |mask, (index, lanes)| {
                let lanes = u8x16::from_array(*lanes) | u8x16::splat(ignored_bits);
                mask | u64::from(lanes.simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * index)
            })
        };
        let backslashes = find(0, b'\\');
        let (mut escaped, mut unvisited) = (std::mem::take(&mut self.starts_escaped), backslashes);
        while unvisited & !escaped != 0 {
            let offset = (unvisited & !escaped).trailing_zeros();
            escaped |= 2 << offset;
            self.starts_escaped = u64::from(offset == 63);
            unvisited &= u64::MAX << offset << 1;
        }
        // A byte is inside a string if it and the bytes before it have an odd number of quotes.
        let quotes = find(0, b'"') & !escaped;
        let inside = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |odd, shift| odd ^ odd << shift) ^ self.starts_inside;
        self.starts_inside = (inside.cast_signed() >> 63).cast_unsigned();
        self.next_start += BLOCK_BYTES;
        // A string that fills a whole block is probably long, and `memchr` skips it faster.
        if inside == u64::MAX && self.starts_escaped == 0 {
            self.next_start +=
                memchr::memchr2(b'"', b'\\', text.get(self.next_start..).unwrap_or_default()).unwrap_or(text.len());
        }
        Some(Block {
            start,
            // Square brackets differ from curly ones only in this bit.
            opening: find(0x20, b'{') & !inside,
            closing: find(0x20, b'}') & !inside,
            // A string can also start with an escape sequence, or in the next block.
            candidate_strings: quotes & inside & ((find(0, first_byte) | backslashes) >> 1 | 1 << 63),
        })
    }

    fn pass_bracket(&mut self, block: &Block, offset: usize) {
        self.depth = (self.depth + 2 * (block.opening >> offset & 1) as usize).saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn container_len_ignores_escapes_and_brackets_in_strings() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let mut text = || -> String {
                let length = random.random_range(0..70);
                (0..length).map(|_| *['\\', '"', ']', '{', 'é', 'a', 'a'].choose(&mut random).unwrap()).collect()
            };
            let container = json!([text(), {text(): [[], text()]}, text()]).to_string();
            assert_eq!(container_len(format!("{container},\"]\"]").as_bytes()), container.len(), "{container}");
        }
    }

    #[test]
    fn member_lookup_agrees_with_iteration_for_any_alignment_and_escapes() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..1000 {
            let mut create_text = || -> String {
                let length = [0, 1, 1, 2, 2, 40, 150][random.random_range(0..7)];
                (0..length).map(|_| *['\\', '"', ':', '{', 'é', 'a', 'a'].choose(&mut random).unwrap()).collect()
            };
            let names: Vec<_> = (0..6).map(|_| create_text()).collect();
            let nested = json!([&names[0], {&names[1]: 1, &names[2]: [&names[3]]}]);
            let object =
                json!({create_text(): &names[4], create_text(): nested, &names[0]: create_text(), &names[5]: 2});
            for text in [
                object.to_string(),
                format!("{object:#}").replace(':', " :"),
                object.to_string().replace('a', "\\u0061"),
            ] {
                let object = crate::json::Json(text.as_bytes());
                for name in &names {
                    let expected =
                        object.members().find(|(own, _)| own.as_str().unwrap() == *name).map(|(_, value)| value);
                    assert_eq!(object.member(name), expected, "{name:?} in {text}");
                }
            }
        }
    }
}
