//! Reductions over several axes.

use super::Builder;
use crate::scalar::ReduceOp;
use crate::tosa::{Op, Unary, Value};
use crate::{DType, Expr, Result};

impl Builder {
    /// The axes stay, with extent 1, if `keep`.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, axes: &[usize], keep: bool) -> Result<Value> {
        axes.iter().try_for_each(|&axis| self.expect_axis(x, axis).map(drop))?;
        // Neighbouring axes are reduced as one.
        let (shape, mut merged, mut reduced) = (self.shape(x), Vec::<Expr>::new(), Vec::new());
        for (axis, &extent) in shape.iter().enumerate() {
            match merged.last_mut() {
                Some(last) if axes.contains(&axis) && axes.contains(&(axis - 1)) => *last = *last * extent,
                _ => {
                    reduced.extend(axes.contains(&axis).then_some(merged.len()));
                    merged.push(extent);
                }
            }
        }
        let x = self.reshape(x, &merged)?;
        let result = reduced.into_iter().rev().try_fold(x, |x, axis| self.op(Op::Reduce { op, axis }, &[x]))?;
        let extent = |(axis, extent)| if axes.contains(&axis) { keep.then_some(Expr::ONE) } else { Some(extent) };
        self.reshape(result, &shape.into_iter().enumerate().filter_map(extent).collect::<Vec<_>>())
    }

    pub fn mean(&mut self, x: Value, axes: &[usize], keep: bool) -> Result<Value> {
        let sum = self.reduce(ReduceOp::Sum, x, axes, keep)?;
        let count = (0..self.rank(x)).filter(|axis| axes.contains(axis)).map(|axis| self.dim(x, axis)).product();
        let count = self.size(self.dtype(x), count)?;
        self.div(sum, count)
    }

    /// The `i32` position of the first greatest element, or of the `last`. The axis is removed.
    pub fn arg_max(&mut self, x: Value, axis: usize, last: bool) -> Result<Value> {
        let x = if self.dtype(x) == DType::Bool { self.cast(x, DType::I32)? } else { x };
        if !last {
            return self.op(Op::ArgMax { axis }, &[x]);
        }
        let reversed = self.reverse(x, axis)?;
        let (from_end, end) = (self.arg_max(reversed, axis, false)?, self.size(DType::I32, self.dim(x, axis) - 1)?);
        self.sub(end, from_end)
    }

    pub fn arg_min(&mut self, x: Value, axis: usize, last: bool) -> Result<Value> {
        let flip = match self.dtype(x) {
            DType::Bool => Unary::LogicalNot,
            dtype if dtype.is_float() => Unary::Negate,
            _ => Unary::BitwiseNot,
        };
        let flipped = self.unary(flip, x)?;
        self.arg_max(flipped, axis, last)
    }
}
