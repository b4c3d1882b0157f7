//! Bounds over the ranges of some symbols, as formulas of the others.

use std::collections::HashSet;

use super::{Atom, Expr, Symbol, Term};

impl Expr {
    /// An upper bound that does not mention `symbols`, if they leave it bounded.
    pub fn greatest_over(self, symbols: &HashSet<Symbol>) -> Option<Expr> {
        self.extreme_over(symbols, true)
    }

    pub fn mentions_any(self, symbols: &HashSet<Symbol>) -> bool {
        !symbols.is_empty() && self.symbols().iter().any(|symbol| symbols.contains(symbol))
    }

    fn extreme_over(self, symbols: &HashSet<Symbol>, greatest: bool) -> Option<Expr> {
        if !self.mentions_any(symbols) {
            return Some(self);
        }
        let term = |Term { factors, coefficient }: &Term| {
            Some(extreme_product(factors, symbols, greatest == (*coefficient > 0))? * *coefficient)
        };
        self.terms().iter().map(term).chain([Some(self.constant_term().into())]).sum()
    }
}

fn extreme_product(factors: &[Atom], symbols: &HashSet<Symbol>, greatest: bool) -> Option<Expr> {
    if let [only] = factors {
        return only.extreme_over(symbols, greatest);
    }
    let whole: Expr = factors.iter().map(|&atom| Expr::from(atom)).product();
    if !whole.mentions_any(symbols) {
        return Some(whole);
    }
    if factors.iter().all(|&atom| Expr::from(atom).is_nonnegative()) {
        return factors.iter().map(|atom| Some(atom.extreme_over(symbols, greatest)?.maximum(0))).product();
    }
    let magnitude = |atom: &Atom| Some(atom.extreme_over(symbols, true)?.maximum(-atom.extreme_over(symbols, false)?));
    let magnitude: Expr = factors.iter().map(magnitude).product::<Option<_>>()?;
    Some(if greatest { magnitude } else { -magnitude })
}

impl Atom {
    fn extreme_over(self, symbols: &HashSet<Symbol>, greatest: bool) -> Option<Expr> {
        let extreme = |operand: Expr| operand.extreme_over(symbols, greatest);
        let of_both =
            |a: Expr, b: Expr, pick: fn(Expr, Expr) -> Expr, one_is_enough: bool| match (extreme(a), extreme(b)) {
                (Some(a), Some(b)) => Some(pick(a, b)),
                (a, b) => a.or(b).filter(|_| one_is_enough),
            };
        match self {
            Self::Symbol(symbol) if symbols.contains(&symbol) && greatest => extreme(symbol.max?),
            Self::Symbol(symbol) if symbols.contains(&symbol) => (symbol.min != i64::MIN).then(|| symbol.min.into()),
            Self::Symbol(_) | Self::Index(_) => Some(self.into()),
            Self::Div(a, b) if !b.mentions_any(symbols) => Some(extreme(a)? / b),
            Self::Div(a, b) => {
                // A greater divisor only brings the quotient nearer to 0.
                let farthest = if greatest { extreme(a)?.maximum(0) } else { extreme(a)?.minimum(0) };
                Some(farthest / b.extreme_over(symbols, false).unwrap_or(Expr::ONE).maximum(1))
            }
            Self::Broadcast(a, b) => of_both(a, b, if greatest { Expr::maximum } else { Expr::minimum }, false),
            Self::Min(a, b) => of_both(a, b, Expr::minimum, greatest),
            Self::Max(a, b) => of_both(a, b, Expr::maximum, !greatest),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn only_a_bounded_expression_has_a_worst_case() {
        let n = Expr::from(Symbol::new("n", 0, None));
        let (kept, free) = (Symbol::new("kept", 0, Some(n)), Symbol::new("free", -5, None));
        let greatest = |expr: Expr| expr.greatest_over(&[kept, free].into());
        let [kept, free] = [kept, free].map(Expr::from);
        assert_eq!(greatest(kept * 4 + n), Some(n * 5));
        assert_eq!(greatest(free.minimum(7) - free), Some(12.into()));
        assert_eq!([greatest(free), greatest(free.maximum(7)), greatest(-free * kept)], [None; 3]);
    }

    fn random(symbols: &[Symbol], depth: u32, rng: &mut SmallRng) -> Expr {
        if depth == 0 {
            return Expr::from(symbols[rng.random_range(0..symbols.len())]) + rng.random_range(-2..3);
        }
        let (a, b) = (random(symbols, depth - 1, rng), random(symbols, rng.random_range(0..depth), rng));
        [a + b, a - b, a * b, a / b.maximum(0), a.minimum(b), a.maximum(b)][rng.random_range(0..6)]
    }

    #[test]
    fn no_value_passes_the_worst_case() {
        let (rng, n) = (&mut SmallRng::seed_from_u64(0), Symbol::new("n", 0, Some(6.into())));
        let (kept, signed) = (Symbol::new("kept", 0, Some(n.into())), Symbol::new("signed", -4, Some(3.into())));
        for _ in 0..300 {
            let expr = random(&[n, kept, signed], 2, rng);
            let greatest = expr.greatest_over(&[kept, signed].into()).unwrap();
            for _ in 0..20 {
                let size = rng.random_range(0..=6);
                let all = [(n, size), (kept, rng.random_range(0..=size)), (signed, rng.random_range(-4..=3))];
                let bound = greatest.evaluate(&HashMap::from([(n, size)])).unwrap();
                assert!(expr.evaluate(&all.into()).unwrap() <= bound, "{expr} passes {greatest} at {all:?}");
            }
        }
    }
}
