//! Where a tensor's elements are.

use crate::expr::Guard;
use crate::kernel::{Access, Builder, Value};
use crate::linalg::{Piece, iterators};
use crate::program::BufferId;
use crate::{DType, Expr, TensorType};

/// A strided part of a buffer.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub buffer: BufferId,
    pub dtype: DType,
    pub shape: Vec<Expr>,
    pub offset: Expr,
    /// In elements, and 0 along an axis of extent 1.
    pub strides: Vec<Expr>,
}

impl View {
    /// Fills a buffer from its start. `order` lists the axes from outermost to innermost.
    pub fn dense(buffer: BufferId, ty: &TensorType, order: &[usize]) -> Self {
        let mut strides = vec![Expr::ZERO; ty.rank()];
        let mut stride = Expr::ONE;
        for &axis in order.iter().rev().filter(|&&axis| ty.shape[axis] != Expr::ONE) {
            strides[axis] = stride;
            stride = stride * ty.shape[axis];
        }
        Self { buffer, dtype: ty.dtype, shape: ty.shape.clone(), offset: Expr::ZERO, strides }
    }

    pub fn row_major(buffer: BufferId, ty: &TensorType) -> Self {
        Self::dense(buffer, ty, &(0..ty.rank()).collect::<Vec<_>>())
    }

    /// The view whose element at the shape's iterators is at `offset`, if that is linear in them.
    pub fn from_offset(buffer: BufferId, ty: &TensorType, offset: Expr) -> Option<Self> {
        let iterators = iterators(&ty.shape);
        let strides = iterators.iter().map(|&iterator| offset.stride(iterator)).collect::<Option<_>>()?;
        Some(Self { buffer, dtype: ty.dtype, shape: ty.shape.clone(), offset: offset.at_origin(&iterators), strides })
    }

    pub fn ty(&self) -> TensorType {
        TensorType { dtype: self.dtype, shape: self.shape.clone() }
    }

    pub fn offset_of(&self, index: &[Expr]) -> Expr {
        index.iter().zip(&self.strides).map(|(&at, &stride)| at * stride).chain([self.offset]).sum()
    }

    /// The box of this shape that starts at `start`.
    pub fn part(&self, start: &[Expr], shape: Vec<Expr>) -> Self {
        let strides = shape
            .iter()
            .zip(&self.strides)
            .map(|(&extent, &stride)| if extent == Expr::ONE { Expr::ZERO } else { stride });
        Self { offset: self.offset_of(start), strides: strides.collect(), shape, ..*self }
    }

    /// The place of a piece, indexed as its source is.
    pub fn piece(&self, piece: &Piece, source: &TensorType) -> Self {
        let part = self.part(&piece.offset, piece.extents(source));
        let mut strides = vec![Expr::ZERO; source.rank()];
        for (axis, stride) in piece.axes.iter().zip(part.strides) {
            axis.inspect(|&axis| strides[axis] = stride);
        }
        Self { shape: source.shape.clone(), strides, ..part }
    }

    /// Whether each element of `other` lies at the same index of this view already.
    pub fn has_elements_of(&self, other: &Self) -> bool {
        let agrees = |axis: usize| self.strides[axis] == other.strides[axis] || self.shape[axis] == Expr::ONE;
        (self.buffer, self.offset, self.shape.len()) == (other.buffer, other.offset, other.shape.len())
            && (0..self.shape.len()).all(agrees)
    }

    /// The axes from outermost to innermost.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| match self.strides[axis].estimate().abs() {
            0 => i64::MIN,
            stride => -stride,
        });
        order
    }

    /// Reads an element in a kernel that does not write this view.
    pub fn load(&self, b: &mut Builder, index: &[Expr], guard: &Guard) -> Value {
        let array = b.parameter(self.buffer, self.dtype, Access::Read);
        b.load(array, self.offset_of(index), guard)
    }

    pub fn store(&self, b: &mut Builder, index: &[Expr], guard: &Guard, value: Value) {
        let array = b.parameter(self.buffer, self.dtype, Access::Write);
        b.store(array, self.offset_of(index), guard, value);
    }
}
