//! Makes a kernel read a table from a copy with another layout.

use std::cell::RefCell;

use super::rewrite::rewrite;
use super::term::{Emitter, Term};
use super::{Address, ArrayId, Inst, Kernel, Stmt};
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

/// The array now holds each element at `place(offset)`, as `dtype`, which converts to the old type exactly. Or else it
/// holds bytes four to a word, with some bits `flipped`, and `place` counts bytes.
pub(crate) fn relocate_loads(
    kernel: &mut Kernel,
    array: ArrayId,
    dtype: DType,
    flipped: u8,
    place: impl Fn(Expr) -> Expr,
) {
    let old = std::mem::replace(&mut kernel.arrays[array.position()].dtype, dtype);
    rewrite(kernel, |emitter, mut stmt| {
        if let Stmt::Let(value, Inst::Load(address)) = &mut stmt
            && address.array == array
        {
            address.offset = place(address.offset);
            if dtype.bytes() > old.bytes() {
                return byte_of_word(emitter, address, flipped).convert(old).finish_as(*value);
            }
            if dtype != old {
                return Term::compute(emitter, Inst::Load(address.clone()), dtype).convert(old).finish_as(*value);
            }
        }
        emitter.borrow_mut().stmts.push(stmt);
    });
}

/// In the low bits. As any load, it is 0 where the guard fails.
fn byte_of_word<'a>(
    emitter: &'a RefCell<Emitter>,
    Address { array, offset, guard }: &Address,
    flipped: u8,
) -> Term<'a> {
    let word = Inst::Load(Address { array: *array, offset: *offset / 4, guard: guard.clone() });
    let shift = Term::compute(emitter, Inst::FromIndex(*offset % 4 * 8), DType::I32).convert(DType::U32);
    let byte = Term::compute(emitter, word, DType::U32) >> shift;
    match flipped {
        0 => byte,
        _ => Term::compute(emitter, Inst::Test(guard.clone()), DType::Bool).select(byte ^ u32::from(flipped), byte),
    }
}
