//! Records each job once for given dimensions, and submits jobs in batches.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gpu_allocator::MemoryLocation;
use tosac_manifest::vulkan::{self as plan, Plan, shader_path};
use tosac_manifest::{Error, Manifest, Result, Sizes, TensorView};

use crate::barriers::Touch;
use crate::buffer::{Buffer, Span, lay_out};
use crate::context::Context;
use crate::memory::Memory;
use crate::pipeline::Pipeline;
use crate::recording::{Command, Dispatch, Recording};

/// The work of one command buffer. Each job that reads something back reads the status too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Job {
    Upload,
    Segment { segment: usize, is_timed: bool },
    ReadWord(usize),
    Download,
}

const WORD_BYTES: u64 = 4;

/// Host memory for a list of tensors.
struct Staging {
    buffer: Buffer,
    location: MemoryLocation,
    spans: Vec<Span>,
}

impl Staging {
    const PURPOSE: &str = "inputs and outputs";

    fn new(context: &Arc<Context>, location: MemoryLocation) -> Result<Self> {
        Ok(Self { buffer: Buffer::new(context, 0, location, Self::PURPOSE)?, location, spans: Vec::new() })
    }

    /// Makes a span of each length. Returns whether the memory had to move, which voids earlier spans.
    fn prepare(&mut self, context: &Arc<Context>, lengths: &[u64]) -> Result<bool> {
        let (offsets, bytes) = lay_out(lengths.iter().copied());
        let moves = bytes > self.buffer.bytes;
        if moves {
            self.buffer = Buffer::new(context, bytes, self.location, Self::PURPOSE)?;
        }
        let spans = offsets.into_iter().zip(lengths).map(|(offset, &bytes)| self.buffer.span(offset, bytes));
        self.spans = spans.collect::<Result<_>>()?;
        Ok(moves)
    }

    fn bytes(&self, position: usize) -> &[u8] {
        self.buffer.host(self.spans[position])
    }

    fn word(&self, position: usize) -> i32 {
        i32::from_le_bytes(std::array::from_fn(|byte| self.bytes(position)[byte]))
    }
}

/// The positions in [`Executor::words`].
const STATUS: usize = 0;
const VALUE: usize = 1;

pub(crate) struct Executor {
    /// Each with the dimensions that it was recorded for. It is removed when a buffer that it names moves.
    recordings: HashMap<Job, (Sizes, Recording)>,
    queued: Vec<Job>,
    /// During a timed call, the time of each dispatch.
    pub times: Option<Vec<Duration>>,
    pipelines: Vec<Pipeline>,
    memory: Memory,
    inputs: Staging,
    outputs: Staging,
    words: Staging,
    context: Arc<Context>,
}

impl Executor {
    pub fn new(folder: &Path, manifest: &Manifest, plan: &Plan) -> Result<Self> {
        let weights = manifest.open_weights(folder)?;
        let context = Context::new(&plan.needs)?;
        let pipeline = |(position, kernel)| Pipeline::new(&context, kernel, &shader_path(folder, position));
        let mut words = Staging::new(&context, MemoryLocation::GpuToCpu)?;
        words.prepare(&context, &[WORD_BYTES; 2])?;
        Ok(Self {
            recordings: HashMap::new(),
            queued: Vec::new(),
            times: None,
            pipelines: plan.kernels.iter().enumerate().map(pipeline).collect::<Result<_>>()?,
            memory: Memory::new(&context, plan, weights, manifest.weights_bytes)?,
            inputs: Staging::new(&context, MemoryLocation::CpuToGpu)?,
            outputs: Staging::new(&context, MemoryLocation::GpuToCpu)?,
            words,
            context,
        })
    }

    pub fn reset(&mut self, plan: &Plan) -> Result<()> {
        let (mut commands, sizes) = (vec![Command::Clear(self.memory.state.whole())], Sizes::new());
        for state in &plan.states {
            let from = self.span(plan, state.initial, &sizes)?;
            commands.push(Command::Copy { from, to: self.span(plan, state.buffer, &sizes)?.first(from.bytes)? });
        }
        Recording::run_once(&self.context, commands)
    }

    /// Starts a call, and forgets what a failed one left queued.
    pub fn begin(&mut self, plan: &Plan, sizes: &Sizes, inputs: &[TensorView]) -> Result<()> {
        self.queued.clear();
        if self.memory.prepare(&self.context, plan, sizes)? {
            self.recordings.clear();
        }
        let lengths: Vec<u64> = inputs.iter().map(|input| input.bytes.len() as u64).collect();
        if self.inputs.prepare(&self.context, &lengths)? {
            self.recordings.remove(&Job::Upload);
        }
        for (input, &span) in inputs.iter().zip(&self.inputs.spans) {
            self.inputs.buffer.host_mut(span).copy_from_slice(input.bytes);
        }
        self.queue(Job::Upload, plan, sizes)
    }

    pub fn queue_segment(&mut self, plan: &Plan, sizes: &Sizes, segment: usize) -> Result<()> {
        self.queue(Job::Segment { segment, is_timed: self.times.is_some() }, plan, sizes)
    }

    /// Runs what is queued, and gives the `i32` at the start of a buffer.
    pub fn read_word(&mut self, plan: &Plan, sizes: &Sizes, buffer: usize) -> Result<i32> {
        self.queue(Job::ReadWord(buffer), plan, sizes)?;
        self.flush(plan)?;
        Ok(self.words.word(VALUE))
    }

    /// Runs what is queued, and brings outputs of these lengths to the host.
    pub fn finish(&mut self, plan: &Plan, sizes: &Sizes, lengths: &[u64]) -> Result<()> {
        if self.outputs.prepare(&self.context, lengths)? {
            self.recordings.remove(&Job::Download);
        }
        self.queue(Job::Download, plan, sizes)?;
        self.flush(plan)
    }

