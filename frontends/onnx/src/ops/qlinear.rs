//! ONNX Runtime's quantized forms of float operators: each dequantizes, applies the operator and quantizes.

use tosac_middle::tosa::{Binary, Value, ops};
use tosac_middle::{DType, Result, ensure};

use super::Convert::Typed;
use super::Table;
use super::activation::as_of_opset;
use super::support::rank_from;
use crate::graph::{Importer, Operand};
use crate::node::Node;
use crate::quantized::{Grid, Scaled};

pub const MICROSOFT: Table = &[
    ("QLinearAdd", Typed(|i, n| binary(i, n, Binary::Add))),
    ("QLinearAveragePool", Typed(|i, n| unary(i, n, "AveragePool"))),
    ("QLinearConcat", Typed(concat)),
    ("QLinearGlobalAveragePool", Typed(|i, n| unary(i, n, "GlobalAveragePool"))),
    ("QLinearLeakyRelu", Typed(|i, n| unary(i, n, "LeakyRelu"))),
    ("QLinearMul", Typed(|i, n| binary(i, n, Binary::Mul))),
    ("QLinearSigmoid", Typed(|i, n| unary(i, n, "Sigmoid"))),
    ("QLinearSoftmax", Typed(softmax)),
    ("QLinearWhere", Typed(select)),
];

/// The tensor at an input, with its scale and zero point from the next two.
pub fn scaled_input(importer: &mut Importer, n: &Node, first: usize) -> Result<Scaled> {
    let x = n.operand(first)?;
    ensure!(matches!(x.dtype, DType::I8 | DType::U8), "its input {first} must be i8 or u8, not {}", x.dtype);
    Scaled::new(&mut importer.builder, x, n.operand(first + 1)?, n.optional_operand(first + 2))
}

fn real_input(importer: &mut Importer, n: &Node, first: usize) -> Result<Value> {
    let x = scaled_input(importer, n, first)?;
    ensure!(x.grid.is_uniform(&importer.builder), "its input {first} must have one scale and one zero point");
    importer.dequantize(x)
}

/// Quantizes by the scale at an input and the zero point after it. Without the latter, the type is that of input `like`.
pub fn quantized_output(
    importer: &mut Importer,
    n: &Node,
    y: Value,
    scale: usize,
    like: usize,
) -> Result<Vec<Operand>> {
    let (b, zero) = (&mut importer.builder, n.optional_operand(scale + 1));
    let dtype = zero.unwrap_or(n.operand(like)?).dtype;
    ensure!(matches!(dtype, DType::I8 | DType::U8), "its result must be i8 or u8, not {dtype}");
    let grid = Grid::new(b, n.operand(scale)?, zero, dtype)?;
    ensure!(grid.is_uniform(b), "its result must have one scale and one zero point");
    Ok(vec![Operand { value: importer.dequantized.quantize(b, y, grid)?, dtype }])
}

fn unary<'a>(importer: &mut Importer<'a>, n: &Node<'a>, operator: &str) -> Result<Vec<Operand>> {
    let (x, b) = (real_input(importer, n, 0)?, &mut importer.builder);
    let channels = if n.flag("channels_last")? { Some(rank_from(b, x, 3)? - 1) } else { None };
    let value = channels.map_or(Ok(x), |last| b.move_axis(x, last, 1))?;
    let y = importer.apply_to(n, operator, vec![Some(Operand { value, dtype: DType::F32 })])?[0].value;
    let y = channels.map_or(Ok(y), |last| importer.builder.move_axis(y, 1, last))?;
    quantized_output(importer, n, y, 3, 0)
}

fn softmax(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (x, b) = (real_input(importer, n, 0)?, &mut importer.builder);
    let y = as_of_opset(b, x, n.axis(b, x, -1)?, n.required("opset")?, ops::softmax)?;
    quantized_output(importer, n, y, 3, 0)
}

fn binary(importer: &mut Importer, n: &Node, op: Binary) -> Result<Vec<Operand>> {
    let (left, right) = (real_input(importer, n, 0)?, real_input(importer, n, 3)?);
    let y = importer.builder.binary(op, left, right)?;
    quantized_output(importer, n, y, 6, 0)
}

fn select(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (if_true, if_false) = (real_input(importer, n, 1)?, real_input(importer, n, 4)?);
    let y = importer.builder.select(n.input(0)?, if_true, if_false)?;
    quantized_output(importer, n, y, 7, 1)
}

fn concat(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let firsts = (2..n.proto.input.len().max(3)).step_by(3);
    let pieces = firsts.map(|first| real_input(importer, n, first)).collect::<Result<Vec<_>>>()?;
    let axis = importer.builder.axis(pieces[0], n.required("axis")?)?;
    let y = importer.builder.concat(&pieces, axis)?;
    quantized_output(importer, n, y, 0, 2)
}
