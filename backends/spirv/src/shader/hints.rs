//! What a driver cannot know about a kernel: which loops to unroll, and which roundings do not matter.

use std::collections::{HashMap, HashSet};

use tosac_middle::kernel::{Inst, Kernel, Stmt, Value};
use tosac_middle::{DType, Expr};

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
        Stmt::Set(..)
        | Stmt::Let(_, Inst::Const(_) | Inst::Get(_) | Inst::Splat(_) | Inst::Lane(..) | Inst::Join(_)) => Some(0),
        Stmt::Let(value, _) => Some(kernel.ty(*value).lanes),
        _ => Some(1),
    };
    block.iter().map(of_statement).sum()
}

/// The float32 results of `fma` that add to a variable, and go back into it.
pub(super) fn running_sums(kernel: &Kernel) -> HashSet<Value> {
    let (mut read_from, mut added_to, mut sums) = (HashMap::new(), HashMap::new(), HashSet::new());
    kernel.visit(&mut |stmt| match *stmt {
        Stmt::Let(value, Inst::Get(variable)) => drop(read_from.insert(value, variable)),
        Stmt::Let(value, Inst::Fma(.., addend)) if kernel.ty(value).dtype == DType::F32 => {
            added_to.extend(read_from.get(&addend).map(|&variable| (value, variable)));
        }
        Stmt::Set(variable, value) if added_to.get(&value) == Some(&variable) => drop(sums.insert(value)),
        _ => {}
    });
    sums
}
