//! The scalar body of a generic op: a graph of pure operations without duplicates.

mod builder;
mod whole;

use std::hash::Hash;

pub use builder::BodyBuilder;

use super::TensorId;
use crate::expr::{Guard, total_extent};
use crate::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use crate::tosa::ops::MOST_HALVES_IN_BLOCK;
use crate::{DType, Expr, Index, Scalar};

crate::id_type! {
    NodeId
}

/// Operands come before their users, every node is used, and the last one is the result.
///
/// Loads read from a `Source`: a tensor, or a buffer once tensors have their places.
#[derive(Clone, Debug, PartialEq)]
pub struct Body<Source = TensorId> {
    nodes: Vec<(Node<Source>, DType)>,
}

/// Operations mean what the [`crate::kernel::Inst`] of the same name does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node<Source = TensorId> {
    Const(Scalar),
    FromIndex(Expr),
    Test(Guard),
    Load(Load<Source>),
    Unary(UnaryOp, NodeId),
    Binary(BinaryOp, NodeId, NodeId),
    Compare(CompareOp, NodeId, NodeId),
    Select(NodeId, NodeId, NodeId),
    Convert(NodeId),
    Bitcast(NodeId),
    /// Combines `value` over all values of the `binders`, which are the reduction iterators.
    Reduce {
        op: ReduceOp,
        binders: Vec<Index>,
        value: NodeId,
    },
}

/// Reads one element, or gives zero where the guard fails.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Load<Source = TensorId> {
    pub source: Source,
    /// The indexing map: one expression for each axis of the source.
    pub index: Vec<Expr>,
    pub guard: Guard,
    /// Indices that `index` mentions, and whose values are data. One outside its range is a run-time error.
    pub lookups: Vec<(Index, NodeId)>,
}

impl<S> Load<S> {
    /// Whether it has no guard and no lookup.
    pub fn is_plain(&self) -> bool {
        self.guard.is_always() && self.lookups.is_empty()
    }
}

/// A sum of products.
#[derive(Clone, Debug)]
pub struct Product {
    pub sum: NodeId,
    pub binders: Vec<Index>,
    pub factors: [NodeId; 2],
    /// The sum in floats of which it is one block, if it is a sum of integers or of float16 that has one around it.
    pub total: Option<NodeId>,
}

/// A factor that is a load, perhaps converted, less a constant.
#[derive(Clone, Copy, Debug)]
pub struct Factor {
    pub load: NodeId,
    pub zero_point: i64,
}

impl<S> Node<S> {
    pub fn operands(&self) -> Vec<NodeId> {
        match *self {
            Self::Const(_) | Self::FromIndex(_) | Self::Test(_) => Vec::new(),
            Self::Load(ref load) => load.lookups.iter().map(|&(_, value)| value).collect(),
            Self::Unary(_, a) | Self::Convert(a) | Self::Bitcast(a) | Self::Reduce { value: a, .. } => vec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::Select(a, b, c) => vec![a, b, c],
        }
    }

    fn operands_mut(&mut self) -> Vec<&mut NodeId> {
        match self {
            Self::Const(_) | Self::FromIndex(_) | Self::Test(_) => Vec::new(),
            Self::Load(load) => load.lookups.iter_mut().map(|(_, value)| value).collect(),
            Self::Unary(_, a) | Self::Convert(a) | Self::Bitcast(a) | Self::Reduce { value: a, .. } => vec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::Select(a, b, c) => vec![a, b, c],
        }
    }

    pub fn expressions(&self) -> Vec<Expr> {
        match self {
            Self::FromIndex(expression) => vec![*expression],
            Self::Test(guard) => guard.conditions().to_vec(),
            Self::Load(load) => [&load.index, load.guard.conditions()].concat(),
            _ => Vec::new(),
        }
    }

    /// About how many machine operations the node takes, for cost models.
    pub fn operations(&self) -> f64 {
        match self {
            Self::Const(_) => 0.0,
            Self::Binary(BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::Fmod, ..) => 60.0,
            Self::Unary(op, _) if *op >= UnaryOp::Exp => 16.0,
            Self::Unary(UnaryOp::Sqrt, _) | Self::Binary(BinaryOp::Div | BinaryOp::MulHigh | BinaryOp::MulQ31, ..) => {
                6.0
            }
            _ => 1.0,
        }
    }

    /// The indices that the node itself gives values to.
    pub fn bound_indices(&self) -> Vec<Index> {
        match self {
            Self::Reduce { binders, .. } => binders.clone(),
            Self::Load(load) => load.lookups.iter().map(|&(index, _)| index).collect(),
            _ => Vec::new(),
        }
    }
}

impl<S: Copy + Eq + Hash> Body<S> {
    /// The body that computes the node which `build` gives.
    pub fn build(build: impl FnOnce(&mut BodyBuilder<S>) -> NodeId) -> Self {
        let mut builder = BodyBuilder::default();
        let root = build(&mut builder);
        builder.finish(root)
    }

    pub fn root(&self) -> NodeId {
        NodeId::new(self.nodes.len() - 1)
    }

    pub fn node(&self, id: NodeId) -> &Node<S> {
        &self.nodes[id.position()].0
    }

