//! Results whose order or size depends on the data. Positions are `i32`, and ties go to the lower one.

use super::{
    Loop, Step, arg_max, counted_loop, cumulative, gather, gather_elements, product, row, scatter_elements,
    truncated_mod,
};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Builder, Extension, Op, Value};
use crate::{DType, Expr, Result, Scalar, ensure};

/// The distinct entries along a tensor's first axis.
pub struct Unique {
    pub values: Value,
    /// Where each first occurs.
    pub first: Value,
    /// For each entry of the input, its position in `values`.
    pub inverse: Value,
    pub counts: Value,
}

/// The `k` greatest or least elements along an axis, in order, and their positions.
pub fn top_k(b: &mut Builder, x: Value, axis: usize, k: Expr, largest: bool) -> Result<(Value, Value)> {
    b.check(k.minimum(b.dim(x, axis) - k), &format!("k, {k}, must be from 0 to {}", b.dim(x, axis)))?;
    let positions = if k == Expr::ONE && largest {
        arg_max(b, x, axis, false).and_then(|best| b.unsqueeze(best, axis))?
    } else {
        b.op(Op::Extension(Extension::ArgSort { axis, descending: largest, count: k }), &[x])?
    };
    Ok((gather_elements(b, x, positions, axis)?, positions))
}

/// `[rank, count]`: the index of each element that is not zero, in row-major order.
pub fn non_zero(b: &mut Builder, x: Value) -> Result<Value> {
    let (shape, mask) = (b.shape(x), b.cast(x, DType::Bool)?);
    let mask = b.reshape(mask, &[b.ty(x).elements()])?;
    let mut rest = true_positions(b, mask)?;
    if shape.is_empty() {
        return b.full(&[Expr::ZERO, b.dim(rest, 0)], Scalar::from(0));
    }
    rest = b.unsqueeze(rest, 0)?;
    let mut rows = Vec::new();
    for &extent in shape[1..].iter().rev() {
        let extent = b.size(DType::I32, extent)?;
        rows.push(truncated_mod(b, rest, extent)?);
        rest = b.div(rest, extent)?;
    }
    rows.push(rest);
    rows.reverse();
    b.concat(&rows, 0)
}

/// The entries of an axis where a vector of booleans is true. Those past the vector's end are dropped.
pub fn compress(b: &mut Builder, x: Value, mask: Value, axis: usize) -> Result<Value> {
    ensure!(b.rank(mask) == 1, "the condition must have rank 1, but is {}", b.ty(mask));
    let mask = b.slice_axis(mask, 0, Expr::ZERO, b.dim(mask, 0).minimum(b.dim(x, axis)))?;
    let positions = true_positions(b, mask)?;
    gather(b, x, positions, axis, 0)
}

/// In ascending order if `sorted`, and else in the order of first occurrence.
pub fn unique(b: &mut Builder, x: Value, sorted: bool) -> Result<Unique> {
    let shape = b.shape(x);
    ensure!(!shape.is_empty(), "a tensor of rank 0 has no entries to compare");
    let rows = b.reshape(x, &[shape[0], product(&shape[1..])])?;
    let order = row_order(b, rows)?;
    let rows = gather(b, rows, order, 0, 0)?;
    let is_new = differs_from_previous(b, rows)?;
    let (starts, group) = (true_positions(b, is_new)?, rank_among_true(b, is_new)?);

    let (zeros, end) = (b.full(&[shape[0]], Scalar::from(0))?, b.sizes(DType::I32, vec![1], vec![shape[0]])?);
    let bounds = b.concat(&[starts, end], 0)?;
    let ends = b.slice_axis(bounds, 0, Expr::ONE, b.dim(starts, 0))?;
    let mut counts = b.sub(ends, starts)?;
    let mut first = gather(b, order, starts, 0, 0)?;
    let mut inverse = scatter_elements(b, zeros, order, group, 0, None)?;
    if !sorted {
        let by_occurrence = ascending_order(b, first)?;
        let new_position = ascending_order(b, by_occurrence)?;
        first = gather(b, first, by_occurrence, 0, 0)?;
        counts = gather(b, counts, by_occurrence, 0, 0)?;
        inverse = gather(b, new_position, inverse, 0, 0)?;
    }
    Ok(Unique { values: gather(b, x, first, 0, 0)?, first, inverse, counts })
}

fn ascending_order(b: &mut Builder, vector: Value) -> Result<Value> {
    b.op(Op::Extension(Extension::ArgSort { axis: 0, descending: false, count: b.dim(vector, 0) }), &[vector])
}

/// For each entry of a vector of booleans, one less than the number of true ones up to and including it.
fn rank_among_true(b: &mut Builder, mask: Value) -> Result<Value> {
    let ones = b.cast(mask, DType::I32)?;
    let running = cumulative(b, ReduceOp::Sum, ones, 0, false, false)?;
    b.binary_scalar(Binary::Sub, running, 1.0)
}

/// Where a vector of booleans is true.
pub fn true_positions(b: &mut Builder, mask: Value) -> Result<Value> {
    let (all, ones) = (b.iota(b.dim(mask, 0))?, b.cast(mask, DType::I32)?);
    let count = b.reduce(ReduceOp::Sum, ones, &[0], false)?;
    let found = b.truncate(all, 0, count)?;
    b.op(Op::Extension(Extension::ArgSort { axis: 0, descending: true, count: b.dim(found, 0) }), &[mask])
}

/// The lexicographic order of a matrix's rows, from a stable sort by each column, last first.
fn row_order(b: &mut Builder, rows: Value) -> Result<Value> {
    let (columns, unsorted) = (b.transpose(rows, &[1, 0])?, b.iota(b.dim(rows, 0))?);
    let columns = b.reverse(columns, 0)?;
    let spec = Loop { limit: b.dim(rows, 1), carried: &[unsorted], running: None };
    let sorted = counted_loop(b, &spec, |b, step, order| {
        let column = row(b, columns, step)?;
        let keys = gather(b, column, order[0], 0, 0)?;
        let by_key = ascending_order(b, keys)?;
        Ok(Step { carried: vec![gather(b, order[0], by_key, 0, 0)?], stacked: Vec::new(), running: None })
    })?;
    Ok(sorted.carried[0])
}

/// True for the first row, and for each that is not the one before it. Two NaNs count as the same.
fn differs_from_previous(b: &mut Builder, rows: Value) -> Result<Value> {
    let all = b.iota(b.dim(rows, 0))?;
    let before = b.binary_scalar(Binary::Sub, all, 1.0)?;
    let before = b.binary_scalar(Binary::Maximum, before, 0.0)?;
    let previous = gather(b, rows, before, 0, 0)?;
    let mut same = b.equal(rows, previous)?;
    if b.dtype(rows).is_float() {
        let (own, other) = (b.is_nan(rows)?, b.is_nan(previous)?);
        let both = b.and(own, other)?;
        same = b.or(same, both)?;
    }
    let same = b.reduce(ReduceOp::Min, same, &[1], false)?;
    let (differs, is_first) = (b.not(same)?, b.binary_scalar(Binary::Equal, all, 0.0)?);
    b.or(differs, is_first)
}
