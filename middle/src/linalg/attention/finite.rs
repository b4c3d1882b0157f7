//! Keeps minus infinity out of a mask's arithmetic, for devices that need not compute with it.

use std::collections::HashMap;

use super::{Attention, Mask};
use crate::linalg::{BodyBuilder, Function, Node, NodeId, OpKind, TensorId};
use crate::scalar::{BinaryOp, CompareOp};
use crate::{DType, Scalar};

/// Carries a flag in place of each minus infinity, up to the last step, which [`Mask::hiding`] then finds.
pub fn flag_infinite_masks(function: &mut Function) {
    function.body.visit_mut(&mut |op| {
        let OpKind::Attention(Attention { mask: Some(mask), .. }) = &mut op.kind else { return };
        let (mut b, mut flags) = (BodyBuilder::default(), Flags { score: mask.score, pairs: HashMap::new() });
        let root = b.rewrite(&mask.body, |b, node, dtype| flags.copy(b, node, dtype));
        let root = match flags.pairs.get(&root) {
            Some(&[is_infinite, finite]) => {
                let infinity = b.constant(f32::NEG_INFINITY);
                b.node(Node::Select(is_infinite, infinity, finite), DType::F32)
            }
            None => root,
        };
        *mask = Mask { body: b.finish(root), ..*mask };
    });
}

struct Flags {
    score: TensorId,
    /// For each copy that may stand for minus infinity: whether it does, and its value elsewhere. The copy itself
    /// is the least finite float there, for the operations that take no flag.
    pairs: HashMap<NodeId, [NodeId; 2]>,
}

impl Flags {
    fn copy(&mut self, b: &mut BodyBuilder, node: Node, dtype: DType) -> NodeId {
        let Some([is_infinite, finite]) = self.flagged(b, &node, dtype) else { return b.node(node, dtype) };
        let least = b.constant(f32::MIN);
        // Not simplified, so that it stays apart from a least float that the model wrote.
        let copy = b.node(Node::Select(is_infinite, least, finite), dtype);
        self.pairs.insert(copy, [is_infinite, finite]);
        copy
    }

    fn flagged(&self, b: &mut BodyBuilder, node: &Node, dtype: DType) -> Option<[NodeId; 2]> {
        let (never, zero, infinity) = (b.constant(false), b.constant(0f32), Scalar::from(f32::NEG_INFINITY));
        let pair = |id: NodeId| self.pairs.get(&id).copied().unwrap_or([never, id]);
        let is_flagged = |id: NodeId| self.pairs.contains_key(&id);
        let is_positive = |b: &BodyBuilder, id| b.as_constant(id).is_some_and(|factor| factor.to_f64() > 0.0);
        Some(match *node {
            Node::Const(value) if value == infinity => [b.constant(true), zero],
            Node::Load(ref load) if dtype == DType::F32 && load.source != self.score => {
                let element = b.node(node.clone(), dtype);
                let (bits, pattern) = (b.node(Node::Bitcast(element), DType::I32), b.constant(infinity.bits() as i32));
                let is_infinite = b.compare(CompareOp::Equal, bits, pattern);
                [is_infinite, b.select(is_infinite, zero, element)]
            }
            Node::Select(condition, x, y) if is_flagged(x) || is_flagged(y) => {
                [0, 1].map(|part| b.select(condition, pair(x)[part], pair(y)[part]))
            }
            Node::Binary(BinaryOp::Add, x, y) if is_flagged(x) || is_flagged(y) => {
                let ([first, x], [second, y]) = (pair(x), pair(y));
                [b.binary(BinaryOp::Or, first, second), b.binary(BinaryOp::Add, x, y)]
            }
            Node::Binary(op @ (BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div), x, y)
                if is_flagged(x) && (op == BinaryOp::Sub || is_positive(b, y)) =>
            {
                [pair(x)[0], b.binary(op, pair(x)[1], y)]
            }
            _ => return None,
        })
    }
}
