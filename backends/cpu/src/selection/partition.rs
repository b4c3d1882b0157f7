//! Sorts booleans: the positions of those that go first are packed together, and then those of the others.
//!
//! Threads share a long line in pieces. Each piece is counted first, which tells the others where they start.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Storage, Value, Variable};
use tosac_middle::scalar::{BinaryOp, CompareOp};
use tosac_middle::schedule::{ProgramBuilder, Sort, Tiling};
use tosac_middle::{DType, Expr, Index, TensorType};

use super::along;
use super::list::{filter, index_of, tally};
use crate::{Cpu, grid};

const SHORTEST_PIECE: usize = 1 << 16;
/// Packing writes whole vectors, so it goes through an array of this length, and then only what counts is copied.
const BLOCK: usize = 2048;

pub fn schedule(sort: &Sort, cpu: &Cpu, program: &mut ProgramBuilder) {
    let (length, lanes) = (sort.length(), cpu.lanes());
    let pieces = (length / SHORTEST_PIECE).minimum(grid::ENOUGH_GROUPS).maximum(1);
    let parts = along(&sort.keys.shape, sort.axis, pieces);
    let groups = grid::parts(parts.iter().copied().product(), sort.keys.ty().elements() / 4, cpu);
    let counts = program.temporary(&TensorType::new(DType::I32, parts.clone()));

    grid::dispatch_shares(program, &parts, groups * (pieces - 1).minimum(1), |b, index| {
        let (piece, count) = (Piece::new(b, sort, &index, pieces, lanes), b.splat_variable(0, 1));
        let sought = b.constant(sort.descending);
        Tiling::new(piece.length, 1, lanes).each(b, &mut |b, tile| {
            let (at, exists) = tile.positions().remove(0);
            let (matches, exists) = (piece.matches(b, at, &exists, sought), b.test(&exists));
            let counted = b.binary(BinaryOp::And, matches, exists);
            tally(b, count, counted);
        });
        let count = b.get(count);
        counts.store(b, &index, &Guard::ALWAYS, count);
    });

    grid::dispatch_shares(program, &parts, groups, |b, index| {
        let (piece, own) = (Piece::new(b, sort, &index, pieces, lanes), index[sort.axis]);
        let [before, after] = [(Expr::ZERO, own), (own + 1, pieces)].map(|(first, end)| {
            let total = b.splat_variable(0, 1);
            b.for_range(first, end, pieces, |b, other| {
                let count = counts.load(b, &along(&index, sort.axis, other), &Guard::ALWAYS);
                b.update(total, BinaryOp::Add, count);
            });
            b.get(total)
        });
        let (place, start) = (b.variable(before), b.index_value(piece.start, DType::I32));
        let others_before = b.binary(BinaryOp::Sub, start, before);
        let between = b.binary(BinaryOp::Add, after, others_before);
        b.repeat(2.into(), |b, round| {
            let (round, of_true) = (b.index_value(round, DType::I32), b.constant(i32::from(!sort.descending)));
            let sought = b.compare(CompareOp::Equal, round, of_true);
            piece.pack(b, sought, place);
            b.update(place, BinaryOp::Add, between);
        });
    });
}

struct Piece<'a> {
    sort: &'a Sort,
    line: &'a [Expr],
    start: Expr,
    length: Expr,
    lanes: usize,
}

impl<'a> Piece<'a> {
    fn new(b: &mut Builder, sort: &'a Sort, line: &'a [Expr], pieces: Expr, lanes: usize) -> Self {
        let (whole, own) = (sort.length(), line[sort.axis]);
        let [start, end] = [own, own + 1].map(|piece| b.let_index(piece * whole / pieces, whole + 1));
        Self { sort, line, start, length: b.let_index(end - start, whole + 1), lanes }
    }

    fn matches(&self, b: &mut Builder, at: Expr, exists: &Guard, sought: Value) -> Value {
        let (key, truth) =
            (self.sort.keys.load(b, &along(self.line, self.sort.axis, self.start + at), exists), b.constant(true));
        let unsought = b.binary(BinaryOp::Xor, sought, truth);
        b.binary(BinaryOp::Xor, key, unsought)
    }

    /// Writes the positions of the keys that are `sought` from `place` on, until the output is full.
    fn pack(&self, b: &mut Builder, sought: Value, place: Variable) {
        let (sort, lane) = (self.sort, Index::lane(self.lanes));
        let packed = b.array(DType::I32, Storage::Private(BLOCK + self.lanes));
        b.repeat(self.length.ceil_div(BLOCK), |b, block| {
            let (first, done) = (block * BLOCK, index_of(b, place, sort.length() + 1));
            b.when(&Guard::below(done, sort.count()), |b| {
                let (length, found) =
                    (b.let_index((self.length - first).minimum(BLOCK), (BLOCK + 1).into()), b.splat_variable(0, 1));
                filter(
                    b,
                    length,
                    self.lanes,
                    &|b, at, exists| self.matches(b, first + at, exists, sought),
                    &|b, tile| {
                        for &(at, _, passed) in tile {
                            let (positions, end) = (
                                b.index_value(self.start + first + at, DType::I32),
                                index_of(b, found, (BLOCK + 1).into()),
                            );
                            let positions = b.compress(passed, positions);
                            b.store(packed, end + lane, &Guard::ALWAYS, positions);
                            tally(b, found, passed);
                        }
                    },
                );
                let wanted = index_of(b, found, (BLOCK + 1).into()).minimum(sort.count() - done);
                let wanted = b.let_index(wanted, (BLOCK + 1).into());
                Tiling::new(wanted, 1, self.lanes).each(b, &mut |b, tile| {
                    let (at, exists) = tile.positions().remove(0);
                    let positions = b.load(packed, at, &Guard::ALWAYS);
                    sort.output.store(b, &along(self.line, sort.axis, done + at), &exists, positions);
                });
                let found = b.get(found);
                b.update(place, BinaryOp::Add, found);
            });
        });
    }
}
