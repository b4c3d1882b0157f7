//! The general schedule: a team of threads for each row.
//!
//! A row is one value of the iterators that the stage's reductions depend on. Its team shares the reductions,
//! and then the row's elements. Without reductions, each element is a row and each team one thread.
//! Threads take quads along a row if its elements are neighbours in memory, and else quads of rows.

use std::fmt;

use tosac_middle::expr::{Guard, total_extent};
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage};
use tosac_middle::{Expr, Index};

use super::device::Device;
use super::partials::Partials;
use super::span::Span;
use super::team::{Team, TeamShape, combine_lanes};
use super::{
    QUAD, THREADS, at_small_sizes, by_stride, describe, only_plan, outer_reductions, split_rows, total_stride,
};

/// This many threads that read neighbouring quads use a GPU's whole memory transactions.
const COALESCED_THREADS: i64 = 8;
/// Fewer elements than this for each thread do not pay for combining a team's results.
const LEAST_STEPS: i64 = 16;
/// The most groups that share one reduction.
const MOST_PARTS: i64 = 64;
/// The taps of a window's line are unrolled, so that neighbouring windows share loads.
const WINDOWS: ReductionStyle = ReductionStyle { lanes: 1, unroll: 7 };

/// `is_used` is 1, or 0 at the large sizes where another kernel computes the stage.
pub(super) fn schedule(stage: &Stage, is_used: Expr, device: &Device, program: &mut ProgramBuilder) {
    let rows = Rows::of(stage);
    only_plan(describe(stage), rows.plan(is_used, device), program, |plan, program| match plan {
        Plan::Alone { windows } => rows.schedule_alone(windows, is_used, program),
        Plan::Teams { shape, parts } => rows.schedule_teams(shape, parts, is_used, device, program),
    });
}

enum Plan {
    /// A thread for each row, or for a few neighbouring windows.
    Alone { windows: usize },
    /// `parts` groups share each row's reduction.
    Teams { shape: TeamShape, parts: usize },
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alone { windows: 1 } => write!(f, "a thread for each row"),
            Self::Alone { windows } => write!(f, "a thread for each {windows} windows"),
            Self::Teams { shape: TeamShape { size, teams, is_adjacent }, parts } => {
                let direction = if *is_adjacent { "along" } else { "across" };
                write!(f, "{teams} teams of {size} threads {direction} rows, split {parts}")
            }
        }
    }
}

/// A thread takes every `among`-th position, from `first` on.
#[derive(Clone, Copy)]
struct Share {
    first: Expr,
    among: usize,
}

struct Reduction {
    node: NodeId,
    op: ReduceOp,
    binders: Vec<Index>,
    element: NodeId,
}

struct Rows<'a> {
    stage: &'a Stage,
    /// Those that lie inside no other.
    reductions: Vec<Reduction>,
    /// The iterators that pick a row, and the others.
    indices: Vec<Index>,
    within: Vec<Index>,
    span: Span,
    /// Whether a row's elements lie closer together than neighbouring rows.
    runs_along_row: bool,
}

impl<'a> Rows<'a> {
    fn of(stage: &'a Stage) -> Self {
        let free = stage.body.free_indices();
        let outer = outer_reductions(stage, &free);
        let (indices, within) = split_rows(stage, &free, &outer);
        let describe = |node: NodeId| {
            let Node::Reduce { op, ref binders, value } = *stage.body.node(node) else { return None };
            Some(Reduction { node, op, binders: by_stride(stage, binders.clone()), element: value })
        };
        let reductions: Vec<Reduction> = outer.into_iter().filter_map(describe).collect();
        let binders = reductions.iter().flat_map(|reduction| &reduction.binders);
        let along_row = binders.map(|&binder| total_stride(stage, binder)).fold(f64::INFINITY, f64::min);
        let runs_along_row = indices.last().is_none_or(|&row| along_row < total_stride(stage, row));
        let span = Span::of(stage, &indices, !runs_along_row && indices.last() == stage.iterators.last());
        Self { stage, reductions, indices, within, span, runs_along_row }
    }

    fn plan(&self, is_used: Expr, device: &Device) -> Plan {
        let positions = self.span.positions();
        let typical = if is_used == Expr::ONE { positions.estimate() } else { at_small_sizes(positions, 1) };
        let shape = self.team_shape(typical.max(1), device);
        if shape.size > 1 {
            return Plan::Teams { shape, parts: self.parts(positions.ceil_div(shape.teams), shape.size, device) };
        }
        let fits = |&windows: &usize| {
            typical >= device.enough_threads() * windows as i64
                && self.window_axis().is_some_and(|axis| self.span.extents[axis].exact_div(windows).is_some())
        };
        Plan::Alone { windows: [4, 2].into_iter().find(fits).unwrap_or(1) }
    }

    fn has_windows(&self) -> bool {
        !self.reductions.is_empty() && self.within.is_empty() && self.span.lanes > 1
    }

    /// That along which a thread may take several windows.
    fn window_axis(&self) -> Option<usize> {
        self.span.extents.len().checked_sub(2).filter(|_| self.has_windows())
    }

