//! Operators that also bound their error, element by element, for any sound float32 arithmetic.
//!
//! The bounds are more nodes of the graph, which only the float64 reference runs. An infinite or NaN bound says that
//! rounding may give anything.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Result};

/// Half a unit in the last place, at its largest.
const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;
/// The relative error of one operator: six units are the most that docs/accuracy.md allows these functions.
const OPERATOR_ERROR: f64 = 12.0 * ROUNDING;
/// A sum of any length may err as one of so many like terms, added one by one.
const LONGEST_RUN: i64 = 1024;
/// Smaller numbers may be flushed to zero.
const LEAST_NORMAL: f64 = f32::MIN_POSITIVE as f64;

#[derive(Clone, Copy)]
pub struct Bounded {
    pub value: Value,
    /// Nothing, if the value is exact.
    pub error: Option<Value>,
}

impl From<Value> for Bounded {
    fn from(value: Value) -> Self {
        Self { value, error: None }
    }
}

/// Of finite elements. The others count as 0, since they must match exactly.
fn magnitude(b: &mut Builder, x: Value) -> Result<Value> {
    let (size, infinity, zero) = (b.unary(Unary::Abs, x)?, b.scalar(f32::INFINITY), b.scalar(0f32));
    let is_finite = b.less(size, infinity)?;
    b.select(is_finite, size, zero)
}

/// 0 between equal infinities, and between NaNs.
fn distance(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let (x_is_nan, y_is_nan, are_equal) = (b.is_nan(x)?, b.is_nan(y)?, b.equal(x, y)?);
    let are_nan = b.and(x_is_nan, y_is_nan)?;
    let (are_same, difference, zero) = (b.or(are_equal, are_nan)?, b.sub(x, y)?, b.scalar(0f32));
    let size = b.unary(Unary::Abs, difference)?;
    b.select(are_same, zero, size)
}

fn scaled_above_least(b: &mut Builder, sizes: Value, share: f64, terms: i64) -> Result<Value> {
    let scaled = b.binary_scalar(Binary::Mul, sizes, share)?;
    b.binary_scalar(Binary::Add, scaled, LEAST_NORMAL * terms as f64)
}

/// NaN where the bound is, and else 0. Moving a NaN by such a bound changes nothing, so it is passed on apart.
fn unbounded(b: &mut Builder, x: Bounded) -> Result<Value> {
    let zero = b.full(&b.shape(x.value), 0f32.into())?;
    let Some(error) = x.error else { return Ok(zero) };
    let is_nan = b.is_nan(error)?;
    b.select(is_nan, error, zero)
}

/// An elementwise operator.
pub fn apply<const N: usize>(
    b: &mut Builder,
    operands: [Bounded; N],
    op: impl Fn(&mut Builder, [Value; N]) -> Result<Value>,
) -> Result<Bounded> {
    let (value, mut error) = at_the_ends(b, operands, op)?;
    for operand in operands.into_iter().filter(|operand| operand.error.is_some()) {
        error = unbounded(b, operand).and_then(|more| b.add(error, more))?;
    }
    Ok(Bounded { value, error: Some(error) })
}

/// The greatest or the least of some elements.
pub fn extremum(
    b: &mut Builder,
    x: Bounded,
    op: impl Fn(&mut Builder, [Value; 1]) -> Result<Value>,
) -> Result<Bounded> {
    let (value, error) = at_the_ends(b, [x], &op)?;
    let more = unbounded(b, x).and_then(|more| op(b, [more]))?;
    Ok(Bounded { value, error: Some(b.add(error, more)?) })
}

/// The value and the bound of an operator that errs most where its operands do, or at a pole at 0.
fn at_the_ends<const N: usize>(
    b: &mut Builder,
    operands: [Bounded; N],
    op: impl Fn(&mut Builder, [Value; N]) -> Result<Value>,
) -> Result<(Value, Value)> {
    let values = operands.map(|operand| operand.value);
    let value = op(b, values)?;
    let size = magnitude(b, value)?;
    let mut error = scaled_above_least(b, size, OPERATOR_ERROR, 1)?;
    for (position, own) in operands.iter().enumerate().filter_map(|(position, own)| Some((position, own.error?))) {
        let (x, zero) = (values[position], b.scalar(0f32));
        let spans_zero = b.unary(Unary::Abs, x).and_then(|size| b.greater_equal(own, size))?;
        let mut further = zero;
        for end in [b.add(x, own)?, b.sub(x, own)?, b.select(spans_zero, zero, x)?] {
            let mut moved = values;
            moved[position] = end;
            let moved = op(b, moved).and_then(|moved| distance(b, moved, value))?;
            further = b.maximum(further, moved)?;
        }
        error = b.add(error, further)?;
    }
    Ok((value, error))
}

