//! Drops most entries that cannot be among the `k` least, in two passes whose time hardly depends on the data.
//!
//! The entries are seen as rows of about `2 * k` columns. The `k`-th least of the columns' minima is a bound that at
//! least `k` entries meet, and usually no more than `1.4 * k`.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Value, Variable};
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp};
use tosac_middle::schedule::Tiling;
use tosac_middle::{DType, Expr, Scalar};

use super::list::{Entries, List, tally};

/// Up to this many minima are each compared with all others. The bound among more is found bit by bit.
const MOST_COMPARED: usize = 48;
const ROWS_AT_ONCE: usize = 4;

impl List {
    /// Becomes some of the first `length` entries, among which are the `k` least. They may be its own, and `k` is not 0.
    pub fn take_least(&self, b: &mut Builder, k: Expr, length: Expr, entries: Entries) {
        if self.longest.is_at_most(k) {
            return self.take_all(b, length, entries);
        }
        let vectors = b.let_index((k * 2).ceil_div(self.lanes), self.longest * 2 + 1);
        // Rows are an odd distance apart, so that a period of the data is unlikely to put its best in few columns.
        let pitch = vectors * self.lanes + 1;
        b.either(&Guard::new([length - pitch * 2, length - 2 * self.lanes - 1]), |b, pays| {
            if !pays {
                return self.take_all(b, length, entries);
            }
            self.find_minima(b, length / pitch, pitch, vectors, entries);
            let wanted = b.index_value(k, DType::I32);
            let bound = b.splat_variable(Scalar::lowest(self.dtype), 1);
            b.either(&Guard::new([Expr::from(MOST_COMPARED) - vectors * self.lanes]), |b, are_few| match are_few {
                true => self.compare_minima(b, vectors, wanted, bound),
                false => self.bisect_minima(b, vectors, wanted, bound),
            });

            // Once there are enough, an entry that only equals the bound comes too late.
            let (met, one) = (b.get(bound), b.constant(Scalar::from_i64(self.dtype, 1)));
            let beaten = b.binary(BinaryOp::Sub, met, one);
            // Unless that wrapped.
            let beaten = b.binary(BinaryOp::Min, beaten, met);
            let passes = |b: &mut Builder, at: Expr, exists: &Guard| {
                let (key, bound) = (entries(b, at, exists).key, b.get(bound));
                b.compare(CompareOp::LessEqual, key, bound)
            };
            self.take_passing(b, length, entries, &passes, &|b| {
                let found = b.get(self.length);
                let are_enough = b.compare(CompareOp::LessEqual, wanted, found);
                b.if_else(are_enough, |b| b.set(bound, beaten), |_| {});
            });
        });
    }

    /// Into the second half of the keys.
    fn find_minima(&self, b: &mut Builder, rows: Expr, pitch: Expr, vectors: Expr, entries: Entries) {
        let (rows, highest) = (b.let_index(rows, self.longest + 1), b.constant(Scalar::highest(self.dtype)));
        b.repeat(vectors, |b, step| self.set_key(b, self.room + self.vector(step), highest));
        Tiling::new(rows, ROWS_AT_ONCE, 1).each(b, &mut |b, tile| {
            b.repeat(vectors, |b, step| {
                let column = self.vector(step);
                let keys =
                    tile.positions().into_iter().map(|(row, _)| entries(b, row * pitch + column, &Guard::ALWAYS).key);
                let mut keys: Vec<Value> = keys.collect();
                keys.push(self.key(b, self.room + column));
                let least = keys[1..].iter().fold(keys[0], |least, &key| b.binary(BinaryOp::Min, least, key));
                self.set_key(b, self.room + column, least);
            });
        });
    }

    /// The bound is the greatest minimum that fewer than `wanted` are less than.
    fn compare_minima(&self, b: &mut Builder, vectors: Expr, wanted: Value, bound: Variable) {
        let lowest = b.constant(Scalar::lowest(self.dtype));
        b.repeat(vectors, |b, step| {
            let (own, lesser) = (self.key(b, self.room + self.vector(step)), b.splat_variable(0, self.lanes));
            b.repeat(vectors * self.lanes, |b, other| {
                let other = self.key(b, self.room + other);
                let is_less = b.compare(CompareOp::Less, other, own);
                let is_less = b.convert(is_less, DType::I32);
                b.update(lesser, BinaryOp::Add, is_less);
            });
            let lesser = b.get(lesser);
            let qualifies = b.compare(CompareOp::Less, lesser, wanted);
            let qualified = b.select(qualifies, own, lowest);
            let greatest = b.horizontal(ReduceOp::Max, qualified);
            b.update(bound, BinaryOp::Max, greatest);
        });
    }

    fn bisect_minima(&self, b: &mut Builder, vectors: Expr, wanted: Value, bound: Variable) {
        let (bits, one) = (self.dtype.bits() as usize, b.constant(Scalar::from_i64(self.dtype, 1)));
        b.repeat(bits.into(), |b, done| {
            let (shift, so_far) = (b.index_value(Expr::from(bits - 1) - done, self.dtype), b.get(bound));
            let bit = b.binary(BinaryOp::ShiftLeft, one, shift);
            let (tried, lesser) = (b.binary(BinaryOp::Add, so_far, bit), b.splat_variable(0, 1));
            b.repeat(vectors, |b, step| {
                let minima = self.key(b, self.room + self.vector(step));
                let is_less = b.compare(CompareOp::Less, minima, tried);
                tally(b, lesser, is_less);
            });
            let lesser = b.get(lesser);
            let qualifies = b.compare(CompareOp::Less, lesser, wanted);
            let next = b.select(qualifies, tried, so_far);
            b.set(bound, next);
        });
    }
}
