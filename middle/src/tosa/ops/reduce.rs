//! Means, and the positions of extremes.

use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Builder, Op, Unary, Value};
use crate::{DType, Result};

/// Integers are summed in a wider type, since their sum may overflow where their mean does not.
pub fn mean(b: &mut Builder, x: Value, axes: &[usize], keep: bool) -> Result<Value> {
    let wide = b.cast(x, for_sums(b.dtype(x)))?;
    let sum = b.reduce(ReduceOp::Sum, wide, axes, keep)?;
    let count = (0..b.rank(x)).filter(|axis| axes.contains(axis)).map(|axis| b.dim(x, axis)).product();
    let count = b.size(b.dtype(sum), count)?;
    let mean = b.div(sum, count)?;
    b.cast(mean, b.dtype(x))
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

/// The type in which elements are added up for their mean.
pub fn for_sums(dtype: DType) -> DType {
    if dtype.is_float() || dtype == DType::U64 { dtype } else { DType::I64 }
}

/// The axes stay, with extent 1.
pub fn mean_square(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = b.mul(x, x)?;
    mean(b, squares, axes, true)
}

/// `1 / sqrt(mean(x * x) + epsilon)`.
pub fn inverse_rms(b: &mut Builder, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
    let mean = mean_square(b, x, axes)?;
    let mean = b.binary_scalar(Binary::Add, mean, epsilon)?;
    b.unary(Unary::Rsqrt, mean)
}
