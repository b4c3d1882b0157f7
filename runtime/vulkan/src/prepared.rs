//! Calls that go into an application's command buffer, between its own buffers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use ash::vk;
use tosac_manifest::vulkan::Step;
use tosac_manifest::{Port, Result, Sizes, bail, ensure};

use crate::Model;
use crate::bindings::{Bindings, Style};
use crate::buffer::{Buffer, Span};
use crate::commands::{Command, Party, Sequence, barrier};
use crate::model::{advance, agrees, check, set, tensor_bytes};
use crate::pipeline::Program;

/// A loop is unrolled into the command buffer, up to this length.
const MOST_COMMANDS: usize = 1 << 20;

/// Where an application's buffer holds a dense, row-major tensor. The offset needs no alignment.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct BufferRange {
    pub buffer: vk::Buffer,
    pub offset: u64,
    /// The room from `offset` on: the tensor's size, or more.
    pub bytes: u64,
}

/// A model's commands for inputs of certain shapes. It keeps all that they use alive, so it must outlive each
/// command buffer into which it was recorded.
pub struct PreparedCall {
    commands: Sequence,
    inputs: Vec<Span>,
    outputs: Vec<Span>,
    output_shapes: Vec<Vec<usize>>,
    sizes: Sizes,
    bindings: Bindings,
    _buffers: Vec<Arc<Buffer>>,
    program: Arc<Program>,
}

impl PreparedCall {
    pub fn output_shapes(&self) -> &[Vec<usize>] {
        &self.output_shapes
    }

    /// The room that each output needs.
    pub fn output_bytes(&self) -> impl ExactSizeIterator<Item = u64> {
        self.outputs.iter().map(|span| span.bytes)
    }

    /// Fails if a shader found a fault in the call's last run, such as an index that is out of range. The outputs
    /// and the state are then meaningless.
    ///
    /// # Safety
    /// No command buffer that holds the call is running.
    pub unsafe fn check(&self) -> Result<()> {
        self.bindings.reports.check(&self.program.plan)
    }
}

impl Model {
    /// Whether the host must read a value between dispatches: a branch's or a loop's condition, or a size that
    /// depends on data; or must change a size in a loop. Such a model cannot be recorded, and runs only
    /// through [`Instance::run`](crate::Instance::run).
    pub fn needs_host(&self) -> bool {
        !can_follow(&self.executor.program.plan.steps, false)
    }

