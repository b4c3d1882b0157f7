//! Elementwise operators and reductions.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::Binary::{self, *};
use tosac_middle::tosa::Unary::Negate;
use tosac_middle::tosa::{Bounded, Builder, Destination, Multiplier, Op, RescaleRounding, Value, ops};
use tosac_middle::{DType, Result, Scalar, bail, ensure};

use super::Lowering::One;
use super::Table;
use super::node::{Node, quantized, setting};
use crate::schema::{self, AxisAndNan, Clamp, Flag, IGNORE_NAN, NanMode, Rescale};

/// Those that are not simply the graph's unary or binary operator of the same name.
pub const OPERATORS: Table = &[
    ("ARGMAX", One(arg_max)),
    ("ARITHMETIC_RIGHT_SHIFT", One(shift_right)),
    ("CAST", One(cast)),
    ("CLAMP", One(clamp)),
    ("MAXIMUM", One(|b, n| extreme(b, n, Maximum))),
    ("MINIMUM", One(|b, n| extreme(b, n, Minimum))),
    ("MUL", One(multiply)),
    ("NEGATE", One(negate)),
    ("REDUCE_ALL", One(|b, n| reduce(b, n, ReduceOp::Min))),
    ("REDUCE_ANY", One(|b, n| reduce(b, n, ReduceOp::Max))),
    ("REDUCE_MAX", One(|b, n| reduce(b, n, ReduceOp::Max))),
    ("REDUCE_MIN", One(|b, n| reduce(b, n, ReduceOp::Min))),
    ("REDUCE_PRODUCT", One(|b, n| reduce(b, n, ReduceOp::Product))),
    ("REDUCE_SUM", One(|b, n| reduce(b, n, ReduceOp::Sum))),
    ("RESCALE", One(rescale)),
    ("SELECT", One(|b, n| n.apply(b, Op::Select))),
    ("TABLE", One(table)),
];

fn ignores_nan(b: &Builder, x: Value, nan_mode: u32) -> bool {
    nan_mode == IGNORE_NAN && b.dtype(x).is_float()
}

fn replace_nan(b: &mut Builder, x: Value, replacement: Value) -> Result<Value> {
    let is_number = b.equal(x, x)?;
    b.select(is_number, x, replacement)
}

fn extreme(b: &mut Builder, n: &Node, op: Binary) -> Result<Value> {
    let ([x, y], NanMode { nan_mode }) = (n.operands()?, n.attributes()?);
    if !ignores_nan(b, x, nan_mode) {
        return n.apply(b, Op::Binary(op));
    }
    let (first, second) = (replace_nan(b, x, y)?, replace_nan(b, y, x)?);
    b.binary(op, first, second)
}

fn clamp(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([mut x], Clamp { min, max, nan_mode }) = (n.operands()?, n.attributes()?);
    let (min, max) = (n.result()?.element(b, &min)?, n.result()?.element(b, &max)?);
    ensure!(min.to_f64() <= max.to_f64(), "its bounds, {min} and {max}, are out of order");
    if ignores_nan(b, x, nan_mode) {
        let least = b.scalar(min);
        x = replace_nan(b, x, least)?;
    }
    b.op(Op::Clamp { min, max }, &[x])
}

/// Applies `op`, which takes the maxima or minima of groups. If NaN is ignored, only a group of NaNs gives one.
pub fn extremes(b: &mut Builder, x: Value, op: Op, of: ReduceOp, nan_mode: u32) -> Result<Value> {
    if !ignores_nan(b, x, nan_mode) {
        return b.op(op, &[x]);
    }
    let neutral = b.scalar(of.identity(b.dtype(x)));
    let (numbers, is_number, zero) = (replace_nan(b, x, neutral)?, b.equal(x, x)?, b.scalar_like(x, 0.0));
    let marks = b.select(is_number, zero, neutral)?;
    let (result, mark) = (b.op(op.clone(), &[numbers])?, b.op(op, &[marks])?);
    let has_number = b.equal(mark, zero)?;
    ops::where_or(b, has_number, result, f64::NAN)
}

fn reduce(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let ([x], AxisAndNan { axis, nan_mode }) = (n.operands()?, n.attributes()?);
    extremes(b, x, Op::Reduce { op, axis: b.axis(x, axis.into())? }, op, nan_mode)
}

fn arg_max(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([mut x], AxisAndNan { axis, nan_mode }) = (n.operands()?, n.attributes()?);
    let axis = b.axis(x, axis.into())?;
    if ignores_nan(b, x, nan_mode) {
        let lowest = b.scalar_like(x, f64::NEG_INFINITY);
        let numbers = replace_nan(b, x, lowest)?;
        let greatest = b.reduce(ReduceOp::Max, numbers, &[axis], true)?;
        x = b.equal(x, greatest)?;
    }
    ops::arg_max(b, x, axis, false)
}

fn shift_right(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([x, amount], Flag { is_set: rounds }) = (n.operands()?, n.attributes()?);
    let floor = n.apply(b, Op::Binary(ArithmeticRightShift))?;
    if !rounds {
        return Ok(floor);
    }
    // The highest bit that is shifted out says whether to round up. Doubling gives a shift of 0 such a bit, a zero.
    let doubled = b.binary_scalar(LogicalLeftShift, x, 1.0)?;
    let halves = b.binary(ArithmeticRightShift, doubled, amount)?;
    let carry = b.binary_scalar(BitwiseAnd, halves, 1.0)?;
    b.add(floor, carry)
}

