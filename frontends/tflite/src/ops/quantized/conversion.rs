//! Changes of format: to and from floats, and from one scale to another.

use tosac_middle::tosa::{Binary, Builder, Op, Value, ops};
use tosac_middle::{DType, Result, ensure};

use super::activation::tabulate;
use super::format::{Format, formats, parameters};
use super::scaling::scale_by;
use super::term::compute;
use crate::file::options::Concatenation;
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;
use crate::ops::indexing::embedding_lookup;

pub const OPERATORS: Table =
    &[("CONCATENATION", One(concatenation)), ("EMBEDDING_LOOKUP", One(embedding_lookup)), ("QUANTIZE", One(quantize))];

fn quantize(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, stated) = (n.input(0)?, n.output(0)?);
    if b.dtype(x) == DType::F32 {
        let [scales, zero_points] = parameters(b, x, stated, &formats(stated)?)?;
        let steps = b.div(x, scales)?;
        let whole = round_away(b, steps)?;
        let moved = b.add(whole, zero_points)?;
        return b.cast(moved, stated.dtype()?);
    }
    let (input, output) = (Format::of(n.input_info(0)?)?, Format::of(stated)?);
    let x = ops::centered(b, input.holding(x))?;
    if input.scale == output.scale {
        return compute(b, [x.value], |[x]| x.store(output.whole_range()));
    }
    scale_by(b, x, input.wide_scale() / output.wide_scale(), output.whole_range())
}

/// The nearest whole number, with ties away from zero.
fn round_away(b: &mut Builder, x: Value) -> Result<Value> {
    let under_half = 0.5f32.next_down();
    let (up, down) = (b.scalar(under_half), b.scalar(-under_half));
    let is_positive = b.binary_scalar(Binary::Greater, x, 0.0)?;
    let nudge = b.select(is_positive, up, down)?;
    let nudged = b.add(x, nudge)?;
    ops::round_towards_zero(b, nudged)
}

fn concatenation(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, output): (Concatenation, _) = (n.options()?, n.output_format()?);
    let part = |position| {
        let (x, input) = n.quantized(b, position)?;
        if input == output {
            return Ok(x);
        }
        ensure!(!input.is_16_bit(), "input {position} has 16 bits, and must have the scale of the result");
        let scale = input.scale * (1.0 / output.scale);
        tabulate(b, x, output, |element| element as f32 * scale + -input.zero_point as f32 * scale)
    };
    let parts: Vec<Value> = (0..n.operands.len()).map(part).collect::<Result<_>>()?;
    let (joined, to) = (b.concat(&parts, b.axis(n.input(0)?, o.axis.into())?)?, output.activated(o.activation)?);
    b.op(Op::Clamp { min: to.min, max: to.max }, &[joined])
}
