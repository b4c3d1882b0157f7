//! Convolutions and matrix products of quantized operands.
//!
//! Sums are `i32`, or `i64` where a bias of that type asks for it and they could overflow otherwise.

use super::{Bounded, Builder, Convolution, Padding, Quantized};
use crate::tosa::Value;
use crate::{DType, Expr, Result, Scalar, Tensor, ensure};

/// What is left of an input and a bias once constant weights have taken in the input's zero point.
struct Prepared {
    input: Quantized,
    bias: Value,
    magnitude: i64,
}

impl Builder {
    /// Operands as for [`Self::convolution`].
    pub fn integer_convolution(
        &mut self,
        x: Quantized,
        weights: Quantized,
        bias: Option<Value>,
        how: &Convolution,
    ) -> Result<Bounded> {
        let kernel = self.kernel_extents(x.value, weights.value)?;
        let Prepared { input, bias, magnitude } = self.prepare(x, weights, 0, bias)?;
        let (mut padded, mut how) = (input.value, how.clone());
        if input.zero_point != 0 {
            let none = [[Expr::ZERO; 2]];
            let padding = [&none[..], &self.window(padded, &kernel, &how)?.pad, &none].concat();
            padded = self.pad(padded, &padding, Scalar::from_i64(self.dtype(padded), input.zero_point.into()))?;
            how.padding = Padding::Valid;
        }
        let zero_point = (weights.zero_point != 0).then(|| self.scalar_like(bias, weights.zero_point.into()));
        let value = self.convolution_about(padded, weights.value, Some(bias), zero_point, &how)?;
        Ok(Bounded { value, magnitude })
    }

    /// Operands as for [`Self::transposed_convolution`].
    pub fn integer_transposed_convolution(
        &mut self,
        x: Quantized,
        weights: Quantized,
        bias: Option<Value>,
        how: &Convolution,
    ) -> Result<Bounded> {
        self.kernel_extents(x.value, weights.value)?;
        // Each output meets only some of the weights, so no one bias can stand for the zero point.
        let x = self.about_zero(x)?;
        let Prepared { bias, magnitude, .. } = self.prepare(x, weights, 0, bias)?;
        let weights = self.about_zero(weights)?;
        let value = self.transposed_convolution(x.value, weights.value, Some(bias), how)?;
        Ok(Bounded { value, magnitude })
    }

    /// NumPy's `matmul`, plus a bias for each column.
    pub fn integer_matmul(&mut self, a: Quantized, b: Quantized, bias: Option<Value>) -> Result<Bounded> {
        let (input, bias, magnitude) = if self.rank(b.value) == 2 {
            let Prepared { input, bias, magnitude } = self.prepare(a, b, 1, bias)?;
            (input, bias, magnitude)
        } else {
            (self.about_zero(a)?, bias.unwrap_or_else(|| self.scalar(0)), i64::MAX)
        };
        let zero_point = self.scalar_like(bias, b.zero_point.into());
        let product = self.matmul_about(input.value, b.value, Some(zero_point))?;
        Ok(Bounded { value: self.add(product, bias)?, magnitude })
    }

    fn about_zero(&mut self, x: Quantized) -> Result<Quantized> {
        if x.zero_point == 0 {
            return Ok(x);
        }
        let zero_point = self.scalar(x.zero_point);
        Ok(Quantized { value: self.center(x.value, zero_point)?, zero_point: 0 })
    }

    /// `axis` is the one of the weights that counts outputs.
    fn prepare(&mut self, x: Quantized, weights: Quantized, axis: usize, bias: Option<Value>) -> Result<Prepared> {
        let outputs = self.dim(weights.value, axis);
        let bias = bias.unwrap_or_else(|| self.scalar(0));
        let dtype = self.dtype(bias);
        ensure!(matches!(dtype, DType::I32 | DType::I64), "the bias of an integer product cannot be {dtype}");
        let bias = self.reshape(bias, &[self.ty(bias).elements()])?;
        let bias = self.broadcast_to(bias, &[outputs])?;
        if !self.is_constant(weights.value) {
            return Ok(Prepared { input: self.about_zero(x)?, bias, magnitude: i64::MAX });
        }
        self.budget.spend_on(outputs.as_usize().as_slice())?;
        let ChannelSums { sums, greatest } = self.channel_sums(weights, axis)?;
        let greatest_bias = self.as_constant(bias).and_then(|bias| bias.scalars().map(magnitude_of).max());
        let magnitude = greatest.saturating_mul(self.reach(x)).saturating_add(greatest_bias.unwrap_or(i64::MAX));
        // Partial sums may wrap, as long as the whole one fits.
        let dtype = if magnitude <= i32::MAX.into() { DType::I32 } else { dtype };
        let excess = sums.iter().map(|sum| Scalar::from_i64(dtype, sum.wrapping_mul(x.zero_point.into())));
        let excess = self.constant(Tensor::from_scalars(dtype, vec![sums.len()], excess)?);
        let bias = self.cast(bias, dtype)?;
        Ok(Prepared { input: x, bias: self.sub(bias, excess)?, magnitude })
    }

    /// Many products may share their weights, which are then read once.
    fn channel_sums(&mut self, weights: Quantized, axis: usize) -> Result<ChannelSums> {
        let key = (weights.value, axis, weights.zero_point);
        if !self.channel_sums.contains_key(&key) {
            let tensor = self.require_constant(weights.value)?;
            self.budget.spend_on(tensor.shape())?;
            self.channel_sums.insert(key, ChannelSums::of(&tensor, axis, weights.zero_point));
        }
        Ok(self.channel_sums[&key].clone())
    }
}

fn magnitude_of(element: Scalar) -> i64 {
    element.to_i64().saturating_abs()
}

/// The sum of the centred weights at each position of an axis, and the greatest sum of their magnitudes.
#[derive(Clone)]
pub(super) struct ChannelSums {
    sums: Vec<i64>,
    greatest: i64,
}

impl ChannelSums {
    fn of(weights: &Tensor, axis: usize, zero_point: i32) -> Self {
        let (channels, inner) = (weights.shape()[axis], weights.shape()[axis + 1..].iter().product::<usize>());
        let (mut sums, mut magnitudes) = (vec![0i64; channels], vec![0i64; channels]);
        let mut take = |position: usize, weight: i64| {
            let (channel, weight) = (position / inner % channels, weight.saturating_sub(zero_point.into()));
            sums[channel] = sums[channel].wrapping_add(weight);
            magnitudes[channel] = magnitudes[channel].saturating_add(weight.saturating_abs());
        };
        let bytes = weights.bytes().iter().enumerate();
        match weights.dtype() {
            DType::I8 => bytes.for_each(|(position, &byte)| take(position, (byte as i8).into())),
            _ => weights.scalars().enumerate().for_each(|(position, weight)| take(position, weight.to_i64())),
        }
        Self { sums, greatest: magnitudes.into_iter().max().unwrap_or(0) }
    }
}
