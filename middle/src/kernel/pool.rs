//! Makes a kernel read several of its parameters from one.

use super::rewrite::rewrite;
use super::term::Term;
use super::{Access, Array, ArrayId, Kernel, Stmt, Storage};
use crate::{DType, Expr};

/// Replaces `read` parameters by a last one of the unsigned type `word`. Each member starts at its offset there,
/// with the bits of one element in each word.
pub(crate) fn read_from_pool(kernel: &mut Kernel, members: &[(ArrayId, Expr)], word: DType) {
    let start_of = |array: ArrayId| members.iter().find(|member| member.0 == array).map(|member| member.1);
    let pool = ArrayId::new(kernel.arrays.len() - members.len());
    let before = std::mem::take(&mut kernel.arrays);
    let mut renamed = vec![pool; before.len()];
    for (position, &array) in before.iter().enumerate() {
        if start_of(ArrayId::new(position)).is_none() {
            renamed[position] = ArrayId::new(kernel.arrays.len());
            kernel.arrays.push(array);
        }
    }
    kernel.arrays.push(Array { dtype: word, storage: Storage::Parameter(Access::Read) });
    rewrite(kernel, |emitter, mut stmt| {
        let mut pooled = None;
        if let Some((array, offset, _)) = stmt.place_mut() {
            if let Some(start) = start_of(*array) {
                (*offset, pooled) = (*offset + start, Some(before[array.position()].dtype));
            }
            *array = renamed[array.position()];
        }
        match (stmt, pooled) {
            (Stmt::Let(value, read), Some(dtype)) => Term::compute(emitter, read, word).word_as(dtype).finish_as(value),
            (stmt, _) => emitter.borrow_mut().stmts.push(stmt),
        }
    });
}
