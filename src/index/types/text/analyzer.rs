//! Converts text to the terms that are indexed.

use std::borrow::Cow;
use std::str::FromStr;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use rust_stemmers::{Algorithm, Stemmer};
use unicode_segmentation::UnicodeSegmentation;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Analyzer {
    /// Unicode words, without case or accents. Chinese and Japanese have no spaces, so each of their characters is a
    /// term, and a run of them in a query is a phrase.
    #[default]
    Standard,
    /// The whole value, unchanged.
    Keyword,
    Stemming(Algorithm),
    /// Stemmed by `frostem`, because the Greek stemmer of `rust-stemmers` panics on some words.
    Greek,
}

const LANGUAGES: [(&str, Algorithm); 17] = [
    ("arabic", Algorithm::Arabic),
    ("danish", Algorithm::Danish),
    ("dutch", Algorithm::Dutch),
    ("english", Algorithm::English),
    ("finnish", Algorithm::Finnish),
    ("french", Algorithm::French),
    ("german", Algorithm::German),
    ("hungarian", Algorithm::Hungarian),
    ("italian", Algorithm::Italian),
    ("norwegian", Algorithm::Norwegian),
    ("portuguese", Algorithm::Portuguese),
    ("romanian", Algorithm::Romanian),
    ("russian", Algorithm::Russian),
    ("spanish", Algorithm::Spanish),
    ("swedish", Algorithm::Swedish),
    ("tamil", Algorithm::Tamil),
    ("turkish", Algorithm::Turkish),
];

/// Inflected words of every language, and the cases that segmentation and normalization treat specially.
const FINGERPRINT_TEXT: &str = "Running universities generously agreed skies; continuellement maîtresses l’école \
    Aufeinanderfolgende Häuser Straße informaciones cantándole qualificações abbandonarono opheffende lichamelijkheden \
    undervisningerne havnedistriktene klokheterna edeltäjiinsä babaházakból absenţelor kitaplarımızdan İstanbul \
    важнейшими ёлки ανθρώπων παιδιά ισαισα والمكتبات மரங்களில் 中文 カタカナ 한글 ﬁ Ⅷ 3.14 a_b e-mail ǅ ẞ œ ø ł đ 😀";

/// Format 1 recorded only this name. It stands for the output whose hash is [`FORMAT_1_OUTPUT_HASH`].
const FORMAT_1_NAME: &str = "tokenizer 1 (Unicode 18.0)";
const FORMAT_1_OUTPUT_HASH: u64 = 18_233_676_095_482_278_048;

impl FromStr for Analyzer {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        match name {
            "standard" | "cjk" | "chinese" | "japanese" => Ok(Self::Standard),
            "keyword" => Ok(Self::Keyword),
            "greek" => Ok(Self::Greek),
            _ => LANGUAGES
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, stemmer)| Self::Stemming(*stemmer))
                .ok_or(()),
        }
    }
}

impl Analyzer {
    pub(super) fn tokenize(self, text: &str) -> Vec<String> {
        if self == Self::Keyword {
            return Vec::from_iter((!text.is_empty()).then(|| text.into()));
        }
        let mut terms = Vec::new();
        let mut add_term = |word: &str| terms.push(fold_accents(&self.stem(word)));
        for word in normalize_case(text).unicode_words() {
            // Unicode segmentation keeps a run of katakana whole, which would hide the parts of a compound.
            if word.starts_with(|character| matches!(character, 'ァ'..='ヿ')) {
                word.graphemes(true).for_each(&mut add_term);
            } else {
                add_term(word);
            }
        }
        terms
    }

    /// Like [`tokenize`](Self::tokenize) without stemming, which does not apply to the prefix of a word.
    pub(super) fn tokenize_prefix(self, text: &str) -> Vec<String> {
        if self == Self::Keyword { self } else { Self::Standard }.tokenize(text)
    }

    fn stem(self, word: &str) -> Cow<'_, str> {
        match self {
            Self::Standard | Self::Keyword => word.into(),
            Self::Stemming(language) => Stemmer::create(language).stem(word),
            Self::Greek => frostem::Stemmer::new(frostem::Algorithm::Greek).stem(word),
        }
    }

    /// Identifies the analyzer by its real output, and by the Unicode version for the characters that a sample omits.
    pub(super) fn compute_fingerprint(self) -> String {
        format!("{} {:016x}", describe_tokenizer(), hash_output(&[self]))
    }

    /// Whether an index that recorded `fingerprint` has the terms that this analyzer produces.
    pub(super) fn has_fingerprint(self, fingerprint: &str) -> bool {
        if fingerprint != FORMAT_1_NAME {
            return fingerprint == self.compute_fingerprint();
        }
        let stemming = LANGUAGES.iter().map(|(_, language)| Self::Stemming(*language));
        let format_1_analyzers: Vec<_> = [Self::Standard, Self::Keyword].into_iter().chain(stemming).collect();
        format_1_analyzers.contains(&self)
            && describe_tokenizer() == FORMAT_1_NAME
            && hash_output(&format_1_analyzers) == FORMAT_1_OUTPUT_HASH
    }
}

fn describe_tokenizer() -> String {
    let (major, minor, _) = unicode_segmentation::UNICODE_VERSION;
    format!("tokenizer 1 (Unicode {major}.{minor})")
}

fn hash_output(analyzers: &[Analyzer]) -> u64 {
    let terms: Vec<_> = analyzers.iter().flat_map(|analyzer| analyzer.tokenize(FINGERPRINT_TEXT)).collect();
    xxh3_64(terms.join("\0").as_bytes())
}

fn normalize_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    ComposingNormalizerBorrowed::new_nfkc().normalize(text).to_lowercase().replace('’', "'")
}

/// Removes the accents of Latin, Greek and Cyrillic. The marks of other scripts distinguish words.
fn fold_accents(word: &str) -> String {
    if word.is_ascii() {
        return word.into();
    }
    let mut folded = String::with_capacity(word.len());
    for character in DecomposingNormalizerBorrowed::new_nfd().normalize_iter(word.chars()) {
        match character {
            '\u{300}'..='\u{36F}' => {}
            'ß' => folded.push_str("ss"),
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ς' => folded.push('σ'),
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            'ı' => folded.push('i'),
            other => folded.push(other),
        }
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_text_indexes_need_no_rebuild_except_greek() {
        let stemming = LANGUAGES.iter().map(|(_, language)| Analyzer::Stemming(*language));
        let analyzers: Vec<_> = [Analyzer::Standard, Analyzer::Keyword].into_iter().chain(stemming).collect();
        assert_eq!((&*describe_tokenizer(), hash_output(&analyzers)), (FORMAT_1_NAME, FORMAT_1_OUTPUT_HASH));
        assert!(analyzers.iter().all(|analyzer| analyzer.has_fingerprint(FORMAT_1_NAME)));
        assert!(!Analyzer::Greek.has_fingerprint(FORMAT_1_NAME));
    }

    #[test]
    fn fingerprint_text_exercises_every_stemmer() {
        let names = LANGUAGES.iter().map(|(name, _)| *name).chain(["greek", "standard", "keyword"]);
        let fingerprints: Vec<_> = names.map(|name| name.parse::<Analyzer>().unwrap().compute_fingerprint()).collect();
        assert_eq!(std::collections::BTreeSet::from_iter(&fingerprints).len(), fingerprints.len());
    }
}
