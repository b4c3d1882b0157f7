//! Commands, with the barriers between them, ready for any command buffer.

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use tosac_manifest::Result;

use crate::barriers::{self, Touch};
use crate::buffer::Span;
use crate::grid::Grid;
use crate::pacing;
use crate::timer::Timer;

#[derive(Clone)]
pub(crate) enum Command {
    /// Sets each word of a span.
    Fill(Span, u32),
    /// Sets a span of whole words, and of at most 64 KiB.
    Update(Span, Vec<u8>),
    /// The spans are equally long.
    Copy {
        from: Span,
        to: Span,
    },
    Dispatch(Dispatch),
}

#[derive(Clone, Copy)]
pub(crate) enum Groups {
    /// Not empty.
    Direct(Grid),
    /// The device reads the counts from here, as it starts the dispatch.
    Indirect(Span),
}

#[derive(Clone)]
pub(crate) struct Dispatch {
    pub pipeline: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    pub set: vk::DescriptorSet,
    /// What the set binds.
    pub arguments: Vec<Touch>,
    pub groups: Groups,
    /// An estimate.
    pub seconds: f64,
    /// Counts the dispatches before it in the plan.
    pub position: usize,
}

impl Command {
    fn is_empty(&self) -> bool {
        matches!(self, Self::Fill(span, _) | Self::Update(span, _) | Self::Copy { to: span, .. } if span.bytes == 0)
    }

    fn seconds(&self) -> f64 {
        if let Self::Dispatch(dispatch) = self { dispatch.seconds } else { 0.0 }
    }

    fn touches(&self) -> Vec<Touch> {
        match *self {
            Self::Fill(span, _) | Self::Update(span, _) => vec![Touch { span, writes: true }],
            Self::Copy { from, to } => vec![Touch { span: from, writes: false }, Touch { span: to, writes: true }],
            Self::Dispatch(ref dispatch) => dispatch.arguments.clone(),
        }
    }

    /// # Safety
    /// As for [`Sequence::record`].
    pub unsafe fn record(&self, device: &ash::Device, buffer: vk::CommandBuffer) {
        // SAFETY: every span was checked against its buffer, and the caller answers for the rest.
        unsafe {
            match *self {
                _ if self.is_empty() => {}
                Self::Fill(span, word) => device.cmd_fill_buffer(buffer, span.buffer, span.offset, span.bytes, word),
                Self::Update(span, ref data) => device.cmd_update_buffer(buffer, span.buffer, span.offset, data),
                Self::Copy { from, to } => {
                    let region = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: to.bytes };
                    device.cmd_copy_buffer(buffer, from.buffer, to.buffer, &[region]);
                }
                Self::Dispatch(Dispatch { pipeline, layout, set, groups, .. }) => {
                    let point = vk::PipelineBindPoint::COMPUTE;
                    device.cmd_bind_pipeline(buffer, point, pipeline);
                    device.cmd_bind_descriptor_sets(buffer, point, layout, 0, &[set], &[]);
                    match groups {
                        Groups::Direct(Grid { first: [0, 0], count: [x, y] }) => device.cmd_dispatch(buffer, x, y, 1),
                        Groups::Direct(Grid { first: [column, row], count: [x, y] }) => {
                            device.cmd_dispatch_base(buffer, column, row, 0, x, y, 1);
                        }
                        Groups::Indirect(counts) => device.cmd_dispatch_indirect(buffer, counts.buffer, counts.offset),
                    }
                }
            }
        }
    }
}

/// Who touches memory on one side of a barrier.
#[derive(Clone, Copy)]
pub(crate) enum Party {
    Model,
    /// Dispatches, as they read their dimensions and their grids.
    Sizes,
    Host,
    Application,
}

