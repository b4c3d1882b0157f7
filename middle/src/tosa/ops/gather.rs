//! Gathers and scatters. A negative index counts from the end; any other outside its axis is a run-time error.

use std::ops::Range;

use super::{entry, positions, product};
use crate::scalar::ReduceOp;
use crate::tosa::{Builder, Op, Value};
use crate::{DType, Expr, Result, TensorType, ensure};

/// `x [B.., O.., K, I..]` and `indices [B.., W..]` give `[B.., O.., W.., I..]`.
pub fn gather(b: &mut Builder, x: Value, indices: Value, axis: usize, batch_dims: usize) -> Result<Value> {
    let extent = b.expect_axis(x, axis)?;
    ensure!(batch_dims <= axis.min(b.rank(indices)), "a gather cannot have {batch_dims} batch axes here");
    let indices = wrap_indices(b, indices, extent)?;
    let (shape, index_shape) = (b.shape(x), b.shape(indices));
    let (picks, inner) = (&index_shape[batch_dims..], &shape[axis + 1..]);
    let result_shape = [&shape[..axis], picks, inner].concat();
    if product(&index_shape) == Expr::ONE
        && let Some(&[index]) = b.as_sizes(indices).as_deref()
        && !index.is_negative()
        && !extent.is_at_most(index)
    {
        let row = b.slice_axis(x, axis, index, Expr::ONE)?;
        return b.reshape(row, &result_shape);
    }
    let (batch, outer) = (batch(b, x, indices, batch_dims)?, product(&shape[batch_dims..axis]));
    let indices = b.reshape(indices, &[batch, Expr::ONE, product(picks)])?;
    let indices = b.tile(indices, &[Expr::ONE, outer, Expr::ONE])?;
    gather_rows(b, x, indices, [batch * outer, extent, product(inner)], product(picks), &result_shape)
}

/// The last axis of `indices` holds coordinates in the axes of `x` that follow the batch axes.
pub fn gather_nd(b: &mut Builder, x: Value, indices: Value, batch_dims: usize) -> Result<Value> {
    let (flat, end) = flatten_coordinates(b, x, indices, batch_dims)?;
    let (batch, shape, picks) = (batch(b, x, indices, batch_dims)?, b.shape(x), b.shape(flat));
    let rows = [batch, product(&shape[batch_dims..end]), product(&shape[end..])];
    gather_rows(b, x, flat, rows, product(&picks[batch_dims..]), &[&picks, &shape[end..]].concat())
}

/// Each element of `indices` replaces its own coordinate along `axis`.
pub fn gather_elements(b: &mut Builder, mut x: Value, indices: Value, axis: usize) -> Result<Value> {
    let extent = b.expect_axis(x, axis)?;
    ensure!(b.rank(x) == b.rank(indices), "indices must have the rank of {}", b.ty(x));
    let last = b.rank(x) - 1;
    for other in (0..=last).filter(|&other| other != axis) {
        x = b.slice_axis(x, other, Expr::ZERO, b.dim(indices, other))?;
    }
    let indices = wrap_indices(b, indices, extent)?;
    let (x, indices) = (b.move_axis(x, axis, last)?, b.move_axis(indices, axis, last)?);
    let shape = b.shape(indices);
    let result = gather_rows(b, x, indices, [product(&shape[..last]), extent, Expr::ONE], shape[last], &shape)?;
    b.move_axis(result, last, axis)
}

pub fn scatter_nd(
    b: &mut Builder,
    x: Value,
    indices: Value,
    updates: Value,
    combine: Option<ReduceOp>,
) -> Result<Value> {
    let (flat, end) = flatten_coordinates(b, x, indices, 0)?;
    scatter_rows(b, x, flat, updates, 0..end, combine)
}

pub fn scatter_elements(
    b: &mut Builder,
    x: Value,
    indices: Value,
    updates: Value,
    axis: usize,
    combine: Option<ReduceOp>,
) -> Result<Value> {
    let (extent, shape) = (b.expect_axis(x, axis)?, b.shape(x));
    ensure!(shape.len() == b.rank(indices), "indices must have the rank of {}", b.ty(x));
    let indices = wrap_indices(b, indices, extent)?;
    let (picks, updates) = (b.shape(indices), conform_updates(b, updates, x, b.shape(indices))?);
    // Axes that the indices cover whole are batches, which are independent, if they lie together.
    let covers = |other: usize| other != axis && picks[other] == shape[other];
    let last = shape.len() - 1;
    if axis < last && product(&shape[..axis]) == Expr::ONE && (0..=last).all(|other| other == axis || covers(other)) {
        let [x, indices, updates] = [x, indices, updates].map(|operand| b.move_axis(operand, axis, last));
        let scattered = scatter_rows(b, x?, indices?, updates?, last..last + 1, combine)?;
        return b.move_axis(scattered, last, axis);
    }
    let batch_dims = (0..axis).take_while(|&other| covers(other)).count();
    let mut coordinates = vec![indices; shape.len()];
    for other in (batch_dims..shape.len()).filter(|&other| other != axis) {
        let steps = positions(b, picks[other], other, shape.len())?;
        coordinates[other] = b.cast(steps, b.dtype(indices))?;
    }
    let flat = flat_index(b, &coordinates[batch_dims..], &shape[batch_dims..])?;
    scatter_rows(b, x, flat, updates, batch_dims..shape.len(), combine)
}

