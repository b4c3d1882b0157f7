//! Loops in whole tiles, with smaller tiles for what is left.

use std::ops::Range;

use crate::expr::Guard;
use crate::kernel::Builder;
use crate::{Expr, Index};

/// How a loop is cut into tiles of `steps` steps, each of `lanes` positions.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub extent: Expr,
    pub steps: usize,
    pub lanes: usize,
    /// Whether what is left of an open extent takes fewer and larger tiles, at the price of more code.
    pub has_fine_rest: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub start: Expr,
    pub steps: usize,
    lanes: usize,
    /// The end of the loop, if the last step may pass it.
    limit: Option<Expr>,
}

impl Tile {
    /// One tile for a whole loop.
    pub fn covering(extent: usize, lanes: usize) -> Self {
        Self { start: Expr::ZERO, steps: extent.div_ceil(lanes), lanes, limit: Some(extent.into()) }
    }

    /// Each step's position, which mentions the lane in a vector loop, and the guard of the lanes that exist.
    pub fn positions(&self) -> Vec<(Expr, Guard)> {
        let step = |step: usize| {
            let position = self.start + step * self.lanes + Index::lane(self.lanes);
            let limit = self.limit.filter(|_| step + 1 == self.steps);
            (position, limit.map_or(Guard::ALWAYS, |limit| Guard::below(position, limit)))
        };
        (0..self.steps).map(step).collect()
    }
}

impl Tiling {
    pub fn new(extent: Expr, steps: usize, lanes: usize) -> Self {
        Self { extent, steps, lanes, has_fine_rest: false }
    }

    pub fn size(&self) -> usize {
        self.steps * self.lanes
    }

    /// The number of tiles, with what is left counted as one.
    pub fn count(&self) -> Expr {
        self.extent.ceil_div(self.size())
    }

    /// The numbers of the tiles in the `part`-th of `parts` nearly equal shares.
    pub fn share_of(&self, part: Expr, parts: Expr) -> Range<Expr> {
        if parts == self.count() {
            part..part + 1
        } else {
            part * self.count() / parts..(part + 1) * self.count() / parts
        }
    }

    pub fn each(&self, b: &mut Builder, build: &mut dyn FnMut(&mut Builder, Tile)) {
        self.share(b, Expr::ZERO, Expr::ONE, build);
    }

    /// Runs the `part`-th of `parts` nearly equal shares of the tiles. `build` is called once for each tile shape.
    pub fn share(&self, b: &mut Builder, part: Expr, parts: Expr, build: &mut dyn FnMut(&mut Builder, Tile)) {
        let (count, whole) = (self.count(), self.extent / self.size());
        let tile = |start, steps| Tile { start, steps, lanes: self.lanes, limit: None };
        if parts == count {
            b.when(&Guard::below(part, whole), |b| {
                let number = b.let_index(part, whole);
                build(b, tile(number * self.size(), self.steps));
            });
        } else {
            let Range { start, end } = self.share_of(part, parts);
            b.for_range(start, end.minimum(whole), whole, |b, number| build(b, tile(number * self.size(), self.steps)));
        }
        b.when(&Guard::new([part + 1 - parts]), |b| self.rest(b, whole * self.size(), build));
    }

    fn rest(&self, b: &mut Builder, mut start: Expr, build: &mut dyn FnMut(&mut Builder, Tile)) {
        let (lanes, limit) = (self.lanes, Some(self.extent));
        if let Some(left) = (self.extent - start).as_usize() {
            if left > 0 {
                build(b, Tile { start, steps: left.div_ceil(lanes), lanes, limit });
            }
            return;
        }
        // What is left of an open extent takes a loop of middling tiles, and then one of single steps.
        let middling = if self.has_fine_rest { vec![4, 2] } else { vec![self.steps / 3] };
        for steps in middling.into_iter().filter(|&steps| steps > 1).chain([1]).filter(|&steps| steps < self.steps) {
            let count = (self.extent - start) / (steps * lanes);
            b.repeat(count, |b, number| {
                let start = b.let_index(start + number * (steps * lanes), self.extent + 1 - steps * lanes);
                build(b, Tile { start, steps, lanes, limit: None });
            });
            start = start + count * (steps * lanes);
        }
        b.when(&Guard::below(start, self.extent), |b| {
            if lanes > 1 {
                let start = b.let_index(start, self.extent);
                build(b, Tile { start, steps: 1, lanes, limit });
            }
        });
    }
}
