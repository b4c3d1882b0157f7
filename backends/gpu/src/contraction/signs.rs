//! Matrices of bytes need both operands signed, while ONNX's activations are mostly unsigned. So 128 is taken off each
//! input, and 128 times the sum of a column's weights is added back.

use tosac_middle::expr::flat_position;
use tosac_middle::linalg::{Body, BodyBuilder, Node, NodeId};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::schedule::{Contraction, ProgramBuilder, Stage};
use tosac_middle::{DType, Tensor};

use super::problem::multiply;
use crate::device::Device;
use crate::tile::Multiply;

const MIDDLE: i32 = 128;

/// The same results from a product of signed bytes, if that lets it use matrices.
pub(crate) fn with_signed_input(stage: &Stage, device: &Device, program: &mut ProgramBuilder) -> Option<Stage> {
    let contraction = Contraction::of(stage).filter(|_| device.byte_matrices.is_some())?;
    let Multiply::Bytes { unsigned: Some(side) } = multiply(stage, [contraction.left, contraction.right], device)
    else {
        return None;
    };
    let Contraction { sum, left, right, batch, columns, depth, .. } =
        if side == 0 { contraction } else { contraction.transposed() };
    let (factor, outer) = (stage.body.factor(right)?, [batch, columns].concat());
    let load = stage.body.plain_load(right)?;
    let (weights, offset) = (program.as_constant(load.source)?, load.index[0]);
    let (start, terms) = (offset.at_origin(&[&outer[..], &depth].concat()).as_constant()?, offset.offsets(&depth)?);
    let correction = |column: i64| {
        let weights =
            terms.iter().map(|term| weights.at((start + column + term) as usize).to_i64() - factor.zero_point);
        (weights.sum::<i64>() * i64::from(MIDDLE)) as i32
    };
    let corrections: Vec<i32> = offset.offsets(&outer)?.into_iter().map(correction).collect();
    let corrections = program.constant(Tensor::from_vec(vec![corrections.len()], corrections).ok()?).buffer;

    let Node::Reduce { op, ref binders, .. } = *stage.body.node(sum) else { return None };
    let body = Body::build(|b| {
        let [input, weight] = [left, right].map(|own| b.graft(&stage.body.part(own), &[], &mut BodyBuilder::load));
        let middle = b.constant(MIDDLE);
        let signed = b.binary(BinaryOp::Sub, input, middle);
        let product = b.binary(BinaryOp::Mul, signed, weight);
        let (sum, correction) =
            (b.reduce(op, binders.clone(), product), b.read(corrections, vec![flat_position(&outer)], DType::I32));
        let corrected = b.binary(BinaryOp::Add, sum, correction);
        b.with_reduction(&stage.body, corrected)
    });
    Some(Stage { body, ..stage.clone() })
}

/// The unsigned byte of which a factor is 128 less, if it is.
pub(super) fn unsigned_byte_of(stage: &Stage, factor: NodeId) -> Option<NodeId> {
    let Node::Binary(BinaryOp::Sub, byte, middle) = *stage.body.node(factor) else { return None };
    let is_middle = *stage.body.node(middle) == Node::Const(MIDDLE.into());
    (is_middle && stage.body.ranges()[byte.position()].fits(DType::U8)).then_some(byte)
}
