//! Opens a file or standard input as UTF-8 text.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;

use crate::cli::input::decode_text;

pub(super) enum Source {
    File(PathBuf),
    StandardInput,
}

impl Source {
    /// Checks that `path` is `-` or an existing file, and adds the file's size to the length of `progress`.
    pub(super) fn new(path: &Path, progress: &ProgressBar) -> Result<Self, String> {
        if path == Path::new("-") {
            return Ok(Self::StandardInput);
        }
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => {
                Err(format!("{} is a directory; name the files in it", path.display()))
            }
            Ok(metadata) => {
                progress.set_length(progress.length().unwrap_or(0) + metadata.len());
                Ok(Self::File(path.into()))
            }
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    pub(super) fn name(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::StandardInput => "standard input".into(),
        }
    }

    /// If the file name's extension is that of an unsupported format, returns a message that says so.
    pub(super) fn describe_unsupported_format(&self) -> Option<String> {
        let name = self.name().to_lowercase();
        let (_, extension) = name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?;
        let decompressor = match extension {
            "csv" | "tsv" | "xlsx" | "parquet" | "bson" | "xml" | "yaml" => {
                return Some(format!("{} is not supported; convert the file to JSON Lines", extension.to_uppercase()));
            }
            "zst" => "zstd -dc",
            "xz" => "xz -dc",
            "bz2" => "bzip2 -dc",
            "zip" => "unzip -p",
            _ => return None,
        };
        Some(format!("only gzip compression is supported; use `{decompressor} FILE | mango import COLLECTION`"))
    }

    /// Returns the text, decompressed if it is gzipped. Reading it advances `progress`.
    pub(super) fn open(&self, progress: &ProgressBar) -> io::Result<impl Read + use<>> {
        const GZIP_FIRST_BYTE: u8 = 0x1F;
        let raw: Box<dyn Read> = match self {
            Self::File(path) => Box::new(File::open(path)?),
            Self::StandardInput => Box::new(io::stdin()),
        };
        let mut raw = BufReader::with_capacity(1 << 16, progress.wrap_read(raw));
        let is_gzip = raw.fill_buf()?.first() == Some(&GZIP_FIRST_BYTE);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(flate2::bufread::MultiGzDecoder::new(raw)) } else { Box::new(raw) };
        Ok(decode_text(bytes))
    }
}
