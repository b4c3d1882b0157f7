//! Makes a kernel read a table from a copy with another layout.

use super::rewrite::rewrite;
use super::term::Term;
use super::{ArrayId, Inst, Kernel, Stmt};
use crate::{DType, Expr, Index};

/// Whether the kernel reads an array only by plain loads, at places that data picks.
pub(crate) fn only_gathers_from(kernel: &Kernel, array: ArrayId) -> bool {
    let mut from_data: Vec<Index> = Vec::new();
    kernel.statements().all(|stmt| {
        let is_picked = |offset: Expr| from_data.iter().any(|&index| offset.mentions(index));
        match *stmt {
            Stmt::ReadIndex(index, _) => from_data.push(index),
            Stmt::LetIndex(index, value) if is_picked(value) => from_data.push(index),
            Stmt::Let(_, Inst::Load(ref address)) => return address.array != array || is_picked(address.offset),
            Stmt::For { .. } | Stmt::If { .. } => {}
            _ => return stmt.clone().place_mut().is_none_or(|(own, ..)| *own != array),
        }
        true
    })
}

/// The array now holds each element at `place(offset)`, as `dtype`, which converts to the old type exactly.
pub(crate) fn relocate_loads(kernel: &mut Kernel, array: ArrayId, dtype: DType, place: impl Fn(Expr) -> Expr) {
    let old = std::mem::replace(&mut kernel.arrays[array.position()].dtype, dtype);
    rewrite(kernel, |emitter, mut stmt| {
        if let Stmt::Let(value, Inst::Load(address)) = &mut stmt
            && address.array == array
        {
            address.offset = place(address.offset);
            if dtype != old {
                return Term::compute(emitter, Inst::Load(address.clone()), dtype).convert(old).finish_as(*value);
            }
        }
        emitter.borrow_mut().stmts.push(stmt);
    });
}
