//! Between an index and its row-major position, and groups of loop indices that run as one.

use super::{Expr, Index};

/// The position of an index in a shape.
pub fn flatten(index: &[Expr], shape: &[Expr]) -> Expr {
    index.iter().zip(shape).fold(Expr::ZERO, |position, (&at, &extent)| position * extent + at)
}

/// The index at a position. Where an access takes its axes as one, the divisions cancel.
pub fn unflatten(mut position: Expr, shape: &[Expr]) -> Vec<Expr> {
    let mut index = vec![Expr::ZERO; shape.len()];
    let Some(outermost) = shape.iter().position(|&extent| extent != Expr::ONE) else { return index };
    for axis in (outermost + 1..shape.len()).rev() {
        (index[axis], position) = (position % shape[axis], position / shape[axis]);
    }
    index[outermost] = position;
    index
}

pub fn extents(indices: &[Index]) -> Vec<Expr> {
    indices.iter().map(|index| index.extent).collect()
}

/// How many values the indices take together.
pub fn total_extent(indices: &[Index]) -> Expr {
    indices.iter().map(|index| index.extent).product()
}

/// Which of those values they have.
pub fn flat_position(indices: &[Index]) -> Expr {
    indices.iter().fold(Expr::ZERO, |position, &index| position * index.extent + index)
}

impl Expr {
    /// The value where the indices are 0.
    pub fn at_origin(self, indices: &[Index]) -> Expr {
        self.with_indices(&indices.iter().map(|&index| (index, Expr::ZERO)).collect::<Vec<_>>())
    }

    /// How far it has moved from there at each value of the indices, if their extents and strides are constants.
    pub fn offsets(self, indices: &[Index]) -> Option<Vec<i64>> {
        indices.iter().try_fold(vec![0], |outer, &index| {
            let (stride, extent) = (self.stride(index)?.as_constant()?, index.extent.as_constant()?);
            Some(outer.iter().flat_map(|first| (0..extent).map(move |step| first + step * stride)).collect())
        })
    }
}
