//! What a driver cannot know about a kernel: which loops to unroll.

use tosac_middle::Expr;
use tosac_middle::kernel::{Kernel, Stmt};

use super::effort;

/// Enough for a thread's share of a tile, which then stays in registers.
const MOST_UNROLLED_PASSES: usize = 16;
/// In scalar instructions, so that the code stays in a GPU's cache.
const MOST_UNROLLED_SIZE: usize = 4096;

pub(super) fn should_unroll(kernel: &Kernel, passes: Expr, body: &[Stmt]) -> bool {
    let passes = passes.as_usize().filter(|&passes| passes <= MOST_UNROLLED_PASSES);
    passes.zip(size(kernel, body)).is_some_and(|(passes, size)| passes * size <= MOST_UNROLLED_SIZE)
}

/// None for a block with a loop or a barrier.
fn size(kernel: &Kernel, block: &[Stmt]) -> Option<usize> {
    let of_statement = |stmt: &Stmt| match stmt {
        Stmt::For { .. } | Stmt::Barrier => None,
        Stmt::If { then_body, else_body, .. } => Some(size(kernel, then_body)? + size(kernel, else_body)?),
        _ => Some(effort::size(kernel, stmt)),
    };
    block.iter().map(of_statement).sum()
}
