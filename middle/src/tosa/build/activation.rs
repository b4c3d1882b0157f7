//! Activation functions that are not composites.

use super::Builder;
use crate::Result;
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Unary, Value};

impl Builder {
    pub fn relu(&mut self, x: Value) -> Result<Value> {
        self.clamp(x, 0.0, f64::INFINITY)
    }

    pub fn leaky_relu(&mut self, x: Value, slope: f64) -> Result<Value> {
        let slope = self.scalar_like(x, slope);
        self.prelu(x, slope)
    }

    pub fn prelu(&mut self, x: Value, slope: Value) -> Result<Value> {
        let (is_negative, scaled) = (self.is_negative(x)?, self.mul(x, slope)?);
        self.select(is_negative, scaled, x)
    }

    pub fn elu(&mut self, x: Value, alpha: f64) -> Result<Value> {
        let (is_negative, curve) = (self.is_negative(x)?, self.unary(Unary::Expm1, x)?);
        let curve = self.binary_scalar(Binary::Mul, curve, alpha)?;
        self.select(is_negative, curve, x)
    }

    /// `alpha * x + beta`, clamped to between 0 and 1.
    pub fn hard_sigmoid(&mut self, x: Value, alpha: f64, beta: f64) -> Result<Value> {
        let scaled = self.binary_scalar(Binary::Mul, x, alpha)?;
        let shifted = self.binary_scalar(Binary::Add, scaled, beta)?;
        self.clamp(shifted, 0.0, 1.0)
    }

    pub fn hard_swish(&mut self, x: Value) -> Result<Value> {
        let gate = self.hard_sigmoid(x, 1.0 / 6.0, 0.5)?;
        self.mul(x, gate)
    }

    pub fn softplus(&mut self, x: Value) -> Result<Value> {
        self.unary(Unary::Softplus, x)
    }

    pub fn log_softmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        let (shifted, exp) = self.exp_below_maximum(x, axis)?;
        let sum = self.reduce(ReduceOp::Sum, exp, &[axis], true)?;
        let log = self.unary(Unary::Log, sum)?;
        self.sub(shifted, log)
    }

    /// `x - max(x)` along an axis, and its exponential.
    pub(super) fn exp_below_maximum(&mut self, x: Value, axis: usize) -> Result<(Value, Value)> {
        let maximum = self.reduce(ReduceOp::Max, x, &[axis], true)?;
        let shifted = self.sub(x, maximum)?;
        Ok((shifted, self.unary(Unary::Exp, shifted)?))
    }
}
