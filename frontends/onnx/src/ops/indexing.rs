//! Operators that read or write at positions which the data gives.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Value};
use tosac_middle::{DType, Result};

use super::Convert::One;
use super::Table;
use super::constant::diagonals;
use super::support::{rank_from, where_or};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("Gather", One(|b, n| b.gather(n.input(0)?, n.input(1)?, n.axis(b, n.input(0)?, 0)?, 0))),
    ("GatherElements", One(|b, n| b.gather_elements(n.input(0)?, n.input(1)?, n.axis(b, n.input(0)?, 0)?))),
    ("GatherND", One(|b, n| b.gather_nd(n.input(0)?, n.input(1)?, n.or("batch_dims", 0)?))),
    ("ReverseSequence", One(reverse_sequence)),
    ("Scatter", One(scatter_elements)),
    ("ScatterElements", One(scatter_elements)),
    ("ScatterND", One(|b, n| b.scatter_nd(n.input(0)?, n.input(1)?, n.input(2)?, reduction(n)?))),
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
    let x = n.input(0)?;
    b.scatter_elements(x, n.input(1)?, n.input(2)?, n.axis(b, x, 0)?, reduction(n)?)
}

fn reverse_sequence(b: &mut Builder, n: &Node) -> Result<Value> {
    b.reverse_sequences(n.input(0)?, n.input(1)?, n.or("time_axis", 0)?, n.or("batch_axis", 1)?)
}

fn trilu(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let rank = rank_from(b, x, 2)?;
    let diagonal = diagonals(b, b.dim(x, rank - 2), b.dim(x, rank - 1))?;
    let diagonal = b.cast(diagonal, DType::I64)?;
    let k = n.optional(1).unwrap_or_else(|| b.scalar(0i64));
    let k = b.reshape(k, &[])?;
    let kept = if n.or("upper", true)? { b.greater_equal(diagonal, k)? } else { b.greater_equal(k, diagonal)? };
    where_or(b, kept, x, 0.0)
}
