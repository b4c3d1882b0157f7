//! Quantizes to the kind of byte that a processor's dot product takes, so that its tiles need not flip signs.

use std::collections::HashSet;

use super::{Body, BodyBuilder, Function, Node, NodeId, OpKind, TensorId};
use crate::DType;
use crate::range::Range;
use crate::scalar::BinaryOp;

/// Gives `wanted` to each tensor of the other bytes that is made from floats, and only multiplied by signed bytes.
pub fn quantize_to(function: &mut Function, wanted: DType) {
    let other = if wanted == DType::I8 { DType::U8 } else { DType::I8 };
    let (mut quantized, mut kept) = (HashSet::new(), HashSet::from_iter(function.body.results.clone()));
    function.body.visit(&mut |op| match &op.kind {
        OpKind::Generic(body) => {
            let factor = plain_factor(body);
            kept.extend(body.loads().filter(|&(id, _)| Some(id) != factor).map(|(_, load)| load.source));
            quantized.extend(rounded_float(body).filter(|_| body.dtype(body.root()) == other).map(|_| op.results[0]));
        }
        kind => kept.extend(kind.operands().iter().chain(kind.blocks().iter().flat_map(|block| &block.results))),
    });
    let flipped: HashSet<TensorId> = &quantized - &kept;

    flipped.iter().for_each(|tensor| function.types[tensor.position()].dtype = wanted);
    let moved = (Range::of(wanted).low - Range::of(other).low) as i32;
    function.body.visit_mut(&mut |op| {
        let OpKind::Generic(body) = &mut op.kind else { return };
        if body.loads().any(|(_, load)| flipped.contains(&load.source)) {
            *body = reading_moved(body, &flipped, wanted, moved);
        }
        if let Some(float) = rounded_float(body).filter(|_| flipped.contains(&op.results[0])) {
            *body = Body::build(|b| {
                let float = b.graft(&body.part(float), &[], &mut BodyBuilder::load);
                let (wide, moved) = (b.convert(float, DType::I32), b.constant(moved));
                let sum = b.binary(BinaryOp::Add, wide, moved);
                b.convert(sum, wanted)
            });
        }
    });
}

/// The float that the body converts to its result.
fn rounded_float(body: &Body) -> Option<NodeId> {
    let &Node::Convert(float) = body.node(body.root()) else { return None };
    (body.dtype(float) == DType::F32).then_some(float)
}

/// The load that a whole sum multiplies by signed bytes, if it has no guard, no zero point and no other use.
fn plain_factor(body: &Body) -> Option<NodeId> {
    let product =
        body.as_product().filter(|product| product.total.is_none() && body.dtype(product.sum) == DType::I32)?;
    let [left, right] = [body.factor(product.factors[0])?, body.factor(product.factors[1])?];
    let users = body.nodes().filter(|(_, node)| node.operands().contains(&left.load)).count();
    let is_plain = left.zero_point == 0 && users == 1 && body.load(left.load)?.guard.is_always();
    (is_plain && left.load != right.load && body.dtype(right.load) == DType::I8).then_some(left.load)
}

fn reading_moved(body: &Body, flipped: &HashSet<TensorId>, dtype: DType, moved: i32) -> Body {
    Body::build(|b| {
        b.rewrite(body, |b, node, own| match node {
            Node::Load(load) if flipped.contains(&load.source) => b.load(load, dtype),
            Node::Convert(byte) if matches!(b.get(byte), Node::Load(load) if flipped.contains(&load.source)) => {
                let (wide, moved) = (b.convert(byte, own), b.constant(moved));
                b.binary(BinaryOp::Sub, wide, moved)
            }
            _ => b.node(node, own),
        })
    })
}
