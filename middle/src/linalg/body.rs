//! The scalar body of a generic op: a graph of pure operations without duplicates.

mod whole;

use std::collections::HashMap;
use std::hash::Hash;

use super::TensorId;
use crate::expr::Guard;
use crate::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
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

/// A sum of products.
#[derive(Clone, Debug)]
pub struct Product {
    pub sum: NodeId,
    pub binders: Vec<Index>,
    pub factors: [NodeId; 2],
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

    pub fn reductions(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|(_, node)| matches!(node, Node::Reduce { .. })).map(|(id, _)| id)
    }

    pub fn expressions(&self) -> Vec<Expr> {
        self.nodes().flat_map(|(_, node)| node.expressions()).collect()
    }

    /// The load, if the body only moves elements: a reshape, transpose, slice or broadcast.
    pub fn as_view(&self) -> Option<&Load<S>> {
        self.load(self.root()).filter(|load| load.guard.is_always() && load.lookups.is_empty())
    }

    /// The body's one reduction, if it is a sum of products.
    pub fn as_product(&self) -> Option<Product> {
        let [sum] = self.reductions().collect::<Vec<_>>()[..] else { return None };
        let Node::Reduce { op: ReduceOp::Sum, binders, value } = self.node(sum) else { return None };
        let &Node::Binary(BinaryOp::Mul, a, b) = self.node(*value) else { return None };
        Some(Product { sum, binders: binders.clone(), factors: [a, b] })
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
                    free[id.position()].iter().chain(binders).map(|index| index.extent.estimate() as f64).product()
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
        let mut builder = BodyBuilder::default();
        let root = builder.graft(self, &[], &mut replace);
        builder.finish(root)
    }

    /// A copy with indices replaced. A binder gives way to the indices of its replacement.
    pub fn with_indices(&self, values: &[(Index, Expr)]) -> Self {
        let mut builder = BodyBuilder::default();
        let root = builder.graft(self, values, &mut |builder, load, dtype| builder.load(load, dtype));
        builder.finish(root)
    }
}

pub struct BodyBuilder<Source = TensorId> {
    nodes: Vec<(Node<Source>, DType)>,
    known: HashMap<(Node<Source>, DType), NodeId>,
}

impl<S> Default for BodyBuilder<S> {
    fn default() -> Self {
        Self { nodes: Vec::new(), known: HashMap::new() }
    }
}

impl<S: Copy + Eq + Hash> BodyBuilder<S> {
    /// The body that computes `root`, without the nodes that it does not use.
    pub fn finish(mut self, root: NodeId) -> Body<S> {
        self.nodes.truncate(root.position() + 1);
        let mut used = vec![false; self.nodes.len()];
        used[root.position()] = true;
        for position in (0..self.nodes.len()).rev() {
            if used[position] {
                self.nodes[position].0.operands().into_iter().for_each(|operand| used[operand.position()] = true);
            }
        }
        let (mut nodes, mut renamed) = (Vec::new(), Vec::new());
        for ((mut node, dtype), used) in self.nodes.into_iter().zip(used) {
            renamed.push(NodeId::new(nodes.len()));
            if used {
                match &mut node {
                    Node::Const(_) | Node::FromIndex(_) | Node::Test(_) => Vec::new(),
                    Node::Load(load) => load.lookups.iter_mut().map(|(_, value)| value).collect(),
                    Node::Unary(_, a) | Node::Convert(a) | Node::Bitcast(a) | Node::Reduce { value: a, .. } => vec![a],
                    Node::Binary(_, a, b) | Node::Compare(_, a, b) => vec![a, b],
                    Node::Select(a, b, c) => vec![a, b, c],
                }
                .into_iter()
                .for_each(|operand| *operand = renamed[operand.position()]);
                nodes.push((node, dtype));
            }
        }
        Body { nodes }
    }

    /// Adds a node as it is, or finds its equal.
    pub fn node(&mut self, node: Node<S>, dtype: DType) -> NodeId {
        *self.known.entry((node, dtype)).or_insert_with_key(|entry| {
            self.nodes.push(entry.clone());
            NodeId::new(self.nodes.len() - 1)
        })
    }

    pub fn dtype(&self, id: NodeId) -> DType {
        self.nodes[id.position()].1
    }

    pub fn as_constant(&self, id: NodeId) -> Option<Scalar> {
        if let Node::Const(value) = self.nodes[id.position()].0 { Some(value) } else { None }
    }

    pub fn constant(&mut self, value: impl Into<Scalar>) -> NodeId {
        let value = value.into();
        self.node(Node::Const(value), value.dtype())
    }

    pub fn index_value(&mut self, expression: Expr, dtype: DType) -> NodeId {
        match expression.as_constant() {
            Some(value) => self.constant(Scalar::from_i64(dtype, value)),
            None => self.node(Node::FromIndex(expression), dtype),
        }
    }

    pub fn test(&mut self, guard: Guard) -> NodeId {
        if guard.is_always() || guard.is_never() {
            return self.constant(guard.is_always());
        }
        self.node(Node::Test(guard), DType::Bool)
    }

    pub fn load(&mut self, load: Load<S>, dtype: DType) -> NodeId {
        if load.guard.is_never() { self.constant(Scalar::zero(dtype)) } else { self.node(Node::Load(load), dtype) }
    }

