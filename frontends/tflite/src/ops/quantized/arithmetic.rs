//! Operators with two operands.

use tosac_middle::tosa::{Binary, Bounded, Builder, Destination, Multiplier, Value, ops};
use tosac_middle::{DType, Result};

use super::format::{Format, scale_by};
use crate::file::options::Activated;
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;

pub const OPERATORS: Table = &[
    ("ADD", One(|b, n| add_or_subtract(b, n, Binary::Add))),
    ("MUL", One(multiply)),
    ("SQUARED_DIFFERENCE", One(squared_difference)),
    ("SUB", One(|b, n| add_or_subtract(b, n, Binary::Sub))),
    ("EQUAL", One(|b, n| compare(b, n, Builder::equal))),
    ("GREATER", One(|b, n| compare(b, n, Builder::greater))),
    ("GREATER_EQUAL", One(|b, n| compare(b, n, Builder::greater_equal))),
    ("LESS", One(|b, n| compare(b, n, Builder::less))),
    ("LESS_EQUAL", One(|b, n| compare(b, n, |b, left, right| b.greater_equal(right, left)))),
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

/// Compares real values, rounded to 8 bits of fraction.
fn compare(b: &mut Builder, n: &Node, test: fn(&mut Builder, Value, Value) -> Result<Value>) -> Result<Value> {
    let [left, right] = [0, 1].map(|position| {
        let (x, format) = n.centered(b, position)?;
        raise(b, x, 8, format.wide_scale())
    });
    test(b, left?.value, right?.value)
}
