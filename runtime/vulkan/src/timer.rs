//! Times dispatches with timestamp queries.

use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use tosac_manifest::{Result, ensure, error};

use crate::context::{Context, Owned};
use crate::loader::failure;

/// A timestamp before a run of dispatches, and one after each of them.
pub(crate) struct Timer {
    pool: Owned<vk::QueryPool>,
    /// The position of each dispatch in the program.
    positions: Vec<usize>,
}

impl Timer {
    pub fn new(context: &Arc<Context>, positions: Vec<usize>) -> Result<Self> {
        let name = &context.physical.info.name;
        ensure!(context.physical.timestamp_bits > 0, Device: "{name} has no timestamps to time dispatches with");
        let count = positions.len() as u32 + 1;
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(count);
        // SAFETY: the count is positive.
        let made = unsafe { context.device.create_query_pool(&info, None) };
        Ok(Self { pool: context.own(made, ash::Device::destroy_query_pool)?, positions })
    }

    /// Records the first timestamp, and returns a function that records the next.
    ///
    /// # Safety
    /// The command buffer is recording, and stays so while the function is called, once for each dispatch.
    pub unsafe fn start(&self, buffer: vk::CommandBuffer) -> impl FnMut() {
        let (device, pool, mut query) = (&self.pool.context.device, self.pool.handle, 0);
        let mut stamp = move || {
            // SAFETY: the query was reset, and is written once.
            unsafe { device.cmd_write_timestamp(buffer, vk::PipelineStageFlags::BOTTOM_OF_PIPE, pool, query) };
            query += 1;
        };
        // SAFETY: the pool has that many queries.
        unsafe { device.cmd_reset_query_pool(buffer, pool, 0, self.timestamps()) };
        stamp();
        stamp
    }

    fn timestamps(&self) -> u32 {
        self.positions.len() as u32 + 1
    }

    /// Adds each dispatch's time in the last submission, which is over, to its entry.
    pub fn add_to(&self, times: &mut [Duration]) -> Result<()> {
        let (context, mut ticks) = (&self.pool.context, vec![0u64; self.timestamps() as usize]);
        // SAFETY: the pool has that many queries, and each result is 64 bits wide.
        unsafe {
            context.device.get_query_pool_results(self.pool.handle, 0, &mut ticks, vk::QueryResultFlags::TYPE_64)
        }
        .map_err(failure)?;
        let valid = u64::MAX >> (64 - context.physical.timestamp_bits.min(64));
        for (pair, &position) in ticks.windows(2).zip(&self.positions) {
            let nanoseconds = (pair[1].wrapping_sub(pair[0]) & valid) as f64 * context.physical.tick_nanoseconds;
            let time = times.get_mut(position).ok_or_else(|| error!(Device: "there are more dispatches than times"))?;
            *time += Duration::from_nanos(nanoseconds as u64);
        }
        Ok(())
    }
}
