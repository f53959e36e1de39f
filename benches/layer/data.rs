//! The documents: the cities, or a data set that `benches/peers/make_data.py` derives from them.

use std::io::BufRead;

use mango_layer::kv::Bytes;
use serde::Deserialize;

/// The same documents as JSON and parsed. Methods take `index` modulo the number of documents.
pub struct Dataset {
    pub lines: Vec<Bytes>,
    pub cities: Vec<City>,
}

/// The fields that queries use.
#[derive(Deserialize)]
pub struct City {
    #[serde(rename = "_id")]
    pub id: String,
    pub name: String,
    pub country: String,
    pub admin1: Option<String>,
    pub timezone: String,
    pub population: u64,
    pub location: Location,
    #[serde(default)]
    pub aliases: Vec<String>,
}

#[derive(Deserialize)]
pub struct Location {
    pub lat: f64,
    pub lon: f64,
}

impl Dataset {
    /// Reads the gzipped JSON Lines file in `DOCUMENTS`, or the bundled sample if it is unset.
    pub fn load() -> Self {
        let file = std::fs::File::open(std::env::var("DOCUMENTS").unwrap_or("data/cities-sample.jsonl.gz".into()));
        let lines = std::io::BufReader::new(flate2::read::GzDecoder::new(file.unwrap())).lines();
        let lines: Vec<Bytes> = lines.map(|line| line.unwrap().into()).collect();
        Self { cities: lines.iter().map(|line| serde_json::from_slice(line).unwrap()).collect(), lines }
    }

    pub fn city(&self, index: usize) -> &City {
        &self.cities[index % self.cities.len()]
    }

    pub fn json(&self, index: usize) -> &str {
        std::str::from_utf8(&self.lines[index % self.lines.len()]).unwrap()
    }

    /// Returns `(json, id)` of a copy whose id is the original's plus `suffix`, and so sorts next to it.
    pub fn copy_document(&self, index: usize, suffix: impl std::fmt::Display) -> (String, String) {
        let id = format!("{}-{suffix}", self.city(index).id);
        (self.json(index).replacen(&self.city(index).id, &id, 1), id)
    }

    /// Returns copies of the first `count` documents.
    pub fn copy_documents(&self, count: usize, suffix: &str) -> Vec<Bytes> {
        (0..count).map(|index| self.copy_document(index, suffix).0.into()).collect()
    }
}

/// Returns `json` with 1 added to `population`.
pub fn increment_population(json: &[u8]) -> String {
    let (before, rest) = std::str::from_utf8(json).unwrap().split_once(r#""population":"#).unwrap();
    let (digits, after) = rest.split_at(rest.find([',', '}']).unwrap());
    format!(r#"{before}"population":{}{after}"#, digits.parse::<u64>().unwrap() + 1)
}
