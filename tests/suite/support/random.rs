//! Seeded generators of documents, indexes, queries and knobs, over a few fields and edge-case values.

use mango_layer::{Config, Definition, SortField};
use rand::prelude::*;
use serde_json::{Value, json};

const FIELDS: [&str; 7] = ["a", "a", "b", "b", "c", "o.x", "o"];
const WORDS: [&str; 8] = ["red", "green", "blue", "Réd", "sky", "sea", "seal", "東京"];

/// Returns `count` seeds from `MANGO_SEED` on, or from 0.
pub fn list_seeds(count: u64) -> std::ops::Range<u64> {
    let first = std::env::var("MANGO_SEED").map_or(0, |seed| seed.parse().unwrap());
    first..first + count
}

pub struct Random(pub StdRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// Replaces, inserts or removes a few bytes, or truncates.
    pub fn mutate(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for _ in 0..=self.below(3) {
            let offset = self.below(bytes.len() + 1);
            let byte = if self.one_in(2) { self.0.random() } else { self.pick(b"\0\xFF09-.*:\"'\\()[]{},$") };
            match self.below(8) {
                0 => bytes.truncate(offset),
                edit => drop(bytes.splice(offset..(offset + edit % 2).min(bytes.len()), (edit != 1).then_some(byte))),
            }
        }
        bytes
    }

    pub fn mutate_text(&mut self, text: &str) -> String {
        String::from_utf8_lossy(&self.mutate(text.as_bytes())).into()
    }

    /// Returns settings in which each knob is either its default or small enough for a few dozen documents to reach.
    pub fn generate_config(&mut self) -> Config {
        let mut config = Config::default();
        let knobs = &mut config.knobs;
        for (knob, values) in [
            (&mut knobs.inline_build_max_documents, [0, 3, 20]),
            (&mut knobs.indexer_batch_documents, [1, 4, 13]),
            (&mut knobs.throttled_batch_documents, [1, 3, 9]),
            (&mut knobs.write_batch_documents, [1, 3, 8]),
            (&mut knobs.batch_bytes, [1, 700, 6000]),
            (&mut knobs.fetch_bytes, [1, 400, 3000]),
            (&mut knobs.query_batch_rows, [1, 2, 7]),
            (&mut knobs.sampling_keys, [1, 2, 5]),
            (&mut knobs.max_pending_updates, [1, 4, 12]),
            (&mut knobs.rows_per_bitmap_chunk, [1, 3, 17]),
            (&mut knobs.min_training_vectors, [16, 16, 24]),
        ] {
            if !self.one_in(4) {
                *knob = self.pick(&values);
            }
        }
        config
    }

    fn generate_list<T>(&mut self, min_len: usize, max_len: usize, generate: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..min_len + self.below(max_len - min_len + 1)).map(|_| generate(self)).collect()
    }

    /// Returns strings that collate as equal or nearly so, that contain contractions, and that are truncated in keys.
    fn generate_string(&mut self) -> String {
        let pieces = ["a", "A", "á", "a\u{301}", "b", "и", "\u{306}", "й", "\u{1}", " ", "เ", "ก", "l", "·"];
        let suffix = self.generate_list(0, 2, |random| random.pick(&pieces)).concat();
        if self.one_in(5) { "x".repeat(self.pick(&[250, 253, 300, 5000])) + &suffix } else { suffix }
    }

    fn generate_scalar(&mut self) -> Value {
        match self.below(10) {
            0 => [Value::Null, true.into(), false.into()][self.below(3)].clone(),
            1 => json!(self.pick(&[-1.0, 0.5, 1.0, 2.0, 1e300])),
            2..7 => json!(self.below(4)),
            _ => self.generate_string().into(),
        }
    }

    fn generate_value(&mut self) -> Value {
        match self.below(12) {
            0 => self.generate_list(0, 3, Self::generate_scalar).into(),
            1 => json!({"x": self.generate_scalar()}),
            _ => self.generate_scalar(),
        }
    }

    pub fn generate_id(&mut self) -> String {
        format!("{}{}", self.pick(&["a", "A", "b", "é", "a\u{1}"]), self.below(16))
    }

    pub fn document(&mut self, id: &str) -> Value {
        let generate_item = |random: &mut Self| {
            if random.one_in(6) {
                random.generate_scalar()
            } else {
                json!({"k": random.generate_scalar(), "q": random.below(3)})
            }
        };
        let fields = [
            ("a", self.generate_value()),
            ("b", self.generate_value()),
            ("c", json!(self.below(3))),
            ("o", if self.one_in(5) { self.generate_value() } else { json!({"x": self.generate_value(), "y": 1}) }),
            (
                "tags",
                if self.one_in(6) {
                    self.generate_scalar()
                } else {
                    self.generate_list(0, 4, Self::generate_value).into()
                },
            ),
            ("items", self.generate_list(0, 3, generate_item).into()),
            ("body", self.generate_list(0, 6, |random| random.pick(&WORDS)).join(" ").into()),
            ("v", json!([self.below(9), self.below(9), 1])),
        ];
        let present = fields.into_iter().filter(|_| !self.one_in(6));
        [("_id", id.into())].into_iter().chain(present).collect()
    }

    fn generate_condition(&mut self) -> Value {
        match self.below(22) {
            0..7 => json!({"$eq": self.generate_value()}),
            7..12 => json!({self.pick(&["$lt", "$lte", "$gt", "$gte", "$ne"]): self.generate_value()}),
            12 => json!({"$gte": self.generate_scalar(), "$lt": self.generate_scalar()}),
            13..16 => {
                let max_len = self.pick(&[3, 3, 12]);
                json!({self.pick(&["$in", "$in", "$nin"]): self.generate_list(0, max_len, Self::generate_value)})
            }
            16 => json!({"$exists": self.one_in(2)}),
            17 => json!({"$type": self.pick(&["string", "number", "array", "boolean", "null", "object"])}),
            18 => json!({"$beginsWith": self.generate_string()}),
            19 => {
                let prefix: String = self.generate_string().chars().take(400).collect();
                json!({"$regex": format!("^{prefix}{}", self.pick(&["", "", "a?", "|b", "$"]))})
            }
            20 => json!({"$mod": [2, 1]}),
            _ => json!({"$not": self.generate_condition()}),
        }
    }

    fn generate_clause(&mut self, depth: usize) -> Value {
        match self.below(if depth == 0 { 15 } else { 20 }) {
            0..10 => json!({self.pick(&FIELDS): self.generate_condition()}),
            10 => json!({"_id": {self.pick(&["$eq", "$gt", "$lte", "$ne", "$beginsWith"]): self.generate_id()}}),
            11 => json!({"_id": {"$in": self.generate_list(1, 12, Self::generate_id)}}),
            12 => json!({"tags": {"$elemMatch": self.generate_condition()}}),
            13 => json!({"tags": {self.pick(&["$in", "$all"]): self.generate_list(1, 2, Self::generate_value)}}),
            14 if self.one_in(2) => json!({"items": {"$elemMatch": {"k": self.generate_condition()}}}),
            14 => json!({"items": {"$elemMatch": {"k": self.generate_scalar(), "q": self.generate_condition()}}}),
            _ => {
                let branches = self.generate_list(2, 3, |random| random.generate_selector(depth - 1));
                json!({self.pick(&["$or", "$or", "$or", "$nor", "$and"]): branches})
            }
        }
    }

    pub fn generate_selector(&mut self, depth: usize) -> Value {
        json!({"$and": self.generate_list(1, 2, |random| random.generate_clause(depth))})
    }

    pub fn generate_text_query(&mut self) -> String {
        let templates = [
            "{1}",
            "{1} {2}",
            "{1} AND {2}",
            "\"{1} {2}\"",
            "{1} -{2}",
            "se*",
            "+{1} {2}",
            "body:{1}",
            "NOT {1}",
            "({1} OR {2}) AND s*",
            "{1} OR NOT {2}",
        ];
        self.pick(&templates).replace("{1}", self.pick(&WORDS)).replace("{2}", self.pick(&WORDS))
    }

    fn generate_sort_fields(&mut self, max_len: usize, choices: &[&str]) -> Vec<SortField> {
        self.generate_list(1, max_len, |random| SortField {
            field: random.pick(choices).into(),
            descending: random.one_in(3),
        })
    }

    pub fn generate_sort(&mut self) -> Value {
        let fields = self.generate_sort_fields(2, &["a", "a", "b", "b", "c", "o.x", "_id"]);
        fields.into_iter().map(|key| json!({key.field: if key.descending { "desc" } else { "asc" }})).collect()
    }

    pub fn generate_projection(&mut self) -> Vec<&'static str> {
        [vec!["_id"], self.generate_list(0, 2, |random| random.pick(&FIELDS))].concat()
    }

    pub fn generate_filter(&mut self) -> Value {
        [json!({"c": 1}), json!({"c": {"$gt": 0}}), json!({"b": {"$exists": true}})][self.below(3)].clone()
    }

    /// Returns the definition of a B-tree or a bitmap index.
    pub fn generate_definition(&mut self) -> Definition {
        let mut definition = match self.below(10) {
            0..3 => Definition::new("bitmap", [self.pick(&FIELDS)]),
            3 => Definition::btree(self.generate_sort_fields(2, &["tags.[]", "tags.[]", "a", "c"])),
            4 => Definition::btree(self.generate_sort_fields(3, &["items.[].k", "items.[].k", "items.[].q", "c"])),
            _ => Definition::btree(self.generate_sort_fields(3, &["a", "a", "b", "b", "c", "c", "o.x", "o", "_id"])),
        };
        if definition.kind == "btree" && self.one_in(3) {
            definition = definition.include([self.pick(&FIELDS)]);
        }
        if self.one_in(6) {
            definition = definition.filter(self.generate_filter());
        }
        self.choose_maintenance(definition)
    }

    /// Makes one definition in three deferred.
    pub fn choose_maintenance(&mut self, definition: Definition) -> Definition {
        if self.one_in(3) { definition.property("maintenance", "deferred") } else { definition }
    }
}

/// Returns named indexes of every type on the fields of [`Random::document`].
pub fn list_definitions_of_every_type() -> [(&'static str, Definition); 6] {
    [
        ("btree", Definition::btree(["a", "b"])),
        ("array", Definition::btree(["tags.[]"])),
        ("deferred", Definition::btree(["b"]).property("maintenance", "deferred")),
        ("bitmap", Definition::new("bitmap", ["c"])),
        ("text", Definition::new("text", ["body"])),
        ("vector", Definition::new("vector", ["v"]).property("dimension", 3)),
    ]
}
