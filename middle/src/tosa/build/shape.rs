//! Operators that make tensors or rearrange them.

use super::Builder;
use crate::tosa::{Extension, Op, Value};
use crate::{Expr, Result, Scalar, bail, ensure, error};

/// One of `rank` axes, counted from the back where it is negative.
pub fn wrap_axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "axis {axis} is outside a tensor of rank {rank}");
    Ok(axis.rem_euclid(rank) as usize)
}

impl Builder {
    pub fn full(&mut self, shape: &[Expr], value: Scalar) -> Result<Value> {
        let scalar = self.scalar(value);
        self.broadcast_to(scalar, shape)
    }

    /// `0, 1, ..., extent - 1`, as `i32`.
    pub fn iota(&mut self, extent: Expr) -> Result<Value> {
        self.op(Op::Extension(Extension::Iota { extent }), &[])
    }

    pub fn reshape(&mut self, x: Value, shape: &[Expr]) -> Result<Value> {
        if self.interface.is_declared {
            self.align_factors(&self.shape(x), shape)?;
        }
        self.op(Op::Reshape { shape: shape.to_vec() }, &[x])
    }

    pub fn transpose(&mut self, x: Value, perms: &[usize]) -> Result<Value> {
        self.op(Op::Transpose { perms: perms.to_vec() }, &[x])
    }

    /// Moves one axis, and keeps the order of the others.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        self.expect_axis(x, from.max(to))?;
        let mut perms: Vec<usize> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        perms.insert(to, from);
        self.transpose(x, &perms)
    }

    pub fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        ensure!(axis <= shape.len(), "{} cannot gain an axis {axis}", self.ty(x));
        shape.insert(axis, Expr::ONE);
        self.reshape(x, &shape)
    }

    pub fn squeeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.require_equal(self.expect_axis(x, axis)?, Expr::ONE, "a squeezed extent and 1")?;
        let mut shape = self.shape(x);
        shape.remove(axis);
        self.reshape(x, &shape)
    }

    /// Adds leading axes of extent 1.
    pub fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        match rank.checked_sub(self.rank(x)) {
            Some(0) => Ok(x),
            Some(added) => self.reshape(x, &[vec![Expr::ONE; added], self.shape(x)].concat()),
            None => bail!("{} does not broadcast to rank {rank}", self.ty(x)),
        }
    }

    pub fn tile(&mut self, x: Value, multiples: &[Expr]) -> Result<Value> {
        self.op(Op::Tile { multiples: multiples.to_vec() }, &[x])
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.op(Op::Concat { axis }, parts)
    }

    pub fn reverse(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.op(Op::Reverse { axis }, &[x])
    }

    /// A negative amount crops.
    pub fn pad(&mut self, x: Value, padding: &[[Expr; 2]], value: Scalar) -> Result<Value> {
        let added = padding.iter().map(|amounts| amounts.map(|amount| amount.maximum(0))).collect();
        let mut result = self.op(Op::Pad { padding: added, value }, &[x])?;
        for (axis, &[before, after]) in padding.iter().enumerate() {
            if !before.is_nonnegative() || !after.is_nonnegative() {
                result = self.slice_axis(result, axis, (-before).maximum(0), self.dim(x, axis) + before + after)?;
            }
        }
        Ok(result)
    }

    pub fn slice_axis(&mut self, x: Value, axis: usize, start: Expr, size: Expr) -> Result<Value> {
        self.slice_stepping(x, axis, start, size, 1)
    }

    /// Reads `size` positions, `step` apart. All must lie inside the axis.
    pub fn slice_stepping(&mut self, x: Value, axis: usize, first: Expr, count: Expr, by: i64) -> Result<Value> {
        self.expect_axis(x, axis)?;
        let (mut start, mut size, mut step) = (vec![Expr::ZERO; self.rank(x)], self.shape(x), vec![1; self.rank(x)]);
        (start[axis], size[axis], step[axis]) = (first, count, by);
        self.op(Op::Slice { start, size, step }, &[x])
    }

    /// The extents of axes that must be fixed.
    pub fn static_dims(&self, x: Value, axes: std::ops::Range<usize>, what: &str) -> Result<Vec<usize>> {
        axes.map(|axis| self.expect_axis(x, axis)?.as_usize().ok_or_else(|| error!("{what} must be fixed"))).collect()
    }
}
