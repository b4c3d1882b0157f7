//! When each buffer holds something that is still needed.

use crate::kernel::Access;
use crate::program::{BufferId, Program, Step};

/// Inclusive positions in the order of the program's text.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub first: usize,
    pub last: usize,
}

/// By buffer; `None` for one that nothing uses.
pub fn lifetimes(program: &Program) -> Vec<Option<Lifetime>> {
    let mut walk = Walk { program, now: 0, loops: Vec::new(), uses: vec![None; program.buffers.len()] };
    program.inputs.iter().map(|port| port.buffer).chain(program.status).for_each(|buffer| walk.touch(buffer, false));
    walk.steps(&program.steps, None);
    walk.now += 1;
    program.outputs.iter().map(|port| port.buffer).chain(program.status).for_each(|buffer| walk.touch(buffer, true));
    walk.uses.iter().map(|uses| uses.map(|uses| uses.across(&walk.loops))).collect()
}

#[derive(Clone, Copy)]
struct Uses {
    span: Lifetime,
    first_is_read: bool,
}

impl Uses {
    /// A value that enters a loop, leaves it or passes between its turns must last for the whole loop.
    fn across(self, loops: &[Loop]) -> Lifetime {
        let Lifetime { first, last } = self.span;
        let mut lifetime = self.span;
        for position in [first, last] {
            let mut candidate = loops.partition_point(|each| each.span.first <= position).checked_sub(1);
            while let Some(Loop { span, outer }) = candidate.map(|at| loops[at]) {
                let is_local = span.first <= first && last <= span.last && !self.first_is_read;
                if position <= span.last && !is_local {
                    lifetime = Lifetime { first: lifetime.first.min(span.first), last: lifetime.last.max(span.last) };
                }
                candidate = outer;
            }
        }
        lifetime
    }
}

#[derive(Clone, Copy)]
struct Loop {
    span: Lifetime,
    outer: Option<usize>,
}

struct Walk<'a> {
    program: &'a Program,
    now: usize,
    /// In the order of their starts.
    loops: Vec<Loop>,
    uses: Vec<Option<Uses>>,
}

impl Walk<'_> {
    fn touch(&mut self, buffer: BufferId, reads: bool) {
        let span = Lifetime { first: self.now, last: self.now };
        let uses = self.uses[buffer.position()].get_or_insert(Uses { span, first_is_read: reads });
        uses.first_is_read |= reads && uses.span.first == self.now;
        uses.span.last = self.now;
    }

    fn steps(&mut self, steps: &[Step], outer: Option<usize>) {
        for step in steps {
            self.now += 1;
            match step {
                Step::Dispatch(dispatch) => {
                    let parameters = self.program.kernel(dispatch.kernel).parameters();
                    for ((_, access), &buffer) in parameters.zip(&dispatch.arguments) {
                        self.touch(buffer, access != Access::Write);
                    }
                }
                Step::Check(_) | Step::SetSize { .. } => {}
                Step::ReadSize { buffer, .. } => self.touch(*buffer, true),
                Step::If { condition, then_steps, else_steps } => {
                    self.touch(*condition, true);
                    self.steps(then_steps, outer);
                    self.steps(else_steps, outer);
                }
                Step::While { test, condition, body, .. } => {
                    let own = self.loops.len();
                    self.loops.push(Loop { span: Lifetime { first: self.now, last: self.now }, outer });
                    self.steps(test, Some(own));
                    self.now += 1;
                    self.touch(*condition, true);
                    self.steps(body, Some(own));
                    self.loops[own].span.last = self.now;
                }
            }
        }
    }
}
