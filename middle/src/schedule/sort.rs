//! Sorts in which every element finds its own place, so that each pass is parallel.

use super::{ProgramBuilder, Scan, Scheduler, Stage, View};
use crate::expr::Guard;
use crate::kernel::{Builder, Value};
use crate::linalg::{Body, identity_map};
use crate::scalar::{BinaryOp, CompareOp, ReduceOp};
use crate::{DType, Expr, Result, Tensor, TensorType};

/// Positions are `i32`, and a run's end must fit too.
const MOST_PASSES: u32 = 30;

/// As [`crate::tosa::Extension::ArgSort`].
pub struct Sort {
    pub keys: View,
    pub output: View,
    pub axis: usize,
    pub descending: bool,
}

struct Pass<'a> {
    sort: &'a Sort,
    /// The order so far; before the first pass, elements are in their own.
    from: Option<&'a View>,
    to: &'a View,
    /// Holds the pass's number, as data so that passes share a kernel.
    number: View,
}

impl Sort {
    /// Of each line.
    pub fn length(&self) -> Expr {
        self.keys.shape[self.axis]
    }

    /// How many positions of each line are wanted.
    pub fn count(&self) -> Expr {
        self.output.shape[self.axis]
    }

    fn numbers(&self, program: &mut ProgramBuilder) -> View {
        program.temporary(&TensorType { dtype: DType::I32, shape: self.keys.shape.clone() })
    }

    /// A merge sort, whose runs keep only as many elements as are wanted.
    pub fn by_merging(&self, program: &mut ProgramBuilder) {
        let longest = self.length().upper_bound().map_or(u64::MAX, |bound| bound.max(2) as u64);
        let passes = ((longest - 1).ilog2() + 1).min(MOST_PASSES);
        let even = if self.count() == self.length() { self.output.clone() } else { self.numbers(program) };
        let orders = [even, self.numbers(program)];
        for number in 0..passes {
            let [to, from] = [1, 0].map(|back| &orders[((passes - number - back) % 2) as usize]);
            let (from, to) = ((number > 0).then_some(from), if number + 1 == passes { &self.output } else { to });
            let pass = Pass { sort: self, from, to, number: program.constant(Tensor::scalar(number as i32)) };
            program.for_each(&self.keys.shape, |b, index| pass.place(b, &index));
        }
    }

    /// For booleans: an element's place follows from how many of those that go first come before it.
    pub fn by_counting(&self, scheduler: &dyn Scheduler, program: &mut ProgramBuilder) -> Result<()> {
        let (Self { keys, axis, .. }, ones, counts) = (self, self.numbers(program), self.numbers(program));
        let goes_first = Body::build(|body| {
            let key = body.read(keys.buffer, vec![keys.offset_of(&identity_map(&keys.shape))], DType::Bool);
            let [if_true, if_false] = [self.descending, !self.descending].map(|own| body.constant(i32::from(own)));
            body.select(key, if_true, if_false)
        });
        scheduler.generic(Stage::new(goes_first, &ones), program)?;
        let scan = Scan::new(ones, counts.clone(), ReduceOp::Sum, *axis);
        scan.schedule(scheduler, program)?;
        program.for_each(&keys.shape, |b, mut index| {
            let (key, so_far) = (keys.load(b, &index, &Guard::ALWAYS), counts.load(b, &index, &Guard::ALWAYS));
            let position = std::mem::replace(&mut index[*axis], self.length() - 1);
            let (position, total) = (b.index_value(position, DType::I32), counts.load(b, &index, &Guard::ALWAYS));
            let (one, others_before) = (b.constant(1), b.binary(BinaryOp::Sub, position, so_far));
            let (early, late) = (b.binary(BinaryOp::Sub, so_far, one), b.binary(BinaryOp::Add, total, others_before));
            let place = if self.descending { b.select(key, early, late) } else { b.select(key, late, early) };
            index[*axis] = b.read_index(place, self.length());
            self.output.store(b, &index, &Guard::below(index[*axis], self.count()), position);
        });
        Ok(())
    }
}

impl Pass<'_> {
    /// Merges runs of `1 << number` elements in pairs.
    fn place(&self, b: &mut Builder, index: &[Expr]) {
        let number = self.number.load(b, &[], &Guard::ALWAYS);
        let position = b.index_value(index[self.sort.axis], DType::I32);
        let run = b.binary(BinaryOp::ShiftRight, position, number);
        let own_start = b.binary(BinaryOp::ShiftLeft, run, number);
        let within = b.binary(BinaryOp::Sub, position, own_start);
        let wanted = b.index_value(self.sort.count(), DType::I32);
        let is_kept = b.compare(CompareOp::Less, within, wanted);
        b.if_else(is_kept, |b| self.merge(b, index, number, [own_start, within, wanted]), |_| {});
    }

    /// An element moves up by how many of the other run's come before it.
    fn merge(&self, b: &mut Builder, index: &[Expr], number: Value, [own_start, within, wanted]: [Value; 3]) {
        let (zero, one) = (b.constant(0), b.constant(1));
        let width = b.binary(BinaryOp::ShiftLeft, one, number);
        let other_start = b.binary(BinaryOp::Xor, own_start, width);
        let length = b.index_value(self.sort.length(), DType::I32);
        let (rest, kept) = (b.binary(BinaryOp::Sub, length, other_start), b.binary(BinaryOp::Min, width, wanted));
        let other_length = b.binary(BinaryOp::Min, rest, kept);
        let position = b.index_value(index[self.sort.axis], DType::I32);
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

        let (pair_start, count) = (b.binary(BinaryOp::Min, own_start, other_start), b.get(count));
        let place = b.binary(BinaryOp::Add, within, count);
        let is_kept = b.compare(CompareOp::Less, place, wanted);
        let keep = |b: &mut Builder| {
            let destination = b.binary(BinaryOp::Add, pair_start, place);
            let destination = self.along(b, index, destination);
            self.to.store(b, &destination, &Guard::ALWAYS, own.1);
        };
        b.if_else(is_kept, keep, |_| {});
    }

    /// `index`, moved to `position` along the sorted axis.
    fn along(&self, b: &mut Builder, index: &[Expr], position: Value) -> Vec<Expr> {
        let mut index = index.to_vec();
        index[self.sort.axis] = b.read_index(position, self.sort.length());
        index
    }

    /// The key and the first position of the element that is now at `position`.
    fn entry(&self, b: &mut Builder, index: &[Expr], mut position: Value) -> (Value, Value) {
        if let Some(from) = self.from {
            let at = self.along(b, index, position);
            position = from.load(b, &at, &Guard::ALWAYS);
        }
        let at = self.along(b, index, position);
        let key = self.sort.keys.load(b, &at, &Guard::ALWAYS);
        (if self.sort.keys.dtype == DType::Bool { b.convert(key, DType::I32) } else { key }, position)
    }

    fn comes_before(&self, b: &mut Builder, first: (Value, Value), second: (Value, Value)) -> Value {
        let (low, high) = if self.sort.descending { (second.0, first.0) } else { (first.0, second.0) };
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
