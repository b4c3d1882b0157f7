//! The attention composite, and the decomposition that defines it.

use super::{decomposition, matmul};
use crate::scalar::ReduceOp;
use crate::tosa::attention::is_small_head;
use crate::tosa::{Binary, Builder, Composite, NanRows, Op, ScoreStep, Value};
use crate::{DType, Result, Scalar, bail};

/// A step on attention's scores, with its other operands.
pub type Masking = (ScoreStep, Vec<Value>);

/// See [`Composite::Attention`]; here the scale may be any number. What backends have no kernel for is decomposed
/// at once: a type other than `f32`, or heads whose size is open or above 512.
pub fn attention(
    b: &mut Builder,
    [query, key, value]: [Value; 3],
    mut scale: f64,
    mask: &[Masking],
    nan_rows: NanRows,
) -> Result<Value> {
    let (mut operands, mut mask) = (vec![query, key, value], mask.to_vec());
    // A larger scale could make a query overflow where its scores do not.
    if scale.abs() > 1.0 {
        mask.insert(0, (ScoreStep::Multiply, vec![b.scalar_like(query, scale)]));
        scale = 1.0;
    }
    for &operand in mask.iter().flat_map(|(_, operands)| operands) {
        operands.push(b.with_rank(operand, 4)?);
    }
    let (scale, mask) = (Scalar::from_f64(b.dtype(query), scale), mask.iter().map(|&(step, _)| step).collect());
    let composite = Composite::Attention { scale, mask, nan_rows };
    let is_small = |x: Value| is_small_head(b.dim(x, 3));
    let has_ranks = operands.iter().all(|&operand| b.rank(operand) == 4);
    if has_ranks && !(b.dtype(query) == DType::F32 && is_small(query) && is_small(value)) {
        return decomposition(b, &composite, &operands);
    }
    b.op(Op::Composite(composite), &operands)
}

pub(super) fn attend(
    b: &mut Builder,
    operands: &[Value],
    scale: Scalar,
    mask: &[ScoreStep],
    nan_rows: NanRows,
) -> Result<Value> {
    let queries = b.binary_scalar(Binary::Mul, operands[0], scale.to_f64())?;
    let (keys, values) = (b.cast(operands[1], b.dtype(queries))?, b.cast(operands[2], b.dtype(queries))?);
    let keys = b.transpose(keys, &[0, 1, 3, 2])?;
    let scores = grouped_product(b, queries, keys)?;
    let scores = ScoreStep::apply_all(mask, scores, &operands[3..], |op, operands| b.op(op, operands))?;
    let weights = decomposition(b, &Composite::Softmax { axis: 3 }, &[scores])?;
    let weights = zero_nan_rows(b, weights, scores, nan_rows)?;
    grouped_product(b, weights, values)
}

/// `weights` are the softmax of `scores` along their last axis.
pub fn zero_nan_rows(b: &mut Builder, weights: Value, scores: Value, nan_rows: NanRows) -> Result<Value> {
    let is_zeroed = match nan_rows {
        NanRows::Keep => return Ok(weights),
        NanRows::Zero => b.is_nan(weights)?,
        NanRows::ZeroIfMasked => {
            let maximum = b.reduce(ReduceOp::Max, scores, &[b.rank(scores) - 1], true)?;
            b.binary_scalar(Binary::Equal, maximum, f64::NEG_INFINITY)?
        }
    };
    let zero = b.scalar_like(weights, 0.0);
    b.select(is_zeroed, zero, weights)
}

/// `[B, H, S, X] . [B, G, X, Y]`. The `H / G` heads that share a matrix are more rows of one product.
pub fn grouped_product(b: &mut Builder, left: Value, right: Value) -> Result<Value> {
    let (&[batch, heads, rows, inner], &[_, groups, _, columns]) = (&b.shape(left)[..], &b.shape(right)[..]) else {
        bail!("heads have rank 4, but these are {} and {}", b.ty(left), b.ty(right));
    };
    let grouped = b.reshape(left, &[batch, groups, heads / groups * rows, inner])?;
    let product = matmul(b, grouped, right)?;
    b.reshape(product, &[batch, heads, rows, columns])
}
