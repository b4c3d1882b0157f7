//! Operators that make tensors or rearrange them.

use super::Builder;
use super::sizes::is_huge;
use crate::tosa::{Binary, Extension, MAX_ELEMENTS, MAX_RANK, Op, Value};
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

    /// The same along one of `rank` axes. The others have extent 1.
    pub fn positions(&mut self, extent: Expr, axis: usize, rank: usize) -> Result<Value> {
        let iota = self.iota(extent)?;
        self.reshape(iota, &(0..rank).map(|own| if own == axis { extent } else { Expr::ONE }).collect::<Vec<_>>())
    }

    /// `start, start + delta, ...`, stopping before `limit`. Each operand has one element.
    pub fn range(&mut self, start: Value, limit: Value, delta: Value) -> Result<Value> {
        let [start, limit, delta] = [self.reshape(start, &[])?, self.reshape(limit, &[])?, self.reshape(delta, &[])?];
        let (dtype, step) = (self.dtype(start), self.require_constant(delta)?.at(0));
        ensure!(step.dtype() == dtype, "a range of {dtype} cannot have a step of {}", step.dtype());
        ensure!(step.to_f64() != 0.0, "the step of a range cannot be 0");
        let span = self.sub(limit, start)?;
        let count = if dtype.is_float() {
            let steps = self.div(span, delta)?;
            let steps = self.unary(crate::tosa::Unary::Ceil, steps)?;
            let steps = self.cast(steps, crate::DType::I64)?;
            self.require_sizes(steps)?[0]
        } else {
            steps_between(self.require_sizes(start)?[0], self.require_sizes(limit)?[0], step.to_i64())
        };
        let positions = self.iota(count.maximum(0))?;
        let positions = self.cast(positions, dtype)?;
        let offsets = self.binary(Binary::Mul, positions, delta)?;
        self.add(offsets, start)
    }

    pub fn reshape(&mut self, x: Value, shape: &[Expr]) -> Result<Value> {
        self.op(Op::Reshape { shape: shape.to_vec() }, &[x])
    }

    /// One extent may be -1, and takes what the others leave.
    pub fn reshape_inferring(&mut self, x: Value, shape: &[Expr]) -> Result<Value> {
        ensure!(shape.len() <= MAX_RANK, "a tensor has rank {}, but the limit is {MAX_RANK}", shape.len());
        let (mut shape, open) = (shape.iter().map(|&extent| self.canonical(extent)).collect::<Vec<_>>(), (-1).into());
        if let Some(axis) = shape.iter().position(|&extent| extent == open) {
            ensure!(!shape[axis + 1..].contains(&open), "only one extent of {shape:?} can be inferred");
            let others: Expr = shape.iter().copied().filter(|&extent| extent != open).product();
            ensure!(others != Expr::ZERO, "no extent can be inferred beside the 0 in {shape:?}");
            shape[axis] = self.shape(x).into_iter().product::<Expr>() / others;
        }
        self.reshape(x, &shape)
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

    pub fn broadcast_to(&mut self, x: Value, shape: &[Expr]) -> Result<Value> {
        let x = self.with_rank(x, shape.len())?;
        let mut multiples = shape.to_vec();
        for (own, multiple) in self.shape(x).into_iter().zip(&mut multiples).filter(|(own, _)| *own != Expr::ONE) {
            self.require_equal(own, *multiple, "an extent and the one it is broadcast to")?;
            *multiple = Expr::ONE;
        }
        self.tile(x, &multiples)
    }

    /// The shape that two shapes broadcast to. Open extents are checked to be equal.
    pub fn broadcast_shapes(&mut self, a: &[Expr], b: &[Expr]) -> Result<Vec<Expr>> {
        let from_end = |shape: &[Expr], back: usize| shape.iter().rev().nth(back).copied().unwrap_or(Expr::ONE);
        let extent = |back: usize| match (self.canonical(from_end(a, back)), self.canonical(from_end(b, back))) {
            (Expr::ONE, extent) | (extent, Expr::ONE) => Ok(extent),
            (a, b) => self.require_equal(a, b, "the extents of broadcast operands"),
        };
        (0..a.len().max(b.len())).rev().map(extent).collect()
    }

    /// Broadcasts `x` against `shape`, where an extent of 1 keeps that of `x`.
    pub fn expand(&mut self, x: Value, shape: &[Expr]) -> Result<Value> {
        let shape = self.broadcast_shapes(&self.shape(x), shape)?;
        self.broadcast_to(x, &shape)
    }

    pub fn tile(&mut self, x: Value, multiples: &[Expr]) -> Result<Value> {
        self.op(Op::Tile { multiples: multiples.to_vec() }, &[x])
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.op(Op::Concat { axis }, parts)
    }

    /// Joins tensors along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, axis)).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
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

    /// Python's `x[start:end:step]`: negative positions count from the end, and all are clamped.
    pub fn strided_slice(
        &mut self,
        x: Value,
        axis: usize,
        start: Option<Expr>,
        end: Option<Expr>,
        step: i64,
    ) -> Result<Value> {
        ensure!(step != 0, "a slice's step cannot be 0");
        let (extent, step) = (self.expect_axis(x, axis)?, step.clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
        let (low, high) = if step > 0 { (Expr::ZERO, extent) } else { ((-1).into(), extent - 1) };
        let place = |position: Expr| match self.canonical(position) {
            position if is_huge(position) => [low, high][usize::from(position.is_nonnegative())],
            position => position + (-position).maximum(0).minimum(1) * extent,
        };
        let (from, to) = if step > 0 { (low, high) } else { (high, low) };
        let (start, end) = (start.map_or(from, place), end.map_or(to, place));
        // Subtracting clamped ends would mention the extent twice, and double the expression with each slice.
        let reaches = [end - start, end - from, to - start].map(|reach| reach * step.signum());
        let size = reaches.into_iter().fold(extent, Expr::minimum).maximum(0).ceil_div(step.abs());
        let start = start.maximum(low).minimum(high);
        self.slice_stepping(x, axis, start, size, step)
    }

    pub fn split(&mut self, x: Value, axis: usize, sizes: &[Expr]) -> Result<Vec<Value>> {
        let (extent, total) = (self.expect_axis(x, axis)?, sizes.iter().copied().sum());
        self.require_equal(extent, total, "an extent and the sum of its parts")?;
        let mut end = Expr::ZERO;
        let part = |&size: &Expr| {
            end = end + size;
            self.slice_axis(x, axis, end - size, size)
        };
        sizes.iter().map(part).collect()
    }

    pub(super) fn static_dims(&self, x: Value, axes: std::ops::Range<usize>, what: &str) -> Result<Vec<usize>> {
        axes.map(|axis| self.expect_axis(x, axis)?.as_usize().ok_or_else(|| error!("{what} must be fixed"))).collect()
    }
}

/// How many steps from `start` reach or pass `limit`. Two constants may be further apart than an `i64` holds.
fn steps_between(start: Expr, limit: Expr, step: i64) -> Expr {
    let (Some(first), Some(last)) = (start.as_constant(), limit.as_constant()) else {
        return ((limit - start) * step.signum()).ceil_div(step.saturating_abs());
    };
    let span = if (last > first) == (step > 0) { last.abs_diff(first) } else { 0 };
    i64::try_from(span.div_ceil(step.unsigned_abs())).unwrap_or(i64::MAX).into()
}

pub(super) fn product(extents: &[Expr]) -> Expr {
    extents.iter().copied().product()
}
