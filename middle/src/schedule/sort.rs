//! A stable merge sort in which every element finds its own place, so that each pass is parallel.

use super::{ProgramBuilder, View};
use crate::expr::Guard;
use crate::kernel::{Builder, Value};
use crate::scalar::{BinaryOp, CompareOp};
use crate::{DType, Expr, Tensor, TensorType};

/// Positions are `i32`, and a run's end must fit too.
const MOST_PASSES: u32 = 30;

struct Pass<'a> {
    keys: &'a View,
    axis: usize,
    descending: bool,
    /// The order so far; before the first pass, elements are in their own.
    from: Option<&'a View>,
    to: &'a View,
    /// Holds the pass's number, as data so that passes share a kernel.
    number: View,
}

impl ProgramBuilder {
    pub(super) fn arg_sort(&mut self, keys: &View, output: &View, axis: usize, descending: bool) {
        let longest = keys.shape[axis].upper_bound().map_or(u64::MAX, |bound| bound.max(2) as u64);
        let passes = ((longest - 1).ilog2() + 1).min(MOST_PASSES);
        let orders = [output.clone(), self.temporary(&TensorType { dtype: DType::I32, shape: keys.shape.clone() })];
        for number in 0..passes {
            let [to, from] = [1, 0].map(|back| &orders[((passes - number - back) % 2) as usize]);
            let from = (number > 0).then_some(from);
            let pass = Pass { keys, axis, descending, from, to, number: self.constant(Tensor::scalar(number as i32)) };
            self.for_each(&keys.shape, |b, index| pass.place(b, &index));
        }
    }
}

impl Pass<'_> {
    /// Merges runs of `1 << number` elements in pairs. An element moves up by how many of the other run's
    /// come before it.
    fn place(&self, b: &mut Builder, index: &[Expr]) {
        let (zero, one) = (b.constant(0), b.constant(1));
        let number = self.number.load(b, &[], &Guard::ALWAYS);
        let width = b.binary(BinaryOp::ShiftLeft, one, number);
        let position = b.index_value(index[self.axis], DType::I32);
        let run = b.binary(BinaryOp::ShiftRight, position, number);
        let own_start = b.binary(BinaryOp::ShiftLeft, run, number);
        let other_start = b.binary(BinaryOp::Xor, own_start, width);
        let length = b.index_value(self.keys.shape[self.axis], DType::I32);
        let rest = b.binary(BinaryOp::Sub, length, other_start);
        let other_length = b.binary(BinaryOp::Min, rest, width);
        let own = self.entry(b, index, position);

        let count = b.variable(zero);
        let most = Expr::from(MOST_PASSES as usize);
        let steps = b.read_index(number, most) + 1;
        b.for_range(Expr::ZERO, steps, most, |b, step| {
            let halvings = b.index_value(step, DType::I32);
            let stride = b.binary(BinaryOp::ShiftRight, width, halvings);
            let so_far = b.get(count);
            let tried = b.binary(BinaryOp::Add, so_far, stride);
            let exists = b.compare(CompareOp::LessEqual, tried, other_length);
            let probe = |b: &mut Builder| {
                let end = b.binary(BinaryOp::Add, other_start, tried);
                let last = b.binary(BinaryOp::Sub, end, one);
                let other = self.entry(b, index, last);
                let before = self.comes_before(b, other, own);
                let next = b.select(before, tried, so_far);
                b.set(count, next);
            };
            b.if_else(exists, probe, |_| {});
        });

        let (pair_start, within) =
            (b.binary(BinaryOp::Min, own_start, other_start), b.binary(BinaryOp::Sub, position, own_start));
        let (unmoved, count) = (b.binary(BinaryOp::Add, pair_start, within), b.get(count));
        let destination = b.binary(BinaryOp::Add, unmoved, count);
        let destination = self.along(b, index, destination);
        self.to.store(b, &destination, &Guard::ALWAYS, own.1);
    }

    /// `index`, moved to `position` along the sorted axis.
    fn along(&self, b: &mut Builder, index: &[Expr], position: Value) -> Vec<Expr> {
        let mut index = index.to_vec();
        index[self.axis] = b.read_index(position, self.keys.shape[self.axis]);
        index
    }

    /// The key and the first position of the element that is now at `position`.
    fn entry(&self, b: &mut Builder, index: &[Expr], mut position: Value) -> (Value, Value) {
        if let Some(from) = self.from {
            let at = self.along(b, index, position);
            position = from.load(b, &at, &Guard::ALWAYS);
        }
        let at = self.along(b, index, position);
        let key = self.keys.load(b, &at, &Guard::ALWAYS);
        (if self.keys.dtype == DType::Bool { b.convert(key, DType::I32) } else { key }, position)
    }

    fn comes_before(&self, b: &mut Builder, first: (Value, Value), second: (Value, Value)) -> Value {
        let (low, high) = if self.descending { (second.0, first.0) } else { (first.0, second.0) };
        let (in_order, reversed) = (is_less(b, low, high), is_less(b, high, low));
        let was_first = b.compare(CompareOp::Less, first.1, second.1);
        let differ = b.binary(BinaryOp::Or, in_order, reversed);
        b.select(differ, in_order, was_first)
    }
}

/// Takes a NaN to be greater than any number.
fn is_less(b: &mut Builder, low: Value, high: Value) -> Value {
    let plain = b.compare(CompareOp::Less, low, high);
    if !b.ty(low).dtype.is_float() {
        return plain;
    }
    let (is_number, is_nan) = (b.compare(CompareOp::Equal, low, low), b.compare(CompareOp::NotEqual, high, high));
    b.select(is_nan, is_number, plain)
}
