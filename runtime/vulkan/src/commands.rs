//! Commands, with the barriers between them, ready for any command buffer.

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use tosac_manifest::Result;
use tosac_manifest::vulkan::GRID_WIDTH;

use crate::barriers::{self, Touch};
use crate::buffer::Span;
use crate::timer::Timer;

pub(crate) enum Command {
    /// Sets each word of a span.
    Fill(Span, u32),
    /// The spans are equally long.
    Copy {
        from: Span,
        to: Span,
    },
    Dispatch(Dispatch),
}

pub(crate) struct Dispatch {
    pub pipeline: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    pub set: vk::DescriptorSet,
    /// What the set binds.
    pub arguments: Vec<Touch>,
    /// Positive.
    pub groups: u32,
    /// Counts the dispatches before it in the plan.
    pub position: usize,
}

impl Command {
    fn is_empty(&self) -> bool {
        matches!(self, Self::Fill(span, _) | Self::Copy { to: span, .. } if span.bytes == 0)
    }

    fn touches(&self) -> Vec<Touch> {
        match *self {
            Self::Fill(span, _) => vec![Touch { span, writes: true }],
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
                Self::Copy { from, to } => {
                    let region = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: to.bytes };
                    device.cmd_copy_buffer(buffer, from.buffer, to.buffer, &[region]);
                }
                Self::Dispatch(Dispatch { pipeline, layout, set, groups, .. }) => {
                    let (point, rows) = (vk::PipelineBindPoint::COMPUTE, groups.div_ceil(GRID_WIDTH));
                    device.cmd_bind_pipeline(buffer, point, pipeline);
                    device.cmd_bind_descriptor_sets(buffer, point, layout, 0, &[set], &[]);
                    device.cmd_dispatch(buffer, groups.div_ceil(rows), rows, 1);
                }
            }
        }
    }
}

/// Who touches memory on one side of a barrier.
#[derive(Clone, Copy)]
pub(crate) enum Party {
    Model,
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
    commands: Vec<Command>,
    barriers: Vec<bool>,
}

impl Sequence {
    pub fn new(mut commands: Vec<Command>) -> Result<Self> {
        commands.retain(|command| !command.is_empty());
        let touches: Vec<_> = commands.iter().map(Command::touches).collect();
        let barriers = barriers::place(&touches);
        barriers::verify(&touches, &barriers)?;
        Ok(Self { commands, barriers })
    }

    pub fn dispatch_positions(&self) -> Vec<usize> {
        let position = |command: &Command| if let Command::Dispatch(own) = command { Some(own.position) } else { None };
        self.commands.iter().filter_map(position).collect()
    }

    /// With a timer, which was made for [`Self::dispatch_positions`], no two commands overlap.
    ///
    /// # Safety
    /// As for [`barrier`], and all that the commands name is alive.
    pub unsafe fn record(&self, device: &ash::Device, buffer: vk::CommandBuffer, timer: Option<&Timer>) {
        // SAFETY: the caller answers for the command buffer, and the timer has a query for each dispatch.
        unsafe {
            barrier(device, buffer, Party::Model, Party::Model);
            let mut stamp = timer.map(|timer| timer.start(buffer));
            for (command, &needs_barrier) in self.commands.iter().zip(&self.barriers) {
                if needs_barrier || timer.is_some() {
                    barrier(device, buffer, Party::Model, Party::Model);
                }
                command.record(device, buffer);
                if let (Command::Dispatch(_), Some(stamp)) = (command, &mut stamp) {
                    stamp();
                }
            }
        }
    }
}
