//! Turns a plan's dispatches into commands, through descriptor sets that are made once.
//!
//! A set binds all the room that each tensor has, and sizes reach the device in a buffer. So commands outlast the
//! sizes that they were made at.

use ash::vk;
use tosac_manifest::vulkan as plan;
use tosac_manifest::{Result, Sizes};

use crate::barriers::Touch;
use crate::buffer::{Buffer, Span, WORD_BYTES, lay_out};
use crate::commands::{Command, Dispatch, Groups};
use crate::context::Owned;
use crate::grid::Grid;
use crate::heaps::Usage;
use crate::launch::{Launch, check_binding};
use crate::loader::failure;
use crate::memory::Memory;
use crate::pacing::SUBMISSION_SECONDS;
use crate::pipeline::Program;
use crate::reports::Reports;

/// A descriptor set for each dispatch of a plan, and the buffers that they share.
pub(crate) struct Bindings {
    sets: Vec<vk::DescriptorSet>,
    pool: Owned<vk::DescriptorPool>,
    sizes: Buffer,
    pub reports: Reports,
    /// By segment: its launches, and the position of its first dispatch.
    launches: Vec<Vec<Launch>>,
    starts: Vec<usize>,
}

/// How commands give their grids.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// For one command buffer of an application's.
    Whole,
    /// A long dispatch is cut into slices.
    Direct,
    /// Besides, the device reads each other grid that depends on sizes.
    Indirect,
}

/// What a launch's commands took for granted.
pub(crate) struct Premise {
    /// `None` if any count but 0 will do.
    groups: Option<u32>,
    seconds: f64,
}

impl Bindings {
    pub fn new(Program { plan, pipelines, context }: &Program) -> Result<Self> {
        let mut launches: Vec<_> = (0..plan.segments.len()).map(|segment| Launch::all_of(plan, segment)).collect();
        let (offsets, bytes) = lay_out(launches.iter().flatten().map(|launch| launch.bytes(plan)));
        launches.iter_mut().flatten().zip(offsets).for_each(|(launch, offset)| launch.offset = offset);
        let sizes = Buffer::new(context, bytes, Usage::Dimensions, "dimensions")?;
        let layouts: Vec<_> = plan.dispatches().map(|own| pipelines[&own.kernel].set_layout.handle).collect();
        let arguments: usize = plan.dispatches().map(|dispatch| dispatch.arguments.len()).sum();
        let [arguments, dispatches] = [arguments, layouts.len()].map(|count| count.max(1) as u32);
        let counts =
            [(vk::DescriptorType::STORAGE_BUFFER, arguments), (vk::DescriptorType::UNIFORM_BUFFER, dispatches)]
                .map(|(ty, descriptor_count)| vk::DescriptorPoolSize { ty, descriptor_count });
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(dispatches).pool_sizes(&counts);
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
        Ok(Self { sets, pool, sizes, reports: Reports::new(context, plan)?, launches, starts: starts.collect() })
    }

    /// Gives a segment its sizes. The device gets them from [`Self::write_sizes`] or [`Self::size_updates`].
    pub fn resize(&mut self, program: &Program, memory: &Memory, segment: usize, sizes: &Sizes) -> Result<()> {
        self.launches[segment].iter_mut().try_for_each(|launch| launch.resize(program, memory, segment, sizes))
    }

    /// The segment's commands must not be waiting to run.
    pub fn write_sizes(&mut self, segment: usize) -> Result<()> {
        for Launch { offset, data, .. } in &self.launches[segment] {
            let span = self.sizes.span(*offset, data.len() as u64)?;
            self.sizes.host_mut(span).copy_from_slice(data);
        }
        self.sizes.flush()
    }

    /// Commands that change a segment's sizes between two of its runs.
    pub fn size_updates(&self, segment: usize) -> Result<Vec<Command>> {
        let update = |Launch { offset, data, .. }: &Launch| {
            Ok(Command::Update(self.sizes.span(*offset, data.len() as u64)?, data.clone()))
        };
        self.launches[segment].iter().map(update).collect()
    }

