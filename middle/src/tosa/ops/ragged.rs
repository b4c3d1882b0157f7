//! Sequences of tensors whose number is open.

use super::{compress, cumulative, gather, positions, relu, row};
use crate::scalar::ReduceOp;
use crate::tosa::{Builder, Op, Value};
use crate::{DType, Expr, Result, Scalar, ensure};

/// Tensors of one type and rank, each padded to the greatest.
#[derive(Clone)]
pub struct Ragged {
    /// Along the first axis.
    pub rows: Value,
    /// For each axis along which the tensors may differ, all their extents, as `i32`.
    pub extents: Vec<Option<Value>>,
}

impl Ragged {
    /// An empty one, for tensors with these extents. Those that are left out may differ.
    pub fn empty(b: &mut Builder, dtype: DType, shape: &[Option<Expr>]) -> Result<Self> {
        let padded = [None].iter().chain(shape).map(|extent| extent.unwrap_or(Expr::ZERO)).collect::<Vec<_>>();
        let (rows, none) = (b.full(&padded, Scalar::zero(dtype))?, b.full(&[Expr::ZERO], 0.into())?);
        Ok(Self { rows, extents: shape.iter().map(|extent| extent.is_none().then_some(none)).collect() })
    }

    /// The tensors of a list that is not empty.
    pub fn of(b: &mut Builder, tensors: &[Value]) -> Result<Self> {
        let first = Self { rows: b.unsqueeze(tensors[0], 0)?, extents: vec![None; b.rank(tensors[0])] };
        tensors[1..].iter().try_fold(first, |all, &tensor| all.append(b, tensor))
    }

    /// The parts of `x` along an axis, whose extents are a vector.
    pub fn split(b: &mut Builder, x: Value, axis: usize, sizes: Value) -> Result<Self> {
        ensure!(b.rank(sizes) == 1, "the sizes of the parts must be a vector, not {}", b.ty(sizes));
        let (extent, count, mut extents) = (b.dim(x, axis), b.dim(sizes, 0), vec![None; b.rank(x)]);
        let parts = if let Some(size) = b.as_scalar(sizes).map(|size| Expr::from(size.to_i64())) {
            b.require_equal(count * size, extent, "the sum of the parts and the extent that is split")?;
            let mut shape = b.shape(x);
            shape.splice(axis..=axis, [count, size]);
            b.reshape(x, &shape)?
        } else {
            let (total, sizes) = (b.reduce(ReduceOp::Sum, sizes, &[0], false)?, b.cast(sizes, DType::I32)?);
            let total = b.count_up_to(total, extent)?;
            b.require_equal(total, extent, "the sum of the parts and the extent that is split")?;
            let (starts, longest) = (cumulative(b, ReduceOp::Sum, sizes, 0, true, false)?, greatest(b, sizes, extent)?);
            let (starts, steps) = (b.unsqueeze(starts, 1)?, b.iota(longest)?);
            let (places, last) = (b.add(starts, steps)?, b.size(DType::I32, extent - 1)?);
            let places = b.minimum(places, last)?;
            extents[axis] = Some(sizes);
            gather(b, x, places, axis, 0)?
        };
        Ok(Self { rows: b.move_axis(parts, axis, 0)?, extents })
    }

    pub fn len(&self, b: &Builder) -> Expr {
        b.dim(self.rows, 0)
    }

    /// The same tensors, with a list of their extents along this axis.
    pub fn differing_along(mut self, b: &mut Builder, axis: usize) -> Result<Self> {
        if self.extents[axis].is_none() {
            let extent = b.size(DType::I32, b.dim(self.rows, axis + 1))?;
            self.extents[axis] = Some(b.broadcast_to(extent, &[self.len(b)])?);
        }
        Ok(self)
    }

    pub fn append(mut self, b: &mut Builder, x: Value) -> Result<Self> {
        let fits = b.rank(x) == self.extents.len() && b.dtype(x) == b.dtype(self.rows);
        ensure!(fits, "the tensors of a sequence of open length must have one type and rank, but one is {}", b.ty(x));
        let mut padded = b.shape(self.rows);
        for (axis, own) in b.shape(x).into_iter().enumerate() {
            if self.extents[axis].is_some() || own != padded[axis + 1] {
                self = self.differing_along(b, axis)?;
                let entry = b.sizes(DType::I32, vec![1], vec![own])?;
                self.extents[axis] = self.extents[axis].map(|earlier| b.concat(&[earlier, entry], 0)).transpose()?;
                padded[axis + 1] = padded[axis + 1].maximum(own);
            }
        }
        let last = b.unsqueeze(x, 0)?;
        let parts = [pad_rows(b, self.rows, &padded)?, pad_rows(b, last, &padded)?];
        Ok(Self { rows: b.concat(&parts, 0)?, ..self })
    }

    /// `position` has rank 0 here and below, and counts from the end if it is negative.
    pub fn at(&self, b: &mut Builder, position: Value) -> Result<Value> {
        let position = self.wrapped(b, position)?;
        let mut tensor = row(b, self.rows, position)?;
        for (axis, extents) in self.listed() {
            let extent = row(b, extents, position)?;
            tensor = b.truncate(tensor, axis, extent)?;
        }
        Ok(tensor)
    }

