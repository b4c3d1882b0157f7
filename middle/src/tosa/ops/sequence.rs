//! Running reductions, and the reversal of padded sequences.

use super::gather;
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Builder, Extension, Op, Value};
use crate::{DType, Expr, Result, ensure};

/// A running reduction. If `exclusive`, an entry's result leaves the entry itself out.
pub fn cumulative(
    b: &mut Builder,
    op: ReduceOp,
    x: Value,
    axis: usize,
    exclusive: bool,
    reverse: bool,
) -> Result<Value> {
    b.expect_axis(x, axis)?;
    let ordered = if reverse { b.reverse(x, axis)? } else { x };
    let mut result = b.op(Op::Extension(Extension::Scan { op, axis }), &[ordered])?;
    if exclusive {
        let mut shift = vec![[Expr::ZERO; 2]; b.rank(x)];
        shift[axis] = [Expr::ONE, -Expr::ONE];
        result = b.pad(result, &shift, op.identity(b.dtype(x)))?;
    }
    if reverse { b.reverse(result, axis) } else { Ok(result) }
}

/// Reverses the first `lengths[n]` steps of sequence `n`. A length past the axis is a run-time error.
pub fn reverse_sequences(
    b: &mut Builder,
    x: Value,
    lengths: Value,
    time_axis: usize,
    batch_axis: usize,
) -> Result<Value> {
    ensure!(time_axis != batch_axis, "time and batch cannot both be axis {time_axis}");
    let (steps, batch) = (b.expect_axis(x, time_axis)?, b.expect_axis(x, batch_axis)?);
    let (lengths, steps) = (b.reshape(lengths, &[batch, Expr::ONE])?, b.iota(steps)?);
    let lengths = b.cast(lengths, DType::I32)?;
    let last = b.binary_scalar(Binary::Sub, lengths, 1.0)?;
    let (is_inside, mirrored) = (b.less(steps, lengths)?, b.sub(last, steps)?);
    let sources = b.select(is_inside, mirrored, steps)?;
    let time_axis = time_axis + usize::from(time_axis < batch_axis);
    let batch_first = b.move_axis(x, batch_axis, 0)?;
    let reversed = gather(b, batch_first, sources, time_axis, 1)?;
    b.move_axis(reversed, 0, batch_axis)
}
