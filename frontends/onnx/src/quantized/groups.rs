//! Float operators that read dequantized tensors, and can work on their integers instead.

use tosac_middle::tosa::{Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar};

use super::products::{plus_integers, scaled_convolution, scaled_matmul};
use super::{Scaled, greatest_magnitude};
use crate::graph::{Importer, Operand};
use crate::model::is_standard;
use crate::node::Node;
use crate::ops::convolution::geometry;
use crate::ops::matrix::transposed;
use crate::ops::support::{along, scaled};

/// Operators whose results are elements of their first input.
pub const MOVEMENTS: &[&str] = &[
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "Reshape",
    "Slice",
    "SpaceToDepth",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
];

/// The greatest magnitude of a product of two 8-bit integers, each less its zero point.
const GREATEST_PRODUCT: i64 = 255 * 255;
/// How many terms of a sum of open depth are added as integers.
const OPEN_INTEGER_TERMS: i64 = 1 << 15;
/// Quantizers round the product of two scales once or twice to make that of a bias.
const SCALE_TOLERANCE: f64 = 1e-6;

/// The results of a node, if it can be computed on integers.
pub fn convert<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Option<Vec<Operand>>> {
    let source = |position| n.peek(position).and_then(|input| importer.dequantized.get(input.value));
    let (Some(x), true) = (source(0), is_standard(&n.proto.domain)) else { return Ok(None) };
    let (b, operator) = (&importer.builder, n.proto.op_type.as_str());
    let is_byte = |factor: Scaled| matches!(b.dtype(factor.integers), DType::I8 | DType::U8);
    let factors = source(1).map(|other| [x, other]).filter(|both| both.iter().copied().all(is_byte));
    let factors = factors.filter(|&both| has_finite_scale(b, both));
    let product = match (operator, factors) {
        ("Conv", Some(factors)) => conv(importer, n, factors)?,
        ("Gemm", Some(factors)) => gemm(importer, n, factors)?,
        ("MatMul", Some(factors)) => matmul(importer, factors)?,
        _ if keeps_grid(b, n, x)? => return moved(importer, n, x).map(Some),
        _ => None,
    };
    let Some(product) = product else { return Ok(None) };
    let [first, _] = [n.operand(0)?, n.operand(1)?];
    Ok(Some(vec![first.with(product)]))
}

fn keeps_grid(b: &Builder, n: &Node, x: Scaled) -> Result<bool> {
    let selects = match n.proto.op_type.as_str() {
        "Transpose" => return Ok(x.grid.dtype.bytes() <= 2),
        "GlobalMaxPool" | "MaxPool" => x.grid.positive_scale(b).is_some() && !n.wants(1),
        "Resize" | "Upsample" => {
            n.or("mode", "nearest")? == "nearest" && n.or("coordinate_transformation_mode", "")? != "tf_crop_and_resize"
        }
        operator => MOVEMENTS.contains(&operator),
    };
    Ok(selects && x.grid.is_uniform(b) && x.grid.dtype.bytes() <= 2)
}

fn moved<'a>(importer: &mut Importer<'a>, n: &Node<'a>, x: Scaled) -> Result<Vec<Operand>> {
    let (float, mut grid) = (n.operand(0)?, x.grid);
    let apply = |importer: &mut Importer<'a>, value| {
        let first = Operand { value, dtype: importer.builder.dtype(value) };
        importer.apply_to(n, &n.proto.op_type, n.with_first(first))
    };
    for parameter in [&mut grid.scale, &mut grid.zero_point] {
        if importer.builder.rank(*parameter) > 0 {
            *parameter = apply(importer, *parameter)?[0].value;
        }
    }
    let results = apply(importer, x.integers)?.into_iter().map(|result| Scaled { integers: result.value, grid });
    results.map(|result| Ok(float.with(importer.dequantize(result)?))).collect()
}

/// What can be added to a sum of `depth` products without overflow, if the sum itself always fits.
fn headroom(depth: Expr) -> Option<i64> {
    let room = i64::from(i32::MAX).saturating_sub(depth.upper_bound()?.saturating_mul(GREATEST_PRODUCT));
    (room >= 0).then_some(room)
}

/// Whether the scale of the factors' products is finite, as far as that is known.
fn has_finite_scale(b: &Builder, factors: [Scaled; 2]) -> bool {
    let [left, right] = factors.map(|factor| greatest_magnitude(b, factor.grid.scale).unwrap_or(0.0));
    left * right <= f32::MAX.into()
}

/// The integers of a bias that has the scale of the sums and fits their headroom.
fn integer_bias(
    importer: &mut Importer,
    bias: Option<Value>,
    factors: [Scaled; 2],
    room: i64,
) -> Result<Option<Value>> {
    let Some(bias) = bias.and_then(|bias| importer.dequantized.get(bias)) else { return Ok(None) };
    let b = &mut importer.builder;
    let scale = b.mul(factors[0].grid.scale, factors[1].grid.scale)?;
    let [Some(integers), Some(own), Some(wanted)] = [bias.integers, bias.grid.scale, scale].map(|v| b.as_constant(v))
    else {
        return Ok(None);
    };
    let agree = |(own, wanted): (Scalar, Scalar)| (own.to_f64() / wanted.to_f64() - 1.0).abs() <= SCALE_TOLERANCE;
    let fits = b.as_scalar(bias.grid.zero_point) == Some(Scalar::zero(DType::I32))
        && integers.shape().len() == 1
        && integers.scalars().all(|element| element.to_i64().abs() <= room)
        && own.len() == wanted.len()
        && own.scalars().zip(wanted.scalars()).all(agree);
    Ok(fits.then_some(bias.integers))
}

