//! What calibration sees of a layer's input, and the scales that lose least of it.

use std::ops::Range;
use std::slice::Chunks;

use super::{Scales, Surveyed};
use crate::{Result, ensure};

const BINS: usize = 64;
/// How much of the difference between the channels' ranges moves into the weights. With all of it, a channel that the
/// data seldom stirred would be clipped on other data.
const SMOOTHINGS: [f32; 4] = [0.0, 0.25, 0.5, 0.75];
const NARROWEST_CHANNEL: f32 = 1.0 / 256.0;
const CLIPPINGS: [f32; 7] = [1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.35];
/// For a tensor that was all zeros.
const LEAST_STEP: f32 = 1e-20;

/// By channel. Ranges take one pass over the data, and counts a second.
#[derive(Clone)]
pub struct Statistics {
    rows: f64,
    low: Vec<f32>,
    high: Vec<f32>,
    sums: Vec<f64>,
    squares: Vec<f64>,
    counts: Vec<[u32; BINS]>,
}

impl Statistics {
    pub fn new(channels: usize) -> Self {
        let (ends, totals) = (vec![0.0; channels], vec![0.0; channels]);
        Self {
            rows: 0.0,
            low: ends.clone(),
            high: ends,
            sums: totals.clone(),
            squares: totals,
            counts: vec![[0; BINS]; channels],
        }
    }

    pub fn add_to_ranges(&mut self, elements: &[f32]) -> Result<()> {
        for row in elements.chunks(self.low.len()) {
            self.rows += 1.0;
            self.low.iter_mut().zip(row).for_each(|(low, &own)| *low = if own < *low { own } else { *low });
            self.high.iter_mut().zip(row).for_each(|(high, &own)| *high = if own > *high { own } else { *high });
            for ((sum, squares), &own) in self.sums.iter_mut().zip(&mut self.squares).zip(row) {
                *sum += f64::from(own);
                *squares += f64::from(own) * f64::from(own);
            }
        }
        ensure!(self.squares.iter().all(|own| *own < f64::from(f32::MAX)), "its input is infinite, NaN or huge");
        Ok(())
    }

    pub fn add_to_counts(&mut self, elements: &[f32]) {
        let factors: Vec<f32> = self.low.iter().zip(&self.high).map(|(low, high)| BINS as f32 / (high - low)).collect();
        for row in elements.chunks(self.low.len()) {
            for (((counts, low), factor), own) in self.counts.iter_mut().zip(&self.low).zip(&factors).zip(row) {
                let count = &mut counts[(((own - low) * factor) as usize).min(BINS - 1)];
                *count = count.saturating_add(1);
            }
        }
    }

    /// The least element and the greatest, with 0 between them.
    pub fn range(&self) -> [f32; 2] {
        [self.low.iter().copied().fold(0.0, f32::min), self.high.iter().copied().fold(0.0, f32::max)]
    }

    pub fn means(&self) -> Vec<f32> {
        self.sums.iter().map(|sum| (sum / self.rows.max(1.0)) as f32).collect()
    }

    pub fn mean_squares(&self) -> Vec<f32> {
        self.squares.iter().map(|squares| (squares / self.rows.max(1.0)) as f32).collect()
    }

    /// Those with which the `layers` that read this tensor err least, by an estimate of their rounding and clipping.
    pub fn scales(&self, layers: &[&Surveyed]) -> Scales {
        let mut importance = vec![0.0; self.low.len()];
        for (channels, taps) in layers.iter().flat_map(|layer| layer.by_output()) {
            for tap in taps {
                let totals = importance[channels.clone()].iter_mut();
                totals.zip(tap).for_each(|(total, &weight)| *total += f64::from(weight * weight));
            }
        }
        let reaches: Vec<f32> = self.low.iter().zip(&self.high).map(|(low, high)| high.max(-low)).collect();
        let widest = reaches.iter().copied().fold(LEAST_STEP, f32::max);
        let candidates = SMOOTHINGS.into_iter().flat_map(|smoothing| {
            let shares: Vec<f32> =
                reaches.iter().map(|own| (own / widest).max(NARROWEST_CHANNEL).powf(smoothing)).collect();
            let of_weights: f64 = layers.iter().map(|layer| self.error_of_weights(layer, &shares)).sum();
            let end = |ends: &[f32]| ends.iter().zip(&shares).map(|(end, share)| end.abs() / share).fold(0.0, f32::max);
            let (below, above, importance) = (end(&self.low), end(&self.high), &importance);
            let clipped = CLIPPINGS.into_iter().flat_map(move |own| [[below, above * own], [below * own, above * own]]);
            clipped.map(move |[below, above]| {
                let step = ((below + above) / 255.0).max(LEAST_STEP);
                let steps = shares.iter().map(|share| share * step).collect();
                let scales = Scales { steps, zero_point: (below / step).round() as u8 };
                (of_weights + self.error_of_input(&scales, importance), scales)
            })
        });
        candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, scales)| scales).expect("there are candidates")
    }

    fn error_of_input(&self, Scales { steps, zero_point }: &Scales, importance: &[f64]) -> f64 {
        let of_channel = |channel: usize| {
            let (step, width) = (steps[channel], (self.high[channel] - self.low[channel]) / BINS as f32);
            let [least, greatest] = [0.0, 255.0].map(|code| step * (code - f32::from(*zero_point)));
            let clipped = self.counts[channel].iter().enumerate().map(|(bin, &count)| {
                // At its outer edge, since other data will reach further than this did.
                let [start, end] = [bin, bin + 1].map(|edge| self.low[channel] + edge as f32 * width);
                f64::from(count) * f64::from((least - start).max(end - greatest).max(0.0)).powi(2)
            });
            importance[channel] * (f64::from(step).powi(2) / 12.0 + clipped.sum::<f64>() / self.rows.max(1.0))
        };
        (0..steps.len()).map(of_channel).sum()
    }

    /// Each output's weights have one step, once they have taken in the channels' `shares`.
    fn error_of_weights(&self, layer: &Surveyed, shares: &[f32]) -> f64 {
        let moments = self.mean_squares().into_iter().zip(self.means());
        let spreads: Vec<f32> = moments
            .zip(shares)
            .map(|((square, mean), share)| (square - mean * mean).max(0.0) / (share * share))
            .collect();
        let of_output = |(channels, taps): (Range<usize>, Chunks<f32>)| {
            let (count, shares) = (taps.len(), &shares[channels.clone()]);
            let scaled = taps.flat_map(|tap| tap.iter().zip(shares).map(|(weight, share)| (weight * share).abs()));
            let step = f64::from(scaled.fold(0.0, f32::max)) / 127.0;
            step * step / 12.0 * f64::from(spreads[channels].iter().sum::<f32>()) * count as f64
        };
        layer.by_output().map(of_output).sum()
    }
}

impl Surveyed {
    /// For each output, the channels that it reads, and its weights for each tap.
    fn by_output(&self) -> impl Iterator<Item = (Range<usize>, Chunks<'_, f32>)> {
        let (width, depth) = (self.channels / self.groups, self.matrix.len() / self.outputs);
        self.matrix.chunks(depth.max(1)).enumerate().map(move |(output, row)| {
            let first = output / (self.outputs / self.groups) * width;
            (first..first + width, row.chunks(width))
        })
    }
}
