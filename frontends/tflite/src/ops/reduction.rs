//! Reductions, and the normalisations that rest on them.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, ensure};

use super::Lowering::One;
use super::Table;
use super::elementwise::{activate, square};
use crate::file::options::{Activated, Cumsum, LocalResponseNorm, Reducer, RepeatedTypes, Softmax};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("MEAN", One(mean)),
    ("REDUCE_ALL", One(|b, n| reduce(b, n, ReduceOp::Min))),
    ("REDUCE_ANY", One(|b, n| reduce(b, n, ReduceOp::Max))),
    ("REDUCE_MAX", One(|b, n| reduce(b, n, ReduceOp::Max))),
    ("REDUCE_MIN", One(|b, n| reduce(b, n, ReduceOp::Min))),
    ("REDUCE_PROD", One(|b, n| reduce(b, n, ReduceOp::Product))),
    ("SUM", One(|b, n| reduce(b, n, ReduceOp::Sum))),
    ("ARG_MAX", One(|b, n| position(b, n, ops::arg_max))),
    ("ARG_MIN", One(|b, n| position(b, n, ops::arg_min))),
    ("CUMSUM", One(cumsum)),
    ("L2_NORMALIZATION", One(l2_normalization)),
    ("LOCAL_RESPONSE_NORMALIZATION", One(local_response_norm)),
    ("LOG_SOFTMAX", One(|b, n| ops::log_softmax(b, n.float(b, 0)?, b.axis(n.input(0)?, -1)?))),
    ("SOFTMAX", One(softmax)),
];

/// An axis may be listed twice.
pub fn reduced_axes(b: &mut Builder, n: &Node) -> Result<Vec<usize>> {
    let mut axes = n.axes(b, 1, n.input(0)?)?;
    axes.sort_unstable();
    axes.dedup();
    Ok(axes)
}

fn reduce(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let (axes, x) = (reduced_axes(b, n)?, n.input(0)?);
    let result = b.reduce(op, x, &axes, n.options::<Reducer>()?.keep_axes)?;
    let (count, empty) = (axes.iter().map(|&axis| b.dim(x, axis)).product(), of_nothing(op, b.dtype(x)));
    if Expr::ONE.is_at_most(count) || empty == op.identity(b.dtype(x)) {
        return Ok(result);
    }
    let (count, empty) = (b.size(DType::I32, count)?, b.scalar(empty));
    let is_empty = b.binary_scalar(Binary::Equal, count, 0.0)?;
    b.select(is_empty, empty, result)
}

/// What no elements reduce to. It is finite.
pub fn of_nothing(op: ReduceOp, dtype: DType) -> Scalar {
    match (op, dtype) {
        (ReduceOp::Max, DType::F32) => f32::MIN.into(),
        (ReduceOp::Min, DType::F32) => f32::MAX.into(),
        _ => op.identity(dtype),
    }
}

fn mean(b: &mut Builder, n: &Node) -> Result<Value> {
    let (axes, x) = (reduced_axes(b, n)?, n.input(0)?);
    ops::mean(b, x, &axes, n.options::<Reducer>()?.keep_axes)
}

fn position(b: &mut Builder, n: &Node, find: fn(&mut Builder, Value, usize, bool) -> Result<Value>) -> Result<Value> {
    n.options::<RepeatedTypes>()?;
    let x = n.input(0)?;
    let axis = n.axis(b, 1, x)?;
    let position = find(b, x, axis, false)?;
    b.cast(position, n.output_dtype(0)?)
}

fn cumsum(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, axis): (Cumsum, _) = (n.options()?, n.axis(b, 1, n.input(0)?)?);
    ops::cumulative(b, ReduceOp::Sum, n.input(0)?, axis, o.exclusive, o.reverse)
}

fn softmax(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, Softmax { beta }) = (n.float(b, 0)?, n.options()?);
    let axis = b.axis(x, -1)?;
    // A score could overflow when it is scaled up. Its distance from the greatest may, since it then counts for nothing.
    let shifted =
        if beta > 1.0 { b.reduce(ReduceOp::Max, x, &[axis], true).and_then(|top| b.sub(x, top))? } else { x };
    let scaled = b.binary_scalar(Binary::Mul, shifted, beta.into())?;
    ops::softmax(b, scaled, axis)
}

fn l2_normalization(b: &mut Builder, n: &Node) -> Result<Value> {
    const LEAST_NORM: f64 = 1e-6;
    let x = n.float(b, 0)?;
    let squares = square(b, x)?;
    let sum = b.reduce(ReduceOp::Sum, squares, &[b.axis(x, -1)?], true)?;
    let norm = b.unary(Unary::Sqrt, sum)?;
    let norm = b.binary_scalar(Binary::Maximum, norm, LEAST_NORM)?;
    let result = b.div(x, norm)?;
    activate(b, result, n.options::<Activated>()?.activation)
}

fn local_response_norm(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: LocalResponseNorm = n.options()?;
    ensure!(o.radius >= 0, "its radius {} is negative", o.radius);
    ops::local_response_norm(b, n.float(b, 0)?, 2 * o.radius as usize + 1, o.bias.into(), o.alpha.into(), o.beta.into())
}