fn conv(importer: &mut Importer, n: &Node, [x, weights]: [Scaled; 2]) -> Result<Option<Value>> {
    let (b, bias) = (&importer.builder, n.optional(2));
    let geometry = geometry(b, n, [n.input(0)?, n.input(1)?])?;
    let room = headroom(b.shape(weights.integers).into_iter().skip(1).product());
    let Some(room) = room.filter(|_| x.grid.is_uniform(b) && weights.grid.follows(b, 0)) else { return Ok(None) };
    let integers = integer_bias(importer, bias, [x, weights], room)?;
    let sums = scaled_convolution(&mut importer.builder, [x, weights], integers, geometry)?;
    let (y, b) = (importer.dequantize(sums)?, &mut importer.builder);
    let rest = bias.filter(|_| integers.is_none()).map(|bias| along(b, bias, 1, b.rank(y))).transpose()?;
    ops::plus_optional(b, y, rest).map(Some)
}

/// The sums of a product of matrices.
#[derive(Clone, Copy)]
struct MatrixSums {
    /// The axis of each factor that they run along.
    axes: [usize; 2],
    /// So many terms are added as integers. Only an open depth can have more, and those are added as floats.
    integer_terms: Expr,
    headroom: i64,
}

impl MatrixSums {
    /// `None` if a scale changes along the sums, or if their depth is fixed and too great for `i32`.
    fn of(b: &Builder, [left, right]: [Scaled; 2]) -> Option<Self> {
        let (rows, inner) = (b.rank(left.integers).checked_sub(2)?, b.rank(right.integers).checked_sub(2)?);
        let depth = b.dim(right.integers, inner);
        let is_whole = depth.as_constant().is_some() || headroom(depth).is_some();
        let integer_terms = if is_whole { depth } else { depth.minimum(OPEN_INTEGER_TERMS) };
        let sums = Self { axes: [rows + 1, inner], integer_terms, headroom: headroom(integer_terms)? };
        (left.grid.follows(b, rows) && right.grid.follows(b, inner + 1)).then_some(sums)
    }

    /// The product as floats. `bias` has the scale of the sums.
    fn compute(self, importer: &mut Importer, factors: [Scaled; 2], bias: Option<Value>) -> Result<Value> {
        let b = &mut importer.builder;
        let [left, right] = [0, 1].map(|side| b.dim(factors[side].integers, self.axes[side]));
        let (depth, head) =
            (b.require_equal(left, right, "the inner extents of a matrix product")?, self.integer_terms);
        let terms = |b: &mut Builder, side: usize, first: Expr, count: Expr| -> Result<Scaled> {
            Ok(Scaled {
                integers: b.slice_axis(factors[side].integers, self.axes[side], first, count)?,
                ..factors[side]
            })
        };
        let (left, right) = (terms(b, 0, Expr::ZERO, head)?, terms(b, 1, Expr::ZERO, head)?);
        let sums = scaled_matmul(b, left, right)?;
        let mut sums = plus_integers(b, sums, bias)?;
        if b.canonical(head) != depth {
            // In most calls there are no such terms, and they cost next to nothing.
            let [left, right] = [0, 1].map(|side| terms(b, side, head, depth - head)?.steps(b));
            let (first, rest) = (b.cast(sums.integers, DType::F32)?, ops::matmul(b, left?, right?)?);
            sums.integers = b.add(first, rest)?;
        }
        importer.dequantize(sums)
    }
}

fn matmul(importer: &mut Importer, factors: [Scaled; 2]) -> Result<Option<Value>> {
    MatrixSums::of(&importer.builder, factors).map(|sums| sums.compute(importer, factors, None)).transpose()
}

fn gemm(importer: &mut Importer, n: &Node, mut factors: [Scaled; 2]) -> Result<Option<Value>> {
    let b = &mut importer.builder;
    for (factor, attribute) in factors.iter_mut().zip(["transA", "transB"]) {
        if n.flag(attribute)? {
            *factor = Scaled { integers: transposed(b, factor.integers)?, grid: factor.grid.map(b, transposed)? };
        }
    }
    let are_matrices = factors.iter().all(|factor| b.rank(factor.integers) == 2);
    let Some(sums) = MatrixSums::of(b, factors).filter(|_| are_matrices) else { return Ok(None) };
    let (bias, beta) = (n.optional(2), n.or("beta", 1.0)?);
    factors[0].grid.scale = scaled(b, factors[0].grid.scale, n.or("alpha", 1.0)?)?;
    let is_by_column = b.rank(factors[0].grid.scale) == 0;
    let integers = integer_bias(importer, bias.filter(|_| beta == 1.0 && is_by_column), factors, sums.headroom)?;
    let (y, b) = (sums.compute(importer, factors, integers)?, &mut importer.builder);
    let rest = bias.filter(|_| integers.is_none() && beta != 0.0).map(|bias| scaled(b, bias, beta)).transpose()?;
    ops::plus_optional(b, y, rest).map(Some)
}
