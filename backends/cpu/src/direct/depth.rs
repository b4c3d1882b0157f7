//! The depth of a product in blocks, so that the part of a panel which a block of rows is using stays in a cache.

use tosac_middle::expr::{extents, flatten, total_extent};
use tosac_middle::kernel::Builder;
use tosac_middle::{Expr, Index};

use crate::microkernel::in_passes;

/// Adding up this many blocks errs less than each block does.
const MOST_BLOCKS: usize = 64;

/// How many values of each of the depth's indices a block has. Only one index is cut: those before it have 1.
#[derive(Clone)]
pub struct Cut {
    depth: Vec<Index>,
    steps: Vec<Expr>,
}

/// One block of a [`Cut`].
pub struct Block<'a> {
    cut: &'a Cut,
    pub number: Expr,
    /// Its first term.
    pub starts: Vec<Expr>,
    lengths: Vec<Expr>,
}

/// A point of the depth, and its position in its block.
pub struct Term {
    pub at: Vec<Expr>,
    pub slot: Expr,
}

impl Cut {
    pub fn whole(depth: &[Index]) -> Self {
        Self { depth: depth.to_vec(), steps: extents(depth) }
    }

    /// Nearly equal blocks of up to about `terms`, or of more where there would be too many. An open depth stays whole.
    pub fn into_blocks(depth: &[Index], terms: usize) -> Self {
        let Some(all) = total_extent(depth).as_usize().filter(|&all| all > terms) else { return Self::whole(depth) };
        let mut room = terms.max(2 * all.div_ceil(MOST_BLOCKS));
        let mut steps = extents(depth);
        for step in steps.iter_mut().rev() {
            let extent = step.typical_count();
            *step = crate::balanced_tile(*step, room.max(1)).into();
            room /= extent;
        }
        Self { depth: depth.to_vec(), steps }
    }

    fn counts(&self) -> Vec<Expr> {
        let count = |(index, &steps): (&Index, &Expr)| match steps.as_usize() {
            Some(steps) if index.extent != steps.into() => index.extent.ceil_div(steps),
            _ => Expr::ONE,
        };
        self.depth.iter().zip(&self.steps).map(count).collect()
    }

    pub fn blocks(&self) -> usize {
        self.counts().into_iter().product::<Expr>().typical_count()
    }

    /// The most that a block has.
    pub fn terms(&self) -> Expr {
        self.steps.iter().copied().product()
    }

    /// Loops over the first `count` blocks.
    pub fn each(&self, b: &mut Builder, count: Expr, build: impl FnOnce(&mut Builder, &Block)) {
        b.for_range(Expr::ZERO, count, self.blocks().into(), |b, number| {
            let parts = b.unflatten(number, &self.counts());
            let starts: Vec<Expr> = parts.iter().zip(&self.steps).map(|(&part, &steps)| part * steps).collect();
            let length = |axis: usize| {
                let (extent, steps) = (self.depth[axis].extent, self.steps[axis]);
                let is_even = extent == steps || extent.exact_div(steps).is_some();
                if is_even { steps } else { (extent - starts[axis]).minimum(steps) }
            };
            let lengths = (0..self.depth.len()).map(length).collect();
            build(b, &Block { cut: self, number, starts, lengths });
        });
    }
}

impl Block<'_> {
    pub fn capacity(&self) -> Expr {
        self.cut.terms()
    }

    /// Loops over the terms. A pass takes up to `together` values of the last index.
    pub fn each(&self, b: &mut Builder, together: usize, build: &mut dyn FnMut(&mut Builder, &[Term])) {
        self.nest(b, together, &[], build);
    }

    fn nest(&self, b: &mut Builder, together: usize, within: &[Expr], build: &mut dyn FnMut(&mut Builder, &[Term])) {
        let (axis, term) = (within.len(), |within: &[Expr]| Term {
            at: self.starts.iter().zip(within).map(|(&start, &step)| start + step).collect(),
            slot: flatten(within, &self.cut.steps),
        });
        match self.lengths[axis..] {
            [] => build(b, &[term(within)]),
            [last] => in_passes(b, [last, self.cut.steps[axis]], together, &mut |b, first, steps| {
                let terms = (0..steps).map(|step| term(&[within, &[first + step]].concat()));
                build(b, &terms.collect::<Vec<_>>());
            }),
            [length, ..] => b.for_range(Expr::ZERO, length, self.cut.steps[axis], |b, step| {
                self.nest(b, together, &[within, &[step]].concat(), build)
            }),
        }
    }

    /// One loop, for a reader to which the depth's indices step as one: the last takes the whole range.
    pub fn each_as_one(&self, b: &mut Builder, together: usize, build: &mut dyn FnMut(&mut Builder, &[Term])) {
        let term = |slot: Expr| {
            let mut at = self.starts.clone();
            at.iter_mut().rev().take(1).for_each(|last| *last = *last + slot);
            Term { at, slot }
        };
        in_passes(b, [self.lengths.iter().copied().product(), self.cut.terms()], together, &mut |b, first, steps| {
            build(b, &(0..steps).map(|step| term(first + step)).collect::<Vec<_>>());
        });
    }
}
