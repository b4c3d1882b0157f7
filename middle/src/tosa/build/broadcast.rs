//! Broadcasting along open axes, and the guesses that keep it cheap.

use std::collections::{BTreeSet, HashMap};

use super::Builder;
use crate::expr::Atom;
use crate::tosa::infer::require_broadcast;
use crate::tosa::{Extension, Op, Value};
use crate::{Expr, Result, Symbol};

/// From this size on, an extent of a real model is past 1 if it ever is: few networks divide by more than 128.
const PAST_SMALL_SIZES: i64 = 512;

impl Builder {
    /// The shape that two shapes broadcast to.
    pub fn broadcast_shapes(&mut self, a: &[Expr], b: &[Expr]) -> Result<Vec<Expr>> {
        let from_end = |shape: &[Expr], back: usize| shape.iter().rev().nth(back).copied().unwrap_or(Expr::ONE);
        (0..a.len().max(b.len()))
            .rev()
            .map(|back| self.broadcast_extents(from_end(a, back), from_end(b, back)))
            .collect()
    }

    fn broadcast_extents(&mut self, a: Expr, b: Expr) -> Result<Expr> {
        self.align_sums(a, b)?;
        let (a, b) = (self.canonical(a), self.canonical(b));
        if a == Expr::ONE || b == Expr::ONE || a == b {
            return Ok(if a == Expr::ONE { b } else { a });
        }
        let whole = match (self.may_stretch(a, b), self.may_stretch(b, a)) {
            (false, false) => return self.require_equal(a, b, "the extents of broadcast operands"),
            (false, true) => a,
            (true, false) => b,
            (true, true) => self.canonical(a.broadcast(b)),
        };
        self.expect_equal(a, b);
        [a, b].into_iter().try_for_each(|own| require_broadcast(self, own, whole))?;
        Ok(whole)
    }

    pub fn broadcast_to(&mut self, x: Value, shape: &[Expr]) -> Result<Value> {
        let x = self.with_rank(x, shape.len())?;
        let own = self.shape(x);
        let multiples: Vec<Expr> =
            own.iter().zip(shape).map(|(&own, &whole)| if own == Expr::ONE { whole } else { Expr::ONE }).collect();
        let x = self.with_open_axes_of(x, shape)?;
        self.tile(x, &multiples)
    }

    /// Broadcasts along the axes whose extent is not known to be 1. `shape` has the rank of `x`.
    pub(super) fn with_open_axes_of(&mut self, x: Value, shape: &[Expr]) -> Result<Value> {
        let (mut stretched, mut changes) = (self.shape(x), false);
        for (own, &whole) in stretched.iter_mut().zip(shape).filter(|(own, _)| **own != Expr::ONE) {
            self.align_sums(*own, whole)?;
            let whole = self.canonical(whole);
            if self.canonical(*own) != whole && self.may_stretch(self.canonical(*own), whole) {
                self.expect_equal(*own, whole);
                (*own, changes) = (whole, true);
            } else {
                self.require_equal(*own, whole, "an extent and the one it is broadcast to")?;
            }
        }
        if changes { self.op(Op::Extension(Extension::Broadcast { shape: stretched }), &[x]) } else { Ok(x) }
    }

    /// Whether `own` may be 1 while `other` is not.
    fn may_stretch(&mut self, own: Expr, other: Expr) -> bool {
        self.interface.is_declared
            && other != Expr::ONE
            && *self
                .stretches
                .entry((own, other))
                .or_insert_with(|| !own.is_never_one() && !is_one_only_with(own, other))
    }

    /// Notes that two sizes are the same in most calls.
    pub(super) fn expect_equal(&mut self, a: Expr, b: Expr) {
        self.likely.learn_zero(self.likely.apply(a) - self.likely.apply(b));
    }

    /// Whether two sizes have one name in the model, or meet in an operator, or follow from those that do.
    pub fn are_likely_equal(&self, a: Expr, b: Expr) -> bool {
        self.likely.apply(a) == self.likely.apply(b)
    }

    /// Where two sums meet whose terms are likely equal in pairs, as each layer's cache plus the new tokens, demands
    /// that the terms be equal. Otherwise each layer would need kernels of its own.
    pub(super) fn align_sums(&mut self, a: Expr, b: Expr) -> Result<()> {
        if a == b || !self.interface.is_declared {
            return Ok(());
        }
        let [left, right] = [a, b].map(|size| self.canonical(size).broadcast_members());
        let pairs = left.iter().flat_map(|&left| right.iter().map(move |&right| (left, right)));
        for (left, right) in
            pairs.filter(|(left, right)| left != right && left.terms().len().max(right.terms().len()) > 1)
        {
            let twins = || twin_symbols(left, right).map(|twins| vec![twins]);
            for (own, partner) in self.paired_terms(left, right).or_else(twins).unwrap_or_default() {
                self.require_equal(own, partner, "sizes that have one name and are parts of extents that meet")?;
            }
        }
        Ok(())
    }

