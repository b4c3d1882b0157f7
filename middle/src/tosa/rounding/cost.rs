//! Estimates of what a layer costs in each precision.

use super::Bits;
use super::layer::Layer;
use crate::DType;
use crate::tosa::Builder;

/// Each tap of a convolution is copied by a kernel of its own.
pub(super) const MOST_TAPS: usize = 9;

/// What a processor does in a cycle.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    /// Multiply-adds of float32, of the type `short` and of bytes.
    pub floats: f64,
    pub shorts: f64,
    pub bytes: f64,
    /// The faster of `i16` and `f16`.
    pub short: DType,
    /// Elements of elementwise work, and bytes of weights from beyond its own caches.
    pub elements: f64,
    pub streamed_bytes: f64,
}

impl Layer {
    fn cycles_in_floats(&self, b: &Builder, rates: &Rates) -> f64 {
        let is_winograd = self.kernel(b) == [3, 3] && self.window().is_some_and(|window| window.stride == [1, 1]);
        // Winograd's patches save arithmetic, but their weights are larger.
        let (saving, growth) = if is_winograd && self.groups == 1 { (2.4, 16.0 / 9.0) } else { (1.0, 1.0) };
        self.cycles(b, rates.floats * saving, 4.0 * growth, rates)
    }

    /// `None` if it has no such form.
    fn cycles_in_blocks(&self, b: &Builder, rate: f64, bytes: f64, rates: &Rates) -> Option<f64> {
        let taps: usize = self.kernel(b).iter().product();
        let passes = 6.0 + if taps > 1 { 4.0 } else { 0.0 };
        let rounding = (self.depth as f64 * passes + self.outputs as f64 * 2.0) / rates.elements + 40.0;
        (self.groups == 1 && taps <= MOST_TAPS)
            .then(|| self.cycles(b, rate, bytes, rates) + rounding * self.rows(b) as f64 + 1000.0)
    }

    /// At this rate of multiply-adds, and with weights of so many bytes.
    fn cycles(&self, b: &Builder, rate: f64, bytes: f64, rates: &Rates) -> f64 {
        let weights = (self.outputs * self.depth) as f64;
        (weights * self.rows(b) as f64 / rate).hypot(weights * bytes / rates.streamed_bytes)
    }

    /// The precisions that it can take, with the cycles of each.
    pub(super) fn options(&self, b: &Builder, rates: &Rates) -> Vec<(Bits, f64)> {
        let shorts = self.cycles_in_blocks(b, rates.shorts, 2.0, rates).filter(|_| self.gains_from_shorts(b, rates));
        // Each block's sum is converted and scaled.
        let nibbles = self.cycles_in_blocks(b, rates.bytes * 0.6, 0.56, rates).filter(|_| self.takes_nibbles(b));
        // Without channels to sum over, bytes multiply no faster than floats.
        let rate = if self.groups == 1 { rates.bytes * 0.85 } else { rates.floats };
        let converting = ((self.channels(b) + 2 * self.outputs) * self.rows(b)) as f64 / rates.elements;
        let bytes = (self.depth <= super::bytes::MOST_TERMS).then(|| self.cycles(b, rate, 1.0, rates) + converting);
        let floats = Some(self.cycles_in_floats(b, rates));
        let all = [(Bits::F32, floats), (Bits::F16, shorts), (Bits::Int8, bytes), (Bits::Int4, nibbles)];
        all.into_iter().filter_map(|(bits, cycles)| Some((bits, cycles?))).collect()
    }

    pub(super) fn gains_from_shorts(&self, b: &Builder, rates: &Rates) -> bool {
        self.cycles_in_blocks(b, rates.shorts, 2.0, rates)
            .is_some_and(|own| own < 0.95 * self.cycles_in_floats(b, rates))
    }
}
