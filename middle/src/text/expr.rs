//! Reads expressions as they print, and the declarations of their symbols.

use std::collections::HashSet;
use std::fmt::{self, Formatter};

use super::Parser;
use crate::{Expr, Result, Symbol, ensure, error};

impl Parser<'_> {
    pub fn expr(&mut self) -> Result<Expr> {
        let is_negated = !self.sees_integer() && self.eat("-");
        let mut sum = if is_negated { -self.product()? } else { self.product()? };
        loop {
            if self.eat("+") {
                sum = sum + self.product()?;
            } else if !self.sees("->") && self.eat("-") {
                sum = sum - self.product()?;
            } else {
                return Ok(sum);
            }
        }
    }

    fn sees_integer(&self) -> bool {
        self.rest.strip_prefix('-').unwrap_or(self.rest).starts_with(|c: char| c.is_ascii_digit())
    }

    fn product(&mut self) -> Result<Expr> {
        let mut product = self.nested(Self::factor)?;
        loop {
            if self.eat("*") {
                product = product * self.nested(Self::factor)?;
            } else if self.eat("/") {
                product = product / self.nested(Self::factor)?;
            } else {
                return Ok(product);
            }
        }
    }

    fn factor(&mut self) -> Result<Expr> {
        if self.sees_integer() {
            return self.integer::<i64>().map(Expr::from);
        }
        if self.eat("(") {
            let inner = self.expr()?;
            return self.expect(")").map(|()| inner);
        }
        let functions =
            [("min", Expr::minimum as fn(Expr, Expr) -> Expr), ("max", Expr::maximum), ("broadcast", Expr::broadcast)];
        for (function, apply) in functions {
            if self.eat(function) {
                let operands = self.list("(", ")", Self::expr)?;
                return operands.into_iter().reduce(apply).ok_or_else(|| error!("{function} needs operands"));
            }
        }
        if self.sees("\"") {
            return self.symbol().map(Expr::from);
        }
        let name = self.named("an expression", Some)?;
        let index = self.indices.get(name).map(|&index| index.into());
        index.or(self.symbols.get(name).map(|&symbol| symbol.into())).ok_or_else(|| error!("{name} is not declared"))
    }

    fn symbol_name(&mut self) -> Result<String> {
        if self.sees("\"") { self.string() } else { self.word().map(String::from) }
    }

    pub fn symbol(&mut self) -> Result<Symbol> {
        let name = self.symbol_name()?;
        self.symbols.get(&name).copied().ok_or_else(|| error!("{name} is not declared"))
    }

    /// Any number of `symbol n from 0` and `symbol m from 1 to n typically 4`.
    pub fn symbol_declarations(&mut self) -> Result<()> {
        while self.eat("symbol") {
            let name = self.symbol_name()?;
            self.expect("from")?;
            let (min, max) = (self.integer()?, self.eat("to").then(|| self.expr()).transpose()?);
            let typical = self.optional("typically", Self::integer)?.unwrap_or(Symbol::TYPICAL);
            ensure!(
                self.symbols.insert(name.clone(), Symbol::new(&name, min, max).typically(typical)).is_none(),
                "{name} is declared twice"
            );
        }
        Ok(())
    }
}

/// Declares the symbols of some expressions, each after those that its maximum mentions.
pub fn write_symbols(f: &mut Formatter<'_>, expressions: impl IntoIterator<Item = Expr>) -> fmt::Result {
    fn declare(f: &mut Formatter<'_>, declared: &mut HashSet<Symbol>, symbol: Symbol) -> fmt::Result {
        if !declared.insert(symbol) {
            return Ok(());
        }
        symbol.max.iter().flat_map(|max| max.symbols()).try_for_each(|earlier| declare(f, declared, earlier))?;
        let max = symbol.max.map_or(String::new(), |max| format!(" to {max}"));
        let typical = (symbol.typical != Symbol::TYPICAL).then(|| format!(" typically {}", symbol.typical));
        writeln!(f, "symbol {symbol} from {}{max}{}", symbol.min, typical.unwrap_or_default())
    }
    let mut declared = HashSet::new();
    expressions.into_iter().flat_map(Expr::symbols).try_for_each(|symbol| declare(f, &mut declared, symbol))
}
