//! The types of a program.

use std::sync::Arc;

use super::Weights;
use crate::kernel::Kernel;
use crate::tosa::{Check, seed_in};
use crate::{DType, Expr, Symbol, Tensor, TensorType, id_type};

id_type! {
    BufferId
}
id_type! {
    KernelId
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    /// Each extent is a constant or a bare symbol: that is where a call's symbols get their values.
    pub inputs: Vec<Port>,
    /// Extents may mention symbols that [`Step::ReadSize`] and [`Step::SetSize`] define.
    pub outputs: Vec<Port>,
    pub states: Vec<StateSlot>,
    pub carried_sizes: Vec<CarriedSize>,
    /// By [`BufferId`].
    pub buffers: Vec<Buffer>,
    /// By [`KernelId`]; no two are equal.
    pub kernels: Vec<Kernel>,
    pub steps: Vec<Step>,
    /// One `i32`, if a kernel can fail. The driver clears it before a call and reads it after each call and
    /// before each condition or size; a kernel stores `k + 1` there to report `faults[k]`, or
    /// [`tosac_manifest::vulkan::FLOAT16_OVERFLOW`].
    pub status: Option<BufferId>,
    pub faults: Vec<String>,
}

/// An input or an output: dense and row-major, in a buffer that nothing else shares.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub ty: TensorType,
    pub buffer: BufferId,
}

/// A tensor that an instance keeps between calls.
#[derive(Clone, Debug, PartialEq)]
pub struct StateSlot {
    pub name: String,
    pub buffer: BufferId,
    /// What a reset copies to the start of the buffer.
    pub initial: Tensor,
}

/// A symbol that an instance keeps between calls, such as the length of a cache. An input that has it as an
/// extent must agree with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CarriedSize {
    pub symbol: Symbol,
    /// The value after a reset.
    pub initial: i64,
    /// The value after a call that succeeds. The program's checks keep it in the symbol's range.
    pub next: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub dtype: DType,
    /// The capacity. A state's is a constant. One that mentions a symbol which steps set is right whenever a
    /// dispatch names the buffer, and an output's at the end too. Such a buffer keeps its contents as it grows.
    pub elements: Expr,
    pub role: Role,
}

impl Buffer {
    pub fn bytes(&self) -> Expr {
        self.elements * self.dtype.bytes()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Never written.
    Input,
    /// Written, and perhaps read afterwards.
    Output,
    State,
    Temporary,
    Constant(Weights),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Dispatch(Dispatch),
    /// Ends the call with an error unless the check holds.
    Check(Check),
    /// Gives `symbol` the value of the `i32` at the start of `buffer`. A check of its range follows.
    ReadSize {
        symbol: Symbol,
        buffer: BufferId,
    },
    /// Gives `symbol` the value of a formula, which may mention its present one. The device is not read.
    SetSize {
        symbol: Symbol,
        value: Expr,
    },
    /// The condition is the `i32` at the start of its buffer, and true unless it is 0.
    If {
        condition: BufferId,
        then_steps: Vec<Step>,
        else_steps: Vec<Step>,
    },
    /// Runs `test` and then, until the condition is 0, `body` and `test` again.
    While {
        test: Vec<Step>,
        condition: BufferId,
        body: Vec<Step>,
        /// How often `body` runs, if that follows from the sizes as the loop starts. Then `test` need not run.
        turns: Option<Expr>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dispatch {
    pub kernel: KernelId,
    /// One for each of [`Kernel::parameters`], which also says whether it is read or written.
    pub arguments: Vec<BufferId>,
    /// The nodes of the model that it computes.
    pub origins: Vec<Arc<str>>,
    /// How it was scheduled, in words. It may be empty.
    pub plan: Arc<str>,
}

impl Dispatch {
    /// What a refusal names.
    pub fn origin(&self) -> &str {
        self.origins.first().map_or("a copy", |origin| origin)
    }
}

impl Program {
    pub fn buffer(&self, buffer: BufferId) -> &Buffer {
        &self.buffers[buffer.position()]
    }

    pub fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId::new(self.buffers.len() - 1)
    }

    pub fn kernel(&self, kernel: KernelId) -> &Kernel {
        &self.kernels[kernel.position()]
    }

    /// All steps in program order, outer ones first.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        let mut pending: Vec<&Step> = self.steps.iter().rev().collect();
        std::iter::from_fn(move || {
            let step = pending.pop()?;
            if let Step::If { then_steps: a, else_steps: b, .. } | Step::While { test: a, body: b, .. } = step {
                pending.extend(a.iter().chain(b).rev());
            }
            Some(step)
        })
    }

    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.all_steps().filter_map(|step| if let Step::Dispatch(dispatch) = step { Some(dispatch) } else { None })
    }

    /// The symbols that steps give values, with repeats.
    pub(super) fn data_symbols(&self) -> impl Iterator<Item = Symbol> {
        self.all_steps().filter_map(|step| match step {
            Step::ReadSize { symbol, .. } | Step::SetSize { symbol, .. } => Some(*symbol),
            _ => None,
        })
    }

    /// The state that random numbers are drawn from, and its first seed.
    pub fn random_state(&self) -> Option<(&StateSlot, u64)> {
        self.states.iter().find_map(|state| Some((state, seed_in(&state.name, &state.initial)?)))
    }

    pub fn visit(&self, visit: &mut impl FnMut(&Step)) {
        self.all_steps().for_each(visit);
    }

    pub fn visit_mut(&mut self, visit: &mut impl FnMut(&mut Step)) {
        visit_steps_mut(&mut self.steps, visit);
    }

    /// Calls `visit` on every mention of a buffer.
    pub fn visit_buffers(&mut self, visit: &mut impl FnMut(&mut BufferId)) {
        self.inputs.iter_mut().chain(&mut self.outputs).for_each(|port| visit(&mut port.buffer));
        self.states.iter_mut().for_each(|state| visit(&mut state.buffer));
        self.status.iter_mut().for_each(&mut *visit);
        self.visit_mut(&mut |step| match step {
            Step::Dispatch(dispatch) => dispatch.arguments.iter_mut().for_each(&mut *visit),
            Step::Check(_) | Step::SetSize { .. } => {}
            Step::ReadSize { buffer, .. }
            | Step::If { condition: buffer, .. }
            | Step::While { condition: buffer, .. } => visit(buffer),
        });
    }
}

fn visit_steps_mut(steps: &mut [Step], visit: &mut impl FnMut(&mut Step)) {
    for step in steps {
        visit(step);
        if let Step::If { then_steps: a, else_steps: b, .. } | Step::While { test: a, body: b, .. } = step {
            [a, b].into_iter().for_each(|nested| visit_steps_mut(nested, visit));
        }
    }
}
