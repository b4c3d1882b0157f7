//! Lays constant factors out, at compile time, so that threads read them in quads.
//!
//! The layout does not depend on the tiling, so all kernels of a stage share one copy.

use tosac_middle::expr::{flat_position, total_extent};
use tosac_middle::linalg::{Load, NodeId};
use tosac_middle::schedule::{Contraction, Packing, ProgramBuilder, Stage};
use tosac_middle::{Expr, Index};

use super::problem::{innermost_stride, multiply};
use crate::device::Device;
use crate::tile::Multiply;
use crate::{LEAST_TILED_EXTENT, QUAD};

/// The stage with its weights packed, if they need it.
pub(crate) fn pack_weights(stage: &Stage, device: &Device, program: &mut ProgramBuilder) -> Option<Stage> {
    let contraction = Contraction::of(stage)?;
    let constant_load =
        |factor: NodeId| stage.body.plain_load(factor).filter(|load| program.as_constant(load.source).is_some());
    let contraction = if constant_load(contraction.right).is_some() { contraction } else { contraction.transposed() };
    let load = constant_load(contraction.right)?;
    let order = wanted_order(stage, contraction, load.index[0], device)?;
    let (dtype, elements) = program.as_constant(load.source).map(|weights| (weights.dtype(), weights.len()))?;
    // Overlapping windows of a constant would grow.
    if !total_extent(&order).is_at_most(elements) {
        return None;
    }
    let source = Packing::WITHOUT_PANELS.rearrange(load, &order, dtype, program)?;
    let packed = Load { source, index: vec![flat_position(&order)], ..load.clone() };
    let body = stage
        .body
        .map_loads(|builder, own, dtype| builder.load(if own == *load { packed.clone() } else { own }, dtype));
    Some(Stage { body, ..stage.clone() })
}

/// The indices of the right factor from outermost to innermost, unless it is as good where it lies, at `offset`.
fn wanted_order(stage: &Stage, contraction: Contraction, offset: Expr, device: &Device) -> Option<Vec<Index>> {
    let Contraction { left, right, batch, rows, columns, mut depth, .. } = contraction;
    let input_stride = |&index: &Index| innermost_stride(stage, left, &[index]);
    depth.sort_by(|a, b| input_stride(b).total_cmp(&input_stride(a)));
    let is_innermost = |index: Option<&Index>| index.is_none_or(|&index| offset.stride(index) == Some(Expr::ONE));
    // Each channel of a depthwise convolution has weights of its own, and a thread has a quad of channels.
    if columns.is_empty() && stage.iterators.last().is_some_and(|last| batch.contains(last)) {
        return (!is_innermost(batch.last())).then(|| [depth, batch].concat());
    }
    // Few rows need many threads on each sum, and dot products need whole words: both run along the depth.
    let may_run_across = Expr::from(LEAST_TILED_EXTENT).is_at_most(total_extent(&rows))
        && multiply(stage, [left, right], device) == Multiply::Elements
        && total_extent(&columns).exact_div(QUAD).is_some();
    let suits = is_innermost(depth.last()) || (may_run_across && is_innermost(columns.last()));
    (!suits).then(|| [batch, columns, depth].concat())
}
