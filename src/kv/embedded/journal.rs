//! Verifies and truncates fjall's journal files while the database is closed.
//!
//! fjall's recovery truncates a journal at the first entry that it cannot decode, even if acknowledged commits follow,
//! and fails permanently on a checksum mismatch, even in a batch that was never acknowledged. This module tells the two
//! cases apart first. Each batch is synced before the next is written, so only the last one can be torn.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result, StorageError};

const START_TAG: u8 = 1;
const ITEM_TAG: u8 = 2;
const END_TAG: u8 = 3;
const TRAILER: [u8; 4] = *b"FJL\x03";

/// Returns the paths of the journals in `directory`, oldest first.
pub(super) fn list_journals(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut journals = Vec::new();
    for entry in directory.read_dir()? {
        let entry = entry?;
        let number = entry.file_name().to_str().and_then(|name| name.strip_suffix(".jnl")?.parse::<u64>().ok());
        journals.extend(number.map(|number| (number, entry.path())));
    }
    journals.sort_unstable();
    Ok(journals.into_iter().map(|(_, path)| path).collect())
}

/// Empties the journals, oldest first: replaying an old journal without its successor would undo writes.
pub(super) fn truncate_journals(directory: &Path) -> io::Result<()> {
    list_journals(directory)?.iter().try_for_each(|path| truncate_file(path, 0))
}

fn truncate_file(path: &Path, length: usize) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.set_len(length as u64)?;
    file.sync_all()
}

/// Removes a torn last batch, and returns whether any journal has a valid batch.
///
/// Fails with [`Error::Corruption`], and changes no file, if an invalid batch is not the last.
pub(super) fn verify_journals(directory: &Path) -> Result<bool> {
    let add_context = |error| StorageError::backend(format!("cannot recover {}: {error}", directory.display()));
    let journals = list_journals(directory).map_err(add_context)?;
    let mut has_batches = false;
    for (index, path) in journals.iter().enumerate() {
        let contents = fs::read(path).map_err(add_context)?;
        let (mut tail, mut min_seqno) = (&contents[..], 0);
        while let Some((seqno, rest)) = parse_batch(tail).filter(|(seqno, _)| *seqno >= min_seqno) {
            (tail, min_seqno) = (rest, seqno.saturating_add(1));
        }
        let valid_length = contents.len() - tail.len();
        has_batches |= valid_length > 0;
        // A new journal is preallocated with zeros.
        if tail.chunks(4096).all(|chunk| *chunk == [0; 4096][..chunk.len()]) {
            continue;
        }
        let later_journals = &journals[index + 1..];
        // A failed rotation leaves an empty journal after the one that was still being written.
        let may_have_batch = |path: &PathBuf| fs::read(path).map_or(true, |contents| contains_batch(&contents));
        if contains_batch(tail) || later_journals.iter().any(may_have_batch) {
            return Err(describe_corruption(path, valid_length, later_journals));
        }
        tracing::warn!(journal = %path.display(), offset = valid_length, "discarding an incomplete last commit");
        truncate_file(path, valid_length).map_err(add_context)?;
    }
    Ok(has_batches)
}

/// Whether a valid batch starts at any offset of `bytes`.
fn contains_batch(bytes: &[u8]) -> bool {
    memchr::memchr_iter(START_TAG, bytes).any(|start| parse_batch(&bytes[start..]).is_some())
}

fn describe_corruption(path: &Path, offset: usize, later_journals: &[PathBuf]) -> Error {
    let path = path.display();
    let later_commands: String =
        later_journals.iter().map(|later| format!(" and `truncate -s 0 {}`", later.display())).collect();
    Error::corruption(format!(
        "the journal {path} has an invalid commit at byte {offset}, and acknowledged commits follow it. No file was \
         changed. Restore a backup; or, to discard all commits from that one on, copy the directory and run \
         `truncate -s {offset} {path}`{later_commands}"
    ))
}

/// If `input` starts with a complete batch whose checksum matches, returns its sequence number and the bytes after it.
fn parse_batch(mut input: &[u8]) -> Option<(u64, &[u8])> {
    let [START_TAG] = take_array(&mut input)? else { return None };
    let item_count = u32::from_le_bytes(take_array(&mut input)?);
    let seqno = u64::from_le_bytes(take_array(&mut input)?);
    let items = input;
    for _ in 0..item_count {
        // The tag is followed by the value type, the compression type and the keyspace id.
        let [ITEM_TAG, ..] = take_array::<11>(&mut input)? else { return None };
        let key_length = u16::from_le_bytes(take_array(&mut input)?);
        let _uncompressed_length = take_array::<4>(&mut input)?;
        let value_length = u32::from_le_bytes(take_array(&mut input)?);
        input = input.get(usize::from(key_length)..)?.get(value_length as usize..)?;
    }
    let items = &items[..items.len() - input.len()];
    let [END_TAG] = take_array(&mut input)? else { return None };
    let checksum = u64::from_le_bytes(take_array(&mut input)?);
    (take_array(&mut input)? == TRAILER && checksum == xxh3_64(items)).then_some((seqno, input))
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (array, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*array)
}
