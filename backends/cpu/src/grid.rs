//! Turns a kernel's outer loops into groups that threads can share.

use tosac_middle::Expr;
use tosac_middle::kernel::Builder;
use tosac_middle::schedule::{Point, ProgramBuilder};

use crate::Cpu;

/// Enough groups for threads to get nearly equal shares. It does not depend on their number, so results don't.
pub const ENOUGH_GROUPS: i64 = 32;

type Build<'a> = dyn Fn(&mut Builder, &Point, Vec<Expr>) + 'a;

/// The loops of a stage, as independent pieces. They make a kernel of their own, or a part of a larger one.
pub struct Grid<'a> {
    pub extents: Vec<Expr>,
    /// In cycles, or `None` where it depends on open sizes.
    pub work: Option<f64>,
    /// Builds the piece at an index of `extents`. The point has the indices that the stage does not loop over.
    pub build: Box<Build<'a>>,
}

impl Grid<'_> {
    pub fn dispatch(&self, cpu: &Cpu, program: &mut ProgramBuilder) {
        dispatch(cpu, program, &self.extents, self.work, |b, index| (self.build)(b, &Point::default(), index));
    }

    pub fn pieces(&self) -> Expr {
        self.extents.iter().copied().product()
    }

    /// Runs the `part`-th of `parts` nearly equal shares of the pieces.
    pub fn run(&self, b: &mut Builder, given: &Point, part: Expr, parts: Expr) {
        let pieces = self.pieces();
        b.for_range(part * pieces / parts, (part + 1) * pieces / parts, pieces, |b, position| {
            let index = b.unflatten(position, &self.extents);
            (self.build)(b, given, index);
        });
    }
}

/// Dispatches a kernel that runs `build` at each index of `extents`. `work` is as in a [`Grid`].
pub fn dispatch(
    cpu: &Cpu,
    program: &mut ProgramBuilder,
    extents: &[Expr],
    work: Option<f64>,
    build: impl FnOnce(&mut Builder, Vec<Expr>),
) {
    let count: Expr = extents.iter().copied().product();
    if count == Expr::ZERO {
        return;
    }
    let is_shared = is_worth_sharing(work, cpu);
    let mut b = Builder::new(if is_shared { count } else { Expr::ONE }, 1);
    let run = |b: &mut Builder, position: Expr| {
        let index = b.unflatten(position, extents);
        build(b, index);
    };
    if is_shared {
        let group = b.group();
        run(&mut b, group);
    } else {
        b.repeat(count, run);
    }
    program.dispatch(b);
}

/// Into how many parts to cut `count` things that take some `cycles` in all, so that each part is worth a thread.
pub fn parts(count: Expr, cycles: Expr, cpu: &Cpu) -> Expr {
    count.minimum(ENOUGH_GROUPS).minimum(cycles / (cpu.costs.waking as i64).max(1) + 1)
}

/// Runs `build` at the `part`-th of `parts` nearly equal shares of the indices of `extents`.
pub fn share(b: &mut Builder, extents: &[Expr], part: Expr, parts: Expr, build: impl FnOnce(&mut Builder, Vec<Expr>)) {
    let count: Expr = extents.iter().copied().product();
    b.for_range(part * count / parts, (part + 1) * count / parts, count, |b, position| {
        let position = b.let_index(position, count);
        let index = b.unflatten(position, extents);
        build(b, index);
    });
}

/// Runs `build` at each index of `extents`, in this many groups.
pub fn dispatch_shares(
    program: &mut ProgramBuilder,
    extents: &[Expr],
    groups: Expr,
    build: impl FnOnce(&mut Builder, Vec<Expr>),
) {
    if groups != Expr::ZERO {
        let mut b = Builder::new(groups, 1);
        let group = b.group();
        share(&mut b, extents, group, groups, build);
        program.dispatch(b);
    }
}

pub fn is_worth_sharing(work: Option<f64>, cpu: &Cpu) -> bool {
    work.is_none_or(|work| work >= cpu.costs.waking)
}
