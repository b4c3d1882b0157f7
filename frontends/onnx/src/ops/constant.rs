//! Operators that make tensors, or only change their type.

use tosac_middle::tosa::{Binary, Builder, Value, ops, wrap_axis};
use tosac_middle::{DType, Expr, Result, Tensor, bail, ensure};

use super::Convert::{One, Typed};
use super::Table;
use super::support::{dims, require_size};
use crate::graph::{Importer, Operand};
use crate::narrow::{self, Rounding};
use crate::node::Node;
use crate::tensor;

pub const OPERATORS: Table = &[
    ("BitCast", Typed(|i, n| bit_cast(&mut i.builder, n))),
    ("Cast", Typed(|i, n| cast(&mut i.builder, n, tensor::dtype(n.required::<i64>("to")?)?))),
    ("CastLike", Typed(|i, n| cast(&mut i.builder, n, n.operand(1)?.dtype))),
    ("Constant", Typed(constant)),
    ("ConstantOfShape", Typed(constant_of_shape)),
    ("EyeLike", Typed(eye_like)),
    ("Identity", One(|_, n| n.input(0))),
    ("OneHot", Typed(one_hot)),
    ("Range", One(range)),
    ("Shape", One(shape)),
    ("Size", One(|b, n| b.size(DType::I64, b.ty(n.input(0)?).elements()))),
];

fn cast(b: &mut Builder, n: &Node, dtype: DType) -> Result<Vec<Operand>> {
    let (x, saturate) = (n.operand(0)?, n.or("saturate", true)?);
    let mode =
        n.choice("round_mode", &[("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::HalfUp)])?;
    if x.dtype == dtype {
        return Ok(vec![x]);
    }
    let x = narrow::decode(b, x)?;
    if dtype.is_code() {
        let rounding = if dtype == DType::F8E8M0 { mode } else { Rounding::Even };
        return Ok(vec![narrow::encode(b, x, dtype, saturate, rounding)?]);
    }
    let y = ops::cast_truncating(b, x, dtype)?;
    Ok(vec![Operand::widen(b, y)?])
}

fn bit_cast(b: &mut Builder, n: &Node) -> Result<Vec<Operand>> {
    let (x, dtype) = (n.operand(0)?, tensor::dtype(n.required::<i64>("to")?)?);
    let is_plain = |dtype: DType| !dtype.is_half() && narrow::packed_bits(dtype).is_none();
    let fits = x.dtype.bytes() == dtype.bytes() && is_plain(x.dtype) && is_plain(dtype);
    ensure!(fits || x.dtype == dtype, "it is not supported from {} to {dtype}", x.dtype);
    let value = match (x.dtype, dtype) {
        _ if !fits => x.value,
        (DType::Bool, _) | (_, DType::Bool) => b.cast(x.value, dtype.carrier())?,
        _ => b.bitcast(x.value, dtype.carrier())?,
    };
    Ok(vec![Operand { value, dtype }])
}

fn constant<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let mut names = ["value", "value_float", "value_int", "value_floats", "value_ints"].into_iter();
    let Some((name, attribute)) = names.find_map(|name| Some((name, n.attribute(name)?))) else {
        bail!("only a dense numeric value is supported");
    };
    let external = &importer.model.external;
    let read = || match name {
        "value" => tensor::decode(n.required(name)?, external),
        "value_float" => Ok(Tensor::scalar(n.required::<f64>(name)? as f32)),
        "value_int" => Ok(Tensor::scalar(n.required::<i64>(name)?)),
        "value_floats" => n.required(name).and_then(|all: Vec<f32>| Tensor::from_vec(vec![all.len()], all)),
        _ => n.required(name).and_then(|all: Vec<i64>| Tensor::from_vec(vec![all.len()], all)),
    };
    Ok(vec![importer.weight(attribute, read)?])
}

fn constant_of_shape(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let value = match n.get("value")? {
        Some(proto) => tensor::decode(proto, &importer.model.external)?.reshaped(Vec::new())?,
        None => Tensor::scalar(0f32),
    };
    let b = &mut importer.builder;
    let (value, shape) = (Operand::constant(b, value)?, b.require_extents(n.input(0)?)?);
    Ok(vec![value.with(b.broadcast_to(value.value, &shape)?)])
}

fn eye_like(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (b, x) = (&mut importer.builder, n.operand(0)?);
    let dtype = n.get::<i64>("dtype")?.map_or(Ok(x.dtype), tensor::dtype)?;
    let [rows, columns] = dims(b, x.value)?;
    let diagonal = diagonals(b, rows, columns)?;
    let ones = b.binary_scalar(Binary::Equal, diagonal, n.or::<i64>("k", 0)? as f64)?;
    let eye = b.cast(ones, dtype)?;
    Ok(vec![Operand::widen(b, eye)?])
}

/// `column - row` for each element of a matrix, as `i32`.
pub fn diagonals(b: &mut Builder, rows: Expr, columns: Expr) -> Result<Value> {
    let (row, column) = (ops::positions(b, rows, 0, 2)?, ops::positions(b, columns, 1, 2)?);
    b.sub(column, row)
}

fn one_hot(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (b, values) = (&mut importer.builder, n.operand(2)?);
    let (indices, depth) =
        (ops::cast_truncating(b, n.input(0)?, DType::I64)?, ops::cast_truncating(b, n.input(1)?, DType::I64)?);
    let (depth, rank) = (require_size(b, depth, "the depth")?, b.rank(indices) + 1);
    let axis = wrap_axis(n.or("axis", -1)?, rank)?;
    let (indices, classes) = (b.unsqueeze(indices, axis)?, ops::positions(b, depth, axis, rank)?);
    let (classes, depth) = (b.cast(classes, DType::I64)?, b.size(DType::I64, depth)?);
    let from_the_back = b.sub(classes, depth)?;
    let (forward, backward) = (b.equal(indices, classes)?, b.equal(indices, from_the_back)?);
    let is_hot = b.or(forward, backward)?;
    let [_] = dims(b, values.value)?;
    let (off, on) = (ops::entry(b, values.value, 0, 0)?, ops::entry(b, values.value, 0, 1)?);
    Ok(vec![values.with(b.select(is_hot, on, off)?)])
}

fn range(b: &mut Builder, n: &Node) -> Result<Value> {
    n.ignore(&["stash_type"]);
    ops::range(b, n.input(0)?, n.input(1)?, n.input(2)?)
}

fn shape(b: &mut Builder, n: &Node) -> Result<Value> {
    let shape = b.shape(n.input(0)?);
    let rank = shape.len() as i64;
    let bound = |name, default: i64| n.or(name, default).map(|at| (if at < 0 { at + rank } else { at }).clamp(0, rank));
    let (start, end) = (bound("start", 0)? as usize, bound("end", rank)? as usize);
    let extents = &shape[start..end.max(start)];
    b.sizes(DType::I64, vec![extents.len()], extents.to_vec())
}
