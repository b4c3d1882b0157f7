//! Fusion: deciding which tensors never reach memory, and substituting their bodies into their readers.

mod cost;
mod producers;
mod views;

pub(crate) use cost::is_windowed;

use super::{Body, BodyBuilder, Function, Load, NodeId, iterators};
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
    /// How many tensors a kernel may read before nothing more is fused into it.
    pub max_operands: usize,
}

pub fn fuse(function: &mut Function, policy: FusionPolicy) {
    views::inline_views(function, policy);
    producers::inline_producers(&mut function.body, &function.types, policy);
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
