//! Work for some groups. Independent jobs may share a dispatch, in which each has a range of the grid.

use tosac_middle::Expr;
use tosac_middle::expr::Guard;
use tosac_middle::kernel::Builder;
use tosac_middle::schedule::ProgramBuilder;

use super::span::Span;

/// Each has code of its own, which the driver must compile.
pub(super) const MOST_IN_A_DISPATCH: usize = 4;

/// Gets the group's number within the job.
type Build<'a> = Box<dyn FnOnce(&mut Builder, Expr) + 'a>;

pub(super) struct Job<'a> {
    groups: Expr,
    build: Build<'a>,
}

impl<'a> Job<'a> {
    pub fn new(groups: Expr, build: impl FnOnce(&mut Builder, Expr) + 'a) -> Self {
        Self { groups, build: Box::new(build) }
    }

    /// A thread for each position, in groups of `threads`.
    pub fn for_each(span: Span, threads: usize, build: impl FnOnce(&mut Builder, Vec<Expr>) + 'a) -> Self {
        Self::new(span.positions().ceil_div(threads), move |b, group| {
            span.when_inside(b, group * threads + b.thread(), build)
        })
    }
}

/// `is_used` is 1, or 0 at sizes where other kernels do the work. The grid is then empty.
pub(super) fn dispatch(jobs: Vec<Job>, threads: usize, is_used: Expr, program: &mut ProgramBuilder) {
    if jobs.is_empty() {
        return;
    }
    let mut b = Builder::new(jobs.iter().map(|job| job.groups).sum::<Expr>() * is_used, threads);
    let (is_alone, mut position) = (jobs.len() == 1, b.group());
    for Job { groups, build } in jobs {
        b.when(&if is_alone { Guard::ALWAYS } else { Guard::inside(&[position], &[groups]) }, |b| {
            let group = b.let_index(position, groups);
            build(b, group);
        });
        b.release_shared_arrays();
        position = position - groups;
    }
    program.dispatch(b);
}
