//! A softmax that takes its scores a block at a time.

use tosac_middle::kernel::{Builder, Value, Variable};
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};

use crate::schedule::team::Team;
use crate::schedule::{QUAD, accumulate};

/// For a quad of rows, the greatest score so far, and the sum of this thread's weights relative to that.
pub(super) struct Softmax {
    greatest: Variable,
    total: Variable,
}

impl Softmax {
    pub fn new(b: &mut Builder) -> Self {
        let [greatest, total] = [f32::NEG_INFINITY, 0.0].map(|start| {
            let start = b.constant(start);
            let start = b.widen(start, QUAD);
            b.variable(start)
        });
        Self { greatest, total }
    }

    /// Turns each row's quad of scores into weights. Also gives what rescales each row's earlier sums.
    pub fn absorb(&self, b: &mut Builder, team: &mut Team, scores: [Value; QUAD]) -> ([Value; QUAD], Value) {
        let (earlier, own) = (b.get(self.greatest), reduce_each(b, ReduceOp::Max, scores));
        let of_block = team.combine(b, ReduceOp::Max, own);
        accumulate(b, ReduceOp::Max, self.greatest, of_block);
        let greatest = b.get(self.greatest);
        let factors = weigh(b, earlier, greatest);
        let weights = std::array::from_fn(|row| {
            let greatest = b.lane(greatest, row);
            weigh(b, scores[row], greatest)
        });
        let added = reduce_each(b, ReduceOp::Sum, weights);
        accumulate(b, ReduceOp::Product, self.total, factors);
        accumulate(b, ReduceOp::Sum, self.total, added);
        (weights, factors)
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

pub(in crate::schedule) fn weigh(b: &mut Builder, score: Value, greatest: Value) -> Value {
    // While every key is masked, there is no finite score to measure from.
    let (lowest, zero) = (b.constant(f32::NEG_INFINITY), b.constant(0f32));
    let is_masked = b.compare(CompareOp::Equal, greatest, lowest);
    let origin = b.select(is_masked, zero, greatest);
    let distance = b.binary(BinaryOp::Sub, score, origin);
    b.unary(UnaryOp::Exp, distance)
}
