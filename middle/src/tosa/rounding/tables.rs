//! Embeddings in bytes, with a scale for each row. A call widens only the rows that it picks.

use super::bytes::byte_scale;
use super::shorts::nearest;
use crate::tosa::ops::MOST_UNPACKED;
use crate::tosa::{Builder, Op, Value};
use crate::{DType, Result, Tensor};

/// Shorter rows may be numbers of different kinds, and their scales would take much of what is saved.
const SHORTEST_ROW: usize = 32;

pub(super) fn lookup_in_bytes(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some((Op::Gather, operands)) = b.parts(value) else { return Ok(None) };
    let (table, indices) = (operands[0], operands[1]);
    let Some(&[1, rows, width]) = b.ty(table).static_shape().as_deref() else { return Ok(None) };
    if b.dtype(table) != DType::F32 || !b.is_constant(table) || width < SHORTEST_ROW || rows * width <= MOST_UNPACKED {
        return Ok(None);
    }
    let (mut codes, mut scales) = (Vec::with_capacity(rows * width), Vec::new());
    for row in b.require_constant(table)?.to_vec::<f32>()?.chunks(width) {
        if !row.iter().all(|own| own.is_finite()) {
            return Ok(None);
        }
        let scale = byte_scale(row);
        codes.extend(row.iter().map(|own| nearest(own / scale) as i8));
        scales.push(scale);
    }
    let (codes, scales) = (Tensor::from_vec(vec![1, rows, width], codes)?, Tensor::from_vec(vec![1, rows, 1], scales)?);
    let (codes, scales) = (b.weight(codes), b.weight(scales));
    let (codes, scales) = (b.op(Op::Gather, &[codes, indices])?, b.op(Op::Gather, &[scales, indices])?);
    let steps = b.cast(codes, DType::F32)?;
    b.mul(steps, scales).map(Some)
}
