//! Splits a stream into JSON values in bounded memory, and resynchronizes after an invalid one.

use std::io::{self, Read};

use bytes::{Bytes, BytesMut};
use memchr::{memchr_iter, memchr2, memchr2_iter};
use serde::de::IgnoredAny;

use super::record::{ReadError, Record};
use crate::MAX_DOCUMENT_BYTES;

/// Allows for the white space of a pretty-printed document.
const MAX_VALUE_BYTES: usize = 4 * MAX_DOCUMENT_BYTES;
const READ_BYTES: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Precedes each value of a JSON text sequence (RFC 7464).
const RECORD_SEPARATOR: u8 = 0x1E;

/// A position in the input. LF, CR and CRLF each end a line.
#[derive(Clone, Copy)]
struct TextPosition {
    /// Starts at 1.
    line: u64,
    /// The number of bytes since the start of the line.
    column: usize,
    /// The number of spaces and tabs at the start of the line.
    indentation: usize,
    follows_carriage_return: bool,
}

impl TextPosition {
    fn advance(&mut self, text: &[u8]) {
        let mut line_start = 0;
        for index in memchr2_iter(b'\n', b'\r', text) {
            let follows_carriage_return =
                index.checked_sub(1).map_or(self.follows_carriage_return, |i| text[i] == b'\r');
            self.line += u64::from(text[index] == b'\r' || !follows_carriage_return);
            (line_start, self.column, self.indentation) = (index + 1, 0, 0);
        }
        if self.indentation == self.column {
            self.indentation += text[line_start..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        }
        self.column += text.len() - line_start;
        self.follows_carriage_return = text.last().map_or(self.follows_carriage_return, |&byte| byte == b'\r');
    }
}

/// What encloses an invalid value, which determines where reading can resume.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nesting {
    TopLevel,
    TopLevelArray,
    /// An array that is a member of an object.
    MemberArray,
}

pub(super) struct Scanner<R> {
    input: R,
    buffer: BytesMut,
    chunk: Box<[u8]>,
    is_at_end: bool,
    /// The position of the buffer's first byte.
    position: TextPosition,
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | RECORD_SEPARATOR)
}

impl<R: Read> Scanner<R> {
    pub(super) fn new(input: R) -> Self {
        let position = TextPosition { line: 1, column: 0, indentation: 0, follows_carriage_return: false };
        Self { input, buffer: BytesMut::new(), chunk: vec![0; READ_BYTES].into(), is_at_end: false, position }
    }

    /// Returns the line number of the next byte.
    pub(super) fn line(&self) -> u64 {
        self.position.line
    }

    /// Returns the bytes that have been read but not consumed.
    pub(super) fn buffer(&self) -> &[u8] {
        &self.buffer
    }

    /// Reads more input. A large buffer is doubled, so that a long value is not parsed too often.
    fn fill_buffer(&mut self) -> io::Result<()> {
        let length = self.buffer.len();
        let target_length = if length > READ_BYTES / 8 { (2 * length).min(MAX_VALUE_BYTES) } else { 0 };
        while !self.is_at_end && self.buffer.len() < target_length.max(length + 1) {
            let read_length = self.input.read(&mut self.chunk)?;
            self.buffer.extend_from_slice(&self.chunk[..read_length]);
            self.is_at_end = read_length == 0;
        }
        Ok(())
    }

    /// Reads until `find` returns a result, the input ends, or the buffer is full.
    fn find_in_buffer<T>(&mut self, find: impl Fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
        loop {
            let result = find(&self.buffer);
            if result.is_some() || self.is_at_end || self.buffer.len() >= MAX_VALUE_BYTES {
                return Ok(result);
            }
            self.fill_buffer()?;
        }
    }

    pub(super) fn consume(&mut self, length: usize) -> Bytes {
        self.position.advance(&self.buffer[..length]);
        self.buffer.split_to(length).freeze()
    }

