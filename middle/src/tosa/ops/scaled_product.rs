//! Products of integers or float16 that have a scale for each block of their depth, and the rounding of floats for them.

use half::f16;

use super::{dense, dequantize_blocks, pad_end, unpacked};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Builder, Composite, Op, Unary, Value};
use crate::{DType, Expr, Result, Scalar, Tensor};

/// The greatest norm of a block of 16-bit integers before it is rounded. By Cauchy and Schwarz, the sum of two such
/// blocks' products fits 32 bits: rounding adds at most 32 to a norm, and the square of 46,340 is under 2^31.
pub const GREATEST_NORM: f64 = 46_300.0;
/// For which that holds.
pub const LONGEST_BLOCK: usize = 4096;
/// The sum of a block of float16 may be taken in float16, and each term adds to its error.
pub const MOST_HALVES_IN_BLOCK: usize = 64;
/// So many products of such numbers stay within float16's range.
pub const GREATEST_HALF: f64 = 16.0;
/// Bytes that share a scale. With more, an outlier would cost its neighbours too many digits.
const MOST_BYTES_IN_BLOCK: usize = 128;
/// The reciprocal of a smaller scale could overflow.
const LEAST_MAGNITUDE: f64 = 1e-30;

/// The right operand of a [`Composite::ScaledProduct`].
#[derive(Clone, Copy)]
pub struct BlockWeights {
    pub bits: usize,
    pub codes: Value,
    pub scales: Value,
    pub zero_points: Value,
}

impl BlockWeights {
    /// `None` unless all can be worked out at compile time. The zero points are whole, and broadcast to the scales.
    pub fn of(b: &mut Builder, bits: usize, codes: Value, scales: Value, zero_points: Value) -> Result<Option<Self>> {
        if ![codes, scales, zero_points].into_iter().all(|own| b.needed(None, &[own], &[]).1.is_empty()) {
            return Ok(None);
        }
        let (columns, blocks) = (b.dim(codes, 0), b.dim(codes, 1));
        let mut fixed = |value: Value, dtype: DType, shape: &[Expr]| {
            let (value, is_one) = (b.cast(value, dtype)?, b.ty(value).elements() == Expr::ONE);
            let value =
                if is_one && dtype == DType::I32 { b.with_rank(value, 2)? } else { b.broadcast_to(value, shape)? };
            b.require_constant(value).map(|tensor| b.weight(tensor))
        };
        let (scales, zero_points) =
            (fixed(scales, DType::F32, &[columns, blocks])?, fixed(zero_points, DType::I32, &[columns, blocks])?);
        Ok(Some(Self { bits, codes, scales, zero_points }))
    }

    /// Whether [`rounded_product`] takes blocks of this many codes.
    pub fn suit(length: usize) -> bool {
        length.is_multiple_of(16)
    }

    fn length(&self, b: &Builder) -> Result<usize> {
        Ok(b.dim(self.codes, 2).fixed("the length of a block")? * 8 / self.bits.min(8))
    }

    /// With blocks that are short enough for bytes, and scales of which each takes two bytes if that loses nothing
    /// beside the input's rounding.
    fn for_bytes(mut self, b: &mut Builder) -> Result<Self> {
        let length = self.length(b)?;
        let longest =
            (16..=MOST_BYTES_IN_BLOCK).rev().find(|own| own.is_multiple_of(16) && length.is_multiple_of(*own));
        let parts = length / longest.unwrap_or(length);
        let [columns, blocks, bytes] = [0, 1, 2].map(|axis| b.dim(self.codes, axis));
        self.codes = b.reshape(self.codes, &[columns, blocks * parts, bytes / parts])?;
        for parameter in [&mut self.scales, &mut self.zero_points] {
            if parts > 1 && b.ty(*parameter).elements() != Expr::ONE {
                let each = b.require_constant(*parameter)?;
                let repeated = each.scalars().flat_map(|own| std::iter::repeat_n(own, parts));
                let shape = vec![each.shape()[0], each.shape()[1] * parts];
                *parameter = b.constant(Tensor::from_scalars(each.dtype(), shape, repeated)?);
            }
        }
        if let Some(scales) = b.as_constant(self.scales) {
            let halved = |scale: f32| {
                let half = f16::from_f32(scale).to_f32();
                ((half - scale).abs() <= scale.abs() / 256.0).then_some(half)
            };
            if let Some(halves) = scales.to_vec()?.into_iter().map(halved).collect::<Option<Vec<f32>>>() {
                self.scales = b.constant(Tensor::from_vec(scales.shape().into(), halves)?);
            }
        }
        Ok(self)
    }
}

