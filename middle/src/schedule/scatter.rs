//! Scatters. Updates of one element apply in order, so only batches and channels are independent.

use super::{Fault, ProgramBuilder, View};
use crate::Expr;
use crate::expr::Guard;
use crate::kernel::{Access, Builder};
use crate::program::BufferId;
use crate::scalar::ReduceOp;

/// As [`crate::tosa::Op::Scatter`], where the output already holds the initial values.
pub struct Scatter {
    pub output: View,
    pub indices: View,
    pub updates: View,
    pub combine: Option<ReduceOp>,
    fault: Fault,
}

impl Scatter {
    pub(super) fn new(
        output: View,
        indices: View,
        updates: View,
        combine: Option<ReduceOp>,
        program: &mut ProgramBuilder,
    ) -> Self {
        Self { output, indices, updates, combine, fault: program.fault("an index is out of range") }
    }

    /// The numbers of batches, of updates in each, and of channels.
    pub fn extents(&self) -> [Expr; 3] {
        [0, 1, 2].map(|axis| self.updates.shape[axis])
    }

    /// The row that an update goes to, and the guard that it exists. One that does not is reported.
    pub fn row(&self, b: &mut Builder, batch: Expr, update: Expr) -> (Expr, Guard) {
        let row = self.indices.load(b, &[batch, update], &Guard::ALWAYS);
        self.fault.checked_index(b, row, self.output.shape[1], &Guard::ALWAYS)
    }

    /// Applies the element of the updates at `index` to a row.
    pub fn apply(&self, b: &mut Builder, index: [Expr; 3], row: Expr, guard: &Guard) {
        let array = b.parameter(self.output.buffer, self.output.dtype, Access::ReadWrite);
        let offset = self.output.offset_of(&[index[0], row, index[2]]);
        let mut value = self.updates.load(b, &index, guard);
        if let Some(op) = self.combine {
            let present = b.load(array, offset, guard);
            value = b.combine(op, present, value);
        }
        b.store(array, offset, guard, value);
    }

    pub fn apply_to_channel(&self, b: &mut Builder, batch: Expr, channel: Expr) {
        b.repeat(self.extents()[1], |b, update| {
            let (row, inside) = self.row(b, batch, update);
            b.when(&inside, |b| self.apply(b, [batch, update, channel], row, &Guard::ALWAYS));
        });
    }

    /// One thread takes all the updates of a channel.
    pub fn channel_by_channel(&self, program: &mut ProgramBuilder) {
        let [batches, _, channels] = self.extents();
        program.for_each(&[batches, channels], |b, line| self.apply_to_channel(b, line[0], line[1]));
    }

    pub fn buffers(&self) -> [BufferId; 3] {
        [&self.output, &self.indices, &self.updates].map(|view| view.buffer)
    }

    /// Whether one of the two may reach what the other writes.
    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        self.buffers().contains(&other.output.buffer) || other.buffers().contains(&self.output.buffer)
    }
}
