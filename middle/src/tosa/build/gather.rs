//! Gathers and scatters. A negative index counts from the end; any other outside its axis is a run-time error.

use super::Builder;
use super::shape::product;
use crate::scalar::ReduceOp;
use crate::tosa::{Op, Value};
use crate::{DType, Expr, Result, ensure};

impl Builder {
    /// `x [B.., O.., K, I..]` and `indices [B.., W..]` give `[B.., O.., W.., I..]`.
    pub fn gather(&mut self, x: Value, indices: Value, axis: usize, batch_dims: usize) -> Result<Value> {
        let extent = self.expect_axis(x, axis)?;
        ensure!(batch_dims <= axis.min(self.rank(indices)), "a gather cannot have {batch_dims} batch axes here");
        let indices = self.wrap_indices(indices, extent)?;
        let (shape, index_shape) = (self.shape(x), self.shape(indices));
        let (picks, inner) = (&index_shape[batch_dims..], &shape[axis + 1..]);
        let result_shape = [&shape[..axis], picks, inner].concat();
        if product(&index_shape) == Expr::ONE
            && let Some(&[index]) = self.as_sizes(indices).as_deref()
            && !index.is_negative()
            && !extent.is_at_most(index)
        {
            let row = self.slice_axis(x, axis, index, Expr::ONE)?;
            return self.reshape(row, &result_shape);
        }
        let (batch, outer) = (self.batch(x, indices, batch_dims)?, product(&shape[batch_dims..axis]));
        let indices = self.reshape(indices, &[batch, Expr::ONE, product(picks)])?;
        let indices = self.tile(indices, &[Expr::ONE, outer, Expr::ONE])?;
        self.gather_rows(x, indices, [batch * outer, extent, product(inner)], product(picks), &result_shape)
    }

    /// The last axis of `indices` holds coordinates in the axes of `x` that follow the batch axes.
    pub fn gather_nd(&mut self, x: Value, indices: Value, batch_dims: usize) -> Result<Value> {
        let (flat, end) = self.flatten_coordinates(x, indices, batch_dims)?;
        let (batch, shape, picks) = (self.batch(x, indices, batch_dims)?, self.shape(x), self.shape(flat));
        let rows = [batch, product(&shape[batch_dims..end]), product(&shape[end..])];
        self.gather_rows(x, flat, rows, product(&picks[batch_dims..]), &[&picks, &shape[end..]].concat())
    }

    /// Each element of `indices` replaces its own coordinate along `axis`.
    pub fn gather_elements(&mut self, mut x: Value, indices: Value, axis: usize) -> Result<Value> {
        let extent = self.expect_axis(x, axis)?;
        ensure!(self.rank(x) == self.rank(indices), "indices must have the rank of {}", self.ty(x));
        let last = self.rank(x) - 1;
        for other in (0..=last).filter(|&other| other != axis) {
            x = self.slice_axis(x, other, Expr::ZERO, self.dim(indices, other))?;
        }
        let indices = self.wrap_indices(indices, extent)?;
        let (x, indices) = (self.move_axis(x, axis, last)?, self.move_axis(indices, axis, last)?);
        let shape = self.shape(indices);
        let result = self.gather_rows(x, indices, [product(&shape[..last]), extent, Expr::ONE], shape[last], &shape)?;
        self.move_axis(result, last, axis)
    }

    pub fn scatter_nd(&mut self, x: Value, indices: Value, updates: Value, combine: Option<ReduceOp>) -> Result<Value> {
        let (flat, end) = self.flatten_coordinates(x, indices, 0)?;
        self.scatter_rows(x, flat, updates, end, combine)
    }

    pub fn scatter_elements(
        &mut self,
        x: Value,
        indices: Value,
        updates: Value,
        axis: usize,
        combine: Option<ReduceOp>,
    ) -> Result<Value> {
        let (extent, shape) = (self.expect_axis(x, axis)?, self.shape(x));
        ensure!(shape.len() == self.rank(indices), "indices must have the rank of {}", self.ty(x));
        let indices = self.wrap_indices(indices, extent)?;
        let mut coordinates = vec![indices; shape.len()];
        for other in (0..shape.len()).filter(|&other| other != axis) {
            let mut along = vec![Expr::ONE; shape.len()];
            along[other] = self.dim(indices, other);
            let positions = self.iota(along[other])?;
            let positions = self.cast(positions, self.dtype(indices))?;
            coordinates[other] = self.reshape(positions, &along)?;
        }
        let flat = self.flat_index(&coordinates, &shape)?;
        self.scatter_rows(x, flat, updates, shape.len(), combine)
    }

