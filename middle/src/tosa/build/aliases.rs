//! Equalities between sizes, kept as substitutions.

use std::collections::BTreeMap;

use crate::expr::{Atom, Term};
use crate::tosa::infer::complexity;
use crate::{Expr, Symbol};

#[derive(Clone, Default)]
pub(super) struct Aliases {
    pub(super) symbols: BTreeMap<Symbol, Expr>,
    /// The members of a broadcast, and its extent.
    broadcasts: Vec<(Vec<Expr>, Expr)>,
}

impl Aliases {
    /// The one spelling of all the expressions that are equal to this one.
    pub(super) fn apply(&self, expression: Expr) -> Expr {
        if expression.as_constant().is_some() || (self.symbols.is_empty() && self.broadcasts.is_empty()) {
            return expression;
        }
        let of_symbol = |atom| if let Atom::Symbol(own) = atom { self.symbols.get(&own).copied() } else { None };
        expression.rebuild(&of_symbol, &|whole| self.broadcasts.iter().fold(whole, with_broadcast))
    }

    /// Solves `zero == 0` for one of its parts, and says which.
    pub(super) fn learn_zero(&mut self, zero: Expr) -> Option<(Atom, Expr)> {
        let solve = |term: &Term| {
            let [atom @ (Atom::Symbol(_) | Atom::Broadcast(..))] = term.factors[..] else { return None };
            let rest = (Expr::from(term) - zero) * term.coefficient.signum();
            let (solution, mut is_circular) = (rest.exact_div(term.coefficient.checked_abs()?)?, false);
            solution.visit_atoms(&mut |own| is_circular |= own == atom);
            (solution.is_nonnegative() && !is_circular).then_some((atom, solution))
        };
        // Symbols with a maximum are kept, and then those that have the model's own name.
        let is_dispensable = |&(atom, _): &(Atom, Expr)| match atom {
            Atom::Symbol(symbol) => {
                let greatest = symbol.max.and_then(Expr::upper_bound).unwrap_or(i64::MAX);
                (0, greatest, symbol.family() != symbol.name())
            }
            _ => (complexity(atom.into()), 0, false),
        };
        let (atom, solution) = zero.terms().iter().filter_map(solve).max_by_key(is_dispensable)?;
        match atom {
            Atom::Symbol(symbol) => drop(self.symbols.insert(symbol, solution)),
            _ => self.broadcasts.push((Expr::from(atom).broadcast_members(), solution)),
        }
        self.settle();
        Some((atom, solution))
    }

    pub(super) fn rename(&mut self, symbol: Symbol, to: Symbol) {
        if symbol != to {
            self.symbols.entry(symbol).or_insert(to.into());
            self.settle();
        }
    }

    fn settle(&mut self) {
        self.symbols = self.symbols.iter().map(|(&symbol, &alias)| (symbol, self.apply(alias))).collect();
        let settled = |(members, extent): &(Vec<Expr>, Expr)| {
            let whole = members.iter().map(|&member| self.apply(member)).fold(Expr::ONE, Expr::broadcast);
            Some((whole.broadcast_members(), self.apply(*extent))).filter(|(members, _)| members.len() > 1)
        };
        self.broadcasts = self.broadcasts.iter().filter_map(settled).collect();
    }
}

/// The members stand for the extent, and beside it each of them is 1 or the same.
fn with_broadcast(whole: Expr, (members, extent): &(Vec<Expr>, Expr)) -> Expr {
    let own = whole.broadcast_members();
    let has_all = |list: &[Expr]| list.iter().all(|member| own.contains(member));
    if !has_all(members) && !has_all(&extent.broadcast_members()) {
        return whole;
    }
    own.into_iter().filter(|member| !members.contains(member)).fold(*extent, Expr::broadcast)
}
