//! Matmuls and convolutions as tiled matrix products. A convolution's windows are gathered as they are loaded.

mod problem;
mod ranges;
mod signs;
mod tiling;
mod weights;

use problem::Method;
pub(super) use problem::Problem;
use ranges::Range;
pub(super) use signs::with_signed_input;
use tiling::Tiling;
use tosac_middle::Expr;
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle};
pub(super) use weights::pack_weights;

use super::device::Device;
use super::job::{self, Job};
use super::locate;
use super::partials::Partials;
use super::span::Span;
use super::tile::{Feed, Fragments, Multiply, Operand, Panel, Sums, stream};

/// Computes independent products of one [kind](Problem::kind) side by side. `is_used` is 1, or 0 at sizes where
/// another kernel computes them.
pub(super) fn schedule(problems: &[Problem], is_used: Expr, device: &Device, program: &mut ProgramBuilder) {
    for range in Range::all(problems, device) {
        program.choose(range.key(problems), range.candidates.clone(), |tiling, program| {
            dispatch(problems, tiling, range.most_partials(tiling), is_used * range.holds(problems), program)
        });
    }
}

fn dispatch(problems: &[Problem], tiling: Tiling, most_partials: i64, is_used: Expr, program: &mut ProgramBuilder) {
    let tiles = problems.iter().map(|problem| tiling.grid(problem).into_iter().product::<Expr>()).sum();
    let [parts, steps] = tiling.share_depth(tiles, problems[0].terms());
    let partials = problems.iter().map(|&Problem { stage, sum, .. }| {
        (parts != Expr::ONE)
            .then(|| Partials::new(stage, (sum, ReduceOp::Sum), [parts, is_used], most_partials, program))
    });
    let partials: Vec<_> = partials.collect();
    let jobs = problems.iter().zip(&partials).map(|(problem, partials)| {
        let emitter = Emitter::new(problem.stage, ReductionStyle::PLAIN, program);
        let grid = [vec![parts], tiling.grid(problem)].concat();
        Job::new(grid.iter().copied().product(), move |b, group| {
            let at = locate(b, group, &grid);
            compute_tile(b, problem, tiling, &emitter, (&at, steps), partials.as_ref());
        })
    });
    job::dispatch(jobs.collect(), tiling.threads(), is_used, program);
    Partials::finish(partials.iter().flatten(), is_used, program);
}

/// `at` is the group's part of the depth, which has `steps`, and then its place in the tiling's grid.
fn compute_tile(
    b: &mut Builder,
    problem: &Problem,
    tiling: Tiling,
    emitter: &Emitter,
    (at, steps): (&[Expr], Expr),
    partials: Option<&Partials>,
) {
    let Problem { stage, sum, ref batch, ref sides, ref depth, .. } = *problem;
    let (part, tile, widths) = (at[0], &at[1 + batch.len()..], tiling.widths());
    let point = Point::default().with_all(batch, &at[1..=batch.len()]);

    let term =
        |side: usize, across: &[Expr], along: &[Expr]| point.with_all(&sides[side], across).with_all(depth, along);
    let readers = [0, 1].map(|side| {
        move |b: &mut Builder, across: &[Expr], along: &[Expr]| {
            emitter.value(b, problem.factors[side], &mut term(side, across, along))
        }
    });
    let loaders = [0, 1].map(|side| {
        move |b: &mut Builder, across: &[Expr], along: &[Expr]| {
            for (id, _) in stage.body.loads_beneath(problem.factors[side]).filter(|(_, load)| load.lookups.is_empty()) {
                emitter.value(b, id, &mut term(side, across, along));
            }
        }
    });
    let spans = sides.each_ref().map(|indices| Span::of(stage, indices, true));
    let [left, right] = [0, 1].map(|side| {
        let (positions, depth) = (spans[side].clone(), Span::of(stage, depth, true));
        let (read, load) = (&readers[side], &loaders[side]);
        let operand = Operand {
            positions,
            depth,
            packs_bytes: problem.packs_bytes(),
            flips_signs: problem.flips_signs[side],
            read,
            load: Some(load),
        };
        let panel = Panel::new(b, tiling.panel(problem, side), tiling.copies);
        Feed::new(b, operand, panel, tile[side], tiling.threads())
    });
    let totals = Totals::new(b, problem, tiling);
    stream(b, [&left, &right], tiling.copies, [part * steps, steps], |b, _, panels| totals.add_panels(b, panels));

    let (rows, columns) = (spans[0].by_elements(), &spans[1]);
    totals.each(b, columns.lanes, |b, [row, column], total| {
        rows.when_inside(b, tile[0] * widths[0] + row, |b, row| {
            columns.when_inside(b, tile[1] * (widths[1] / columns.lanes) + column, |b, column| {
                let mut point = point.with_all(&sides[0], &row).with_all(&sides[1], &column);
                point.set(sum, total);
                match partials {
                    Some(partials) => partials.store(b, part, &point, total),
                    None => emitter.store(b, &mut [point]),
                }
            });
        });
    });
}

enum Totals {
    Registers(Sums, Multiply),
    Matrices(Fragments),
}

impl Totals {
    fn new(b: &mut Builder, problem: &Problem, tiling: Tiling) -> Self {
        match problem.method {
            Method::Registers(multiply) => {
                let first = Sums::paired_threads(b, tiling.sides);
                Self::Registers(Sums::new(b, problem.dtype(), tiling.sides, first), multiply)
            }
            Method::Matrices(unit) => {
                let part = Fragments::part_of(unit, tiling.widths(), tiling.threads());
                Self::Matrices(Fragments::new(b, unit, tiling.widths(), part.expect("a candidate has whole matrices")))
            }
        }
    }

    fn add_panels(&self, b: &mut Builder, panels: [Panel; 2]) {
        match self {
            Self::Registers(sums, multiply) => sums.add_panels(b, panels, *multiply),
            Self::Matrices(fragments) => fragments.add_panels(b, panels),
        }
    }

    fn each(&self, b: &mut Builder, lanes: usize, build: impl FnOnce(&mut Builder, [Expr; 2], Value)) {
        match self {
            Self::Registers(sums, _) => sums.each(b, lanes, |b, _, place, sums| build(b, place, sums)),
            Self::Matrices(fragments) => fragments.each(b, lanes, build),
        }
    }
}
