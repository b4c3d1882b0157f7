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
use super::job::{self, Job};
use super::partials::Partials;
use super::span::Span;
use super::team::{COALESCED_THREADS, Team, TeamShape, combine_lanes};
use super::{
    QUAD, THREADS, at_small_sizes, by_stride, describe, is_at_most, only_plan, outer_reductions, split_rows,
    total_stride,
};

/// Fewer elements than this for each thread do not pay for combining a team's results.
const LEAST_STEPS: i64 = 16;
/// A second dispatch costs as much as this many steps.
const LEAST_SPLIT_STEPS: i64 = 4 * LEAST_STEPS;
/// The most groups that share one reduction.
const MOST_PARTS: i64 = 64;
/// The taps of a window's line are unrolled, so that neighbouring windows share loads.
const WINDOWS: ReductionStyle = ReductionStyle { lanes: 1, unroll: 7 };
/// So are the fields of a word of codes.
const NESTED: ReductionStyle = ReductionStyle { lanes: 1, unroll: 16 };

/// The sizes at which a kernel runs. Each holds an expression that is 1 there, and 0 where another does the work.
#[derive(Clone, Copy)]
pub(super) enum Use {
    AtTypicalSizes(Expr),
    AtSmallSizes(Expr),
}

/// Computes independent stages in one dispatch.
pub(super) fn schedule(stages: &[Stage], used: Use, device: &Device, program: &mut ProgramBuilder) {
    let (Use::AtTypicalSizes(is_used) | Use::AtSmallSizes(is_used)) = used;
    let all: Vec<Rows> = stages.iter().map(Rows::of).collect();
    let plans = |are_long| all.iter().map(|rows| rows.plan(used, are_long, device)).collect::<Vec<_>>();
    let problem = stages.iter().map(describe).collect::<Vec<_>>().join(", beside ");
    // Where a reduction of open length turns out long, a kernel that splits it runs instead.
    let (short, long) = (plans(false), plans(true));
    let differing = all.iter().zip(&short).zip(&long).filter(|((_, short), long)| short != long);
    let is_long = differing.map(|((rows, _), _)| rows.is_long(device)).fold(Expr::ZERO, Expr::maximum);
    dispatch(&all, problem.clone(), short, is_used * (Expr::ONE - is_long), device, program);
    if is_long != Expr::ZERO {
        dispatch(&all, problem + ", with long rows", long, is_used * is_long, device, program);
    }
}

fn dispatch(
    all: &[Rows],
    problem: String,
    mut plans: Vec<Plan>,
    is_used: Expr,
    device: &Device,
    program: &mut ProgramBuilder,
) {
    let threads = plans.iter().map(Plan::threads).max().unwrap_or(THREADS);
    plans.iter_mut().for_each(|plan| plan.widen(threads));
    let mut names: Vec<String> = plans.iter().map(Plan::to_string).collect();
    names.dedup();
    only_plan(problem, names.join(", beside "), program, |_, program| {
        let partials: Vec<_> =
            all.iter().zip(&plans).map(|(rows, plan)| rows.partials(plan, is_used, program)).collect();
        let jobs = all.iter().zip(plans).zip(&partials).map(|((rows, plan), partials)| match plan {
            Plan::Alone { windows } => rows.by_threads(windows, threads, program),
            Plan::Teams { shape, parts } => rows.by_teams(shape, parts, partials.as_ref(), device, program),
        });
        job::dispatch(jobs.collect(), threads, is_used, program);
        Partials::finish(partials.iter().flatten(), is_used, program);
    });
}

/// About how many operations the schedule takes for a stage, where each open size is 1.
pub(super) fn operations(stage: &Stage) -> f64 {
    let (rows, free) = (Rows::of(stage).indices, stage.body.free_indices());
    let of_node = |(node, free): (&Node<_>, &Vec<Index>)| {
        let others: Vec<Index> = free.iter().copied().filter(|index| !rows.contains(index)).collect();
        node.operations() * at_small_sizes(total_extent(&rows) * total_extent(&others), 1) as f64
    };
    stage.body.nodes().map(|(_, node)| node).zip(&free).map(of_node).sum()
}

#[derive(PartialEq)]
enum Plan {
    /// A thread for each row, or for a few neighbouring windows.
    Alone { windows: usize },
    /// `parts` groups share each row's reduction.
    Teams { shape: TeamShape, parts: usize },
}

impl Plan {
    fn threads(&self) -> usize {
        if let Self::Teams { shape, .. } = self { shape.threads() } else { THREADS }
    }

    /// To groups of this many threads.
    fn widen(&mut self, threads: usize) {
        if let Self::Teams { shape, .. } = self {
            shape.teams = threads / shape.size;
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alone { windows: 1 } => write!(f, "a thread for each row"),
            Self::Alone { windows } => write!(f, "a thread for each {windows} windows"),
            Self::Teams { shape, parts } => write!(f, "{shape}, split {parts}"),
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
    /// The terms of the reductions inside it, for each of its own.
    nested_terms: i64,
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
            let is_beneath = stage.body.beneath(value);
            let nested = stage.body.reductions().filter(|inner| is_beneath[inner.position()] && !outer.contains(inner));
            let nested_terms =
                nested.map(|inner| total_extent(&stage.body.node(inner).bound_indices()).estimate()).sum();
            Some(Reduction { node, op, binders: by_stride(stage, binders.clone()), element: value, nested_terms })
        };
        let reductions: Vec<Reduction> = outer.iter().copied().filter_map(describe).collect();
        let innermost = reductions.iter().filter_map(|reduction| reduction.binders.last());
        let along_row = innermost.map(|&binder| total_stride(stage, binder)).reduce(f64::max).unwrap_or(f64::INFINITY);
        let runs_along_row = indices.last().is_none_or(|&row| along_row < total_stride(stage, row));
        let span = Span::of(stage, &indices, !runs_along_row && indices.last() == stage.iterators.last());
        Self { stage, reductions, indices, within, span, runs_along_row }
    }

