//! The loops of one stage.

use tosac_middle::kernel::{Builder, Variable};
use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage, Tiling};
use tosac_middle::{Expr, Index};

use super::dots::Dots;
use super::taps::Taps;
use crate::Cpu;

/// How many neighbouring results share the loops of a reduction.
const TOTALS: usize = 4;

/// Some consecutive values of an iterator.
#[derive(Clone, Copy)]
pub struct Loop {
    pub index: Index,
    pub start: Expr,
    pub count: Expr,
}

impl Loop {
    pub fn whole(index: Index) -> Self {
        Self { index, start: Expr::ZERO, count: index.extent }
    }

    /// Calls `build` with the first value and the length of each shape of tile, which is at most `longest`.
    pub fn tiles(&self, b: &mut Builder, longest: usize, build: &mut dyn FnMut(&mut Builder, Expr, usize)) {
        let longest = self.index.extent.as_usize().map_or(longest, |extent| extent.clamp(1, longest));
        Tiling::new(self.count, longest, 1).each(b, &mut |b, tile| {
            let first = match self.start == Expr::ZERO {
                true => tile.start,
                false => b.let_index(self.start + tile.start, self.index.extent + 1 - tile.steps),
            };
            build(b, first, tile.steps);
        });
    }
}

pub struct Layer<'a> {
    stage: &'a Stage,
    emitter: Emitter<'a>,
    dots: Option<Dots>,
}

impl<'a> Layer<'a> {
    pub fn new(stage: &'a Stage, cpu: &Cpu, program: &mut ProgramBuilder) -> Self {
        let dots = cpu.byte_dot().and_then(|_| Dots::prepare(stage, program));
        Self { stage, emitter: Emitter::new(stage, ReductionStyle::PLAIN, program), dots }
    }

    pub fn loops(&self) -> Vec<Loop> {
        self.stage.iterators.iter().copied().map(Loop::whole).collect()
    }

    /// `loops` are the last of [`Self::loops`], and `point` has values for the others.
    pub fn emit(&self, b: &mut Builder, loops: &[Loop], mut point: Point) {
        if let Some(dots) = self.dots.as_ref().filter(|dots| dots.loop_count() == loops.len()) {
            return dots.emit(b, self.stage, &self.emitter, loops, &point);
        }
        let [outer, inner @ ..] = loops else { return self.emitter.store(b, &mut [point]) };
        self.emitter.hoist(b, std::slice::from_mut(&mut point));
        match self.stage.body.reductions().collect::<Vec<_>>()[..] {
            [only] if inner.is_empty() && self.emitter.depends_on(only, outer.index) => {
                outer.tiles(b, TOTALS, &mut |b, first, length| {
                    let points = (0..length).map(|step| point.with(outer.index, first + step));
                    self.reduce_and_store(b, only, points.collect());
                })
            }
            _ => outer.tiles(b, 1, &mut |b, position, _| self.emit(b, inner, point.with(outer.index, position))),
        }
    }

    fn reduce_and_store(&self, b: &mut Builder, reduction: NodeId, mut points: Vec<Point>) {
        let Node::Reduce { op, ref binders, value } = *self.stage.body.node(reduction) else { return };
        let identity = b.constant(op.identity(self.stage.body.dtype(reduction)));
        let totals: Vec<Variable> = points.iter().map(|_| b.variable(identity)).collect();
        Taps::new(&self.stage.body, value).each(b, binders, &points, &mut |b, points| {
            for (point, &total) in points.iter_mut().zip(&totals) {
                b.modify(total, |b, so_far| self.emitter.combine(b, op, value, point, |_| so_far));
            }
        });
        points.iter_mut().zip(totals).for_each(|(point, total)| point.set(reduction, b.get(total)));
        self.emitter.store(b, &mut points);
    }
}
