//! Facts about sizes that are left to run time, and the equalities that follow from them.

use std::collections::BTreeMap;

use super::Builder;
use crate::expr::Atom;
use crate::tosa::infer::{Facts, complexity};
use crate::tosa::{Check, Value};
use crate::{Expr, Result, Symbol, TensorType, ensure};

impl Builder {
    /// The one spelling of all the expressions that checks hold equal to this one.
    pub fn canonical(&self, expression: Expr) -> Expr {
        if self.aliases.is_empty() || expression.as_constant().is_some() {
            return expression;
        }
        expression.substitute(&|atom| if let Atom::Symbol(own) = atom { self.aliases.get(&own).copied() } else { None })
    }

    /// Demands `nonnegative >= 0`: now if that can be decided, and otherwise whenever the open region runs.
    pub fn check(&mut self, nonnegative: Expr, message: &str) -> Result<()> {
        self.nonnegative(nonnegative, &|| message.into())
    }

    /// Demands that two sizes agree, and gives the one to go on with. `what` names both.
    pub fn require_equal(&mut self, a: Expr, b: Expr, what: &str) -> Result<Expr> {
        if a == b {
            return Ok(self.canonical(a));
        }
        let message = || format!("{what} must agree, but are {a} and {b}");
        self.nonnegative(a - b, &message)?;
        self.nonnegative(b - a, &message)?;
        let spellings = [self.canonical(a), self.canonical(b)];
        Ok(spellings.into_iter().min_by_key(|&size| (self.depends_on_data(size), complexity(size), size)).unwrap_or(a))
    }

    /// The value with exactly this type, to which its own must be equal.
    pub fn conform(&mut self, value: Value, ty: &TensorType, what: &str) -> Result<Value> {
        let own = self.ty(value).clone();
        ensure!(own.dtype == ty.dtype && own.rank() == ty.rank(), "{what} must agree, but are {own} and {ty}");
        for (&found, &expected) in own.shape.iter().zip(&ty.shape) {
            self.require_equal(found, expected, what)?;
        }
        self.retype(value, ty.clone())
    }

    /// Adds a check whose message is complete.
    pub(in crate::tosa) fn add_check(&mut self, check: Check) {
        let size = self.canonical(check.nonnegative);
        if size.is_nonnegative() || self.frames().any(|frame| frame.checked.contains(&size)) {
            return;
        }
        self.frame.checked.insert(size);
        self.frame.checks.push(Check { nonnegative: size, ..check });
        let is_zero = self.frame.checked.contains(&-size) || (-size).is_nonnegative();
        if is_zero && self.enclosing.is_empty() && !self.depends_on_data(size) {
            self.learn_zero(size);
        }
    }

    /// Starts from the checks of a graph that is being copied, just after its inputs. Symbols that the checks
    /// hold equal become one symbol, on which the inputs must then agree.
    pub(in crate::tosa) fn assume(&mut self, checks: &[Check]) {
        let on_inputs: Vec<&Check> = checks.iter().filter(|check| !self.depends_on_data(check.nonnegative)).collect();
        on_inputs.into_iter().for_each(|check| self.add_check(check.clone()));
        let is_symbol = |alias: &Expr| matches!(alias.as_atom(), Some(Atom::Symbol(_)));
        let merged: BTreeMap<Symbol, Expr> =
            self.aliases.iter().filter(|(_, alias)| is_symbol(alias)).map(|(&s, &a)| (s, a)).collect();
        let merge = |size: Expr| {
            size.substitute(&|atom| if let Atom::Symbol(own) = atom { merged.get(&own).copied() } else { None })
        };
        for input in &self.frame.parameters {
            self.values[input.position()].ty.shape.iter_mut().for_each(|extent| *extent = merge(*extent));
        }
        self.frame.checks.iter_mut().for_each(|check| check.nonnegative = merge(check.nonnegative));
        self.frame.checked.clear();
        self.frame
            .checks
            .retain(|check| !check.nonnegative.is_nonnegative() && self.frame.checked.insert(check.nonnegative));
        for (symbol, &alias) in &merged {
            for room in [alias - symbol.min].into_iter().chain(symbol.max.map(|max| max - alias)) {
                self.add_check(Check {
                    nonnegative: room,
                    message: format!("{alias} is outside the range of {symbol}"),
                });
            }
        }
    }

    /// The symbol that stands for a data-dependent size of a graph that is being copied.
    pub(in crate::tosa) fn redefine_size(&mut self, size: Symbol) -> Symbol {
        let copy = Symbol::new(size.name(), size.min, size.max.map(|max| self.canonical(max)));
        if copy != size {
            self.aliases.insert(size, copy.into());
        }
        copy
    }

    fn depends_on_data(&self, size: Expr) -> bool {
        size.symbols().iter().any(|symbol| self.interface.is_foreign(*symbol))
    }

    /// Solves `zero == 0` for a symbol, preferring to keep those with a maximum.
    fn learn_zero(&mut self, zero: Expr) {
        let solve = |term: &crate::expr::Term| {
            let [Atom::Symbol(symbol)] = term.factors[..] else { return None };
            let rest = (Expr::from(term) - zero) * term.coefficient.signum();
            let solution = rest.exact_div(term.coefficient.checked_abs()?)?;
            (solution.is_nonnegative() && !solution.symbols().contains(&symbol)).then_some((symbol, solution))
        };
        let looseness = |(symbol, _): &(Symbol, Expr)| symbol.max.and_then(Expr::upper_bound).unwrap_or(i64::MAX);
        if let Some((symbol, solution)) = zero.terms().iter().filter_map(solve).max_by_key(looseness) {
            self.aliases.insert(symbol, solution);
            self.aliases = self.aliases.iter().map(|(&symbol, &alias)| (symbol, self.canonical(alias))).collect();
        }
    }
}

impl Facts for Builder {
    fn equal(&mut self, a: Expr, b: Expr, what: &str) -> Result<Expr> {
        self.require_equal(a, b, what)
    }

    fn nonnegative(&mut self, size: Expr, message: &dyn Fn() -> String) -> Result<()> {
        if size.is_nonnegative() {
            return Ok(());
        }
        ensure!(!self.canonical(size).is_negative(), "{}", message());
        let message = crate::error!("{}", message()).in_nodes([&self.origin]).to_string();
        self.add_check(Check { nonnegative: size, message });
        Ok(())
    }
}
