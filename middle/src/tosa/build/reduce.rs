//! Reductions over several axes.

use super::Builder;
use crate::scalar::ReduceOp;
use crate::tosa::{Op, Value};
use crate::{Expr, Result};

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
}
