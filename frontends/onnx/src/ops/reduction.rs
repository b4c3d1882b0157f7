//! Reductions, running ones included.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Loop, Step, Unary, Value, ops};
use tosac_middle::{DType, Result, Scalar};

use super::Convert::One;
use super::Table;
use super::support::{axes_or_all, in_floats, single};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("ArgMax", One(|b, n| arg_extreme(b, n, ops::arg_max))),
    ("ArgMin", One(|b, n| arg_extreme(b, n, ops::arg_min))),
    ("CumProd", One(|b, n| cumulative(b, n, ReduceOp::Product))),
    ("CumSum", One(|b, n| cumulative(b, n, ReduceOp::Sum))),
    ("LogCumSumExp", One(log_cum_sum_exp)),
    ("ReduceL1", One(|b, n| reduce(b, n, |b, x, axes, keep| norm(b, x, 1, axes, keep)))),
    ("ReduceL2", One(|b, n| reduce(b, n, |b, x, axes, keep| norm(b, x, 2, axes, keep)))),
    ("ReduceLogSum", One(|b, n| reduce(b, n, |b, x, axes, keep| in_floats(b, x, |b, x| log_sum(b, x, axes, keep))))),
    (
        "ReduceLogSumExp",
        One(|b, n| reduce(b, n, |b, x, axes, keep| in_floats(b, x, |b, x| log_sum_exp(b, x, axes, keep)))),
    ),
    ("ReduceMax", One(|b, n| reduce(b, n, |b, x, axes, keep| b.reduce(ReduceOp::Max, x, axes, keep)))),
    ("ReduceMean", One(|b, n| reduce(b, n, ops::mean))),
    ("ReduceMin", One(|b, n| reduce(b, n, |b, x, axes, keep| b.reduce(ReduceOp::Min, x, axes, keep)))),
    ("ReduceProd", One(|b, n| reduce(b, n, |b, x, axes, keep| b.reduce(ReduceOp::Product, x, axes, keep)))),
    ("ReduceSum", One(|b, n| reduce(b, n, |b, x, axes, keep| b.reduce(ReduceOp::Sum, x, axes, keep)))),
    ("ReduceSumSquare", One(|b, n| reduce(b, n, |b, x, axes, keep| sum_of_powers(b, x, 2, axes, keep)))),
];

type Reduction = fn(&mut Builder, Value, &[usize], bool) -> Result<Value>;

fn reduce(b: &mut Builder, n: &Node, apply: Reduction) -> Result<Value> {
    let x = n.input(0)?;
    let (axes, empty_is_none) = (n.ints(b, "axes", 1)?.unwrap_or_default(), n.flag("noop_with_empty_axes")?);
    let mut axes = axes_or_all((empty_is_none || !axes.is_empty()).then_some(axes), b.rank(x))?;
    axes.sort();
    apply(b, x, &axes, n.or("keepdims", true)?)
}

/// `|x| ^ p`.
pub fn power_of_magnitude(b: &mut Builder, x: Value, p: usize) -> Result<Value> {
    if p == 2 {
        return b.mul(x, x);
    }
    let magnitude = b.unary(Unary::Abs, x)?;
    if p == 1 { Ok(magnitude) } else { b.binary_scalar(Binary::Pow, magnitude, p as f64) }
}

/// `x ^ (1 / p)`.
pub fn root(b: &mut Builder, x: Value, p: usize) -> Result<Value> {
    match p {
        1 => Ok(x),
        2 => b.unary(Unary::Sqrt, x),
        _ => b.binary_scalar(Binary::Pow, x, 1.0 / p as f64),
    }
}

fn sum_of_powers(b: &mut Builder, x: Value, p: usize, axes: &[usize], keep: bool) -> Result<Value> {
    let powers = power_of_magnitude(b, x, p)?;
    b.reduce(ReduceOp::Sum, powers, axes, keep)
}

pub fn norm(b: &mut Builder, x: Value, p: usize, axes: &[usize], keep: bool) -> Result<Value> {
    if p == 1 {
        return sum_of_powers(b, x, p, axes, keep);
    }
    // The powers of integers overflow long before their root does.
    in_floats(b, x, |b, x| sum_of_powers(b, x, p, axes, keep).and_then(|sum| root(b, sum, p)))
}

fn log_sum(b: &mut Builder, x: Value, axes: &[usize], keep: bool) -> Result<Value> {
    let sum = b.reduce(ReduceOp::Sum, x, axes, keep)?;
    b.unary(Unary::Log, sum)
}

fn log_sum_exp(b: &mut Builder, x: Value, axes: &[usize], keep: bool) -> Result<Value> {
    let greatest = b.reduce(ReduceOp::Max, x, axes, true)?;
    let (magnitude, infinity) = (b.unary(Unary::Abs, greatest)?, b.scalar_like(x, f64::INFINITY));
    let is_finite = b.less(magnitude, infinity)?;
    let shift = ops::where_or(b, is_finite, greatest, 0.0)?;
    let shifted = b.sub(x, shift)?;
    let exponentials = b.unary(Unary::Exp, shifted)?;
    let logarithm = log_sum(b, exponentials, axes, keep)?;
    let shift = b.reshape(shift, &b.shape(logarithm))?;
    b.add(logarithm, shift)
}

/// One step at a time, since no one shift keeps every prefix from underflowing.
fn log_cum_sum_exp(b: &mut Builder, n: &Node) -> Result<Value> {
    let axis = n.axis(b, n.input(0)?, 0)?;
    let x = b.move_axis(n.input(0)?, axis, 0)?;
    let nothing = b.full(&b.shape(x)[1..], Scalar::lowest(b.dtype(x)))?;
    let result =
        ops::counted_loop(b, &Loop { limit: b.dim(x, 0), carried: &[nothing], running: None }, |b, step, so_far| {
            let next = ops::row(b, x, step)?;
            let (low, high) = (b.minimum(so_far[0], next)?, b.maximum(so_far[0], next)?);
            // Equal infinities have no difference.
            let (differ, gap) = (b.less(low, high)?, b.sub(low, high)?);
            let gap = ops::where_or(b, differ, gap, 0.0)?;
            let ratio = b.unary(Unary::Exp, gap)?;
            let gain = b.unary(Unary::Log1p, ratio)?;
            let sum = b.add(high, gain)?;
            Ok(Step { carried: vec![sum], stacked: vec![sum], running: None })
        })?;
    b.move_axis(result.stacked[0], 0, axis)
}

fn arg_extreme(
    b: &mut Builder,
    n: &Node,
    find: fn(&mut Builder, Value, usize, bool) -> Result<Value>,
) -> Result<Value> {
    let x = n.input(0)?;
    let axis = n.axis(b, x, 0)?;
    let position = find(b, x, axis, n.flag("select_last_index")?)?;
    let position = b.cast(position, DType::I64)?;
    if n.or("keepdims", true)? { b.unsqueeze(position, axis) } else { Ok(position) }
}

fn cumulative(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let (x, axis) = (n.input(0)?, single(&b.require_ints(n.input(1)?)?, "the axis")?);
    ops::cumulative(b, op, x, b.axis(x, axis)?, n.flag("exclusive")?, n.flag("reverse")?)
}