pub fn unary(b: &mut Builder, op: Unary, x: Bounded) -> Result<Bounded> {
    apply(b, [x], |b, [x]| b.unary(op, x))
}

pub fn binary(b: &mut Builder, op: Binary, x: Bounded, y: Bounded) -> Result<Bounded> {
    apply(b, [x, y], |b, [x, y]| b.binary(op, x, y))
}

pub fn with_number(b: &mut Builder, op: Binary, x: Bounded, number: f64) -> Result<Bounded> {
    apply(b, [x], |b, [x]| b.binary_scalar(op, x, number))
}

/// Sums times constants, which may have scaled the terms instead. Those may then overflow before they cancel.
pub fn scale_terms(b: &mut Builder, sums: Bounded, scales: Bounded) -> Result<Bounded> {
    let (product, sizes) = (binary(b, Binary::Mul, sums, scales)?, magnitude(b, scales.value)?);
    let (scaled, anything) = (b.mul(sums.error.unwrap(), sizes)?, b.scalar(f32::NAN));
    let may_overflow = b.binary_scalar(Binary::Greater, scaled, OPERATOR_ERROR * f64::from(f32::MAX))?;
    Ok(Bounded { error: Some(b.select(may_overflow, anything, product.error.unwrap())?), ..product })
}

/// An operator that only moves or chooses elements.
pub fn rearrange<const N: usize>(
    b: &mut Builder,
    operands: [Bounded; N],
    op: impl Fn(&mut Builder, [Value; N]) -> Result<Value>,
) -> Result<Bounded> {
    let value = op(b, operands.map(|operand| operand.value))?;
    if operands.iter().all(|operand| operand.error.is_none()) {
        return Ok(value.into());
    }
    let errors = operands.map(|own| own.error.unwrap_or_else(|| b.full(&b.shape(own.value), 0f32.into()).unwrap()));
    Ok(Bounded { value, error: Some(op(b, errors)?) })
}

/// Sums of so many `terms`, each a product of one element of each operand. The error follows their sizes' sum.
pub fn sums<const N: usize>(
    b: &mut Builder,
    operands: [Bounded; N],
    terms: i64,
    op: impl Fn(&mut Builder, [Value; N]) -> Result<Value>,
) -> Result<Bounded> {
    let value = op(b, operands.map(|operand| operand.value))?;
    let mut sizes = operands.map(|operand| magnitude(b, operand.value).unwrap());
    let total = op(b, sizes)?;
    let share = OPERATOR_ERROR + ROUNDING * terms.min(LONGEST_RUN) as f64 / 2.0;
    let bound = scaled_above_least(b, total, share, terms)?;
    // In some order, a partial sum may overflow. A mean's sum is larger by its terms.
    let (may_overflow, anything) =
        (b.binary_scalar(Binary::Greater, total, f64::from(f32::MAX) / terms.max(1) as f64)?, b.scalar(f32::NAN));
    let mut error = b.select(may_overflow, anything, bound)?;
    for (position, own) in operands.iter().enumerate().filter_map(|(position, own)| Some((position, own.error?))) {
        if N > 1 {
            let is_open = meets_infinity(b, operands, position, sizes[position], &op)?;
            error = b.select(is_open, anything, error)?;
        }
        let mut factors = sizes;
        (factors[position], sizes[position]) = (own, b.add(sizes[position], own)?);
        let passed_on = op(b, factors)?;
        error = b.add(error, passed_on)?;
    }
    Ok(Bounded { value, error: Some(error) })
}