    /// `is_long` applies to a reduction of open length.
    fn plan(&self, used: Use, is_long: bool, device: &Device) -> Plan {
        let positions = self.span.positions();
        let typical = match used {
            Use::AtTypicalSizes(_) | Use::AtSmallSizes(Expr::ONE) => positions.estimate(),
            Use::AtSmallSizes(_) => at_small_sizes(positions, 1),
        };
        let shape = self.team_shape(typical.max(1), device);
        if shape.size > 1 {
            return Plan::Teams {
                shape,
                parts: self.parts(positions.ceil_div(shape.teams), shape.size, is_long, device),
            };
        }
        let fits = |&windows: &usize| {
            typical >= device.enough_threads() * windows as i64
                && self.window_axis().is_some_and(|axis| self.span.extents[axis].exact_div(windows).is_some())
        };
        Plan::Alone { windows: [4, 2].into_iter().find(fits).unwrap_or(1) }
    }

    fn style(&self, otherwise: ReductionStyle) -> ReductionStyle {
        if self.reductions.iter().any(|own| own.nested_terms > 0) { NESTED } else { otherwise }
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
        // A term that is a reduction itself is worth a thread.
        let worth =
            |own: &Reduction| longest(&own.binders).saturating_mul(own.nested_terms.clamp(1, 2 * LEAST_STEPS - 1));
        let steps = self.reductions.iter().map(worth).fold(longest(&self.within), i64::max);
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
    fn parts(&self, groups: Expr, team: usize, is_long: bool, device: &Device) -> usize {
        let ([only], [], Some(groups @ 1..)) = (&self.reductions[..], &self.within[..], groups.as_constant()) else {
            return 1;
        };
        let length = total_extent(&only.binders);
        let length = length.as_constant().unwrap_or(if is_long { length.upper_bound().unwrap_or(i64::MAX) } else { 0 });
        let steps = length / team as i64;
        let parts = if steps < LEAST_SPLIT_STEPS { 1 } else { (2 * device.units / groups).min(steps / LEAST_STEPS) };
        parts.clamp(1, MOST_PARTS) as usize
    }

    /// 1 where a reduction is worth splitting even for the largest team, and else 0.
    fn is_long(&self, device: &Device) -> Expr {
        let length = self.reductions.iter().map(|own| total_extent(&own.binders)).sum();
        Expr::ONE - is_at_most(length, LEAST_SPLIT_STEPS * device.threads as i64 - 1)
    }

    fn partials(&self, plan: &Plan, is_used: Expr, program: &mut ProgramBuilder) -> Option<Partials<'a>> {
        let (&Plan::Teams { parts: parts @ 2.., .. }, [only]) = (plan, &self.reductions[..]) else { return None };
        let most = self.stage.elements().estimate() * parts as i64;
        Some(Partials::new(self.stage, (only.node, only.op), [parts.into(), is_used], most, program))
    }

    fn by_teams<'b>(
        &'b self,
        shape: TeamShape,
        parts: usize,
        partials: Option<&'b Partials>,
        device: &'b Device,
        program: &mut ProgramBuilder,
    ) -> Job<'b> {
        let emitter = Emitter::new(self.stage, self.style(ReductionStyle::PLAIN), program);
        Job::new(self.span.positions().ceil_div(shape.teams) * parts, move |b, group| {
            let mut team = Team::new(b, shape, device);
            let (row, part) = (group / parts * shape.teams + team.number, group % parts);
            let share = Share { first: part * shape.size + team.member, among: parts * shape.size };
            let mut point = Point::default().with_all(&self.indices, &self.span.locate(b, row));
            for reduction in &self.reductions {
                let own = self.reduce(b, &emitter, reduction, share, &point);
                point.set(reduction.node, team.combine(b, reduction.op, own));
            }
            b.when(&Guard::below(row, self.span.positions()), |b| match partials {
                Some(partials) => b.when(&Guard::below(team.member, Expr::ONE), |b| {
                    let total = emitter.value(b, self.reductions[0].node, &mut point);
                    partials.store(b, part, &point, total);
                }),
                None => self.store(b, &emitter, share, point),
            });
        })
    }

    /// The emitter's own loops need no divisions.
    fn by_threads(&self, windows: usize, threads: usize, program: &mut ProgramBuilder) -> Job<'_> {
        let (mut span, axis) = (self.span.clone(), self.window_axis());
        axis.into_iter().for_each(|axis| span.extents[axis] = span.extents[axis] / windows);

        let style = self.style(if self.has_windows() { WINDOWS } else { ReductionStyle::PLAIN });
        let emitter = Emitter::new(self.stage, style, program);
        Job::for_each(span, threads, move |b, at| {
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
        })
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
        let Reduction { node, op, ref binders, element, .. } = *reduction;
        let along_row = self.span_in_row(binders).lanes;
        let has_lanes = self.indices.last().is_some_and(|&last| emitter.depends_on(node, last));
        let lanes = along_row.max(if has_lanes { self.span.lanes } else { 1 });
        let total = b.splat_variable(op.identity(self.stage.body.dtype(node)), lanes);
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