impl Party {
    /// Its stages, its reads and its writes.
    fn scope(self) -> (Stage, Access, Access) {
        match self {
            Self::Model => (
                Stage::COMPUTE_SHADER | Stage::TRANSFER,
                Access::SHADER_READ | Access::TRANSFER_READ,
                Access::SHADER_WRITE | Access::TRANSFER_WRITE,
            ),
            Self::Sizes => (
                Stage::COMPUTE_SHADER | Stage::DRAW_INDIRECT,
                Access::UNIFORM_READ | Access::INDIRECT_COMMAND_READ,
                Access::empty(),
            ),
            Self::Host => (Stage::HOST, Access::HOST_READ, Access::HOST_WRITE),
            Self::Application => (Stage::ALL_COMMANDS, Access::MEMORY_READ, Access::MEMORY_WRITE),
        }
    }
}

/// # Safety
/// The command buffer is the device's, and is recording, outside a render pass.
pub(crate) unsafe fn barrier(device: &ash::Device, buffer: vk::CommandBuffer, earlier: Party, later: Party) {
    let ((from, _, written), (to, reads, writes)) = (earlier.scope(), later.scope());
    let memory = [vk::MemoryBarrier::default().src_access_mask(written).dst_access_mask(reads | writes)];
    // SAFETY: every queue that computes has these stages.
    unsafe { device.cmd_pipeline_barrier(buffer, from, to, vk::DependencyFlags::empty(), &memory, &[], &[]) }
}

/// Commands that wait for all the model's earlier ones, and for each other where they must.
pub(crate) struct Sequence {
    /// Each with its stage, in the order of those.
    commands: Vec<(usize, Command)>,
}

impl Sequence {
    pub fn new(mut commands: Vec<Command>) -> Result<Self> {
        commands.retain(|command| !command.is_empty());
        let touches: Vec<_> = commands.iter().map(Command::touches).collect();
        let stages = barriers::place(&touches);
        barriers::verify(&touches, &stages)?;
        let mut commands: Vec<_> = stages.into_iter().zip(commands).collect();
        commands.sort_by_key(|(stage, _)| *stage);
        Ok(Self { commands })
    }

    /// Cuts it into parts that each fit in a submission.
    pub fn into_parts(self) -> Vec<Self> {
        let (mut parts, mut starts_part) = (Vec::<Self>::new(), pacing::cutter());
        for (stage, command) in self.commands {
            match (starts_part(command.seconds()), parts.last_mut()) {
                (false, Some(open)) => open.commands.push((stage, command)),
                _ => parts.push(Self { commands: vec![(stage, command)] }),
            }
        }
        parts
    }

    /// An estimate.
    pub fn seconds(&self) -> f64 {
        self.commands.iter().map(|(_, command)| command.seconds()).sum()
    }

    pub fn dispatch_positions(&self) -> Vec<usize> {
        let position = |command: &Command| if let Command::Dispatch(own) = command { Some(own.position) } else { None };
        self.commands.iter().filter_map(|(_, command)| position(command)).collect()
    }

    /// With a timer, which was made for [`Self::dispatch_positions`], no two commands overlap.
    ///
    /// # Safety
    /// As for [`barrier`], and all that the commands name is alive.
    pub unsafe fn record(&self, device: &ash::Device, buffer: vk::CommandBuffer, timer: Option<&Timer>) {
        // SAFETY: the caller answers for the command buffer, and the timer has a query for each dispatch.
        unsafe {
            barrier(device, buffer, Party::Model, Party::Model);
            // Only sizes are updated, and no dispatch counts those among its touches.
            let has_updates = self.commands.iter().any(|(_, command)| matches!(command, Command::Update(..)));
            if has_updates {
                barrier(device, buffer, Party::Sizes, Party::Model);
            }
            let mut stamp = timer.map(|timer| timer.start(buffer));
            let mut last_stage = None;
            for (stage, command) in &self.commands {
                if last_stage.replace(stage).is_some_and(|last| last != stage) || timer.is_some() {
                    barrier(device, buffer, Party::Model, Party::Model);
                }
                command.record(device, buffer);
                if let (Command::Dispatch(_), Some(stamp)) = (command, &mut stamp) {
                    stamp();
                }
            }
            if has_updates {
                barrier(device, buffer, Party::Model, Party::Sizes);
            }
        }
    }
}
