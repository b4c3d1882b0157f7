//! Describes one program as a plan, and builds its shaders.

use std::io;

use tosac_manifest::vulkan::{self as plan, Gpu, Plan};
use tosac_manifest::{Place, Size};
use tosac_middle::kernel::{Access, Kernel};
use tosac_middle::program::{Dispatch, MemoryPlan, Port, Program, Step};
use tosac_middle::{Expr, Result, ensure};

use super::windows::{MOST_WINDOWS, Window, bind_windows};
use crate::Shader;

/// A program that a device can run.
pub(super) struct Steps<'a> {
    planner: Planner<'a>,
    steps: Vec<plan::Step>,
    shaders: Vec<Shader>,
}

impl<'a> Steps<'a> {
    pub fn new(program: &'a Program, gpu: &'a Gpu) -> Result<Self> {
        let shaders = vec![None; program.kernels.len()];
        let (needs, segments, windows, windowed) = Default::default();
        let mut planner = Planner { program, gpu, needs, shaders, segments, windows, windowed };
        let steps = planner.steps(&program.steps)?;
        let shaders = planner.shaders.drain(..).zip(&program.kernels);
        let shaders = shaders.map(|(built, kernel)| built.map_or_else(|| Shader::new(kernel, gpu), Ok));
        Ok(Self { shaders: shaders.collect::<Result<_>>()?, planner, steps })
    }

    /// `store` keeps a shader, and gives the number of its file.
    pub fn into_plan(
        self,
        memory: &MemoryPlan,
        mut store: impl FnMut(&[u32]) -> io::Result<usize>,
    ) -> io::Result<Plan> {
        let Planner { program, gpu, needs, segments, windows, windowed, .. } = self.planner;
        let (mut buffers, states) = buffers_and_states(program, memory);
        buffers.extend(windows.into_iter().map(|Window { buffer, skip, bytes }| plan::Buffer {
            place: memory.places[buffer.position()],
            skip,
            bytes: bytes.into(),
        }));
        let positions = |ports: &[Port]| ports.iter().map(|port| port.buffer.position()).collect();
        let kernels =
            program.kernels.iter().zip(&self.shaders).chain(windowed.iter().map(|(kernel, shader)| (kernel, shader)));
        let kernels = kernels.map(|(kernel, shader)| Ok(describe(kernel, shader, store(&shader.words)?)));
        Ok(Plan {
            needs,
            made_for: gpu.clone(),
            arena: memory.arena_layout(),
            buffers,
            inputs: positions(&program.inputs),
            outputs: positions(&program.outputs),
            states,
            random_state: program.random_state().map(|(state, _)| state.buffer.position()),
            status: program.status.map(|status| status.position()),
            faults: program.faults.clone(),
            kernels: kernels.collect::<io::Result<_>>()?,
            segments,
            steps: self.steps,
        })
    }
}

/// The program's buffers, and then one for each state's initial value.
fn buffers_and_states(program: &Program, memory: &MemoryPlan) -> (Vec<plan::Buffer>, Vec<plan::State>) {
    let placed = program.buffers.iter().zip(&memory.places);
    let mut buffers: Vec<_> =
        placed.map(|(buffer, &place)| plan::Buffer { place, skip: 0, bytes: buffer.bytes().into() }).collect();
    let mut states = Vec::new();
    for (state, &offset) in program.states.iter().zip(&memory.initial_states) {
        states.push(plan::State { buffer: state.buffer.position(), initial: buffers.len() });
        buffers.push(plan::Buffer {
            place: Place::Weights(offset),
            skip: 0,
            bytes: Expr::from(state.initial.bytes().len()).into(),
        });
    }
    (buffers, states)
}

fn describe(kernel: &Kernel, shader: &Shader, file: usize) -> plan::Kernel {
    let sizes = |expressions: &[Expr]| expressions.iter().copied().map(Size::from).collect();
    plan::Kernel {
        shader: file,
        shader_bytes: size_of_val(shader.words.as_slice()),
        writes: kernel.parameters().map(|(_, access)| access != Access::Read).collect(),
        dimensions: sizes(&shader.dimensions),
        groups: kernel.group.extent.into(),
        magnitudes: sizes(&shader.magnitudes),
        iterations: shader.iterations.into(),
        threads: shader.needs.threads,
        instructions: Some(shader.instructions.into()),
        subgroup_size: shader.needs.subgroup_sizes.first().copied(),
    }
}

