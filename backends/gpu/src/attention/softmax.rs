//! A softmax that takes its scores a block at a time.

use tosac_middle::kernel::{Builder, Value, Variable};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{Attention, Score};

use crate::team::Team;
use crate::{QUAD, accumulate};

/// For a quad of rows, the greatest score so far, and the sum of this thread's weights relative to that.
pub(super) struct Softmax {
    greatest: Variable,
    total: Variable,
}

impl Softmax {
    pub fn new(b: &mut Builder) -> Self {
        Self { greatest: b.splat_variable(Attention::NO_SCORE, QUAD), total: b.splat_variable(0f32, QUAD) }
    }

    /// Turns each row's quad of scores into weights. Also gives what rescales each row's earlier sums.
    pub fn absorb(
        &self,
        b: &mut Builder,
        attention: &Attention,
        team: &mut Team,
        scores: [Score; QUAD],
    ) -> ([Value; QUAD], Value) {
        let (earlier, own) = (b.get(self.greatest), reduce_each(b, ReduceOp::Max, scores.map(|score| score.value)));
        let of_block = team.combine(b, ReduceOp::Max, own);
        accumulate(b, ReduceOp::Max, self.greatest, of_block);
        let greatest = b.get(self.greatest);
        let factors = attention.factor(b, earlier, greatest);
        let weights = std::array::from_fn(|row| {
            let greatest = b.lane(greatest, row);
            attention.weight(b, scores[row], greatest)
        });
        let added = reduce_each(b, ReduceOp::Sum, weights.map(|weight| weight.in_total));
        accumulate(b, ReduceOp::Product, self.total, factors.in_total);
        accumulate(b, ReduceOp::Sum, self.total, added);
        (weights.map(|weight| weight.of_value), factors.of_value)
    }

    /// The rows' greatest scores, and their total weights.
    pub fn finish(self, b: &mut Builder, team: &mut Team) -> [Value; 2] {
        let own = b.get(self.total);
        [b.get(self.greatest), team.combine(b, ReduceOp::Sum, own)]
    }
}

fn reduce_each(b: &mut Builder, op: ReduceOp, rows: [Value; QUAD]) -> Value {
    let reduced = rows.map(|row| b.horizontal(op, row));
    b.join(reduced.into())
}
