//! Padding between elements, and reductions over sliding windows.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, bail, ensure, error};

use super::{combiner, for_each_axis};
use crate::file::options::{ReduceWindow, StablehloPad, StablehloReduceWindow};
use crate::importer::Importer;
use crate::node::{Node, Operand};

/// An empty list stands for all ones.
fn factors(what: &str, values: &[i64], rank: usize) -> Result<Vec<i64>> {
    ensure!(values.iter().all(|&value| value > 0), "its {what} {values:?} must be positive");
    if values.is_empty() { Ok(vec![1; rank]) } else { for_each_axis(what, values, rank).map(Vec::from) }
}

pub fn dilate(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, steps) = (n.input(0)?, b.require_ints(n.input(1)?)?);
    ops::spread(b, x, &factors("dilations", &steps, b.rank(x))?, n.input(2)?)
}

/// A negative margin crops.
pub fn pad(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, fill, o): (_, _, StablehloPad) = (n.input(0)?, n.input(1)?, n.options()?);
    let rank = b.rank(x);
    let steps: Vec<i64> = for_each_axis("gaps", &o.between, rank)?.iter().map(|gap| gap + 1).collect();
    let x = ops::spread(b, x, &factors("gaps plus one", &steps, rank)?, fill)?;
    let margins = for_each_axis("margins", &o.before, rank)?.iter().zip(for_each_axis("margins", &o.after, rank)?);
    ops::pad_with(b, x, &margins.map(|(&before, &after)| [before.into(), after.into()]).collect::<Vec<_>>(), fill)
}

pub fn reduce_window(b: &mut Builder, n: &Node) -> Result<Value> {
    let op = match n.options::<ReduceWindow>()?.function {
        1 => ReduceOp::Sum,
        2 => ReduceOp::Product,
        3 | 5 => ReduceOp::Min,
        4 | 6 => ReduceOp::Max,
        function => bail!("its function {function} is unknown"),
    };
    let [sizes, strides, dilations] = [2, 3, 4].map(|position| b.require_ints(n.input(position)?));
    slide(b, op, n.input(0)?, n.input(1)?, [&sizes?, &strides?, &dilations?])
}

pub fn reduce_window_by_subgraph(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (x, initial, o): (_, _, StablehloReduceWindow) = (n.input(0)?, n.input(1)?, n.options()?);
    let op = combiner(importer, o.body)?.ok_or_else(|| error!("subgraph {} combines nothing", o.body))?;
    let b = &mut importer.b;
    let mut x = ops::spread(b, x, &factors("input dilations", &o.input_dilations, b.rank(x))?, initial)?;
    if !o.padding.is_empty() {
        let margins = for_each_axis("margins", &o.padding, 2 * b.rank(x))?.as_chunks().0;
        x = ops::pad_with(b, x, &margins.iter().map(|pair| pair.map(Expr::from)).collect::<Vec<_>>(), initial)?;
    }
    Ok(vec![Operand::Tensor(slide(b, op, x, initial, [&o.sizes, &o.strides, &o.dilations])?)])
}

/// Reduces each window that fits, one axis after another, and then takes in the initial value.
fn slide(b: &mut Builder, op: ReduceOp, x: Value, initial: Value, window: [&[i64]; 3]) -> Result<Value> {
    let (rank, dtype) = (b.rank(x), b.dtype(x));
    let (sizes, strides) = (factors("window sizes", window[0], rank)?, factors("strides", window[1], rank)?);
    let mut x = x;
    for (axis, dilation) in factors("dilations", window[2], rank)?.into_iter().enumerate() {
        let (size, stride) = (sizes[axis], strides[axis]);
        let count = (b.dim(x, axis) - (size - 1) * dilation).maximum(0).ceil_div(stride);
        if size == 1 || count == Expr::ZERO {
            x = b.slice_stepping(x, axis, Expr::ZERO, count, stride)?;
            continue;
        }
        let (starts, taps) = (multiples(b, count, stride)?, multiples(b, size.into(), dilation)?);
        let starts = b.unsqueeze(starts, 1)?;
        let positions = b.add(starts, taps)?;
        let windows = ops::gather(b, x, positions, axis, 0)?;
        x = b.reduce(op, windows, &[axis + 1], false)?;
    }
    let initial = b.reshape(initial, &[])?;
    if b.as_scalar(initial) == Some(op.identity(dtype)) {
        return Ok(x);
    }
    let layers = [b.broadcast_to(initial, &b.shape(x))?, x];
    let both = ops::stack(b, &layers, 0)?;
    b.reduce(op, both, &[0], false)
}

fn multiples(b: &mut Builder, count: Expr, step: i64) -> Result<Value> {
    let (positions, step) = (b.iota(count)?, b.size(DType::I32, step.into())?);
    b.mul(positions, step)
}
