//! Means, and the positions of extremes.

use crate::scalar::ReduceOp;
use crate::tosa::{Builder, Op, Unary, Value};
use crate::{DType, Result};

pub fn mean(b: &mut Builder, x: Value, axes: &[usize], keep: bool) -> Result<Value> {
    let sum = b.reduce(ReduceOp::Sum, x, axes, keep)?;
    let count = (0..b.rank(x)).filter(|axis| axes.contains(axis)).map(|axis| b.dim(x, axis)).product();
    let count = b.size(b.dtype(x), count)?;
    b.div(sum, count)
}

/// The `i32` position of the first greatest element, or of the `last`. The axis is removed.
pub fn arg_max(b: &mut Builder, x: Value, axis: usize, last: bool) -> Result<Value> {
    let x = if b.dtype(x) == DType::Bool { b.cast(x, DType::I32)? } else { x };
    if !last {
        return b.op(Op::ArgMax { axis }, &[x]);
    }
    let reversed = b.reverse(x, axis)?;
    let (from_end, end) = (arg_max(b, reversed, axis, false)?, b.size(DType::I32, b.dim(x, axis) - 1)?);
    b.sub(end, from_end)
}

pub fn arg_min(b: &mut Builder, x: Value, axis: usize, last: bool) -> Result<Value> {
    let flip = match b.dtype(x) {
        DType::Bool => Unary::LogicalNot,
        dtype if dtype.is_float() => Unary::Negate,
        _ => Unary::BitwiseNot,
    };
    let flipped = b.unary(flip, x)?;
    arg_max(b, flipped, axis, last)
}
