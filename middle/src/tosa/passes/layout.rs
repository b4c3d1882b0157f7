//! Moves the transpose that follows a convolution down the graph, until it meets the one before the next.

use crate::tosa::{Builder, Op, Value};
use crate::{Expr, Result};

/// Rewrites `op(transpose(x))` as `transpose(op(x))`, where the transpose takes the channels from last to second.
pub(super) fn sink_transpose(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let (Some((op, operands)), rank) = (b.parts(value), b.rank(value)) else { return Ok(None) };
    if rank < 3 {
        return Ok(None);
    }
    let channels_first = Op::Transpose { perms: [0, rank - 1].into_iter().chain(1..rank - 1).collect() };
    let order: Vec<usize> = [0].into_iter().chain(2..rank).chain([1]).collect();
    let is_moved = |operand: Value| b.operands_of::<1>(&channels_first, operand).is_some() && !b.is_constant(operand);
    let is_flat =
        |operand: Value| b.dim(operand, 1) == Expr::ONE || b.shape(operand)[2..].iter().all(|&n| n == Expr::ONE);
    if !operands.iter().any(|&operand| is_moved(operand)) {
        return Ok(None);
    }
    let all_follow = operands.iter().all(|&operand| is_moved(operand) || b.is_constant(operand) || is_flat(operand));
    let leads = operands.iter().any(|&operand| is_moved(operand) && b.ty(operand).shape == b.ty(value).shape);
    let place = |axis: usize| order.iter().position(|&own| own == axis).unwrap_or(axis);
    let op = match op {
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Clamp { .. } | Op::Cast(_) if all_follow && leads => op,
        Op::Concat { axis } if all_follow => Op::Concat { axis: place(axis) },
        Op::Reverse { axis } => Op::Reverse { axis: place(axis) },
        Op::Reduce { op, axis } => Op::Reduce { op, axis: place(axis) },
        Op::Pad { padding, value } => Op::Pad { padding: permuted(&padding, &order), value },
        Op::Slice { start, size, step } => {
            Op::Slice { start: permuted(&start, &order), size: permuted(&size, &order), step: permuted(&step, &order) }
        }
        _ => return Ok(None),
    };
    let operands = operands.iter().map(|&operand| b.transpose(operand, &order)).collect::<Result<Vec<_>>>()?;
    let result = b.op(op, &operands)?;
    b.op(channels_first, &[result]).map(Some)
}

fn permuted<T: Copy>(list: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| list[axis]).collect()
}
