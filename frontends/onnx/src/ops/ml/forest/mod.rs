//! Decision trees as tensor operators, for all rows and many trees at once. Their number does not depend on the forest.
//!
//! Every test becomes a comparison of two integers (`splits`, `keys`). For a batch, vectors run along the rows: the top
//! of each tree is decided without any lookup that differs from row to row (`crown`), and only what hangs below it is
//! walked (`walk`). A few rows walk from the roots, with vectors along the trees.

mod arrangement;
mod crown;
mod keys;
mod nodes;
mod splits;
mod walk;

use arrangement::{Arrangement, Groups};
use crown::Crowns;
use keys::Keys;
pub use nodes::{Branch, Comparison, TreeNode, Vote};
use splits::Splits;
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::ops::{Loop, Step};
use tosac_middle::tosa::{Binary, Builder, Op, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, Tensor, ensure};
use walk::Walk;

use super::constant;

/// A batch is filled up to whole vectors of any processor, so that each column of keys starts on a cache line.
const ROW_MULTIPLE: usize = 16;
/// More trees take turns in a loop, so that memory does not grow with rows times trees.
const TREES_FOR_A_BATCH: usize = 64;
const TREES_FOR_FEW_ROWS: usize = 256;

pub struct Forest {
    /// Trees may share nodes.
    pub nodes: Vec<TreeNode>,
    pub roots: Vec<usize>,
    pub targets: usize,
}

struct Evaluation {
    splits: Splits,
    groups: Groups,
    keys: Keys,
    walk: Walk,
    /// `[leaves, targets]`, or `[leaves, 1]` where the trees are grouped by target.
    weights: Value,
    targets: usize,
    op: ReduceOp,
}

impl Forest {
    pub fn votes(&self) -> impl Iterator<Item = &Vote> {
        self.nodes.iter().flat_map(|node| if let TreeNode::Leaf(votes) = node { &votes[..] } else { &[] })
    }

    /// `[rows, targets]`: the votes of the leaves that each row of `x` reaches, combined. No vote gives 0.
    pub fn totals(&self, b: &mut Builder, x: Value, op: ReduceOp, dtype: DType) -> Result<Value> {
        ensure!(!self.roots.is_empty() && self.targets > 0, "it has no trees, or no targets");
        b.budget.spend_on(&[self.nodes.len().max(self.targets)])?;
        let (splits, targets) = (Splits::of(self)?, self.targets);
        let needed = splits.columns.iter().map(|column| column.feature + 1).max().unwrap_or(0);
        b.check(b.dim(x, 1) - needed, &format!("the trees read {needed} features, but their input has fewer"))?;
        let x = b.cast(x, if b.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 })?;
        let (groups, keys) = (Groups::of(&splits, targets), Keys::new(b, &splits, b.dtype(x))?);
        let weights = weights(b, &splits, if groups.is_by_target { 1 } else { targets }, op, dtype)?;
        let (weights, walk) = (b.weight(weights), Walk::new(b, &splits, &keys)?);
        let totals = Evaluation { splits, groups, keys, walk, weights, targets, op }.of_rows(b, x)?;
        if op == ReduceOp::Sum {
            return Ok(totals);
        }
        let (nothing, zero) = (b.scalar(op.identity(dtype)), b.scalar_like(totals, 0.0));
        let has_no_vote = b.equal(totals, nothing)?;
        b.select(has_no_vote, zero, totals)
    }
}

impl Evaluation {
    fn of_rows(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (rows, arrangement) = (b.dim(x, 0), self.groups.in_turns(TREES_FOR_A_BATCH));
        let crowns = Crowns::of(b, &self.splits, &arrangement)?;
        let few = crowns.rows_that_walk_faster(self.height()).clamp(1, ROW_MULTIPLE - 1);
        if rows.is_at_most(few) {
            return self.of_few(b, x);
        }
        if Expr::from(few + 1).is_at_most(rows) {
            return self.of_batch(b, x, &arrangement, &crowns);
        }
        let count = b.size(DType::I32, rows)?;
        let is_batch = b.binary_scalar(Binary::Greater, count, few as f64)?;
        b.open_region();
        let totals = self.of_batch(b, x, &arrangement, &crowns)?;
        let batch = b.close_region(&[totals])?;
        b.open_region();
        // This cuts and adds nothing, but tells the schedules how few the rows are.
        let x = b.slice_axis(x, 0, Expr::ZERO, rows.minimum(few))?;
        let (totals, zero) = (self.of_few(b, x)?, Scalar::zero(b.dtype(self.weights)));
        let totals = b.pad(totals, &[[Expr::ZERO, rows - rows.minimum(few)], [Expr::ZERO; 2]], zero)?;
        let few = b.close_region(&[totals])?;
        Ok(b.cond_if(is_batch, batch, few)?[0])
    }

