//! Several indices that threads count through as one position, by quads where they can.

use tosac_middle::expr::{Guard, extents};
use tosac_middle::kernel::Builder;
use tosac_middle::schedule::Stage;
use tosac_middle::{Expr, Index};

use super::{QUAD, locate, locate_clamped};

/// Each position stands for `lanes` successive values of the last index.
#[derive(Clone)]
pub(super) struct Span {
    pub lanes: usize,
    /// In positions.
    pub extents: Vec<Expr>,
}

impl Span {
    pub fn new(mut extents: Vec<Expr>, may_take_quads: bool) -> Self {
        let quads = extents.last().and_then(|last| last.exact_div(QUAD)).filter(|_| may_take_quads);
        extents.last_mut().into_iter().zip(quads).for_each(|(last, quads)| *last = quads);
        Self { lanes: if quads.is_some() { QUAD } else { 1 }, extents }
    }

    pub fn of(stage: &Stage, indices: &[Index], may_take_quads: bool) -> Self {
        Self::new(extents(indices), may_take_quads && indices.last().is_some_and(|&last| stage.can_vectorise(last)))
    }

    pub fn positions(&self) -> Expr {
        self.extents.iter().copied().product()
    }

    /// The same indices, an element at a time.
    pub fn by_elements(&self) -> Self {
        let mut extents = self.extents.clone();
        extents.last_mut().into_iter().for_each(|last| *last = *last * self.lanes);
        Self { lanes: 1, extents }
    }

    fn with_lane(&self, mut at: Vec<Expr>) -> Vec<Expr> {
        at.last_mut().into_iter().for_each(|last| *last = *last * self.lanes + Index::lane(self.lanes));
        at
    }

    /// The indices of a position, or of the last one if it lies past the end.
    pub fn locate(&self, b: &mut Builder, position: Expr) -> Vec<Expr> {
        self.with_lane(locate_clamped(b, position, &self.extents))
    }

    /// The indices of four successive elements: one list that mentions the lane, or four that do not.
    pub fn locate_quad(&self, b: &mut Builder, quad: Expr) -> Vec<Vec<Expr>> {
        let positions = QUAD / self.lanes;
        (0..positions).map(|k| self.locate(b, quad * positions + k)).collect()
    }

    pub fn when_inside(&self, b: &mut Builder, position: Expr, build: impl FnOnce(&mut Builder, Vec<Expr>)) {
        b.when(&Guard::below(position, self.positions()), |b| {
            let at = locate(b, position, &self.extents);
            build(b, self.with_lane(at));
        });
    }
}
