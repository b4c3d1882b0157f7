//! A thread's share of a tile's sums, in its own registers.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, DotOp, Storage, Value, Variable};
use tosac_middle::{DType, Expr, Index, Scalar};

use super::Panel;
use crate::QUAD;

/// One side of a tile. A thread's quads lie `threads` apart, so neighbouring threads touch neighbouring quads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Side {
    pub threads: usize,
    pub quads: usize,
}

impl Side {
    pub const fn registers(self) -> usize {
        self.quads * QUAD
    }

    pub const fn width(self) -> usize {
        self.threads * self.registers()
    }
}

/// How two terms are multiplied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Multiply {
    Elements,
    /// As words of four bytes, which are signed on all sides but this one.
    Bytes {
        unsigned: Option<usize>,
    },
}

impl Multiply {
    fn add_to(self, b: &mut Builder, [left, right]: [Value; 2], sum: Value) -> Value {
        match self {
            Self::Elements => b.fma(left, right, sum),
            Self::Bytes { unsigned: None } => b.dot(DotOp::I8, left, right, sum),
            Self::Bytes { unsigned: Some(0) } => b.dot(DotOp::U8, left, right, sum),
            Self::Bytes { unsigned: Some(_) } => b.dot(DotOp::U8, right, left, sum),
        }
    }
}

pub(crate) struct Sums {
    sides: [Side; 2],
    dtype: DType,
    /// The thread's first quad of rows, and of columns.
    first: [Expr; 2],
    /// For each of the thread's rows, a vector for each quad of columns.
    pub rows: Vec<Vec<Variable>>,
}

impl Sums {
    pub fn new(b: &mut Builder, dtype: DType, sides: [Side; 2], first: [Expr; 2]) -> Self {
        let mut zeros = |_| b.splat_variable(Scalar::zero(dtype), QUAD);
        let rows = (0..sides[0].registers()).map(|_| (0..sides[1].quads).map(&mut zeros).collect()).collect();
        Self { sides, dtype, first, rows }
    }

    /// Neighbouring threads take two rows in turn. Each pair then shares its columns and every other thread its
    /// rows, which shared memory serves in half the time.
    pub fn paired_threads(b: &mut Builder, [rows, columns]: [Side; 2]) -> [Expr; 2] {
        let at = b.unflatten(b.thread(), &[rows.threads / 2, columns.threads, 2].map(Expr::from));
        [at[0] * 2 + at[2], at[1]]
    }

    fn quad(&self, side: usize, number: impl Into<Expr>) -> Expr {
        self.first[side] + number.into() * self.sides[side].threads
    }

    /// The left panel may have more terms than the right one.
    pub fn add_panels(&self, b: &mut Builder, [left, right]: [Panel; 2], multiply: Multiply) {
        b.repeat((right.shape.depth / QUAD).into(), |b, terms| {
            let columns: Vec<_> =
                (0..self.sides[1].quads).map(|k| right.load_block(b, self.quad(1, k), terms)).collect();
            for (number, rows) in self.rows.chunks(QUAD).enumerate() {
                for (term, factors) in left.load_block(b, self.quad(0, number), terms).into_iter().enumerate() {
                    for (lane, totals) in rows.iter().enumerate() {
                        let factor = b.lane(factors, lane);
                        for (&total, block) in totals.iter().zip(&columns) {
                            b.modify(total, |b, so_far| multiply.add_to(b, [factor, block[term]], so_far));
                        }
                    }
                }
            }
        });
    }

    /// Takes the thread's sums from a panel that has a line for each row of the tile.
    pub fn load(&self, b: &mut Builder, tile: Panel) {
        for (row, totals) in self.rows.iter().enumerate() {
            for (number, &total) in totals.iter().enumerate() {
                let sums = tile.load_terms(b, self.quad(0, row / QUAD), row % QUAD, self.quad(1, number));
                b.set(total, sums);
            }
        }
    }

    /// Runs `build` on the sums, `lanes` at a time. It gets which of the thread's rows they are in, that row's place
    /// in the tile, and their column in units of `lanes`. That is a loop, so fused work is compiled once.
    pub fn each(&self, b: &mut Builder, lanes: usize, build: impl FnOnce(&mut Builder, Expr, [Expr; 2], Value)) {
        let count = self.sides[0].registers() * self.sides[1].registers();
        let results = b.array(self.dtype, Storage::Private(count));
        for (number, &total) in self.rows.iter().flatten().enumerate() {
            let total = b.get(total);
            b.store(results, Expr::from(number * QUAD) + Index::lane(QUAD), &Guard::ALWAYS, total);
        }
        let per_quad = QUAD / lanes;
        b.repeat((count / lanes).into(), |b, number| {
            let at = b.unflatten(number, &[self.sides[0].quads, QUAD, self.sides[1].quads, per_quad].map(Expr::from));
            let sums = b.load(results, number * lanes + Index::lane(lanes), &Guard::ALWAYS);
            let place = [self.quad(0, at[0]) * QUAD + at[1], self.quad(1, at[2]) * per_quad + at[3]];
            build(b, at[0] * QUAD + at[1], place, sums);
        });
    }
}
