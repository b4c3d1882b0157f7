//! Operators that only move elements.

use tosac_middle::tosa::{Builder, Op, Value, ops};
use tosac_middle::{Expr, Result};

use super::Lowering::One;
use super::Table;
use super::node::{Node, extents, margins, sizes};
use crate::schema::{Axis, Transpose};

pub const OPERATORS: Table = &[
    ("CONCAT", One(|b, n| n.apply(b, Op::Concat { axis: axis(n)? }))),
    ("GATHER", One(|b, n| n.apply(b, Op::Gather))),
    ("PAD", One(pad)),
    ("RESHAPE", One(|b, n| with_shape(b, n, ops::reshape_inferring))),
    ("REVERSE", One(|b, n| n.apply(b, Op::Reverse { axis: axis(n)? }))),
    ("SCATTER", One(|b, n| n.apply(b, Op::Scatter { combine: None }))),
    ("SLICE", One(slice)),
    ("TILE", One(|b, n| with_shape(b, n, Builder::tile))),
    (
        "TRANSPOSE",
        One(|b, n| n.apply(b, Op::Transpose { perms: sizes("order", &n.attributes::<Transpose>()?.perms)? })),
    ),
];

fn axis(n: &Node) -> Result<usize> {
    Ok(sizes("axis", &[n.attributes::<Axis>()?.axis])?[0])
}

type WithShape = fn(&mut Builder, Value, &[Expr]) -> Result<Value>;

fn with_shape(b: &mut Builder, n: &Node, build: WithShape) -> Result<Value> {
    let [x, shape] = n.operands()?;
    let shape = extents(b, shape)?;
    build(b, x, &shape)
}

fn pad(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, padding, value] = n.operands()?;
    let padding = margins(extents(b, padding)?)?;
    ops::pad_with(b, x, &padding, value)
}

fn slice(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, start, size] = n.operands()?;
    let (start, size) = (extents(b, start)?, extents(b, size)?);
    b.op(Op::Slice { start, size, step: vec![1; b.rank(x)] }, &[x])
}
