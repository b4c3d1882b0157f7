//! Local rewrites that apply as each node is built: identities, and neighbours that merge.

use super::Builder;
use crate::tosa::{Binary, Extension, Op, Unary, Value};
use crate::{DType, Expr, Result, Scalar, TensorType};

impl Builder {
    pub(super) fn simplify(&mut self, op: &Op, operands: &[Value], result: &TensorType) -> Result<Option<Value>> {
        let Some(&x) = operands.first() else { return Ok(None) };
        if self.ty(x) == result && self.keeps_first_operand(op, operands) {
            return Ok(Some(x));
        }
        let inner = self.producer(x).filter(|node| node.inputs.len() == 1 && node.op.regions().is_empty());
        let simpler = match (op, inner.map(|node| (node.op.clone(), node.inputs[0]))) {
            (Op::Reshape { .. }, Some((Op::Reshape { .. }, source))) => self.op(op.clone(), &[source]),
            // Once an extent is known, the plain operators serve.
            (Op::Extension(Extension::Broadcast { shape }), _) if self.ty(x).static_shape().is_some() => {
                self.broadcast_to(x, shape)
            }
            (Op::Transpose { perms }, Some((Op::Transpose { perms: first }, source))) => {
                self.transpose(source, &perms.iter().map(|&axis| first[axis]).collect::<Vec<_>>())
            }
            (Op::Unary(Unary::LogicalNot), Some((Op::Unary(Unary::LogicalNot), source))) => Ok(source),
            (Op::Unary(Unary::Reciprocal), Some((Op::Unary(Unary::Sqrt), source))) => self.unary(Unary::Rsqrt, source),
            (Op::Cast(dtype), Some((Op::Cast(middle), source)))
                if !dtype.is_code() && holds_exactly(middle, self.dtype(source)) =>
            {
                self.cast(source, *dtype)
            }
            (Op::Concat { axis }, _) if operands.iter().any(|&part| self.dim(part, *axis) == Expr::ZERO) => {
                let parts = operands.iter().copied().filter(|&part| self.dim(part, *axis) != Expr::ZERO);
                self.concat(&parts.collect::<Vec<_>>(), *axis)
            }
            (Op::Select, _) => match self.as_scalar(x) {
                Some(condition) => {
                    self.broadcast_to(operands[if condition.bits() != 0 { 1 } else { 2 }], &result.shape)
                }
                None => return Ok(None),
            },
            (Op::Binary(op), _) => return self.simplify_binary(*op, x, operands[1], result),
            _ => return Ok(None),
        };
        simpler.map(Some)
    }

    /// Whether the operator does nothing, given that its result has the type of its first operand.
    fn keeps_first_operand(&self, op: &Op, operands: &[Value]) -> bool {
        let (dtype, shape) = (self.dtype(operands[0]), &self.ty(operands[0]).shape);
        match op {
            Op::Reshape { .. } | Op::Tile { .. } | Op::Pad { .. } | Op::Cast(_) | Op::Reduce { .. } => true,
            Op::Extension(Extension::Broadcast { .. }) => true,
            Op::Transpose { perms } => perms.is_sorted(),
            Op::Slice { step, .. } => step.iter().all(|&step| step == 1),
            Op::Reverse { axis } => shape[*axis] == Expr::ONE,
            Op::Concat { axis } => operands[1..].iter().all(|&part| self.dim(part, *axis) == Expr::ZERO),
            Op::Clamp { min, max } => (*min, *max) == (Scalar::lowest(dtype), Scalar::highest(dtype)),
            _ => false,
        }
    }

    fn simplify_binary(&mut self, op: Binary, a: Value, b: Value, result: &TensorType) -> Result<Option<Value>> {
        let (neutral, commutes) = match op {
            Binary::Mul | Binary::LogicalAnd => (1, true),
            Binary::Divide | Binary::IntDiv => (1, false),
            Binary::LogicalOr => (0, true),
            // Adding a float zero would change a negative zero.
            Binary::Add if result.dtype.is_integer() => (0, true),
            Binary::Sub => (0, false),
            Binary::Pow => return self.power_by_multiplying(a, b, result),
            _ => return Ok(None),
        };
        let is_neutral = |value: Value| self.as_scalar(value) == Some(Scalar::from_i64(result.dtype, neutral));
        let kept = if is_neutral(b) { Some(a) } else { (commutes && is_neutral(a)).then_some(b) };
        kept.map(|kept| self.broadcast_to(kept, &result.shape)).transpose()
    }

    fn power_by_multiplying(&mut self, base: Value, exponent: Value, result: &TensorType) -> Result<Option<Value>> {
        let power = match self.as_scalar(exponent).map(Scalar::to_f64) {
            Some(1.0) => base,
            Some(2.0) => self.mul(base, base)?,
            Some(exponent @ (3.0 | 4.0)) => {
                let square = self.mul(base, base)?;
                self.mul(square, if exponent == 3.0 { base } else { square })?
            }
            Some(-1.0) => self.unary(Unary::Reciprocal, base)?,
            Some(exponent @ (0.5 | -0.5)) => {
                // Unlike a root, the power takes a negative zero or infinity as positive.
                let (lowest, magnitude) = (self.scalar_like(base, f64::NEG_INFINITY), self.unary(Unary::Abs, base)?);
                let (zero, is_lowest) = (self.scalar_like(base, 0.0), self.equal(base, lowest)?);
                let is_zero = self.equal(base, zero)?;
                let is_special = self.or(is_lowest, is_zero)?;
                let base = self.select(is_special, magnitude, base)?;
                self.unary(if exponent > 0.0 { Unary::Sqrt } else { Unary::Rsqrt }, base)?
            }
            _ => return Ok(None),
        };
        self.broadcast_to(power, &result.shape).map(Some)
    }
}

/// Whether a cast from `narrow` to `wide` can be left out before any other cast.
fn holds_exactly(wide: DType, narrow: DType) -> bool {
    let same_kind = wide.is_float() == narrow.is_float() && (wide.is_signed() || !narrow.is_signed());
    narrow == DType::Bool || (same_kind && wide.bytes() > narrow.bytes())
}
