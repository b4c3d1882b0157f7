//! Tiles of an instruction that multiplies two rows by two columns, eight bytes deep.
//!
//! Zipping the halves of two rows' vectors gives two squares, and zipping those gives the rows again.

use tosac_middle::kernel::{Access, Builder, DotOp, Value};
use tosac_middle::{DType, Expr, Index};

use super::WordSums;
use crate::contraction::repeat_all;
use crate::microkernel::{Accumulators, Ahead, Place};

const HALF_BYTES: usize = 8;
const WORDS: usize = 4;

impl WordSums {
    /// The `sums` plus the products of all taps.
    pub(super) fn add_squares(
        &self,
        b: &mut Builder,
        sums: &Accumulators,
        place: &Place,
        ahead: Option<&Ahead>,
    ) -> Accumulators {
        let (rows, vectors) = (place.rows.len(), place.columns.steps);
        let squares = Accumulators::new(b, rows.div_ceil(2), 2 * vectors, |b, pair, square| {
            let [upper, lower] = rows_of(pair, rows).map(|row| sums.get(b, row, square / 2));
            b.zip(HALF_BYTES, upper, lower)[square % 2]
        });
        let words = self.depth.words_in_run();
        repeat_all(b, &self.depth.taps, &[], &mut |b, taps| {
            b.repeat(words / WORDS, |b, pass| {
                ahead.inspect(|ahead| ahead.fetch(b, self.position(place, taps, pass * WORDS)));
                self.square_pass(b, &squares, place, taps, pass * WORDS, &[0, 1]);
            });
            if words.exact_div(WORDS).is_none() {
                self.square_pass(b, &squares, place, taps, words - WORDS, &[1]);
            }
        });
        Accumulators::new(b, rows, vectors, |b, row, vector| {
            let [left, right] = [0, 1].map(|side| squares.get(b, row / 2, 2 * vector + side));
            b.zip(HALF_BYTES, left, right)[row % 2]
        })
    }

    /// Takes some halves of the four words from `first` on.
    fn square_pass(
        &self,
        b: &mut Builder,
        squares: &Accumulators,
        place: &Place,
        taps: &[Expr],
        first: Expr,
        halves: &[usize],
    ) {
        let (rows, lane) = (place.rows.len(), Index::lane(WORDS));
        let zipped = |pair: usize| {
            let [upper, lower] =
                rows_of(pair, rows).map(|row| self.left_word(b, &place.rows[row], taps, (first + lane) * 4));
            b.zip(HALF_BYTES, upper, lower)
        };
        let left: Vec<[Value; 2]> = (0..rows.div_ceil(2)).map(zipped).collect();
        let weights = b.parameter(self.right.buffer, DType::I8, Access::Read);
        for &half in halves {
            let line = self.panel(place) * self.stored_words() + self.position(place, taps, first + 2 * half);
            let load =
                |square: usize| b.load_word(weights, (line * self.right.columns.size() + square * WORDS + lane) * 4, 4);
            let right: Vec<Value> = (0..2 * place.columns.steps).map(load).collect();
            squares.add_by(b, &right, |_, pair| left[pair][half], |b, x, y, sum| b.dot(DotOp::I8Square, x, y, sum));
        }
    }
}

/// A last row that has no partner stands for both.
fn rows_of(pair: usize, rows: usize) -> [usize; 2] {
    [2 * pair, (2 * pair + 1).min(rows - 1)]
}
