//! The name that an index gets when the user gives none.

use super::definition::{Definition, IndexName};
use super::stored::encode_definition;

const MAX_NAME_CHARS: usize = 60;

impl Definition {
    /// Returns a name that depends only on the definition: its fields, followed by a hash unless it is a plain B-tree.
    /// It is the same in every release, so that creating an unnamed index again finds the existing one.
    ///
    /// ```
    /// use mango_layer::Definition;
    ///
    /// assert_eq!(Definition::btree(["country", "population"]).default_name().name, "country-population");
    /// ```
    pub fn default_name(&self) -> IndexName {
        let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
        let words = self.fields.iter().flat_map(|key| key.field.split(is_separator)).filter(|word| !word.is_empty());
        let joined = words.collect::<Vec<_>>().join("-").to_lowercase();
        let name: String = joined.trim_start_matches('_').chars().take(MAX_NAME_CHARS).collect();
        if *self == Self::btree(name.split('-')) {
            return name.as_str().into();
        }
        let hash = xxhash_rust::xxh3::xxh3_64(&encode_definition(self)) >> 32;
        format!("{}-{hash:08x}", if name.is_empty() { &self.kind } else { &name }).as_str().into()
    }
}
