//! Functions of one element. Those that take more than a few steps become tables for 8-bit tensors.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tosac_middle::tosa::{Binary, Builder, Multiplier, Op, Unary, Value, ops};
use tosac_middle::{DType, Result, Scalar, Tensor, ensure};

use super::fixed_point::inverse_root;
use super::format::Format;
use super::samples::{interpolate, samples};
use super::scaling::{scale_by, shortened};
use super::term::{Term, compute};
use crate::file::options::{Gelu, LeakyRelu};
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;

pub const OPERATORS: Table = &[
    ("ABS", One(absolute)),
    ("ELU", One(|b, n| through_floats(b, n, |x| if x < 0.0 { libm::expf(x) - 1.0 } else { x }))),
    ("EXP", One(|b, n| through_floats(b, n, libm::expf))),
    ("GELU", One(gelu)),
    ("HARD_SWISH", One(hard_swish)),
    ("LEAKY_RELU", One(leaky_relu)),
    ("LOG", One(logarithm)),
    ("PRELU", One(prelu)),
    ("RELU", One(|b, n| relu(b, n, [0.0, f64::INFINITY]))),
    ("RELU6", One(relu_6)),
    ("RELU_0_TO_1", One(|b, n| relu(b, n, [0.0, 1.0]))),
    ("RELU_N1_TO_1", One(|b, n| relu(b, n, [-1.0, 1.0]))),
    ("RSQRT", One(inverse_square_root)),
    ("SQRT", One(square_root)),
];

const SYMMETRIC: &str = "its input and its result must both have 16 bits and the zero point 0";

/// Applies a formula to the input's distance from its zero point, and moves the result to the output's.
pub fn pointwise(b: &mut Builder, n: &Node, formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>) -> Result<Value> {
    let ((x, input), output) = (n.quantized(b, 0)?, n.output_format()?);
    let apply = |b: &mut Builder, x| compute(b, [x], |[x]| formula(x - input.zero_point).store(output.whole_range()));
    if input.is_16_bit() { apply(b, x) } else { ops::tabulate(b, x, apply) }
}

/// A table for an 8-bit tensor. `steps` gives an element's result, in units of the output's scale.
pub fn tabulate(b: &mut Builder, x: Value, output: Format, steps: impl Fn(i32) -> f32) -> Result<Value> {
    let first = Scalar::lowest(b.dtype(x)).to_i64() as i32;
    let entry = |element| Scalar::from_f64(output.dtype, (steps(element).round() + output.zero_point as f32).into());
    ops::table(b, x, Tensor::from_scalars(output.dtype, vec![256], (first..first + 256).map(entry))?)
}

/// For a kernel that fills a table from a function of floats.
pub fn through_floats(b: &mut Builder, n: &Node, function: impl Fn(f32) -> f32) -> Result<Value> {
    let ((_, input), output) = (n.quantized(b, 0)?, n.output_format()?);
    if input.is_16_bit() {
        ensure!([input, output].iter().all(|own| own.is_16_bit() && own.zero_point == 0), "{SYMMETRIC}");
        let samples = samples(input, output, function)?;
        return pointwise(b, n, |x| interpolate(x, &samples).wrapped_to_16_bits());
    }
    let real = |element: i32| input.scale * (element - input.zero_point) as f32;
    tabulate(b, n.input(0)?, output, |element| function(real(element)) * (1.0 / output.scale))
}

fn gelu(b: &mut Builder, n: &Node) -> Result<Value> {
    if !n.options::<Gelu>()?.approximate {
        return through_floats(b, n, |x| 0.5 * x * libm::erfcf(-x * FRAC_1_SQRT_2));
    }
    through_floats(b, n, |x| 0.5 * x * (1.0 + libm::tanhf(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x))))
}

fn relu(b: &mut Builder, n: &Node, range: [f64; 2]) -> Result<Value> {
    let ((x, input), output) = (n.centered(b, 0)?, n.output_format()?);
    scale_by(b, x, input.wide_scale() / output.wide_scale(), output.range(range))
}

/// The kernel for signed tensors only clamps, whatever scale the output states.
fn relu_6(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, input) = n.quantized(b, 0)?;
    if input.dtype == DType::U8 {
        return relu(b, n, [0.0, 6.0]);
    }
    let to = input.range([0.0, 6.0]);
    b.op(Op::Clamp { min: to.min, max: to.max }, &[x])
}

