//! Notices the patches that must be computed directly.
//!
//! A transform mixes all of a patch's inputs, so each result is rounded at the scale of the largest, and gets any NaN,
//! even from outside its own window. Every window holds one of the middle pixels. So a patch is safe unless its sum of
//! squares far outweighs that of such a pixel. A channel counts as much as its weights do.

use super::Filtering;
use crate::kernel::{Builder, Value};
use crate::scalar::{BinaryOp, CompareOp};

/// A pixel may be up to 128 times the size of the least middle one.
const GREATEST_RATIO: f32 = 128.0 * 128.0;
/// Independent sums, which hide the latency of their additions.
const CHAINS: usize = 3;

impl Filtering {
    /// Along one axis, the inputs of which each window has one. Each is the centre of a window, and so no padding.
    pub(super) fn middle(self) -> std::ops::Range<usize> {
        self.outputs() / 2..self.outputs()
    }

    /// How many excesses a patch has: one for each middle pixel.
    pub fn excesses(self) -> usize {
        self.middle().len().pow(2)
    }
}

/// The sum of squares of one channel of a patch.
#[derive(Default)]
pub(super) struct Squares {
    chains: Vec<Value>,
}

impl Squares {
    pub fn add(&mut self, b: &mut Builder, input: Value) {
        let oldest = (self.chains.len() == CHAINS).then(|| self.chains.remove(0));
        self.chains.push(match oldest {
            Some(sum) => b.fma(input, input, sum),
            None => b.binary(BinaryOp::Mul, input, input),
        });
    }

    /// By how much the sum exceeds what each middle pixel allows.
    pub fn excesses(self, b: &mut Builder, middle: &[Value]) -> Vec<Value> {
        let sum = self.chains[1..].iter().fold(self.chains[0], |sum, &chain| b.binary(BinaryOp::Add, sum, chain));
        let ratio = b.constant(-GREATEST_RATIO);
        let excess = |&pixel: &Value| {
            let scaled = b.binary(BinaryOp::Mul, pixel, ratio);
            b.fma(scaled, pixel, sum)
        };
        middle.iter().map(excess).collect()
    }
}

/// Whether a patch may be transformed, given its excesses summed over the channels. An infinity or a NaN forbids it.
pub fn is_even(b: &mut Builder, excesses: &[Value]) -> Value {
    let (zero, all) = (b.constant(0f32), b.constant(true));
    excesses.iter().fold(all, |all, &excess| {
        let is_within = b.compare(CompareOp::LessEqual, excess, zero);
        b.binary(BinaryOp::And, all, is_within)
    })
}
