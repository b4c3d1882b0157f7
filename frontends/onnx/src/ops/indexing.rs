//! Operators that read or write at positions which the data gives.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Value, ops};
use tosac_middle::{DType, Result, Scalar};

use super::Convert::One;
use super::Table;
use super::constant::diagonals;
use super::support::rank_from;
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("Gather", One(|b, n| ops::gather(b, n.input(0)?, n.input(1)?, n.axis(b, n.input(0)?, 0)?, 0))),
    ("GatherElements", One(|b, n| ops::gather_elements(b, n.input(0)?, n.input(1)?, n.axis(b, n.input(0)?, 0)?))),
    ("GatherND", One(|b, n| ops::gather_nd(b, n.input(0)?, n.input(1)?, n.or("batch_dims", 0)?))),
    ("ReverseSequence", One(reverse_sequence)),
    ("Scatter", One(scatter_elements)),
    ("ScatterElements", One(scatter_elements)),
    ("ScatterND", One(|b, n| scatter(b, n, ops::scatter_nd))),
    ("Trilu", One(trilu)),
];

fn reduction(n: &Node) -> Result<Option<ReduceOp>> {
    use ReduceOp::{Max, Min, Product, Sum};
    n.choice(
        "reduction",
        &[("none", None), ("add", Some(Sum)), ("mul", Some(Product)), ("max", Some(Max)), ("min", Some(Min))],
    )
}

fn scatter_elements(b: &mut Builder, n: &Node) -> Result<Value> {
    let axis = n.axis(b, n.input(0)?, 0)?;
    scatter(b, n, |b, x, indices, updates, combine| ops::scatter_elements(b, x, indices, updates, axis, combine))
}

fn scatter(
    b: &mut Builder,
    n: &Node,
    apply: impl Fn(&mut Builder, Value, Value, Value, Option<ReduceOp>) -> Result<Value>,
) -> Result<Value> {
    let (x, indices, updates) = (n.input(0)?, n.input(1)?, n.input(2)?);
    if n.or("reduction", "")? != "mean" {
        return apply(b, x, indices, updates, reduction(n)?);
    }
    let dtype = b.dtype(x);
    let wide = ops::for_sums(dtype);
    let (x, updates, one) = (b.cast(x, wide)?, b.cast(updates, wide)?, Scalar::from_i64(wide, 1));
    let (own, each) = (b.full(&b.shape(x), one)?, b.full(&b.shape(updates), one)?);
    let (sums, counts) =
        (apply(b, x, indices, updates, Some(ReduceOp::Sum))?, apply(b, own, indices, each, Some(ReduceOp::Sum))?);
    let means = if dtype.is_float() { b.div(sums, counts)? } else { ops::floor_div(b, sums, counts)? };
    b.cast(means, dtype)
}

fn reverse_sequence(b: &mut Builder, n: &Node) -> Result<Value> {
    ops::reverse_sequences(b, n.input(0)?, n.input(1)?, n.or("time_axis", 0)?, n.or("batch_axis", 1)?)
}

fn trilu(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let rank = rank_from(b, x, 2)?;
    let diagonal = diagonals(b, b.dim(x, rank - 2), b.dim(x, rank - 1))?;
    let diagonal = b.cast(diagonal, DType::I64)?;
    let k = n.optional(1).unwrap_or_else(|| b.scalar(0i64));
    let k = b.reshape(k, &[])?;
    let kept = if n.or("upper", true)? { b.greater_equal(diagonal, k)? } else { b.greater_equal(k, diagonal)? };
    ops::where_or(b, kept, x, 0.0)
}