    pub fn output(&self, position: usize) -> &[u8] {
        self.outputs.bytes(position)
    }

    fn queue(&mut self, job: Job, plan: &Plan, sizes: &Sizes) -> Result<()> {
        if self.recordings.get(&job).is_none_or(|(recorded_for, _)| recorded_for != sizes) {
            let recording = Recording::new(&self.context, self.commands(job, plan, sizes)?)?;
            self.recordings.insert(job, (sizes.clone(), recording));
        }
        self.queued.push(job);
        Ok(())
    }

    fn flush(&mut self, plan: &Plan) -> Result<()> {
        let commands: Vec<_> = self.queued.iter().map(|job| self.recordings[job].1.commands).collect();
        // SAFETY: a recording is removed when a buffer that it names moves, and pipelines live as long as `self`.
        unsafe { self.context.submit(&commands) }?;
        for job in self.queued.drain(..) {
            if let Some((timer, times)) = self.recordings[&job].1.timer.as_ref().zip(self.times.as_mut()) {
                timer.add_to(times)?;
            }
        }
        match plan.status.map_or(0, |_| self.words.word(STATUS)) {
            0 => Ok(()),
            code => {
                let fault = plan.faults.get((code as usize).wrapping_sub(1));
                Err(Error(fault.cloned().unwrap_or_else(|| format!("a shader reported the unknown fault {code}"))))
            }
        }
    }

    fn span(&self, plan: &Plan, buffer: usize, sizes: &Sizes) -> Result<Span> {
        self.memory.span(&plan.buffers[buffer], sizes)
    }

    fn commands(&self, job: Job, plan: &Plan, sizes: &Sizes) -> Result<Vec<Command<'_>>> {
        let start_of = |buffer: usize, bytes| self.span(plan, buffer, sizes)?.first(bytes);
        let upload = |(&buffer, &from): (&usize, &Span)| Ok(Command::Copy { from, to: start_of(buffer, from.bytes)? });
        let download = |(&buffer, &to): (&usize, &Span)| Ok(Command::Copy { from: start_of(buffer, to.bytes)?, to });
        let status = plan.status.iter().zip([&self.words.spans[STATUS]]);
        match job {
            Job::Upload => {
                let clear = plan.status.map(|status| start_of(status, WORD_BYTES).map(Command::Clear));
                plan.inputs.iter().zip(&self.inputs.spans).map(upload).chain(clear).collect()
            }
            Job::Segment { segment, is_timed } => {
                let first = is_timed.then(|| plan.segments[..segment].iter().map(Vec::len).sum::<usize>());
                let named = |(position, dispatch): (usize, &plan::Dispatch)| {
                    self.dispatch(dispatch, first.map(|first| first + position), plan, sizes)
                        .map_err(|error| Error(format!("{}: {error}", dispatch.origin)))
                };
                plan.segments[segment].iter().enumerate().map(named).collect()
            }
            Job::ReadWord(buffer) => status.chain([(&buffer, &self.words.spans[VALUE])]).map(download).collect(),
            Job::Download => status.chain(plan.outputs.iter().zip(&self.outputs.spans)).map(download).collect(),
        }
    }

    fn dispatch(
        &self,
        dispatch: &plan::Dispatch,
        timed_as: Option<usize>,
        plan: &Plan,
        sizes: &Sizes,
    ) -> Result<Command<'_>> {
        let kernel = &plan.kernels[dispatch.kernel];
        let argument = |(&buffer, &writes)| Ok(Touch { span: self.binding(self.span(plan, buffer, sizes)?)?, writes });
        let arguments = dispatch.arguments.iter().zip(&kernel.writes).map(argument).collect::<Result<_>>()?;
        let groups = kernel.groups.count(sizes)?;
        if groups > 0 {
            self.check_limits(kernel, sizes)?;
        }
        let mut dimensions = Vec::new();
        for dimension in &kernel.dimensions {
            dimensions.extend((dimension.evaluate(sizes)? as i32).to_le_bytes());
        }
        let pipeline = &self.pipelines[dispatch.kernel];
        Ok(Command::Dispatch(Dispatch { pipeline, arguments, dimensions, groups: groups as u32, timed_as }))
    }

    fn binding(&self, span: Span) -> Result<Span> {
        // A shader may reach narrow elements through whole words. Alignment leaves room for the last one.
        let (device, bytes) = (&self.context.physical.info, span.bytes.next_multiple_of(WORD_BYTES));
        let (name, limit) = (&device.name, device.gpu.binding_bytes);
        match bytes {
            0 => Ok(self.memory.spare.whole()),
            _ if bytes <= limit.into() => Ok(Span { bytes, ..span }),
            _ => Err(Error(format!("a tensor takes {bytes} bytes at these sizes, but {name} binds at most {limit}"))),
        }
    }

    fn check_limits(&self, kernel: &plan::Kernel, sizes: &Sizes) -> Result<()> {
        for magnitude in kernel.magnitudes.iter().chain([&kernel.groups]) {
            if magnitude.evaluate(sizes)? > i32::MAX.into() {
                return Err(Error("these sizes are too large for the 32-bit indices of a shader".into()));
            }
        }
        let device = &self.context.physical.info;
        let Some(limit) = device.loop_limit else { return Ok(()) };
        let iterations = kernel.iterations.count(sizes)?;
        if iterations >= limit {
            return Err(Error(format!(
                "its shader may loop {iterations} times, but {} silently stops at {limit}: use lavapipe 26 or a GPU",
                device.name
            )));
        }
        Ok(())
    }
}