    /// Skips white space, commas and the byte order marks of concatenated files, and returns the next byte.
    pub(super) fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            let length = match self.buffer.iter().take_while(|&&byte| is_separator(byte)).count() {
                0 if self.buffer.starts_with(BYTE_ORDER_MARK) => BYTE_ORDER_MARK.len(),
                0 if BYTE_ORDER_MARK.starts_with(&self.buffer) && !self.is_at_end => {
                    self.fill_buffer()?;
                    continue;
                }
                0 => return Ok(self.buffer.first().copied()),
                length => length,
            };
            self.position.advance(&self.buffer[..length]);
            bytes::Buf::advance(&mut self.buffer, length);
        }
    }

    /// Returns the rest of the current line without consuming it, or as much of it as the buffer can hold.
    pub(super) fn peek_line(&mut self) -> io::Result<&[u8]> {
        let length = self.find_in_buffer(|buffer| memchr2(b'\n', b'\r', buffer))?;
        Ok(&self.buffer[..length.unwrap_or(self.buffer.len())])
    }

    /// Buffers the value that starts at `offset`, and returns the offset of its end, or the reason why it is invalid.
    pub(super) fn measure_value(&mut self, offset: usize) -> io::Result<Result<usize, String>> {
        loop {
            let text = &self.buffer[offset..];
            let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
            let (value, length) = (values.next(), values.byte_offset());
            // A number or an error at the end of the buffer may be an incomplete valid value.
            let may_be_incomplete = match &value {
                Some(Ok(_)) => length == text.len() && text.last().is_some_and(u8::is_ascii_digit),
                Some(Err(error)) => error.is_eof() || get_error_end(text, error) == text.len(),
                None => true,
            };
            match value {
                _ if may_be_incomplete && self.buffer.len() >= MAX_VALUE_BYTES => {
                    return Ok(Err(format!("the document exceeds the limit of {MAX_DOCUMENT_BYTES} bytes")));
                }
                _ if may_be_incomplete && !self.is_at_end => self.fill_buffer()?,
                Some(Ok(_)) => return Ok(Ok(offset + length)),
                Some(Err(error)) => {
                    let mut position = self.position;
                    position.advance(&self.buffer[..offset + get_error_end(text, &error).saturating_sub(1)]);
                    // serde_json's own position is relative to the value.
                    let message = error.to_string();
                    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
                    return Ok(Err(format!(
                        "not JSON: {cause} at line {}, column {}",
                        position.line,
                        position.column + 1
                    )));
                }
                None => return Ok(Err("the input ends within an array or an object".into())),
            }
        }
    }

    /// Consumes the next value, which must be valid.
    pub(super) fn read_value(&mut self) -> Result<Bytes, ReadError> {
        self.peek()?;
        let length = self.measure_value(0)?.map_err(ReadError::Malformed)?;
        Ok(self.consume(length))
    }

    /// Consumes the invalid value at the current position, up to where the next record most likely starts.
    ///
    /// Returns it as a bad record: `cause`, and the extent of the skipped input if that may contain other records.
    pub(super) fn skip_invalid_value(&mut self, cause: String, nesting: Nesting) -> Result<Record, ReadError> {
        if let Some(Some(length)) = self.find_in_buffer(measure_balanced_object)? {
            self.consume(length);
            return Ok(Err(cause));
        }
        let start = self.position;
        // Within a pretty-printed record, a line that starts an object is indented further than the record.
        let mut may_be_one_line = !matches!(self.peek_line()?.trim_ascii_end().last(), Some(b'{' | b'[' | b':'));
        loop {
            self.skip_line()?;
            let last_skipped_line = self.position.line;
            let next_byte = self.peek()?;
            let is_sibling = self.position.indentation <= start.indentation;
            let can_resume = match next_byte {
                None if nesting != Nesting::TopLevel => return Err(ReadError::Malformed(cause)),
                None => true,
                Some(b'{') => is_sibling || may_be_one_line,
                Some(b'[') => is_sibling && nesting != Nesting::MemberArray,
                Some(b']') => is_sibling && nesting != Nesting::TopLevel,
                Some(_) => false,
            };
            if can_resume {
                return Ok(Err(format!("{cause}; skipped to the end of line {last_skipped_line}")));
            }
            may_be_one_line = false;
        }
    }

    /// Consumes the rest of the current line, except its line end.
    pub(super) fn skip_line(&mut self) -> io::Result<()> {
        loop {
            let length = self.peek_line()?.len();
            self.consume(length);
            if !self.buffer.is_empty() || self.is_at_end {
                return Ok(());
            }
        }
    }
}

/// Returns the length of the prefix of `text` that ends with the byte that caused `error`.
fn get_error_end(text: &[u8], error: &serde_json::Error) -> usize {
    let previous_line_end = error.line().checked_sub(2).and_then(|index| memchr_iter(b'\n', text).nth(index));
    (previous_line_end.map_or(0, |index| index + 1) + error.column()).min(text.len())
}

/// Returns the length of the object at the start of `text`, if its quotes and brackets balance within one line.
/// The outer `None` means that `text` ends before that is known.
fn measure_balanced_object(text: &[u8]) -> Option<Option<usize>> {
    if *text.first()? != b'{' {
        return Some(None);
    }
    let (mut depth, mut is_in_string, mut is_escaped) = (0_usize, false, false);
    for (index, &byte) in text.iter().enumerate() {
        match byte {
            b'\n' | b'\r' => return Some(None),
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = is_in_string,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth > 1 => depth -= 1,
            b'}' | b']' => {
                let next_byte = text[index + 1..].iter().find(|byte| !matches!(byte, b' ' | b'\t' | b','));
                let precedes_record = matches!(next_byte, None | Some(b'{' | b']' | b'\n' | b'\r'));
                return Some((byte == b'}' && precedes_record).then_some(index + 1));
            }
            _ => {}
        }
    }
    None
}