struct Planner<'a> {
    program: &'a Program,
    gpu: &'a Gpu,
    needs: Gpu,
    /// Each is built at its kernel's first dispatch, which a refusal then names.
    shaders: Vec<Option<Shader>>,
    segments: Vec<Vec<plan::Dispatch>>,
    /// These follow the other buffers of the plan, and the kernels that bind them follow the program's.
    windows: Vec<Window>,
    windowed: Vec<(Kernel, Shader)>,
}

impl Planner<'_> {
    fn steps(&mut self, steps: &[Step]) -> Result<Vec<plan::Step>> {
        let mut planned = Vec::new();
        for step in steps {
            let step = match step {
                Step::Dispatch(dispatch) => {
                    let dispatch = self.dispatch(dispatch)?;
                    if let Some(&plan::Step::Segment(open)) = planned.last() {
                        self.segments[open].push(dispatch);
                        continue;
                    }
                    self.segments.push(vec![dispatch]);
                    plan::Step::Segment(self.segments.len() - 1)
                }
                Step::Check(check) => {
                    // It is about sizes alone, so it can come before the open segment, which it would else end.
                    let is_open = matches!(planned.last(), Some(plan::Step::Segment(_)));
                    let (nonnegative, message) = (check.nonnegative.into(), check.message.clone());
                    planned.insert(planned.len() - usize::from(is_open), plan::Step::Check { nonnegative, message });
                    continue;
                }
                Step::ReadSize { symbol, buffer } => {
                    plan::Step::ReadSize { dimension: symbol.name().into(), buffer: buffer.position() }
                }
                Step::SetSize { symbol, value } => {
                    plan::Step::SetSize { dimension: symbol.name().into(), value: (*value).into() }
                }
                Step::If { condition, then_steps, else_steps } => plan::Step::If {
                    condition: condition.position(),
                    then_steps: self.steps(then_steps)?,
                    else_steps: self.steps(else_steps)?,
                },
                Step::While { test, condition, body, turns } => plan::Step::While {
                    test: self.steps(test)?,
                    condition: condition.position(),
                    body: self.steps(body)?,
                    turns: turns.map(Into::into),
                },
            };
            planned.push(step);
        }
        Ok(planned)
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<plan::Dispatch> {
        let origin = dispatch.origin().to_owned();
        let admitted = match bind_windows(self.program, dispatch, self.gpu) {
            Some((kernel, windows)) => self.admit_windows(kernel, windows),
            None => self.admit(dispatch),
        };
        let (kernel, arguments) = admitted.map_err(|error| error.in_nodes([&origin]))?;
        Ok(plan::Dispatch { kernel, arguments, origin })
    }

    /// Builds the dispatch's shader, and adds to what the device must have. Gives the plan's kernel and arguments.
    fn admit(&mut self, dispatch: &Dispatch) -> Result<(usize, Vec<usize>)> {
        dispatch.arguments.iter().try_for_each(|&argument| self.bind(self.program.buffer(argument).bytes()))?;
        let slot = &mut self.shaders[dispatch.kernel.position()];
        if slot.is_none() {
            self.needs.include(&slot.insert(Shader::new(self.program.kernel(dispatch.kernel), self.gpu)?).needs);
        }
        Ok((dispatch.kernel.position(), dispatch.arguments.iter().map(|buffer| buffer.position()).collect()))
    }

    fn admit_windows(&mut self, kernel: Kernel, windows: Vec<Window>) -> Result<(usize, Vec<usize>)> {
        windows.iter().try_for_each(|window| self.bind(window.bytes))?;
        let first = self.program.buffers.len() + self.program.states.len() + self.windows.len();
        let arguments = (first..first + windows.len()).collect();
        self.windows.extend(windows);
        let known = self.windowed.iter().position(|(own, _)| *own == kernel);
        if known.is_none() {
            let shader = Shader::new(&kernel, self.gpu)?;
            self.needs.include(&shader.needs);
            self.windowed.push((kernel, shader));
        }
        Ok((self.program.kernels.len() + known.unwrap_or(self.windowed.len() - 1), arguments))
    }

    fn bind(&mut self, bytes: Expr) -> Result<()> {
        let (bytes, Gpu { bindings, binding_bytes: limit, .. }) = (bytes.lower_bound().unwrap_or(0).max(0), self.gpu);
        let parts = MOST_WINDOWS.min(*bindings as usize);
        ensure!(
            bytes <= (*limit).into(),
            "a tensor takes {bytes} bytes, but the chosen GPU binds at most {parts} parts of {limit}"
        );
        self.needs.binding_bytes = self.needs.binding_bytes.max(bytes as u32);
        Ok(())
    }
}
