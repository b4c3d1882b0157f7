//! The general schedule: a team of threads for each row.
//!
//! A row is one value of the iterators that the stage's reductions depend on. Its team shares the reductions,
//! and then the row's elements. Without reductions, each element is a row and each team one thread.

use std::collections::HashMap;

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{ArrayId, Builder, Stmt, Storage, Value};
use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage};
use tosac_middle::{DType, Expr, Index};

use super::{THREADS, accumulate, by_stride, count, extents, locate_clamped, total_stride, when_inside};

/// Teams grow until a dispatch has about this many threads.
const ENOUGH_THREADS: i64 = 8192;
/// This many threads that read neighbouring elements use a GPU's whole memory transaction.
const COALESCED_THREADS: i64 = 32;
/// Less work than this for each thread does not pay for the team's barriers.
const LEAST_STEPS: i64 = 16;
/// How many partial results one thread combines between two barriers.
const FAN_IN: usize = 8;

/// `is_used` is 1, or 0 at sizes where another kernel computes the stage.
pub(super) fn schedule(stage: &Stage, is_used: Expr, program: &mut ProgramBuilder) {
    let free = stage.body.free_indices();
    let is_outermost = |node: &NodeId| free[node.position()].iter().all(|index| stage.iterators.contains(index));
    let reductions: Vec<NodeId> = stage.body.reductions().filter(is_outermost).collect();
    let picks_row =
        |index: &Index| reductions.is_empty() || reductions.iter().any(|node| free[node.position()].contains(index));
    let (rows, within): (Vec<Index>, Vec<Index>) = stage.iterators.iter().copied().partition(picks_row);

    let emitter = Emitter::new(stage, ReductionStyle::PLAIN, program);
    let shape = TeamShape::choose(stage, &reductions, &rows, &within);
    let teams = THREADS / shape.size;
    let mut b = Builder::new(count(&rows).ceil_div(teams) * is_used, THREADS);
    let mut team = Team::new(&mut b, shape);
    let row = b.group() * teams + team.number;
    let at = locate_clamped(&mut b, row, &extents(&rows));
    let mut point = Point::default().with_all(&rows, &at);
    // A lone thread is better served by the emitter's own loops, which need no divisions.
    for &node in reductions.iter().filter(|_| shape.size > 1) {
        let total = team.reduce(&mut b, stage, &emitter, node, &point);
        point.set(node, total);
    }
    b.when(&Guard::below(row, count(&rows)), |b| {
        if !within.is_empty() {
            emitter.hoist(b, std::slice::from_mut(&mut point));
        }
        team.share(b, &within, &point, |b, point| emitter.store(b, &mut [point]));
    });
    program.dispatch(b);
}

#[derive(Clone, Copy)]
struct TeamShape {
    /// A power of two.
    size: usize,
    /// Whether a team's threads are neighbours. Otherwise neighbouring threads have neighbouring rows.
    is_adjacent: bool,
}

impl TeamShape {
    fn choose(stage: &Stage, reductions: &[NodeId], rows: &[Index], within: &[Index]) -> Self {
        let binders: Vec<Vec<Index>> = reductions.iter().map(|&node| stage.body.node(node).bound_indices()).collect();
        // A team that is too large for a short row wastes less than one that is too small for a long row.
        let longest = |indices: &[Index]| count(indices).upper_bound().unwrap_or(i64::MAX);
        let steps = binders.iter().map(|own| longest(own)).fold(longest(within), i64::max);
        let along_row =
            binders.concat().into_iter().map(|binder| total_stride(stage, binder)).fold(f64::INFINITY, f64::min);
        let is_adjacent = rows.last().is_none_or(|&row| along_row < total_stride(stage, row));
        let wanted =
            (ENOUGH_THREADS / count(rows).estimate().max(1)).max(if is_adjacent { COALESCED_THREADS } else { 1 });
        Self { size: 1 << wanted.min(steps / LEAST_STEPS).clamp(1, THREADS as i64).ilog2(), is_adjacent }
    }
}

struct Team {
    size: usize,
    /// The team's position in its group, and this thread's in the team.
    number: Expr,
    member: Expr,
    /// For each type, one partial result for each thread.
    partials: HashMap<DType, ArrayId>,
}

impl Team {
    fn new(b: &mut Builder, TeamShape { size, is_adjacent }: TeamShape) -> Self {
        let (members, teams) = (Expr::from(size), Expr::from(THREADS / size));
        let at = b.unflatten(b.thread(), &if is_adjacent { [teams, members] } else { [members, teams] });
        let (number, member) = if is_adjacent { (at[0], at[1]) } else { (at[1], at[0]) };
        Self { size, number, member, partials: HashMap::new() }
    }

    /// Deals the values of `indices` out to the members in turn.
    fn share(&self, b: &mut Builder, indices: &[Index], point: &Point, build: impl FnOnce(&mut Builder, Point)) {
        b.repeat(count(indices).ceil_div(self.size), |b, step| {
            when_inside(b, step * self.size + self.member, &extents(indices), |b, at| {
                build(b, point.with_all(indices, &at))
            });
        });
    }

    /// Gives every member the value of a reduction.
    fn reduce(&mut self, b: &mut Builder, stage: &Stage, emitter: &Emitter, node: NodeId, point: &Point) -> Value {
        let Node::Reduce { op, ref binders, value } = *stage.body.node(node) else {
            return emitter.value(b, node, &mut point.clone());
        };
        let identity = b.constant(op.identity(stage.body.dtype(node)));
        let total = b.variable(identity);
        self.share(b, &by_stride(stage, binders.clone()), point, |b, mut point| {
            let element = emitter.value(b, value, &mut point);
            accumulate(b, op, total, element);
        });
        let own = b.get(total);
        self.combine(b, op, own)
    }

    fn combine(&mut self, b: &mut Builder, op: ReduceOp, own: Value) -> Value {
        let dtype = b.ty(own).dtype;
        if self.partials.contains_key(&dtype) {
            // Others may still be reading the last reduction's results.
            b.push(Stmt::Barrier);
        }
        let partials = *self.partials.entry(dtype).or_insert_with(|| b.array(dtype, Storage::Shared(THREADS)));
        let first = self.number * self.size;
        let gather = |b: &mut Builder, start: Expr, terms: usize, stride: usize| {
            let read = |b: &mut Builder, term: usize| b.load(partials, start + term * stride, &Guard::ALWAYS);
            let total = read(b, 0);
            (1..terms).fold(total, |total, term| {
                let partial = read(b, term);
                b.combine(op, total, partial)
            })
        };
        b.store(partials, first + self.member, &Guard::ALWAYS, own);
        b.push(Stmt::Barrier);
        let mut left = self.size;
        while left > FAN_IN {
            left /= FAN_IN;
            b.when(&Guard::below(self.member, left.into()), |b| {
                let total = gather(b, first + self.member, FAN_IN, left);
                b.store(partials, first + self.member, &Guard::ALWAYS, total);
            });
            b.push(Stmt::Barrier);
        }
        gather(b, first, left, 1)
    }
}
