//! The constants that a product's fused work has for each column, so that they can be packed with its weights.

use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::schedule::{ProgramBuilder, Stage};
use tosac_middle::{DType, Index};

/// A node's value in each of the `lines`, if it is a load of a constant `i32` that depends on nothing else.
pub fn of_lines(stage: &Stage, node: NodeId, lines: &[Index], program: &ProgramBuilder) -> Option<Vec<i32>> {
    let load = stage.body.load(node).filter(|load| load.guard.is_always() && stage.body.dtype(node) == DType::I32)?;
    let (values, offset) = (program.as_constant(load.source)?, load.index[0]);
    if !offset.symbols().is_empty() || !offset.indices().iter().all(|index| lines.contains(index)) {
        return None;
    }
    let value = |moved: i64| values.at((offset.constant_term() + moved) as usize).to_i64() as i32;
    Some(offset.offsets(lines)?.into_iter().map(value).collect())
}

/// If the sum's only user adds a constant for each line, that user and the constants.
pub fn bias(stage: &Stage, sum: NodeId, lines: &[Index], program: &ProgramBuilder) -> Option<(NodeId, Vec<i32>)> {
    let users: Vec<_> = stage.body.nodes().filter(|(_, node)| node.operands().contains(&sum)).collect();
    let [(biased, &Node::Binary(BinaryOp::Add, a, b))] = users[..] else { return None };
    Some((biased, of_lines(stage, if a == sum { b } else { a }, lines, program)?))
}
