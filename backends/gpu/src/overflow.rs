//! Tells a model's own roundings to float16 from those that the precision adds, whose overflow is reported.

use tosac_middle::DType;
use tosac_middle::kernel::BEYOND_FLOAT16;
use tosac_middle::linalg::{Body, Function, Node, OpKind};
use tosac_middle::scalar::{BinaryOp, CompareOp, UnaryOp};

/// Makes a number that is too large infinite before the model rounds it, as the rounding would. Masks rely on that.
pub(super) fn overflow_own_halves(function: &mut Function) {
    function.body.visit_mut(&mut |op| match &mut op.kind {
        OpKind::Generic(body) => rewrite(body),
        OpKind::Attention(attention) => attention.mask.iter_mut().for_each(|mask| rewrite(&mut mask.body)),
        _ => {}
    });
}

fn rewrite(body: &mut Body) {
    *body = Body::build(|builder| {
        builder.rewrite(body, |builder, node, dtype| match node {
            Node::Convert(x) if (builder.dtype(x), dtype) == (DType::F32, DType::F16) => {
                let (magnitude, limit) = (builder.unary(UnaryOp::Abs, x), builder.constant(BEYOND_FLOAT16));
                let (fits, infinity) =
                    (builder.compare(CompareOp::Less, magnitude, limit), builder.constant(f32::INFINITY));
                let beyond = builder.binary(BinaryOp::Mul, x, infinity);
                let x = builder.select(fits, x, beyond);
                builder.convert(x, dtype)
            }
            _ => builder.node(node, dtype),
        })
    });
}
