//! Keeps a dispatch within the arguments that its target binds, by pooling the smallest that it only reads.

use super::ProgramBuilder;
use crate::expr::Guard;
use crate::kernel::{Access, ArrayId, Kernel, read_from_pool};
use crate::program::{BufferId, Role, Weights};
use crate::{DType, Expr, Tensor};

impl ProgramBuilder {
    /// Leaves a dispatch that writes too many buffers as it is, for the target to refuse.
    pub(super) fn pool_arguments(&mut self, kernel: &mut Kernel, arguments: &mut Vec<BufferId>) {
        let Some(most) = self.most_arguments.filter(|&most| arguments.len() > most) else { return };
        let reads =
            kernel.parameters().zip(arguments.iter().copied()).filter(|((_, access), _)| *access == Access::Read);
        let mut members: Vec<(ArrayId, BufferId)> = reads.map(|((array, _), buffer)| (array, buffer)).collect();
        let count = arguments.len() - most + 1;
        if members.len() < count {
            return;
        }
        // Constants are chosen first, since they are pooled once and for all. The largest starts the pool, aligned.
        let cost = |buffer| (self.weights(buffer).is_none(), self.program.buffer(buffer).elements.estimate());
        members.sort_by_key(|&(_, buffer)| cost(buffer));
        let (arrays, buffers): (Vec<ArrayId>, Vec<BufferId>) = members.into_iter().take(count).rev().unzip();

        let is_wide = buffers.iter().any(|&buffer| self.program.buffer(buffer).dtype.bytes() > 4);
        let word = if is_wide { DType::U64 } else { DType::U32 };
        let mut end = Expr::ZERO;
        let take = |&buffer: &BufferId| {
            let start = end;
            end = start + self.program.buffer(buffer).elements;
            start
        };
        let starts: Vec<Expr> = buffers.iter().map(take).collect();
        let pool = match self.pooled_constants(&buffers, word) {
            Some(words) => self.buffer(word, end, Role::Constant(Weights::Dense(words))),
            None => {
                let pool = self.buffer(word, end, Role::Temporary);
                buffers.iter().zip(&starts).for_each(|(&buffer, &start)| self.copy_into_pool(buffer, pool, start));
                pool
            }
        };
        let kept = kernel.parameters().zip(arguments.iter()).filter(|((array, _), _)| !arrays.contains(array));
        *arguments = kept.map(|(_, &buffer)| buffer).chain([pool]).collect();
        read_from_pool(kernel, &arrays.into_iter().zip(starts).collect::<Vec<_>>(), word);
    }

    fn pooled_constants(&self, buffers: &[BufferId], word: DType) -> Option<Tensor> {
        let all: Vec<&Weights> = buffers.iter().map(|&buffer| self.weights(buffer)).collect::<Option<_>>()?;
        let mut bytes = Vec::new();
        for (weights, &buffer) in all.into_iter().zip(buffers) {
            let (dtype, mut own) = (self.program.buffer(buffer).dtype, Vec::new());
            weights.write_to(dtype, &mut own).ok()?;
            if dtype.bytes() == word.bytes() {
                bytes.append(&mut own);
            }
            for element in own.chunks(dtype.bytes()) {
                bytes.extend(element.iter().chain(&[0; 8]).take(word.bytes()));
            }
        }
        Tensor::from_bytes(word, vec![bytes.len() / word.bytes()], bytes).ok()
    }

    fn copy_into_pool(&mut self, buffer: BufferId, pool: BufferId, start: Expr) {
        let (source, word) = (self.program.buffer(buffer), self.program.buffer(pool).dtype);
        let (dtype, elements) = (source.dtype, source.elements);
        self.for_each(&[elements], |b, at| {
            let (from, to) = (b.parameter(buffer, dtype, Access::Read), b.parameter(pool, word, Access::Write));
            let element = b.load(from, at[0], &Guard::ALWAYS);
            let bits = if dtype == DType::Bool { element } else { b.bitcast(element, dtype.unsigned()) };
            let bits = b.convert(bits, word);
            b.store(to, start + at[0], &Guard::ALWAYS, bits);
        });
    }
}
