//! The loops of a stage, as one thread runs them.

use tosac_middle::expr::total_extent;
use tosac_middle::linalg::NodeId;
use tosac_middle::schedule::{Stage, typical_stride};
use tosac_middle::{Expr, Index};

use super::plan::Plan;
use crate::{outer_reductions, split_rows};

pub(super) struct Nest {
    /// The iterators that threads share out: those of the reductions, or all if there is none.
    pub rows: Vec<Index>,
    /// The reductions that run once for each row, each with its binders from the outermost loop.
    pub reductions: Vec<(NodeId, Vec<Index>)>,
    /// The other iterators, over which a thread then loops to spread a row's results.
    pub within: Vec<Index>,
    /// By node.
    pub free: Vec<Vec<Index>>,
    /// Whether the stage is a sum of products, with whatever is fused around it.
    pub is_product: bool,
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
        let reductions = outer.into_iter().map(|node| (node, body.node(node).bound_indices())).collect();
        Self { rows, reductions, within, free, is_product: body.as_product().is_some(), inner_iterations }
    }

    /// Each set of loops that a thread runs, in turn.
    pub fn loops(&self) -> impl Iterator<Item = &[Index]> {
        self.reductions.iter().map(|(_, binders)| binders.as_slice()).chain([self.within.as_slice()])
    }

    pub fn longest_reduction(&self) -> i64 {
        self.reductions
            .iter()
            .map(|(_, binders)| total_extent(binders).upper_bound().unwrap_or(i64::MAX))
            .max()
            .unwrap_or(0)
    }

    /// A bound on how often a thread tests a loop's condition.
    pub fn iterations(&self, plan: &Plan) -> Expr {
        let points = plan.tile.iter().product::<usize>();
        let of_loops = |Unrolled { indices, factors }: &Unrolled| {
            loop_tests(indices, factors) + total_extent(indices) * points * self.inner_iterations
        };
        plan.loops.iter().map(of_loops).sum()
    }
}

/// Loops from the outermost, and how many positions of each one step takes.
#[derive(Clone, Debug)]
pub(super) struct Unrolled {
    pub indices: Vec<Index>,
    pub factors: Vec<usize>,
}

impl Unrolled {
    /// Unrolls the innermost loops into about `most` terms, by factors that divide their extents.
    pub fn new(indices: &[Index], mut most: usize) -> Self {
        let mut factors = vec![1; indices.len()];
        for (factor, index) in factors.iter_mut().zip(indices).rev() {
            let divides = |factor: &usize| index.extent.exact_div(*factor).is_some();
            let whole = index.extent.as_usize().filter(|extent| (1..=most).contains(extent));
            // Powers of two fill words.
            let power = (1..=most.ilog2()).rev().map(|power| 1 << power).find(divides);
            *factor = whole.or(power).or_else(|| (1..=most).rev().find(divides)).unwrap_or(1);
            most = if whole.is_some() { most / *factor } else { 1 };
        }
        Self { indices: indices.to_vec(), factors }
    }

    pub fn steps(&self) -> impl Iterator<Item = Expr> {
        self.indices.iter().zip(&self.factors).map(|(index, &factor)| index.extent / factor)
    }
}

/// Puts innermost the indices along which `offsets` move least.
pub(super) fn by_stride(indices: &[Index], offsets: &[Expr]) -> Vec<Index> {
    let stride = |index: Index| offsets.iter().map(|&offset| typical_stride(offset, index)).sum::<f64>();
    let mut keyed: Vec<(f64, Index)> = indices.iter().map(|&index| (stride(index), index)).collect();
    keyed.sort_by(|a, b| b.0.total_cmp(&a.0));
    keyed.into_iter().map(|(_, index)| index).collect()
}

fn loop_tests(indices: &[Index], factors: &[usize]) -> Expr {
    let steps = indices.iter().enumerate().map(|(k, index)| index.extent / factors.get(k).copied().unwrap_or(1));
    steps.filter(|&steps| steps != Expr::ONE).rfold(Expr::ZERO, |inner, steps| (steps + 1) * (inner + 1))
}
