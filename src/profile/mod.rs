//! Where a model's time goes, beside what the machine can do.

mod folder;
mod sources;

use std::time::{Duration, Instant};

pub(crate) use folder::Dispatches;
use serde::Serialize;
pub(crate) use sources::complete_sources;
use tosac_manifest::TensorView;
use tosac_middle::program::{Program, Step};

use crate::{Compiler, Model, Module, Result};

const FEWEST_CALLS: usize = 3;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// In the order of the program.
    pub dispatches: Vec<DispatchProfile>,
    /// Measured on the same threads, for a processor.
    pub limits: Option<Limits>,
}

/// One run of a kernel, or all its runs in a loop.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DispatchProfile {
    pub kernel: usize,
    /// The nodes of the model that it computes.
    pub nodes: Vec<String>,
    /// The median over the calls.
    pub seconds: f64,
    /// Additions and multiplications in one run, those in lanes that only pad a vector included.
    pub operations: f64,
    /// The data that one run touches, each byte counted once.
    pub bytes: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Limits {
    pub operations_per_second: f64,
    pub memory_bytes_per_second: f64,
}

impl Compiler<'_> {
    /// Compiles a module, and times each dispatch over calls that take about `duration` in all.
    pub fn profile(&self, module: Module, inputs: &[TensorView], duration: Duration) -> Result<Profile> {
        let mut dispatches = self.time_dispatches(self.program(module.clone())?, inputs, duration)?;
        complete_sources(&mut dispatches, &module.graph);
        let Some(limits_program) = self.backend()?.limits_program() else {
            return Ok(Profile { dispatches, limits: None });
        };
        let at_limits = self.time_dispatches(limits_program, &[], Duration::ZERO)?;
        let (reading, multiplying) = (&at_limits[1], &at_limits[2]);
        let limits = Limits {
            operations_per_second: multiplying.operations / multiplying.seconds,
            memory_bytes_per_second: reading.bytes / reading.seconds,
        };
        Ok(Profile { dispatches, limits: Some(limits) })
    }

    fn time_dispatches(
        &self,
        program: Program,
        inputs: &[TensorView],
        duration: Duration,
    ) -> Result<Vec<DispatchProfile>> {
        let mut dispatches = describe(&program);
        let mut model = self.load(vec![program])?;
        (self.progress)("profiling");
        model.call(inputs)?;
        let medians = median_seconds(&mut model, inputs, dispatches.len(), duration)?;
        dispatches.iter_mut().zip(medians).for_each(|(dispatch, seconds)| dispatch.seconds = seconds);
        Ok(dispatches)
    }
}

/// The time of each dispatch of a model that has made its first call.
pub(crate) fn median_seconds(
    model: &mut Model,
    inputs: &[TensorView],
    dispatches: usize,
    duration: Duration,
) -> Result<Vec<f64>> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < FEWEST_CALLS || start.elapsed() < duration {
        let mut times = vec![Duration::ZERO; dispatches];
        model.reset()?;
        model.call_timed(inputs, &mut times)?;
        samples.push(times);
    }
    let median = |position: usize| {
        let mut times: Vec<Duration> = samples.iter().map(|call| call[position]).collect();
        times.select_nth_unstable(samples.len() / 2).1.as_secs_f64()
    };
    Ok((0..dispatches).map(median).collect())
}

/// The dispatches, without times.
pub(crate) fn describe(program: &Program) -> Vec<DispatchProfile> {
    let work: Vec<_> = program.kernels.iter().map(|kernel| kernel.work()).collect();
    let mut dispatches = Vec::new();
    program.visit(&mut |step| {
        let Step::Dispatch(dispatch) = step else { return };
        let (kernel, arguments) = (dispatch.kernel.position(), dispatch.arguments.iter());
        let held: f64 = arguments.map(|&buffer| program.buffer(buffer).bytes().estimate() as f64).sum();
        dispatches.push(DispatchProfile {
            kernel,
            nodes: dispatch.origins.iter().map(|origin| origin.to_string()).collect(),
            seconds: 0.0,
            operations: work[kernel].operations,
            bytes: work[kernel].bytes.min(held),
        });
    });
    dispatches
}
