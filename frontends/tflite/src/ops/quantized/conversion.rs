//! Changes of format: to and from floats, and from one scale to another.

use tosac_middle::tosa::{Binary, Builder, Op, Value, ops};
use tosac_middle::{DType, Expr, Result, Tensor, ensure};

use super::activation::tabulate;
use super::format::{Format, formats, quantized_axis, scale_by};
use super::term::compute;
use crate::file::options::Concatenation;
use crate::file::schema::TensorInfo;
use crate::node::{Node, Operand};
use crate::ops::Lowering::One;
use crate::ops::Table;
use crate::ops::indexing::checked_indices;

pub const OPERATORS: Table = &[("CONCATENATION", One(concatenation)), ("QUANTIZE", One(quantize))];

/// Operators that give floats, and read their quantized operands themselves.
pub const HYBRID: Table = &[("EMBEDDING_LOOKUP", One(embedding_lookup))];

/// Operators on floats that take symmetric weights. Old files label these `u8`, though they are signed.
const TAKE_WEIGHTS: &[&str] = &[
    "BATCH_MATMUL",
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    "BIDIRECTIONAL_SEQUENCE_RNN",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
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
        if n.input_info(position).is_ok_and(TensorInfo::is_quantized) {
            let parts = parts(b, n, position, TAKE_WEIGHTS.contains(&name))?;
            n.operands[position] = Some(Operand::Tensor(dequantize(b, parts)?));
        }
    }
    Ok(())
}

/// The elements, the scales and the zero points of an input.
fn parts(b: &mut Builder, n: &Node, position: usize, are_weights: bool) -> Result<[Value; 3]> {
    let (mut x, tensor) = (n.input(position)?, n.input_info(position)?);
    let mut formats = formats(tensor)?;
    if are_weights && b.dtype(x) == DType::U8 {
        x = b.cast(x, DType::I8)?;
        formats.iter_mut().for_each(|format| format.zero_point = 0);
    }
    let [scales, zero_points] = parameters(b, x, tensor, &formats)?;
    Ok([x, scales, zero_points])
}

fn dequantize(b: &mut Builder, [x, scales, zero_points]: [Value; 3]) -> Result<Value> {
    let real = b.cast(x, DType::F32)?;
    let centered = b.sub(real, zero_points)?;
    b.mul(centered, scales)
}

/// Dequantizes only the rows that it picks.
fn embedding_lookup(b: &mut Builder, n: &Node) -> Result<Value> {
    let (rows, mut parts) = (checked_indices(b, n.input(0)?)?, parts(b, n, 1, true)?);
    for (position, part) in parts.iter_mut().enumerate() {
        if position == 0 || b.dim(*part, 0) != Expr::ONE {
            *part = ops::gather(b, *part, rows, 0, 0)?;
        }
    }
    dequantize(b, parts)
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
