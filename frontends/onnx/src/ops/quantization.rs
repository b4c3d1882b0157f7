//! Between floats and the narrow types.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, ensure};

use super::Convert::{Many, Typed};
use super::Table;
use crate::graph::{Importer, Operand};
use crate::narrow::{self, Rounding};
use crate::node::Node;
use crate::quantized::products::per_axis;
use crate::quantized::{Grid, Scaled};
use crate::tensor;

pub const OPERATORS: Table = &[
    ("DequantizeLinear", Typed(dequantize_linear)),
    ("DynamicQuantizeLinear", Many(dynamic_quantize_linear)),
    ("QuantizeLinear", Typed(quantize_linear)),
];

pub const MICROSOFT: Table =
    &[("DequantizeLinear", Typed(dequantize_linear)), ("QuantizeLinear", Typed(quantize_linear))];

/// An attribute that numbers a type, where 0 means none.
fn stated_type(n: &Node, attribute: &str) -> Result<Option<DType>> {
    n.get::<i64>(attribute)?.filter(|&code| code != 0).map(tensor::dtype).transpose()
}

/// The scales and zero points of inputs 1 and 2, laid out over `x`: one in all, for each position, or for each block.
fn grid(b: &mut Builder, n: &Node, x: Value, dtype: DType) -> Result<Grid> {
    let (axis, block) = (n.or("axis", 1)?, n.or("block_size", 0usize)?);
    Grid::new(b, n.operand(1)?, n.optional_operand(2), dtype)?.map(b, |b, parameter| {
        let axis = b.axis(x, if b.rank(x) == 1 { 0 } else { axis })?;
        if block == 0 { per_axis(b, parameter, x, axis) } else { per_block(b, parameter, x, axis, block) }
    })
}

/// Repeats each entry of a parameter over its `block` positions along an axis of `x`.
pub fn per_block(b: &mut Builder, parameter: Value, x: Value, axis: usize, block: usize) -> Result<Value> {
    ensure!(b.rank(parameter) == b.rank(x), "blocked scales of {} do not fit {}", b.ty(parameter), b.ty(x));
    let (mut shape, mut multiples) = (b.shape(x), vec![Expr::ONE; b.rank(x) + 1]);
    (shape[axis], multiples[axis + 1]) = (shape[axis].ceil_div(block), block.into());
    let parameter = b.broadcast_to(parameter, &shape)?;
    let parameter = b.unsqueeze(parameter, axis + 1)?;
    let repeated = b.tile(parameter, &multiples)?;
    shape[axis] = shape[axis] * block;
    let repeated = b.reshape(repeated, &shape)?;
    b.slice_axis(repeated, axis, Expr::ZERO, b.dim(x, axis))
}

fn dequantize_linear(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (b, x, scale_type) = (&mut importer.builder, n.operand(0)?, n.operand(1)?.dtype);
    let dtype = stated_type(n, "output_dtype")?.unwrap_or(if scale_type.is_float() { scale_type } else { DType::F32 });
    ensure!(matches!(dtype, DType::F16 | DType::BF16 | DType::F32), "it cannot give a tensor of {dtype}");
    ensure!(b.dtype(x.value).is_integer(), "it cannot take a tensor of {}", x.dtype);
    let scaled = Scaled { integers: x.value, grid: grid(b, n, x.value, x.dtype)? };
    let value = Scaled { integers: narrow::kept_packed(b, x)?, ..scaled }.real(b)?;
    if !narrow::is_float(x.dtype) {
        importer.dequantized.remember(value, scaled);
    }
    Ok(vec![Operand { value, dtype }])
}

fn quantize_linear(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (b, saturate) = (&mut importer.builder, n.or("saturate", true)?);
    let dtype = stated_type(n, "output_dtype")?.or(n.optional_operand(2).map(|zero| zero.dtype)).unwrap_or(DType::U8);
    ensure!(dtype.carrier().is_integer(), "it cannot give a tensor of {dtype}");
    let x = b.cast(n.input(0)?, DType::F32)?;
    let (grid, precision) = (grid(b, n, x, dtype)?, stated_type(n, "precision")?.unwrap_or(DType::F32));
    if precision == DType::F32 && !narrow::is_float(dtype) {
        return Ok(vec![Operand { value: importer.dequantized.quantize(b, x, grid)?, dtype }]);
    }
    ensure!(precision.is_float(), "it cannot divide in {precision}");
    let rounded = |b: &mut Builder, value| b.cast(value, precision).and_then(|value| Operand::widen(b, value));
    let (x, scale) = (rounded(b, x)?.value, rounded(b, grid.scale)?.value);
    let steps = b.div(x, scale)?;
    let steps = rounded(b, steps)?.value;
    if !narrow::is_float(dtype) {
        return Ok(vec![Operand { value: grid.nearest(b, steps)?, dtype }]);
    }
    let zero = narrow::decode(b, Operand { value: grid.zero_point, dtype })?;
    let zero = b.cast(zero, b.dtype(steps))?;
    let moved = b.add(steps, zero)?;
    Ok(vec![narrow::encode(b, moved, dtype, saturate, Rounding::Even)?])
}

/// The extreme of 0 and all the elements. Those of the rows come first, since rows can be shared among threads.
fn extreme(b: &mut Builder, x: Value, reduction: ReduceOp) -> Result<Value> {
    let axes: Vec<usize> = (0..b.rank(x)).collect();
    // An image's row is all of one channel.
    let (outer, row) = axes.split_at(axes.len().saturating_sub(1).min(2));
    let rows = b.reduce(reduction, x, row, false)?;
    let rows = b.binary_scalar(reduction.into(), rows, 0.0)?;
    b.reduce(reduction, rows, outer, false)
}

/// Spreads the range of `x`, with 0 in it, over `u8`.
pub fn quantize_dynamically(b: &mut Builder, x: Value) -> Result<Scaled> {
    ensure!(b.dtype(x) == DType::F32, "it cannot take a tensor of {}", b.dtype(x));
    let (low, high) = (extreme(b, x, ReduceOp::Min)?, extreme(b, x, ReduceOp::Max)?);
    let range = b.sub(high, low)?;
    let (has_range, step) =
        (b.binary_scalar(Binary::Greater, range, 0.0)?, b.binary_scalar(Binary::Divide, range, 255.0)?);
    let scale = ops::where_or(b, has_range, step, 1.0)?;
    let below = b.div(low, scale)?;
    let zero_point = b.binary_scalar(Binary::Mul, below, -1.0)?;
    let grid = Grid { scale, zero_point: b.cast(zero_point, DType::U8)?, dtype: DType::U8 };
    let steps = b.div(x, scale)?;
    Ok(Scaled { integers: grid.nearest(b, steps)?, grid })
}

fn dynamic_quantize_linear(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let Scaled { integers, grid } = quantize_dynamically(b, n.input(0)?)?;
    Ok(vec![integers, grid.scale, grid.zero_point])
}
