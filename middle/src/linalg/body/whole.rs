//! Floats that are known to be whole numbers, as between the quantizations that fusion brings together.

use super::{BodyBuilder, Node, NodeId};
use crate::scalar::{BinaryOp, UnaryOp};

/// Enough for a sum under a clamp and a test for NaN.
const DEPTH: usize = 4;

impl<S> BodyBuilder<S> {
    /// Whether a float is NaN, infinite or a whole number, and is never a negative zero.
    pub(super) fn is_whole(&self, id: NodeId) -> bool {
        self.is_whole_within(id, DEPTH)
    }

    fn is_whole_within(&self, id: NodeId, depth: usize) -> bool {
        let is_whole = |id| depth > 0 && self.is_whole_within(id, depth - 1);
        let is_rounded = |id: NodeId| matches!(self.nodes[id.position()].0, Node::Unary(UnaryOp::RoundEven, _));
        match self.nodes[id.position()].0 {
            Node::Const(value) => value.bits() == 0 || (value.to_f64() != 0.0 && value.to_f64().fract() == 0.0),
            Node::Convert(from) => self.nodes[from.position()].1.is_integer(),
            Node::Binary(BinaryOp::Add, a, b) => (is_rounded(a) || is_whole(a)) && is_whole(b),
            Node::Binary(BinaryOp::Min | BinaryOp::Max, a, b) | Node::Select(_, a, b) => is_whole(a) && is_whole(b),
            _ => false,
        }
    }
}
