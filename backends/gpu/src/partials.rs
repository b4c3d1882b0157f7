//! A reduction that several groups share. Each stores its part, and a second kernel combines the parts in a fixed
//! order, so results are the same at every call.

use tosac_middle::expr::{Guard, extents};
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::linalg::NodeId;
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage, View};
use tosac_middle::{Expr, TensorType};

use super::accumulate;
use super::span::Span;

/// Bounds the memory that the parts take, well within any binding.
pub(super) const MOST_PARTIALS: i64 = 4 << 20;

pub(super) struct Partials<'a> {
    stage: &'a Stage,
    reduction: NodeId,
    /// By part, and then by the stage's iterators.
    view: View,
}

impl<'a> Partials<'a> {
    /// The reduction depends on all of the stage's iterators.
    pub fn new(stage: &'a Stage, reduction: NodeId, parts: usize, program: &mut ProgramBuilder) -> Self {
        let shape = [vec![parts.into()], extents(&stage.iterators)].concat();
        Self { stage, reduction, view: program.temporary(&TensorType::new(stage.body.dtype(reduction), shape)) }
    }

    fn index(&self, part: Expr, point: &Point) -> Vec<Expr> {
        [part].into_iter().chain(self.stage.iterators.iter().map(|&iterator| point.at(iterator.into()))).collect()
    }

    pub fn store(&self, b: &mut Builder, part: Expr, point: &Point, value: Value) {
        self.view.store(b, &self.index(part, point), &Guard::ALWAYS, value);
    }

    /// Dispatches the kernel that combines the parts, and does the work that was fused after the reduction.
    pub fn finish(self, op: ReduceOp, program: &mut ProgramBuilder) {
        let Self { stage, reduction, .. } = self;
        let (emitter, span) =
            (Emitter::new(stage, ReductionStyle::PLAIN, program), Span::of(stage, &stage.iterators, true));
        program.for_each(&[span.positions()], |b, position| {
            let mut point = Point::default().with_all(&stage.iterators, &span.locate(b, position[0]));
            let total = b.splat_variable(op.identity(self.view.dtype), span.lanes);
            b.repeat(self.view.shape[0], |b, part| {
                let partial = self.view.load(b, &self.index(part, &point), &Guard::ALWAYS);
                accumulate(b, op, total, partial);
            });
            point.set(reduction, b.get(total));
            emitter.store(b, &mut [point]);
        });
    }
}
