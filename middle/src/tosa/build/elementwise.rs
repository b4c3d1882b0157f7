//! Elementwise operators, with NumPy's broadcasting.

use super::Builder;
use crate::tosa::{Binary, Op, Unary, Value};
use crate::{DType, Result, Scalar};

macro_rules! binary_shorthands {
    ($($name:ident => $op:ident),*) => {
        $(pub fn $name(&mut self, a: Value, b: Value) -> Result<Value> {
            self.binary(Binary::$op, a, b)
        })*
    };
}

impl Builder {
    binary_shorthands!(add => Add, sub => Sub, mul => Mul, minimum => Minimum, maximum => Maximum);
    binary_shorthands!(equal => Equal, greater => Greater, greater_equal => GreaterEqual);
    binary_shorthands!(and => LogicalAnd, or => LogicalOr);

    pub fn unary(&mut self, op: Unary, x: Value) -> Result<Value> {
        self.op(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        self.broadcasting(Op::Binary(op), &[a, b])
    }

    pub fn binary_scalar(&mut self, op: Binary, x: Value, scalar: f64) -> Result<Value> {
        let scalar = self.scalar_like(x, scalar);
        self.binary(op, x, scalar)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result<Value> {
        self.broadcasting(Op::Select, &[condition, if_true, if_false])
    }

    fn broadcasting(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let rank = operands.iter().map(|&operand| self.rank(operand)).max().unwrap_or(0);
        let operands = operands.iter().map(|&operand| self.with_rank(operand, rank)).collect::<Result<Vec<_>>>()?;
        if !self.interface.is_declared {
            return self.op(op, &operands);
        }
        let shape = operands.iter().try_fold(Vec::new(), |all, &own| self.broadcast_shapes(&all, &self.shape(own)))?;
        let operands = operands.iter().map(|&own| self.with_open_axes_of(own, &shape)).collect::<Result<Vec<_>>>()?;
        self.op(op, &operands)
    }

    /// Truncates on integers.
    pub fn div(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(if self.dtype(a).is_float() { Binary::Divide } else { Binary::IntDiv }, a, b)
    }

    pub fn less(&mut self, a: Value, b: Value) -> Result<Value> {
        self.greater(b, a)
    }

    pub fn not(&mut self, x: Value) -> Result<Value> {
        self.unary(Unary::LogicalNot, x)
    }

    pub fn is_nan(&mut self, x: Value) -> Result<Value> {
        let is_number = self.equal(x, x)?;
        self.not(is_number)
    }

    pub fn is_negative(&mut self, x: Value) -> Result<Value> {
        let zero = self.scalar_like(x, 0.0);
        self.less(x, zero)
    }

    pub fn clamp(&mut self, x: Value, min: f64, max: f64) -> Result<Value> {
        let [min, max] = [min, max].map(|bound| Scalar::from_f64(self.dtype(x), bound));
        self.op(Op::Clamp { min, max }, &[x])
    }

    /// As [`Op::Cast`], which rounds a float to the nearest integer.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.op(Op::Cast(dtype), &[x])
    }

    /// A cast to the [working type](DType::working).
    pub fn widen(&mut self, x: Value) -> Result<Value> {
        self.cast(x, self.dtype(x).working())
    }

    /// The same bits as another type of the same width. Floats of 16 bits are refused.
    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let from = self.dtype(x);
        let wraps = from.is_integer() && dtype.is_integer() && from.bits() == dtype.bits();
        self.op(if wraps || from == dtype { Op::Cast(dtype) } else { Op::Bitcast(dtype) }, &[x])
    }
}
