//! Activation functions that are not composites.

use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Builder, Unary, Value};
use crate::{DType, Result};

pub fn relu(b: &mut Builder, x: Value) -> Result<Value> {
    b.clamp(x, 0.0, f64::INFINITY)
}

pub fn leaky_relu(b: &mut Builder, x: Value, slope: f64) -> Result<Value> {
    let slope = b.scalar_like(x, slope);
    prelu(b, x, slope)
}

pub fn prelu(b: &mut Builder, x: Value, slope: Value) -> Result<Value> {
    let (is_negative, scaled) = (b.is_negative(x)?, b.mul(x, slope)?);
    b.select(is_negative, scaled, x)
}

pub fn elu(b: &mut Builder, x: Value, alpha: f64) -> Result<Value> {
    let (is_negative, curve) = (b.is_negative(x)?, b.unary(Unary::Expm1, x)?);
    let curve = b.binary_scalar(Binary::Mul, curve, alpha)?;
    b.select(is_negative, curve, x)
}

/// `alpha * x + beta`, clamped to between 0 and 1.
pub fn hard_sigmoid(b: &mut Builder, x: Value, alpha: f64, beta: f64) -> Result<Value> {
    let scaled = b.binary_scalar(Binary::Mul, x, alpha)?;
    let shifted = b.binary_scalar(Binary::Add, scaled, beta)?;
    b.clamp(shifted, 0.0, 1.0)
}

pub fn hard_swish(b: &mut Builder, x: Value) -> Result<Value> {
    let gate = hard_sigmoid(b, x, 1.0 / 6.0, 0.5)?;
    b.mul(x, gate)
}

pub fn log_softmax(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let maximum = b.reduce(ReduceOp::Max, x, &[axis], true)?;
    let shifted = b.sub(x, maximum)?;
    // The clamp changes nothing, but lets the exponential take fewer steps.
    let clamped = b.clamp(shifted, f64::NEG_INFINITY, 0.0)?;
    let exp = b.unary(Unary::Exp, clamped)?;
    // The maximum's own term, 1, stays out of the sum, where it would swallow small ones.
    let is_greatest = b.binary_scalar(Binary::Equal, shifted, 0.0)?;
    let zero = b.scalar_like(x, 0.0);
    let others = b.select(is_greatest, zero, exp)?;
    let others = b.reduce(ReduceOp::Sum, others, &[axis], true)?;
    // Integers are counted faster than floats, whose sums are corrected.
    let is_maximum = b.binary(Binary::Equal, x, maximum)?;
    let ones = b.cast(is_maximum, DType::I32)?;
    let greatest = b.reduce(ReduceOp::Sum, ones, &[axis], true)?;
    let greatest = b.cast(greatest, b.dtype(x))?;
    let ties = b.binary_scalar(Binary::Sub, greatest, 1.0)?;
    let sum = b.add(others, ties)?;
    let log = b.unary(Unary::Log1p, sum)?;
    b.sub(shifted, log)
}

/// The exponential of `x - max(x)` along an axis.
pub(super) fn exp_below_maximum(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let maximum = b.reduce(ReduceOp::Max, x, &[axis], true)?;
    let shifted = b.sub(x, maximum)?;
    b.unary(Unary::Exp, shifted)
}