/// Where a factor of this `size` that may round to zero, or past it, multiplies an infinity.
fn meets_infinity<const N: usize>(
    b: &mut Builder,
    operands: [Bounded; N],
    position: usize,
    size: Value,
    op: impl Fn(&mut Builder, [Value; N]) -> Result<Value>,
) -> Result<Value> {
    let mut marks = operands.map(|operand| {
        let size = b.unary(Unary::Abs, operand.value).unwrap();
        b.binary_scalar(Binary::Equal, size, f64::INFINITY).unwrap()
    });
    let may_vanish = b.greater_equal(operands[position].error.unwrap(), size)?;
    let is_nonzero = b.binary_scalar(Binary::Greater, size, 0.0)?;
    marks[position] = b.and(may_vanish, is_nonzero)?;
    let marks = marks.map(|mark| b.cast(mark, DType::F32).unwrap());
    let count = op(b, marks)?;
    b.binary_scalar(Binary::Greater, count, 0.0)
}

fn extent(b: &Builder, x: Bounded, axis: usize) -> i64 {
    b.dim(x.value, axis).estimate()
}

/// The axis stays.
pub fn reduce(b: &mut Builder, op: ReduceOp, x: Bounded, axis: usize) -> Result<Bounded> {
    let reduce = |b: &mut Builder, [x]: [Value; 1]| b.reduce(op, x, &[axis], true);
    if op == ReduceOp::Sum { sums(b, [x], extent(b, x, axis), reduce) } else { extremum(b, x, reduce) }
}

pub fn mean(b: &mut Builder, x: Bounded, axis: usize) -> Result<Bounded> {
    sums(b, [x], extent(b, x, axis), |b, [x]| ops::mean(b, x, &[axis], true))
}

pub fn running_sum(b: &mut Builder, x: Bounded, axis: usize, reverse: bool) -> Result<Bounded> {
    sums(b, [x], extent(b, x, axis), |b, [x]| ops::cumulative(b, ReduceOp::Sum, x, axis, false, reverse))
}

pub fn matmul(b: &mut Builder, x: Bounded, y: Bounded) -> Result<Bounded> {
    sums(b, [x, y], extent(b, x, b.rank(x.value) - 1), |b, [x, y]| ops::matmul(b, x, y))
}

/// As the composite, or spelled out as exporters do.
pub fn softmax(b: &mut Builder, x: Bounded, axis: usize, is_spelled_out: bool) -> Result<Bounded> {
    let greatest = b.reduce(ReduceOp::Max, x.value, &[axis], true)?.into();
    // Whatever is subtracted cancels, so its own error does not count.
    let shifted = binary(b, Binary::Sub, x, greatest)?;
    let powers = unary(b, Unary::Exp, shifted)?;
    let total = reduce(b, ReduceOp::Sum, powers, axis)?;
    let shares = binary(b, Binary::Divide, powers, total)?;
    let value = if is_spelled_out { shares.value } else { ops::softmax(b, x.value, axis)? };
    // Finite scores give shares between 0 and 1, however they were rounded.
    let (error, one) = (shares.error.unwrap(), b.scalar(1f32));
    let (is_small, own) = (b.less(error, one)?, x.error.unwrap_or(one));
    let (capped, is_free) = (b.select(is_small, error, one)?, b.is_nan(own)?);
    let is_free = if x.error.is_some() { b.reduce(ReduceOp::Max, is_free, &[axis], true)? } else { is_free };
    let anything = b.scalar(f32::NAN);
    Ok(Bounded { value, error: Some(b.select(is_free, anything, capped)?) })
}

/// Layer norm if it `centres`, and else RMS norm; as the composite, or spelled out.
pub fn norm(b: &mut Builder, x: Bounded, axis: usize, centres: bool, is_spelled_out: bool) -> Result<Bounded> {
    const EPSILON: f64 = 1e-5;
    let centred = if centres { mean(b, x, axis).and_then(|mean| binary(b, Binary::Sub, x, mean))? } else { x };
    let squares = apply(b, [centred], |b, [x]| b.mul(x, x))?;
    let variance = mean(b, squares, axis)?;
    let variance = with_number(b, Binary::Add, variance, EPSILON)?;
    let deviation = unary(b, Unary::Sqrt, variance)?;
    let spelled = binary(b, Binary::Divide, centred, deviation)?;
    let value = match (is_spelled_out, centres) {
        (true, _) => spelled.value,
        (_, true) => ops::layer_norm(b, x.value, &[axis], EPSILON)?,
        (_, false) => ops::rms_norm(b, x.value, &[axis], EPSILON)?,
    };
    Ok(Bounded { value, ..spelled })
}