fn absolute(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((mut x, input), output) = (n.centered(b, 0)?, n.output_format()?);
    x.value = b.unary(Unary::Abs, x.value)?;
    scale_by(b, x, input.wide_scale() / output.wide_scale(), output.whole_range())
}

fn leaky_relu(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((_, input), output, LeakyRelu { slope }) = (n.quantized(b, 0)?, n.output_format()?, n.options()?);
    let [above, below] =
        [1.0, slope.abs()].map(|slope| Multiplier::of(input.wide_scale() * f64::from(slope) / output.wide_scale()));
    pointwise(b, n, |x| x.at_least(0).select(x.scaled(above), x.scaled(below) * slope.signum() as i32))
}

fn prelu(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((x, input), (slope, slopes), output) = (n.centered(b, 0)?, n.centered(b, 1)?, n.output_format()?);
    let [above, below] =
        [1.0, slopes.scale].map(|slope| Multiplier::of(input.wide_scale() * f64::from(slope) / output.wide_scale()));
    compute(b, [x.value, slope.value], |[x, slope]| {
        x.at_least(0).select(x.scaled(above), (x * slope).scaled(below)).store(output.whole_range())
    })
}

/// In 16-bit fixed point: `x` on the output's scale, times a gate that rises from 0 to 1 between -3 and 3.
fn hard_swish(b: &mut Builder, n: &Node) -> Result<Value> {
    fn times(x: Term, by: Multiplier) -> Term {
        (x * (shortened(by).fraction >> 16)).shifted_to_nearest(15)
    }
    /// Past the size of its word, the reference always rounds away from zero.
    fn shifted(x: Term, shift: i32) -> Term {
        if shift < 16 { x.shifted_away(shift) } else { x.at_least(0).select(1, -1) }
    }
    let ((_, input), output) = (n.quantized(b, 0)?, n.output_format()?);
    ensure!(!input.is_16_bit(), "it takes only 8-bit tensors");
    let [to_output, to_gate] =
        [output.wide_scale(), 3.0 / 32768.0].map(|scale| Multiplier::of(input.wide_scale() / 128.0 / scale));
    ensure!(to_output.exponent <= 0, "its output's scale is too small for its input's");
    pointwise(b, n, |x| {
        let (fine, exponent) = (x << 7, to_gate.exponent);
        let gate = if exponent > 0 {
            (times((fine << (exponent - 1).min(16)).saturated_to_16_bits(), to_gate) << 1).saturated_to_16_bits()
        } else {
            shifted(times(fine, to_gate), -exponent)
        };
        let product = ((gate + (1 << 15)) >> 1) * times(fine, to_output);
        shifted(product.binary(Binary::IntDiv, 1 << 15), -to_output.exponent)
    })
}

/// The reference fails on a negative value, which here gives the highest result, as 0 does.
fn inverse_square_root(b: &mut Builder, n: &Node) -> Result<Value> {
    const SPARE_BITS: i32 = 20;
    let ((_, input), output) = (n.quantized(b, 0)?, n.output_format()?);
    let mut multiplier = Multiplier::of(1.0 / (input.wide_scale().sqrt() * output.wide_scale()));
    multiplier.exponent -= SPARE_BITS;
    pointwise(b, n, |x| {
        let (fraction, exponent) = inverse_root(x);
        x.at_least(1)
            .select(x.like(1).scaled_by(fraction, exponent + SPARE_BITS).scaled(multiplier), i32::from(u16::MAX))
    })
}

/// What has no logarithm gives the lowest result.
fn logarithm(b: &mut Builder, n: &Node) -> Result<Value> {
    let output = n.output_format()?;
    let lowest = (Scalar::lowest(output.dtype).to_i64() as i32 - output.zero_point) as f32 * output.scale;
    through_floats(b, n, |x| if x > 0.0 { libm::logf(x) } else { lowest })
}

/// The kernel truncates. It fails on a negative value, which here gives 0.
fn square_root(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((x, input), output) = (n.quantized(b, 0)?, n.output_format()?);
    ensure!(!input.is_16_bit(), "it takes only 8-bit tensors");
    tabulate(b, x, output, |element| {
        ((input.scale * (element - input.zero_point).max(0) as f32).sqrt() / output.scale).trunc()
    })
}
