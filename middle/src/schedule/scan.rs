//! Running reductions. A few long lines are cut into blocks, each of which starts from the total of those before it.

use super::{ProgramBuilder, Scheduler, Stage, View};
use crate::expr::Guard;
use crate::kernel::{Builder, Variable};
use crate::linalg::{Body, FIRST_BINDER, identity_map};
use crate::scalar::ReduceOp;
use crate::{Expr, Index, Result};

/// As [`crate::tosa::Extension::Scan`].
pub struct Scan {
    pub source: View,
    pub output: View,
    pub op: ReduceOp,
    pub axis: usize,
    blocks: Option<Blocks>,
}

struct Blocks {
    length: usize,
    /// The result at the end of each block but the last.
    totals: View,
}

impl Scan {
    pub(super) fn new(source: View, output: View, op: ReduceOp, axis: usize) -> Self {
        Self { source, output, op, axis, blocks: None }
    }

    pub fn length(&self) -> Expr {
        self.source.shape[self.axis]
    }

    /// The extents of the independent parts: those of the source, with the number of blocks along the axis.
    pub fn parts(&self) -> Vec<Expr> {
        let mut parts = self.source.shape.clone();
        parts[self.axis] = self.blocks.as_ref().map_or(Expr::ONE, |blocks| self.length().ceil_div(blocks.length));
        parts
    }

    pub fn lines(&self) -> Expr {
        self.parts().into_iter().product()
    }

    /// Whether runs of elements may be combined by themselves. A run's product may overflow where no running one does.
    pub fn may_regroup(&self) -> bool {
        !(self.op == ReduceOp::Product && self.source.dtype.is_float())
    }

    /// The most elements of a [part](Self::parts).
    pub fn longest_part(&self) -> Expr {
        self.blocks.as_ref().map_or(self.length(), |blocks| blocks.length.into())
    }

    pub(super) fn schedule(mut self, scheduler: &dyn Scheduler, program: &mut ProgramBuilder) -> Result<()> {
        if self.source.shape.contains(&Expr::ZERO) {
            return Ok(());
        }
        let pays = |length: &usize| self.may_regroup() && !self.length().is_at_most(2 * length);
        if let Some(length) = scheduler.scanned_at_once(&self).filter(pays) {
            self.blocks = Some(Blocks { length, totals: self.totals(length, scheduler, program)? });
        }
        scheduler.scan(&self, program);
        Ok(())
    }

    fn totals(&self, length: usize, scheduler: &dyn Scheduler, program: &mut ProgramBuilder) -> Result<View> {
        let Self { ref source, op, axis, .. } = *self;
        let mut ty = source.ty();
        ty.shape[axis] = (self.length() - 1).maximum(0) / length;
        let (own, running, within) = (program.temporary(&ty), program.temporary(&ty), Index::new(FIRST_BINDER, length));
        let total = Body::build(|body| {
            let mut index = identity_map(&ty.shape);
            index[axis] = index[axis] * length + within;
            let element = body.read(source.buffer, vec![source.offset_of(&index)], source.dtype);
            body.reduce(op, vec![within], element)
        });
        scheduler.generic(Stage::new(total, &own), program)?;
        scheduler.scan(&Self::new(own, running.clone(), op, axis), program);
        Ok(running)
    }

    /// Begins one of the [parts](Self::parts), or a vector of them. Gives the total of all before it, and its start and
    /// its length along the axis.
    pub fn enter(&self, b: &mut Builder, mut index: Vec<Expr>, exists: &Guard, lanes: usize) -> (Variable, [Expr; 2]) {
        let total = b.splat_variable(self.op.identity(self.source.dtype), lanes);
        let (block, mut start, mut count) = (index[self.axis], Expr::ZERO, self.length());
        if let Some(Blocks { length, totals }) = &self.blocks {
            (start, count) = (block * *length, (count - block * *length).minimum(*length));
            index[self.axis] = block - 1;
            b.when(&Guard::new([block - 1]), |b| {
                let earlier = totals.load(b, &index, exists);
                b.set(total, earlier);
            });
        }
        (total, [start, count])
    }

    /// Scans one of the [parts](Self::parts), or a vector of them.
    pub fn walk(&self, b: &mut Builder, mut index: Vec<Expr>, exists: &Guard, lanes: usize) {
        let (total, [start, count]) = self.enter(b, index.clone(), exists, lanes);
        b.for_range(Expr::ZERO, count, self.longest_part(), |b, step| {
            index[self.axis] = start + step;
            let (so_far, element) = (b.get(total), self.source.load(b, &index, exists));
            let next = b.combine(self.op, so_far, element);
            b.set(total, next);
            self.output.store(b, &index, exists, next);
        });
    }

    /// One thread takes each part.
    pub fn line_by_line(&self, program: &mut ProgramBuilder) {
        program.for_each(&self.parts(), |b, index| self.walk(b, index, &Guard::ALWAYS, 1));
    }
}
