//! A recursive-descent parser on `sqlparser`'s tokens, whose own index statements lack versions and properties.

use std::num::NonZeroU32;

use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::statement::{Action, Alteration, Statement};
use crate::{Definition, Error, IfExists, IndexName, InvalidKind, Limit, Result, SortField};

const MAX_SQL_BYTES: usize = 100_000;

type ParseResult<T> = Result<T, ParserError>;

/// Parses statements separated by semicolons. An error gives the line and column.
pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(Error::limit_exceeded(Limit::InputBytes, "the SQL", None, MAX_SQL_BYTES));
    }
    let statements = create_parser(sql).and_then(|parser| Grammar(parser).parse_statements());
    statements.map_err(|error| match error {
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            Error::invalid(InvalidKind::Sql, message)
        }
        other => Error::invalid(InvalidKind::Sql, other.to_string()),
    })
}

/// Tokenizes `sql`, and appends an end-of-input token with a position, so that every error has one.
fn create_parser(sql: &str) -> ParseResult<Parser<'static>> {
    let mut tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location()?;
    let end = tokens.last().map_or(Location::new(1, 1), |token| token.span.end);
    tokens.push(TokenWithSpan::at(Token::EOF, end, end));
    Ok(Parser::new(&GenericDialect).with_tokens_with_locations(tokens))
}

struct Grammar<'a>(Parser<'a>);

