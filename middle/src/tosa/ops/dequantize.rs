//! Weights of a few bits, which stay packed until an operator reads them as floats.

use crate::tosa::{Binary, Builder, Value};
use crate::{DType, Result, Tensor, bail, ensure};

/// Weights with more elements stay packed in memory.
pub const MOST_UNPACKED: usize = 1 << 16;

/// Spreads each byte of the last axis into its fields of `bits`, lowest first.
pub fn unpacked(b: &mut Builder, packed: Value, bits: usize) -> Result<Value> {
    unpacked_by(b, packed, bits, (0..8u8).step_by(bits).collect())
}

/// The same, with the fields in the order of their `shifts`.
pub fn unpacked_by(b: &mut Builder, packed: Value, bits: usize, shifts: Vec<u8>) -> Result<Value> {
    ensure!(b.dtype(packed) == DType::U8, "packed weights must be u8, not {}", b.dtype(packed));
    if bits == 8 {
        return Ok(packed);
    }
    let (mut shape, fields) = (b.shape(packed), shifts.len());
    let shifts = b.constant(Tensor::from_vec(vec![fields], shifts)?);
    let bytes = b.unsqueeze(packed, shape.len())?;
    let shifted = b.binary(Binary::LogicalRightShift, bytes, shifts)?;
    let codes = b.binary_scalar(Binary::BitwiseAnd, shifted, f64::from((1 << bits) - 1))?;
    shape.iter_mut().rev().take(1).for_each(|last| *last = *last * fields);
    b.reshape(codes, &shape)
}

/// `(codes - zero_points) * scales` in `f32`. All three broadcast.
pub fn dequantize(b: &mut Builder, codes: Value, scales: Value, zero_points: Value) -> Result<Value> {
    let (numbers, zero_points) = (b.cast(codes, DType::F32)?, b.cast(zero_points, DType::F32)?);
    let steps = b.sub(numbers, zero_points)?;
    b.mul(steps, scales)
}

/// The same for codes of `[.., blocks, block]`, whose last two axes become one.
pub fn dequantize_blocks(b: &mut Builder, codes: Value, scales: Value, zero_points: Value) -> Result<Value> {
    let real = dequantize(b, codes, scales, zero_points)?;
    let [ref outer @ .., blocks, block] = b.shape(real)[..] else { bail!("{} has no blocks", b.ty(real)) };
    b.reshape(real, &[outer, &[blocks * block]].concat())
}
