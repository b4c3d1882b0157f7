//! What can be proved about an expression's range.

use super::{Atom, Expr, Repr, Term};

/// Inclusive bounds. The ends of `i64` stand for no bound.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Interval(i64, i64);

const NO_LOWER: i64 = i64::MIN;
const NO_UPPER: i64 = i64::MAX;

/// How many atoms one proof may eliminate.
const PROOF_STEPS: u32 = 48;

impl Interval {
    fn plus(self, other: Self) -> Self {
        let end = |a: i64, b: i64, none: i64| if a == none || b == none { none } else { a.saturating_add(b) };
        Self(end(self.0, other.0, NO_LOWER), end(self.1, other.1, NO_UPPER))
    }

    fn times(self, other: Self) -> Self {
        let widen = |end: i64| if end == NO_LOWER || end == NO_UPPER { i128::from(end) * 2 } else { end.into() };
        let corner = |a: i64, b: i64| widen(a).saturating_mul(widen(b)).clamp(NO_LOWER.into(), NO_UPPER.into()) as i64;
        let corners = [(self.0, other.0), (self.0, other.1), (self.1, other.0), (self.1, other.1)];
        let corners = corners.map(|(a, b)| corner(a, b));
        Self(corners.into_iter().fold(NO_UPPER, i64::min), corners.into_iter().fold(NO_LOWER, i64::max))
    }
}

pub(super) fn interval_of_sum(terms: &[Term], constant: i64) -> Interval {
    terms.iter().fold(Interval(constant, constant), |sum, term| {
        let coefficient = Interval(term.coefficient, term.coefficient);
        sum.plus(term.factors.iter().fold(coefficient, |product, factor| product.times(factor.interval())))
    })
}

impl Atom {
    fn interval(self) -> Interval {
        match self {
            Self::Symbol(symbol) => Interval(symbol.min, symbol.max.map_or(NO_UPPER, |max| max.interval().1)),
            Self::Index(index) => Interval(0, index.extent.interval().plus(Interval(-1, -1)).1.max(0)),
            Self::Div(a, b) => {
                let Interval(low, high) = Interval(a.least(), a.interval().1);
                let divide =
                    |end: i64, by: i64| if end == NO_LOWER || end == NO_UPPER { end } else { end.div_euclid(by) };
                match b.as_constant() {
                    Some(by) => Interval(divide(low, by), divide(high, by)),
                    None => Interval(low.min(0), high.max(0)),
                }
            }
            Self::Min(a, b) => Interval(a.least().min(b.least()), a.interval().1.min(b.interval().1)),
            Self::Broadcast(a, b) => Interval(a.least().min(b.least()).max(0), a.interval().1.max(b.interval().1)),
            Self::Max(a, b) => Interval(a.least().max(b.least()), a.interval().1.max(b.interval().1)),
        }
    }

    pub(super) fn depth(self) -> u32 {
        1 + match self {
            Self::Symbol(symbol) => symbol.max.map_or(0, Expr::depth),
            Self::Index(index) => index.extent.depth(),
            Self::Div(a, b) | Self::Min(a, b) | Self::Max(a, b) | Self::Broadcast(a, b) => a.depth().max(b.depth()),
        }
    }
}

impl Expr {
    fn interval(self) -> Interval {
        match self.0 {
            Repr::Constant(value) => Interval(value, value),
            Repr::Polynomial(polynomial) => polynomial.interval,
        }
    }

    /// How deeply atoms nest, through the ranges of variables too.
    pub fn depth(self) -> u32 {
        match self.0 {
            Repr::Constant(_) => 0,
            Repr::Polynomial(polynomial) => polynomial.depth,
        }
    }

    fn least(self) -> i64 {
        match self.0 {
            Repr::Constant(value) => value,
            Repr::Polynomial(polynomial) => {
                *polynomial.least.0.get_or_init(|| self.least_by_elimination(&mut { PROOF_STEPS }))
            }
        }
    }

    /// A lower bound that sees related atoms cancel, by putting the deepest atom at the end of its range.
    fn least_by_elimination(self, steps: &mut u32) -> i64 {
        let plain = self.interval().0;
        let plain_is_exact = self.depth() <= 1 && self.terms().iter().all(|term| term.factors.len() == 1);
        if plain_is_exact || *steps == 0 {
            return plain;
        }
        *steps -= 1;
        let Some(atom) = self.atoms().max_by_key(|atom| (atom.depth(), *atom)) else { return plain };
        let (coefficient, rest) = self.linear_in(atom);
        let rising = coefficient.least_by_elimination(steps) >= 0;
        if coefficient.atoms().any(|own| own == atom) || !(rising || (-coefficient).least_by_elimination(steps) >= 0) {
            return plain;
        }
        let mut at = |value: Expr| (coefficient * value + rest).least_by_elimination(steps);
        let eliminated = match atom {
            Atom::Symbol(symbol) if rising => at(symbol.min.into()),
            Atom::Symbol(symbol) => symbol.max.map_or(NO_LOWER, at),
            Atom::Index(index) => at(if rising { Expr::ZERO } else { index.extent - 1 }),
            Atom::Broadcast(a, b) => at(a).min(at(b)),
            Atom::Min(a, b) if rising => at(a).min(at(b)),
            Atom::Max(a, b) if !rising => at(a).min(at(b)),
            Atom::Min(a, b) | Atom::Max(a, b) => at(a).max(at(b)),
            Atom::Div(a, by) => {
                // by * (a / by) lies between a - by + 1 and a.
                let multiple = if rising { a - by + 1 } else { a };
                match (by.as_constant(), coefficient.exact_div(by)) {
                    (_, Some(share)) => (share * multiple + rest).least_by_elimination(steps),
                    (Some(by), _) => match (coefficient * multiple + rest * by).least_by_elimination(steps) {
                        NO_LOWER => NO_LOWER,
                        scaled => -(-scaled).div_euclid(by),
                    },
                    _ if rising && a.is_nonnegative() => rest.least_by_elimination(steps),
                    _ if coefficient == Expr::constant(-1) && a.is_at_most((rest + 1) * by - 1) => 0,
                    _ => NO_LOWER,
                }
            }
        };
        plain.max(eliminated)
    }

    pub fn lower_bound(self) -> Option<i64> {
        Some(self.least()).filter(|&bound| bound != NO_LOWER)
    }

    pub fn upper_bound(self) -> Option<i64> {
        self.as_constant().or_else(|| (-self).lower_bound().map(|bound| -bound))
    }

    /// Whether the expression is provably 0 or more.
    pub fn is_nonnegative(self) -> bool {
        self.interval().0 >= 0 || self.least() >= 0
    }

    /// Whether the expression is provably less than 0.
    pub fn is_negative(self) -> bool {
        self.is_at_most(-1)
    }

    /// Whether the expression is provably no more than `other`.
    pub fn is_at_most(self, other: impl Into<Expr>) -> bool {
        (other.into() - self).is_nonnegative()
    }
}

/// A bound worked out on first use. It takes no part in an expression's identity.
#[derive(Default)]
pub(super) struct CachedBound(std::sync::OnceLock<i64>);

impl PartialEq for CachedBound {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for CachedBound {}

impl std::hash::Hash for CachedBound {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}
