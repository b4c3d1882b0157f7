//! Results whose order or size depends on the data. Positions are `i32`, and ties go to the lower one.

use super::{Builder, Loop, Step, counted_loop};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Extension, Op, Value};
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

impl Builder {
    /// The `k` greatest or least elements along an axis, in order, and their positions.
    pub fn top_k(&mut self, x: Value, axis: usize, k: Expr, largest: bool) -> Result<(Value, Value)> {
        self.check(k.minimum(self.dim(x, axis) - k), &format!("k, {k}, must be from 0 to {}", self.dim(x, axis)))?;
        let order = self.arg_sort(x, axis, largest)?;
        let positions = self.slice_axis(order, axis, Expr::ZERO, k)?;
        Ok((self.gather_elements(x, positions, axis)?, positions))
    }

    /// `[rank, count]`: the index of each element that is not zero, in row-major order.
    pub fn non_zero(&mut self, x: Value) -> Result<Value> {
        let (shape, mask) = (self.shape(x), self.cast(x, DType::Bool)?);
        let mask = self.reshape(mask, &[self.ty(x).elements()])?;
        let mut rest = self.true_positions(mask)?;
        if shape.is_empty() {
            return self.full(&[Expr::ZERO, self.dim(rest, 0)], Scalar::from(0));
        }
        rest = self.unsqueeze(rest, 0)?;
        let mut rows = Vec::new();
        for &extent in shape[1..].iter().rev() {
            let extent = self.size(DType::I32, extent)?;
            rows.push(self.truncated_mod(rest, extent)?);
            rest = self.div(rest, extent)?;
        }
        rows.push(rest);
        rows.reverse();
        self.concat(&rows, 0)
    }

    /// The entries of an axis where a vector of booleans is true. Those past the vector's end are dropped.
    pub fn compress(&mut self, x: Value, mask: Value, axis: usize) -> Result<Value> {
        ensure!(self.rank(mask) == 1, "the condition must have rank 1, but is {}", self.ty(mask));
        let mask = self.slice_axis(mask, 0, Expr::ZERO, self.dim(mask, 0).minimum(self.dim(x, axis)))?;
        let positions = self.true_positions(mask)?;
        self.gather(x, positions, axis, 0)
    }

    /// In ascending order if `sorted`, and else in the order of first occurrence.
    pub fn unique(&mut self, x: Value, sorted: bool) -> Result<Unique> {
        let shape = self.shape(x);
        ensure!(!shape.is_empty(), "a tensor of rank 0 has no entries to compare");
        let rows = self.reshape(x, &[shape[0], shape[1..].iter().copied().product()])?;
        let order = self.row_order(rows)?;
        let rows = self.gather(rows, order, 0, 0)?;
        let is_new = self.differs_from_previous(rows)?;
        let (starts, group) = (self.true_positions(is_new)?, self.rank_among_true(is_new)?);

        let (zeros, ones) = (self.full(&[shape[0]], Scalar::from(0))?, self.full(&[shape[0]], Scalar::from(1))?);
        let counts = self.scatter_elements(zeros, group, ones, 0, Some(ReduceOp::Sum))?;
        let mut counts = self.slice_axis(counts, 0, Expr::ZERO, self.dim(starts, 0))?;
        let mut first = self.gather(order, starts, 0, 0)?;
        let mut inverse = self.scatter_elements(zeros, order, group, 0, None)?;
        if !sorted {
            let by_occurrence = self.arg_sort(first, 0, false)?;
            let new_position = self.arg_sort(by_occurrence, 0, false)?;
            first = self.gather(first, by_occurrence, 0, 0)?;
            counts = self.gather(counts, by_occurrence, 0, 0)?;
            inverse = self.gather(new_position, inverse, 0, 0)?;
        }
        Ok(Unique { values: self.gather(x, first, 0, 0)?, first, inverse, counts })
    }

    fn arg_sort(&mut self, x: Value, axis: usize, descending: bool) -> Result<Value> {
        self.op(Op::Extension(Extension::ArgSort { axis, descending }), &[x])
    }

    /// For each entry of a vector of booleans, one less than the number of true ones up to and including it.
    fn rank_among_true(&mut self, mask: Value) -> Result<Value> {
        let ones = self.cast(mask, DType::I32)?;
        let running = self.cumulative(ReduceOp::Sum, ones, 0, false, false)?;
        self.binary_scalar(Binary::Sub, running, 1.0)
    }

    /// Where a vector of booleans is true.
    fn true_positions(&mut self, mask: Value) -> Result<Value> {
        let length = self.dim(mask, 0);
        // The false ones all go to one spare place at the end.
        let (place, spare) = (self.rank_among_true(mask)?, self.size(DType::I32, length)?);
        let (place, all) = (self.select(mask, place, spare)?, self.iota(length)?);
        let buffer = self.full(&[length + 1], Scalar::from(0))?;
        let packed = self.scatter_elements(buffer, place, all, 0, None)?;
        let (packed, ones) = (self.slice_axis(packed, 0, Expr::ZERO, length)?, self.cast(mask, DType::I32)?);
        let count = self.reduce(ReduceOp::Sum, ones, &[0], false)?;
        self.truncate(packed, 0, count)
    }

    /// The lexicographic order of a matrix's rows, from a stable sort by each column, last first.
    fn row_order(&mut self, rows: Value) -> Result<Value> {
        let (columns, unsorted) = (self.transpose(rows, &[1, 0])?, self.iota(self.dim(rows, 0))?);
        let columns = self.reverse(columns, 0)?;
        let spec = Loop { limit: self.dim(rows, 1), carried: &[unsorted], running: None };
        let sorted = counted_loop(self, &spec, |b, step, order| {
            let column = b.row(columns, step)?;
            let keys = b.gather(column, order[0], 0, 0)?;
            let by_key = b.arg_sort(keys, 0, false)?;
            Ok(Step { carried: vec![b.gather(order[0], by_key, 0, 0)?], stacked: Vec::new(), running: None })
        })?;
        Ok(sorted.carried[0])
    }

    /// True for the first row, and for each that is not the one before it. Two NaNs count as the same.
    fn differs_from_previous(&mut self, rows: Value) -> Result<Value> {
        let all = self.iota(self.dim(rows, 0))?;
        let before = self.binary_scalar(Binary::Sub, all, 1.0)?;
        let before = self.binary_scalar(Binary::Maximum, before, 0.0)?;
        let previous = self.gather(rows, before, 0, 0)?;
        let mut same = self.equal(rows, previous)?;
        if self.dtype(rows).is_float() {
            let (own, other) = (self.is_nan(rows)?, self.is_nan(previous)?);
            let both = self.and(own, other)?;
            same = self.or(same, both)?;
        }
        let same = self.reduce(ReduceOp::Min, same, &[1], false)?;
        let (differs, is_first) = (self.not(same)?, self.binary_scalar(Binary::Equal, all, 0.0)?);
        self.or(differs, is_first)
    }
}
