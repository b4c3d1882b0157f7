//! Turns a plan's dispatches into commands for given dimensions, through descriptor sets that are made once.

use ash::vk;
use tosac_manifest::vulkan::{self as plan, Kernel};
use tosac_manifest::{Result, Sizes, ensure};

use crate::DeviceInfo;
use crate::barriers::Touch;
use crate::buffer::{Buffer, Span, WORD_BYTES, lay_out};
use crate::commands::{Command, Dispatch};
use crate::context::Owned;
use crate::heaps::Usage;
use crate::loader::failure;
use crate::memory::Memory;
use crate::pipeline::Program;

/// A descriptor set for each dispatch of a plan, and the uniform buffer that they share.
pub(crate) struct Bindings {
    sets: Vec<vk::DescriptorSet>,
    pool: Owned<vk::DescriptorPool>,
    dimensions: Buffer,
    dimension_offsets: Vec<u64>,
    /// The position of each segment's first dispatch.
    starts: Vec<usize>,
}

/// A driver may read a uniform buffer in whole vectors of four.
fn dimension_bytes(kernel: &Kernel) -> u64 {
    (kernel.dimensions.len() as u64).next_multiple_of(4) * WORD_BYTES
}

impl Bindings {
    pub fn new(Program { plan, pipelines, context }: &Program) -> Result<Self> {
        let (dimension_offsets, bytes) =
            lay_out(plan.dispatches().map(|own| dimension_bytes(&plan.kernels[own.kernel])));
        let dimensions = Buffer::new(context, bytes, Usage::Dimensions, "dimensions")?;
        let layouts: Vec<_> = plan.dispatches().map(|own| pipelines[&own.kernel].set_layout.handle).collect();
        let arguments: usize = plan.dispatches().map(|dispatch| dispatch.arguments.len()).sum();
        let [arguments, dispatches] = [arguments, layouts.len()].map(|count| count.max(1) as u32);
        let sizes = [(vk::DescriptorType::STORAGE_BUFFER, arguments), (vk::DescriptorType::UNIFORM_BUFFER, dispatches)]
            .map(|(ty, descriptor_count)| vk::DescriptorPoolSize { ty, descriptor_count });
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(dispatches).pool_sizes(&sizes);
        // SAFETY: every count is positive.
        let made = unsafe { context.device.create_descriptor_pool(&info, None) };
        let pool = context.own(made, ash::Device::destroy_descriptor_pool)?;
        let mut sets = Vec::new();
        if !layouts.is_empty() {
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool.handle).set_layouts(&layouts);
            // SAFETY: the pool is new, and was sized for these layouts.
            sets = unsafe { context.device.allocate_descriptor_sets(&info) }.map_err(failure)?;
        }
        let starts = plan.segments.iter().scan(0, |end, segment| Some(std::mem::replace(end, *end + segment.len())));
        Ok(Self { sets, pool, dimensions, dimension_offsets, starts: starts.collect() })
    }

    /// The commands of a segment. Those that it had before are void, and must not be running.
    pub fn bind(&mut self, program: &Program, memory: &Memory, segment: usize, sizes: &Sizes) -> Result<Vec<Command>> {
        let mut commands = Vec::new();
        for (position, dispatch) in (self.starts[segment]..).zip(&program.plan.segments[segment]) {
            let command = self.dispatch(program, memory, (position, dispatch), sizes);
            commands.extend(command.map_err(|error| error.in_nodes([&dispatch.origin]))?);
        }
        self.dimensions.flush().map(|()| commands)
    }

    fn dispatch(
        &mut self,
        Program { plan, pipelines, context }: &Program,
        memory: &Memory,
        (position, dispatch): (usize, &plan::Dispatch),
        sizes: &Sizes,
    ) -> Result<Option<Command>> {
        let (kernel, device) = (&plan.kernels[dispatch.kernel], &context.physical.info);
        let groups = kernel.groups.count(sizes)?;
        if groups == 0 {
            return Ok(None);
        }
        let argument = |(&buffer, &writes): (&usize, &bool)| {
            let span = memory.span(&plan.buffers[buffer], sizes)?;
            Ok(Touch { span: if span.bytes == 0 { memory.spare.whole() } else { bindable(span, device)? }, writes })
        };
        let arguments: Vec<Touch> =
            dispatch.arguments.iter().zip(&kernel.writes).map(argument).collect::<Result<_>>()?;
        check_limits(kernel, sizes, device)?;
        let dimensions = self.dimensions.span(self.dimension_offsets[position], dimension_bytes(kernel))?;
        for (word, dimension) in
            self.dimensions.host_mut(dimensions).as_chunks_mut().0.iter_mut().zip(&kernel.dimensions)
        {
            *word = (dimension.evaluate(sizes)? as i32).to_le_bytes();
        }
        let (set, pipeline) = (self.sets[position], &pipelines[&dispatch.kernel]);
        let storage = arguments.iter().map(|touch| (vk::DescriptorType::STORAGE_BUFFER, touch.span));
        self.write(
            set,
            storage.chain((dimensions.bytes > 0).then_some((vk::DescriptorType::UNIFORM_BUFFER, dimensions))),
        );
        let (pipeline, layout) = (pipeline.pipeline.handle, pipeline.layout.handle);
        Ok(Some(Command::Dispatch(Dispatch { pipeline, layout, set, arguments, groups: groups as u32, position })))
    }

    fn write(&mut self, set: vk::DescriptorSet, bound: impl Iterator<Item = (vk::DescriptorType, Span)>) {
        for (binding, (ty, Span { buffer, offset, bytes })) in (0..).zip(bound) {
            let info = [vk::DescriptorBufferInfo { buffer, offset, range: bytes }];
            let write = vk::WriteDescriptorSet::default()
                .dst_set(set)
                .dst_binding(binding)
                .descriptor_type(ty)
                .buffer_info(&info);
            // SAFETY: the set is not in use, its layout has this binding, and the span is aligned and not empty.
            unsafe { self.pool.context.device.update_descriptor_sets(&[write], &[]) };
        }
    }
}

fn bindable(span: Span, device: &DeviceInfo) -> Result<Span> {
    // A shader may reach narrow elements through whole words. Alignment leaves room for the last one.
    let (bytes, name, limit) = (span.bytes.next_multiple_of(WORD_BYTES), &device.name, device.gpu.binding_bytes);
    ensure!(bytes <= limit.into(),
        Device: "a tensor takes {bytes} bytes at these sizes, but {name} binds at most {limit}: \
             compile for these sizes, with --shape or --dim");
    Ok(Span { bytes, ..span })
}

fn check_limits(kernel: &Kernel, sizes: &Sizes, device: &DeviceInfo) -> Result<()> {
    for magnitude in kernel.magnitudes.iter().chain([&kernel.groups]) {
        ensure!(magnitude.evaluate(sizes)? <= i32::MAX.into(),
            Device: "these sizes are too large for the 32-bit indices of a shader");
    }
    let Some(limit) = device.gpu.loop_limit else { return Ok(()) };
    let iterations = kernel.iterations.count(sizes)?;
    ensure!(iterations < limit.into(),
        Device: "its shader may loop {iterations} times, but {} silently stops at {limit}: use lavapipe 26 or a GPU",
        device.name);
    Ok(())
}
