//! The bound on the work of one regular expression match.
//!
//! Work is counted in steps, each about the cost of examining one byte, so the outcome does not depend on the machine's
//! load. PCRE2 calls back before each item of the pattern. Each call is charged a fixed cost, the distance that the
//! matcher has moved, and the most that the next item can read without moving, as it does when it fails.

use super::pcre::{Callout, Program};

pub(super) const MAX_STEPS: u64 = 400_000_000;
const CALLOUT_STEPS: u64 = 8;
const UNICODE_LOOKUP_STEPS: u64 = 4;
/// How much slower the interpreter is than machine code.
const INTERPRETER_FACTOR: u64 = 4;
/// Constructs that revisit earlier input or state between two callouts.
const RESCANNING_CONSTRUCTS: [&str; 4] = ["(*sr:", "(*asr:", "script_run:", "(*SKIP:"];

fn get_max_steps(program: &Program) -> u64 {
    MAX_STEPS / if program.is_interpreted() { INTERPRETER_FACTOR } else { 1 }
}

/// The most that an item can read without moving the matcher.
#[derive(Debug, Clone, Copy)]
enum ItemCost {
    /// This many characters.
    Characters(u16),
    /// A captured group, this many times.
    Backreference(u16),
    /// The whole subject, for each character: in a run of flags, `\X` looks back to the start of the run.
    GraphemeClusters,
}

impl ItemCost {
    fn classify(item: &[u8], is_utf: bool) -> Self {
        let parse_minimum = |text: &[u8]| {
            let text = text.trim_ascii_start();
            let digit_count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
            str::from_utf8(&text[..digit_count]).ok()?.parse::<u16>().ok()
        };
        let repeat_count = item.split(|byte| *byte == b'{').skip(1).filter_map(parse_minimum).max().unwrap_or(0);
        match item {
            [b'\\', b'1'..=b'9' | b'g' | b'k', ..] | [b'(', b'?', b'P', b'=', ..] => {
                Self::Backreference(repeat_count.max(1))
            }
            [b'\\', b'X', ..] if is_utf => Self::GraphemeClusters,
            _ => Self::Characters(repeat_count),
        }
    }
}

/// The costs of one pattern's operations, in steps.
#[derive(Debug)]
pub(super) struct CostModel {
    max_steps: u64,
    callout_steps: u64,
    byte_steps: u64,
    is_rescanning: bool,
    /// Indexed by the item's byte offset in the pattern.
    items: Vec<ItemCost>,
}

impl CostModel {
    /// `program` must have been compiled from `source`, with callouts.
    pub(super) fn new(source: &str, program: &Program) -> Self {
        let is_utf = program.is_utf();
        let (mut items, mut max_item_len) = (vec![ItemCost::Characters(0); source.len() + 1], 0);
        for range in program.list_items() {
            if let Some(item) = source.as_bytes().get(range.clone()) {
                items[range.start] = ItemCost::classify(item, is_utf);
                max_item_len = max_item_len.max(item.len() as u64);
            }
        }
        let is_rescanning = RESCANNING_CONSTRUCTS.iter().any(|construct| source.contains(construct));
        // Beyond Latin-1, a character class is a list that is searched for each character.
        let class_steps = if is_utf { 2 + max_item_len / 4 } else { 1 };
        let needs_unicode_lookup = is_rescanning || source.contains(r"\X") || source.contains(r"\R");
        Self {
            max_steps: get_max_steps(program),
            // Each callout copies the captures.
            callout_steps: CALLOUT_STEPS + 2 * u64::from(program.capture_count() + program.max_lookbehind()),
            byte_steps: class_steps.max(if needs_unicode_lookup { UNICODE_LOOKUP_STEPS } else { 1 }),
            is_rescanning,
            items,
        }
    }

    /// Returns whether `program` matches `subject`, or `None` if that takes too many steps or too much memory.
    pub(super) fn run_match(&self, program: &Program, subject: &str) -> Option<bool> {
        let subject_len = subject.len() as u64;
        // One item can scan the whole subject before the next callout.
        let mut remaining_steps = self.max_steps.checked_sub(subject_len * self.byte_steps)?;
        let callout_steps = self.callout_steps + if self.is_rescanning { subject_len * self.byte_steps } else { 0 };
        let mut previous_offset = 0;
        program.run_match(subject, u32::MAX, None, |callout: &Callout| {
            let offset = callout.subject_offset();
            let lookahead_bytes = match self.items.get(callout.pattern_offset()) {
                None => 0,
                Some(&ItemCost::Characters(count)) => subject_len.min(count.into()),
                Some(&ItemCost::Backreference(count)) => {
                    subject_len.min(callout.max_capture_len() as u64 * u64::from(count))
                }
                // A flag's code point has four bytes.
                Some(ItemCost::GraphemeClusters) => subject_len.max((subject_len / 4).saturating_pow(2)),
            };
            let bytes = lookahead_bytes.saturating_add(offset.abs_diff(previous_offset) as u64);
            previous_offset = offset;
            remaining_steps =
                remaining_steps.saturating_sub(bytes.saturating_mul(self.byte_steps).saturating_add(callout_steps));
            remaining_steps > 0
        })
    }
}

/// Returns an upper bound on the number of items in `source` that can read the whole subject.
fn count_scanning_items(source: &str) -> u64 {
    let starts_item = |offset: &usize| {
        matches!(
            source.as_bytes()[*offset..],
            [b'*' | b'+' | b'{', ..] | [b'\\', b'1'..=b'9' | b'g' | b'k' | b'X', ..] | [b'?', b'P', b'=', ..]
        )
    };
    (0..source.len()).filter(starts_item).count() as u64
}

/// Like [`CostModel::run_match`], for a pattern that is too large to have callouts. It limits the start positions and
/// the backtracking points of each, and assumes that every item of `source` runs between two such points.
pub(super) fn run_match_without_callouts(program: &Program, source: &str, subject: &str) -> Option<bool> {
    const MIN_MATCH_LIMIT: u64 = 4;
    let (source_len, subject_len) = (source.len() as u64, subject.len() as u64);
    let byte_steps = if program.is_utf() && !subject.is_ascii() { subject_len + source_len / 4 } else { 1 };
    let scan_steps = count_scanning_items(source).saturating_mul(subject_len).saturating_mul(byte_steps);
    let max_backtracks = get_max_steps(program) / scan_steps.saturating_add(source_len + CALLOUT_STEPS);

    let start_count = if program.is_anchored() { 1 } else { subject_len + 1 };
    let match_limit = (max_backtracks / start_count).max(MIN_MATCH_LIMIT);
    let max_start_offset = (max_backtracks / match_limit).checked_sub(1)?;
    let is_match = program.run_match(subject, match_limit as u32, Some(max_start_offset as usize), |_| true)?;
    (is_match || max_start_offset + 1 >= start_count).then_some(is_match)
}
