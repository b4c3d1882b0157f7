//! Between an index and its row-major position.

use super::Expr;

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
