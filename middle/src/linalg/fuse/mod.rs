//! Fusion: deciding which tensors never reach memory, and substituting their bodies into their readers.

mod cost;
mod masks;
mod producers;
mod views;

pub(crate) use cost::is_windowed;

use super::{Body, BodyBuilder, Function, Load, NodeId, OpKind, iterators};
use crate::{DType, Expr, Index};

/// What a target's schedules can take.
#[derive(Clone, Copy, Debug)]
pub struct FusionPolicy {
    /// Whether a contraction reads through guards. Otherwise its padded input is in memory, and whatever
    /// produces that input writes straight into the middle of it.
    pub guarded_contractions: bool,
    /// Whether a reduction over a row shares a kernel with the work that spreads it over the row, as in
    /// softmax and layer norm.
    pub row_reductions: bool,
    /// Whether a matmul computes its weights from constants as it goes, as from codes and scales.
    pub decoded_weights: bool,
    /// How many tensors a kernel may read before nothing more is fused into it. Weights do not count, since they
    /// can share a buffer.
    pub max_operands: usize,
}

pub fn fuse(function: &mut Function, policy: FusionPolicy) {
    views::inline_views(function, policy);
    masks::inline_masks(function);
    let weights = weights(function);
    producers::inline_producers(&mut function.body, &function.types, &weights, policy);
}

/// For each tensor, whether it is a constant, or elementwise work on constants.
fn weights(function: &Function) -> Vec<bool> {
    let mut is_weight = vec![false; function.types.len()];
    function.body.visit(&mut |op| match &op.kind {
        OpKind::Constant(_) => is_weight[op.results[0].position()] = true,
        OpKind::Generic(body) if body.reductions().next().is_none() => {
            let is_plain = |load: &Load| load.guard.is_always() && is_weight[load.source.position()];
            is_weight[op.results[0].position()] = body.loads().all(|(_, load)| is_plain(load));
        }
        _ => {}
    });
    is_weight
}

/// Builds what `load` reads by grafting in the body of its source, which has `shape`.
fn substitute(
    builder: &mut BodyBuilder,
    load: &Load,
    producer: &Body,
    shape: &[Expr],
    read: &mut dyn FnMut(&mut BodyBuilder, Load, DType) -> NodeId,
) -> NodeId {
    let values: Vec<(Index, Expr)> = iterators(shape).into_iter().zip(load.index.iter().copied()).collect();
    let value = builder.graft(producer, &values, &mut |builder, mut inner, dtype| {
        inner.guard = inner.guard.and(&load.guard);
        inner.lookups.extend(&load.lookups);
        read(builder, inner, dtype)
    });
    builder.guarded(load.guard.clone(), value)
}
