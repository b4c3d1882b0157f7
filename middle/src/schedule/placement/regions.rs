//! Branches and loops.

use std::collections::{BTreeMap, HashSet};

use super::turns::Counting;
use super::{Destination, Placer};
use crate::expr::Atom;
use crate::linalg::{Block, TensorId};
use crate::program::Step;
use crate::schedule::{Stage, View};
use crate::{Expr, Result, Scalar, Symbol, TensorType};

type Sizes = BTreeMap<Symbol, Expr>;

impl Placer<'_> {
    /// The steps that `build` adds, set apart from the block being built.
    fn nested<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Vec<Step>, T)> {
        let outer = self.program.take_steps(Vec::new());
        let built = build(self)?;
        Ok((self.program.take_steps(outer), built))
    }

    pub(super) fn set_sizes(&mut self, sizes: impl IntoIterator<Item = (Symbol, Expr)>) {
        self.program.program.steps.extend(sizes.into_iter().map(|(symbol, value)| Step::SetSize { symbol, value }));
    }

    pub(super) fn branch(&mut self, condition: TensorId, blocks: [&Block; 2], results: &[TensorId]) -> Result<()> {
        let condition = self.word(condition)?;
        let targets: Vec<View> = results.iter().map(|&result| self.place(result, None)).collect();
        let (then_steps, ()) = self.nested(|placer| placer.one_branch(blocks[0], results, &targets))?;
        let (else_steps, ()) = self.nested(|placer| placer.one_branch(blocks[1], results, &targets))?;
        self.program.program.steps.push(Step::If { condition, then_steps, else_steps });
        Ok(())
    }

    /// A result whose size is known as the branch starts is computed in its place. The others are copied there.
    fn one_branch(&mut self, block: &Block, results: &[TensorId], targets: &[View]) -> Result<()> {
        let sizes = self.function.changed_sizes(results, &block.results);
        let inner: HashSet<Symbol> = self.function.defined_sizes(block).into_iter().collect();
        let is_early = |size: &Expr| size.symbols().iter().all(|symbol| !inner.contains(symbol));
        let targets: Vec<View> = targets.iter().map(|target| with_sizes(target, &sizes)).collect();
        let (early, late): (Sizes, Sizes) = sizes.into_iter().partition(|(_, size)| is_early(size));
        self.set_checked_sizes(early);
        self.direct(block, targets.iter().map(|target| target.shape.iter().all(is_early).then_some(target)));
        self.block(block, &[])?;
        self.set_checked_sizes(late);
        self.copy_results(block, &targets)
    }

    /// A state must be known to have room before a branch writes to it.
    fn set_checked_sizes(&mut self, sizes: Sizes) {
        let checks = sizes.keys().filter_map(|symbol| self.state_checks.get(symbol)).flatten();
        let checks: Vec<Step> = checks.cloned().map(Step::Check).collect();
        self.set_sizes(sizes);
        self.program.program.steps.extend(checks);
    }

    pub(super) fn repeat(
        &mut self,
        initial: &[TensorId],
        carried: &[TensorId],
        blocks: [&Block; 2],
        results: &[TensorId],
    ) -> Result<()> {
        let function = self.function;
        let (first, next) =
            (function.changed_sizes(carried, initial), function.changed_sizes(carried, &blocks[1].results));
        // A home has room for a value and for the next, so its buffer has extents of its own.
        let room = |size: Symbol| Symbol::new(&format!("{} (room)", size.name()), 0, size.max);
        let rooms: Sizes = first.keys().map(|&size| (size, room(size).into())).collect();
        self.program.data_dependent.extend(first.keys().map(|&size| room(size)));
        self.set_sizes(first.iter().flat_map(|(&size, &value)| [(room(size), value), (size, value)]));
        let mut homes = Vec::new();
        for (k, ty) in carried.iter().map(|&tensor| function.ty(tensor)).enumerate() {
            let roomy = TensorType::new(ty.dtype, ty.shape.iter().map(|&extent| substituted(extent, &rooms)));
            let home = View::row_major(self.program.temporary(&roomy).buffer, ty);
            if function.ty(initial[k]).elements() == Expr::ZERO {
                // Though it writes nothing, this starts the buffer's life outside the loop.
                self.stage(&home, |home| Stage::fill(Scalar::zero(ty.dtype), home))?;
            } else {
                self.copy(&self.views[&initial[k]].clone(), &with_sizes(&home, &first))?;
            }
            self.views.extend([(carried[k], home.clone()), (results[k], home.clone())]);
            homes.push(with_sizes(&home, &next));
        }
        let widened =
            |sizes: &Sizes| -> Vec<_> { sizes.iter().map(|(&own, size)| (room(own), size.maximum(own))).collect() };
        for ((&tensor, &result), home) in carried.iter().zip(&blocks[1].results).zip(&homes) {
            if self.appends(result, tensor, home, blocks[1]) && !self.destinations.contains_key(&result) {
                self.destinations.insert(result, Destination::Exact(home.clone()));
                self.sizes_before.insert(result, widened(&function.changed_sizes(&[tensor], &[result])));
            }
        }
        let mut counting = Counting::new(function, &self.producers, [initial, carried], blocks);
        let (turns, counted) =
            (counting.turns(), if self.scheduler.waits_to_read() { counting.sizes() } else { Vec::new() });
        self.counted_sizes.extend(counted.iter().map(|&(size, _, value)| (size, value)));
        self.set_sizes(counted.iter().map(|&(_, turn, _)| (turn, Expr::ZERO)));
        let (test, condition) = self.nested(|placer| {
            placer.block(blocks[0], &[])?;
            placer.word(blocks[0].results[0])
        })?;
        let (body, ()) = self.nested(|placer| {
            placer.block(blocks[1], carried)?;
            placer.set_sizes(widened(&next));
            placer.overwrite(&blocks[1].results, &homes)?;
            // One size may follow from another, so all change at once.
            placer.set_sizes(next.iter().map(|(&size, &value)| (room(size), value)));
            placer.set_sizes(next.keys().map(|&size| (size, room(size).into())));
            placer.set_sizes(counted.iter().map(|&(_, turn, _)| (turn, Expr::from(turn) + 1)));
            Ok(())
        })?;
        self.program.program.steps.push(Step::While { test, condition, body, turns });
        Ok(())
    }

    /// Copies tensors to homes in which some of them may lie, as if all at once.
    pub(super) fn overwrite(&mut self, tensors: &[TensorId], homes: &[View]) -> Result<()> {
        let mut sources = Vec::new();
        for (tensor, home) in tensors.iter().zip(homes) {
            let mut source = self.views[tensor].clone();
            if !home.has_elements_of(&source) && homes.iter().any(|any| any.buffer == source.buffer) {
                let aside = self.program.temporary(&source.ty());
                self.copy(&source, &aside)?;
                source = aside;
            }
            sources.push(source);
        }
        sources.iter().zip(homes).try_for_each(|(source, home)| self.copy(source, home))
    }
}

fn substituted(size: Expr, sizes: &Sizes) -> Expr {
    size.substitute(&|atom| if let Atom::Symbol(symbol) = atom { sizes.get(&symbol).copied() } else { None })
}

/// The view as it is when the symbols have these values.
fn with_sizes(view: &View, sizes: &Sizes) -> View {
    let all = |list: &[Expr]| list.iter().map(|&size| substituted(size, sizes)).collect();
    let strided = View { strides: all(&view.strides), offset: substituted(view.offset, sizes), ..view.clone() };
    strided.part(&vec![Expr::ZERO; view.shape.len()], all(&view.shape))
}
