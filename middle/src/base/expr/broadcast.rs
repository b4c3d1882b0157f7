//! The extent that open extents broadcast to.

use super::{Atom, Expr, Symbol};

impl Expr {
    /// The one that is not 1, or else 1. Simplification takes it that they do broadcast, which a check must see to.
    pub fn broadcast(self, other: Expr) -> Expr {
        let mut members = [self.broadcast_members(), other.broadcast_members()].concat();
        members.retain(|&member| member != Expr::ONE);
        members.sort();
        members.dedup();
        let settled = members.iter().copied().find(|member| member.is_never_one());
        settled.or_else(|| members.into_iter().reduce(|a, b| Atom::Broadcast(a, b).into())).unwrap_or(Expr::ONE)
    }

    /// The extents that this is the broadcast of, or only itself.
    pub fn broadcast_members(self) -> Vec<Expr> {
        match self.as_atom() {
            Some(Atom::Broadcast(a, b)) => [a.broadcast_members(), vec![b]].concat(),
            _ => vec![self],
        }
    }

    /// [`Atom::Broadcast`] in the other atoms, for those who evaluate it.
    pub fn spelled_broadcast(self) -> Expr {
        let members = self.broadcast_members();
        members.iter().copied().fold(Expr::ONE, Expr::maximum) * members.into_iter().fold(Expr::ONE, Expr::minimum)
    }

    /// As it is when all axes of one name have one size.
    pub fn in_families(self) -> Expr {
        let family = |symbol: Symbol| Symbol::new(symbol.family(), symbol.min, symbol.max).into();
        self.substitute(&|atom| if let Atom::Symbol(symbol) = atom { Some(family(symbol)) } else { None })
    }

    pub fn is_never_one(self) -> bool {
        let coefficients = self.all_terms().map(|term| term.coefficient.saturating_abs());
        coefficients.fold(0, num_integer::gcd) != 1 || Expr::from(2).is_at_most(self)
    }

    /// How far a step along a broadcast axis moves in a tensor that has this extent there: 0 or 1.
    pub fn broadcast_step(self) -> Expr {
        (self - 1).maximum(0).minimum(1)
    }

    /// The same value, with each `max(a, b) + min(a + k, b + k)` as `a + b + k`. The two parts of a cut axis add up so.
    pub fn with_complements_joined(self) -> Expr {
        let lone = || self.terms().iter().filter(|term| term.factors.len() == 1);
        let joined = lone().find_map(|greater| {
            let Atom::Max(a, b) = greater.factors[0] else { return None };
            lone().filter(|lesser| lesser.coefficient == greater.coefficient).find_map(|lesser| {
                let Atom::Min(c, d) = lesser.factors[0] else { return None };
                let sum = [(c, d), (d, c)].into_iter().find(|&(c, d)| a - b == c - d).map(|(_, d)| a + d)?;
                Some(self - greater - lesser + sum * greater.coefficient)
            })
        });
        joined.map_or(self, Expr::with_complements_joined)
    }
}