fn gather_rows(
    b: &mut Builder,
    x: Value,
    indices: Value,
    rows: [Expr; 3],
    picks: Expr,
    shape: &[Expr],
) -> Result<Value> {
    let operands = [b.reshape(x, &rows)?, b.reshape(indices, &[rows[0], picks])?];
    let gathered = b.op(Op::Gather, &operands)?;
    b.reshape(gathered, shape)
}

/// `flat` holds positions in some `axes` of `x`. It shares those before them with `x`.
fn scatter_rows(
    b: &mut Builder,
    x: Value,
    flat: Value,
    updates: Value,
    axes: Range<usize>,
    combine: Option<ReduceOp>,
) -> Result<Value> {
    let (shape, picks) = (b.shape(x), b.shape(flat));
    let updates = conform_updates(b, updates, x, [&picks, &shape[axes.end..]].concat())?;
    let [batch, count, channels] = [&shape[..axes.start], &picks[axes.start..], &shape[axes.end..]].map(product);
    let operands = [
        b.reshape(x, &[batch, product(&shape[axes]), channels])?,
        b.reshape(flat, &[batch, count])?,
        b.reshape(updates, &[batch, count, channels])?,
    ];
    let scattered = b.op(Op::Scatter { combine }, &operands)?;
    b.reshape(scattered, &shape)
}

fn conform_updates(b: &mut Builder, updates: Value, x: Value, shape: Vec<Expr>) -> Result<Value> {
    b.conform(updates, &TensorType::new(b.dtype(x), shape), "the updates and the places that they go to")
}

fn batch(b: &mut Builder, x: Value, indices: Value, batch_dims: usize) -> Result<Expr> {
    let what = "the batches of values and indices";
    (0..batch_dims).map(|axis| b.require_equal(b.dim(x, axis), b.dim(indices, axis), what)).product()
}

fn wrap_indices(b: &mut Builder, indices: Value, extent: Expr) -> Result<Value> {
    let dtype = b.dtype(indices);
    ensure!(dtype.is_integer(), "indices must be integers, not {dtype}");
    let signed = if dtype.bytes() < 4 || dtype == DType::I32 { DType::I32 } else { DType::I64 };
    let indices = b.cast(indices, signed)?;
    if dtype.is_unsigned() {
        return Ok(indices);
    }
    let (is_negative, extent) = (b.is_negative(indices)?, b.size(signed, extent)?);
    let from_end = b.add(indices, extent)?;
    b.select(is_negative, from_end, indices)
}

/// Row-major positions from the coordinates along the last axis of `indices`, and the axis after those indexed.
fn flatten_coordinates(b: &mut Builder, x: Value, indices: Value, first: usize) -> Result<(Value, usize)> {
    let last = b.axis(indices, -1)?;
    let count = b.static_dims(indices, last..last + 1, "the number of coordinates in an index")?[0];
    let fits = first <= last && count > 0 && first + count <= b.rank(x);
    ensure!(fits, "{} cannot index {}", b.ty(indices), b.ty(x));
    let extents = b.shape(x)[first..first + count].to_vec();
    let mut coordinates = Vec::new();
    for (position, &extent) in extents.iter().enumerate() {
        let coordinate = entry(b, indices, last, position)?;
        coordinates.push(wrap_indices(b, coordinate, extent)?);
    }
    Ok((flat_index(b, &coordinates, &extents)?, first + count))
}

/// Gives -1 where any coordinate is outside its extent, so that it cannot land in another row.
fn flat_index(b: &mut Builder, coordinates: &[Value], extents: &[Expr]) -> Result<Value> {
    if let [only] = coordinates {
        return Ok(*only);
    }
    let (zero, outside) = (b.scalar_like(coordinates[0], 0.0), b.scalar_like(coordinates[0], -1.0));
    let (mut flat, mut is_inside) = (zero, b.scalar(true));
    for (&coordinate, &extent) in coordinates.iter().zip(extents) {
        let extent = b.size(b.dtype(coordinate), extent)?;
        for bound in [b.greater_equal(coordinate, zero)?, b.less(coordinate, extent)?] {
            is_inside = b.and(is_inside, bound)?;
        }
        let row = b.mul(flat, extent)?;
        flat = b.add(row, coordinate)?;
    }
    b.select(is_inside, flat, outside)
}