    /// Builds the commands for inputs of these shapes, in the manifest's order. The result can be recorded any
    /// number of times, unless the model has a state that grows: then it serves for the next call only.
    pub fn prepare(&mut self, input_shapes: &[&[usize]]) -> Result<PreparedCall> {
        if self.needs_host() {
            bail!(Input: "the model has a branch, a loop or a size that changes as it runs, so the host must act \
                 between its dispatches: it can be run, but not recorded");
        }
        let first_sizes = self.manifest.solve_shapes(input_shapes, &self.carried)?;
        self.executor.prepare_arena(&first_sizes)?;
        let (program, memory) = (self.executor.program.clone(), &mut self.executor.memory);
        let (plan, mut bindings) = (&program.plan, Bindings::new(&program)?);
        let mut make_room = |buffers: &mut dyn Iterator<Item = _>, sizes: &Sizes| {
            let shortfalls = memory.shortfalls(buffers, sizes)?;
            shortfalls.into_iter().try_for_each(|(slot, bytes)| memory.grow(&program.context, slot, bytes, None))
        };
        let mut sizes = first_sizes.clone();
        follow(&plan.steps, &mut sizes, &mut |segment, sizes| make_room(&mut plan.arguments_of(segment), sizes))?;
        make_room(&mut plan.outputs.iter().map(|&output| &plan.buffers[output]), &sizes)?;

        let (mut commands, mut bound) = (vec![Command::Fill(bindings.reports.all()?, 0)], HashMap::new());
        follow(&plan.steps, &mut first_sizes.clone(), &mut |segment, sizes| {
            let own = match bound.entry(segment) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    bindings.resize(&program, memory, segment, sizes)?;
                    bindings.write_sizes(segment)?;
                    entry.insert(bindings.bind(&program, memory, segment, Style::Whole)?.0)
                }
            };
            commands.extend_from_slice(own);
            ensure!(commands.len() <= MOST_COMMANDS,
                Input: "the model's loops take over {MOST_COMMANDS} dispatches: it can be run, but not recorded");
            Ok(())
        })?;

        let start_of = |buffer: usize, bytes| memory.span(&plan.buffers[buffer], &sizes)?.first(bytes);
        let spans = |ports: &[Port], buffers: &[usize]| -> Result<Vec<Span>> {
            let span =
                |(port, &buffer): (&Port, &usize)| start_of(buffer, tensor_bytes(port, &port.shape_for(&sizes)?));
            ports.iter().zip(buffers).map(span).collect()
        };
        Ok(PreparedCall {
            commands: Sequence::new(commands)?,
            inputs: spans(&self.manifest.inputs, &plan.inputs)?,
            outputs: spans(&self.manifest.outputs, &plan.outputs)?,
            output_shapes: self.manifest.outputs.iter().map(|port| port.shape_for(&sizes)).collect::<Result<_>>()?,
            sizes,
            bindings,
            _buffers: memory.buffers(),
            program,
        })
    }

    /// Records one call. It waits for all earlier commands on the queue, and all later ones, and the host after a
    /// fence, see its outputs. It changes the bound compute pipeline and descriptor sets, and allocates nothing.
    /// After an error, nothing was recorded.
    ///
    /// # Safety
    /// The command buffer is of the model's device and queue family, and is recording, outside a render pass. The
    /// ranges lie in buffers of that device: inputs with `TRANSFER_SRC` usage, and outputs, which do not overlap,
    /// with `TRANSFER_DST`. The model's calls share its memory, so they run on one queue, in the order of recording.
    pub unsafe fn record(
        &mut self,
        call: &PreparedCall,
        command_buffer: vk::CommandBuffer,
        inputs: &[BufferRange],
        outputs: &[BufferRange],
    ) -> Result<()> {
        ensure!(Arc::ptr_eq(&call.program, &self.executor.program), Input: "the call was prepared by another model");
        ensure!(agrees(&self.carried, &call.sizes),
            Input: "the size of the state has changed since the call was prepared: prepare another");
        check_room("input", &self.manifest.inputs, &call.inputs, inputs)?;
        check_room("output", &self.manifest.outputs, &call.outputs, outputs)?;
        advance(&self.manifest, &mut self.carried, &call.sizes)?;
        let device = &call.program.context.device;
        let theirs = |range: &BufferRange, own: Span| Span { buffer: range.buffer, offset: range.offset, ..own };
        // SAFETY: `call` keeps the model's objects alive, the ranges have room, and the caller answers for the rest.
        unsafe {
            barrier(device, command_buffer, Party::Application, Party::Model);
            for (range, &to) in inputs.iter().zip(&call.inputs) {
                Command::Copy { from: theirs(range, to), to }.record(device, command_buffer);
            }
            call.commands.record(device, command_buffer, None);
            barrier(device, command_buffer, Party::Model, Party::Model);
            for (range, &from) in outputs.iter().zip(&call.outputs) {
                Command::Copy { from, to: theirs(range, from) }.record(device, command_buffer);
            }
            barrier(device, command_buffer, Party::Model, Party::Application);
            barrier(device, command_buffer, Party::Model, Party::Host);
        }
        Ok(())
    }
}

/// A segment has one place for its sizes, so none may change `in_loop`.
fn can_follow(steps: &[Step], in_loop: bool) -> bool {
    steps.iter().all(|step| match step {
        Step::Segment(_) | Step::Check { .. } => true,
        Step::SetSize { .. } => !in_loop,
        Step::While { turns: Some(_), body, .. } => can_follow(body, true),
        Step::While { .. } | Step::If { .. } | Step::ReadSize { .. } => false,
    })
}

/// Goes through steps that need no host, and gives `visit` each segment with its sizes.
fn follow(steps: &[Step], sizes: &mut Sizes, visit: &mut impl FnMut(usize, &Sizes) -> Result<()>) -> Result<()> {
    for step in steps {
        match step {
            Step::Check { nonnegative, message } => check(nonnegative, message, sizes)?,
            Step::Segment(segment) => visit(*segment, sizes)?,
            Step::SetSize { dimension, value } => {
                let size = value.evaluate(sizes)?;
                set(sizes, dimension, size);
            }
            Step::While { turns: Some(turns), body, .. } => {
                (0..turns.count(sizes)?.min(MOST_COMMANDS as u64 + 1)).try_for_each(|_| follow(body, sizes, visit))?;
            }
            _ => unreachable!("the model needs no host"),
        }
    }
    Ok(())
}

fn check_room(kind: &str, ports: &[Port], needed: &[Span], given: &[BufferRange]) -> Result<()> {
    ensure!(given.len() == ports.len(),
        Input: "the model has {} {kind}s, but got buffers for {}", ports.len(), given.len());
    for ((Port { name, .. }, needed), given) in ports.iter().zip(needed).zip(given) {
        ensure!(given.bytes >= needed.bytes,
            Input: "{kind} {name:?} takes {} bytes, but its buffer has {}", needed.bytes, given.bytes);
    }
    Ok(())
}
