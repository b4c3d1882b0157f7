//! Records commands into a command buffer, with their descriptors, dimensions and barriers.

use std::sync::Arc;

use ash::vk;
use gpu_allocator::MemoryLocation;
use tosac_manifest::Result;
use tosac_manifest::vulkan::GRID_WIDTH;

use crate::barriers::{self, Touch};
use crate::buffer::{Buffer, Span, lay_out};
use crate::context::{Context, Owned};
use crate::loader::failure;
use crate::pipeline::Pipeline;
use crate::timer::Timer;

pub(crate) enum Command<'a> {
    Clear(Span),
    /// The spans are equally long.
    Copy {
        from: Span,
        to: Span,
    },
    Dispatch(Dispatch<'a>),
}

pub(crate) struct Dispatch<'a> {
    pub pipeline: &'a Pipeline,
    /// None is empty.
    pub arguments: Vec<Touch>,
    /// The contents of the uniform buffer.
    pub dimensions: Vec<u8>,
    pub groups: u32,
    /// Its position in the program, if it is timed.
    pub timed_as: Option<usize>,
}

impl Command<'_> {
    fn as_dispatch(&self) -> Option<&Dispatch<'_>> {
        if let Self::Dispatch(dispatch) = self { Some(dispatch) } else { None }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Clear(span) | Self::Copy { to: span, .. } => span.bytes == 0,
            Self::Dispatch(dispatch) => dispatch.groups == 0,
        }
    }

    fn touches(&self) -> Vec<Touch> {
        match *self {
            Self::Clear(span) => vec![Touch { span, writes: true }],
            Self::Copy { from, to } => vec![Touch { span: from, writes: false }, Touch { span: to, writes: true }],
            Self::Dispatch(ref dispatch) => dispatch.arguments.clone(),
        }
    }
}

/// A command buffer that waits for all earlier ones, and can be submitted while the buffers that it names live.
pub(crate) struct Recording {
    pub commands: vk::CommandBuffer,
    pool: Owned<vk::CommandPool>,
    descriptors: Option<Descriptors>,
    pub timer: Option<Timer>,
}

impl Recording {
    pub fn new(context: &Arc<Context>, mut commands: Vec<Command>) -> Result<Self> {
        commands.retain(|command| !command.is_empty());
        let touches: Vec<_> = commands.iter().map(Command::touches).collect();
        let timed: Vec<_> = commands.iter().filter_map(|command| command.as_dispatch()?.timed_as).collect();
        let timer = (!timed.is_empty()).then(|| Timer::new(context, timed)).transpose()?;
        // Timed dispatches must not overlap.
        let barriers = if timer.is_some() { vec![true; touches.len()] } else { barriers::place(&touches) };
        barriers::verify(&touches, &barriers)?;
        let descriptors = Descriptors::new(context, &commands)?;

        let device = &context.device;
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(context.physical.queue_family);
        // SAFETY: the family is the one that the device was made with.
        let pool =
            context.own(unsafe { device.create_command_pool(&info, None) }, ash::Device::destroy_command_pool)?;
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool.handle).command_buffer_count(1);
        // SAFETY: the pool is new, and nobody else has it.
        let buffer = unsafe { device.allocate_command_buffers(&info) }.map_err(failure)?[0];
        let recording = Self { commands: buffer, pool, descriptors, timer };
        recording.record(&commands, &barriers).map_err(failure)?;
        Ok(recording)
    }

    /// Records commands, runs them, and waits.
    pub fn run_once(context: &Arc<Context>, commands: Vec<Command>) -> Result<()> {
        let recording = Self::new(context, commands)?;
        // SAFETY: the caller has just taken the spans from live buffers.
        unsafe { context.submit(&[recording.commands]) }
    }

    fn record(&self, commands: &[Command], barriers: &[bool]) -> ash::prelude::VkResult<()> {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
        let (device, buffer) = (&self.pool.context.device, self.commands);
        let (stages, writes) = (Stage::COMPUTE_SHADER | Stage::TRANSFER, Access::SHADER_WRITE | Access::TRANSFER_WRITE);
        let accesses = writes | Access::SHADER_READ | Access::TRANSFER_READ;
        let mut sets = self.descriptors.iter().flat_map(|descriptors| &descriptors.sets);
        // SAFETY: the command buffer is new and ours. Every span was checked against its buffer, no command is
        // empty, and there is a descriptor set for each dispatch.
        unsafe {
            let barrier = |later_stages, later_accesses| {
                let memory = [vk::MemoryBarrier::default().src_access_mask(writes).dst_access_mask(later_accesses)];
                device.cmd_pipeline_barrier(buffer, stages, later_stages, Default::default(), &memory, &[], &[]);
            };
            device.begin_command_buffer(buffer, &vk::CommandBufferBeginInfo::default())?;
            barrier(stages, accesses);
            let mut queries = 0..;
            let mut timestamp = || {
                if let Some((timer, query)) = self.timer.as_ref().zip(queries.next()) {
                    device.cmd_write_timestamp(buffer, Stage::BOTTOM_OF_PIPE, timer.pool.handle, query);
                }
            };
            if let Some(timer) = &self.timer {
                device.cmd_reset_query_pool(buffer, timer.pool.handle, 0, timer.timestamps());
            }
            timestamp();
            for (command, &needs_barrier) in commands.iter().zip(barriers) {
                if needs_barrier {
                    barrier(stages, accesses);
                }
                match command {
                    Command::Clear(span) => device.cmd_fill_buffer(buffer, span.buffer, span.offset, span.bytes, 0),
                    Command::Copy { from, to } => {
                        let region = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: to.bytes };
                        device.cmd_copy_buffer(buffer, from.buffer, to.buffer, &[region]);
                    }
                    Command::Dispatch(Dispatch { pipeline, groups, .. }) => {
                        let (point, set) = (vk::PipelineBindPoint::COMPUTE, Vec::from_iter(sets.next().copied()));
                        device.cmd_bind_pipeline(buffer, point, pipeline.pipeline.handle);
                        device.cmd_bind_descriptor_sets(buffer, point, pipeline.layout.handle, 0, &set, &[]);
                        let rows = groups.div_ceil(GRID_WIDTH);
                        device.cmd_dispatch(buffer, groups.div_ceil(rows), rows, 1);
                        timestamp();
                    }
                }
            }
            if commands.iter().any(|command| matches!(command, Command::Copy { .. })) {
                barrier(Stage::HOST, Access::HOST_READ);
            }
            device.end_command_buffer(buffer)
        }
    }
}

