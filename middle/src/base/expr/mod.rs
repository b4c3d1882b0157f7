//! Symbolic integers, for both extents and index arithmetic.
//!
//! An [`Expr`] is an interned polynomial over [`Atom`]s, always in canonical form. Variables carry their
//! own ranges, so simplification needs no context. A known divisor is a coefficient: `8 * n`. There is
//! no remainder atom: `a % b` is `a - b * (a / b)`, so splitting an index and flattening it cancels.

mod arithmetic;
mod bounds;
mod broadcast;
mod division;
mod guard;
mod print;
mod row_major;
#[cfg(test)]
mod tests;
mod worst_case;

use std::cmp::Ordering;
use std::collections::HashMap;

pub use guard::Guard;
use internment::Intern;
pub use row_major::{extents, flat_position, flatten, total_extent, unflatten};

use crate::limits::MAX_ELEMENTS;
use crate::{Result, error};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Expr(Repr);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Repr {
    Constant(i64),
    Polynomial(Intern<Polynomial>),
}

#[derive(PartialEq, Eq, Hash)]
struct Polynomial {
    /// Not empty, and sorted by degree and then by factors.
    terms: Vec<Term>,
    constant: i64,
    interval: bounds::Interval,
    least: bounds::CachedBound,
    /// How deeply atoms nest.
    depth: u32,
}

/// A nonzero coefficient times one or more sorted factors.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    pub factors: Vec<Atom>,
    pub coefficient: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    Symbol(Symbol),
    Index(Index),
    /// Rounds down. The divisor is not negative, and a divisor of 0 gives 0.
    Div(Expr, Expr),
    Min(Expr, Expr),
    Max(Expr, Expr),
    /// See [`Expr::broadcast`]. It mentions no index.
    Broadcast(Expr, Expr),
}

/// A size that is known only at run time. Within one model, a name stands for one symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    name: Intern<String>,
    family: Intern<String>,
    pub min: i64,
    /// The greatest value, if there is one. For a data-dependent size it may mention other symbols.
    pub max: Option<Expr>,
    /// What cost models take it for, if its range allows.
    pub typical: i64,
}

impl Symbol {
    pub const TYPICAL: i64 = 128;

    pub fn new(name: &str, min: i64, max: Option<Expr>) -> Self {
        let name = Intern::from_ref(name);
        Self { name, family: name, min, max, typical: Self::TYPICAL }
    }

    pub fn typically(self, typical: i64) -> Self {
        Self { typical, ..self }
    }

    pub fn in_family(self, family: &str) -> Self {
        Self { family: Intern::from_ref(family), ..self }
    }

    /// The name of the symbol that this one likely equals, as the model gives both one name. Otherwise its own.
    pub fn family(self) -> &'static str {
        self.family.as_ref()
    }

    pub fn name(self) -> &'static str {
        self.name.as_ref()
    }
}

/// A loop variable, with `0 <= index < extent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    pub id: u32,
    pub extent: Expr,
}

impl Index {
    pub fn new(id: u32, extent: impl Into<Expr>) -> Self {
        Self { id, extent: extent.into() }
    }

    /// The position of an element within a kernel's vector of `lanes` elements.
    pub fn lane(lanes: usize) -> Self {
        Self::new(u32::MAX, lanes)
    }

    pub fn is_lane(self) -> bool {
        self.id == u32::MAX
    }
}

impl Expr {
    pub const ZERO: Self = Self::constant(0);
    pub const ONE: Self = Self::constant(1);

    pub const fn constant(value: i64) -> Self {
        Self(Repr::Constant(value))
    }

    pub fn as_constant(self) -> Option<i64> {
        match self.0 {
            Repr::Constant(value) => Some(value),
            Repr::Polynomial(_) => None,
        }
    }

    pub fn as_usize(self) -> Option<usize> {
        self.as_constant()?.try_into().ok()
    }

    /// An extent that must be known at compile time. `what` names it for the refusal.
    pub fn fixed(self, what: &str) -> Result<usize> {
        self.as_usize()
            .ok_or_else(|| error!("{what} is {self}, but must be known at compile time; fix it with --shape"))
    }

    /// The atom, if the expression is exactly one.
    pub fn as_atom(self) -> Option<Atom> {
        match (self.terms(), self.constant_term()) {
            ([Term { factors, coefficient: 1 }], 0) if factors.len() == 1 => Some(factors[0]),
            _ => None,
        }
    }

