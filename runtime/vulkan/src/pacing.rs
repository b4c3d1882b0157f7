//! Estimates how long a dispatch takes, so that no submission runs until a driver's watchdog ends it.

use tosac_manifest::Sizes;
use tosac_manifest::vulkan::{DeviceKind, Gpu, Kernel};

/// What a submission aims at. Watchdogs allow from about half a second, so an estimate may be several times too low.
pub(crate) const SUBMISSION_SECONDS: f64 = 0.05;

/// To start a dispatch, and to wait for it at a barrier.
const DISPATCH_SECONDS: f64 = 5e-6;
/// The threads that a compute unit advances at once, and the fewest that a group takes.
const LANES_PER_UNIT: f64 = 64.0;
const LEAST_THREADS: u32 = 32;
/// The instructions that one lane gets through in a second: well below the clock's rate.
const DISCRETE_RATE: f64 = 2.5e8;
const OTHER_RATE: f64 = 6e7;
/// A slice of a dispatch has at least this many threads for each lane, which hide the latency of memory.
const LEAST_WAVES: f64 = 32.0;

#[derive(Clone, Copy, Default)]
pub(crate) struct Estimate {
    pub seconds: f64,
    /// How many threads each of the device's lanes runs.
    waves: f64,
}

impl Estimate {
    /// A software driver has no watchdog, so its work counts as nothing.
    pub fn of(kernel: &Kernel, groups: u32, sizes: &Sizes, gpu: &Gpu) -> Self {
        if groups == 0 || gpu.is_software() {
            return Self::default();
        }
        let threads = f64::from(groups) * f64::from(kernel.threads.max(LEAST_THREADS));
        let waves = (threads / (f64::from(gpu.units()) * LANES_PER_UNIT)).ceil();
        let instructions = kernel.instructions.as_ref().map_or(0, |own| own.count(sizes).unwrap_or(u64::MAX));
        let rate = if gpu.kind == DeviceKind::Discrete { DISCRETE_RATE } else { OTHER_RATE };
        Self { seconds: DISPATCH_SECONDS + waves * instructions as f64 / rate, waves }
    }

    /// Into how many submissions the dispatch's groups are shared out.
    pub fn slices(self) -> u32 {
        (self.seconds / SUBMISSION_SECONDS).ceil().min(self.waves / LEAST_WAVES).max(1.0) as u32
    }
}

/// Says of each piece of work in turn, given its time, whether it starts a further submission.
pub(crate) fn cutter() -> impl FnMut(f64) -> bool {
    let mut so_far = 0.0;
    move |seconds| {
        let starts = so_far > 0.0 && seconds > 0.0 && so_far + seconds > SUBMISSION_SECONDS;
        so_far = if starts { seconds } else { so_far + seconds };
        starts
    }
}
