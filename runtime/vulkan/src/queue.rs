//! Records command buffers, submits them in batches, and makes sure that they ran.

use std::sync::Arc;

use ash::vk;
use tosac_manifest::{Error, Result, error};

use crate::buffer::{Buffer, WORD_BYTES};
use crate::commands::{Command, Party, Sequence, barrier};
use crate::context::{Context, Owned};
use crate::heaps::Usage;
use crate::loader::failure;
use crate::pacing;
use crate::timer::Timer;

/// Between calls of its methods, the device uses nothing that was submitted here.
pub(crate) struct Queue {
    pool: Owned<vk::CommandPool>,
    fence: Owned<vk::Fence>,
    batch: Vec<vk::CommandBuffer>,
    /// Ends each batch: sets `mark`, and hands all that was written to the host.
    closing: vk::CommandBuffer,
    /// Vulkan lets the wait on a lost device succeed, so only this shows that a batch ran to its end.
    mark: Buffer,
    scratch: vk::CommandBuffer,
    /// Once a batch has gone astray, no later result can be trusted.
    loss: Option<Error>,
}

impl Queue {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let device = &context.device;
        let pool = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER)
            .queue_family_index(context.physical.queue_family);
        // SAFETY: the family is that of the device's queue.
        let pool =
            context.own(unsafe { device.create_command_pool(&pool, None) }, ash::Device::destroy_command_pool)?;
        // SAFETY: the description has no flags.
        let fence =
            context.own(unsafe { device.create_fence(&Default::default(), None) }, ash::Device::destroy_fence)?;
        let mark = Buffer::new(context, WORD_BYTES, Usage::Readback, "a status")?;
        let (closing, scratch) = Default::default();
        let mut queue = Self { pool, fence, batch: Vec::new(), closing, mark, scratch, loss: None };
        (queue.closing, queue.scratch) = (queue.command_buffer()?, queue.command_buffer()?);
        let set_mark = Sequence::new(vec![Command::Fill(queue.mark.span(0, WORD_BYTES)?, 1)])?;
        // SAFETY: the mark lives as long as the command buffer.
        unsafe {
            queue.fill(queue.closing, Default::default(), |buffer| {
                set_mark.record(device, buffer, None);
                barrier(device, buffer, Party::Model, Party::Host);
            })?;
        }
        Ok(queue)
    }

    /// It lives as long as the queue.
    pub fn command_buffer(&mut self) -> Result<vk::CommandBuffer> {
        let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool.handle).command_buffer_count(1);
        // SAFETY: nobody else has the pool.
        Ok(unsafe { self.pool.context.device.allocate_command_buffers(&info) }.map_err(failure)?[0])
    }

    /// Replaces what a command buffer holds. One that `repeats` may be in a batch several times.
    ///
    /// # Safety
    /// The command buffer is this queue's, and all that the commands name is alive.
    pub unsafe fn record(
        &mut self,
        buffer: vk::CommandBuffer,
        commands: &Sequence,
        timer: Option<&Timer>,
        repeats: bool,
    ) -> Result<()> {
        let usage = if repeats { vk::CommandBufferUsageFlags::SIMULTANEOUS_USE } else { Default::default() };
        // SAFETY: the caller's promise.
        unsafe { self.fill(buffer, usage, |buffer| commands.record(&self.pool.context.device, buffer, timer)) }
    }

    /// # Safety
    /// The command buffer is this queue's, and no other thread uses the queue.
    unsafe fn fill(
        &self,
        buffer: vk::CommandBuffer,
        usage: vk::CommandBufferUsageFlags,
        record: impl FnOnce(vk::CommandBuffer),
    ) -> Result<()> {
        let device = &self.pool.context.device;
        // SAFETY: it is not pending, and its pool lets it be reset as it begins.
        unsafe {
            device
                .begin_command_buffer(buffer, &vk::CommandBufferBeginInfo::default().flags(usage))
                .map_err(failure)?;
            record(buffer);
            device.end_command_buffer(buffer).map_err(failure)
        }
    }

    /// Records commands, runs them, and waits.
    ///
    /// # Safety
    /// All that they name is alive.
    pub unsafe fn run_once(&mut self, commands: Vec<Command>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.record(self.scratch, &Sequence::new(commands)?, None, false)?;
            self.run([(self.scratch, 0.0)])
        }
    }

    /// Runs command buffers, and waits for them. Their estimated times decide how many submissions that takes.
    ///
    /// # Safety
    /// Each is recorded, and given once unless it repeats. All that it names is alive.
    pub unsafe fn run(&mut self, buffers: impl IntoIterator<Item = (vk::CommandBuffer, f64)>) -> Result<()> {
        self.check()?;
        let (context, fence, mark) = (&self.pool.context, self.fence.handle, self.mark.span(0, WORD_BYTES)?);
        self.mark.host_mut(mark).fill(0);
        self.mark.flush()?;
        // SAFETY: the fence is not in use.
        unsafe { context.device.reset_fences(&[fence]) }.map_err(failure)?;
        let mut has_started = false;
        let mut submit = |batch: &mut Vec<vk::CommandBuffer>, fence| {
            // SAFETY: the caller answers for the commands, and all that starts is waited for below.
            unsafe {
                context.device.queue_submit(context.queue, &[vk::SubmitInfo::default().command_buffers(batch)], fence)
            }?;
            has_started = true;
            batch.clear();
            Ok(())
        };
        self.batch.clear();
        let mut starts_submission = pacing::cutter();
        let earlier = buffers.into_iter().chain([(self.closing, 0.0)]).try_for_each(|(buffer, seconds)| {
            if starts_submission(seconds) {
                submit(&mut self.batch, vk::Fence::null())?;
            }
            self.batch.push(buffer);
            Ok(())
        });
        let waited = match earlier.and_then(|()| submit(&mut self.batch, fence)) {
            // SAFETY: the fence was just submitted.
            Ok(()) => unsafe { context.device.wait_for_fences(&[fence], true, u64::MAX) },
            Err(result) if has_started || result == vk::Result::ERROR_DEVICE_LOST => Err(result),
            // Nothing was submitted, so a later call may succeed.
            Err(other) => return Err(failure(other)),
        };
        let has_run = waited.map_err(failure).and_then(|()| self.mark.invalidate()).map(|()| self.mark.word(mark) == 1);
        if has_run != Ok(true) {
            // SAFETY: the queue is this thread's for now. Whatever the answer, nothing is running afterwards.
            let _ = unsafe { context.device.queue_wait_idle(context.queue) };
            self.loss = Some(has_run.err().unwrap_or_else(|| failure(vk::Result::ERROR_DEVICE_LOST)));
        }
        self.check()?;
        context.loader.check_validation()
    }

    pub fn check(&self) -> Result<()> {
        self.loss.as_ref().map_or(Ok(()), |loss| Err(error!(DeviceLost: "{loss}; load the model again")))
    }
}