    /// A load with no guard and no lookups.
    pub fn read(&mut self, source: S, index: Vec<Expr>, dtype: DType) -> NodeId {
        self.load(Load { source, index, guard: Guard::ALWAYS, lookups: Vec::new() }, dtype)
    }

    pub fn unary(&mut self, op: UnaryOp, a: NodeId) -> NodeId {
        if op == UnaryOp::RoundEven && self.is_whole(a) { a } else { self.node(Node::Unary(op, a), self.dtype(a)) }
    }

    pub fn binary(&mut self, op: BinaryOp, a: NodeId, b: NodeId) -> NodeId {
        let adds_nothing =
            op == BinaryOp::Add && self.dtype(a).is_integer() && self.as_constant(b).is_some_and(|b| b.bits() == 0);
        if adds_nothing { a } else { self.node(Node::Binary(op, a, b), self.dtype(a)) }
    }

    pub fn compare(&mut self, op: CompareOp, a: NodeId, b: NodeId) -> NodeId {
        self.node(Node::Compare(op, a, b), DType::Bool)
    }

    pub fn select(&mut self, condition: NodeId, if_true: NodeId, if_false: NodeId) -> NodeId {
        if let Some(known) = self.as_constant(condition) {
            return if known.bits() != 0 { if_true } else { if_false };
        }
        if if_true == if_false {
            return if_true;
        }
        // A guarded load is already zero where its guard fails.
        if let (Node::Test(guard), Node::Load(load)) =
            (&self.nodes[condition.position()].0, &self.nodes[if_true.position()].0)
            && self.as_constant(if_false).is_some_and(|value| value.bits() == 0)
            && guard.given(&load.guard).is_always()
        {
            return if_true;
        }
        self.node(Node::Select(condition, if_true, if_false), self.dtype(if_true))
    }

    /// `value` where the guard holds, and zero elsewhere.
    pub fn guarded(&mut self, guard: Guard, value: NodeId) -> NodeId {
        let (condition, zero) = (self.test(guard), self.constant(Scalar::zero(self.dtype(value))));
        self.select(condition, value, zero)
    }

    pub fn convert(&mut self, a: NodeId, dtype: DType) -> NodeId {
        match self.nodes[a.position()] {
            (_, own) if own == dtype => a,
            // A float is converted only to an integer type that has room for it.
            (Node::Convert(float), own)
                if own.is_integer() && dtype.is_float() && self.dtype(float) == dtype && self.is_whole(float) =>
            {
                float
            }
            _ => self.node(Node::Convert(a), dtype),
        }
    }

    /// Drops binders of extent 1, and merges with a reduction of the same kind directly inside.
    pub fn reduce(&mut self, op: ReduceOp, mut binders: Vec<Index>, mut value: NodeId) -> NodeId {
        let dtype = self.dtype(value);
        binders.retain(|binder| binder.extent != Expr::ONE);
        if binders.is_empty() {
            return value;
        }
        if binders.iter().any(|binder| binder.extent == Expr::ZERO) {
            return self.constant(op.identity(dtype));
        }
        if let Node::Reduce { op: inner_op, binders: inner, value: element } = &self.nodes[value.position()].0
            && *inner_op == op
        {
            binders.extend(inner);
            value = *element;
        }
        self.node(Node::Reduce { op, binders, value }, dtype)
    }

    /// Copies `body` in with indices replaced by `values`, and returns its result.
    pub fn graft<T: Copy + Eq + Hash>(
        &mut self,
        body: &Body<T>,
        values: &[(Index, Expr)],
        replace_load: &mut dyn FnMut(&mut Self, Load<T>, DType) -> NodeId,
    ) -> NodeId {
        let at = |expression: Expr| if values.is_empty() { expression } else { expression.with_indices(values) };
        let mut copies: Vec<NodeId> = Vec::with_capacity(body.nodes.len());
        for (node, dtype) in &body.nodes {
            let copy = |id: &NodeId| copies[id.position()];
            let copied = match node {
                Node::Const(value) => self.constant(*value),
                Node::FromIndex(expression) => self.index_value(at(*expression), *dtype),
                Node::Test(guard) => self.test(guard.map(at)),
                Node::Load(load) => {
                    let index = load.index.iter().copied().map(at).collect();
                    let lookups = load.lookups.iter().map(|(index, value)| (*index, copy(value))).collect();
                    replace_load(self, Load { source: load.source, index, guard: load.guard.map(at), lookups }, *dtype)
                }
                Node::Unary(op, a) => self.unary(*op, copy(a)),
                Node::Binary(op, a, b) => self.binary(*op, copy(a), copy(b)),
                Node::Compare(op, a, b) => self.compare(*op, copy(a), copy(b)),
                Node::Select(a, b, c) => self.select(copy(a), copy(b), copy(c)),
                Node::Bitcast(a) => self.node(Node::Bitcast(copy(a)), *dtype),
                Node::Convert(a) => self.convert(copy(a), *dtype),
                Node::Reduce { op, binders, value } => {
                    let binders = binders.iter().flat_map(|&binder| at(binder.into()).indices()).collect();
                    self.reduce(*op, binders, copy(value))
                }
            };
            copies.push(copied);
        }
        copies[body.root().position()]
    }
}
