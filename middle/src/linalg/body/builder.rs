//! Builds a body, sharing equal nodes and simplifying as it goes.

use std::collections::HashMap;
use std::hash::Hash;

use super::{Body, Load, Node, NodeId};
use crate::expr::Guard;
use crate::linalg::TensorId;
use crate::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use crate::{DType, Expr, Index, Scalar};

pub struct BodyBuilder<Source = TensorId> {
    pub(super) nodes: Vec<(Node<Source>, DType)>,
    known: HashMap<(Node<Source>, DType), NodeId>,
}

impl<S> Default for BodyBuilder<S> {
    fn default() -> Self {
        Self { nodes: Vec::new(), known: HashMap::new() }
    }
}

impl<S: Copy + Eq + Hash> BodyBuilder<S> {
    /// The body that computes `root`, without the nodes that it does not use.
    pub fn finish(self, root: NodeId) -> Body<S> {
        let all = Body { nodes: self.nodes };
        let used = all.beneath(root);
        let (mut nodes, mut renamed) = (Vec::new(), Vec::new());
        for ((mut node, dtype), used) in all.nodes.into_iter().zip(used) {
            renamed.push(NodeId::new(nodes.len()));
            if used {
                node.operands_mut().into_iter().for_each(|operand| *operand = renamed[operand.position()]);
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

    pub fn get(&self, id: NodeId) -> &Node<S> {
        &self.nodes[id.position()].0
    }

    pub fn dtype(&self, id: NodeId) -> DType {
        self.nodes[id.position()].1
    }

    pub fn as_constant(&self, id: NodeId) -> Option<Scalar> {
        if let Node::Const(value) = self.nodes[id.position()].0 { Some(value) } else { None }
    }

    fn as_integer(&self, id: NodeId) -> Option<i128> {
        self.as_constant(id).filter(|value| value.dtype().is_integer()).map(Scalar::to_i128)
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
        // This and the other folds of integers take away the guards of a shift by a constant.
        if let (BinaryOp::Min, Some(first), Some(second)) = (op, self.as_integer(a), self.as_integer(b)) {
            return if first <= second { a } else { b };
        }
        let adds_nothing =
            op == BinaryOp::Add && self.dtype(a).is_integer() && self.as_constant(b).is_some_and(|b| b.bits() == 0);
        let is_false = |id| op == BinaryOp::Or && self.as_constant(id) == Some(false.into());
        match (adds_nothing || is_false(b), is_false(a)) {
            (true, _) => a,
            (_, true) => b,
            _ => self.node(Node::Binary(op, a, b), self.dtype(a)),
        }
    }

    pub fn compare(&mut self, op: CompareOp, a: NodeId, b: NodeId) -> NodeId {
        match (op, self.as_integer(a), self.as_integer(b)) {
            (CompareOp::LessEqual, Some(first), Some(second)) => self.constant(first <= second),
            _ => self.node(Node::Compare(op, a, b), DType::Bool),
        }
    }

    pub fn select(&mut self, condition: NodeId, if_true: NodeId, if_false: NodeId) -> NodeId {
        if let Some(known) = self.as_constant(condition) {
            return if known.bits() != 0 { if_true } else { if_false };
        }
        if if_true == if_false {
            return if_true;
        }
        if [if_true, if_false].map(|side| self.as_constant(side)) == [true, false].map(|truth| Some(truth.into())) {
            return condition;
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
            (Node::Const(value), own) if own.is_integer() && dtype.is_integer() => {
                self.constant(Scalar::from_i64(dtype, value.to_i128() as i64))
            }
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

    /// Copies `body` in, and returns its result. `copy` builds what stands for a node, whose operands are copies.
    pub fn rewrite(&mut self, body: &Body<S>, mut copy: impl FnMut(&mut Self, Node<S>, DType) -> NodeId) -> NodeId {
        let mut copies: Vec<NodeId> = Vec::with_capacity(body.nodes.len());
        for (mut node, dtype) in body.nodes.iter().cloned() {
            node.operands_mut().into_iter().for_each(|operand| *operand = copies[operand.position()]);
            copies.push(copy(self, node, dtype));
        }
        copies[body.root().position()]
    }

    /// Copies in a body that has one reduction, with `value` in the place of that, and returns its result.
    pub fn with_reduction(&mut self, body: &Body<S>, value: NodeId) -> NodeId {
        self.rewrite(
            body,
            |b, node, dtype| if matches!(node, Node::Reduce { .. }) { value } else { b.node(node, dtype) },
        )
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
