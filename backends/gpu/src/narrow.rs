//! Stores weights in 16 bits where that is exact, as it is for those of a float16 or a bfloat16 file.

use half::{bf16, f16};
use tosac_middle::linalg::{Body, Function, OpKind};
use tosac_middle::program::Weights;
use tosac_middle::{DType, Tensor};

use super::precision::floats;

/// A smaller constant saves nothing.
const LEAST_ELEMENTS: usize = 1 << 12;

/// A device that does not keep float16's denormals may read them as zeros.
pub(super) fn narrow_weights<const KEEPS_DENORMALS: bool>(function: &mut Function) {
    // Only a body that computes can widen what it loads.
    let mut is_pinned = vec![false; function.types.len()];
    function.body.results.iter().for_each(|result| is_pinned[result.position()] = true);
    function.body.visit(&mut |op| {
        if !matches!(&op.kind, OpKind::Generic(body) if body.as_view().is_none()) {
            let results = op.kind.blocks().into_iter().flat_map(|block| block.results.clone());
            op.kind.operands().into_iter().chain(results).for_each(|tensor| is_pinned[tensor.position()] = true);
        }
    });
    let Function { types, body, .. } = function;
    body.visit_mut(&mut |op| match &mut op.kind {
        OpKind::Constant(value) if !is_pinned[op.results[0].position()] => {
            if let Some(narrow) = narrowed(value, KEEPS_DENORMALS) {
                (types[op.results[0].position()].dtype, *value) = (narrow.dtype(), narrow);
            }
        }
        OpKind::Generic(body) => *body = widening(body, |tensor| types[tensor].dtype),
        _ => {}
    });
}

fn narrowed(value: &Tensor, keeps_denormals: bool) -> Option<Tensor> {
    let is_denormal = |x: f32| x != 0.0 && x.abs() < f16::MIN_POSITIVE.to_f32();
    let shape = value.shape().into();
    match Weights::narrowest_type(value) {
        _ if value.dtype() != DType::F32 || value.len() < LEAST_ELEMENTS => None,
        DType::BF16 => Tensor::from_vec(shape, floats(value).map(bf16::from_f32).collect()).ok(),
        DType::F16 if keeps_denormals || !floats(value).any(is_denormal) => {
            Tensor::from_vec(shape, floats(value).map(f16::from_f32).collect()).ok()
        }
        _ => None,
    }
}

/// The body with each load in the type that is `stored` for its tensor, and converted to the one it had.
fn widening(body: &Body, stored: impl Fn(usize) -> DType) -> Body {
    body.map_loads(|builder, load, dtype| {
        let stored = stored(load.source.position());
        let element = builder.load(load, stored);
        builder.convert(element, dtype)
    })
}