    fn height(&self) -> usize {
        self.splits.roots.iter().map(|&root| self.splits.height(root)).max().unwrap_or(0)
    }

    fn of_few(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (rows, keys) = (b.dim(x, 0), self.keys.of(b, x)?);
        let Arrangement { roots, turns } = self.groups.in_turns(TREES_FOR_FEW_ROWS);
        let starts = roots.iter().map(|&root| walk::position(root, &self.splits)).collect();
        let starts = constant(b, &[turns, 1, roots.len() / turns], starts)?;
        self.in_turns(b, turns, rows, |b, turn| {
            let starts = ops::row(b, starts, turn)?;
            let starts = b.tile(starts, &[rows, Expr::ONE])?;
            let leaves = self.walk.to_leaves(b, keys, starts, 0, self.height())?;
            let leaves = b.transpose(leaves, &[1, 0])?;
            self.of_leaves(b, leaves)
        })
    }

    fn of_batch(&self, b: &mut Builder, x: Value, arrangement: &Arrangement, crowns: &Crowns) -> Result<Value> {
        let (given, dtype) = (b.dim(x, 0), b.dtype(self.weights));
        let rows = given.ceil_div(ROW_MULTIPLE) * ROW_MULTIPLE;
        let x = b.pad(x, &[[Expr::ZERO, rows - given], [Expr::ZERO; 2]], Scalar::zero(b.dtype(x)))?;
        let (keys, weights) = (self.keys.of(b, x)?, b.require_constant(self.weights)?);
        let totals = self.in_turns(b, arrangement.turns, rows, |b, turn| {
            let words = crowns.decide(b, keys, &self.keys.bounds, turn)?;
            if self.groups.is_by_target && crowns.height_below == 0 {
                let votes = crowns.exits(b, words, turn, dtype, |leaf| weights.at(leaf.number(&self.splits)))?;
                return self.by_target(b, votes);
            }
            let exits = crowns.exits(b, words, turn, DType::I32, |exit| walk::position(exit, &self.splits).into())?;
            let leaves = self.walk.to_leaves(b, keys, exits, 1, crowns.height_below)?;
            self.of_leaves(b, leaves)
        })?;
        b.slice_axis(totals, 0, Expr::ZERO, given)
    }

    /// The totals of one turn, from its leaves as `[trees, rows]`.
    fn of_leaves(&self, b: &mut Builder, leaves: Value) -> Result<Value> {
        if self.groups.is_by_target {
            let weights = b.squeeze(self.weights, 1)?;
            let votes = b.op(Op::Table, &[leaves, weights])?;
            return self.by_target(b, votes);
        }
        let votes = ops::gather(b, self.weights, leaves, 0, 0)?;
        b.reduce(self.op, votes, &[0], false)
    }

    fn by_target(&self, b: &mut Builder, votes: Value) -> Result<Value> {
        let votes = b.reshape(votes, &[self.targets.into(), b.dim(votes, 0) / self.targets, b.dim(votes, 1)])?;
        b.reduce(self.op, votes, &[1], false)
    }

    /// `[rows, targets]`. The totals of a turn are `[targets, rows]` where the trees are grouped by target.
    fn in_turns(
        &self,
        b: &mut Builder,
        turns: usize,
        rows: Expr,
        totals: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        let order = if self.groups.is_by_target { [1, 0] } else { [0, 1] };
        let shape = order.map(|axis| [rows, self.targets.into()][axis]);
        let nothing = b.full(&shape, self.op.identity(b.dtype(self.weights)))?;
        let each_turn = Loop { limit: turns.into(), carried: &[nothing], running: None };
        let result = ops::counted_loop(b, &each_turn, |b, turn, so_far| {
            let own = totals(b, turn)?;
            let all = if turns == 1 { own } else { b.binary(self.op.into(), so_far[0], own)? };
            Ok(Step { carried: vec![all], stacked: Vec::new(), running: None })
        })?;
        b.transpose(result.carried[0], &order)
    }
}

/// `[leaves, columns]`. With one column, it holds the votes for whichever target.
fn weights(b: &mut Builder, splits: &Splits, columns: usize, op: ReduceOp, dtype: DType) -> Result<Tensor> {
    let shape = vec![splits.leaves.len(), columns];
    b.budget.spend_on(&shape)?;
    let mut weights = vec![op.identity(DType::F64).to_f64(); shape[0] * columns];
    for (row, votes) in weights.chunks_mut(columns).zip(&splits.leaves) {
        for vote in votes {
            let total = &mut row[vote.target % columns];
            *total = match op {
                ReduceOp::Min => total.min(vote.weight),
                ReduceOp::Max => total.max(vote.weight),
                _ => *total + vote.weight,
            };
        }
    }
    Tensor::from_scalars(dtype, shape, weights.into_iter().map(|weight| Scalar::from_f64(dtype, weight)))
}
