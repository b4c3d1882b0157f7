//! Attention's two products in 16-bit integers. Each query, key and value has a scale, as have a query's weights in
//! each block of keys. So no result depends on a key that is hidden from it.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, ArrayId, Builder, Stmt, Value, Variable};
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::{Attention, ProgramBuilder, Tile, View};
use tosac_middle::tosa::ops::GREATEST_NORM;
use tosac_middle::{DType, Expr, Index, TensorType};

use super::ALWAYS;
use crate::{Cpu, grid};

/// With fewer queries and keys, rounding costs more than it saves.
const FEWEST_ROWS: usize = 24;
/// The features of a wider head would keep too few digits.
const WIDEST: usize = 256;
/// A block's weights sum to twice this at most, so their products with any values fit 32 bits.
const GREATEST_WEIGHT: f32 = 32_700.0;
/// It has a reciprocal.
const LEAST_SCALE: f32 = 1e-37;

/// By batch, head and key. There is a whole number of pairs of keys.
pub struct Shorts {
    keys: View,
    /// A word has one feature of two keys.
    values: View,
    /// Of the key and of the value.
    scales: View,
}

impl Shorts {
    pub fn are_faster(attention: &Attention, key_width: usize, cpu: &Cpu) -> bool {
        let (rates, rows) = (cpu.rates(), [attention.query.shape[2], attention.keys()]);
        cpu.may_round
            && (rates.short == DType::I16 && rates.shorts > rates.floats)
            && (key_width.is_multiple_of(2) && (cpu.lanes()..=WIDEST).contains(&key_width))
            && attention.key.shape[..2] == attention.value.shape[..2]
            && (attention.key.dtype == DType::F16 || rows.iter().all(|own| own.typical_count() >= FEWEST_ROWS))
    }

    /// Rounds the keys and the values, unless `is_needed` is 0 as the model runs.
    pub fn of(
        attention: &Attention,
        widths: [usize; 2],
        is_needed: Expr,
        cpu: &Cpu,
        program: &mut ProgramBuilder,
    ) -> Self {
        let (batch, heads, pairs) = (attention.key.shape[0], attention.key.shape[1], attention.keys().ceil_div(2));
        let mut temporary = |dtype, rows: Expr, width: usize| {
            program.temporary(&TensorType::new(dtype, [batch, heads, rows * is_needed, width.into()]))
        };
        let (keys, values) = (temporary(DType::I16, pairs * 2, widths[0]), temporary(DType::I32, pairs, widths[1]));
        let shorts = Self { keys, values, scales: temporary(DType::F32, pairs * 2, 2) };
        let extents = [batch, heads, pairs * is_needed];
        let parts = grid::parts(batch * heads * pairs * is_needed, batch * heads * pairs * widths[0], cpu);
        grid::dispatch_shares(program, &extents, parts, |b, index| {
            shorts.round_pair(b, attention, widths, &index, cpu.lanes())
        });
        shorts
    }

    fn round_pair(&self, b: &mut Builder, attention: &Attention, widths: [usize; 2], index: &[Expr], lanes: usize) {
        let at = |row: Expr, last: Expr| [index[0], index[1], row, last];
        let positions = widths.map(|width| Tile::covering(width, lanes).positions());
        let round_row = |b: &mut Builder, key: Expr, side: usize| -> Vec<Value> {
            let (view, limit) = [(&attention.key, limit_for(widths[0])), (&attention.value, i16::MAX.into())][side];
            let exists = Guard::below(key, attention.keys());
            let load = |(feature, is_inside): &(Expr, Guard)| {
                let element = view.load(b, &at(key, *feature), &exists.and(is_inside));
                b.convert(element, DType::F32)
            };
            let row: Vec<Value> = positions[side].iter().map(load).collect();
            let greatest = Magnitude::new(b, lanes);
            row.iter().for_each(|&own| greatest.add(b, own));
            let bits = b.get(greatest.0);
            let bits = b.horizontal(ReduceOp::Max, bits);
            let scale = Scale::for_bits(b, bits, limit);
            self.scales.store(b, &at(key, side.into()), ALWAYS, scale.step);
            row.into_iter().map(|own| scale.code(b, own)).collect()
        };
        let [first, second] = [0usize, 1].map(|half| {
            let key = index[2] * 2 + half;
            for ((feature, is_inside), code) in positions[0].iter().zip(round_row(b, key, 0)) {
                let code = b.convert(code, DType::I16);
                self.keys.store(b, &at(key, *feature), is_inside, code);
            }
            round_row(b, key, 1)
        });
        for ((feature, is_inside), codes) in positions[1].iter().zip(first.into_iter().zip(second)) {
            let word = word_of(b, codes.into());
            self.values.store(b, &at(index[2], *feature), is_inside, word);
        }
    }

    pub fn two_features(&self, b: &mut Builder, [batch, head, key, pair]: [Expr; 4]) -> Value {
        let array = b.parameter(self.keys.buffer, DType::I16, Access::Read);
        b.load_word(array, self.keys.offset_of(&[batch, head, key, pair * 2]), 2)
    }

    pub fn of_two_keys(&self, b: &mut Builder, index: [Expr; 4]) -> Value {
        self.values.load(b, &index, ALWAYS)
    }

    /// The index's last part is 0 for a key's, and 1 for a value's.
    pub fn scale(&self, b: &mut Builder, index: [Expr; 4]) -> Value {
        self.scales.load(b, &index, ALWAYS)
    }