    pub fn dtype(&self, id: NodeId) -> DType {
        self.nodes[id.position()].1
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node<S>)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(position, (node, _))| (NodeId::new(position), node))
    }

    pub fn load(&self, id: NodeId) -> Option<&Load<S>> {
        if let Node::Load(load) = self.node(id) { Some(load) } else { None }
    }

    pub fn loads(&self) -> impl Iterator<Item = (NodeId, &Load<S>)> {
        self.nodes().filter_map(|(id, _)| Some((id, self.load(id)?)))
    }

    /// The loads that a node's value is computed from.
    pub fn loads_beneath(&self, top: NodeId) -> impl Iterator<Item = (NodeId, &Load<S>)> {
        let is_beneath = self.beneath(top);
        self.loads().filter(move |(id, _)| is_beneath[id.position()])
    }

    /// For each node, whether `top` is it or needs it.
    pub fn beneath(&self, top: NodeId) -> Vec<bool> {
        let mut is_beneath = vec![false; self.nodes.len()];
        is_beneath[top.position()] = true;
        for (id, node) in self.nodes().rev() {
            if is_beneath[id.position()] {
                node.operands().into_iter().for_each(|operand| is_beneath[operand.position()] = true);
            }
        }
        is_beneath
    }

    pub fn reductions(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|(_, node)| matches!(node, Node::Reduce { .. })).map(|(id, _)| id)
    }

    pub fn expressions(&self) -> Vec<Expr> {
        self.nodes().flat_map(|(_, node)| node.expressions()).collect()
    }

    /// The load, if the body only moves elements: a reshape, transpose, slice or broadcast.
    pub fn as_view(&self) -> Option<&Load<S>> {
        self.load(self.root()).filter(|load| load.is_plain())
    }

    /// The body's one reduction, if it is a sum of products, or a sum of scaled blocks of integers or of float16.
    pub fn as_product(&self) -> Option<Product> {
        let (sum, total) = match self.reductions().collect::<Vec<_>>()[..] {
            [sum] => (sum, None),
            [sum, total] if self.dtype(total) == DType::F32 => {
                let Node::Reduce { op: ReduceOp::Sum, binders, .. } = self.node(total) else { return None };
                self.free_indices()[sum.position()].contains(binders.first()?).then_some((sum, Some(total)))?
            }
            _ => return None,
        };
        let Node::Reduce { op: ReduceOp::Sum, binders, value } = self.node(sum) else { return None };
        let &Node::Binary(BinaryOp::Mul, a, b) = self.node(*value) else { return None };
        let is_half = |id| self.factor(id).is_some_and(|factor| self.dtype(factor.load) == DType::F16);
        let is_of_halves = || is_half(a) && is_half(b) && total_extent(binders).is_at_most(MOST_HALVES_IN_BLOCK);
        (total.is_none() || self.dtype(sum) == DType::I32 || is_of_halves()).then(|| Product {
            sum,
            binders: binders.clone(),
            factors: [a, b],
            total,
        })
    }

    pub fn factor(&self, id: NodeId) -> Option<Factor> {
        let (converted, zero_point) = match *self.node(id) {
            Node::Binary(BinaryOp::Sub, a, b) if self.dtype(id).is_integer() => match *self.node(b) {
                Node::Const(zero_point) => (a, zero_point.to_i64()),
                _ => return None,
            },
            _ => (id, 0),
        };
        let load = if let Node::Convert(load) = *self.node(converted) { load } else { converted };
        self.load(load).map(|_| Factor { load, zero_point })
    }

    /// The load of a [factor](Self::factor), if it is [plain](Load::is_plain).
    pub fn plain_load(&self, factor: NodeId) -> Option<&Load<S>> {
        self.load(self.factor(factor)?.load).filter(|load| load.is_plain())
    }

    /// The factors of the body's sum of products, each as its load where it is a [`Factor`].
    pub fn factor_loads(&self) -> Option<[NodeId; 2]> {
        Some(self.as_product()?.factors.map(|id| self.factor(id).map_or(id, |factor| factor.load)))
    }

    /// For each node, the sorted indices that its value depends on.
    pub fn free_indices(&self) -> Vec<Vec<Index>> {
        let mut free: Vec<Vec<Index>> = Vec::with_capacity(self.nodes.len());
        for (_, node) in self.nodes() {
            let mut own: Vec<Index> = node.expressions().into_iter().flat_map(Expr::indices).collect();
            own.extend(node.operands().into_iter().flat_map(|operand| &free[operand.position()]));
            let bound = node.bound_indices();
            own.retain(|index| !bound.contains(index));
            own.sort();
            own.dedup();
            free.push(own);
        }
        free
    }

    /// For each node, an estimate of how often it is evaluated over a result of `elements` elements.
    /// A reduction runs once for each value of the indices that it depends on.
    pub fn evaluations(&self, elements: f64) -> Vec<f64> {
        let free = self.free_indices();
        let mut counts = vec![0.0f64; self.nodes.len()];
        counts[self.root().position()] = elements;
        for (id, node) in self.nodes().rev() {
            let count = match node {
                Node::Reduce { binders, .. } => {
                    free[id.position()].iter().chain(binders).map(|index| index.extent.typical_count() as f64).product()
                }
                _ => counts[id.position()],
            };
            for operand in node.operands() {
                counts[operand.position()] = count.max(counts[operand.position()]);
            }
        }
        counts
    }

    /// A copy in which `replace` builds what stands for each load.
    pub fn map_loads<T: Copy + Eq + Hash>(
        &self,
        mut replace: impl FnMut(&mut BodyBuilder<T>, Load<S>, DType) -> NodeId,
    ) -> Body<T> {
        Body::build(|builder| builder.graft(self, &[], &mut replace))
    }

    /// The body that computes one node.
    pub fn part(&self, top: NodeId) -> Self {
        let mut builder = BodyBuilder::default();
        builder.nodes.clone_from(&self.nodes);
        builder.finish(top)
    }

    /// A copy with indices replaced. A binder gives way to the indices of its replacement.
    pub fn with_indices(&self, values: &[(Index, Expr)]) -> Self {
        Self::build(|builder| builder.graft(self, values, &mut BodyBuilder::load))
    }
}
