//! Arithmetic and comparisons.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Bounded, Builder, Destination, Multiplier, Unary, Value, ops};
use tosac_middle::{DType, Result, ensure};

use super::fixed_point::reciprocal;
use super::format::Format;
use super::scaling::scale_by;
use super::term::compute;
use crate::file::options::{Activated, Cumsum};
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;

pub const OPERATORS: Table = &[
    ("ADD", One(|b, n| add_or_subtract(b, n, Binary::Add))),
    ("ADD_N", One(add_many)),
    ("CUMSUM", One(cumulative_sum)),
    ("DIV", One(divide)),
    ("MUL", One(multiply)),
    ("SQUARED_DIFFERENCE", One(squared_difference)),
    ("SUB", One(|b, n| add_or_subtract(b, n, Binary::Sub))),
    ("EQUAL", One(|b, n| compare(b, n, Builder::equal))),
    ("GREATER", One(|b, n| order(b, n, Builder::greater))),
    ("GREATER_EQUAL", One(|b, n| order(b, n, Builder::greater_equal))),
    ("LESS", One(|b, n| order(b, n, Builder::less))),
    ("LESS_EQUAL", One(|b, n| order(b, n, |b, left, right| b.greater_equal(right, left)))),
    ("NOT_EQUAL", One(|b, n| compare(b, n, Builder::equal).and_then(|equal| b.not(equal)))),
];

/// Gives both inputs `spare_bits` more bits, and then one scale, which is returned too.
fn align(b: &mut Builder, inputs: [(Value, Format); 2], spare_bits: i32) -> Result<([Bounded; 2], f64)> {
    let common = 2.0 * inputs[0].1.wide_scale().max(inputs[1].1.wide_scale());
    let [left, right] = inputs.map(|(x, format)| {
        let x = ops::centered(b, format.holding(x))?;
        raise(b, x, spare_bits, format.wide_scale() / common)
    });
    Ok(([left?, right?], common / 2f64.powi(spare_bits)))
}

/// `(x << spare_bits) * real`.
fn raise(b: &mut Builder, x: Bounded, spare_bits: i32, real: f64) -> Result<Bounded> {
    let halves_exactly = spare_bits > 0 && Multiplier::of(real) == Multiplier::of(0.5);
    let shift = spare_bits - i32::from(halves_exactly);
    let raised = Bounded {
        value: b.binary_scalar(Binary::LogicalLeftShift, x.value, shift.into())?,
        magnitude: x.magnitude << shift,
    };
    if halves_exactly {
        return Ok(raised);
    }
    let value = scale_by(b, raised, real, Destination::of(DType::I32, 0))?;
    Ok(Bounded { value, magnitude: (raised.magnitude as f64 * real + 2.0) as i64 })
}

fn add_or_subtract(b: &mut Builder, n: &Node, op: Binary) -> Result<Value> {
    let (inputs, output) = ([n.quantized(b, 0)?, n.quantized(b, 1)?], n.output_format()?);
    let to = output.activated(n.options::<Activated>()?.activation)?;
    let exact = |b: &mut Builder, [x, y]: [Value; 2]| {
        let ([left, right], scale) =
            align(b, [(x, inputs[0].1), (y, inputs[1].1)], if inputs[0].1.is_16_bit() { 15 } else { 20 })?;
        let sum =
            Bounded { value: b.binary(op, left.value, right.value)?, magnitude: left.magnitude + right.magnitude };
        scale_by(b, sum, scale / output.wide_scale(), to)
    };
    let [first, second] = inputs.map(|(_, format)| format.wide_scale() / output.wide_scale());
    ops::nearly_linear(b, inputs.map(|(x, _)| x), [first, if op == Binary::Sub { -second } else { second }], to, exact)
}

fn add_many(b: &mut Builder, n: &Node) -> Result<Value> {
    let (mut sum, first) = n.centered(b, 0)?;
    for position in 1..n.operands.len() {
        let (term, format) = n.centered(b, position)?;
        ensure!(format == first, "input {position} must have the scale and the zero point of the first");
        sum.value = b.add(sum.value, term.value)?;
    }
    rescale_sum(b, n, sum.value, first)
}

