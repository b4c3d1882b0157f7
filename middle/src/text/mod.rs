//! What the text forms share: a parser of words, numbers, strings, expressions and types.
//!
//! White space separates tokens, and `//` starts a comment that runs to the end of its line.

mod expr;
#[cfg(test)]
pub(crate) mod file_tests;
mod indices;
mod values;

use std::collections::HashMap;
use std::str::FromStr;

pub use expr::write_symbols;
pub use indices::set_entry;
pub use values::{Text, parse_scalar};

use crate::{Error, Index, Result, Symbol, error};

/// How deeply brackets and regions may nest.
const MAX_DEPTH: usize = 200;

pub struct Parser<'a> {
    source: &'a str,
    /// Starts at the next token.
    rest: &'a str,
    depth: usize,
    /// What names in expressions stand for.
    pub symbols: HashMap<String, Symbol>,
    /// By the name that they print as, such as `i3` or `lane`.
    pub indices: HashMap<String, Index>,
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'a> Parser<'a> {
    /// Reads all of `source`. An error says on which line reading stopped.
    pub fn parse_all<T>(source: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut parser = Self { source, rest: source, depth: 0, symbols: HashMap::new(), indices: HashMap::new() };
        parser.advance(0);
        let result =
            read(&mut parser).and_then(|all| if parser.is_done() { Ok(all) } else { Err(parser.expected("the end")) });
        let consumed = &parser.source[..parser.source.len() - parser.rest.len()];
        result.map_err(|error| error.within(format!("line {}", consumed.matches('\n').count() + 1)))
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once('\n').map_or("", |(_, next)| next).trim_start();
        }
        taken
    }

    pub fn expected(&self, what: &str) -> Error {
        match self.rest.split_whitespace().next() {
            Some(found) => error!("expected {what}, but found {:?}", found.chars().take(24).collect::<String>()),
            None => error!("expected {what}, but the text ends"),
        }
    }

    /// Whether this punctuation or whole word comes next.
    pub fn sees(&self, token: &str) -> bool {
        let is_word = token.ends_with(is_word_character);
        self.rest.strip_prefix(token).is_some_and(|after| !(is_word && after.starts_with(is_word_character)))
    }

    /// Takes the token if it comes next.
    pub fn eat(&mut self, token: &str) -> bool {
        let is_next = self.sees(token);
        if is_next {
            self.advance(token.len());
        }
        is_next
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("{token:?}"))) }
    }

    /// Takes the longest run of accepted characters, if `convert` makes something of it.
    fn token<T>(
        &mut self,
        what: &str,
        accepts: fn(char) -> bool,
        convert: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        let length = self.rest.find(|c| !accepts(c)).unwrap_or(self.rest.len());
        let value = Some(&self.rest[..length]).filter(|token| !token.is_empty()).and_then(convert);
        let value = value.ok_or_else(|| self.expected(what))?;
        self.advance(length);
        Ok(value)
    }

    /// Letters, digits and underscores.
    pub fn word(&mut self) -> Result<&'a str> {
        self.named("a word", Some)
    }

    /// A word that `look_up` knows.
    pub fn named<T>(&mut self, what: &str, look_up: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        self.token(what, is_word_character, look_up)
    }

    pub fn integer<T: FromStr>(&mut self) -> Result<T> {
        let sign = if self.eat("-") { "-" } else { "" };
        self.token("an integer", |c| c.is_ascii_digit(), |digits| format!("{sign}{digits}").parse().ok())
    }

    /// A string as `{:?}` prints it.
    pub fn string(&mut self) -> Result<String> {
        let mut characters = self.rest.strip_prefix('"').ok_or_else(|| self.expected("a string"))?.chars();
        let mut text = String::new();
        loop {
            let character = match characters.next() {
                Some('"') => break,
                Some('\\') => unescape(&mut characters),
                other => other,
            };
            text.push(character.ok_or_else(|| error!("a string is not closed, or has an unknown escape"))?);
        }
        self.advance(self.rest.len() - characters.as_str().len());
        Ok(text)
    }

    /// Items between brackets, with commas between them.
    pub fn list<T>(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads something that may contain its own kind.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        crate::ensure!(self.depth < MAX_DEPTH, "the text nests more than {MAX_DEPTH} deep");
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub fn read<T: Text>(&mut self) -> Result<T> {
        T::read(self)
    }
}

fn unescape(characters: &mut std::str::Chars) -> Option<char> {
    match characters.next()? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '0' => Some('\0'),
        'u' => {
            let digits: String = characters.skip(1).take_while(|&c| c != '}').collect();
            char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
        }
        other => Some(other).filter(|other| "\\\"'".contains(*other)),
    }
}
