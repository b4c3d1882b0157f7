//! Copies that put an operand which is known only at run time into the form that words need.

use tosac_middle::expr::{Guard, total_extent};
use tosac_middle::kernel::DotOp;
use tosac_middle::linalg::{BodyBuilder, Load, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::scalar::BinaryOp;
use tosac_middle::schedule::{ProgramBuilder, Stage, Tiling};
use tosac_middle::{DType, Expr, Index};

use super::{Depth, Fields, Operand, Panels};
use crate::Cpu;
use crate::contraction::Product;
use crate::loops;

/// An element less its zero point, as an `i32`.
fn centered(body: &mut BodyBuilder<BufferId>, operand: Operand, offset: Expr, guard: Guard) -> NodeId {
    let element =
        body.load(Load { source: operand.buffer, index: vec![offset], guard, lookups: Vec::new() }, operand.dtype);
    let element = body.convert(element, DType::I32);
    if operand.zero_point == 0 {
        return element;
    }
    let zero_point = body.constant(operand.zero_point);
    body.binary(BinaryOp::Sub, element, zero_point)
}

/// All from the operand's first element to its last, as parts of words, with room for a word to pass the end.
pub(super) fn left(operand: Operand, dot: DotOp, cpu: &Cpu, program: &mut ProgramBuilder) -> Operand {
    let indices = operand.offset.indices();
    let ends: Vec<_> = indices.iter().map(|&index| (index, index.extent - 1)).collect();
    let first = operand.offset.at_origin(&indices);
    let length = (operand.offset.with_indices(&ends) - first + 1).maximum(0);
    let position = Index::new(0, length + (dot.parts() - 1));
    let dtype = if dot == DotOp::I16 { DType::I16 } else { operand.dtype };
    let mut body = BodyBuilder::default();
    let element = centered(&mut body, operand, first + position, Guard::below(position.into(), length));
    let element = body.convert(element, dtype);
    let buffer = loops::fill(vec![position], body.finish(element), cpu, program);
    Operand { buffer, dtype, offset: operand.offset - first, zero_point: 0 }
}

/// Panels of words that hold two 16-bit integers.
pub(super) fn right(
    stage: &Stage,
    product: &Product,
    operand: Operand,
    depth: &Depth,
    columns: Tiling,
    cpu: &Cpu,
    program: &mut ProgramBuilder,
) -> Panels {
    let outer: Vec<Index> = product.outer.iter().copied().filter(|&index| operand.offset.mentions(index)).collect();
    let extents = [columns.count(), depth.words_in_run(), columns.size().into()];
    let [panel, word, within] = [0, 1, 2].map(|k| Index::new(stage.fresh_id() + k, extents[k as usize]));
    let column = Expr::from(panel) * columns.size() + within;
    // Both groups of indices step as one, so the last of each can take the whole range.
    let as_one = |indices: &[Index], position: Expr| -> Vec<(Index, Expr)> {
        indices
            .iter()
            .map(|index| (*index, if Some(index) == indices.last() { position } else { Expr::ZERO }))
            .collect()
    };
    let (mut body, length) = (BodyBuilder::default(), total_extent(&depth.run));
    let [low, high] = [0, 1].map(|part| {
        let term = Expr::from(word) * 2 + part;
        let exists = Guard::below(term, length);
        let offset =
            operand.offset.with_indices(&[as_one(&depth.run, term), as_one(&product.columns, column)].concat());
        let element = centered(&mut body, operand, offset, exists.and(&Guard::below(column, columns.extent)));
        body.guarded(exists, element)
    });
    let (mask, half) = (body.constant(0xffff), body.constant(16));
    let (low, high) = (body.binary(BinaryOp::And, low, mask), body.binary(BinaryOp::ShiftLeft, high, half));
    let both = body.binary(BinaryOp::Or, low, high);
    let iterators = [outer.as_slice(), &[panel], &depth.taps, &[word, within]].concat();
    let buffer = loops::fill(iterators, body.finish(both), cpu, program);
    Panels {
        buffer,
        dtype: DType::I32,
        fields: Fields::WHOLE,
        has_squares: false,
        is_swapped: false,
        has_unsigned_pairs: false,
        outer,
        columns,
        starts: None,
        result: product.sum,
        needs_blocks: false,
    }
}
