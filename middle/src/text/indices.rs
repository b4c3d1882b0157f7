//! What the forms below TOSA share: numbered names, indices with their extents, and guards.

use super::Parser;
use crate::expr::Guard;
use crate::{Expr, Index, Result, ensure};

/// Names are positions in tables, so the greatest one decides how much memory a text takes.
const MAX_NUMBER: u32 = 1 << 22;

impl Parser<'_> {
    /// The number of a name such as `%3` or `b12`.
    pub fn numbered(&mut self, prefix: &str) -> Result<u32> {
        let what = format!("a name such as {prefix}0");
        let number = if prefix == "%" && self.eat("%") {
            self.integer()
        } else {
            self.named(&what, |word| word.strip_prefix(prefix)?.parse().ok())
        }?;
        ensure!(number < MAX_NUMBER, "{prefix}{number} is past the limit of {MAX_NUMBER} names");
        Ok(number)
    }

    /// A name that declares the next entry of a table of `count`.
    pub fn next_numbered(&mut self, prefix: &str, count: usize) -> Result<()> {
        self.expect(&format!("{prefix}{count}"))
    }

    /// `i3 < extent`. Later expressions may mention the index.
    pub fn index_declaration(&mut self) -> Result<Index> {
        let index = Index::new(self.numbered("i")?, self.after("<", Self::expr)?);
        self.declare_index(index);
        Ok(index)
    }

    pub fn declare_index(&mut self, index: Index) {
        self.indices.insert(index.to_string(), index);
    }

    /// `(a >= 0, b >= 0)`.
    pub fn guard(&mut self) -> Result<Guard> {
        self.list("(", ")", Self::condition).map(Guard::new)
    }

    /// The `a` of `a >= 0`.
    pub fn condition(&mut self) -> Result<Expr> {
        let nonnegative = self.expr()?;
        self.after(">=", |p| p.expect("0")).map(|()| nonnegative)
    }

    pub fn after<T>(&mut self, token: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect(token)?;
        read(self)
    }

    /// What follows the token, if that comes next.
    pub fn optional<T>(&mut self, token: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(token).then(|| read(self)).transpose()
    }

    /// Any number of items, each after the token.
    pub fn each<T>(&mut self, token: &str, mut read: impl FnMut(&mut Self, usize) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while self.eat(token) {
            items.push(read(self, items.len())?);
        }
        Ok(items)
    }

    /// Items up to the token, which is taken too.
    pub fn until<T>(&mut self, token: &str, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(token) {
            items.push(self.nested(&mut read)?);
        }
        Ok(items)
    }
}

/// Sets an entry of a table whose names may leave gaps.
pub fn set_entry<T: Clone>(table: &mut Vec<T>, position: usize, entry: T) {
    if table.len() <= position {
        table.resize(position + 1, entry.clone());
    }
    table[position] = entry;
}