    /// Whether commands that were made at other sizes serve at the present ones.
    pub fn still_hold(&self, segment: usize, premises: &[Premise]) -> bool {
        let pairs = || self.launches[segment].iter().zip(premises);
        let drift = |(launch, premise): (&Launch, &Premise)| {
            (launch.estimate.seconds - premise.seconds).abs() * launch.dispatches.len() as f64
        };
        pairs().all(|(launch, premise)| premise.groups.map_or(launch.groups > 0, |groups| groups == launch.groups))
            && pairs().map(drift).sum::<f64>() <= SUBMISSION_SECONDS
    }

    /// An estimate of a segment's time, at its present sizes.
    pub fn seconds(&self, segment: usize) -> f64 {
        self.launches[segment].iter().map(|launch| launch.estimate.seconds * launch.dispatches.len() as f64).sum()
    }

    /// The commands of a segment at its present sizes. Those that it had before are void, and must not be running.
    pub fn bind(
        &mut self,
        program: &Program,
        memory: &Memory,
        segment: usize,
        style: Style,
    ) -> Result<(Vec<Command>, Vec<Premise>)> {
        let (plan, mut dispatches, mut premises) = (&program.plan, Vec::new(), Vec::new());
        for launch in &self.launches[segment] {
            let (seconds, slices) = (launch.estimate.seconds, launch.estimate.slices());
            let is_indirect = style == Style::Indirect && launch.has_open_grid(plan) && slices == 1;
            premises.push(Premise { groups: (!is_indirect || launch.groups == 0).then_some(launch.groups), seconds });
            let [dimensions, counts] = launch.spans(plan, &self.sizes)?;
            let grids: Vec<Groups> = match style {
                _ if launch.groups == 0 => continue,
                _ if is_indirect => vec![Groups::Indirect(counts)],
                Style::Whole => vec![Groups::Direct(Grid::of(launch.groups))],
                _ => Grid::slices(launch.groups, slices).map(Groups::Direct).collect(),
            };
            for &own in &launch.dispatches {
                let (position, dispatch) = (self.starts[segment] + own, &plan.segments[segment][own]);
                let arguments = self.arguments(program, memory, position, dispatch);
                let arguments = arguments.map_err(|error| error.in_nodes([&dispatch.origin]))?;
                let (set, pipeline) = (self.sets[position], &program.pipelines[&dispatch.kernel]);
                let storage = arguments.iter().map(|touch| (vk::DescriptorType::STORAGE_BUFFER, touch.span));
                let uniform = (dimensions.bytes > 0).then_some((vk::DescriptorType::UNIFORM_BUFFER, dimensions));
                self.write(set, storage.chain(uniform));
                let (pipeline, layout) = (pipeline.pipeline.handle, pipeline.layout.handle);
                let seconds = seconds / grids.len() as f64;
                let slice = |&groups| Dispatch {
                    pipeline,
                    layout,
                    set,
                    arguments: arguments.clone(),
                    groups,
                    seconds,
                    position,
                };
                dispatches.extend(grids.iter().map(slice));
            }
        }
        dispatches.sort_by_key(|dispatch| dispatch.position);
        Ok((dispatches.into_iter().map(Command::Dispatch).collect(), premises))
    }

    fn arguments(
        &self,
        Program { plan, context, .. }: &Program,
        memory: &Memory,
        position: usize,
        dispatch: &plan::Dispatch,
    ) -> Result<Vec<Touch>> {
        let device = &context.physical.info;
        let most = u64::from(device.gpu.binding_bytes) / WORD_BYTES * WORD_BYTES;
        let argument = |(&id, &writes): (&usize, &bool)| {
            let buffer = &plan.buffers[id];
            let room = if plan.is_status(id) { self.reports.word(position) } else { memory.room(buffer) }?;
            if !buffer.has_open_size() {
                check_binding(room, device)?;
            }
            // A shader may reach narrow elements through whole words. Alignment leaves room for the last one.
            let bytes = room.bytes.next_multiple_of(WORD_BYTES).min(most);
            Ok(Touch { span: if bytes == 0 { memory.spare.whole() } else { Span { bytes, ..room } }, writes })
        };
        dispatch.arguments.iter().zip(&plan.kernels[dispatch.kernel].writes).map(argument).collect()
    }

    fn write(&self, set: vk::DescriptorSet, bound: impl Iterator<Item = (vk::DescriptorType, Span)>) {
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