impl Grammar<'_> {
    fn fail_expecting<T>(&self, expected: &str) -> ParseResult<T> {
        self.0.expected(expected, self.0.peek_token())
    }

    fn is_keyword(&self, offset: usize, keyword: &str) -> bool {
        matches!(&self.0.peek_nth_token_ref(offset).token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
    }

    /// Consumes the space-separated `keywords` if they are the next tokens, and returns whether it did.
    fn consume_keywords(&mut self, keywords: &str) -> bool {
        let all_match = keywords.split(' ').enumerate().all(|(offset, word)| self.is_keyword(offset, word));
        keywords.split(' ').filter(|_| all_match).for_each(|_| self.0.advance_token());
        all_match
    }

    fn expect_keywords(&mut self, keywords: &str) -> ParseResult<()> {
        keywords
            .split(' ')
            .try_for_each(|word| if self.consume_keywords(word) { Ok(()) } else { self.fail_expecting(word) })
    }

    fn parse_statements(mut self) -> ParseResult<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            while self.0.consume_token(&Token::SemiColon) {}
            if self.0.peek_token() == Token::EOF && !statements.is_empty() {
                return Ok(statements);
            }
            statements.push(self.parse_statement()?);
            if !matches!(self.0.peek_token().token, Token::SemiColon | Token::EOF) {
                return self.fail_expecting("the end of the statement");
            }
        }
    }

    fn parse_statement(&mut self) -> ParseResult<Statement> {
        let (collection, action) = if self.consume_keywords("CREATE") {
            self.parse_create()?
        } else if self.consume_keywords("ALTER") {
            self.expect_keywords("INDEX")?;
            let (name, collection) = self.parse_index_on()?;
            (collection, Action::Alter(name, self.parse_alteration()?))
        } else if self.consume_keywords("REINDEX ON") {
            let collection = self.parse_name()?;
            let collation =
                self.consume_keywords("COLLATOR").then(|| self.parse_value("icu4x or icu4c")).transpose()?;
            (collection, Action::RebuildAll(collation))
        } else if self.consume_keywords("REINDEX") {
            let (name, collection) = self.parse_index_on()?;
            (collection, Action::Alter(name, Alteration::Rebuild))
        } else if self.consume_keywords("DROP") {
            self.expect_keywords("INDEX")?;
            let if_exists = self.consume_keywords("IF EXISTS");
            let (name, collection) = self.parse_index_on()?;
            (collection, Action::Drop { name, if_exists })
        } else if self.consume_keywords("SHOW INDEX HISTORY") {
            let (name, collection) = self.parse_index_on()?;
            (collection, Action::History(name))
        } else if self.consume_keywords("SHOW") {
            if !self.consume_keywords("INDEXES") {
                self.expect_keywords("INDEX")?;
            }
            self.expect_keywords("FROM")?;
            (self.parse_name()?, Action::Show { kind: self.parse_using_clause()? })
        } else {
            return self.fail_expecting("CREATE, ALTER, REINDEX, DROP or SHOW");
        };
        Ok(Statement::new(collection, action))
    }

    fn parse_create(&mut self) -> ParseResult<(String, Action)> {
        let mut if_exists = if self.consume_keywords("OR REPLACE") { IfExists::Replace } else { IfExists::Fail };
        let unique = self.consume_keywords("UNIQUE");
        self.expect_keywords("INDEX")?;
        if if_exists == IfExists::Replace && self.is_keyword(0, "IF") && self.is_keyword(1, "NOT") {
            return self.fail_expecting("a name, since OR REPLACE and IF NOT EXISTS exclude each other");
        } else if self.consume_keywords("IF NOT EXISTS") {
            if_exists = IfExists::Keep;
        }
        let (name, collection) = self.parse_index_on()?;
        let mut kind = self.parse_using_clause()?;
        let has_every_field = self.0.consume_tokens(&[Token::LParen, Token::Mul, Token::RParen]);
        let fields = if has_every_field { Vec::new() } else { self.parse_list(Self::parse_sort_field)? };
        let mut definition = Definition { unique, ..Definition::btree(fields) };
        loop {
            if kind.is_none() && self.is_keyword(0, "USING") {
                kind = self.parse_using_clause()?;
            } else if self.consume_keywords("INCLUDE") {
                definition.include.extend(self.parse_list(Self::parse_field)?);
            } else if self.consume_keywords("PROPERTIES") || self.consume_keywords("WITH") {
                definition.properties.extend(self.parse_list(Self::parse_property)?);
            } else if definition.filter.is_none() && self.consume_keywords("FILTER") {
                definition.filter = Some(self.0.parse_literal_string()?);
            } else {
                definition.kind = kind.unwrap_or(definition.kind);
                return Ok((collection, Action::Create(name, definition, if_exists)));
            }
        }
    }

    fn parse_alteration(&mut self) -> ParseResult<Alteration> {
        Ok(if self.consume_keywords("SET") {
            self.consume_keywords("PROPERTIES");
            let is_bracketed = self.0.peek_token() == Token::LParen;
            Alteration::Set(if is_bracketed {
                self.parse_list(Self::parse_property)
            } else {
                self.parse_separated(Self::parse_property)
            }?)
        } else if self.consume_keywords("ROLLBACK") {
            self.expect_keywords("TO VERSION")?;
            Alteration::RollBack(self.parse_value("a version number")?)
        } else if self.consume_keywords("PAUSE") {
            Alteration::Pause
        } else if self.consume_keywords("RESUME") {
            Alteration::Resume
        } else if self.consume_keywords("CANCEL") {
            Alteration::Cancel
        } else if self.consume_keywords("RATE") {
            Alteration::Rate(NonZeroU32::new(self.parse_value("documents per second, or 0 for no limit")?))
        } else {
            return self.fail_expecting("SET, ROLLBACK, PAUSE, RESUME, CANCEL or RATE");
        })
    }

    fn parse_name(&mut self) -> ParseResult<String> {
        Ok(self.0.parse_identifier()?.value)
    }

    fn parse_index_on(&mut self) -> ParseResult<(IndexName, String)> {
        let name = self.parse_name()?.as_str().into();
        self.expect_keywords("ON")?;
        Ok((name, self.parse_name()?))
    }

    fn parse_using_clause(&mut self) -> ParseResult<Option<String>> {
        self.consume_keywords("USING").then(|| self.parse_name()).transpose()
    }

    /// Parses segments separated by dots, with `[]` for an array's elements. A quoted name is used verbatim.
    fn parse_field(&mut self) -> ParseResult<String> {
        let mut segments = vec![self.parse_name()?];
        loop {
            let has_dot = self.0.consume_token(&Token::Period);
            if self.0.consume_tokens(&[Token::LBracket, Token::RBracket]) {
                segments.push("[]".into());
            } else if has_dot {
                segments.push(self.parse_name()?);
            } else {
                return Ok(segments.join("."));
            }
        }
    }

    fn parse_sort_field(&mut self) -> ParseResult<SortField> {
        Ok(SortField {
            field: self.parse_field()?,
            descending: !self.consume_keywords("ASC") && self.consume_keywords("DESC"),
        })
    }

    fn parse_property(&mut self) -> ParseResult<(String, String)> {
        let name = self.parse_name()?.to_lowercase();
        self.0.expect_token(&Token::Eq)?;
        Ok((name, self.parse_value("a value")?))
    }

    fn parse_value<T: std::str::FromStr>(&mut self, expected: &str) -> ParseResult<T> {
        let text = match self.0.peek_token().token {
            Token::Word(word) => Some(word.value),
            Token::SingleQuotedString(text) | Token::Number(text, _) => Some(text),
            _ => None,
        };
        let value = text.and_then(|text| text.parse().ok()).map_or_else(|| self.fail_expecting(expected), Ok)?;
        self.0.advance_token();
        Ok(value)
    }

    fn parse_separated<T>(&mut self, item: fn(&mut Self) -> ParseResult<T>) -> ParseResult<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.0.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parse_list<T>(&mut self, item: fn(&mut Self) -> ParseResult<T>) -> ParseResult<Vec<T>> {
        self.0.expect_token(&Token::LParen)?;
        let items = self.parse_separated(item)?;
        self.0.expect_token(&Token::RParen).map(|_| items)
    }
}
