//! Zero points, rescaling and tables.

use crate::tosa::{Binary, Builder, Op, Rescale, RescaleRounding, Value};
use crate::{DType, Result, Scalar, Tensor, ensure};

/// Integers that stand for their distance from a zero point.
#[derive(Clone, Copy, Debug)]
pub struct Quantized {
    pub value: Value,
    pub zero_point: i32,
}

/// `i32` or `i64` elements, none of which is further from zero than `magnitude`.
#[derive(Clone, Copy, Debug)]
pub struct Bounded {
    pub value: Value,
    pub magnitude: i64,
}

impl From<Value> for Bounded {
    fn from(value: Value) -> Self {
        Self { value, magnitude: i64::MAX }
    }
}

/// The number `fraction / 2^31 * 2^exponent`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Multiplier {
    pub fraction: i32,
    pub exponent: i32,
}

impl Multiplier {
    /// The nearest one whose fraction is at least a half. Anything under 2^-32 becomes 0.
    pub fn of(real: f64) -> Self {
        let (fraction, exponent) = libm::frexp(real);
        let fraction = (fraction * 2f64.powi(31)).round() as i64;
        let (fraction, exponent) = if fraction == 1 << 31 { (1 << 30, exponent + 1) } else { (fraction, exponent) };
        if exponent < -31 { Self { fraction: 0, exponent: 0 } } else { Self { fraction: fraction as i32, exponent } }
    }
}

/// Where rescaled values go. The bounds have the result's type.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    pub zero_point: i32,
    pub min: Scalar,
    pub max: Scalar,
}

impl Destination {
    /// The whole range of a type.
    pub fn of(dtype: DType, zero_point: i32) -> Self {
        Self { zero_point, min: Scalar::lowest(dtype), max: Scalar::highest(dtype) }
    }
}

/// Takes one multiplier, or one for each position of the last axis.
pub fn rescale(
    b: &mut Builder,
    x: Bounded,
    multipliers: &[Multiplier],
    rounding: RescaleRounding,
    to: Destination,
) -> Result<Value> {
    // Many nodes may share one list in a file, and each keeps its own copies.
    b.budget.spend_on(&[4, multipliers.len()])?;
    let rescale = Rescale {
        multiplier: multipliers.iter().map(|multiplier| multiplier.fraction.into()).collect(),
        shift: multipliers.iter().map(|multiplier| 31 - i64::from(multiplier.exponent)).collect(),
        rounding,
        output_zp: to.zero_point.into(),
        min: to.min,
        max: to.max,
        magnitude: x.magnitude,
    };
    b.op(Op::Rescale(rescale), &[x.value])
}

/// The distances from the zero point, as `i32`.
pub fn centered(b: &mut Builder, x: Quantized) -> Result<Bounded> {
    let wide = b.cast(x.value, DType::I32)?;
    let value = b.binary_scalar(Binary::Sub, wide, x.zero_point.into())?;
    Ok(Bounded { value, magnitude: reach(b, x) })
}

/// Subtracts zero points, which broadcast, in the narrowest type that holds the differences.
pub fn center(b: &mut Builder, x: Value, zero_points: Value) -> Result<Value> {
    let dtype = if b.dtype(x).bits() == 8 { DType::I16 } else { DType::I32 };
    let (x, zero_points) = (b.cast(x, dtype)?, b.cast(zero_points, dtype)?);
    b.sub(x, zero_points)
}

/// The greatest distance of an element from the zero point.
pub(super) fn reach(b: &Builder, x: Quantized) -> i64 {
    let ends = [Scalar::lowest, Scalar::highest].map(|end| end(b.dtype(x.value)).to_i64());
    let [below, above] = ends.map(|end| end.saturating_sub(x.zero_point.into()).saturating_abs());
    below.max(above)
}

/// As [`Op::Table`].
pub fn table(b: &mut Builder, x: Value, entries: Tensor) -> Result<Value> {
    let entries = b.constant(entries);
    b.op(Op::Table, &[x, entries])
}

/// An elementwise function of 8-bit values, which is worked out for all of them at compile time.
pub fn tabulate(
    b: &mut Builder,
    x: Value,
    function: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let dtype = b.dtype(x);
    ensure!(matches!(dtype, DType::I8 | DType::U8), "a table cannot list every {dtype}");
    let all = b.constant(every_byte(dtype, vec![256])?);
    let results = function(b, all)?;
    let entries = b.require_constant(results)?.reshaped(vec![256])?;
    table(b, x, entries)
}

/// The values of an 8-bit type in ascending order.
pub(super) fn every_byte(dtype: DType, shape: Vec<usize>) -> Result<Tensor> {
    let first = Scalar::lowest(dtype).to_i64();
    Tensor::from_scalars(dtype, shape, (first..first + 256).map(|x| Scalar::from_i64(dtype, x)))
}