    fn gather_rows(&mut self, x: Value, indices: Value, rows: [Expr; 3], picks: Expr, shape: &[Expr]) -> Result<Value> {
        let operands = [self.reshape(x, &rows)?, self.reshape(indices, &[rows[0], picks])?];
        let gathered = self.op(Op::Gather, &operands)?;
        self.reshape(gathered, shape)
    }

    /// `flat` holds positions in the first `axes` axes of `x`.
    fn scatter_rows(
        &mut self,
        x: Value,
        flat: Value,
        updates: Value,
        axes: usize,
        combine: Option<ReduceOp>,
    ) -> Result<Value> {
        let (shape, picks) = (self.shape(x), self.shape(flat));
        let expected = crate::TensorType::new(self.dtype(x), [&picks, &shape[axes..]].concat());
        let updates = self.conform(updates, &expected, "the updates and the places that they go to")?;
        let operands = [
            self.reshape(x, &[Expr::ONE, product(&shape[..axes]), product(&shape[axes..])])?,
            self.reshape(flat, &[Expr::ONE, product(&picks)])?,
            self.reshape(updates, &[Expr::ONE, product(&picks), product(&shape[axes..])])?,
        ];
        let scattered = self.op(Op::Scatter { combine }, &operands)?;
        self.reshape(scattered, &shape)
    }

    fn batch(&mut self, x: Value, indices: Value, batch_dims: usize) -> Result<Expr> {
        let what = "the batches of values and indices";
        (0..batch_dims).map(|axis| self.require_equal(self.dim(x, axis), self.dim(indices, axis), what)).product()
    }

    fn wrap_indices(&mut self, indices: Value, extent: Expr) -> Result<Value> {
        let dtype = self.dtype(indices);
        ensure!(dtype.is_integer(), "indices must be integers, not {dtype}");
        let signed = if dtype.bytes() < 4 || dtype == DType::I32 { DType::I32 } else { DType::I64 };
        let indices = self.cast(indices, signed)?;
        if dtype.is_unsigned() {
            return Ok(indices);
        }
        let (is_negative, extent) = (self.is_negative(indices)?, self.size(signed, extent)?);
        let from_end = self.add(indices, extent)?;
        self.select(is_negative, from_end, indices)
    }

    /// Row-major positions from the coordinates along the last axis of `indices`, and the axis after those indexed.
    fn flatten_coordinates(&mut self, x: Value, indices: Value, first: usize) -> Result<(Value, usize)> {
        let last = self.axis(indices, -1)?;
        let count = self.static_dims(indices, last..last + 1, "the number of coordinates in an index")?[0];
        let fits = first <= last && count > 0 && first + count <= self.rank(x);
        ensure!(fits, "{} cannot index {}", self.ty(indices), self.ty(x));
        let extents = self.shape(x)[first..first + count].to_vec();
        let mut coordinates = Vec::new();
        for (position, &extent) in extents.iter().enumerate() {
            let coordinate = self.slice_axis(indices, last, position.into(), Expr::ONE)?;
            let coordinate = self.squeeze(coordinate, last)?;
            coordinates.push(self.wrap_indices(coordinate, extent)?);
        }
        Ok((self.flat_index(&coordinates, &extents)?, first + count))
    }

    /// Gives -1 where any coordinate is outside its extent, so that it cannot land in another row.
    fn flat_index(&mut self, coordinates: &[Value], extents: &[Expr]) -> Result<Value> {
        if let [only] = coordinates {
            return Ok(*only);
        }
        let (zero, outside) = (self.scalar_like(coordinates[0], 0.0), self.scalar_like(coordinates[0], -1.0));
        let (mut flat, mut is_inside) = (zero, self.scalar(true));
        for (&coordinate, &extent) in coordinates.iter().zip(extents) {
            let extent = self.size(self.dtype(coordinate), extent)?;
            for bound in [self.greater_equal(coordinate, zero)?, self.less(coordinate, extent)?] {
                is_inside = self.and(is_inside, bound)?;
            }
            let row = self.mul(flat, extent)?;
            flat = self.add(row, coordinate)?;
        }
        self.select(is_inside, flat, outside)
    }
}
