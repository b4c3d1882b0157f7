//! Operators that only move elements. Their attributes hold no symbols here.

use super::elementwise::combine;
use super::{broadcast_positions, positions, row_major_strides};
use crate::scalar::ReduceOp;
use crate::tosa::{Extension, Op};
use crate::{Result, Tensor, bail, ensure};

pub(super) fn evaluate(op: &Op, operands: &[Tensor], shape: Vec<usize>) -> Result<Tensor> {
    let input = &operands[0];
    let mut strides = row_major_strides(input.shape());
    let walk = |over: &[usize], strides: &[i64], offset: i64| pick(input, positions(over, strides, offset), 1);
    let bytes = match op {
        Op::Reshape { .. } => return input.reshaped(shape),
        Op::Extension(Extension::Broadcast { .. }) => pick(input, broadcast_positions(input.shape(), &shape), 1),
        Op::Transpose { perms } => walk(&shape, &perms.iter().map(|&axis| strides[axis]).collect::<Vec<_>>(), 0),
        Op::Slice { start, step, .. } => {
            let offset = start.iter().zip(&strides).map(|(start, stride)| start.constant_term() * stride).sum();
            let steps: Vec<i64> = strides.iter().zip(step).map(|(stride, &step)| stride.wrapping_mul(step)).collect();
            walk(&shape, &steps, offset)
        }
        Op::Reverse { axis } => {
            let offset = strides[*axis] * (shape[*axis] as i64 - 1);
            strides[*axis] *= -1;
            walk(&shape, &strides, offset)
        }
        Op::Tile { .. } => {
            let over: Vec<usize> = shape.iter().zip(input.shape()).flat_map(|(whole, &n)| [whole / n, n]).collect();
            walk(&over, &strides.iter().flat_map(|&stride| [0, stride]).collect::<Vec<_>>(), 0)
        }
        Op::Pad { padding, value } => {
            let (size, strides) = (input.dtype().bytes(), row_major_strides(&shape));
            let offset =
                padding.iter().zip(&strides).map(|([before, _], stride)| before.constant_term() * stride).sum();
            let mut bytes = Tensor::scalar(*value).bytes().repeat(shape.iter().product());
            for (position, element) in positions(input.shape(), &strides, offset).zip(input.bytes().chunks(size)) {
                bytes[position * size..][..size].copy_from_slice(element);
            }
            bytes
        }
        Op::Concat { axis } => {
            let rows: usize = shape[..*axis].iter().product();
            let pieces = (0..rows).flat_map(|row| {
                operands
                    .iter()
                    .map(Tensor::bytes)
                    .map(move |part| &part[part.len() / rows * row..][..part.len() / rows])
            });
            pieces.collect::<Vec<_>>().concat()
        }
        Op::Gather => pick(input, indexed_rows(input, &operands[1])?.into_iter(), shape[2]),
        Op::Scatter { combine } => scatter(input, &operands[1], &operands[2], *combine)?,
        _ => bail!("{} does not move elements", op.name()),
    };
    Tensor::from_bytes(input.dtype(), shape, bytes)
}

/// The bytes of the listed rows, each of `length` elements.
fn pick(input: &Tensor, rows: impl Iterator<Item = usize>, length: usize) -> Vec<u8> {
    let (size, source) = (input.dtype().bytes() * length, &input.bytes()[..]);
    let mut bytes = Vec::with_capacity(rows.size_hint().0 * size);
    rows.for_each(|row| bytes.extend_from_slice(&source[row * size..][..size]));
    bytes
}

/// The row of `values`, counted across batches, that each index names.
fn indexed_rows(values: &Tensor, indices: &Tensor) -> Result<Vec<usize>> {
    let (extent, per_batch) = (values.shape()[1], indices.shape()[1]);
    let row = |(position, index): (usize, crate::Scalar)| {
        ensure!((0..extent as i64).contains(&index.to_i64()), "an index is out of range");
        Ok(position / per_batch * extent + index.to_i64() as usize)
    };
    indices.scalars().enumerate().map(row).collect()
}

fn scatter(values: &Tensor, indices: &Tensor, updates: &Tensor, op: Option<ReduceOp>) -> Result<Vec<u8>> {
    let (dtype, length) = (values.dtype(), values.shape()[2]);
    let mut bytes = values.bytes().to_vec();
    let targets = indexed_rows(values, indices)?.into_iter().flat_map(|row| row * length..(row + 1) * length);
    for (target, update) in targets.zip(updates.scalars()) {
        let place = &mut bytes[target * dtype.bytes()..][..dtype.bytes()];
        let old = place.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let new = op.map_or(update, |op| combine(op, crate::Scalar::from_bits(dtype, old), update));
        place.copy_from_slice(&new.bits().to_le_bytes()[..dtype.bytes()]);
    }
    Ok(bytes)
}
