//! Where attention's weighted sums go: into the output, or into parts that a second kernel merges.

use std::ops::Range;

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::{Attention, ProgramBuilder, View};
use tosac_middle::{DType, Expr, Index, TensorType};

use super::{FEW_ROWS, PARTS};
use crate::span::Span;
use crate::{QUAD, accumulate, locate_clamped};

pub(super) struct Results<'a> {
    pub attention: &'a Attention,
    pub output: &'a View,
    /// A row is a head among those that share keys, and a query.
    pub row_extents: [Expr; 2],
    /// By batch, head, query and part: a quad that starts with the greatest score and the total weight, and then the sums.
    parts: Option<View>,
}

impl<'a> Results<'a> {
    pub fn new(attention: &'a Attention) -> Self {
        let output = &attention.output;
        Self {
            attention,
            output,
            row_extents: [output.shape[1] / attention.key.shape[1], output.shape[2]],
            parts: None,
        }
    }

    /// The parts take no memory at sizes where `is_used` is 0.
    pub fn in_parts(self, is_used: Expr, program: &mut ProgramBuilder) -> Self {
        let [batches, heads, queries, channels] = [0, 1, 2, 3].map(|axis| self.output.shape[axis]);
        let shape = [batches * is_used, heads, queries.minimum(FEW_ROWS), PARTS.into(), channels + QUAD];
        Self { parts: Some(program.temporary(&TensorType::new(DType::F32, shape))), ..self }
    }

    pub fn rows(&self) -> Expr {
        self.row_extents[0] * self.row_extents[1]
    }

    pub fn channels(&self) -> Span {
        Span::new(vec![self.output.shape[3]], true)
    }

    /// An index into the query, the mask or the output.
    pub fn index(&self, [batch, shared_head]: [Expr; 2], row: &[Expr], last: Expr) -> [Expr; 4] {
        [batch, shared_head * self.row_extents[0] + row[0], row[1], last]
    }

    /// The keys that may count for a head's `count` rows from `first` on.
    pub fn keys_of(&self, b: &mut Builder, head: [Expr; 2], first: Expr, count: usize) -> Range<Expr> {
        self.attention.keys_of(b, count.into(), |b, row| {
            let row = locate_clamped(b, first + row, &self.row_extents);
            let [batch, head, query, _] = self.index(head, &row, Expr::ZERO);
            [batch, head, query]
        })
    }

    /// `statistics` are the row's greatest score, and its total weight.
    pub fn store(&self, b: &mut Builder, index: [Expr; 4], part: Expr, sums: Value, statistics: [Value; 2]) {
        let Some(parts) = &self.parts else { return self.store_mean(b, index, sums, statistics[1]) };
        parts.store(b, &in_part(index, part, index[3] + QUAD), &Guard::ALWAYS, sums);
        let first_channel = index[3].with_indices(&[(Index::lane(QUAD), Expr::ZERO)]);
        b.when(&Guard::below(first_channel, Expr::ONE), |b| {
            for (slot, value) in statistics.into_iter().enumerate() {
                parts.store(b, &in_part(index, part, slot.into()), &Guard::ALWAYS, value);
            }
        });
    }

    fn store_mean(&self, b: &mut Builder, index: [Expr; 4], sums: Value, total: Value) {
        let normaliser = self.attention.normaliser(b, total);
        let results = b.binary(BinaryOp::Mul, sums, normaliser);
        let results = b.convert(results, self.output.dtype);
        self.output.store(b, &index, &Guard::ALWAYS, results);
    }

    /// Dispatches the kernel that merges the parts, each of which took blocks of `block` keys.
    pub fn merge(&self, block: usize, is_used: Expr, program: &mut ProgramBuilder) {
        let (Some(parts), shape) = (&self.parts, &self.output.shape) else { return };
        let count = self.attention.key.shape[2].ceil_div(block).minimum(PARTS);
        program.for_each(&[shape[0] * is_used, shape[1], shape[2], shape[3]], |b, at| {
            let index = [at[0], at[1], at[2], at[3]];
            let read = |b: &mut Builder, part, slot: Expr| parts.load(b, &in_part(index, part, slot), &Guard::ALWAYS);
            let [greatest, total, sum] = [Attention::NO_SCORE, 0.0, 0.0].map(|start| b.splat_variable(start, 1));
            b.repeat(count, |b, part| {
                let own = read(b, part, Expr::ZERO);
                accumulate(b, ReduceOp::Max, greatest, own);
            });
            let greatest = b.get(greatest);
            b.repeat(count, |b, part| {
                let own = read(b, part, Expr::ZERO);
                let factor = self.attention.factor(b, own, greatest);
                for (variable, slot, factor) in
                    [(total, Expr::ONE, factor.in_total), (sum, at[3] + QUAD, factor.of_value)]
                {
                    let own = read(b, part, slot);
                    let scaled = b.binary(BinaryOp::Mul, own, factor);
                    accumulate(b, ReduceOp::Sum, variable, scaled);
                }
            });
            let (sum, total) = (b.get(sum), b.get(total));
            self.store_mean(b, index, sum, total);
        });
    }
}

fn in_part([batch, head, query, _]: [Expr; 4], part: Expr, slot: Expr) -> [Expr; 5] {
    [batch, head, query, part, slot]
}
