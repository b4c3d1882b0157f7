//! Scans. Lines that lie side by side in memory are the lanes of vectors, and wide strips of them go row by row.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{ArrayId, Builder, Storage};
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp};
use tosac_middle::schedule::{ProgramBuilder, Scan, Tiling};
use tosac_middle::{Expr, Index, Scalar};

use crate::{Cpu, grid};

/// Fewer lines than this are cut into blocks, for threads to share.
const ENOUGH_LINES: i64 = 4;
const BLOCK: usize = 1 << 16;
/// A vector across fewer lines gains nothing.
const FEWEST_ACROSS: i64 = 3;
const STRIP: usize = 512;
/// A float sum moves into its total after this many rows, as `sum_in_blocks` does for one in a variable.
const ROWS_PER_BLOCK: usize = 64;

/// The axis along which lines lie side by side.
fn across(scan: &Scan) -> Option<usize> {
    let is_dense = |axis: usize| scan.source.strides[axis] == Expr::ONE && scan.output.strides[axis] == Expr::ONE;
    let is_wide = |axis: usize| scan.source.shape[axis].estimate() >= FEWEST_ACROSS;
    (0..scan.source.shape.len()).find(|&axis| axis != scan.axis && is_dense(axis) && is_wide(axis))
}

pub fn block_length(scan: &Scan) -> Option<usize> {
    (across(scan).is_none() && scan.lines().estimate() < ENOUGH_LINES).then_some(BLOCK)
}

pub fn schedule(scan: &Scan, cpu: &Cpu, program: &mut ProgramBuilder) {
    let (mut parts, lanes, elements) = (scan.parts(), cpu.lanes_for(scan.source.dtype), scan.source.ty().elements());
    let Some(across) = across(scan) else {
        let groups = grid::parts(scan.lines(), elements * 2, cpu);
        return grid::dispatch_shares(program, &parts, groups, |b, index| scan.walk(b, index, &Guard::ALWAYS, 1));
    };
    let width = parts[across];
    parts[across] = width.ceil_div(STRIP);
    let groups = grid::parts(parts.iter().copied().product(), elements / 2, cpu);
    grid::dispatch_shares(program, &parts, groups, |b, mut index| {
        if width.is_at_most(lanes) {
            index[across] = Index::lane(lanes).into();
            let exists = Guard::below(index[across], width);
            return scan.walk(b, index, &exists, lanes);
        }
        let columns = b.let_index((width - index[across] * STRIP).minimum(STRIP), (STRIP + 1).into());
        Strip { scan, across, columns, lanes }.sweep(b, index);
    });
}

struct Strip<'a> {
    scan: &'a Scan,
    across: usize,
    columns: Expr,
    lanes: usize,
}

impl Strip<'_> {
    fn sweep(&self, b: &mut Builder, mut index: Vec<Expr>) {
        let (Scan { source, output, op, axis, .. }, first) = (self.scan, index[self.across] * STRIP);
        let (length, identity) = (self.scan.length(), op.identity(source.dtype));
        let is_blocked = *op == ReduceOp::Sum && source.dtype.is_float() && !length.is_at_most(2 * ROWS_PER_BLOCK);
        let (running, totals) = (self.filled(b, identity), is_blocked.then(|| self.filled(b, identity)));
        b.repeat(length, |b, row| {
            index[*axis] = row;
            Tiling::new(self.columns, 1, self.lanes).each(b, &mut |b, tile| {
                let (column, exists) = tile.positions().remove(0);
                index[self.across] = first + column;
                let (so_far, element) = (b.load(running, column, &Guard::ALWAYS), source.load(b, &index, &exists));
                let mut result = b.combine(*op, so_far, element);
                b.store(running, column, &Guard::ALWAYS, result);
                if let Some(totals) = totals {
                    let earlier = b.load(totals, column, &Guard::ALWAYS);
                    result = b.binary(BinaryOp::Add, earlier, result);
                }
                output.store(b, &index, &exists, result);
            });
            if let Some(totals) = totals {
                let ends_block = Guard::new([row % ROWS_PER_BLOCK + 1 - ROWS_PER_BLOCK]);
                b.when(&ends_block, |b| self.carry_over(b, running, totals));
            }
        });
    }

    fn each_vector(&self, b: &mut Builder, build: impl FnOnce(&mut Builder, Expr)) {
        b.repeat(self.columns.ceil_div(self.lanes), |b, step| build(b, step * self.lanes + Index::lane(self.lanes)));
    }

    fn filled(&self, b: &mut Builder, value: Scalar) -> ArrayId {
        let (array, value) = (b.array(value.dtype(), Storage::Private(STRIP)), b.constant(value));
        self.each_vector(b, |b, column| b.store(array, column, &Guard::ALWAYS, value));
        array
    }

    /// What the addition rounds off starts the next block. Beside an infinity that is nothing.
    fn carry_over(&self, b: &mut Builder, running: ArrayId, totals: ArrayId) {
        self.each_vector(b, |b, column| {
            let [part, earlier] = [running, totals].map(|array| b.load(array, column, &Guard::ALWAYS));
            let total = b.binary(BinaryOp::Add, earlier, part);
            let (added, zero) = (b.binary(BinaryOp::Sub, total, earlier), b.constant(Scalar::zero(b.ty(part).dtype)));
            let (rest, difference) = (b.binary(BinaryOp::Sub, part, added), b.binary(BinaryOp::Sub, total, total));
            let is_finite = b.compare(CompareOp::Equal, difference, zero);
            let rest = b.select(is_finite, rest, zero);
            b.store(totals, column, &Guard::ALWAYS, total);
            b.store(running, column, &Guard::ALWAYS, rest);
        });
    }
}
