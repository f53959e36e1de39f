//! Reading text input.

use std::io::{self, Read};

use super::error::{CliError, CliResult};

/// Returns `input` as UTF-8 without a byte order mark. UTF-16 is transcoded if it has one.
pub(super) fn decode_text(input: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Returns `argument`, or standard input if it is `-`.
pub(super) fn read_argument(argument: &str) -> CliResult<String> {
    if argument != "-" {
        return Ok(argument.into());
    }
    io::read_to_string(decode_text(io::stdin()))
        .map_err(|error| CliError::InvalidInput(format!("cannot read standard input: {error}")))
}
