//! A safe interface to the part of PCRE2 that `$regex` needs. The `pcre2` crate has no callouts, and they are the only
//! way to bound a match: PCRE2's match limit restarts at each start position and does not count the bytes scanned.

#![expect(unsafe_code, reason = "this module is the binding")]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{NonNull, null_mut};

use pcre2_sys::*;

/// The limit on the backtracking state of one match.
const MAX_BACKTRACK_BYTES: usize = 64 << 20;

/// The fields that every version of `pcre2_callout_block` starts with.
#[repr(C)]
pub(super) struct Callout {
    _version_and_number: [u32; 2],
    capture_top: u32,
    _capture_last: u32,
    offset_vector: *const [usize; 2],
    _mark_and_subject: [*const u8; 2],
    _subject_length_and_match_start: [usize; 2],
    subject_offset: usize,
    pattern_offset: usize,
}

/// The fields that every version of `pcre2_callout_enumerate_block` starts with.
#[repr(C)]
struct EnumeratedCallout {
    _version: u32,
    pattern_offset: usize,
    item_len: usize,
}

// `pcre2-sys` links these functions but does not declare them.
unsafe extern "C" {
    fn pcre2_set_callout_8(
        context: *mut pcre2_match_context_8,
        callback: unsafe extern "C" fn(*const Callout, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn pcre2_callout_enumerate_8(
        code: *const pcre2_code_8,
        callback: unsafe extern "C" fn(*const EnumeratedCallout, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
}

impl Callout {
    /// Returns the matcher's byte offset in the subject.
    pub(super) fn subject_offset(&self) -> usize {
        self.subject_offset
    }

    /// Returns the byte offset in the pattern of the item that is matched next.
    pub(super) fn pattern_offset(&self) -> usize {
        self.pattern_offset
    }

    /// Returns the length in bytes of the longest group that has been captured.
    pub(super) fn max_capture_len(&self) -> usize {
        // SAFETY: only PCRE2 creates a `Callout`, and it supplies `capture_top` pairs of offsets.
        let captures = unsafe { std::slice::from_raw_parts(self.offset_vector, self.capture_top as usize) };
        captures
            .iter()
            .filter(|[start, _]| *start != usize::MAX)
            .map(|[start, end]| end.saturating_sub(*start))
            .max()
            .unwrap_or(0)
    }
}

/// An object that PCRE2 allocated, with the function that frees it.
#[derive(Debug)]
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        Some(Self(NonNull::new(pointer)?, free))
    }

    fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer has one owner, and the function is the one for its type.
        unsafe { self.1(self.as_ptr()) }
    }
}

/// The reason why PCRE2 rejected a pattern.
pub(super) struct CompileError {
    code: c_int,
    offset: usize,
}

impl CompileError {
    /// Whether the compiled pattern would exceed PCRE2's limit of 64 KiB.
    pub(super) fn is_too_large(&self) -> bool {
        self.code == PCRE2_ERROR_PATTERN_TOO_LARGE as c_int
    }
}

impl std::fmt::Display for CompileError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut message = [0; 256];
        // SAFETY: the buffer has the length that is passed.
        let len = unsafe { pcre2_get_error_message_8(self.code, message.as_mut_ptr(), message.len()) };
        write!(f, "{} at byte {}", String::from_utf8_lossy(&message[..len.max(0) as usize]), self.offset)
    }
}

/// A compiled pattern.
#[derive(Debug)]
pub(super) struct Program(Owned<pcre2_code_8>);

// SAFETY: PCRE2 does not modify a pattern after its compilation, and each match has its own state.
unsafe impl Send for Program {}
// SAFETY: as for `Send`.
unsafe impl Sync for Program {}

impl Program {
    /// Compiles `source` with a callout before each item.
    pub(super) fn compile_with_callouts(source: &str) -> Result<Self, CompileError> {
        Self::compile_with_options(source, PCRE2_AUTO_CALLOUT)
    }

    /// Compiles `source` without callouts, so that a match can have a `max_start_offset`.
    pub(super) fn compile(source: &str) -> Result<Self, CompileError> {
        Self::compile_with_options(source, PCRE2_USE_OFFSET_LIMIT)
    }

    /// Compiles to machine code where the platform allows it.
    fn compile_with_options(source: &str, options: u32) -> Result<Self, CompileError> {
        // In UTF mode, `\C` can split a character, which is undefined behaviour.
        let options = options | PCRE2_NEVER_BACKSLASH_C;
        let (mut code, mut offset) = (0, 0);
        // SAFETY: `source` has the length that is passed, and a null context selects the defaults.
        let compiled =
            unsafe { pcre2_compile_8(source.as_ptr(), source.len(), options, &mut code, &mut offset, null_mut()) };
        let compiled = Owned::new(compiled, pcre2_code_free_8).ok_or(CompileError { code, offset })?;
        // SAFETY: the pattern is not shared yet. After a failure it is interpreted.
        unsafe { pcre2_jit_compile_8(compiled.as_ptr(), PCRE2_JIT_COMPLETE) };
        Ok(Self(compiled))
    }

