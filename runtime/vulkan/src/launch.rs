//! What the dispatches of one kernel in one segment have in common: all that follows from a call's sizes.

use std::collections::{BTreeMap, HashSet};

use tosac_manifest::vulkan::{Kernel, Plan};
use tosac_manifest::{Result, Size, Sizes, ensure};

use crate::DeviceInfo;
use crate::buffer::{Buffer, Span, WORD_BYTES};
use crate::grid::Grid;
use crate::memory::Memory;
use crate::pacing::Estimate;
use crate::pipeline::Program;

/// A grid's three counts.
const COUNT_BYTES: u64 = 3 * WORD_BYTES;

#[derive(Default)]
pub(crate) struct Launch {
    kernel: usize,
    /// Where its dimensions lie in the buffer of sizes. Its grid's counts follow them.
    pub offset: u64,
    /// Its dispatches' positions in the segment.
    pub dispatches: Vec<usize>,
    /// Arguments whose places or sizes differ, each with a dispatch that has it.
    arguments: Vec<(usize, usize)>,
    /// As of the last [`Self::resize`].
    pub groups: u32,
    pub estimate: Estimate,
    /// What the buffer of sizes must hold of it.
    pub data: Vec<u8>,
}

/// A driver may read a uniform buffer in whole vectors of four.
fn dimension_bytes(kernel: &Kernel) -> u64 {
    (kernel.dimensions.len() as u64).next_multiple_of(4) * WORD_BYTES
}

impl Launch {
    pub fn all_of(plan: &Plan, segment: usize) -> Vec<Self> {
        let (mut launches, mut seen) = (BTreeMap::new(), HashSet::new());
        for (position, dispatch) in plan.segments[segment].iter().enumerate() {
            let kernel = dispatch.kernel;
            let launch = launches.entry(kernel).or_insert_with(|| Self { kernel, ..Self::default() });
            launch.dispatches.push(position);
            let open = dispatch.arguments.iter().filter(|&&buffer| plan.buffers[buffer].has_open_size());
            let fresh = open.filter(|&&buffer| seen.insert((kernel, &plan.buffers[buffer])));
            launch.arguments.extend(fresh.map(|&buffer| (buffer, position)));
        }
        launches.into_values().collect()
    }

    pub fn has_open_grid(&self, plan: &Plan) -> bool {
        !matches!(plan.kernels[self.kernel].groups, Size::Constant(_))
    }

    /// What it takes of the buffer of sizes.
    pub fn bytes(&self, plan: &Plan) -> u64 {
        dimension_bytes(&plan.kernels[self.kernel]) + if self.has_open_grid(plan) { COUNT_BYTES } else { 0 }
    }

    /// Its dimensions and its counts in that buffer. Either may be empty.
    pub fn spans(&self, plan: &Plan, buffer: &Buffer) -> Result<[Span; 2]> {
        let all = buffer.span(self.offset, self.bytes(plan))?;
        let dimensions = all.first(dimension_bytes(&plan.kernels[self.kernel]))?;
        Ok([dimensions, Span { offset: dimensions.end(), bytes: all.bytes - dimensions.bytes, ..all }])
    }

    /// Checks that the device can run it at these sizes, and takes them on.
    pub fn resize(&mut self, program: &Program, memory: &Memory, segment: usize, sizes: &Sizes) -> Result<()> {
        let (plan, device) = (&program.plan, &program.context.physical.info);
        let origin = |dispatch: usize| [&plan.segments[segment][dispatch].origin];
        let (kernel, first) = (&plan.kernels[self.kernel], self.dispatches[0]);
        let groups = kernel.groups.count(sizes).map_err(|error| error.in_nodes(origin(first)))?;
        (self.groups, self.estimate) = (groups as u32, Estimate::of(kernel, groups as u32, sizes, &device.gpu));
        self.data.clear();
        if groups == 0 {
            return Ok(());
        }
        for &(argument, dispatch) in &self.arguments {
            let span = memory.span(&plan.buffers[argument], sizes);
            span.and_then(|span| check_binding(span, device)).map_err(|error| error.in_nodes(origin(dispatch)))?;
        }
        check_limits(kernel, sizes, device)
            .and_then(|()| self.encode(plan, sizes))
            .map_err(|error| error.in_nodes(origin(first)))
    }

    fn encode(&mut self, plan: &Plan, sizes: &Sizes) -> Result<()> {
        let kernel = &plan.kernels[self.kernel];
        for dimension in &kernel.dimensions {
            self.data.extend((dimension.evaluate(sizes)? as i32).to_le_bytes());
        }
        self.data.resize(dimension_bytes(kernel) as usize, 0);
        if self.has_open_grid(plan) {
            let [columns, rows] = Grid::of(self.groups).count;
            self.data.extend([columns, rows, 1].into_iter().flat_map(u32::to_le_bytes));
        }
        Ok(())
    }
}

pub(crate) fn check_binding(span: Span, device: &DeviceInfo) -> Result<()> {
    let (bytes, name, limit) = (span.bytes.next_multiple_of(WORD_BYTES), &device.name, device.gpu.binding_bytes);
    ensure!(bytes <= limit.into(),
        Device: "a tensor takes {bytes} bytes at these sizes, but {name} binds at most {limit}: \
             compile for these sizes, with --shape or --dim");
    Ok(())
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
