//! Softmax.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Multiplier, Unary, Value, ops};
use tosac_middle::{DType, Result, Scalar, Tensor, ensure};

use super::fixed_point::{exp_of_negative, input_radius, reciprocal};
use super::format::{Format, expect_format};
use super::term::{Term, compute};
use crate::file::options::Softmax;
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;

pub const OPERATORS: Table = &[("SOFTMAX", One(softmax))];

/// The whole bits of an exponent, and of a sum of exponentials.
const EXPONENT_BITS: i32 = 5;
const SUM_BITS: i32 = 12;

fn softmax(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((x, input), output, Softmax { beta }) = (n.quantized(b, 0)?, n.output_format()?, n.options()?);
    let (axis, scale) = (b.axis(x, -1)?, input.wide_scale() * f64::from(beta));
    let greatest = b.reduce(ReduceOp::Max, x, &[axis], true)?;
    if input.is_16_bit() {
        expect_format(output, Format { dtype: DType::I16, scale: 1.0 / 32768.0, zero_point: 0 })?;
        return softmax_16(b, [x, greatest], axis, scale);
    }
    let (dtype, bits) = (output.dtype, output.dtype.bits() as i32);
    expect_format(
        output,
        Format { dtype, scale: 0.5f32.powi(bits), zero_point: Scalar::lowest(dtype).to_i64() as i32 },
    )?;
    let exponentials = exponentials(b, scale)?;
    let exponential = compute(b, [x, greatest], |[x, greatest]| (greatest - x).look_up(&exponentials))?;
    let terms = compute(b, [exponential], |[exponential]| exponential.shifted_to_nearest(SUM_BITS))?;
    let [sum, dropped] = total(b, terms, axis)?;
    compute(b, [exponential, sum, dropped], |[exponential, sum, dropped]| {
        let (inverse, shift) = reciprocal(sum, SUM_BITS);
        exponential.times(inverse).shifted_to_nearest(shift + dropped + (31 - bits)).store(output.whole_range())
    })
}

/// The sum of exponentials, and how many low bits it has dropped to fit `i32`. The reference lets it overflow.
fn total(b: &mut Builder, terms: Value, axis: usize) -> Result<[Value; 2]> {
    const SAFE_TERMS: i64 = (1 << SUM_BITS) - 1;
    /// A sum that is still too large leaves every result at 0.
    const SPARE_BITS: i32 = 8;
    let (count, none) = (b.dim(terms, axis), b.scalar(0));
    let safe = count.minimum(SAFE_TERMS);
    let parts = ops::split(b, terms, axis, &[safe, count - safe])?;
    let first = b.reduce(ReduceOp::Sum, parts[0], &[axis], true)?;
    if safe == count {
        return Ok([first, none]);
    }
    let (first, rest) = (b.cast(first, DType::I64)?, b.cast(parts[1], DType::I64)?);
    let rest = b.reduce(ReduceOp::Sum, rest, &[axis], true)?;
    let whole = b.add(first, rest)?;
    let (overflows, spare) = (b.binary_scalar(Binary::Greater, whole, i32::MAX.into())?, b.scalar(SPARE_BITS));
    let coarse = b.binary_scalar(Binary::ArithmeticRightShift, whole, SPARE_BITS.into())?;
    let sum = b.select(overflows, coarse, whole)?;
    let sum = b.clamp(sum, 0.0, i32::MAX.into())?;
    Ok([b.cast(sum, DType::I32)?, b.select(overflows, spare, none)?])
}

/// `exp(-scale * distance)` for each distance between two 8-bit values.
fn exponentials(b: &mut Builder, scale: f64) -> Result<Tensor> {
    let real = (scale * f64::from(1 << (31 - EXPONENT_BITS))).min(i32::MAX.into());
    ensure!(real > 1.0, "its input's scale times beta is {scale}, which is too small");
    let Multiplier { fraction, exponent } = Multiplier::of(real);
    let distances = b.iota(256.into())?;
    let entries = compute(b, [distances], |[distance]| {
        let exponential = exp_of_negative((-distance << exponent).times(fraction), EXPONENT_BITS);
        distance.at_least(input_radius(EXPONENT_BITS, exponent) + 1).select(0, exponential)
    })?;
    b.require_constant(entries)
}

fn softmax_16(b: &mut Builder, values: [Value; 2], axis: usize, scale: f64) -> Result<Value> {
    let format = |span: f32, zero_point| Format { dtype: DType::I16, scale: span / 65535.0, zero_point };
    let exponentials = samples(format(10.0, 32767), format(2.0, 0), libm::expf)?;
    let inverses = samples(format(1.0, -32768), format(2.0, 0), |x| 1.0 / (1.0 + x))?;
    compute(b, values, |[x, greatest]| {
        let exponent = (x - greatest).scaled(Multiplier::of(scale / (10.0 / 65535.0)));
        let exponential = interpolate(exponent + 32767, &exponentials);
        let total = exponential.sum(axis);
        let headroom = total.unary(Unary::Clz);
        let inverse = interpolate((total << (headroom - 1)).shifted_to_nearest(14) - (3 << 15), &inverses);
        (exponential * inverse).shifted_to_nearest(x.like(31) - headroom).clamp(0, 32767).cast(DType::I16)
    })
}

/// A function of 16-bit values at 513 points, each moved to halve the error in the middle of its step.
fn samples(input: Format, output: Format, function: impl Fn(f32) -> f32) -> Result<Tensor> {
    let ends = |format: Format| [-32768, 32767].map(|end| format.scale * (end - format.zero_point) as f32);
    let ([first, last], [lowest, highest]) = (ends(input), ends(output));
    let (step, gain) = ((last - first) / 512.0, 65536.0 / (highest - lowest));
    let at = |x: f32| function(x) * gain;
    let inner = (0..512).map(|k| {
        let (start, end) = (first + k as f32 * step, first + (k + 1) as f32 * step);
        let error = ((at(end) + at(start).round()) / 2.0).round() - at(start + step / 2.0).round();
        at(start).round() - (error / 2.0).round()
    });
    Tensor::from_vec(vec![513], inner.chain([at(last).round()]).map(|entry| entry as i16).collect())
}

/// Reads such samples at `x`, which saturates to 16 bits.
fn interpolate<'a>(x: Term<'a>, samples: &Tensor) -> Term<'a> {
    let x = x.saturated_to_16_bits();
    let [start, end] = [256, 257].map(|middle| ((x >> 7) + middle).look_up(samples));
    start + (((end - start).cast(DType::I16).cast(DType::I32) * (x & 127) + 64) >> 7)
}
