//! The logistic function and the hyperbolic tangent.

use std::sync::LazyLock;

use tosac_middle::tosa::{Builder, Multiplier, Unary, Value, ops};
use tosac_middle::{DType, Result, Scalar, Tensor, ensure};

use super::activation::{pointwise, through_floats};
use super::fixed_point::{Word, input_radius};
use super::format::{Format, expect_format};
use super::term::Term;
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;

pub const OPERATORS: Table = &[("LOGISTIC", One(logistic)), ("TANH", One(tanh))];

/// The whole bits of the argument, for an 8-bit tensor.
const WHOLE_BITS: i32 = 4;

fn logistic(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((_, input), output) = (n.quantized(b, 0)?, n.output_format()?);
    if input.is_16_bit() {
        let gain = Gain::for_operator(input, output, 0)?;
        return pointwise(b, n, |x| logistic_16(x, gain));
    }
    let zero_point = Scalar::lowest(input.dtype).to_i64() as i32;
    expect_format(output, Format { scale: 1.0 / 256.0, zero_point, ..input })?;
    if input.dtype == DType::U8 {
        return through_floats(b, n, |x| 1.0 / (1.0 + libm::expf(-x)));
    }
    pointwise(b, n, |x| saturating(x, input, [0, 255], |x| Word::WIDE.logistic(x, WHOLE_BITS).shifted_away(23)))
}

fn tanh(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((_, input), output) = (n.quantized(b, 0)?, n.output_format()?);
    match input.dtype {
        DType::U8 => through_floats(b, n, libm::tanhf),
        DType::I16 => {
            let gain = Gain::for_operator(input, output, 1)?;
            pointwise(b, n, |x| tanh_16(x, gain))
        }
        _ => {
            expect_format(output, Format { scale: 1.0 / 128.0, zero_point: 0, ..input })?;
            pointwise(b, n, |x| saturating(x, input, [-128, 127], |x| Word::WIDE.tanh(x, WHOLE_BITS).shifted_away(24)))
        }
    }
}

/// Applies a fixed-point function where its argument fits, and gives the limits elsewhere.
fn saturating<'a>(x: Term<'a>, input: Format, [low, high]: [i32; 2], function: fn(Term<'a>) -> Term<'a>) -> Term<'a> {
    let multiplier = Multiplier::of(input.wide_scale() * f64::from(1 << (31 - WHOLE_BITS)));
    let radius = input_radius(WHOLE_BITS, multiplier.exponent);
    (-x).at_least(radius).select(low, x.at_least(radius).select(high, function(x.scaled(multiplier))))
}

/// Takes a 16-bit value to units of `1 / (3 * 4096)`: a factor, and then a rounding shift.
#[derive(Clone, Copy)]
pub struct Gain {
    factor: i32,
    shift: i32,
}

impl Gain {
    /// For a scale of `2^power`.
    pub fn for_power(power: i32) -> Self {
        Self { factor: 3 << (power + 12).clamp(0, 14), shift: (-12 - power).clamp(0, 31) }
    }

    fn for_operator(input: Format, output: Format, most_doublings: i32) -> Result<Self> {
        expect_format(output, Format { dtype: DType::I16, scale: 1.0 / 32768.0, zero_point: 0 })?;
        ensure!(input.zero_point == 0, "its 16-bit input must have the zero point 0");
        let (power, real) = (input.scale.log2(), input.wide_scale() * 3.0 * 4096.0);
        if (power - power.round()).abs() < 1e-3 && (-12..=most_doublings - 12).contains(&(power.round() as i32)) {
            return Ok(Self::for_power(power.round() as i32));
        }
        let shift = (0..31).find(|&shift| real * 2f64.powi(shift) > 32767.0 / 2.0).unwrap_or(31);
        Ok(Self { factor: (real * 2f64.powi(shift)) as i32, shift })
    }

    fn apply(self, x: Term) -> Term {
        (x * self.factor + (1u32 << self.shift >> 1) as i32) >> self.shift
    }
}

/// `65536 * logistic(k / 24)`, each moved to halve the error in the middle of its step. The last is the highest.
static SAMPLES: LazyLock<Result<Tensor>> = LazyLock::new(|| {
    let at = |k: f64| 65536.0 / (1.0 + libm::exp(-k / 24.0));
    let sample = |k: f64| (at(k) - ((at(k) + at(k + 1.0)) / 2.0 - at(k + 0.5)) / 2.0).round() as u16;
    Tensor::from_vec(vec![256], (0..255).map(f64::from).map(sample).chain([u16::MAX]).collect())
});

/// The logistic function of `|x|`, which has `step_bits` for each sample, with that many bits more than a sample.
fn interpolate(x: Term, step_bits: i32, past_the_end: i32) -> Term {
    let magnitude = x.unary(Unary::Abs);
    let step = magnitude >> step_bits;
    let [start, end] = [step, step + 1].map(|k| k.then(|b, k| ops::table(b, k, SAMPLES.clone()?)).cast(DType::I32));
    step.at_least(255).select(past_the_end, (start << step_bits) + (magnitude & ((1 << step_bits) - 1)) * (end - start))
}

/// The result has 15 bits of fraction, as has that of [`tanh_16`].
pub fn logistic_16(x: Term, gain: Gain) -> Term {
    let x = gain.apply(x);
    let above = interpolate(x, 9, 0x7fff << 10);
    (x.at_least(0).select(above, x.like((1 << 25) - 1) - above) + (1 << 9)) >> 10
}

pub fn tanh_16(x: Term, gain: Gain) -> Term {
    let x = gain.apply(x);
    let above = interpolate(x, 8, 0xffff << 8) - (1 << 23);
    let rounded = (x.at_least(0).select(above, -above - 1) + (1 << 7)) >> 8;
    rounded.wrapped_to_16_bits()
}
