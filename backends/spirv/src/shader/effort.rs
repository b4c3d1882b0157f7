//! How much one thread of a kernel does, in terms of a call's sizes.

use tosac_middle::Expr;
use tosac_middle::kernel::{Inst, Kernel, Stmt, Storage};

use super::index::magnitude;

/// What an element of a buffer costs, and a step on cooperative matrices, in instructions.
const ACCESS_INSTRUCTIONS: usize = 4;
const MATRIX_INSTRUCTIONS: usize = 16;

/// A bound on how often a thread tests a loop's condition.
pub(super) fn iterations(kernel: &Kernel) -> Expr {
    total(&kernel.body, &|_| 0, 1)
}

/// An estimate.
pub(super) fn instructions(kernel: &Kernel) -> Expr {
    let of_statement = |stmt: &Stmt| match *stmt {
        Stmt::Let(value, Inst::Load(ref address)) | Stmt::Store(ref address, value)
            if matches!(kernel.array(address.array).storage, Storage::Parameter(_)) =>
        {
            ACCESS_INSTRUCTIONS * kernel.ty(value).lanes
        }
        Stmt::Matrix(_) => MATRIX_INSTRUCTIONS,
        _ => size(kernel, stmt),
    };
    total(&kernel.body, &of_statement, 0)
}

/// The scalar instructions of a statement without blocks.
pub(super) fn size(kernel: &Kernel, stmt: &Stmt) -> usize {
    match stmt {
        Stmt::Set(..)
        | Stmt::Let(_, Inst::Const(_) | Inst::Get(_) | Inst::Splat(_) | Inst::Lane(..) | Inst::Join(_)) => 0,
        Stmt::Let(value, _) => kernel.ty(*value).lanes,
        _ => 1,
    }
}

/// Both branches of a selection count, since threads that run in step wait for each other.
fn total(block: &[Stmt], cost: &impl Fn(&Stmt) -> usize, extra_trips: i64) -> Expr {
    let (mut nested, mut own) = (Expr::ZERO, 0);
    for stmt in block {
        let total = |block| total(block, cost, extra_trips);
        match stmt {
            Stmt::For { index, start, end, body } => {
                let trips = magnitude(*end - *start).minimum(magnitude(index.extent));
                nested = nested + (trips + extra_trips) * (total(body) + 1);
            }
            Stmt::If { then_body, else_body, .. } => nested = nested + total(then_body) + total(else_body),
            _ => own += cost(stmt),
        }
    }
    nested + own
}
