//! Bounds on integer values. They prove a table's index valid, and a conversion or a narrow product exact.

use crate::kernel::{Inst, Kernel, Stmt, Value};
use crate::linalg::{Body, Node, NodeId};
use crate::scalar::BinaryOp;
use crate::{DType, Scalar};

/// Both ends are included. Only an integer's range means anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub low: i128,
    pub high: i128,
}

impl Range {
    pub fn of(dtype: DType) -> Self {
        Self { low: Scalar::lowest(dtype).to_i128(), high: Scalar::highest(dtype).to_i128() }
    }

    fn only(value: Scalar) -> Self {
        if value.dtype().is_float() {
            return Self::of(value.dtype());
        }
        Self { low: value.to_i128(), high: value.to_i128() }
    }

    pub fn fits(self, dtype: DType) -> bool {
        let all = Self::of(dtype);
        all.low <= self.low && self.high <= all.high
    }

    /// After wrapping to a type.
    fn converted(self, dtype: DType) -> Self {
        if dtype.is_integer() && self.fits(dtype) { self } else { Self::of(dtype) }
    }

    fn either(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    fn binary(op: BinaryOp, a: Self, b: Self, dtype: DType) -> Self {
        let (low, high) = match op {
            _ if !dtype.is_integer() => return Self::of(dtype),
            BinaryOp::Add => (a.low + b.low, a.high + b.high),
            BinaryOp::Sub => (a.low - b.high, a.high - b.low),
            BinaryOp::Min => (a.low.min(b.low), a.high.min(b.high)),
            BinaryOp::Max => (a.low.max(b.low), a.high.max(b.high)),
            BinaryOp::And if b.low >= 0 => (0, b.high),
            BinaryOp::And if a.low >= 0 => (0, a.high),
            BinaryOp::ShiftRight if b.low == b.high && (0..dtype.bits().into()).contains(&b.low) => {
                (a.low >> b.low, a.high >> b.low)
            }
            _ => return Self::of(dtype),
        };
        Self { low, high }.converted(dtype)
    }
}

impl<S: Copy + Eq + std::hash::Hash> Body<S> {
    /// The range of each node.
    pub fn ranges(&self) -> Vec<Range> {
        let mut ranges: Vec<Range> = Vec::with_capacity(self.nodes().len());
        for (id, node) in self.nodes() {
            let (dtype, of) = (self.dtype(id), |operand: NodeId| ranges[operand.position()]);
            ranges.push(match *node {
                Node::Const(value) => Range::only(value),
                Node::Convert(a) => of(a).converted(dtype),
                Node::Binary(op, a, b) => Range::binary(op, of(a), of(b), dtype),
                Node::Select(_, a, b) => of(a).either(of(b)),
                _ => Range::of(dtype),
            });
        }
        ranges
    }
}

impl Kernel {
    /// The range of each value.
    pub fn ranges(&self) -> Vec<Range> {
        let mut ranges: Vec<Range> = self.values.iter().map(|ty| Range::of(ty.dtype)).collect();
        self.visit(&mut |stmt| {
            let Stmt::Let(value, inst) = stmt else { return };
            let (dtype, of) = (self.ty(*value).dtype, |operand: Value| ranges[operand.position()]);
            ranges[value.position()] = match *inst {
                Inst::Const(value) => Range::only(value),
                Inst::Convert(a) | Inst::Splat(a) => of(a).converted(dtype),
                Inst::Binary(op, a, b) => Range::binary(op, of(a), of(b), dtype),
                Inst::Select(_, a, b) => of(a).either(of(b)),
                _ => return,
            };
        });
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_result_on_bytes_lies_in_its_range() {
        type Compute = fn(i8, i8) -> i8;
        let operations: [(BinaryOp, Compute); 6] = [
            (BinaryOp::Add, i8::wrapping_add),
            (BinaryOp::Sub, i8::wrapping_sub),
            (BinaryOp::Min, i8::min),
            (BinaryOp::Max, i8::max),
            (BinaryOp::And, |a, b| a & b),
            (BinaryOp::ShiftRight, |a, b| a >> (b & 7)),
        ];
        let spans = [-128i8..=-120, -3..=4, 2..=2, 0..=7, 120..=127];
        let range =
            |span: &std::ops::RangeInclusive<i8>| Range { low: (*span.start()).into(), high: (*span.end()).into() };
        for (op, compute) in operations {
            for (left, right) in spans.iter().flat_map(|left| spans.iter().map(move |right| (left, right))) {
                let Range { low, high } = Range::binary(op, range(left), range(right), DType::I8);
                for (a, b) in left.clone().flat_map(|a| right.clone().map(move |b| (a, b))) {
                    assert!((low..=high).contains(&compute(a, b).into()), "{op} {a}, {b}");
                }
            }
        }
    }
}
