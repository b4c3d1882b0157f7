//! Floor division and remainders, simplified as far as ranges prove.

use std::ops::{Div, Rem};

use super::{Atom, Expr, Term};

impl Term {
    fn divided_by(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }

    fn common_divisor(&self, other: &Term) -> Term {
        let common = num_integer::gcd(self.coefficient.unsigned_abs(), other.coefficient.unsigned_abs());
        let mut factors: Vec<Atom> = self.factors.iter().copied().filter(|f| other.factors.contains(f)).collect();
        factors.dedup();
        Term { factors, coefficient: common.try_into().unwrap_or(1) }
    }
}

impl Expr {
    /// Polynomial division: `self == quotient * divisor + remainder`.
    fn quotient_and_remainder(self, divisor: Expr) -> (Expr, Expr) {
        let (mut quotient, mut remainder) = (Expr::ZERO, self);
        let Some(leading) = divisor.all_terms().next_back() else { return (quotient, remainder) };
        while let Some(step) = remainder.all_terms().rev().find_map(|term| term.divided_by(&leading)) {
            quotient = quotient + &step;
            remainder = remainder - divisor * &step;
        }
        if let Some(divisor) = divisor.as_constant() {
            let whole = remainder.constant_term().div_euclid(divisor);
            return (quotient + whole, remainder - Expr::from(whole) * divisor);
        }
        (quotient, remainder)
    }

    /// The quotient, if `divisor` provably divides the expression.
    pub fn exact_div(self, divisor: impl Into<Expr>) -> Option<Expr> {
        let (quotient, remainder) = self.quotient_and_remainder(divisor.into());
        (remainder == Expr::ZERO).then_some(quotient)
    }

    pub fn ceil_div(self, divisor: impl Into<Expr>) -> Expr {
        let divisor = divisor.into();
        (self + divisor - 1) / divisor
    }

    fn is_remainder_of(self, divisor: Expr) -> bool {
        self.is_nonnegative() && self.is_at_most(divisor - 1)
    }

    /// Divides an expression that has no term which is a multiple of `divisor`.
    fn divide_remainder(self, divisor: Expr) -> Expr {
        if self == Expr::ZERO || self.is_remainder_of(divisor) {
            return Expr::ZERO;
        }
        if let (Some(divisor), Some(low), Some(high)) = (divisor.as_constant(), self.lower_bound(), self.upper_bound())
            && low.div_euclid(divisor) == high.div_euclid(divisor)
        {
            return low.div_euclid(divisor).into();
        }
        // (g * a + b) / (g * d) is a / d when 0 <= b < g.
        if let [whole] = divisor.all_terms().collect::<Vec<_>>().as_slice() {
            for term in self.terms().iter().rev() {
                let common = Expr::from(&whole.common_divisor(term));
                let (coarse, fine) = self.quotient_and_remainder(common);
                if common != Expr::ONE
                    && fine.is_remainder_of(common)
                    && let Some(smaller) = divisor.exact_div(common)
                {
                    return coarse / smaller;
                }
            }
        }
        // (a / c + k) / d is (a + k * c) / (c * d).
        if let Some(Atom::Div(inner, by)) = (self - self.constant_term()).as_atom() {
            return (inner + by * self.constant_term()) / (by * divisor);
        }
        Atom::Div(self, divisor).into()
    }
}

/// Rounds down. A symbolic divisor must not be negative, and simplification takes it to be positive.
impl<T: Into<Expr>> Div<T> for Expr {
    type Output = Expr;

    fn div(self, divisor: T) -> Expr {
        let divisor = divisor.into();
        match (self.as_constant(), divisor.as_constant()) {
            (_, Some(0)) => Expr::ZERO,
            (_, Some(1)) => self,
            (_, Some(..0)) => -self / -divisor,
            (Some(a), Some(b)) => a.div_euclid(b).into(),
            _ => {
                let (quotient, remainder) = self.quotient_and_remainder(divisor);
                quotient + remainder.divide_remainder(divisor)
            }
        }
    }
}

/// The remainder of floor division, which has the divisor's sign.
impl<T: Into<Expr>> Rem<T> for Expr {
    type Output = Expr;

    fn rem(self, divisor: T) -> Expr {
        let divisor = divisor.into();
        self - self / divisor * divisor
    }
}
