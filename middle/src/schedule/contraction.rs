//! Recognises a stage as a matmul or a convolution, whatever has been fused around it.

use super::Stage;
use crate::Index;
use crate::linalg::NodeId;

/// `sum[batch, row, column] = Σ left[batch, row, depth] * right[batch, depth, column]`, where each of the four
/// is any number of indices, outermost first.
#[derive(Clone, Debug)]
pub struct Contraction {
    pub sum: NodeId,
    pub left: NodeId,
    pub right: NodeId,
    pub batch: Vec<Index>,
    pub rows: Vec<Index>,
    pub columns: Vec<Index>,
    pub depth: Vec<Index>,
    /// As in [`crate::linalg::Product`]. Only a target that takes scaled products meets one.
    pub total: Option<NodeId>,
}

impl Contraction {
    /// Every sum of products is one, so rows or columns may be empty, as for a depthwise convolution.
    pub fn of(stage: &Stage) -> Option<Self> {
        let product = stage.body.as_product()?;
        let ([left, right], free) = (product.factors, stage.body.free_indices());
        let sides = |index: &Index| [left, right].map(|factor| free[factor.position()].contains(index));
        let with = |wanted: [bool; 2]| stage.iterators.iter().copied().filter(|index| sides(index) == wanted).collect();
        let (batch, rows, columns) = (with([true, true]), with([true, false]), with([false, true]));
        let spreads = stage.iterators.iter().any(|index| sides(index) == [false, false]);
        (!spreads).then_some(Self {
            sum: product.sum,
            left,
            right,
            batch,
            rows,
            columns,
            depth: product.binders,
            total: product.total,
        })
    }

    /// The same sum with the roles of its factors exchanged.
    pub fn transposed(self) -> Self {
        Self { left: self.right, right: self.left, rows: self.columns, columns: self.rows, ..self }
    }
}
