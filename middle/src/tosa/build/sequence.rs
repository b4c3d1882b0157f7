//! Running reductions, and the reversal of padded sequences.

use super::Builder;
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Extension, Op, Value};
use crate::{DType, Expr, Result, ensure};

impl Builder {
    /// A running reduction. If `exclusive`, an entry's result leaves the entry itself out.
    pub fn cumulative(&mut self, op: ReduceOp, x: Value, axis: usize, exclusive: bool, reverse: bool) -> Result<Value> {
        self.expect_axis(x, axis)?;
        let ordered = if reverse { self.reverse(x, axis)? } else { x };
        let mut result = self.op(Op::Extension(Extension::Scan { op, axis }), &[ordered])?;
        if exclusive {
            let mut shift = vec![[Expr::ZERO; 2]; self.rank(x)];
            shift[axis] = [Expr::ONE, -Expr::ONE];
            result = self.pad(result, &shift, op.identity(self.dtype(x)))?;
        }
        if reverse { self.reverse(result, axis) } else { Ok(result) }
    }

    /// Reverses the first `lengths[n]` steps of sequence `n`. A length past the axis is a run-time error.
    pub fn reverse_sequences(
        &mut self,
        x: Value,
        lengths: Value,
        time_axis: usize,
        batch_axis: usize,
    ) -> Result<Value> {
        ensure!(time_axis != batch_axis, "time and batch cannot both be axis {time_axis}");
        let (steps, batch) = (self.expect_axis(x, time_axis)?, self.expect_axis(x, batch_axis)?);
        let (lengths, steps) = (self.reshape(lengths, &[batch, Expr::ONE])?, self.iota(steps)?);
        let lengths = self.cast(lengths, DType::I32)?;
        let last = self.binary_scalar(Binary::Sub, lengths, 1.0)?;
        let (is_inside, mirrored) = (self.less(steps, lengths)?, self.sub(last, steps)?);
        let sources = self.select(is_inside, mirrored, steps)?;
        let time_axis = time_axis + usize::from(time_axis < batch_axis);
        let batch_first = self.move_axis(x, batch_axis, 0)?;
        let reversed = self.gather(batch_first, sources, time_axis, 1)?;
        self.move_axis(reversed, 0, batch_axis)
    }
}
