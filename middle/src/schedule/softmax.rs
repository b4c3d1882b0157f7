//! A softmax that takes its scores a block at a time.

use super::Attention;
use crate::kernel::{Builder, Value, Variable};
use crate::scalar::BinaryOp;

/// For a row in each lane, the greatest score so far, and the sum of the weights relative to it.
pub struct Softmax {
    pub greatest: Variable,
    pub total: Variable,
}

impl Softmax {
    pub fn new(b: &mut Builder, lanes: usize) -> Self {
        Self { greatest: b.splat_variable(Attention::NO_SCORE, lanes), total: b.splat_variable(0f32, lanes) }
    }

    /// Starts a block, whose scores have raised the greatest from what it was `before`. Gives the new greatest, and
    /// what rescales the sums of values from earlier blocks.
    pub fn rebase(&self, b: &mut Builder, attention: &Attention, before: Value) -> (Value, Value) {
        let greatest = b.get(self.greatest);
        let factor = attention.factor(b, before, greatest);
        b.update(self.total, BinaryOp::Mul, factor.in_total);
        (greatest, factor.of_value)
    }

    pub fn normaliser(&self, b: &mut Builder, attention: &Attention) -> Value {
        let total = b.get(self.total);
        attention.normaliser(b, total)
    }
}