/// A descriptor set for each dispatch, and the uniform buffer that they share.
struct Descriptors {
    sets: Vec<vk::DescriptorSet>,
    pool: Owned<vk::DescriptorPool>,
    dimensions: Buffer,
}

impl Descriptors {
    fn new(context: &Arc<Context>, commands: &[Command]) -> Result<Option<Self>> {
        let dispatches: Vec<&Dispatch> = commands.iter().filter_map(Command::as_dispatch).collect();
        if dispatches.is_empty() {
            return Ok(None);
        }
        let (offsets, bytes) = lay_out(dispatches.iter().map(|dispatch| dispatch.dimensions.len() as u64));
        let dimensions = Buffer::new(context, bytes, MemoryLocation::CpuToGpu, "dimensions")?;

        let arguments: usize = dispatches.iter().map(|dispatch| dispatch.arguments.len()).sum();
        let counts = [
            (vk::DescriptorType::STORAGE_BUFFER, arguments.max(1)),
            (vk::DescriptorType::UNIFORM_BUFFER, dispatches.len()),
        ];
        let sizes = counts.map(|(ty, count)| vk::DescriptorPoolSize { ty, descriptor_count: count as u32 });
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(dispatches.len() as u32).pool_sizes(&sizes);
        // SAFETY: every count is positive.
        let made = unsafe { context.device.create_descriptor_pool(&info, None) };
        let pool = context.own(made, ash::Device::destroy_descriptor_pool)?;
        let layouts: Vec<_> = dispatches.iter().map(|dispatch| dispatch.pipeline.set_layout.handle).collect();
        let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool.handle).set_layouts(&layouts);
        // SAFETY: the pool is new, and was sized for these layouts.
        let sets = unsafe { context.device.allocate_descriptor_sets(&info) }.map_err(failure)?;

        let mut descriptors = Self { sets, pool, dimensions };
        for (position, (dispatch, offset)) in dispatches.into_iter().zip(offsets).enumerate() {
            descriptors.fill(descriptors.sets[position], dispatch, offset)?;
        }
        Ok(Some(descriptors))
    }

    fn fill(&mut self, set: vk::DescriptorSet, dispatch: &Dispatch, dimensions_offset: u64) -> Result<()> {
        let mut bound: Vec<_> =
            dispatch.arguments.iter().map(|touch| (vk::DescriptorType::STORAGE_BUFFER, touch.span)).collect();
        if !dispatch.dimensions.is_empty() {
            // A driver may read a uniform buffer in whole vectors of four.
            let span =
                self.dimensions.span(dimensions_offset, dispatch.dimensions.len().next_multiple_of(16) as u64)?;
            self.dimensions.host_mut(span)[..dispatch.dimensions.len()].copy_from_slice(&dispatch.dimensions);
            bound.push((vk::DescriptorType::UNIFORM_BUFFER, span));
        }
        for (binding, (ty, Span { buffer, offset, bytes })) in (0..).zip(bound) {
            let info = [vk::DescriptorBufferInfo { buffer, offset, range: bytes }];
            let write = vk::WriteDescriptorSet::default()
                .dst_set(set)
                .dst_binding(binding)
                .descriptor_type(ty)
                .buffer_info(&info);
            // SAFETY: the set is new, its layout has this binding, and the span is aligned and not empty.
            unsafe { self.pool.context.device.update_descriptor_sets(&[write], &[]) };
        }
        Ok(())
    }
}
