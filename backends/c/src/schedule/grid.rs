//! Turns a kernel's outer loops into groups that threads can share.

use tosac_middle::Expr;
use tosac_middle::kernel::Builder;
use tosac_middle::schedule::ProgramBuilder;

/// Waking other threads costs about as much as this many vector operations.
const WORTH_SHARING: f64 = 8000.0;

/// Enough groups for threads to get nearly equal shares. It does not depend on their number, so results don't.
pub const ENOUGH_GROUPS: i64 = 32;

/// Dispatches a kernel that runs `build` at each index of `extents`. `work` is in vector operations, or `None`
/// where it depends on open sizes.
pub fn dispatch(
    program: &mut ProgramBuilder,
    extents: &[Expr],
    work: Option<f64>,
    build: impl FnOnce(&mut Builder, Vec<Expr>),
) {
    let count: Expr = extents.iter().copied().product();
    if count == Expr::ZERO {
        return;
    }
    let is_shared = is_worth_sharing(work);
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

pub fn is_worth_sharing(work: Option<f64>) -> bool {
    work.is_none_or(|work| work >= WORTH_SHARING)
}