fn cumulative_sum(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, (x, input)): (Cumsum, _) = (n.options()?, n.centered(b, 0)?);
    let axis = n.axis(b, 1, x.value)?;
    let sums = ops::cumulative(b, ReduceOp::Sum, x.value, axis, o.exclusive, o.reverse)?;
    rescale_sum(b, n, sums, input)
}

/// The kernels of ADD_N and CUMSUM start each sum with the element 0, and not with the zero point.
fn rescale_sum(b: &mut Builder, n: &Node, sum: Value, input: Format) -> Result<Value> {
    const SPARE_BITS: i32 = 19;
    ensure!(!input.is_16_bit(), "it takes only 8-bit tensors");
    let (output, raised) = (n.output_format()?, compute(b, [sum], |[sum]| (sum - input.zero_point) << SPARE_BITS)?);
    scale_by(b, raised.into(), input.wide_scale() / 2f64.powi(SPARE_BITS) / output.wide_scale(), output.whole_range())
}

/// Multiplies by a reciprocal. The reference fails on a divisor of 0, which here counts as one step.
fn divide(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((left, first), (right, second), output) = (n.centered(b, 0)?, n.centered(b, 1)?, n.output_format()?);
    let to = output.activated(n.options::<Activated>()?.activation)?;
    let multiplier = Multiplier::of(first.wide_scale() / (second.wide_scale() * output.wide_scale()));
    compute(b, [left.value, right.value], |[dividend, divisor]| {
        let dividend = divisor.at_least(0).select(dividend, -dividend);
        let (inverse, shift) = reciprocal(divisor.unary(Unary::Abs).binary(Binary::Maximum, 1), 31);
        let headroom = dividend.binary(Binary::BitwiseXor, dividend >> 31).unary(Unary::Clz) - 1;
        let quotient = (dividend << headroom).times(inverse);
        // A small quotient asks for a shift of over 31, where x86-64 and AArch64 wrap the count.
        let shift = (shift + headroom - multiplier.exponent) & 63;
        let scaled = quotient.times(multiplier.fraction);
        let wrapped = (scaled >> (shift & 31)) + (scaled >> 31) + 1;
        shift
            .at_least(32)
            .select(wrapped, quotient.scaled_by(quotient.like(multiplier.fraction), -(shift & 31)))
            .store(to)
    })
}

fn multiply(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((left, first), (right, second), output) = (n.centered(b, 0)?, n.centered(b, 1)?, n.output_format()?);
    let product = Bounded { value: b.mul(left.value, right.value)?, magnitude: left.magnitude * right.magnitude };
    let real = first.wide_scale() * second.wide_scale() / output.wide_scale();
    scale_by(b, product, real, output.activated(n.options::<Activated>()?.activation)?)
}

fn squared_difference(b: &mut Builder, n: &Node) -> Result<Value> {
    let output = n.output_format()?;
    let ([left, right], scale) =
        align(b, [n.quantized(b, 0)?, n.quantized(b, 1)?], if output.is_16_bit() { 0 } else { 7 })?;
    let difference = b.sub(left.value, right.value)?;
    let square = b.mul(difference, difference)?;
    scale_by(b, square.into(), scale * scale / output.wide_scale(), output.whole_range())
}

type Test = fn(&mut Builder, Value, Value) -> Result<Value>;

/// The kernels order 16-bit elements as they are, whatever their scales.
fn order(b: &mut Builder, n: &Node, test: Test) -> Result<Value> {
    if n.quantized(b, 0)?.1.is_16_bit() { test(b, n.input(0)?, n.input(1)?) } else { compare(b, n, test) }
}

/// Compares real values, rounded to 8 bits of fraction.
fn compare(b: &mut Builder, n: &Node, test: Test) -> Result<Value> {
    let [left, right] = [0, 1].map(|position| {
        let (x, format) = n.centered(b, position)?;
        raise(b, x, 8, format.wide_scale())
    });
    test(b, left?.value, right?.value)
}