    /// # Safety
    /// `T` must be the type that PCRE2 documents for `key`.
    unsafe fn get_info<T: Default>(&self, key: u32) -> T {
        let mut value = T::default();
        // SAFETY: the caller guarantees the type of `value`.
        unsafe { pcre2_pattern_info_8(self.0.as_ptr(), key, (&raw mut value).cast()) };
        value
    }

    fn has_option(&self, option: u32) -> bool {
        // SAFETY: the options are a `uint32_t`.
        unsafe { self.get_info::<u32>(PCRE2_INFO_ALLOPTIONS) & option != 0 }
    }

    pub(super) fn is_utf(&self) -> bool {
        self.has_option(PCRE2_UTF)
    }

    pub(super) fn is_anchored(&self) -> bool {
        self.has_option(PCRE2_ANCHORED)
    }

    pub(super) fn is_interpreted(&self) -> bool {
        // SAFETY: the size is a `size_t`.
        unsafe { self.get_info::<usize>(PCRE2_INFO_JITSIZE) == 0 }
    }

    pub(super) fn capture_count(&self) -> u32 {
        // SAFETY: the count is a `uint32_t`.
        unsafe { self.get_info(PCRE2_INFO_CAPTURECOUNT) }
    }

    /// Returns the length in characters of the longest lookbehind assertion.
    pub(super) fn max_lookbehind(&self) -> u32 {
        // SAFETY: the length is a `uint32_t`.
        unsafe { self.get_info(PCRE2_INFO_MAXLOOKBEHIND) }
    }

    /// Returns the byte range in the source of each item that follows a callout, including its quantifier.
    pub(super) fn list_items(&self) -> Vec<Range<usize>> {
        unsafe extern "C" fn push_item(callout: *const EnumeratedCallout, items: *mut c_void) -> c_int {
            // SAFETY: PCRE2 passes a valid block, and the pointer that `list_items` gave it.
            let (callout, items) = unsafe { (&*callout, &mut *items.cast::<Vec<Range<usize>>>()) };
            items.push(callout.pattern_offset..callout.pattern_offset + callout.item_len);
            0
        }
        let mut items = Vec::new();
        // SAFETY: `items` outlives the call, and has the type that `push_item` expects.
        unsafe { pcre2_callout_enumerate_8(self.0.as_ptr(), push_item, (&raw mut items).cast()) };
        items
    }

    /// Returns whether the pattern matches `subject`, or `None` if the match was abandoned: `on_callout` returned
    /// false, one start position reached `match_limit`, or memory ran out. A pattern can lower the limits, but not
    /// raise them. It tries no start position after `max_start_offset`.
    pub(super) fn run_match<F: FnMut(&Callout) -> bool>(
        &self,
        subject: &str,
        match_limit: u32,
        max_start_offset: Option<usize>,
        mut on_callout: F,
    ) -> Option<bool> {
        unsafe extern "C" fn forward<F: FnMut(&Callout) -> bool>(
            callout: *const Callout,
            closure: *mut c_void,
        ) -> c_int {
            // SAFETY: PCRE2 passes a valid block, and the pointer that `run_match` gave it.
            let should_continue = unsafe { (*closure.cast::<F>())(&*callout) };
            if should_continue { 0 } else { PCRE2_ERROR_CALLOUT }
        }
        // PCRE2 may read the first byte of an empty subject, whose pointer can dangle.
        let subject_pointer = if subject.is_empty() { c"".as_ptr().cast() } else { subject.as_ptr() };
        // SAFETY: every object outlives the matches that use it, and a `str` is valid UTF-8.
        let status = unsafe {
            let data = Owned::new(pcre2_match_data_create_8(1, null_mut()), pcre2_match_data_free_8)?;
            let context = Owned::new(pcre2_match_context_create_8(null_mut()), pcre2_match_context_free_8)?;
            pcre2_set_match_limit_8(context.as_ptr(), match_limit);
            pcre2_set_offset_limit_8(context.as_ptr(), max_start_offset.unwrap_or(usize::MAX));
            pcre2_set_heap_limit_8(context.as_ptr(), (MAX_BACKTRACK_BYTES >> 10) as u32);
            pcre2_set_callout_8(context.as_ptr(), forward::<F>, (&raw mut on_callout).cast());
            let (code, options) = (self.0.as_ptr(), PCRE2_NO_UTF_CHECK);
            let run =
                || pcre2_match_8(code, subject_pointer, subject.len(), 0, options, data.as_ptr(), context.as_ptr());
            match run() {
                // Most matches fit the default of 32 KiB, and so avoid the system calls for a larger stack.
                PCRE2_ERROR_JIT_STACKLIMIT => {
                    let stack = pcre2_jit_stack_create_8(1 << 20, MAX_BACKTRACK_BYTES, null_mut());
                    let stack = Owned::new(stack, pcre2_jit_stack_free_8)?;
                    pcre2_jit_stack_assign_8(context.as_ptr(), None, stack.as_ptr().cast());
                    run()
                }
                status => status,
            }
        };
        (status >= PCRE2_ERROR_NOMATCH).then_some(status >= 0)
    }
}
