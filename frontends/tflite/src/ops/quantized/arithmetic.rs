//! Operators with two operands, and changes of format.

use tosac_middle::tosa::{Binary, Bounded, Builder, Destination, Multiplier, Value};
use tosac_middle::{DType, Result};

use super::format::{Format, scale_by};
use crate::file::options::Activated;
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;

pub const OPERATORS: Table = &[
    ("ADD", One(|b, n| add_or_subtract(b, n, Binary::Add))),
    ("MUL", One(multiply)),
    ("QUANTIZE", One(quantize)),
    ("SUB", One(|b, n| add_or_subtract(b, n, Binary::Sub))),
];

/// Gives both inputs `spare_bits` more bits, and then one scale, which is returned too.
fn align(b: &mut Builder, inputs: [(Value, Format); 2], spare_bits: i32) -> Result<([Bounded; 2], f64)> {
    let common = 2.0 * inputs[0].1.wide_scale().max(inputs[1].1.wide_scale());
    let [left, right] = inputs.map(|(x, format)| {
        let x = b.centered(format.holding(x))?;
        raise(b, x, spare_bits, format.wide_scale() / common)
    });
    Ok(([left?, right?], common / 2f64.powi(spare_bits)))
}

/// `(x << spare_bits) * real`, where `real` is at most 1.
fn raise(b: &mut Builder, x: Bounded, spare_bits: i32, real: f64) -> Result<Bounded> {
    let is_half = Multiplier::of(real) == Multiplier::of(0.5);
    let shift = spare_bits - i32::from(is_half);
    let raised = Bounded {
        value: b.binary_scalar(Binary::LogicalLeftShift, x.value, shift.into())?,
        magnitude: x.magnitude << shift,
    };
    if is_half {
        return Ok(raised);
    }
    let value = scale_by(b, raised, real, Destination::of(DType::I32, 0))?;
    Ok(Bounded { value, magnitude: (raised.magnitude as f64 * real) as i64 + 2 })
}

fn add_or_subtract(b: &mut Builder, n: &Node, op: Binary) -> Result<Value> {
    let (inputs, output) = ([n.quantized(b, 0)?, n.quantized(b, 1)?], n.output_format()?);
    let to = output.activated(n.options::<Activated>()?.activation)?;
    let exact = |b: &mut Builder, [x, y]: [Value; 2]| {
        let ([left, right], scale) =
            align(b, [(x, inputs[0].1), (y, inputs[1].1)], if output.is_16_bit() { 15 } else { 20 })?;
        let sum =
            Bounded { value: b.binary(op, left.value, right.value)?, magnitude: left.magnitude + right.magnitude };
        scale_by(b, sum, scale / output.wide_scale(), to)
    };
    let [first, second] = inputs.map(|(_, format)| format.wide_scale() / output.wide_scale());
    b.nearly_linear(inputs.map(|(x, _)| x), [first, if op == Binary::Sub { -second } else { second }], to, exact)
}

fn multiply(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((left, first), (right, second), output) = (n.centered(b, 0)?, n.centered(b, 1)?, n.output_format()?);
    let product = Bounded { value: b.mul(left.value, right.value)?, magnitude: left.magnitude * right.magnitude };
    let real = first.wide_scale() * second.wide_scale() / output.wide_scale();
    scale_by(b, product, real, output.activated(n.options::<Activated>()?.activation)?)
}

fn quantize(b: &mut Builder, n: &Node) -> Result<Value> {
    let (input, output) = (Format::of(n.input_info(0)?)?, Format::of(n.output(0)?)?);
    let x = b.centered(input.holding(n.input(0)?))?;
    scale_by(b, x, input.wide_scale() / output.wide_scale(), output.whole_range())
}
