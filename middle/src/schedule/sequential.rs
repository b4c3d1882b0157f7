//! Scans and scatters: one thread walks each line in order.

use super::{ProgramBuilder, View};
use crate::Expr;
use crate::expr::Guard;
use crate::kernel::Access;
use crate::scalar::ReduceOp;

impl ProgramBuilder {
    pub(super) fn scan(&mut self, source: &View, output: &View, op: ReduceOp, axis: usize) {
        let mut lines = source.shape.clone();
        let length = std::mem::replace(&mut lines[axis], Expr::ONE);
        self.for_each(&lines, |b, mut index| {
            let total = b.splat_variable(op.identity(source.dtype), 1);
            b.repeat(length, |b, position| {
                index[axis] = position;
                let (so_far, element) = (b.get(total), source.load(b, &index, &Guard::ALWAYS));
                let next = b.combine(op, so_far, element);
                b.set(total, next);
                output.store(b, &index, &Guard::ALWAYS, next);
            });
        });
    }

    pub(super) fn scatter(&mut self, output: &View, indices: &View, updates: &View, combine: Option<ReduceOp>) {
        let fault = self.fault("an index is out of range");
        let [batches, count, channels] = [0, 1, 2].map(|axis| updates.shape[axis]);
        self.for_each(&[batches, channels], |b, line| {
            let array = b.parameter(output.buffer, output.dtype, Access::ReadWrite);
            b.repeat(count, |b, update| {
                let row = indices.load(b, &[line[0], update], &Guard::ALWAYS);
                let (row, inside) = fault.checked_index(b, row, output.shape[1], &Guard::ALWAYS);
                let offset = output.offset_of(&[line[0], row, line[1]]);
                let mut value = updates.load(b, &[line[0], update, line[1]], &Guard::ALWAYS);
                if let Some(op) = combine {
                    let present = b.load(array, offset, &inside);
                    value = b.combine(op, present, value);
                }
                b.store(array, offset, &inside, value);
            });
        });
    }
}
