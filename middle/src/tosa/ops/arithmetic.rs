//! Elementwise arithmetic that takes several operators. Rounding, remainders and powers are those of C and Python.

use crate::tosa::{Binary, Builder, Unary, Value};
use crate::{DType, Result};

/// As a cast in C, which rounds a float towards zero.
pub fn cast_truncating(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    let whole = if b.dtype(x).is_float() && dtype.is_integer() { round_towards_zero(b, x)? } else { x };
    b.cast(whole, dtype)
}

pub fn round_towards_zero(b: &mut Builder, x: Value) -> Result<Value> {
    let down = b.unary(Unary::Floor, x)?;
    if b.is_nonnegative_ratio(x) {
        return Ok(down);
    }
    let (is_negative, up) = (b.is_negative(x)?, b.unary(Unary::Ceil, x)?);
    b.select(is_negative, up, down)
}

/// -1, 0 or 1. A NaN stays.
pub fn sign(b: &mut Builder, x: Value) -> Result<Value> {
    let (one, minus_one) = (b.scalar_like(x, 1.0), b.scalar_like(x, -1.0));
    let (is_positive, is_negative) = (b.binary_scalar(Binary::Greater, x, 0.0)?, b.is_negative(x)?);
    let rest = b.select(is_negative, minus_one, x)?;
    b.select(is_positive, one, rest)
}

/// The remainder with the sign of `left`, as C's `%` and `fmod`.
pub fn truncated_mod(b: &mut Builder, left: Value, right: Value) -> Result<Value> {
    if b.dtype(left).is_float() {
        return b.binary(Binary::Fmod, left, right);
    }
    let quotient = b.div(left, right)?;
    let multiple = b.mul(quotient, right)?;
    b.sub(left, multiple)
}

/// The truncated remainder, and whether it differs in sign from `right`.
fn remainder_and_mismatch(b: &mut Builder, left: Value, right: Value) -> Result<(Value, Value)> {
    let rest = truncated_mod(b, left, right)?;
    let (rest_below, rest_above) = (b.is_negative(rest)?, b.binary_scalar(Binary::Greater, rest, 0.0)?);
    let right_below = b.is_negative(right)?;
    Ok((rest, b.select(right_below, rest_above, rest_below)?))
}

/// The remainder with the sign of `right`, as Python's `%`.
pub fn floor_mod(b: &mut Builder, left: Value, right: Value) -> Result<Value> {
    let (rest, mismatch) = remainder_and_mismatch(b, left, right)?;
    let moved = b.add(rest, right)?;
    b.select(mismatch, moved, rest)
}

pub fn floor_div(b: &mut Builder, left: Value, right: Value) -> Result<Value> {
    let quotient = b.div(left, right)?;
    if b.dtype(left).is_float() {
        return b.unary(Unary::Floor, quotient);
    }
    let (_, mismatch) = remainder_and_mismatch(b, left, right)?;
    let correction = b.cast(mismatch, b.dtype(left))?;
    b.sub(quotient, correction)
}

/// The result has the type of `base`; the exponent may have any.
pub fn pow(b: &mut Builder, base: Value, exponent: Value) -> Result<Value> {
    let dtype = b.dtype(base);
    if dtype.is_integer() && b.dtype(exponent).is_integer() {
        return integer_pow(b, base, exponent);
    }
    let float = if dtype.is_float() { dtype } else { b.dtype(exponent) };
    let (wide, exponent) = (b.cast(base, float)?, b.cast(exponent, float)?);
    let power = b.binary(Binary::Pow, wide, exponent)?;
    if dtype.is_float() {
        return Ok(power);
    }
    // A float power may fall just short of a whole result.
    let whole = b.unary(Unary::Floor, exponent)?;
    let (is_whole, is_positive) = (b.equal(whole, exponent)?, b.binary_scalar(Binary::Greater, exponent, 0.0)?);
    let (is_exact, count) = (b.and(is_whole, is_positive)?, b.cast(whole, DType::I32)?);
    let (exact, truncated) = (integer_pow(b, base, count)?, cast_truncating(b, power, dtype)?);
    b.select(is_exact, exact, truncated)
}

/// By squaring. Past an exponent of 127 only the bases 0, 1 and -1 do not overflow.
fn integer_pow(b: &mut Builder, base: Value, exponent: Value) -> Result<Value> {
    let one = b.scalar_like(base, 1.0);
    let (parity, is_large) =
        (b.binary_scalar(Binary::BitwiseAnd, exponent, 1.0)?, b.binary_scalar(Binary::Greater, exponent, 127.0)?);
    let capped = b.binary_scalar(Binary::Add, parity, 126.0)?;
    let bits = b.select(is_large, capped, exponent)?;
    let (mut power, mut square) = (one, base);
    for bit in 0..7 {
        let set = b.binary_scalar(Binary::BitwiseAnd, bits, f64::from(1 << bit))?;
        let set = b.cast(set, DType::Bool)?;
        let factor = b.select(set, square, one)?;
        (power, square) = (b.mul(power, factor)?, b.mul(square, square)?);
    }
    let (is_negative, magnitude) = (b.is_negative(exponent)?, b.unary(Unary::Abs, base)?);
    let is_unit = b.equal(magnitude, one)?;
    let inverse = where_or(b, is_unit, power, 0.0)?;
    b.select(is_negative, inverse, power)
}

pub fn plus_optional(b: &mut Builder, x: Value, addend: Option<Value>) -> Result<Value> {
    addend.map_or(Ok(x), |addend| b.add(x, addend))
}

/// `x` where `condition` holds, and a constant elsewhere.
pub fn where_or(b: &mut Builder, condition: Value, x: Value, otherwise: f64) -> Result<Value> {
    let otherwise = b.scalar_like(x, otherwise);
    b.select(condition, x, otherwise)
}

/// The coefficients run from the highest power down.
pub fn polynomial(b: &mut Builder, x: Value, coefficients: &[f64]) -> Result<Value> {
    let highest = b.scalar_like(x, coefficients[0]);
    coefficients[1..].iter().try_fold(highest, |sum, &coefficient| {
        let product = b.mul(sum, x)?;
        b.binary_scalar(Binary::Add, product, coefficient)
    })
}
