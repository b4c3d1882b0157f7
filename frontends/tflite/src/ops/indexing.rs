//! Gathers and scatters.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Value, ops, wrap_axis};
use tosac_middle::{DType, Expr, Result, Scalar, ensure};

use super::Lowering::One;
use super::Table;
use super::reduction::of_nothing;
use crate::file::options::{Gather, OneHot, ReverseSequence, SparseToDense};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("DYNAMIC_UPDATE_SLICE", One(dynamic_update_slice)),
    ("EMBEDDING_LOOKUP", One(embedding_lookup)),
    ("GATHER", One(gather)),
    ("GATHER_ND", One(|b, n| checked_indices(b, n.input(1)?).and_then(|at| ops::gather_nd(b, n.input(0)?, at, 0)))),
    ("MATRIX_DIAG", One(|b, n| diagonal_matrix(b, n.input(0)?))),
    ("MATRIX_SET_DIAG", One(matrix_set_diag)),
    ("ONE_HOT", One(one_hot)),
    ("REVERSE_SEQUENCE", One(reverse_sequence)),
    ("SCATTER_ND", One(scatter_nd)),
    ("SEGMENT_SUM", One(segment_sum)),
    ("SPARSE_TO_DENSE", One(sparse_to_dense)),
    ("UNSORTED_SEGMENT_MAX", One(|b, n| unsorted_segments(b, n, ReduceOp::Max))),
    ("UNSORTED_SEGMENT_MIN", One(|b, n| unsorted_segments(b, n, ReduceOp::Min))),
    ("UNSORTED_SEGMENT_PROD", One(|b, n| unsorted_segments(b, n, ReduceOp::Product))),
    ("UNSORTED_SEGMENT_SUM", One(|b, n| unsorted_segments(b, n, ReduceOp::Sum))),
];

/// A negative index is an error in TFLite, so it must not count from the end.
pub fn checked_indices(b: &mut Builder, indices: Value) -> Result<Value> {
    ensure!(b.dtype(indices).is_integer(), "its indices have type {}", b.dtype(indices));
    let indices = if b.dtype(indices).bits() < 32 { b.cast(indices, DType::I32)? } else { indices };
    let is_valid = b.binary_scalar(Binary::GreaterEqual, indices, 0.0)?;
    ops::where_or(b, is_valid, indices, i32::MAX.into())
}

/// Positions as `i32`. One that does not fit stays outside every axis.
pub fn saturated(b: &mut Builder, positions: Value) -> Result<Value> {
    let dtype = b.dtype(positions);
    ensure!(dtype.is_integer(), "its indices have type {dtype}");
    let fits = dtype == DType::I32 || dtype.bits() < 32;
    let positions = if fits { positions } else { b.clamp(positions, i32::MIN.into(), i32::MAX.into())? };
    b.cast(positions, DType::I32)
}

pub fn inverse_permutation(order: &[usize]) -> Vec<usize> {
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    inverse.sort_by_key(|&axis| order[axis]);
    inverse
}

pub fn embedding_lookup(b: &mut Builder, n: &Node) -> Result<Value> {
    let rows = checked_indices(b, n.input(0)?)?;
    ops::gather(b, n.input(1)?, rows, 0, 0)
}

fn gather(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, indices, o): (_, _, Gather) = (n.input(0)?, checked_indices(b, n.input(1)?)?, n.options()?);
    let batch_axes = if o.batch_axes < 0 { b.axis(indices, o.batch_axes.into())? } else { o.batch_axes as usize };
    ops::gather(b, x, indices, b.axis(x, o.axis.into())?, batch_axes)
}

fn one_hot(b: &mut Builder, n: &Node) -> Result<Value> {
    let (indices, depth) = (n.input(0)?, n.size(b, 1)?);
    let axis = wrap_axis(n.options::<OneHot>()?.axis.into(), b.rank(indices) + 1)?;
    let indices = b.unsqueeze(indices, axis)?;
    let classes = ops::positions(b, depth, axis, b.rank(indices))?;
    let classes = b.cast(classes, b.dtype(indices))?;
    let is_hot = b.equal(indices, classes)?;
    let (on, off) = (b.reshape(n.input(2)?, &[])?, b.reshape(n.input(3)?, &[])?);
    b.select(is_hot, on, off)
}

fn diagonal_mask(b: &mut Builder, rows: Expr, columns: Expr) -> Result<Value> {
    let (rows, columns) = (ops::positions(b, rows, 0, 2)?, b.iota(columns)?);
    b.equal(rows, columns)
}

fn diagonal_matrix(b: &mut Builder, diagonal: Value) -> Result<Value> {
    let last = b.axis(diagonal, -1)?;
    let mask = diagonal_mask(b, b.dim(diagonal, last), b.dim(diagonal, last))?;
    let rows = b.unsqueeze(diagonal, last)?;
    ops::where_or(b, mask, rows, 0.0)
}

