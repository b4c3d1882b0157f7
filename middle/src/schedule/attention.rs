//! Attention whose tensors have their places, and the arithmetic of its online softmax, which all schedules share.
//!
//! A schedule keeps each row's greatest score so far, and sums weights and weighted values relative to that. Nothing
//! here computes with an infinity that the model did not bring.

use std::ops::Range;

use super::{Emitter, Point, Stage, View};
use crate::expr::Guard;
use crate::kernel::{Builder, Math, Value};
use crate::linalg::{Mask, NodeId, iterators};
use crate::program::BufferId;
use crate::scalar::{BinaryOp, CompareOp};
use crate::tosa::NanRows;
use crate::{DType, Expr, Index, Scalar};

/// As [`crate::linalg::Attention`]. The mask's loads have offsets, as a [`Stage`]'s do.
#[derive(Clone, Debug)]
pub struct Attention {
    pub query: View,
    pub key: View,
    pub value: View,
    pub output: View,
    pub mask: Option<Mask<BufferId>>,
    pub(super) key_ranges: Option<View>,
    pub(super) scale: Scalar,
    pub(super) nan_rows: NanRows,
    pub(super) math: Math,
}

/// A masked score in which a flag stands for minus infinity.
#[derive(Clone, Copy)]
pub struct Score {
    /// At most [`Attention::NO_SCORE`] where it is hidden.
    pub value: Value,
    is_hidden: Option<Value>,
}

impl From<Value> for Score {
    fn from(value: Value) -> Self {
        Self { value, is_hidden: None }
    }
}

/// A key's weight, or the factor that rescales earlier ones.
#[derive(Clone, Copy)]
pub struct Weight {
    /// For the row's total, which so learns of a NaN.
    pub in_total: Value,
    /// For the values. It is 0 in place of a NaN that the model replaces.
    pub of_value: Value,
}

impl Attention {
    /// A row's greatest score before its first key. Scores of minus infinity then weigh 0 with no further care.
    pub const NO_SCORE: f32 = f32::MIN;

    pub fn keys(&self) -> Expr {
        self.key.shape[2]
    }

    /// The mask's: the batch, the head, the query and the key.
    pub fn iterators(&self) -> Vec<Index> {
        iterators(&[&self.query.shape[..3], &[self.keys()]].concat())
    }

    pub fn scaled_query(&self, b: &mut Builder, index: &[Expr], guard: &Guard) -> Value {
        let (element, scale) = (self.query.load(b, index, guard), b.constant(self.scale));
        let element = b.convert(element, DType::F32);
        b.binary(BinaryOp::Mul, element, scale)
    }

    /// The keys that may count for any of some rows. `locate` gives a row's batch, head and query.
    pub fn keys_of(
        &self,
        b: &mut Builder,
        rows: Expr,
        locate: impl FnOnce(&mut Builder, Expr) -> [Expr; 3],
    ) -> Range<Expr> {
        let (Some(ranges), keys) = (&self.key_ranges, self.keys()) else { return Expr::ZERO..self.keys() };
        let is_known = Guard::below(Expr::ZERO, ranges.shape[2]);
        let (known, none, all) = (b.test(&is_known), b.constant(0), b.index_value(keys, DType::I32));
        let start = b.select(known, none, all);
        let counts = [b.variable(start), b.variable(start)];
        b.when(&is_known, |b| {
            b.repeat(rows, |b, row| {
                let [batch, head, query] = locate(b, row);
                for (side, &count) in counts.iter().enumerate() {
                    let own = ranges.load(b, &[batch, head, query, side.into()], &Guard::ALWAYS);
                    b.update(count, BinaryOp::Max, own);
                }
            })
        });
        let [from_end, end] = counts.map(|count| b.get(count));
        let first = b.binary(BinaryOp::Sub, all, from_end);
        let first = b.binary(BinaryOp::Min, first, end);
        b.read_index(first, keys + 1)..b.read_index(end, keys + 1)
    }

    /// Takes a product through the mask, at an index of the scores that is real where `exists` holds.
    pub fn masked(&self, b: &mut Builder, product: Value, index: [Expr; 4], exists: &Guard) -> Value {
        let Some(mask) = &self.mask else { return product };
        self.evaluate(b, mask, product, index, exists, [mask.body.root()])[0]
    }

