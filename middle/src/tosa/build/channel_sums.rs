//! Sums of quantized weights, which are worked out once for each constant.

use super::Builder;
use crate::tosa::Value;
use crate::{DType, Result, Tensor};

/// The sum of the centred weights at each position of an axis, and the greatest sum of their magnitudes.
#[derive(Clone)]
pub(in crate::tosa) struct ChannelSums {
    pub sums: Vec<i64>,
    pub greatest: i64,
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

impl Builder {
    /// Many products may share their weights, which are then read once.
    pub(in crate::tosa) fn channel_sums(
        &mut self,
        weights: Value,
        axis: usize,
        zero_point: i32,
    ) -> Result<ChannelSums> {
        let key = (weights, axis, zero_point);
        if !self.channel_sums.contains_key(&key) {
            let tensor = self.require_constant(weights)?;
            self.budget.spend_on(tensor.shape())?;
            self.channel_sums.insert(key, ChannelSums::of(&tensor, axis, zero_point));
        }
        Ok(self.channel_sums[&key].clone())
    }
}
