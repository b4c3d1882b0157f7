//! A reduction that several groups share. Each stores its part, and a second kernel combines the parts in a fixed
//! order, so results are the same at every call.

use tosac_middle::expr::{Guard, extents};
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::linalg::NodeId;
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage, View};
use tosac_middle::{Expr, TensorType};

use super::job::{self, Job};
use super::span::Span;
use super::{THREADS, accumulate};

/// Bounds the memory that the parts take, well within any binding.
pub(super) const MOST_PARTIALS: i64 = 4 << 20;

pub(super) struct Partials<'a> {
    stage: &'a Stage,
    reduction: NodeId,
    op: ReduceOp,
    /// By part, and then by the stage's iterators.
    view: View,
}

impl<'a> Partials<'a> {
    /// The reduction depends on all of the stage's iterators. Where `is_used` is 1, the parts have at most `most`
    /// elements in all. Elsewhere they take no memory.
    pub fn new(
        stage: &'a Stage,
        (reduction, op): (NodeId, ReduceOp),
        [parts, is_used]: [Expr; 2],
        most: i64,
        program: &mut ProgramBuilder,
    ) -> Self {
        let ty = TensorType::new(stage.body.dtype(reduction), [vec![parts], extents(&stage.iterators)].concat());
        let room = program.temporary(&TensorType::new(ty.dtype, [ty.elements().minimum(is_used * most)]));
        Self { stage, reduction, op, view: View::row_major(room.buffer, &ty) }
    }

    fn index(&self, part: Expr, point: &Point) -> Vec<Expr> {
        [part].into_iter().chain(self.stage.iterators.iter().map(|&iterator| point.at(iterator.into()))).collect()
    }

    pub fn store(&self, b: &mut Builder, part: Expr, point: &Point, value: Value) {
        self.view.store(b, &self.index(part, point), &Guard::ALWAYS, value);
    }

    /// Dispatches the kernel that combines the parts, and does the work that was fused after each reduction.
    pub fn finish<'b>(all: impl Iterator<Item = &'b Self>, is_used: Expr, program: &mut ProgramBuilder)
    where
        'a: 'b,
    {
        let jobs = all.map(|own| own.combining(program)).collect();
        job::dispatch(jobs, THREADS, is_used, program);
    }

    fn combining(&self, program: &mut ProgramBuilder) -> Job<'_> {
        let Self { stage, reduction, op, .. } = *self;
        let (emitter, span) =
            (Emitter::new(stage, ReductionStyle::PLAIN, program), Span::of(stage, &stage.iterators, true));
        let lanes = span.lanes;
        Job::for_each(span, THREADS, move |b, at| {
            let mut point = Point::default().with_all(&stage.iterators, &at);
            let total = b.splat_variable(op.identity(self.view.dtype), lanes);
            b.repeat(self.view.shape[0], |b, part| {
                let partial = self.view.load(b, &self.index(part, &point), &Guard::ALWAYS);
                accumulate(b, op, total, partial);
            });
            point.set(reduction, b.get(total));
            emitter.store(b, &mut [point]);
        })
    }
}
