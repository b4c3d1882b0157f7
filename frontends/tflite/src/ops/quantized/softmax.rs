//! Softmax and its logarithm.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Multiplier, Unary, Value, ops};
use tosac_middle::{DType, Result, Scalar, ensure};

use super::fixed_point::{Word, input_radius, log, reciprocal};
use super::format::{Format, expect_format};
use super::samples::{interpolate, samples};
use super::term::{Term, compute};
use crate::file::options::Softmax;
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;

pub const OPERATORS: Table = &[("LOG_SOFTMAX", One(log_softmax)), ("SOFTMAX", One(softmax))];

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
    let (exponential, [sum, dropped]) = exponentials(b, [x, greatest], axis, Exponent::new(scale)?)?;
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

/// Takes the difference of two 8-bit values to fixed point.
#[derive(Clone, Copy)]
struct Exponent(Multiplier);

impl Exponent {
    fn new(scale: f64) -> Result<Self> {
        let real = (scale * f64::from(1 << (31 - EXPONENT_BITS))).min(i32::MAX.into());
        ensure!(real > 1.0, "its input's scale times beta is {scale}, which is too small");
        Ok(Self(Multiplier::of(real)))
    }

    fn of(self, difference: Term) -> Term {
        (difference << self.0.exponent).times(self.0.fraction)
    }

    /// The greatest distance that fits.
    fn radius(self) -> i32 {
        input_radius(EXPONENT_BITS, self.0.exponent)
    }
}

/// The exponential of each value less the greatest, and their [`total`].
fn exponentials(b: &mut Builder, values: [Value; 2], axis: usize, exponent: Exponent) -> Result<(Value, [Value; 2])> {
    let distances = b.iota(256.into())?;
    let entries = compute(b, [distances], |[distance]| {
        let exponential = Word::WIDE.exp_of_negative(exponent.of(-distance), EXPONENT_BITS);
        distance.at_least(exponent.radius() + 1).select(0, exponential)
    })?;
    let entries = b.require_constant(entries)?;
    let exponential = compute(b, values, |[x, greatest]| (greatest - x).look_up(&entries))?;
    let terms = compute(b, [exponential], |[exponential]| exponential.shifted_to_nearest(SUM_BITS))?;
    Ok((exponential, total(b, terms, axis)?))
}

fn log_softmax(b: &mut Builder, n: &Node) -> Result<Value> {
    const RESULT_FRACTION_BITS: i32 = 4;
    let ((x, input), output) = (n.quantized(b, 0)?, n.output_format()?);
    ensure!(!input.is_16_bit(), "it takes only 8-bit tensors");
    let zero_point = Scalar::highest(input.dtype).to_i64() as i32;
    expect_format(output, Format { scale: 0.5f32.powi(RESULT_FRACTION_BITS), zero_point, ..input })?;
    let (axis, exponent) = (b.axis(x, -1)?, Exponent::new(input.wide_scale())?);
    let greatest = b.reduce(ReduceOp::Max, x, &[axis], true)?;
    let (_, [sum, dropped]) = exponentials(b, [x, greatest], axis, exponent)?;
    let inverse = Multiplier::of(2f64.powi(31 - exponent.0.exponent) / f64::from(exponent.0.fraction));
    compute(b, [x, greatest, sum, dropped], |[x, greatest, sum, dropped]| {
        let logarithm = log(sum, dropped + SUM_BITS, EXPONENT_BITS);
        // From this difference down, the subtraction would overflow.
        let too_low = (logarithm + i32::MIN).scaled(inverse).binary(Binary::Maximum, -exponent.radius() - 1);
        let result = (exponent.of(x - greatest) - logarithm).shifted_away(31 - EXPONENT_BITS - RESULT_FRACTION_BITS);
        too_low.at_least(x - greatest).select(-255, result).store(output.whole_range())
    })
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
