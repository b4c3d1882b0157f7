//! Functions that TOSA lacks, in forms that keep their accuracy near zero and far out.

use std::f64::consts::{FRAC_PI_2, LN_2};

use tosac_middle::tosa::{Binary, Builder, Unary, Value};
use tosac_middle::{DType, Result};

use super::Convert::One;
use super::Table;
use super::support::scaled;

pub const OPERATORS: Table = &[
    ("Acos", One(|b, n| acos(b, n.input(0)?))),
    ("Acosh", One(|b, n| acosh(b, n.input(0)?))),
    ("Asin", One(|b, n| asin(b, n.input(0)?))),
    ("Asinh", One(|b, n| asinh(b, n.input(0)?))),
    ("Atan", One(|b, n| atan(b, n.input(0)?))),
    ("Atanh", One(|b, n| atanh(b, n.input(0)?))),
    ("Cosh", One(|b, n| cosh(b, n.input(0)?))),
    ("Expm1", One(|b, n| expm1(b, n.input(0)?))),
    ("Log1p", One(|b, n| log1p(b, n.input(0)?))),
    ("Sinh", One(|b, n| sinh(b, n.input(0)?))),
    ("Tan", One(|b, n| tan(b, n.input(0)?))),
];

fn tan(b: &mut Builder, x: Value) -> Result<Value> {
    let (sin, cos) = (b.unary(Unary::Sin, x)?, b.unary(Unary::Cos, x)?);
    b.div(sin, cos)
}

/// `tanh(x / 2) * (exp(x) + 1)`, which has no cancellation.
pub fn expm1(b: &mut Builder, x: Value) -> Result<Value> {
    let (half, exp) = (scaled(b, x, 0.5)?, b.unary(Unary::Exp, x)?);
    let (tanh, sum) = (b.unary(Unary::Tanh, half)?, b.binary_scalar(Binary::Add, exp, 1.0)?);
    b.mul(tanh, sum)
}

fn log1p(b: &mut Builder, x: Value) -> Result<Value> {
    let (sum, magnitude) = (b.binary_scalar(Binary::Add, x, 1.0)?, b.unary(Unary::Abs, x)?);
    let (plain, precise) = (b.unary(Unary::Log, sum)?, b.log_one_plus(x)?);
    let is_far = b.binary_scalar(Binary::Greater, magnitude, 0.5)?;
    b.select(is_far, plain, precise)
}

/// `log(1 + excess)`, or `log(2 * x)` where `x` is so large that `excess` is `2 * x` or has overflowed.
fn log_of_excess(b: &mut Builder, x: Value, excess: Value) -> Result<Value> {
    let (near, log) = (log1p(b, excess)?, b.unary(Unary::Log, x)?);
    let (far, is_far) = (b.binary_scalar(Binary::Add, log, LN_2)?, b.binary_scalar(Binary::Greater, x, 1e9)?);
    b.select(is_far, far, near)
}

/// `x / (1 + sqrt(1 + x^2))`: from the tangent of an angle to that of its half.
fn half_tangent(b: &mut Builder, x: Value) -> Result<Value> {
    let square = b.mul(x, x)?;
    let secant_squared = b.binary_scalar(Binary::Add, square, 1.0)?;
    let secant = b.unary(Unary::Sqrt, secant_squared)?;
    let divisor = b.binary_scalar(Binary::Add, secant, 1.0)?;
    b.div(x, divisor)
}

fn asinh(b: &mut Builder, x: Value) -> Result<Value> {
    let magnitude = b.unary(Unary::Abs, x)?;
    let ratio = half_tangent(b, magnitude)?;
    let factor = b.binary_scalar(Binary::Add, ratio, 1.0)?;
    let excess = b.mul(magnitude, factor)?;
    let (y, sign) = (log_of_excess(b, magnitude, excess)?, b.sign(x)?);
    b.mul(y, sign)
}

fn acosh(b: &mut Builder, x: Value) -> Result<Value> {
    let (below, above) = (b.binary_scalar(Binary::Sub, x, 1.0)?, b.binary_scalar(Binary::Add, x, 1.0)?);
    let (lower, upper) = (b.unary(Unary::Sqrt, below)?, b.unary(Unary::Sqrt, above)?);
    let root = b.mul(lower, upper)?;
    let excess = b.add(below, root)?;
    log_of_excess(b, x, excess)
}

fn atanh(b: &mut Builder, x: Value) -> Result<Value> {
    let negated = b.unary(Unary::Negate, x)?;
    let (upper, lower) = (log1p(b, x)?, log1p(b, negated)?);
    let difference = b.sub(upper, lower)?;
    scaled(b, difference, 0.5)
}

fn cosh(b: &mut Builder, x: Value) -> Result<Value> {
    // Squaring the root of `exp(|x|)` after halving it reaches the greatest finite results.
    let magnitude = b.unary(Unary::Abs, x)?;
    let half = scaled(b, magnitude, 0.5)?;
    let root = b.unary(Unary::Exp, half)?;
    let half_root = scaled(b, root, 0.5)?;
    let rising = b.mul(half_root, root)?;
    let quarter = b.scalar_like(x, 0.25);
    let falling = b.div(quarter, rising)?;
    b.add(rising, falling)
}

fn sinh(b: &mut Builder, x: Value) -> Result<Value> {
    let (tanh, cosh) = (b.unary(Unary::Tanh, x)?, cosh(b, x)?);
    b.mul(tanh, cosh)
}

/// Inverts an argument beyond 1 and halves the angle, which leaves at most `tan(pi / 8)` for the Taylor series.
fn atan(b: &mut Builder, x: Value) -> Result<Value> {
    let magnitude = b.unary(Unary::Abs, x)?;
    let inverse = b.unary(Unary::Reciprocal, magnitude)?;
    let near = b.minimum(magnitude, inverse)?;
    let reduced = half_tangent(b, near)?;

    let terms = if b.dtype(x) == DType::F64 { 20 } else { 9 };
    let square = b.mul(reduced, reduced)?;
    let mut series = b.scalar_like(x, 0.0);
    for k in (0..terms).rev() {
        let (coefficient, higher) = (b.scalar_like(x, 2.0 / f64::from(2 * k + 1)), b.mul(series, square)?);
        series = b.sub(coefficient, higher)?;
    }
    let angle = b.mul(series, reduced)?;

    let (right_angle, is_far) = (b.scalar_like(x, FRAC_PI_2), b.binary_scalar(Binary::Greater, magnitude, 1.0)?);
    let complement = b.sub(right_angle, angle)?;
    let (angle, sign) = (b.select(is_far, complement, angle)?, b.sign(x)?);
    b.mul(angle, sign)
}

/// `sqrt(1 - x)` and `sqrt(1 + x)`.
fn roots(b: &mut Builder, x: Value) -> Result<(Value, Value)> {
    let one = b.scalar_like(x, 1.0);
    let (difference, sum) = (b.sub(one, x)?, b.add(one, x)?);
    Ok((b.unary(Unary::Sqrt, difference)?, b.unary(Unary::Sqrt, sum)?))
}

fn asin(b: &mut Builder, x: Value) -> Result<Value> {
    let (lower, upper) = roots(b, x)?;
    let cos = b.mul(lower, upper)?;
    let tan = b.div(x, cos)?;
    atan(b, tan)
}

fn acos(b: &mut Builder, x: Value) -> Result<Value> {
    let (lower, upper) = roots(b, x)?;
    let tan = b.div(lower, upper)?;
    let half = atan(b, tan)?;
    scaled(b, half, 2.0)
}
