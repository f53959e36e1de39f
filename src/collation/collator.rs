//! The two libraries that order text, behind one interface.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fmt;
use std::sync::LazyLock;

use icu_collator::CollatorBorrowed;
use serde::{Deserialize, Serialize};

use crate::error::{Error, InvalidKind};

/// Which library orders a collection's strings. Both use Unicode's root order, as CouchDB does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Collation {
    /// ICU4X, which is compiled in and so the same on every host.
    #[default]
    Icu4x,
    /// The system's ICU4C, to sort as a CouchDB on this host does. Needs the `icu4c` feature.
    Icu4c,
}

impl fmt::Display for Collation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Icu4x => "icu4x",
            Self::Icu4c => "icu4c",
        })
    }
}

impl std::str::FromStr for Collation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = [Self::Icu4x, Self::Icu4c].into_iter().find(|known| known.to_string() == name);
        known.ok_or_else(|| {
            Error::invalid(InvalidKind::Argument, format!("the collator is icu4x or icu4c, not {name:?}"))
        })
    }
}

/// Identifies a collator exactly. Only keys from the same id are comparable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CollatorId {
    pub(crate) name: Collation,
    pub(crate) version: String,
    /// A hash of a sample key, which detects a change of the data under the same version.
    pub(crate) fingerprint: u64,
}

impl fmt::Display for CollatorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({:016x})", self.name, self.version, self.fingerprint)
    }
}

pub(crate) struct Collator {
    pub(crate) id: CollatorId,
    library: Box<dyn Library>,
}

trait Library: Send + Sync {
    fn compare(&self, a: &str, b: &str) -> Ordering;
    /// Appends three levels of weights, separated by the byte 1. No other byte is below 2.
    fn write_key(&self, text: &str, output: &mut Vec<u8>);
}

const FINGERPRINT_TEXT: &str =
    "az AZ 09 _-,.!$+ éÅßøłı Ωά Яй אב عربي हिन्दी தமிழ் ไทย ქა 한글 かなカナ 中文𠀀 😀🫠 \u{1E030}\u{10FFFD}";

impl Collator {
    fn new(name: Collation, version: String, library: impl Library + 'static) -> Self {
        let mut key = Vec::new();
        library.write_key(FINGERPRINT_TEXT, &mut key);
        let id = CollatorId { name, version, fingerprint: xxhash_rust::xxh3::xxh3_64(&key) };
        Self { id, library: Box::new(library) }
    }

    pub(crate) fn built_in() -> &'static Self {
        static ICU4X: LazyLock<Collator> = LazyLock::new(|| {
            #[expect(clippy::expect_used, reason = "the root collation is compiled in")]
            let root = CollatorBorrowed::try_new(Default::default(), Default::default()).expect("root collation");
            Collator::new(Collation::Icu4x, "2.4".into(), root)
        });
        &ICU4X
    }

    /// Returns the collator with this name, if this program has it.
    pub(crate) fn find(name: Collation) -> Option<&'static Self> {
        match name {
            Collation::Icu4x => Some(Self::built_in()),
            #[cfg(feature = "icu4c")]
            Collation::Icu4c => system::ICU4C.as_ref(),
            #[cfg(not(feature = "icu4c"))]
            Collation::Icu4c => None,
        }
    }

    /// Returns the collator with exactly this id, if this program has it.
    pub(crate) fn find_by_id(id: &CollatorId) -> Option<&'static Self> {
        Self::find(id.name).filter(|collator| collator.id == *id)
    }

    pub(super) fn compare_text(&self, a: &str, b: &str) -> Ordering {
        self.library.compare(a, b)
    }

    /// Indexed strings repeat, within a document and across many, so each thread caches the keys of short ones.
    pub(super) fn write_text_key(&self, text: &str, output: &mut Vec<u8>) {
        type CacheSlot = (Option<Collation>, String, Vec<u8>);
        const SLOT_COUNT: usize = 4096;
        const MAX_CACHED_BYTES: usize = 64;
        thread_local! {
            static CACHE: RefCell<Vec<CacheSlot>> = RefCell::new(vec![Default::default(); SLOT_COUNT]);
        }
        if text.len() > MAX_CACHED_BYTES {
            return self.library.write_key(text, output);
        }
        CACHE.with_borrow_mut(|cache| {
            let (collation, cached_text, key) =
                &mut cache[xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as usize % SLOT_COUNT];
            if *collation != Some(self.id.name) || cached_text != text {
                key.clear();
                self.library.write_key(text, key);
                text.clone_into(cached_text);
                *collation = Some(self.id.name);
            }
            output.extend_from_slice(key);
        });
    }
}

impl Library for CollatorBorrowed<'static> {
    fn compare(&self, a: &str, b: &str) -> Ordering {
        CollatorBorrowed::compare(self, a, b)
    }

    fn write_key(&self, text: &str, output: &mut Vec<u8>) {
        let Ok(()) = self.write_sort_key_to(text, output);
    }
}

#[cfg(feature = "icu4c")]
#[expect(clippy::expect_used, reason = "once the root collator has opened, ICU fails only when memory runs output")]
mod system {
    use rust_icu_ucol::UCollator;
    use rust_icu_ustring::UChar;

    use super::{Collation, Collator, LazyLock, Library, Ordering};

    pub(super) static ICU4C: LazyLock<Option<Collator>> =
        LazyLock::new(|| UCollator::try_from("").ok().map(|_| Collator::new(Collation::Icu4c, get_version(), Icu4c)));

    thread_local! {
        // The binding's collator cannot be shared between threads.
        static ROOT: UCollator = UCollator::try_from("").expect("root collation");
    }

    struct Icu4c;

    impl Library for Icu4c {
        fn compare(&self, a: &str, b: &str) -> Ordering {
            ROOT.with(|root| root.strcoll_utf8(a, b)).expect("valid UTF-8")
        }

        fn write_key(&self, text: &str, output: &mut Vec<u8>) {
            let text = UChar::from(text.encode_utf16().collect::<Vec<_>>());
            let key = ROOT.with(|root| root.get_sort_key(&text));
            output.extend_from_slice(key.strip_suffix(&[0]).unwrap_or(&key));
        }
    }

    #[expect(unsafe_code, reason = "the binding has no safe wrapper for this function")]
    fn get_version() -> String {
        use rust_icu_sys::*;
        let mut version = [0_u8; 4];
        // SAFETY: ICU writes exactly four bytes.
        unsafe { versioned_function!(u_getVersion)(version.as_mut_ptr()) };
        format!("{}.{}", version[0], version[1])
    }
}
