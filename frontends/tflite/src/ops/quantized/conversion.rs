//! Changes of format: to and from floats, and from one scale to another.

use tosac_middle::tosa::{Binary, Builder, Op, Value};
use tosac_middle::{DType, Result, Tensor, ensure};

use super::activation::tabulate;
use super::format::{Format, formats, quantized_axis, scale_by};
use super::term::compute;
use crate::file::options::Concatenation;
use crate::file::schema::TensorInfo;
use crate::node::{Node, Operand};
use crate::ops::Lowering::One;
use crate::ops::Table;

pub const OPERATORS: Table = &[("CONCATENATION", One(concatenation)), ("QUANTIZE", One(quantize))];

/// Operators on floats that take symmetric weights. Old files label these `u8`, though they are signed.
const TAKE_WEIGHTS: &[&str] = &[
    "BATCH_MATMUL",
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    "BIDIRECTIONAL_SEQUENCE_RNN",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "EMBEDDING_LOOKUP",
    "FULLY_CONNECTED",
    "LSTM",
    "RNN",
    "SVDF",
    "TRANSPOSE_CONV",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "UNIDIRECTIONAL_SEQUENCE_RNN",
];

pub fn has_hybrid_form(name: &str) -> bool {
    TAKE_WEIGHTS.contains(&name) || matches!(name, "DEQUANTIZE" | r#"custom "TFLite_Detection_PostProcess""#)
}

/// Replaces the quantized operands of an operator that gives floats by their real values.
pub fn dequantize_operands(b: &mut Builder, n: &mut Node, name: &str) -> Result<()> {
    for position in (0..n.operands.len()).filter(|_| has_hybrid_form(name)) {
        let Some(tensor) = n.input_info(position).ok().filter(|tensor| tensor.is_quantized()) else { continue };
        let (mut x, mut formats) = (n.input(position)?, formats(tensor)?);
        if TAKE_WEIGHTS.contains(&name) && b.dtype(x) == DType::U8 {
            x = b.cast(x, DType::I8)?;
            formats.iter_mut().for_each(|format| format.zero_point = 0);
        }
        let [scales, zero_points] = parameters(b, x, tensor, &formats)?;
        let real = b.cast(x, DType::F32)?;
        let centered = b.sub(real, zero_points)?;
        n.operands[position] = Some(Operand::Tensor(b.mul(centered, scales)?));
    }
    Ok(())
}

/// The scales and the zero points, as floats that broadcast over `x`.
fn parameters(b: &mut Builder, x: Value, tensor: &TensorInfo, formats: &[Format]) -> Result<[Value; 2]> {
    let mut shape = vec![1; b.rank(x)];
    if formats.len() > 1 {
        ensure!(shape.len() == tensor.shape.len(), "tensor {:?} does not have the rank that it states", tensor.name);
        shape[quantized_axis(tensor)] = formats.len();
    }
    let mut constant = |of: fn(&Format) -> f32| {
        Tensor::from_vec(shape.clone(), formats.iter().map(of).collect()).map(|tensor| b.constant(tensor))
    };
    Ok([constant(|format| format.scale)?, constant(|format| format.zero_point as f32)?])
}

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
    let x = b.centered(input.holding(x))?;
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
    b.round_towards_zero(nudged)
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