    fn team_shape(&self, rows: i64, device: &Device) -> TeamShape {
        // A team that is too large for a short row wastes less than one that is too small for a long row.
        let longest = |indices: &[Index]| total_extent(indices).upper_bound().unwrap_or(i64::MAX);
        let steps = self.reductions.iter().map(|own| longest(&own.binders)).fold(longest(&self.within), i64::max);
        let (threads, filling) = (device.threads as i64, device.enough_threads() / rows);
        let size = if self.runs_along_row {
            let least_steps = if device.subgroup.is_some() { LEAST_STEPS / 2 } else { LEAST_STEPS };
            filling.max(COALESCED_THREADS * QUAD as i64).min(steps / least_steps)
        } else {
            filling.min(steps / LEAST_STEPS).min(threads / rows.min(COALESCED_THREADS))
        };
        let size = 1 << size.clamp(1, threads).ilog2();
        let threads = if self.runs_along_row { THREADS.max(size) } else { device.threads };
        TeamShape { size, teams: threads / size, is_adjacent: self.runs_along_row }
    }

    /// How many groups share each row's reduction: more than one where the rows alone leave the device idle.
    fn parts(&self, groups: Expr, team: usize, device: &Device) -> usize {
        let ([only], [], Some(groups @ 1..)) = (&self.reductions[..], &self.within[..], groups.as_constant()) else {
            return 1;
        };
        let steps = total_extent(&only.binders).as_constant().unwrap_or(0) / team as i64;
        // A second dispatch costs as much as many steps.
        let parts = if steps < 4 * LEAST_STEPS { 1 } else { (2 * device.units / groups).min(steps / LEAST_STEPS) };
        parts.clamp(1, MOST_PARTS) as usize
    }

    fn schedule_teams(
        &self,
        shape: TeamShape,
        parts: usize,
        is_used: Expr,
        device: &Device,
        program: &mut ProgramBuilder,
    ) {
        let groups = self.span.positions().ceil_div(shape.teams);
        let partials = (parts > 1).then(|| Partials::new(self.stage, self.reductions[0].node, parts, program));
        let emitter = Emitter::new(self.stage, ReductionStyle::PLAIN, program);
        let mut b = Builder::new(groups * parts * is_used, shape.threads());
        let mut team = Team::new(&mut b, shape, device);
        let (row, part) = (b.group() / parts * shape.teams + team.number, b.group() % parts);
        let share = Share { first: part * shape.size + team.member, among: parts * shape.size };
        let mut point = Point::default().with_all(&self.indices, &self.span.locate(&mut b, row));
        for reduction in &self.reductions {
            let own = self.reduce(&mut b, &emitter, reduction, share, &point);
            point.set(reduction.node, team.combine(&mut b, reduction.op, own));
        }
        b.when(&Guard::below(row, self.span.positions()), |b| match &partials {
            Some(partials) => b.when(&Guard::below(team.member, Expr::ONE), |b| {
                let total = emitter.value(b, self.reductions[0].node, &mut point);
                partials.store(b, part, &point, total);
            }),
            None => self.store(b, &emitter, share, point),
        });
        program.dispatch(b);
        partials.into_iter().for_each(|partials| partials.finish(self.reductions[0].op, program));
    }

    /// The emitter's own loops need no divisions.
    fn schedule_alone(&self, windows: usize, is_used: Expr, program: &mut ProgramBuilder) {
        let (mut span, axis) = (self.span.clone(), self.window_axis());
        axis.into_iter().for_each(|axis| span.extents[axis] = span.extents[axis] / windows);

        let emitter =
            Emitter::new(self.stage, if self.has_windows() { WINDOWS } else { ReductionStyle::PLAIN }, program);
        let mut b = Builder::new(span.positions().ceil_div(THREADS) * is_used, THREADS);
        let position = b.group() * THREADS + b.thread();
        span.when_inside(&mut b, position, |b, at| {
            let point = |window: usize| {
                let mut at = at.clone();
                axis.into_iter().for_each(|axis| at[axis] = at[axis] * windows + window);
                Point::default().with_all(&self.indices, &at)
            };
            if self.within.is_empty() {
                emitter.store(b, &mut (0..windows).map(point).collect::<Vec<_>>());
            } else {
                self.store(b, &emitter, Share { first: Expr::ZERO, among: 1 }, point(0));
            }
        });
        program.dispatch(b);
    }

    /// Runs `build` at the thread's share of the values of `indices`.
    fn each(
        &self,
        b: &mut Builder,
        indices: &[Index],
        share: Share,
        point: &Point,
        build: impl FnOnce(&mut Builder, Point),
    ) {
        let span = self.span_in_row(indices);
        b.repeat(span.positions().ceil_div(share.among), |b, step| {
            span.when_inside(b, step * share.among + share.first, |b, at| build(b, point.with_all(indices, &at)));
        });
    }

    fn span_in_row(&self, indices: &[Index]) -> Span {
        Span::of(self.stage, indices, self.runs_along_row)
    }

    /// Reduces the thread's share of a row.
    fn reduce(&self, b: &mut Builder, emitter: &Emitter, reduction: &Reduction, share: Share, point: &Point) -> Value {
        let Reduction { node, op, ref binders, element } = *reduction;
        let along_row = self.span_in_row(binders).lanes;
        let total = b.splat_variable(op.identity(self.stage.body.dtype(node)), along_row.max(self.span.lanes));
        self.each(b, binders, share, point, |b, mut point| {
            let next = emitter.combine(b, op, element, &mut point, |b| b.get(total));
            b.set(total, next);
        });
        let total = b.get(total);
        if along_row > 1 { combine_lanes(b, op, total) } else { total }
    }

    /// Computes the thread's share of a row's elements.
    fn store(&self, b: &mut Builder, emitter: &Emitter, share: Share, mut point: Point) {
        if !self.within.is_empty() {
            emitter.hoist(b, std::slice::from_mut(&mut point));
        }
        self.each(b, &self.within, share, &point, |b, point| emitter.store(b, &mut [point]));
    }
}
