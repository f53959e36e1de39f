//! The oracle's `$text`: Boolean matching and BM25 on the field `body`, for words of Latin letters and Han characters.

use std::iter::Peekable;

use serde_json::Value;

const K1: f64 = 1.2;
const B: f64 = 0.75;

type Tokens<'a> = Peekable<std::vec::IntoIter<&'a str>>;

fn split_words(text: &str) -> Vec<String> {
    let folded = text.to_lowercase().replace('é', "e");
    let split_han =
        |word: &str| if word.is_ascii() { vec![word.into()] } else { word.chars().map(String::from).collect() };
    folded.split_whitespace().flat_map(split_han).collect()
}

fn list_body_words(document: &Value) -> Vec<String> {
    split_words(document["body"].as_str().unwrap_or_default())
}

/// Splits a query into operators, brackets, words and quoted phrases.
fn tokenize(query: &str) -> Vec<&str> {
    let (mut tokens, mut rest) = (Vec::new(), query.trim());
    while let Some(first) = rest.chars().next() {
        let len = match first {
            '(' | ')' | '+' | '-' => 1,
            '"' => rest[1..].find('"').unwrap() + 2,
            _ => rest.find([' ', ')']).unwrap_or(rest.len()),
        };
        tokens.push(&rest[..len]);
        rest = rest[len..].trim_start();
    }
    tokens
}

/// The words of each document that has any.
pub struct Corpus(Vec<Vec<String>>);

impl Corpus {
    pub fn new<'a>(documents: impl Iterator<Item = &'a Value>) -> Self {
        Self(documents.map(list_body_words).filter(|words| !words.is_empty()).collect())
    }

    /// Returns the score of `document`, or `None` if it does not match `query`.
    pub fn compute_score(&self, query: &str, document: &Value) -> Option<f64> {
        self.score_clauses(&mut tokenize(query).into_iter().peekable(), &list_body_words(document))
    }

    /// Scores clauses up to a closing bracket. A sign applies to the whole list only if no operator joins its clause.
    fn score_clauses(&self, tokens: &mut Tokens<'_>, words: &[String]) -> Option<f64> {
        let (mut constraints, mut alternatives, mut has_required, mut follows_or) =
            (Vec::new(), Vec::new(), false, false);
        while tokens.peek().is_some_and(|token| *token != ")") {
            let sign = tokens.peek().copied().filter(|token| ["+", "-", "NOT"].contains(token));
            let mut conjuncts = vec![self.score_operand(tokens, words)];
            while tokens.next_if_eq(&"AND").is_some() {
                conjuncts.push(self.score_operand(tokens, words));
            }
            let precedes_or = tokens.next_if_eq(&"OR").is_some();
            if sign.is_some() && conjuncts.len() == 1 && !follows_or && !precedes_or {
                has_required |= sign == Some("+");
                constraints.push(conjuncts[0]);
            } else {
                alternatives.push(conjuncts.into_iter().sum::<Option<f64>>());
            }
            follows_or = precedes_or;
        }
        let is_match = has_required || alternatives.is_empty() || alternatives.iter().any(Option::is_some);
        let required_score = constraints.into_iter().sum::<Option<f64>>().filter(|_| is_match)?;
        Some(required_score + alternatives.into_iter().flatten().sum::<f64>())
    }

    fn score_operand(&self, tokens: &mut Tokens<'_>, words: &[String]) -> Option<f64> {
        match tokens.next().unwrap().trim_start_matches("body:") {
            "+" => self.score_operand(tokens, words),
            "-" | "NOT" => self.score_operand(tokens, words).is_none().then_some(0.0),
            "(" => {
                let score = self.score_clauses(tokens, words);
                assert_eq!(tokens.next(), Some(")"));
                score
            }
            token => match token.strip_suffix('*') {
                Some(prefix) => words.iter().any(|word| word.starts_with(prefix)).then_some(1.0),
                None => self.score_phrase(&split_words(token.trim_matches('"')), words),
            },
        }
    }

    fn score_phrase(&self, phrase: &[String], words: &[String]) -> Option<f64> {
        let frequency = words.windows(phrase.len()).filter(|window| *window == phrase).count() as f64;
        let document_count = self.0.len() as f64;
        let compute_idf = |word| {
            let matching_count = self.0.iter().filter(|words| words.contains(word)).count() as f64;
            (1.0 + (document_count - matching_count + 0.5) / (matching_count + 0.5)).ln()
        };
        (frequency > 0.0).then(|| {
            let average_length = self.0.iter().map(Vec::len).sum::<usize>() as f64 / document_count;
            let length_norm = 1.0 - B + B * words.len() as f64 / average_length;
            phrase.iter().map(compute_idf).sum::<f64>() * frequency * (K1 + 1.0) / (frequency + K1 * length_norm)
        })
    }
}