fn multiply(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, y, shift] = n.operands()?;
    let shift = setting(b, shift)?;
    let is_valid = shift == 0 || (b.dtype(x) == DType::I32 && (1..=63).contains(&shift));
    ensure!(is_valid, "a product of {} cannot be shifted by {shift}", b.dtype(x));
    let dtype = match shift {
        0 if b.dtype(x).is_float() => return b.mul(x, y),
        0 => DType::I32,
        31 => return b.binary(MulQ31, x, y),
        _ => DType::I64,
    };
    let (x, y) = (b.cast(x, dtype)?, b.cast(y, dtype)?);
    let mut product = b.mul(x, y)?;
    if shift > 0 {
        let nudged = b.binary_scalar(Add, product, 2f64.powi(shift - 1))?;
        product = b.binary_scalar(ArithmeticRightShift, nudged, shift.into())?;
    }
    b.cast(product, DType::I32)
}

fn negate(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, input_zero, output_zero] = n.operands()?;
    let (input, output) = (quantized(b, x, input_zero)?, quantized(b, x, output_zero)?);
    if b.dtype(x).bits() > 16 {
        return b.unary(Negate, x);
    }
    let centered = ops::centered(b, input)?.value;
    let negated = b.unary(Negate, centered)?;
    store(b, negated, output.zero_point, b.dtype(x))
}

/// Adds a zero point, and saturates to a narrower integer type.
pub fn store(b: &mut Builder, x: Value, zero_point: i32, dtype: DType) -> Result<Value> {
    let moved = b.binary_scalar(Add, x, zero_point.into())?;
    let clamped = b.clamp(moved, Scalar::lowest(dtype).to_f64(), Scalar::highest(dtype).to_f64())?;
    b.cast(clamped, dtype)
}

fn table(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, entries] = n.operands()?;
    if b.dtype(x) != DType::I16 {
        return n.apply(b, Op::Table);
    }
    ensure!(b.shape(entries) == [513.into()], "a table for i16 has 513 entries, but this is {}", b.ty(entries));
    // The high 9 bits choose a step of the table, and the low 7 a point along it.
    let (x, entries) = (b.cast(x, DType::I32)?, b.cast(entries, DType::I32)?);
    let (step, part) = (b.binary_scalar(ArithmeticRightShift, x, 7.0)?, b.binary_scalar(BitwiseAnd, x, 127.0)?);
    let mut entry = |middle| {
        let position = b.binary_scalar(Add, step, middle)?;
        b.op(Op::Table, &[position, entries])
    };
    let (start, end) = (entry(256.0)?, entry(257.0)?);
    let (base, slope) = (b.binary_scalar(LogicalLeftShift, start, 7.0)?, b.sub(end, start)?);
    let rise = b.mul(slope, part)?;
    b.add(base, rise)
}

/// TOSA's integers have no sign, and an operator may say that it reads or writes them as unsigned.
fn with_sign(dtype: DType, is_unsigned: bool) -> Result<DType> {
    Ok(match dtype {
        _ if !is_unsigned => dtype,
        DType::I8 => DType::U8,
        DType::I16 => DType::U16,
        _ => bail!("{dtype} cannot be unsigned"),
    })
}

fn cast(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([x], Flag { is_set: is_unsigned }) = (n.operands()?, n.attributes()?);
    let x = b.cast(x, with_sign(b.dtype(x), is_unsigned)?)?;
    let rounded = b.cast(x, n.result_type()?)?;
    b.widen(rounded)
}

fn rescale(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([x, multipliers, shifts, input_zero, output_zero], how): (_, Rescale) = (n.operands()?, n.attributes()?);
    // Wherever the specification defines its double rounding, that is TensorFlow Lite's.
    let rounding = match how.rounding {
        schema::SINGLE_ROUND | schema::INEXACT_ROUND => RescaleRounding::Single,
        schema::DOUBLE_ROUND => RescaleRounding::Double,
        other => bail!("there is no rounding mode {other}"),
    };
    let (multipliers, shifts) = (b.require_ints(multipliers)?, b.require_ints(shifts)?);
    ensure!(multipliers.len() == shifts.len(), "it needs as many shifts as multipliers");
    let scale = |(multiplier, shift): (i64, i64)| match (i32::try_from(multiplier), shift) {
        (Ok(fraction @ 0..), 2..=62) => Ok(Multiplier { fraction, exponent: 31 - shift as i32 }),
        _ => bail!("it needs a multiplier of 0 or more and a shift from 2 to 62, but has {multiplier} and {shift}"),
    };
    let scales = multipliers.into_iter().zip(shifts).map(scale).collect::<Result<Vec<_>>>()?;

    let (input, output) = (b.dtype(x), n.result_type()?);
    ensure!(input.is_integer() && output.is_integer(), "it cannot take {input} to {output}");
    let (from, to) = (with_sign(input, how.input_unsigned)?, with_sign(output, how.output_unsigned)?);
    let (x, input_zero, output_zero) = (b.cast(x, from)?, b.cast(input_zero, from)?, b.cast(output_zero, to)?);
    let x = quantized(b, x, input_zero)?;
    let x = if from.bits() <= 16 { ops::centered(b, x)? } else { Bounded::from(x.value) };
    let destination = Destination::of(to, setting(b, output_zero)?);
    let result = ops::rescale(b, x, &scales, rounding, destination)?;
    b.cast(result, output)
}
