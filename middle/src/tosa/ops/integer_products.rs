//! Convolutions and matrix products of quantized operands.
//!
//! Sums are `i32`, or `i64` where a bias of that type asks for it and they could overflow otherwise.

use super::{
    Bounded, Convolution, Padding, Quantized, center, convolution_about, image_padding, kernel_extents, matmul_about,
    reach, transposed_convolution, window,
};
use crate::tosa::build::ChannelSums;
use crate::tosa::{Builder, Value};
use crate::{DType, Result, Scalar, Tensor, ensure};

/// What is left of an input and a bias once constant weights have taken in the input's zero point.
struct Prepared {
    input: Quantized,
    bias: Value,
    magnitude: i64,
}

/// Operands as for [`super::convolution()`].
pub fn integer_convolution(
    b: &mut Builder,
    x: Quantized,
    weights: Quantized,
    bias: Option<Value>,
    how: &Convolution,
) -> Result<Bounded> {
    let kernel = kernel_extents(b, x.value, weights.value)?;
    let Prepared { input, bias, magnitude } = prepare(b, x, weights, 0, bias)?;
    let (mut padded, mut how) = (input.value, how.clone());
    if input.zero_point != 0 {
        let padding = image_padding(&window(b, padded, &kernel, &how)?.pad);
        padded = b.pad(padded, &padding, Scalar::from_i64(b.dtype(padded), input.zero_point.into()))?;
        how.padding = Padding::Valid;
    }
    let zero_point = (weights.zero_point != 0).then(|| b.scalar_like(bias, weights.zero_point.into()));
    let value = convolution_about(b, padded, weights.value, Some(bias), zero_point, &how)?;
    Ok(Bounded { value, magnitude })
}

/// Operands as for [`transposed_convolution()`].
pub fn integer_transposed_convolution(
    b: &mut Builder,
    x: Quantized,
    weights: Quantized,
    bias: Option<Value>,
    how: &Convolution,
) -> Result<Bounded> {
    kernel_extents(b, x.value, weights.value)?;
    // Each output meets only some of the weights, so no one bias can stand for the zero point.
    let x = about_zero(b, x)?;
    let Prepared { bias, magnitude, .. } = prepare(b, x, weights, 0, bias)?;
    let weights = about_zero(b, weights)?;
    let value = transposed_convolution(b, x.value, weights.value, Some(bias), how)?;
    Ok(Bounded { value, magnitude })
}

/// NumPy's `matmul`, plus a bias for each column.
pub fn integer_matmul(b: &mut Builder, left: Quantized, right: Quantized, bias: Option<Value>) -> Result<Bounded> {
    let (input, bias, magnitude) = if b.rank(right.value) == 2 {
        let Prepared { input, bias, magnitude } = prepare(b, left, right, 1, bias)?;
        (input, bias, magnitude)
    } else {
        (about_zero(b, left)?, bias.unwrap_or_else(|| b.scalar(0)), i64::MAX)
    };
    let zero_point = b.scalar_like(bias, right.zero_point.into());
    let product = matmul_about(b, input.value, right.value, Some(zero_point))?;
    Ok(Bounded { value: b.add(product, bias)?, magnitude })
}

fn about_zero(b: &mut Builder, x: Quantized) -> Result<Quantized> {
    if x.zero_point == 0 {
        return Ok(x);
    }
    let zero_point = b.scalar(x.zero_point);
    Ok(Quantized { value: center(b, x.value, zero_point)?, zero_point: 0 })
}

/// `axis` is the one of the weights that counts outputs.
fn prepare(b: &mut Builder, x: Quantized, weights: Quantized, axis: usize, bias: Option<Value>) -> Result<Prepared> {
    let outputs = b.dim(weights.value, axis);
    let bias = bias.unwrap_or_else(|| b.scalar(0));
    let dtype = b.dtype(bias);
    ensure!(matches!(dtype, DType::I32 | DType::I64), "the bias of an integer product cannot be {dtype}");
    let bias = b.reshape(bias, &[b.ty(bias).elements()])?;
    let bias = b.broadcast_to(bias, &[outputs])?;
    if !b.is_constant(weights.value) {
        return Ok(Prepared { input: about_zero(b, x)?, bias, magnitude: i64::MAX });
    }
    b.budget.spend_on(outputs.as_usize().as_slice())?;
    let ChannelSums { sums, greatest } = b.channel_sums(weights.value, axis, weights.zero_point)?;
    let greatest_bias = b.as_constant(bias).and_then(|bias| bias.scalars().map(magnitude_of).max());
    let magnitude = greatest.saturating_mul(reach(b, x)).saturating_add(greatest_bias.unwrap_or(i64::MAX));
    // Partial sums may wrap, as long as the whole one fits.
    let dtype = if magnitude <= i32::MAX.into() { DType::I32 } else { dtype };
    let excess = sums.iter().map(|sum| Scalar::from_i64(dtype, sum.wrapping_mul(x.zero_point.into())));
    let excess = b.constant(Tensor::from_scalars(dtype, vec![sums.len()], excess)?);
    let bias = b.cast(bias, dtype)?;
    Ok(Prepared { input: x, bias: b.sub(bias, excess)?, magnitude })
}

fn magnitude_of(element: Scalar) -> i64 {
    element.to_i64().saturating_abs()
}