/// `x [.., K]` times weights for `[N, K]`, with each block of `x` rounded to the type of 16-bit weights, and else
/// to bytes. Zeros fill the last block.
pub fn rounded_product(b: &mut Builder, x: Value, weights: BlockWeights) -> Result<Value> {
    let weights = if weights.bits == 16 { weights } else { weights.for_bytes(b)? };
    let (mut shape, length) = (b.shape(x), weights.length(b)?);
    let (depth, blocks) = (shape.pop().unwrap_or(Expr::ONE), b.dim(weights.codes, 1));
    let rows = super::product(&shape);
    let x = b.reshape(x, &[rows, depth])?;
    let x = pad_end(b, x, 1, blocks * length - depth, Scalar::from(0f32))?;
    let x = b.reshape(x, &[rows, blocks, length.into()])?;
    let (codes, scales) = round_blocks(b, x, if weights.bits == 16 { b.dtype(weights.codes) } else { DType::I8 })?;
    let operands = [codes, scales, weights.codes, weights.scales, weights.zero_points];
    let product = b.op(Op::Composite(Composite::ScaledProduct { bits: weights.bits }), &operands)?;
    b.reshape(product, &[shape, vec![b.dim(weights.codes, 0)]].concat())
}

/// Codes for `[M, B, L]`, and scales `[M, B]`. A block that is not finite gets a scale that is not.
pub(in crate::tosa) fn round_blocks(b: &mut Builder, x: Value, dtype: DType) -> Result<(Value, Value)> {
    let magnitudes = b.unary(Unary::Abs, x)?;
    let greatest = b.reduce(ReduceOp::Max, magnitudes, &[2], true)?;
    let greatest = b.binary_scalar(Binary::Maximum, greatest, LEAST_MAGNITUDE)?;
    let step = if dtype == DType::F16 { GREATEST_HALF } else { Scalar::highest(dtype).to_f64() }.recip();
    let scales = if dtype != DType::I16 {
        b.binary_scalar(Binary::Mul, greatest, step)?
    } else {
        // The squares themselves could overflow.
        let inverse = b.unary(Unary::Reciprocal, greatest)?;
        let fractions = b.mul(x, inverse)?;
        let squares = b.mul(fractions, fractions)?;
        let sum = b.reduce(ReduceOp::Sum, squares, &[2], true)?;
        let norm = b.unary(Unary::Sqrt, sum)?;
        let for_norm = b.binary_scalar(Binary::Mul, norm, GREATEST_NORM.recip())?;
        let share = b.binary_scalar(Binary::Maximum, for_norm, step)?;
        b.mul(greatest, share)?
    };
    let inverse = b.unary(Unary::Reciprocal, scales)?;
    let steps = b.mul(x, inverse)?;
    Ok((b.cast(steps, dtype)?, b.squeeze(scales, 2)?))
}

/// The floats that [`round_blocks`] made these codes of.
pub(in crate::tosa) fn before_rounding(b: &Builder, codes: Value) -> Option<Value> {
    let (Op::Cast(_), steps) = b.parts(codes)? else { return None };
    let (Op::Binary(Binary::Mul), factors) = b.parts(steps[0])? else { return None };
    factors.into_iter().find(|&own| b.shape(own) == b.shape(codes))
}

pub(super) fn product_in_floats(b: &mut Builder, operands: &[Value], bits: usize) -> Result<Value> {
    let (scales, zero_point) = (b.unsqueeze(operands[1], 2)?, b.scalar(0));
    let left = dequantize_blocks(b, operands[0], scales, zero_point)?;
    floats_times_codes(b, left, &operands[2..], bits)
}

/// `right` has the codes, scales and zero points of a [`Composite::ScaledProduct`].
pub(in crate::tosa) fn floats_times_codes(b: &mut Builder, left: Value, right: &[Value], bits: usize) -> Result<Value> {
    let codes = if bits == 16 { right[0] } else { unpacked(b, right[0], bits)? };
    let (scales, zero_points) = (b.unsqueeze(right[1], 2)?, b.unsqueeze(right[2], 2)?);
    let right = dequantize_blocks(b, codes, scales, zero_points)?;
    dense(b, left, right, None)
}