    /// The expression is the sum of these and of [`Self::constant_term`].
    pub fn terms(self) -> &'static [Term] {
        match self.0 {
            Repr::Constant(_) => &[],
            Repr::Polynomial(polynomial) => &polynomial.as_ref().terms,
        }
    }

    pub fn constant_term(self) -> i64 {
        match self.0 {
            Repr::Constant(value) => value,
            Repr::Polynomial(polynomial) => polynomial.constant,
        }
    }

    /// The factors of all terms, without looking inside them.
    pub fn atoms(self) -> impl Iterator<Item = Atom> {
        self.terms().iter().flat_map(|term| term.factors.iter().copied())
    }

    /// Calls `visit` on every atom, nested ones too, but not on those in a variable's range.
    pub fn visit_atoms(self, visit: &mut impl FnMut(Atom)) {
        for atom in self.atoms() {
            visit(atom);
            if let Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) = atom {
                a.visit_atoms(visit);
                b.visit_atoms(visit);
            }
        }
    }

    fn distinct<T: Ord>(self, pick: impl Fn(Atom) -> Option<T>) -> Vec<T> {
        let mut found = Vec::new();
        self.visit_atoms(&mut |atom| found.extend(pick(atom)));
        found.sort();
        found.dedup();
        found
    }

    pub fn symbols(self) -> Vec<Symbol> {
        self.distinct(|atom| if let Atom::Symbol(symbol) = atom { Some(symbol) } else { None })
    }

    pub fn indices(self) -> Vec<Index> {
        self.distinct(|atom| if let Atom::Index(index) = atom { Some(index) } else { None })
    }

    pub fn mentions(self, index: Index) -> bool {
        self.atoms().any(|atom| atom.mentions(index))
    }

    /// How much the expression grows when `index` grows by one, if that is the same everywhere.
    pub fn stride(self, index: Index) -> Option<Expr> {
        let (stride, rest) = self.linear_in(Atom::Index(index));
        (!rest.mentions(index) && stride.indices().is_empty()).then_some(stride)
    }

    /// Replaces all variables at once, and simplifies. `replace` is asked about symbols and indices.
    pub fn substitute(self, replace: &impl Fn(Atom) -> Option<Expr>) -> Expr {
        self.rebuild(replace, &|broadcast| broadcast)
    }

    /// As [`Self::substitute`], and passes each broadcast through `finish`.
    pub fn rebuild(self, replace: &impl Fn(Atom) -> Option<Expr>, finish: &impl Fn(Expr) -> Expr) -> Expr {
        let part = |part: Expr| part.rebuild(replace, finish);
        let substitute_atom = |atom: Atom| match atom {
            Atom::Symbol(_) | Atom::Index(_) => replace(atom).unwrap_or_else(|| atom.into()),
            Atom::Div(a, b) => part(a) / part(b),
            Atom::Min(a, b) => part(a).minimum(part(b)),
            Atom::Max(a, b) => part(a).maximum(part(b)),
            Atom::Broadcast(a, b) => finish(part(a).broadcast(part(b))),
        };
        let terms = self.terms().iter().map(|term| {
            term.factors.iter().fold(Expr::constant(term.coefficient), |product, &atom| product * substitute_atom(atom))
        });
        terms.chain([self.constant_term().into()]).sum()
    }

    /// Replaces each listed index by its expression, all at once.
    pub fn with_indices(self, values: &[(Index, Expr)]) -> Expr {
        self.substitute(&|atom| values.iter().find(|(index, _)| atom == Atom::Index(*index)).map(|(_, value)| *value))
    }

    /// The value, if `sizes` has every symbol and there is no index.
    pub fn evaluate(self, sizes: &HashMap<Symbol, i64>) -> Option<i64> {
        let size = |atom| if let Atom::Symbol(symbol) = atom { sizes.get(&symbol).map(|&n| n.into()) } else { None };
        self.substitute(&size).as_constant()
    }

    /// A typical value, for cost models only: each open size has its own, or the nearest in its range.
    /// It is small enough that sums and small multiples of it cannot overflow.
    pub fn estimate(self) -> i64 {
        const LARGEST: i64 = 1 << 53;
        let typical = self.substitute(&|atom| match atom {
            Atom::Symbol(Symbol { min, max, typical, .. }) => {
                Some(max.map_or(typical, Expr::estimate).min(typical).max(min).into())
            }
            _ => Some(Expr::ZERO),
        });
        typical.constant_term().clamp(-LARGEST, LARGEST)
    }

    /// The estimate of a count, as one that a tensor could have. It can divide, and a product of two fits.
    pub fn typical_count(self) -> usize {
        self.estimate().clamp(1, MAX_ELEMENTS) as usize
    }
}

impl Atom {
    pub fn mentions(self, index: Index) -> bool {
        match self {
            Self::Symbol(_) | Self::Broadcast(..) => false,
            Self::Index(own) => own == index,
            Self::Div(a, b) | Self::Min(a, b) | Self::Max(a, b) => a.mentions(index) || b.mentions(index),
        }
    }
}

/// A structural order, so that output never depends on addresses. It does not compare values.
impl Ord for Expr {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other {
            return Ordering::Equal;
        }
        (self.terms(), self.constant_term()).cmp(&(other.terms(), other.constant_term()))
    }
}

impl PartialOrd for Expr {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<i64> for Expr {
    fn from(value: i64) -> Self {
        Self::constant(value)
    }
}

impl From<i32> for Expr {
    fn from(value: i32) -> Self {
        Self::constant(value.into())
    }
}

impl From<usize> for Expr {
    fn from(value: usize) -> Self {
        Self::constant(value.try_into().unwrap_or(i64::MAX))
    }
}

impl From<Symbol> for Expr {
    fn from(symbol: Symbol) -> Self {
        if symbol.max == Some(symbol.min.into()) { symbol.min.into() } else { Atom::Symbol(symbol).into() }
    }
}

impl From<Index> for Expr {
    fn from(index: Index) -> Self {
        if index.extent == Expr::ONE { Expr::ZERO } else { Atom::Index(index).into() }
    }
}

impl From<Atom> for Expr {
    fn from(atom: Atom) -> Self {
        Self::from_terms(vec![Term { factors: vec![atom], coefficient: 1 }], 0)
    }
}
