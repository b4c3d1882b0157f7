//! Branches and loops.

use super::Placer;
use crate::Result;
use crate::linalg::{Block, TensorId};
use crate::program::Step;
use crate::schedule::View;

impl Placer<'_> {
    /// The steps that `build` adds, set apart from the block being built.
    fn nested<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Vec<Step>, T)> {
        let outer = self.program.take_steps(Vec::new());
        let built = build(self)?;
        Ok((self.program.take_steps(outer), built))
    }

    pub(super) fn branch(&mut self, condition: TensorId, blocks: [&Block; 2], results: &[TensorId]) -> Result<()> {
        let condition = self.word(condition)?;
        let targets: Vec<View> = results.iter().map(|&result| self.place(result, None)).collect();
        let (then_steps, ()) = self.nested(|placer| placer.block_into(blocks[0], &targets))?;
        let (else_steps, ()) = self.nested(|placer| placer.block_into(blocks[1], &targets))?;
        self.program.program.steps.push(Step::If { condition, then_steps, else_steps });
        Ok(())
    }

    pub(super) fn repeat(
        &mut self,
        initial: &[TensorId],
        carried: &[TensorId],
        blocks: [&Block; 2],
        results: &[TensorId],
    ) -> Result<()> {
        let homes: Vec<View> = carried.iter().map(|&tensor| self.program.temporary(self.function.ty(tensor))).collect();
        for (k, home) in homes.iter().enumerate() {
            self.copy(&self.views[&initial[k]].clone(), home)?;
            self.views.extend([(carried[k], home.clone()), (results[k], home.clone())]);
        }
        let (test, condition) = self.nested(|placer| {
            placer.block(blocks[0], &[])?;
            placer.word(blocks[0].results[0])
        })?;
        let (body, ()) = self.nested(|placer| {
            placer.block(blocks[1], carried)?;
            placer.overwrite(&blocks[1].results, &homes)
        })?;
        self.program.program.steps.push(Step::While { test, condition, body });
        Ok(())
    }

    /// Copies tensors to homes in which some of them may lie, as if all at once.
    pub(super) fn overwrite(&mut self, tensors: &[TensorId], homes: &[View]) -> Result<()> {
        let mut sources = Vec::new();
        for (tensor, home) in tensors.iter().zip(homes) {
            let mut source = self.views[tensor].clone();
            if source != *home && homes.iter().any(|any| any.buffer == source.buffer) {
                let aside = self.program.temporary(&source.ty());
                self.copy(&source, &aside)?;
                source = aside;
            }
            sources.push(source);
        }
        sources.iter().zip(homes).try_for_each(|(source, home)| self.copy(source, home))
    }
}
