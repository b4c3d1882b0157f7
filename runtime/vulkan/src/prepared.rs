//! Calls that go into an application's command buffer, between its own buffers.

use std::sync::Arc;

use ash::vk;
use tosac_manifest::vulkan::Step;
use tosac_manifest::{Port, Result, Sizes, bail, ensure};

use crate::Model;
use crate::bindings::Bindings;
use crate::buffer::{Buffer, Span, WORD_BYTES};
use crate::commands::{Command, Party, Sequence, barrier};
use crate::executor::check_status;
use crate::heaps::Usage;
use crate::model::{advance, agrees, check, set, tensor_bytes};
use crate::pipeline::Program;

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
    status: Buffer,
    _bindings: Bindings,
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
        check_status(&self.program.plan, &self.status, self.status.whole())
    }
}

impl Model {
    /// Whether the host must read a value between dispatches: a branch's or a loop's condition, or a size that
    /// depends on data. Such a model cannot be recorded, and runs only through [`Instance::run`](crate::Instance::run).
    pub fn needs_host(&self) -> bool {
        !self
            .executor
            .program
            .plan
            .steps
            .iter()
            .all(|step| matches!(step, Step::Segment(_) | Step::Check { .. } | Step::SetSize { .. }))
    }

    /// Builds the commands for inputs of these shapes, in the manifest's order. The result can be recorded any
    /// number of times, unless the model has a state that grows: then it serves for the next call only.
    pub fn prepare(&mut self, input_shapes: &[&[usize]]) -> Result<PreparedCall> {
        if self.needs_host() {
            bail!(Input: "the model has a branch, a loop or a size that depends on data, so the host must read a value between \
                 its dispatches: it can be run, but not recorded");
        }
        let first_sizes = self.manifest.solve_shapes(input_shapes, &self.carried)?;
        self.executor.prepare_arena(&first_sizes)?;
        let (program, memory) = (self.executor.program.clone(), &mut self.executor.memory);
        let (plan, mut bindings) = (&program.plan, Bindings::new(&program)?);
        let mut make_room = |buffers: &mut dyn Iterator<Item = _>, sizes: &Sizes| {
            let shortfalls = memory.shortfalls(buffers, sizes)?;
            shortfalls.into_iter().try_for_each(|(slot, bytes)| memory.grow(&program.context, slot, bytes, None))
        };
        let sizes = follow(&plan.steps, first_sizes.clone(), |segment, sizes| {
            make_room(&mut plan.arguments_of(segment), sizes)
        })?;
        make_room(&mut plan.outputs.iter().map(|&output| &plan.buffers[output]), &sizes)?;
        let mut status = Buffer::new(&program.context, WORD_BYTES, Usage::Readback, "a status")?;
        status.host_mut(status.whole()).fill(0);
        status.flush()?;

        let start_of = |buffer: usize, bytes| memory.span(&plan.buffers[buffer], &sizes)?.first(bytes);
        let on_device = plan.status.map(|buffer| start_of(buffer, WORD_BYTES)).transpose()?;
        let mut commands = Vec::from_iter(on_device.map(|span| Command::Fill(span, 0)));
        follow(&plan.steps, first_sizes, |segment, sizes| {
            bindings.bind(&program, memory, segment, sizes).map(|own| commands.extend(own))
        })?;
        let to = status.span(0, WORD_BYTES)?;
        commands.extend(on_device.map(|from| Command::Copy { from, to }));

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
            status,
            _bindings: bindings,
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

/// Goes through steps that need no host, gives `visit` each segment with its sizes, and returns the last sizes.
fn follow(steps: &[Step], mut sizes: Sizes, mut visit: impl FnMut(usize, &Sizes) -> Result<()>) -> Result<Sizes> {
    for step in steps {
        match step {
            Step::Check { nonnegative, message } => check(nonnegative, message, &sizes)?,
            Step::Segment(segment) => visit(*segment, &sizes)?,
            Step::SetSize { dimension, value } => {
                let size = value.evaluate(&sizes)?;
                set(&mut sizes, dimension, size);
            }
            _ => unreachable!("the model needs no host"),
        }
    }
    Ok(sizes)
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