    /// As [`Self::masked`], with flags. A score that does not exist is hidden.
    pub fn flagged(&self, b: &mut Builder, product: Value, index: [Expr; 4], exists: &Guard) -> Score {
        let (mut value, mut is_hidden) = match self.mask.as_ref().and_then(|mask| Some((mask, mask.hiding()?))) {
            Some((mask, nodes)) => {
                let [is_hidden, value] = self.evaluate(b, mask, product, index, exists, nodes);
                (value, Some(is_hidden))
            }
            None => (self.masked(b, product, index, exists), None),
        };
        for &condition in exists.conditions() {
            let is_outside = b.test(&Guard::below(condition, Expr::ZERO));
            is_hidden = Some(is_hidden.map_or(is_outside, |earlier| b.binary(BinaryOp::Or, earlier, is_outside)));
        }
        if let Some(is_hidden) = is_hidden {
            let no_score = b.constant(Self::NO_SCORE);
            value = b.select(is_hidden, no_score, value);
        }
        Score { value, is_hidden }
    }

    fn evaluate<const N: usize>(
        &self,
        b: &mut Builder,
        mask: &Mask<BufferId>,
        product: Value,
        index: [Expr; 4],
        exists: &Guard,
        nodes: [NodeId; N],
    ) -> [Value; N] {
        let (iterators, body) = (self.iterators(), mask.body.clone());
        let mut point = Point::default().with_all(&iterators, &index).guarded(exists);
        body.loads().filter(|(_, load)| load.source == mask.score).for_each(|(id, _)| point.set(id, product));
        let stage = Stage { iterators, body, output: mask.score, output_offset: Expr::ZERO };
        let emitter = Emitter::without_lookups(&stage);
        nodes.map(|node| {
            let value = emitter.value(b, node, &mut point);
            b.widen(value, b.ty(product).lanes)
        })
    }

    /// What rescales sums that are relative to the `earlier` greatest score.
    pub fn factor(&self, b: &mut Builder, earlier: Value, greatest: Value) -> Weight {
        let factor = self.exponential(b, earlier, greatest);
        self.as_weight(b, factor)
    }

    /// The greatest weight: one over a power of two above the number of keys, so no sum outgrows the largest value.
    pub fn greatest_weight(&self, b: &mut Builder) -> Value {
        const EXPONENT: i32 = 0xff << 23;
        const HALF_OF_INVERSE: i32 = 253 << 23;
        let keys = b.index_value(self.keys(), DType::I32);
        let keys = b.convert(keys, DType::F32);
        let (bits, exponent, inverse) =
            (b.bitcast(keys, DType::I32), b.constant(EXPONENT), b.constant(HALF_OF_INVERSE));
        let exponent = b.binary(BinaryOp::And, bits, exponent);
        let share = b.binary(BinaryOp::Sub, inverse, exponent);
        b.bitcast(share, DType::F32)
    }

    pub fn weight(&self, b: &mut Builder, score: Score, greatest: Value) -> Weight {
        let (share, whole) = (self.greatest_weight(b), self.exponential(b, score.value, greatest));
        let (weight, zero) = (b.binary(BinaryOp::Mul, whole, share), b.constant(0f32));
        let weight = score.is_hidden.map_or(weight, |is_hidden| b.select(is_hidden, zero, weight));
        self.as_weight(b, weight)
    }

    fn exponential(&self, b: &mut Builder, score: Value, greatest: Value) -> Value {
        let distance = b.binary(BinaryOp::Sub, score, greatest);
        b.exp_of_nonpositive(distance, self.math)
    }

    fn as_weight(&self, b: &mut Builder, weight: Value) -> Weight {
        let zero = b.constant(0f32);
        let of_value = if self.nan_rows == NanRows::Zero { b.binary(BinaryOp::Max, weight, zero) } else { weight };
        Weight { in_total: weight, of_value }
    }

    /// What turns a row's sums into its results. The total is 0 if no key counted, and NaN if a score was.
    pub fn normaliser(&self, b: &mut Builder, total: Value) -> Value {
        let (zero, one) = (b.constant(0f32), b.constant(1f32));
        let without_weights = match self.nan_rows {
            NanRows::Zero => zero,
            NanRows::ZeroIfMasked => total,
            NanRows::Keep => {
                let (has_keys, nan) = (b.test(&Guard::below(Expr::ZERO, self.keys())), b.constant(f32::NAN));
                b.select(has_keys, nan, zero)
            }
        };
        let (has_weights, inverse) = (b.compare(CompareOp::Less, zero, total), b.binary(BinaryOp::Div, one, total));
        b.select(has_weights, inverse, without_weights)
    }
}
