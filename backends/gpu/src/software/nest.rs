//! The loops of a stage, as one thread runs them.

use tosac_middle::expr::total_extent;
use tosac_middle::linalg::NodeId;
use tosac_middle::schedule::Stage;
use tosac_middle::{Expr, Index};

use super::plan::Plan;
use crate::{by_stride, outer_reductions, split_rows};

pub(super) struct Nest {
    /// The iterators that threads share out: those of the reductions, or all if there is none.
    pub rows: Vec<Index>,
    /// Their typical extents.
    pub counts: Vec<usize>,
    /// The reductions that run once for each row.
    pub reductions: Vec<NodeId>,
    /// The binders of each, and last the other iterators, over which a thread spreads a row's results.
    pub loops: Vec<Vec<Index>>,
    /// By node.
    pub free: Vec<Vec<Index>>,
    /// The iterations of the reductions inside others, for one element of those.
    inner_iterations: Expr,
}

impl Nest {
    pub fn of(stage: &Stage) -> Self {
        let (body, free) = (&stage.body, stage.body.free_indices());
        let outer = outer_reductions(stage, &free);
        let (rows, within) = split_rows(stage, &free, &outer);
        let inner = body.reductions().filter(|node| !outer.contains(node));
        let inner_iterations = inner.map(|node| loop_tests(&body.node(node).bound_indices(), &[])).sum();
        let binders = outer.iter().map(|&node| body.node(node).bound_indices());
        let loops = binders.chain([within]).map(|indices| by_stride(stage, indices)).collect();
        let counts = rows.iter().map(|index| index.extent.typical_count()).collect();
        Self { rows, counts, reductions: outer, loops, free, inner_iterations }
    }

    /// The rows, and then those of each loop.
    pub fn indices(&self) -> Vec<Index> {
        [self.rows.clone(), self.loops.concat()].concat()
    }

    pub fn unrolled(&self, most: usize) -> Vec<Unrolled> {
        self.loops.iter().map(|indices| Unrolled::new(indices, most)).collect()
    }

    pub fn longest_reduction(&self) -> i64 {
        let length = |binders: &Vec<Index>| total_extent(binders).upper_bound().unwrap_or(i64::MAX);
        self.loops[..self.reductions.len()].iter().map(length).max().unwrap_or(0)
    }

    /// A bound on how often a thread tests a loop's condition.
    pub fn iterations(&self, plan: &Plan) -> Expr {
        let points = plan.tile.iter().product::<usize>();
        let of_loops = |Unrolled { indices, factors, .. }: &Unrolled| {
            loop_tests(indices, factors) + total_extent(indices) * points * self.inner_iterations
        };
        plan.loops.iter().map(of_loops).sum()
    }
}

/// Loops from the outermost, and how many positions of each one step takes.
#[derive(Clone, PartialEq)]
pub(super) struct Unrolled {
    pub indices: Vec<Index>,
    pub factors: Vec<usize>,
    pub typical_steps: f64,
}

impl Unrolled {
    /// Unrolls the innermost loops into about `most` terms, by factors that divide their extents.
    fn new(indices: &[Index], mut most: usize) -> Self {
        let mut factors = vec![1; indices.len()];
        for (factor, index) in factors.iter_mut().zip(indices).rev() {
            let divides = |factor: &usize| index.extent.exact_div(*factor).is_some();
            *factor = (1..=most).rfind(divides).unwrap_or(1);
            most = if index.extent == Expr::from(*factor) { most / *factor } else { 1 };
        }
        let steps = |(index, &factor): (&Index, &usize)| index.extent.typical_count() as f64 / factor as f64;
        Self { typical_steps: indices.iter().zip(&factors).map(steps).product(), indices: indices.to_vec(), factors }
    }

    pub fn steps(&self) -> impl Iterator<Item = Expr> {
        self.indices.iter().zip(&self.factors).map(|(index, &factor)| index.extent / factor)
    }
}

fn loop_tests(indices: &[Index], factors: &[usize]) -> Expr {
    let steps = indices.iter().enumerate().map(|(k, index)| index.extent / factors.get(k).copied().unwrap_or(1));
    steps.filter(|&steps| steps != Expr::ONE).rfold(Expr::ZERO, |inner, steps| (steps + 1) * (inner + 1))
}