fn matrix_set_diag(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, diagonal) = (n.input(0)?, n.input(1)?);
    let (row_axis, last) = (b.axis(x, -2)?, b.axis(diagonal, -1)?);
    let (rows, columns) = (b.dim(x, row_axis), b.dim(x, row_axis + 1));
    let row = ops::with_extent(b, diagonal, last, columns)?;
    let (row, mask) = (b.unsqueeze(row, last)?, diagonal_mask(b, rows, columns)?);
    b.select(mask, row, x)
}

fn reverse_sequence(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, o): (_, ReverseSequence) = (n.input(0)?, n.options()?);
    ops::reverse_sequences(b, x, n.input(1)?, b.axis(x, o.time_axis.into())?, b.axis(x, o.batch_axis.into())?)
}

fn scatter_nd(b: &mut Builder, n: &Node) -> Result<Value> {
    let (indices, updates, shape) = (checked_indices(b, n.input(0)?)?, n.input(1)?, n.sizes(b, 2)?);
    let zeros = b.full(&shape, Scalar::zero(b.dtype(updates)))?;
    ops::scatter_nd(b, zeros, indices, updates, Some(ReduceOp::Sum))
}

fn sparse_to_dense(b: &mut Builder, n: &Node) -> Result<Value> {
    n.options::<SparseToDense>()?;
    let (indices, shape) = (checked_indices(b, n.input(0)?)?, n.sizes(b, 1)?);
    let indices = ops::reshape_inferring(b, indices, &[Expr::from(-1), shape.len().into()])?;
    let values = b.broadcast_to(n.input(2)?, &[b.dim(indices, 0)])?;
    let background = b.reshape(n.input(3)?, &[])?;
    let background = b.broadcast_to(background, &shape)?;
    ops::scatter_nd(b, background, indices, values, None)
}

/// The start is moved so that the update fits.
fn dynamic_update_slice(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, update) = (n.input(0)?, n.input(1)?);
    let (shape, sizes) = (b.shape(x), b.shape(update));
    ensure!(shape.len() == sizes.len(), "its input is {}, but its update is {}", b.ty(x), b.ty(update));
    // The axes after the last partial one are written whole, as rows.
    let Some(last) = (0..shape.len()).rfind(|&axis| shape[axis] != sizes[axis]) else { return Ok(update) };
    let starts = ops::split(b, n.input(2)?, 0, &vec![Expr::ONE; shape.len()])?;
    let mut coordinates = Vec::new();
    for axis in 0..=last {
        b.check(shape[axis] - sizes[axis], "the update must fit in the input")?;
        let latest = b.size(b.dtype(starts[axis]), shape[axis] - sizes[axis])?;
        let start = b.minimum(starts[axis], latest)?;
        let start = ops::relu(b, start)?;
        let (start, steps) = (b.cast(start, DType::I32)?, ops::positions(b, sizes[axis], axis, last + 2)?);
        let positions = b.add(steps, start)?;
        coordinates.push(b.broadcast_to(positions, &[&sizes[..=last], &[Expr::ONE]].concat())?);
    }
    let indices = b.concat(&coordinates, last + 1)?;
    ops::scatter_nd(b, x, indices, update, None)
}

/// Combines the entries of input 0 that have the same id. An empty segment holds `empty`.
fn segments(b: &mut Builder, n: &Node, ids: Value, count: Expr, op: ReduceOp, empty: Scalar) -> Result<Value> {
    let (x, rank) = (n.input(0)?, b.rank(ids));
    ensure!(rank <= b.rank(x), "its ids have rank {rank}, but its input has rank {}", b.rank(x));
    let (initial, ids) = (b.full(&[&[count], &b.shape(x)[rank..]].concat(), empty)?, b.unsqueeze(ids, rank)?);
    ops::scatter_nd(b, initial, ids, x, Some(op))
}

/// The ids are sorted, and the last one decides the number of segments.
fn segment_sum(b: &mut Builder, n: &Node) -> Result<Value> {
    let (ids, [entries]) = n.ranked(b, 1)?;
    let (ids, zero) = (checked_indices(b, ids)?, Scalar::zero(b.dtype(n.input(0)?)));
    let greatest = b.reduce(ReduceOp::Max, n.input(1)?, &[0], false)?;
    let count = b.binary_scalar(Binary::Add, greatest, 1.0)?;
    let count = ops::relu(b, count)?;
    if let Some(&[count]) = b.as_sizes(count).as_deref() {
        return segments(b, n, ids, count, ReduceOp::Sum, zero);
    }
    let sums = segments(b, n, ids, entries, ReduceOp::Sum, zero)?;
    b.truncate(sums, 0, count)
}

/// An entry with a negative id is left out: it goes to an extra first segment, which is cut off.
fn unsorted_segments(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let (count, empty) = (n.size(b, 2)?, of_nothing(op, b.dtype(n.input(0)?)));
    let ids = b.binary_scalar(Binary::Maximum, n.input(1)?, -1.0)?;
    let ids = b.binary_scalar(Binary::Add, ids, 1.0)?;
    let ids = checked_indices(b, ids)?;
    let combined = segments(b, n, ids, count + 1, op, empty)?;
    b.slice_axis(combined, 0, Expr::ONE, count)
}
