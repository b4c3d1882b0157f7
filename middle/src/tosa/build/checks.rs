//! Facts about sizes that are left to run time, and the equalities that follow from them.

use std::collections::{BTreeMap, HashMap};

use super::Builder;
use crate::expr::Atom;
use crate::tosa::infer::{Facts, complexity};
use crate::tosa::{Check, Value};
use crate::{DType, Expr, Result, Symbol, TensorType, ensure};

impl Builder {
    /// The one spelling of all the expressions that checks hold equal to this one.
    pub fn canonical(&self, expression: Expr) -> Expr {
        self.frame.aliases.apply(expression)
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
        self.align_sums(a, b)?;
        let before = [self.canonical(a), self.canonical(b)];
        self.nonnegative(a - b, &message)?;
        self.nonnegative(b - a, &message)?;
        if self.interface.is_declared && before[0] != before[1] {
            self.expect_equal(a, b);
            for [whole, leader] in [before, [before[1], before[0]]] {
                if whole.broadcast_members().contains(&leader) {
                    self.align_leaders(whole, leader)?;
                }
            }
        }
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
        if is_zero && !self.depends_on_data(size) {
            self.frame.aliases.learn_zero(size);
        }
    }

    /// Starts from the checks of a graph that is being copied.
    pub(in crate::tosa) fn assume(&mut self, checks: &[Check]) {
        let on_inputs: Vec<&Check> =
            checks.iter().filter(|check| !self.depends_on_data(self.canonical(check.nonnegative))).collect();
        on_inputs.into_iter().for_each(|check| self.add_check(check.clone()));
    }

    /// Symbols that the checks hold equal become one symbol, on which the inputs must then agree. A symbol of the
    /// `states` that they fix becomes that number.
    pub(in crate::tosa) fn merge_equal_inputs(&mut self, states: &[Value]) {
        let as_symbol = |alias: Expr| if let Some(Atom::Symbol(own)) = alias.as_atom() { Some(own) } else { None };
        let aliases = self.frame.aliases.symbols.iter().filter(|(symbol, _)| !self.interface.is_foreign(**symbol));
        let mut merged: BTreeMap<Symbol, Expr> =
            aliases.filter_map(|(&symbol, &alias)| Some((symbol, as_symbol(alias)?.into()))).collect();
        for symbol in states.iter().flat_map(|&state| &self.ty(state).shape).flat_map(|extent| extent.symbols()) {
            merged.extend(self.canonical(symbol.into()).as_constant().map(|fixed| (symbol, fixed.into())));
        }
        let ranged: Vec<(Symbol, Expr)> = merged.clone().into_iter().collect();
        // Those that followed a symbol which is gone follow the one that took its place.
        let heirs: HashMap<&str, Symbol> =
            merged.iter().filter_map(|(symbol, &alias)| Some((symbol.name(), as_symbol(alias)?))).collect();
        for symbol in self.interface.symbols() {
            if let Some(heir) = heirs.get(symbol.family()).filter(|_| !heirs.contains_key(symbol.name())) {
                let follower = symbol.in_family(heir.family());
                self.interface.add_symbols(&TensorType::new(DType::Bool, [follower]));
                self.frame.aliases.rename(symbol, follower);
                merged.values_mut().filter(|alias| **alias == symbol.into()).for_each(|alias| *alias = follower.into());
                merged.insert(symbol, follower.into());
            }
        }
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
        for (symbol, alias) in ranged {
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
        let max = size.max.map(|max| self.canonical(max));
        let copy =
            Symbol::new(size.name(), size.min, max.map(|max| if max == size.min.into() { max + 1 } else { max }));
        if copy != size {
            self.substitute_size(size, copy.into());
        }
        copy
    }

    /// Says what stands for a size of a graph that is being copied.
    pub(in crate::tosa) fn substitute_size(&mut self, size: Symbol, value: Expr) {
        self.frame.aliases.symbols.insert(size, value);
    }

    fn depends_on_data(&self, size: Expr) -> bool {
        size.symbols().iter().any(|symbol| self.interface.is_foreign(*symbol))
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