    fn paired_terms(&self, a: Expr, b: Expr) -> Option<Vec<(Expr, Expr)>> {
        let difference = Some(a - b).filter(|_| a.terms().len() == b.terms().len() && self.are_likely_equal(a, b))?;
        let side = |sign: i64| difference.terms().iter().filter(move |term| term.coefficient.signum() == sign);
        let partner = |own: Expr| {
            let mut partners =
                side(-1).map(|term| -Expr::from(term)).filter(|&other| self.are_likely_equal(own, other));
            partners.next().filter(|_| partners.next().is_none()).map(|other| (own, other))
        };
        side(1).map(Expr::from).map(partner).collect()
    }

    /// One mask is broadcast to the scores of every layer. Unless it has a single entry, all those have its length,
    /// and layers whose sizes are spelled alike share their kernels.
    pub(super) fn align_leaders(&mut self, broadcast: Expr, leader: Expr) -> Result<()> {
        for follower in broadcast.broadcast_members().into_iter().filter(|&member| member != leader) {
            self.align_partners(follower, leader, "axes of one name that one tensor is broadcast to")?;
        }
        Ok(())
    }

    /// Demands that the sizes of one name which meet `anchor` be equal.
    pub fn align_partners(&mut self, anchor: Expr, size: Expr, what: &str) -> Result<()> {
        let earlier = *self.frame.leaders.entry(anchor).or_insert(size);
        let [earlier, size] = [earlier, size].map(|size| self.canonical(size));
        if earlier != size && earlier.in_families() == size.in_families() {
            self.require_equal(earlier, size, what)?;
        }
        Ok(())
    }

    /// Before a reshape whose open factors differ from its operand's only in pairs that are likely equal, demands
    /// that they be. Otherwise an inferred extent would be open, and each index would take a division.
    pub(in crate::tosa) fn align_factors(&mut self, from: &[Expr], to: &[Expr]) -> Result<()> {
        let (mut spare, mut wanted) = (self.open_factors(from), self.open_factors(to));
        wanted.retain(|factor| take(&mut spare, |own| own == *factor).is_none());
        let partner = |&factor: &Expr| Some((take(&mut spare, |own| self.are_likely_equal(own, factor))?, factor));
        for (own, factor) in wanted.iter().map(partner).collect::<Option<Vec<_>>>().unwrap_or_default() {
            self.require_equal(own, factor, "a reshaped extent and the one that takes its place")?;
        }
        Ok(())
    }

    fn open_factors(&self, shape: &[Expr]) -> Vec<Expr> {
        let factors = |extent: Expr| match (extent.terms(), extent.constant_term()) {
            ([], _) => Vec::new(),
            ([only], 0) => only.factors.iter().map(|&atom| atom.into()).collect(),
            _ => vec![extent],
        };
        shape.iter().flat_map(|&extent| factors(self.canonical(extent))).collect()
    }
}

fn take(factors: &mut Vec<Expr>, is_wanted: impl Fn(Expr) -> bool) -> Option<Expr> {
    factors.iter().position(|&factor| is_wanted(factor)).map(|position| factors.remove(position))
}

/// The only two symbols of one family that make the sizes differ.
fn twin_symbols(a: Expr, b: Expr) -> Option<(Expr, Expr)> {
    let symbols: BTreeSet<Symbol> = a.symbols().into_iter().chain(b.symbols()).collect();
    let pairs = symbols.iter().flat_map(|own| symbols.range(..own).map(move |other| (*own, *other)));
    let mut twins = pairs.filter(|&(own, other)| {
        let merged = |size: Expr| size.substitute(&|atom| (atom == Atom::Symbol(own)).then(|| other.into()));
        own.family() == other.family() && merged(a) == merged(b)
    });
    twins.next().filter(|_| twins.next().is_none()).map(|(own, other)| (own.into(), other.into()))
}

/// Whether `other` is provably 1 wherever `own` is. Formulas of one symbol are tried at its small values.
fn is_one_only_with(own: Expr, other: Expr) -> bool {
    if other.broadcast_members().iter().all(|member| own.broadcast_members().contains(member)) {
        return true;
    }
    let (&[symbol], others) = (&own.symbols()[..], other.symbols()) else { return false };
    if symbol.min < 0 || others.iter().any(|&another| another != symbol) {
        return false;
    }
    let large = Symbol::new(symbol.name(), PAST_SMALL_SIZES, None);
    let is_one = |size: Expr, value: i64| size.evaluate(&HashMap::from([(symbol, value)])) == Some(1);
    own.substitute(&|_| Some(large.into())).is_never_one()
        && (symbol.min..PAST_SMALL_SIZES).all(|value| !is_one(own, value) || is_one(other, value))
}