    /// A key's share of the words of the values.
    pub fn prefetch_values(&self, b: &mut Builder, [batch, head, key, _]: [Expr; 4]) {
        const CACHE_LINE: usize = 16;
        let (array, half) = (b.parameter(self.values.buffer, DType::I32, Access::Read), self.values.shape[3] / 2);
        for line in (0..half.typical_count()).step_by(CACHE_LINE) {
            b.push(Stmt::Prefetch(array, self.values.offset_of(&[batch, head, Expr::ZERO, key * half + line])));
        }
    }
}

/// No vector of this many such elements has too great a norm.
fn limit_for(width: usize) -> f32 {
    ((GREATEST_NORM / (width as f64).sqrt()) as f32).min(i16::MAX.into())
}

/// The bits of the greatest magnitude. As integers, those of NaN are greater than any.
struct Magnitude(Variable);

impl Magnitude {
    fn new(b: &mut Builder, lanes: usize) -> Self {
        Self(b.splat_variable(0, lanes))
    }

    fn add(&self, b: &mut Builder, element: Value) {
        let (bits, without_sign) = (b.bitcast(element, DType::I32), b.constant(i32::MAX));
        let bits = b.binary(BinaryOp::And, bits, without_sign);
        b.update(self.0, BinaryOp::Max, bits);
    }
}

#[derive(Clone, Copy)]
pub struct Scale {
    /// It is not finite if an element was not.
    pub step: Value,
    inverse: Value,
}

impl Scale {
    fn new(b: &mut Builder, greatest: Value, limit: f32) -> Self {
        let [share, least, one] = [limit.recip(), LEAST_SCALE, 1.0].map(|own| b.constant(own));
        let step = b.binary(BinaryOp::Mul, greatest, share);
        let divisor = b.binary(BinaryOp::Max, step, least);
        Self { step, inverse: b.binary(BinaryOp::Div, one, divisor) }
    }

    fn for_bits(b: &mut Builder, bits: Value, limit: f32) -> Self {
        let greatest = b.bitcast(bits, DType::F32);
        Self::new(b, greatest, limit)
    }

    /// For weights with this `greatest` and this `sum`.
    pub fn for_weights(b: &mut Builder, greatest: Value, sum: Value) -> Self {
        let half = b.constant(0.5f32);
        let bound = b.fma(sum, half, greatest);
        Self::new(b, bound, GREATEST_WEIGHT)
    }

    /// A word whose low half has the nearest integer: the sum's last digit is worth 1.
    fn code(self, b: &mut Builder, element: Value) -> Value {
        let whole = b.constant(1.5 * (1 << 23) as f32);
        let sum = b.fma(element, self.inverse, whole);
        b.bitcast(sum, DType::I32)
    }
}

fn word_of(b: &mut Builder, [first, second]: [Value; 2]) -> Value {
    let (low_half, bits) = (b.constant(0xffff), b.constant(16));
    let (low, high) = (b.binary(BinaryOp::And, first, low_half), b.binary(BinaryOp::ShiftLeft, second, bits));
    b.binary(BinaryOp::Or, low, high)
}

/// Scratch with rows of floats, whose lanes are queries.
#[derive(Clone, Copy)]
pub struct Rows {
    pub array: ArrayId,
    pub vectors: usize,
    pub lanes: usize,
}

impl Rows {
    pub fn slot(self, row: Expr, vector: usize) -> Expr {
        row * (self.vectors * self.lanes) + vector * self.lanes + Index::lane(self.lanes)
    }

    pub fn row(self, b: &mut Builder, row: Expr) -> Vec<Value> {
        (0..self.vectors).map(|vector| b.load(self.array, self.slot(row, vector), ALWAYS)).collect()
    }

    /// A row that [`Self::round`] has filled.
    pub fn words(self, b: &mut Builder, row: Expr) -> Vec<Value> {
        self.row(b, row).into_iter().map(|own| b.bitcast(own, DType::I32)).collect()
    }

    /// Rounds the rows in pairs, each of which becomes a row of words. In place, they stay in the first cache.
    pub fn round(self, b: &mut Builder, pairs: Expr, scales: &[Scale]) {
        b.repeat(pairs, |b, pair| {
            let rows = [0usize, 1].map(|half| self.row(b, pair * 2 + half));
            for (vector, scale) in scales.iter().enumerate() {
                let codes = rows.each_ref().map(|row| scale.code(b, row[vector]));
                let word = word_of(b, codes);
                let word = b.bitcast(word, DType::F32);
                b.store(self.array, self.slot(pair, vector), ALWAYS, word);
            }
        });
    }

    /// Rounds queries of this many features, and gives their scales.
    pub fn round_queries(self, b: &mut Builder, width: usize) -> Vec<Scale> {
        let greatest: Vec<_> = (0..self.vectors).map(|_| Magnitude::new(b, self.lanes)).collect();
        b.repeat(width.into(), |b, feature| {
            self.row(b, feature).into_iter().zip(&greatest).for_each(|(element, own)| own.add(b, element))
        });
        let scale = |own: &Magnitude| {
            let bits = b.get(own.0);
            Scale::for_bits(b, bits, limit_for(width))
        };
        let scales: Vec<Scale> = greatest.iter().map(scale).collect();
        self.round(b, (width / 2).into(), &scales);
        scales
    }
}
