//! Operators that ask for a shape, change one, or make a tensor of one.

use tosac_middle::tosa::{Builder, Value, ops, wrap_axis};
use tosac_middle::{DType, Expr, Result, bail, ensure};

use super::Lowering::{Move, One};
use super::Table;
use super::elementwise::activate;
use crate::file::options::{Concatenation, RepeatedTypes, Reshape, Squeeze, Stack};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("BROADCAST_ARGS", One(broadcast_args)),
    ("BROADCAST_TO", Move(|b, n| n.sizes(b, 1).and_then(|shape| b.broadcast_to(n.input(0)?, &shape)))),
    ("CONCATENATION", One(concatenation)),
    ("EXPAND_DIMS", Move(expand_dims)),
    ("FILL", One(|b, n| n.sizes(b, 0).and_then(|shape| b.broadcast_to(single(b, n.input(1)?)?, &shape)))),
    ("PACK", One(pack)),
    ("RANGE", One(|b, n| ops::range(b, n.input(0)?, n.input(1)?, n.input(2)?))),
    ("RANK", One(|b, n| Ok(b.scalar(b.rank(n.input(0)?) as i32)))),
    ("RESHAPE", Move(reshape)),
    ("REVERSE_V2", Move(reverse)),
    ("SHAPE", One(|b, n| n.options().and_then(|_: RepeatedTypes| b.shape_of(n.input(0)?, n.output_dtype(0)?)))),
    ("SQUEEZE", Move(squeeze)),
    ("TILE", Move(|b, n| n.sizes(b, 1).and_then(|multiples| b.tile(n.input(0)?, &multiples)))),
    ("TRANSPOSE", Move(|b, n| n.axes(b, 1, n.input(0)?).and_then(|order| b.transpose(n.input(0)?, &order)))),
];

fn single(b: &Builder, x: Value) -> Result<Value> {
    ensure!(b.rank(x) == 0, "its value is {}, not a scalar", b.ty(x));
    Ok(x)
}

fn broadcast_args(b: &mut Builder, n: &Node) -> Result<Value> {
    let (first, second) = (n.sizes(b, 0)?, n.sizes(b, 1)?);
    let shape = b.broadcast_shapes(&first, &second)?;
    b.sizes(n.output_dtype(0)?, vec![shape.len()], shape)
}

fn concatenation(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: Concatenation = n.options()?;
    let result = b.concat(&n.inputs()?, b.axis(n.input(0)?, o.axis.into())?)?;
    activate(b, result, o.activation)
}

fn expand_dims(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axes) = (n.input(0)?, b.require_ints(n.input(1)?)?);
    let [axis] = axes[..] else { bail!("it lists {} axes, not 1", axes.len()) };
    b.unsqueeze(x, wrap_axis(axis, b.rank(x) + 1)?)
}

fn pack(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, inputs): (Stack, _) = (n.options()?, n.inputs()?);
    ensure!(o.count as usize == inputs.len(), "it counts {} inputs, but has {}", o.count, inputs.len());
    ops::stack(b, &inputs, wrap_axis(o.axis.into(), b.rank(inputs[0]) + 1)?)
}

/// The shape is the second input if that is a vector of `i32`, and else an option.
fn reshape(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, o): (_, Reshape) = (n.input(0)?, n.options()?);
    let shape = match n.optional(1)? {
        Some(shape) if b.rank(shape) == 1 && b.dtype(shape) == DType::I32 => b.require_sizes(shape)?,
        // Old converters wrote a scalar's shape so.
        _ if o.shape == [0] => Vec::new(),
        _ => o.shape.into_iter().map(Expr::from).collect(),
    };
    ops::reshape_inferring(b, x, &shape)
}

fn reverse(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    n.axes(b, 1, x)?.into_iter().try_fold(x, |x, axis| b.reverse(x, axis))
}

fn squeeze(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, o): (_, Squeeze) = (n.input(0)?, n.options()?);
    let axes: Vec<usize> = o.axes.iter().map(|&axis| b.axis(x, axis.into())).collect::<Result<_>>()?;
    ops::squeeze_axes(b, x, &axes)
}
