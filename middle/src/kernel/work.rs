//! How much a kernel computes and moves, worked out from its loops.

use std::iter::Sum;

use super::{DotOp, Inst, Kernel, MatrixStep, Stmt, Storage};
use crate::scalar::BinaryOp;
use crate::{Expr, Index};

/// Groups differ only in their edges, so this many stand for all.
const SAMPLED_GROUPS: i64 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Additions and multiplications, in every lane. A fused multiply-add is two.
    pub operations: f64,
    /// Read from and written to the kernel's arguments, repeats included.
    pub bytes: f64,
    /// The passes that a group's first thread makes through loops, one after another.
    pub passes: f64,
}

/// The value of an expression that mentions no index.
type Sizes<'a> = &'a dyn Fn(Expr) -> i64;

impl Work {
    fn times(self, factor: f64) -> Self {
        Self { operations: self.operations * factor, bytes: self.bytes * factor, passes: self.passes * factor }
    }
}

impl Sum for Work {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            operations: a.operations + b.operations,
            bytes: a.bytes + b.bytes,
            passes: a.passes + b.passes,
        })
    }
}

impl Kernel {
    /// An estimate: a loop counts as its middle pass, and a branch on data as not taken.
    pub fn work(&self) -> Work {
        self.work_at(&Expr::estimate)
    }

    /// The same at other sizes than the typical ones.
    pub fn work_at(&self, sizes: Sizes) -> Work {
        let groups = sizes(self.group.extent);
        let samples = groups.min(SAMPLED_GROUPS);
        let sampled = (0..samples).map(|sample| {
            let mut known = vec![(self.group, ((2 * sample + 1) * groups / (2 * samples)).into())];
            self.block_work(&self.body, &mut known, sizes)
        });
        let sampled: Vec<Work> = sampled.collect();
        let passes = sampled.iter().map(|own| own.passes).fold(0.0, f64::max);
        let all: Work = sampled.into_iter().map(|own| own.times(groups as f64 / samples as f64)).sum();
        Work { passes, ..all.times(self.thread.extent.estimate() as f64) }
    }

    fn block_work(&self, block: &[Stmt], known: &mut Vec<(Index, Expr)>, sizes: Sizes) -> Work {
        let (outer, mut holding, mut resumed) = (known.len(), Vec::new(), None);
        let mut stmt_work = |stmt: &Stmt| {
            let value_of = |expression: Expr, known: &[(Index, Expr)]| sizes(expression.with_indices(known));
            match stmt {
                Stmt::Let(value, Inst::Test(guard)) => {
                    holding.extend(guard.conditions().iter().all(|&own| value_of(own, known) >= 0).then_some(*value));
                }
                Stmt::Let(value, Inst::Resumed) => resumed = Some(*value),
                Stmt::Let(value, Inst::Load(address)) | Stmt::Store(address, value) => {
                    let array = self.array(address.array);
                    let bytes = array.dtype.bytes() * self.ty(*value).lanes;
                    return Work {
                        bytes: if matches!(array.storage, Storage::Parameter(_)) { bytes as f64 } else { 0.0 },
                        ..Work::default()
                    };
                }
                Stmt::Let(value, inst) => {
                    return Work { operations: (operations(inst) * self.ty(*value).lanes) as f64, ..Work::default() };
                }
                Stmt::Matrix(MatrixStep::AddProduct { left, right, .. }) => {
                    let [left, right] = [left, right].map(|id| self.fragments[id.position()]);
                    let operations = 2 * left.rows * left.columns * right.columns / self.subgroup.unwrap_or(1);
                    return Work { operations: operations as f64, ..Work::default() };
                }
                // A thread runs many groups in a row, so each is taken to resume.
                Stmt::ReadIndex(index, value) if resumed == Some(*value) => known.push((*index, Expr::ONE)),
                Stmt::LetIndex(index, value) => known.push((*index, value_of(*value, known).into())),
                Stmt::For { index, start, end, body } => {
                    let (start, end) = (value_of(*start, known), value_of(*end, known));
                    known.push((*index, ((start + end) / 2).into()));
                    let pass = self.block_work(body, known, sizes);
                    return Work { passes: pass.passes.max(1.0), ..pass }.times((end - start).max(0) as f64);
                }
                Stmt::If { condition, then_body, else_body } => {
                    return self.block_work(
                        if holding.contains(condition) { then_body } else { else_body },
                        known,
                        sizes,
                    );
                }
                _ => {}
            }
            Work::default()
        };
        let work = block.iter().map(&mut stmt_work).sum();
        known.truncate(outer);
        work
    }
}

fn operations(inst: &Inst) -> usize {
    match inst {
        Inst::Fma(..) => 2,
        Inst::Dot(DotOp::I16First | DotOp::I16Second, ..) => 2,
        Inst::Dot(DotOp::I8Square, ..) => 16,
        Inst::Dot(op, ..) => 2 * op.parts(),
        Inst::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ..) => 1,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::expr::Guard;
    use crate::kernel::{Access, Builder};

    #[test]
    fn loops_multiply_and_guards_choose() {
        let mut b = Builder::new(4.into(), 1);
        let array = b.array(DType::F32, Storage::Parameter(Access::ReadWrite));
        b.when(&Guard::below(b.group(), 3.into()), |b| {
            b.repeat(10.into(), |b, step| {
                let offset = step * 8 + Index::lane(8);
                let x = b.load(array, offset, &Guard::ALWAYS);
                let y = b.fma(x, x, x);
                b.store(array, offset, &Guard::ALWAYS, y);
            });
        });
        assert_eq!(b.finish().work(), Work { operations: 480.0, bytes: 1920.0, passes: 10.0 });
    }
}
