//! Computes attention's mask inside its kernel, where a tensor of queries by keys then need not exist.

use std::collections::HashMap;

use super::substitute;
use crate::expr::Guard;
use crate::linalg::{Attention, Body, BodyBuilder, Function, Load, Node, NodeId, Op, OpKind, TensorId};
use crate::scalar::{BinaryOp, CompareOp};
use crate::{DType, Expr, Index, TensorType};

/// The most ops that go into one operand of a mask.
const MOST_OPS: usize = 40;
/// Every head repeats the work, so a dearer operand is better read from memory.
const MOST_OPERATIONS: f64 = 24.0;
/// Adding a few constants of this size to positions cannot overflow.
const LARGEST_OFFSET: i64 = 1 << 24;

pub(super) fn inline_masks(function: &mut Function) {
    let mut masks = Masks { types: &function.types, elementwise: HashMap::new() };
    function.body.visit_mut(&mut |op| masks.op(op));
}

struct Masks<'a> {
    types: &'a [TensorType],
    /// The tensors so far that can be computed anywhere, each with whether it comes from positions alone.
    elementwise: HashMap<TensorId, (Body, bool)>,
}

impl Masks<'_> {
    fn op(&mut self, op: &mut Op) {
        match &mut op.kind {
            OpKind::Generic(body) if body.nodes().all(|(_, node)| node.bound_indices().is_empty()) => {
                let of_positions = |source| self.elementwise.get(source).is_some_and(|&(_, own)| own);
                let of_positions = body.loads().all(|(_, load)| of_positions(&load.source));
                self.elementwise.insert(op.results[0], (body.clone(), of_positions));
            }
            OpKind::Attention(attention) => self.attention(attention),
            _ => {}
        }
    }

    fn attention(&self, attention: &mut Attention) {
        let [.., query, key] = attention.iterators(self.types);
        let Some(mask) = &mut attention.mask else { return };
        mask.body = mask.body.map_loads(|b, load, dtype| match self.computed(&load, dtype, [query, key]) {
            Some(body) => b.graft(&body, &[], &mut BodyBuilder::load),
            None => b.load(load, dtype),
        });
    }

    /// A cheap body for a load that spans both axes, which itself has no such load.
    fn computed(&self, load: &Load, dtype: DType, axes: [Index; 2]) -> Option<Body> {
        let spans = |load: &Load| axes.iter().all(|&axis| load.mentions(axis));
        let mut b = BodyBuilder::default();
        let root = self.expand(&mut b, Some(load.clone()).filter(spans)?, dtype, &spans, &mut { MOST_OPS });
        let body = with_positions_compared(&b.finish(root));
        let is_cheap = body.nodes().map(|(_, node)| node.operations()).sum::<f64>() <= MOST_OPERATIONS;
        let has_vectors = body.nodes().all(|(id, _)| !matches!(body.dtype(id), DType::F64 | DType::U64));
        (is_cheap && has_vectors && !body.loads().any(|(_, load)| spans(load))).then_some(body)
    }

    fn expand(
        &self,
        b: &mut BodyBuilder,
        load: Load,
        dtype: DType,
        spans: &dyn Fn(&Load) -> bool,
        ops_left: &mut usize,
    ) -> NodeId {
        match self.elementwise.get(&load.source) {
            Some((body, of_positions)) if *ops_left > 0 && (*of_positions || spans(&load)) => {
                *ops_left -= 1;
                let shape = &self.types[load.source.position()].shape;
                substitute(b, &load, body, shape, &mut |b, load, dtype| self.expand(b, load, dtype, spans, ops_left))
            }
            _ => b.load(load, dtype),
        }
    }
}

/// Turns sums of positions into index arithmetic, and their comparisons into guards, which need no wide integers.
fn with_positions_compared(body: &Body) -> Body {
    let mut b = BodyBuilder::default();
    let root = b.rewrite(body, |b, node, dtype| {
        let is_wide = |dtype| matches!(dtype, DType::I32 | DType::I64);
        let position = |&id: &NodeId| match *b.get(id) {
            Node::FromIndex(position) if is_wide(b.dtype(id)) => Some(position),
            Node::Const(offset) if is_wide(offset.dtype()) => {
                Some(offset.to_i64()).filter(|offset| offset.saturating_abs() <= LARGEST_OFFSET).map(Expr::from)
            }
            _ => None,
        };
        match (&node, node.operands().iter().map(position).collect::<Option<Vec<_>>>().as_deref()) {
            (Node::Convert(_), Some(&[x])) if is_wide(dtype) => b.index_value(x, dtype),
            (Node::Binary(BinaryOp::Add, ..), Some(&[x, y])) => b.index_value(x + y, dtype),
            (Node::Binary(BinaryOp::Sub, ..), Some(&[x, y])) => b.index_value(x - y, dtype),
            (Node::Compare(CompareOp::Less, ..), Some(&[x, y])) => b.test(Guard::below(x, y)),
            (Node::Compare(CompareOp::LessEqual, ..), Some(&[x, y])) => b.test(Guard::below(x, y + 1)),
            _ => b.node(node, dtype),
        }
    });
    b.finish(root)
}
