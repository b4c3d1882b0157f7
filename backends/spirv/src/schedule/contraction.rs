//! Matmuls and convolutions as tiled matrix products. A convolution's windows are gathered as they are loaded.

use tosac_middle::kernel::Builder;
use tosac_middle::linalg::NodeId;
use tosac_middle::schedule::{Contraction, Emitter, Point, ProgramBuilder, ReductionStyle, Stage, typical_stride};
use tosac_middle::{Expr, Index};

use super::tile::{Operand, Side, Sums};
use super::{by_stride, count, extents, locate, when_inside};

const WIDEST_SIDE: usize = 64;
/// The most rows and columns that one thread sums.
const REGISTERS: [usize; 2] = [8, 4];
/// The terms that pass through shared memory at once: fewer if they are few, or 64 bits wide.
const DEPTH_STEP: usize = 16;

/// `is_used` is 1, or 0 at sizes where another kernel computes the stage.
pub(super) fn schedule(stage: &Stage, contraction: Contraction, is_used: Expr, program: &mut ProgramBuilder) {
    // Neighbouring threads have neighbouring columns, so those should be neighbours in the output.
    let rows_are_innermost = stage.iterators.last().is_some_and(|last| contraction.rows.contains(last));
    let Contraction { sum, left, right, batch, rows, columns, depth } =
        if rows_are_innermost { contraction.transposed() } else { contraction };
    let (depth, dtype) = (by_stride(stage, depth), stage.body.dtype(sum));
    let (factors, indices) = ([left, right], [rows, columns]);
    let sides = [0, 1].map(|side| Side::covering(count(&indices[side]), WIDEST_SIDE, REGISTERS[side]));
    let tiles = [0, 1].map(|side| count(&indices[side]).ceil_div(sides[side].width()));
    let is_shallow = count(&depth).is_at_most(DEPTH_STEP / 2) || dtype.bytes() > 4;

    let emitter = Emitter::new(stage, ReductionStyle::PLAIN, program);
    let grid = [tiles.to_vec(), extents(&batch)].concat();
    let mut b = Builder::new(grid.iter().copied().product::<Expr>() * is_used, sides[0].threads * sides[1].threads);
    let group = b.group();
    let at = locate(&mut b, group, &grid);
    let starts = [0, 1].map(|side| at[side] * sides[side].width());
    let point = Point::default().with_all(&batch, &at[2..]);

    let shapes = indices.each_ref().map(|side| extents(side));
    let readers = [0, 1].map(|side| {
        let (point, own, depth, emitter) = (&point, &indices[side], &depth, &emitter);
        move |b: &mut Builder, across: &[Expr], along: &[Expr]| {
            emitter.value(b, factors[side], &mut point.with_all(own, across).with_all(depth, along))
        }
    });
    let operands = [0, 1].map(|side| Operand {
        start: starts[side],
        extents: &shapes[side],
        runs_along_depth: innermost_stride(stage, factors[side], &depth)
            < innermost_stride(stage, factors[side], &indices[side]),
        read: &readers[side],
    });
    let sums = Sums::new(&mut b, dtype, sides[0], sides[1]);
    sums.add_product(&mut b, operands, &extents(&depth), if is_shallow { DEPTH_STEP / 2 } else { DEPTH_STEP });
    sums.each(&mut b, |b, [row, column], total| {
        when_inside(b, starts[0] + row, &shapes[0], |b, row| {
            when_inside(b, starts[1] + column, &shapes[1], |b, column| {
                let mut point = point.with_all(&indices[0], &row).with_all(&indices[1], &column);
                point.set(sum, total);
                emitter.store(b, &mut [point]);
            });
        });
    });
    program.dispatch(b);
}

/// How far the loads beneath `node` move when the last of `indices` steps.
fn innermost_stride(stage: &Stage, node: NodeId, indices: &[Index]) -> f64 {
    let Some(&index) = indices.last() else { return f64::INFINITY };
    let mut is_beneath = vec![false; stage.body.nodes().len()];
    is_beneath[node.position()] = true;
    for (id, own) in stage.body.nodes().rev() {
        if is_beneath[id.position()] {
            own.operands().into_iter().for_each(|operand| is_beneath[operand.position()] = true);
        }
    }
    let loads = stage.body.loads().filter(|(id, _)| is_beneath[id.position()]);
    loads.map(|(_, load)| typical_stride(load.index[0], index)).sum()
}
