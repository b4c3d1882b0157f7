//! Matmuls and convolutions as tiled matrix products. A convolution's windows are gathered as they are loaded.

mod problem;
mod tiling;
mod weights;

use problem::Method;
pub(super) use problem::Problem;
pub(super) use tiling::Tiling;
use tosac_middle::Expr;
use tosac_middle::expr::{extents, total_extent};
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle};
pub(super) use weights::pack_weights;

use super::locate;
use super::partials::Partials;
use super::span::Span;
use super::tile::{Feed, Fragments, Multiply, Operand, Panel, Sums, stream};

/// `is_used` is 1, or 0 at sizes where another kernel computes the stage.
pub(super) fn schedule(problem: &Problem, tiling: Tiling, is_used: Expr, program: &mut ProgramBuilder) {
    let Problem { stage, sum, ref batch, ref sides, ref depth, .. } = *problem;
    let emitter = Emitter::new(stage, ReductionStyle::PLAIN, program);
    let partials = (tiling.parts > 1).then(|| Partials::new(stage, sum, tiling.parts, program));
    let widths = tiling.widths();
    let tiles = [0, 1].map(|side| total_extent(&sides[side]).ceil_div(widths[side]));
    let grid = [vec![tiling.parts.into()], extents(batch), tiles.into()].concat();
    let mut b = Builder::new(grid.iter().copied().product::<Expr>() * is_used, tiling.threads());
    let group = b.group();
    let at = locate(&mut b, group, &grid);
    let (part, tile) = (at[0], &at[1 + batch.len()..]);
    let point = Point::default().with_all(batch, &at[1..=batch.len()]);

    let readers = [0, 1].map(|side| {
        let (point, emitter) = (&point, &emitter);
        move |b: &mut Builder, across: &[Expr], along: &[Expr]| {
            emitter.value(b, problem.factors[side], &mut point.with_all(&sides[side], across).with_all(depth, along))
        }
    });
    let spans = sides.each_ref().map(|indices| Span::of(stage, indices, true));
    let [left, right] = [0, 1].map(|side| {
        let (positions, depth) = (spans[side].clone(), Span::of(stage, depth, true));
        let operand = Operand { positions, depth, packs_bytes: problem.packs_bytes(), read: &readers[side] };
        let panel = Panel::new(&mut b, tiling.panel(problem, side), tiling.copies);
        Feed::new(&mut b, operand, panel, tile[side], tiling.threads())
    });
    let steps = problem.terms().ceil_div(tiling.step).ceil_div(tiling.parts);
    let totals = Totals::new(&mut b, problem, tiling);
    stream(&mut b, [&left, &right], tiling.copies, [part * steps, steps], |b, _, panels| totals.add_panels(b, panels));

    let (rows, columns) = (spans[0].by_elements(), &spans[1]);
    totals.each(&mut b, columns.lanes, |b, [row, column], total| {
        rows.when_inside(b, tile[0] * widths[0] + row, |b, row| {
            columns.when_inside(b, tile[1] * (widths[1] / columns.lanes) + column, |b, column| {
                let mut point = point.with_all(&sides[0], &row).with_all(&sides[1], &column);
                point.set(sum, total);
                match &partials {
                    Some(partials) => partials.store(b, part, &point, total),
                    None => emitter.store(b, &mut [point]),
                }
            });
        });
    });
    program.dispatch(b);
    partials.into_iter().for_each(|partials| partials.finish(ReduceOp::Sum, program));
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
            Self::Registers(sums, multiply) => sums.add_panels(b, panels, panels[0].shape.depth, *multiply),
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
