//! The keys of all strings that start with some text.
//!
//! A key starts with one weight for each base letter; accents and case come later. So it starts with the weights of
//! the string's prefix, unless the prefix ends in a character that contracts or reorders with the next one.

use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup};

use super::collator::Collator;
use super::key::STRING;

impl Collator {
    /// Returns a prefix of the key of every string that starts with `text`. Other keys may have it too.
    pub(crate) fn encode_key_prefix(&self, text: &str) -> Vec<u8> {
        let mut key = vec![STRING];
        self.write_text_key(text.trim_end_matches(may_start_contraction), &mut key);
        key.truncate(key.iter().position(|&byte| byte == 1).unwrap_or(key.len()));
        key
    }
}

/// Marks, and the starts of the root collation's contractions with their precomposed forms.
fn may_start_contraction(character: char) -> bool {
    GeneralCategoryGroup::Mark.contains(CodePointMapData::<GeneralCategory>::new().get(character))
        || matches!(character,
            'И' | 'и' | 'Й' | 'й' | 'Ѝ' | 'ѝ' | 'Ӣ'..='ӥ'
            | '\u{622}'..='\u{627}' | '\u{648}' | '\u{64A}' // Arabic alef, waw and yeh take a hamza
            | '\u{B92}'..='\u{B94}' | '\u{1025}' | '\u{1026}' | '\u{1B05}'..='\u{1B12}' // vowels in two parts
            | '\u{E40}'..='\u{E44}' | '\u{EC0}'..='\u{EC4}' // vowels written before their consonant
            | '\u{19B5}'..='\u{19BA}' | '\u{AAB5}'..='\u{AABC}'
            | '\u{F00}'..='\u{FFF}' // Tibetan
            | '\u{10000}'..='\u{1EFFF}' // the scripts that Unicode still adds contractions to
        )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collation::Collation;
    use crate::json::Json;

    /// Every character of the basic plane before every mark and every letter near it. `MANGO_CASES` widens the
    /// default sample to all pairs.
    #[test]
    fn key_prefix_holds_for_every_following_character() {
        let stride = if std::env::var_os("MANGO_CASES").is_some() { 1 } else { 211 };
        let marks: Vec<char> = ('\0'..='\u{FFFF}').filter(|&c| may_start_contraction(c)).collect();
        for collator in [Collation::Icu4x, Collation::Icu4c].into_iter().filter_map(Collator::find) {
            let alphabetic = ('\0'..'\u{3400}').chain('\u{A000}'..'\u{AC80}').chain('\u{F900}'..='\u{FFFF}');
            for (index, last) in alphabetic.enumerate() {
                let start = format!("a{last}");
                let prefix = collator.encode_key_prefix(&start);
                let nearby = (last as u32 & !0x7F..=last as u32 | 0x7F).filter_map(char::from_u32);
                let sampled = marks.iter().copied().chain(nearby).skip(index % stride).step_by(stride);
                for next in sampled.chain(['\u{306}', '\u{654}', '\u{E01}', '·']) {
                    let text = serde_json::to_vec(&format!("{start}{next}z")).unwrap();
                    assert!(collator.encode_sort_key(Json(&text)).starts_with(&prefix), "{last:?} then {next:?}");
                }
            }
        }
    }
}
