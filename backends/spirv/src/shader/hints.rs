//! What a driver cannot know about a kernel: which loops to unroll, and which roundings matter.

use std::collections::{HashMap, HashSet};

use tosac_middle::kernel::{Inst, Kernel, Stmt, Value};
use tosac_middle::scalar::{BinaryOp, UnaryOp};
use tosac_middle::{DType, Expr};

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

/// The float32 quotients that lead to a rounding to a whole number, where an error in the last place becomes one of 1.
pub(super) fn rounded_quotients(kernel: &Kernel) -> HashSet<Value> {
    let (mut is_rounded, mut quotients) = (vec![false; kernel.values.len()], HashSet::new());
    for (value, inst) in Vec::from_iter(kernel.definitions()).into_iter().rev() {
        let dtype = kernel.ty(value).dtype;
        let rounds = match *inst {
            Inst::Unary(op, _) => matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::RoundEven),
            Inst::Convert(source) => dtype.is_integer() && kernel.ty(source).dtype.is_float(),
            _ => false,
        };
        if rounds || is_rounded[value.position()] {
            inst.operands().into_iter().for_each(|operand| is_rounded[operand.position()] = true);
            if matches!(inst, Inst::Binary(BinaryOp::Div, ..)) && dtype == DType::F32 {
                quotients.insert(value);
            }
        }
    }
    quotients
}
