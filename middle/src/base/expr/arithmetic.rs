//! Sums, products, minima and maxima, kept in canonical form.
//!
//! Coefficients saturate, so an absurd size stays absurd and meets the size limits.

use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use internment::Intern;

use super::{Atom, Expr, Polynomial, Repr, Term, bounds};

impl Expr {
    /// The canonical form of a sum of terms, each with sorted factors.
    pub(super) fn from_terms(mut terms: Vec<Term>, mut constant: i64) -> Self {
        terms.sort_by(|a, b| (a.factors.len(), &a.factors).cmp(&(b.factors.len(), &b.factors)));
        terms.dedup_by(|later, kept| {
            let alike = later.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(later.coefficient);
            }
            alike
        });
        if terms.first().is_some_and(|term| term.factors.is_empty()) {
            constant = constant.saturating_add(terms.remove(0).coefficient);
        }
        terms.retain(|term| term.coefficient != 0);
        if terms.is_empty() {
            return Self::constant(constant);
        }
        let interval = bounds::interval_of_sum(&terms, constant);
        let depth = terms.iter().flat_map(|term| &term.factors).map(|atom| atom.depth()).max().unwrap_or(0);
        Self(Repr::Polynomial(Intern::new(Polynomial { terms, constant, interval, least: Default::default(), depth })))
    }

    /// The terms, with a nonzero constant first as a term without factors.
    pub(super) fn all_terms(self) -> impl DoubleEndedIterator<Item = Term> {
        let constant = Term { factors: Vec::new(), coefficient: self.constant_term() };
        (constant.coefficient != 0).then_some(constant).into_iter().chain(self.terms().iter().cloned())
    }

    /// Splits the expression into `coefficient * atom + rest`.
    pub(super) fn linear_in(self, atom: Atom) -> (Expr, Expr) {
        let (mut with, without): (Vec<Term>, Vec<Term>) = self.all_terms().partition(|t| t.factors.contains(&atom));
        for term in &mut with {
            let position = term.factors.partition_point(|factor| *factor < atom);
            term.factors.remove(position);
        }
        (Self::from_terms(with, 0), Self::from_terms(without, 0))
    }

    pub fn minimum(self, other: impl Into<Expr>) -> Expr {
        let other = other.into();
        match self.ordered_with(other) {
            Some((lesser, _)) => lesser,
            None => Atom::Min(Ord::min(self, other), Ord::max(self, other)).into(),
        }
    }

    pub fn maximum(self, other: impl Into<Expr>) -> Expr {
        let other = other.into();
        match self.ordered_with(other) {
            Some((_, greater)) => greater,
            None => Atom::Max(Ord::min(self, other), Ord::max(self, other)).into(),
        }
    }

    fn ordered_with(self, other: Expr) -> Option<(Expr, Expr)> {
        [(self, other), (other, self)].into_iter().find(|(lesser, greater)| lesser.is_at_most(*greater))
    }
}

impl From<&Term> for Expr {
    fn from(term: &Term) -> Self {
        Self::from_terms(vec![term.clone()], 0)
    }
}

impl<T: Into<Expr>> Add<T> for Expr {
    type Output = Expr;

    fn add(self, other: T) -> Expr {
        match (self, other.into()) {
            (Expr::ZERO, only) | (only, Expr::ZERO) => only,
            (a, b) => [a, b].into_iter().sum(),
        }
    }
}

impl<T: Into<Expr>> Sub<T> for Expr {
    type Output = Expr;

    fn sub(self, other: T) -> Expr {
        self + -other.into()
    }
}

impl Neg for Expr {
    type Output = Expr;

    fn neg(self) -> Expr {
        self * -1
    }
}

impl<T: Into<Expr>> Mul<T> for Expr {
    type Output = Expr;

    fn mul(self, other: T) -> Expr {
        let other = other.into();
        match (self.as_constant(), other.as_constant()) {
            (Some(a), Some(b)) => return a.saturating_mul(b).into(),
            (Some(1), _) => return other,
            (_, Some(1)) => return self,
            _ => {}
        }
        let products = self.all_terms().flat_map(|a| {
            other.all_terms().map(move |b| {
                let mut factors = [a.factors.as_slice(), &b.factors].concat();
                factors.sort();
                Term { factors, coefficient: a.coefficient.saturating_mul(b.coefficient) }
            })
        });
        Self::from_terms(products.collect(), 0)
    }
}

impl Sum for Expr {
    fn sum<I: Iterator<Item = Expr>>(addends: I) -> Expr {
        let (mut terms, mut constant) = (Vec::new(), 0i64);
        for addend in addends {
            terms.extend_from_slice(addend.terms());
            constant = constant.saturating_add(addend.constant_term());
        }
        Self::from_terms(terms, constant)
    }
}

impl Product for Expr {
    fn product<I: Iterator<Item = Expr>>(factors: I) -> Expr {
        factors.fold(Expr::ONE, Mul::mul)
    }
}
