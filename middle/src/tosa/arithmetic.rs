//! How much arithmetic a graph asks for, whatever a target makes of it.

use super::{Composite, Graph, Node, Op};
use crate::Expr;

impl Graph {
    /// The multiply-adds of matrix products, convolutions and attention. A branch counts as its dearer side, and a
    /// loop as one turn.
    pub fn multiply_adds(&self) -> Expr {
        self.nodes.iter().map(|node| self.multiply_adds_of(node)).sum()
    }

    pub fn has_loops(&self) -> bool {
        let has_loops = |op: &Op| matches!(op, Op::WhileLoop { .. }) || op.regions().into_iter().any(Self::has_loops);
        self.nodes.iter().any(|node| has_loops(&node.op))
    }

    fn multiply_adds_of(&self, node: &Node) -> Expr {
        let shape = |operand: usize| &self.ty(node.inputs[operand]).shape;
        let product = |extents: &[Expr]| extents.iter().copied().product::<Expr>();
        let results = || self.ty(node.outputs[0]).elements();
        match &node.op {
            Op::MatMul => results() * shape(0)[2],
            Op::Conv2d { .. } | Op::Conv3d { .. } => results() * product(&shape(1)[1..]),
            Op::DepthwiseConv2d { .. } => results() * product(&shape(1)[..2]),
            Op::TransposeConv2d { .. } => product(&shape(0)[..3]) * product(shape(1)),
            Op::Composite(Composite::ScaledProduct { .. }) => results() * product(&shape(0)[1..]),
            Op::Composite(Composite::Attention { .. }) => (product(shape(0)) + results()) * shape(1)[2],
            Op::CondIf { then_graph, else_graph, .. } => then_graph.multiply_adds().maximum(else_graph.multiply_adds()),
            Op::WhileLoop { condition, body, .. } => condition.multiply_adds() + body.multiply_adds(),
            _ => Expr::ZERO,
        }
    }
}
