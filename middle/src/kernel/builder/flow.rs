//! Indices, loops and branches.

use super::{Builder, OpenBlock};
use crate::expr::{Atom, Guard};
use crate::kernel::{Inst, Stmt, Type, Value};
use crate::{DType, Expr, Index};

impl Builder {
    fn fresh_index(&mut self, extent: Expr) -> Index {
        self.indices += 1;
        Index::new(self.indices - 1, extent)
    }

    /// Computes `value`, which lies in `0..extent`, once. What is simple already stays as it is.
    pub fn let_index(&mut self, value: Expr, extent: Expr) -> Expr {
        if value.as_constant().is_some() || value.as_atom().is_some_and(|atom| matches!(atom, Atom::Index(_))) {
            return value;
        }
        let index = self.fresh_index(extent);
        self.push(Stmt::LetIndex(index, value));
        index.into()
    }

    /// Makes an index of a scalar integer that lies in `0..extent`.
    pub fn read_index(&mut self, value: Value, extent: Expr) -> Expr {
        let index = self.fresh_index(extent);
        self.push(Stmt::ReadIndex(index, value));
        index.into()
    }

    /// The value of [`Inst::Resumed`].
    pub fn resumed(&mut self) -> Expr {
        let value = self.inst(Inst::Resumed, Type { dtype: DType::I32, lanes: 1 });
        self.read_index(value, 2.into())
    }

    /// Splits a row-major position into one index for each extent.
    pub fn unflatten(&mut self, mut position: Expr, extents: &[Expr]) -> Vec<Expr> {
        let mut indices = vec![Expr::ZERO; extents.len()];
        for (axis, &extent) in extents.iter().enumerate().rev() {
            let outer: Expr = extents[..axis].iter().copied().product();
            let rest = if outer == Expr::ONE { Expr::ZERO } else { self.let_index(position / extent, outer) };
            if extent != Expr::ONE {
                indices[axis] = self.let_index(position - rest * extent, extent);
            }
            position = rest;
        }
        indices
    }

    fn nested(&mut self, assumed: &Guard, build: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let known = self.block().known.and(assumed);
        self.blocks.push(OpenBlock { known, ..OpenBlock::default() });
        build(self);
        self.blocks.pop().map(|block| block.stmts).unwrap_or_default()
    }

    /// Loops over `0..extent`.
    pub fn repeat(&mut self, extent: Expr, build: impl FnOnce(&mut Self, Expr)) {
        self.for_range(Expr::ZERO, extent, extent, build);
    }

    /// Loops over `start..end`, which lies within `0..extent`. A single pass needs no loop.
    pub fn for_range(&mut self, start: Expr, end: Expr, extent: Expr, build: impl FnOnce(&mut Self, Expr)) {
        if end - start == Expr::ONE {
            build(self, start);
        } else if !end.is_at_most(start) {
            let index = self.fresh_index(extent);
            let body = self.nested(&Guard::ALWAYS, |b| build(b, index.into()));
            self.push(Stmt::For { index, start, end, body });
        }
    }

    pub fn if_else(&mut self, condition: Value, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        let (then_body, else_body) = (self.nested(&Guard::ALWAYS, then), self.nested(&Guard::ALWAYS, otherwise));
        self.push(Stmt::If { condition, then_body, else_body });
    }

    /// Builds one block for where a guard that mentions no lane holds, and one for elsewhere.
    pub fn when_else(&mut self, guard: &Guard, mut build: impl FnMut(&mut Self, bool)) {
        let condition = self.test(guard);
        let then_body = self.nested(guard, |b| build(b, true));
        let else_body = self.nested(&Guard::ALWAYS, |b| build(b, false));
        self.push(Stmt::If { condition, then_body, else_body });
    }

    /// As [`Self::when_else`], but builds only one of the blocks if the guard is decided.
    pub fn either(&mut self, guard: &Guard, mut build: impl FnMut(&mut Self, bool)) {
        match self.undecided(guard) {
            open if open.is_always() || open.is_never() => build(self, open.is_always()),
            open => self.when_else(&open, build),
        }
    }

    /// Runs a block where a guard that mentions no lane holds. Accesses inside do not test it again.
    pub fn when(&mut self, guard: &Guard, build: impl FnOnce(&mut Self)) {
        let guard = self.undecided(guard);
        if guard.is_always() {
            build(self);
        } else if !guard.is_never() {
            let condition = self.test(&guard);
            let then_body = self.nested(&guard, build);
            self.push(Stmt::If { condition, then_body, else_body: Vec::new() });
        }
    }
}