    pub fn insert(self, b: &mut Builder, x: Value, position: Value) -> Result<Self> {
        let (position, length) = (self.checked(b, position, Expr::ZERO)?, self.len(b));
        let (places, last) = (b.iota(length + 1)?, b.size(DType::I32, length)?);
        let (is_after, is_new) = (b.greater(places, position)?, b.equal(places, position)?);
        let shift = b.cast(is_after, DType::I32)?;
        let sources = b.sub(places, shift)?;
        let sources = b.select(is_new, last, sources)?;
        self.append(b, x)?.picked(b, sources)
    }

    pub fn erase(self, b: &mut Builder, position: Value) -> Result<Self> {
        let (position, places) = (self.checked(b, position, Expr::ONE)?, b.iota(self.len(b) - 1)?);
        let is_after = b.greater_equal(places, position)?;
        let shift = b.cast(is_after, DType::I32)?;
        let sources = b.add(places, shift)?;
        self.picked(b, sources)
    }

    /// Joins the tensors along a new axis.
    pub fn stack(self, b: &mut Builder, axis: usize) -> Result<Value> {
        let rows = self.trimmed(b, None)?;
        b.move_axis(rows, 0, axis)
    }

    pub fn concat(self, b: &mut Builder, axis: usize) -> Result<Value> {
        let rows = self.trimmed(b, Some(axis))?;
        let (rows, count, padded) = (b.move_axis(rows, 0, axis)?, self.len(b), b.dim(rows, axis + 1));
        let mut shape = b.shape(rows);
        shape.splice(axis..=axis + 1, [count * padded]);
        let joined = b.reshape(rows, &shape)?;
        let Some(extents) = self.extents[axis] else { return Ok(joined) };
        let (steps, extents) = (positions(b, padded, 1, 2)?, b.unsqueeze(extents, 1)?);
        let is_inside = b.less(steps, extents)?;
        let is_inside = b.reshape(is_inside, &[count * padded])?;
        compress(b, joined, is_inside, axis)
    }

    fn listed(&self) -> impl Iterator<Item = (usize, Value)> + '_ {
        self.extents.iter().enumerate().filter_map(|(axis, extents)| Some((axis, (*extents)?)))
    }

    /// The rows without their padding. Along all axes but one, the tensors are checked to agree.
    fn trimmed(&self, b: &mut Builder, except: Option<usize>) -> Result<Value> {
        let mut rows = self.rows;
        for (axis, extents) in self.listed().filter(|&(axis, _)| Some(axis) != except) {
            let (count, padded) = (self.len(b), b.dim(rows, axis + 1));
            let (extent, total) = (greatest(b, extents, padded)?, b.reduce(ReduceOp::Sum, extents, &[0], false)?);
            let total = b.count_up_to(total, count * padded)?;
            b.check(total - count * extent, &format!("the tensors that it joins differ along axis {axis}"))?;
            rows = b.slice_axis(rows, axis + 1, Expr::ZERO, extent)?;
        }
        Ok(rows)
    }

    fn wrapped(&self, b: &mut Builder, position: Value) -> Result<Value> {
        let (position, length) = (b.cast(position, DType::I64)?, b.size(DType::I64, self.len(b))?);
        let (is_negative, from_end) = (b.is_negative(position)?, b.add(position, length)?);
        b.select(is_negative, from_end, position)
    }

    /// A position as `i32`, which must be at least `margin` from the end.
    fn checked(&self, b: &mut Builder, position: Value, margin: Expr) -> Result<Value> {
        let position = self.wrapped(b, position)?;
        let position = b.count_up_to(position, self.len(b))?;
        for room in [position, self.len(b) - margin - position] {
            b.check(room, "the position is outside the sequence")?;
        }
        b.size(DType::I32, position)
    }

    fn picked(self, b: &mut Builder, sources: Value) -> Result<Self> {
        let mut pick = |all: Value| gather(b, all, sources, 0, 0);
        let extents = self.extents.iter().map(|own| own.map(&mut pick).transpose()).collect::<Result<_>>()?;
        Ok(Self { rows: pick(self.rows)?, extents })
    }
}

/// The greatest of some extents, or 0.
fn greatest(b: &mut Builder, extents: Value, most: Expr) -> Result<Expr> {
    let greatest = b.reduce(ReduceOp::Max, extents, &[0], false)?;
    let greatest = relu(b, greatest)?;
    b.count_up_to(greatest, most)
}

/// Pads all axes but the first.
fn pad_rows(b: &mut Builder, rows: Value, shape: &[Expr]) -> Result<Value> {
    let amounts = b.shape(rows).into_iter().zip(shape).map(|(own, &whole)| [Expr::ZERO, whole - own]);
    let padding = [[Expr::ZERO; 2]].into_iter().chain(amounts.skip(1)).collect();
    b.op(Op::Pad { padding, value: Scalar::zero(b.dtype(rows)) }, &[rows])
}
