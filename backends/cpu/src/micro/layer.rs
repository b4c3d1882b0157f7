//! The loops of one stage.

use tosac_middle::kernel::{Builder, Variable, lanes_of};
use tosac_middle::linalg::{Load, Node, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage, Tiling};
use tosac_middle::{Expr, Index};

use super::depthwise::Depthwise;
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

    /// Calls `build` with the positions of each shape of tile: up to `most` vectors, or else scalars for what is left.
    pub fn vectors(&self, b: &mut Builder, most: usize, lanes: usize, build: &mut dyn FnMut(&mut Builder, Vec<Expr>)) {
        self.tiles(b, most * lanes, &mut |b, first, length| {
            let whole = if lanes > 1 { length / lanes } else { 0 };
            let vectors = (0..whole).map(|vector| first + vector * lanes + Index::lane(lanes));
            let parts = [vectors.collect(), (whole * lanes..length).map(|step| first + step).collect::<Vec<_>>()];
            parts.into_iter().filter(|part| !part.is_empty()).for_each(|part| build(b, part));
        });
    }
}

/// Whether these nodes are integers that a vector holds, and each load steps along `index` by one element or by none.
pub fn suit_vectors(stage: &Stage, mut nodes: impl Iterator<Item = NodeId>, index: Index) -> bool {
    let is_even = |load: &Load<BufferId>| {
        matches!(load.index[0].stride(index), Some(Expr::ZERO | Expr::ONE)) && !load.guard.mentions(index)
    };
    nodes.all(|id| {
        !stage.body.dtype(id).is_float() && stage.body.dtype(id).bytes() <= 4 && stage.body.load(id).is_none_or(is_even)
    })
}

/// The lanes that results take along the last iterator. `inner` are the nodes that have loops of their own.
pub fn result_lanes(stage: &Stage, is_inner: impl Fn(NodeId) -> bool, cpu: &Cpu) -> usize {
    let suits = |&last: &Index| {
        let nodes = stage.body.nodes().map(|(id, _)| id).filter(|&id| !is_inner(id));
        stage.output_offset.stride(last) == Some(Expr::ONE)
            && stage.can_vectorise(last)
            && suit_vectors(stage, nodes, last)
    };
    if stage.iterators.last().is_some_and(suits) { cpu.lanes() } else { 1 }
}

pub struct Layer<'a> {
    stage: &'a Stage,
    lanes: usize,
    emitter: Emitter<'a>,
    dots: Option<Dots>,
    depthwise: Option<Depthwise>,
}

impl<'a> Layer<'a> {
    pub fn new(stage: &'a Stage, cpu: &Cpu, program: &mut ProgramBuilder) -> Self {
        let dots = cpu.byte_dot().and_then(|_| Dots::prepare(stage, cpu, program));
        let depthwise = cpu.byte_dot().filter(|_| cpu.lanes() == 1).and_then(|_| Depthwise::prepare(stage, program));
        Self {
            stage,
            lanes: result_lanes(stage, |_| false, cpu),
            emitter: Emitter::new(stage, ReductionStyle::PLAIN, program),
            dots,
            depthwise,
        }
    }

    pub fn loops(&self) -> Vec<Loop> {
        self.stage.iterators.iter().copied().map(Loop::whole).collect()
    }

    /// `loops` are the last of [`Self::loops`], and `point` has values for the others.
    pub fn emit(&self, b: &mut Builder, loops: &[Loop], mut point: Point) {
        if let Some(dots) = self.dots.as_ref().filter(|dots| dots.loop_count() == loops.len()) {
            return dots.emit(b, self.stage, &self.emitter, loops, &point);
        }
        if let (Some(depthwise), &[channels]) = (&self.depthwise, loops) {
            return depthwise.emit(b, &self.emitter, channels, &point);
        }
        let [outer, inner @ ..] = loops else { return self.emitter.store(b, &mut [point]) };
        self.emitter.hoist(b, std::slice::from_mut(&mut point));
        let at =
            |positions: Vec<Expr>| positions.into_iter().map(|own| point.with(outer.index, own)).collect::<Vec<_>>();
        match self.stage.body.reductions().collect::<Vec<_>>()[..] {
            [only] if inner.is_empty() && self.emitter.depends_on(only, outer.index) => {
                outer.vectors(b, TOTALS, self.lanes, &mut |b, positions| self.reduce_and_store(b, only, at(positions)))
            }
            [] if inner.is_empty() => {
                outer.vectors(b, 1, self.lanes, &mut |b, positions| self.emitter.store(b, &mut at(positions)))
            }
            _ => outer.tiles(b, 1, &mut |b, position, _| self.emit(b, inner, point.with(outer.index, position))),
        }
    }

    fn reduce_and_store(&self, b: &mut Builder, reduction: NodeId, mut points: Vec<Point>) {
        let Node::Reduce { op, ref binders, value } = *self.stage.body.node(reduction) else { return };
        let identity = b.constant(op.identity(self.stage.body.dtype(reduction)));
        let identity = b.widen(identity, lanes_of(&[points[0].at(self.stage.output_offset)]));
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
