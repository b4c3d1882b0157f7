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

    pub(super) fn is_negative(&mut self, x: Value) -> Result<Value> {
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

    /// As a cast in C, which rounds a float towards zero.
    pub fn cast_truncating(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let whole = if self.dtype(x).is_float() && dtype.is_integer() { self.round_towards_zero(x)? } else { x };
        self.cast(whole, dtype)
    }

    pub fn round_towards_zero(&mut self, x: Value) -> Result<Value> {
        let down = self.unary(Unary::Floor, x)?;
        if self.is_nonnegative_ratio(x) {
            return Ok(down);
        }
        let (is_negative, up) = (self.is_negative(x)?, self.unary(Unary::Ceil, x)?);
        self.select(is_negative, up, down)
    }

    /// -1, 0 or 1. A NaN stays.
    pub fn sign(&mut self, x: Value) -> Result<Value> {
        let (one, minus_one) = (self.scalar_like(x, 1.0), self.scalar_like(x, -1.0));
        let (is_positive, is_negative) = (self.binary_scalar(Binary::Greater, x, 0.0)?, self.is_negative(x)?);
        let rest = self.select(is_negative, minus_one, x)?;
        self.select(is_positive, one, rest)
    }

    /// The remainder with the sign of `a`, as C's `%` and `fmod`.
    pub fn truncated_mod(&mut self, a: Value, b: Value) -> Result<Value> {
        if self.dtype(a).is_float() {
            return self.binary(Binary::Fmod, a, b);
        }
        let quotient = self.div(a, b)?;
        let multiple = self.mul(quotient, b)?;
        self.sub(a, multiple)
    }

    /// The truncated remainder, and whether it differs in sign from `b`.
    fn remainder_and_mismatch(&mut self, a: Value, b: Value) -> Result<(Value, Value)> {
        let rest = self.truncated_mod(a, b)?;
        let (rest_below, rest_above) = (self.is_negative(rest)?, self.binary_scalar(Binary::Greater, rest, 0.0)?);
        let b_below = self.is_negative(b)?;
        Ok((rest, self.select(b_below, rest_above, rest_below)?))
    }

    /// The remainder with the sign of `b`, as Python's `%`.
    pub fn floor_mod(&mut self, a: Value, b: Value) -> Result<Value> {
        let (rest, mismatch) = self.remainder_and_mismatch(a, b)?;
        let moved = self.add(rest, b)?;
        self.select(mismatch, moved, rest)
    }

    pub fn floor_div(&mut self, a: Value, b: Value) -> Result<Value> {
        let quotient = self.div(a, b)?;
        if self.dtype(a).is_float() {
            return self.unary(Unary::Floor, quotient);
        }
        let (_, mismatch) = self.remainder_and_mismatch(a, b)?;
        let correction = self.cast(mismatch, self.dtype(a))?;
        self.sub(quotient, correction)
    }

    /// The result has the type of `base`; the exponent may have any.
    pub fn pow(&mut self, base: Value, exponent: Value) -> Result<Value> {
        let dtype = self.dtype(base);
        if dtype.is_integer() && self.dtype(exponent).is_integer() {
            return self.integer_pow(base, exponent);
        }
        let float = if dtype.is_float() { dtype } else { self.dtype(exponent) };
        let (wide, exponent) = (self.cast(base, float)?, self.cast(exponent, float)?);
        let power = self.binary(Binary::Pow, wide, exponent)?;
        if dtype.is_float() {
            return Ok(power);
        }
        // A float power may fall just short of a whole result.
        let whole = self.unary(Unary::Floor, exponent)?;
        let (is_whole, is_positive) =
            (self.equal(whole, exponent)?, self.binary_scalar(Binary::Greater, exponent, 0.0)?);
        let (is_exact, count) = (self.and(is_whole, is_positive)?, self.cast(whole, DType::I32)?);
        let (exact, truncated) = (self.integer_pow(base, count)?, self.cast_truncating(power, dtype)?);
        self.select(is_exact, exact, truncated)
    }

    /// By squaring. Past an exponent of 127 only the bases 0, 1 and -1 do not overflow.
    fn integer_pow(&mut self, base: Value, exponent: Value) -> Result<Value> {
        let one = self.scalar_like(base, 1.0);
        let (parity, is_large) = (
            self.binary_scalar(Binary::BitwiseAnd, exponent, 1.0)?,
            self.binary_scalar(Binary::Greater, exponent, 127.0)?,
        );
        let capped = self.binary_scalar(Binary::Add, parity, 126.0)?;
        let bits = self.select(is_large, capped, exponent)?;
        let (mut power, mut square) = (one, base);
        for bit in 0..7 {
            let set = self.binary_scalar(Binary::BitwiseAnd, bits, f64::from(1 << bit))?;
            let set = self.cast(set, DType::Bool)?;
            let factor = self.select(set, square, one)?;
            (power, square) = (self.mul(power, factor)?, self.mul(square, square)?);
        }
        let (is_negative, magnitude) = (self.is_negative(exponent)?, self.unary(Unary::Abs, base)?);
        let is_unit = self.equal(magnitude, one)?;
        let zero = self.scalar_like(base, 0.0);
        let inverse = self.select(is_unit, power, zero)?;
        self.select(is_negative, inverse, power)
    }
}
