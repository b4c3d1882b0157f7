//! Records each job once for the places of its buffers, and submits jobs in batches.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use tosac_manifest::vulkan::{self as plan, Step};
use tosac_manifest::{Result, Sizes, TensorView};

use crate::bindings::{Bindings, Premise, Style};
use crate::buffer::{Buffer, Span, WORD_BYTES};
use crate::commands::{Command, Sequence};
use crate::heaps::Usage;
use crate::memory::Memory;
use crate::pipeline::Program;
use crate::queue::Queue;
use crate::staging::Staging;
use crate::timer::Timer;

/// These bound the memory of a batch, however many turns a loop takes.
const MOST_QUEUED: usize = 1 << 22;
const MOST_RESIZES: usize = 1 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Job {
    Reset,
    Upload,
    Segment(usize),
    /// Gives new sizes to a segment that is queued already. The number counts those before it in the batch.
    Resize(usize),
    ReadWord(usize),
    Download,
}

#[derive(Default)]
struct Recording {
    /// The first of them hold the parts.
    buffers: Vec<vk::CommandBuffer>,
    parts: Vec<Part>,
    /// The generation of buffers that the commands are right for, if any.
    generation: Option<u64>,
    is_timed: bool,
}

/// What one command buffer holds.
struct Part {
    /// Of the job's time.
    share: f64,
    timer: Option<Timer>,
}

struct Segment {
    /// Those that its commands depend on.
    dimensions: Vec<String>,
    /// What the device has, if that is known.
    sizes: Option<Sizes>,
    /// Turns indirect once the sizes change. A direct dispatch starts sooner.
    style: Style,
    premises: Vec<Premise>,
    seconds: f64,
    /// Whether a batch may hold it more than once.
    repeats: bool,
    is_queued: bool,
}

pub(crate) struct Executor {
    pub queue: Queue,
    recordings: HashMap<Job, Recording>,
    /// Each with an estimate of its time.
    queued: Vec<(Job, f64)>,
    resizes: usize,
    segments: Vec<Segment>,
    /// During a timed call, the time of each dispatch.
    pub times: Option<Vec<Duration>>,
    bindings: Bindings,
    pub memory: Memory,
    arena_is_for: Option<Sizes>,
    inputs: Staging,
    outputs: Staging,
    /// Where a condition or a size reaches the host.
    word: Buffer,
    pub program: Arc<Program>,
}

impl Executor {
    pub fn new(program: Program, weights: File) -> Result<Self> {
        let Program { plan, context, .. } = &program;
        let new_segment = |segment| Segment {
            dimensions: plan.dimensions_of(segment).into_iter().map(Into::into).collect(),
            sizes: None,
            style: Style::Direct,
            premises: Vec::new(),
            seconds: 0.0,
            repeats: false,
            is_queued: false,
        };
        let mut segments: Vec<Segment> = (0..plan.segments.len()).map(new_segment).collect();
        mark_repeats(&plan.steps, false, &mut segments);
        let mut queue = Queue::new(context)?;
        Ok(Self {
            memory: Memory::new(context, &mut queue, plan, weights)?,
            queue,
            recordings: HashMap::new(),
            queued: Vec::new(),
            resizes: 0,
            segments,
            times: None,
            bindings: Bindings::new(&program)?,
            arena_is_for: None,
            inputs: Staging::new(context, Usage::Upload, plan.inputs.len())?,
            outputs: Staging::new(context, Usage::Readback, plan.outputs.len())?,
            word: Buffer::new(context, WORD_BYTES, Usage::Readback, "a status")?,
            program: Arc::new(program),
        })
    }

    pub fn reset(&mut self) -> Result<()> {
        if self.program.plan.arena.state_bytes == 0 {
            return Ok(());
        }
        self.forget_queued();
        self.queue_job(Job::Reset, 0.0)?;
        self.run_queued()
    }

    /// Also starts the count of calls anew.
    pub fn set_seed(&mut self, seed: u64) -> Result<()> {
        let plan = &self.program.plan;
        let Some(buffer) = plan.random_state else { return Ok(()) };
        let state = self.memory.span(&plan.buffers[buffer], &Sizes::new())?.first(3 * WORD_BYTES)?;
        let word = |position: u64| Span { offset: state.offset + position * WORD_BYTES, bytes: WORD_BYTES, ..state };
        let fills = (0..).zip([seed as u32, (seed >> 32) as u32, 0]).map(|(at, value)| Command::Fill(word(at), value));
        // SAFETY: the state outlives the call.
        unsafe { self.queue.run_once(fills.collect()) }
    }

    pub fn prepare_arena(&mut self, sizes: &Sizes) -> Result<()> {
        if self.arena_is_for.as_ref() != Some(sizes) {
            self.arena_is_for = None;
            self.memory.prepare(&self.program.context, &self.program.plan, sizes)?;
            self.arena_is_for = Some(sizes.clone());
        }
        Ok(())
    }

    /// Starts a call, and forgets what a failed one left queued.
    pub fn begin(&mut self, sizes: &Sizes, inputs: &[TensorView]) -> Result<()> {
        self.queue.check()?;
        self.forget_queued();
        self.prepare_arena(sizes)?;
        let (Program { plan, context, .. }, lengths) =
            (&*self.program, inputs.iter().map(|own| own.bytes.len() as u64));
        self.inputs.prepare(context, lengths, |position| self.memory.room(&plan.buffers[plan.inputs[position]]))?;
        for (position, input) in inputs.iter().enumerate() {
            self.inputs.buffer.host_mut(self.inputs.tensor(position)).copy_from_slice(input.bytes);
        }
        self.inputs.buffer.flush()?;
        self.queue_job(Job::Upload, 0.0)
    }

    pub fn queue_segment(&mut self, sizes: &Sizes, segment: usize) -> Result<()> {
        let (job, own) = (Job::Segment(segment), &self.segments[segment]);
        // A segment has one place for its timestamps.
        if (own.is_queued && self.times.is_some()) || self.queued.len() >= MOST_QUEUED || self.resizes >= MOST_RESIZES {
            self.run_queued()?;
        }
        let own = &mut self.segments[segment];
        let is_alike = |given: &Sizes| own.dimensions.iter().all(|name| given.get(name) == sizes.get(name));
        let has_sizes = own.sizes.as_ref().map(is_alike);
        if has_sizes == Some(false) && own.style == Style::Direct {
            own.style = Style::Indirect;
            self.void(job);
        }
        if has_sizes != Some(true) || !self.is_recorded(job) {
            self.resize(sizes, segment)?;
        }
        self.segments[segment].is_queued = true;
        self.queue_job(job, self.segments[segment].seconds)
    }

    /// Afterwards, the segment's commands are right, or void and not queued.
    fn resize(&mut self, sizes: &Sizes, segment: usize) -> Result<()> {
        let (job, program) = (Job::Segment(segment), self.program.clone());
        self.segments[segment].sizes = None;
        self.make_room(program.plan.arguments_of(segment), sizes)?;
        self.bindings.resize(&program, &self.memory, segment, sizes)?;
        if !self.bindings.still_hold(segment, &self.segments[segment].premises) {
            self.void(job);
        }
        if self.segments[segment].is_queued && !self.is_recorded(job) {
            self.run_queued()?;
        }
        self.segments[segment].seconds = self.bindings.seconds(segment);
        if self.segments[segment].is_queued {
            // The host's view of the buffer stays behind, so the segment's sizes count as unknown.
            let update = Job::Resize(self.resizes);
            self.record(update, self.bindings.size_updates(segment)?)?;
            self.resizes += 1;
            self.queued.push((update, 0.0));
        } else {
            self.bindings.write_sizes(segment)?;
            self.segments[segment].sizes = Some(sizes.clone());
        }
        Ok(())
    }

    /// Runs what is queued, and gives the `i32` at the start of a buffer.
    pub fn read_word(&mut self, buffer: usize) -> Result<i32> {
        self.queue_job(Job::ReadWord(buffer), 0.0)?;
        self.run_queued()?;
        self.word.invalidate().map(|()| self.word.word(self.word.whole()))
    }

    /// Runs what is queued, and brings outputs of these lengths to the host.
    pub fn finish(&mut self, sizes: &Sizes, lengths: impl Iterator<Item = u64> + Clone) -> Result<()> {
        let Program { plan, context, .. } = &*self.program.clone();
        self.make_room(plan.outputs.iter().map(|&output| &plan.buffers[output]), sizes)?;
        self.outputs.prepare(context, lengths, |position| self.memory.room(&plan.buffers[plan.outputs[position]]))?;
        self.queue_job(Job::Download, 0.0)?;
        self.run_queued()?;
        self.outputs.buffer.invalidate()
    }

    pub fn output(&self, position: usize) -> &[u8] {
        self.outputs.buffer.host(self.outputs.tensor(position))
    }

    fn queue_job(&mut self, job: Job, seconds: f64) -> Result<()> {
        if !self.is_recorded(job) {
            self.void(job);
            let commands = self.commands(job)?;
            self.record(job, commands)?;
        }
        self.queued.push((job, seconds));
        Ok(())
    }

    fn forget_queued(&mut self) {
        self.queued.clear();
        self.resizes = 0;
        self.segments.iter_mut().for_each(|segment| segment.is_queued = false);
    }

    fn generation(&self, job: Job) -> u64 {
        match job {
            Job::Reset | Job::Resize(_) => 0,
            Job::Upload => self.memory.generation + self.inputs.generation,
            Job::Segment(_) | Job::ReadWord(_) => self.memory.generation,
            Job::Download => self.memory.generation + self.outputs.generation,
        }
    }

    fn is_timed(&self, job: Job) -> bool {
        self.times.is_some() && matches!(job, Job::Segment(_))
    }

    fn is_recorded(&self, job: Job) -> bool {
        let recording = self.recordings.get(&job);
        recording.is_some_and(|own| own.generation == Some(self.generation(job)) && own.is_timed == self.is_timed(job))
    }

    fn void(&mut self, job: Job) {
        self.recordings.entry(job).or_default().generation = None;
    }

    /// Enlarges the growing slots that are too small for some buffers, once what is queued has run.
    fn make_room<'a>(&mut self, buffers: impl Iterator<Item = &'a plan::Buffer>, sizes: &Sizes) -> Result<()> {
        let shortfalls = self.memory.shortfalls(buffers, sizes)?;
        if !shortfalls.is_empty() && !self.queued.is_empty() {
            self.run_queued()?;
        }
        for (slot, bytes) in shortfalls {
            self.memory.grow(&self.program.context, slot, bytes, Some(&mut self.queue))?;
        }
        Ok(())
    }

    /// The job is not queued.
    fn record(&mut self, job: Job, commands: Vec<Command>) -> Result<()> {
        let whole = Sequence::new(commands)?;
        let (seconds, generation, is_timed) = (whole.seconds(), self.generation(job), self.is_timed(job));
        let repeats = matches!(job, Job::Segment(segment) if self.segments[segment].repeats);
        let recording = self.recordings.entry(job).or_default();
        recording.parts.clear();
        for (position, part) in whole.into_parts().iter().enumerate() {
            if position == recording.buffers.len() {
                recording.buffers.push(self.queue.command_buffer()?);
            }
            let timer = is_timed.then(|| Timer::new(&self.program.context, part.dispatch_positions())).transpose()?;
            // SAFETY: the command buffer is the queue's, and the spans were just taken from live buffers.
            unsafe { self.queue.record(recording.buffers[position], part, timer.as_ref(), repeats) }?;
            recording.parts.push(Part { share: if seconds > 0.0 { part.seconds() / seconds } else { 0.0 }, timer });
        }
        (recording.generation, recording.is_timed) = (Some(generation), is_timed);
        Ok(())
    }

    /// Waits for the device, and fails if a shader reported a fault.
    fn run_queued(&mut self) -> Result<()> {
        let parts_of = |&(job, seconds): &(Job, f64)| {
            let Recording { buffers, parts, .. } = &self.recordings[&job];
            buffers.iter().zip(parts).map(move |(&buffer, part)| (buffer, part.share * seconds))
        };
        // SAFETY: each was recorded for the present buffers. A plan has each segment once, and a loop that is not
        // counted waits in every turn, so only those that were recorded to repeat are there twice.
        unsafe { self.queue.run(self.queued.iter().flat_map(parts_of)) }?;
        self.resizes = 0;
        for (job, _) in self.queued.drain(..) {
            if let Job::Segment(segment) = job {
                self.segments[segment].is_queued = false;
            }
            if let Some(times) = &mut self.times {
                let mut timers = self.recordings[&job].parts.iter().flat_map(|part| &part.timer);
                timers.try_for_each(|timer| timer.add_to(times))?;
            }
        }
        let reports = &mut self.bindings.reports;
        reports.check(&self.program.plan).or_else(|fault| reports.clear().and(Err(fault)))
    }

    fn commands(&mut self, job: Job) -> Result<Vec<Command>> {
        let (plan, memory) = (&self.program.plan, &self.memory);
        let room = |buffer: usize| memory.room(&plan.buffers[buffer]);
        let upload = |(buffer, from): (usize, Span)| Ok(Command::Copy { from, to: room(buffer)?.first(from.bytes)? });
        let download = |(&buffer, &to): (&usize, &Span)| Ok(Command::Copy { from: room(buffer)?.first(to.bytes)?, to });
        match job {
            Job::Reset => {
                let initial = plan.states.iter().map(|state| upload((state.buffer, room(state.initial)?)));
                [Ok(Command::Fill(memory.state.whole(), 0))].into_iter().chain(initial).collect()
            }
            Job::Upload => plan.inputs.iter().copied().zip(self.inputs.spans.iter().copied()).map(upload).collect(),
            Job::Segment(segment) => {
                let own = &mut self.segments[segment];
                let (commands, premises) = self.bindings.bind(&self.program, memory, segment, own.style)?;
                own.premises = premises;
                Ok(commands)
            }
            Job::Resize(_) => unreachable!("it is recorded each time"),
            Job::ReadWord(buffer) => Ok(vec![Command::Copy {
                from: memory.word(&plan.buffers[buffer])?,
                to: self.word.span(0, WORD_BYTES)?,
            }]),
            Job::Download => plan.outputs.iter().zip(&self.outputs.spans).map(download).collect(),
        }
    }
}

/// The turns of a counted loop are queued with no wait between them.
fn mark_repeats(steps: &[Step], repeats: bool, segments: &mut [Segment]) {
    for step in steps {
        match step {
            Step::Segment(segment) => segments[*segment].repeats = repeats,
            Step::If { then_steps: first, else_steps: second, .. } | Step::While { test: first, body: second, .. } => {
                let repeats = repeats || matches!(step, Step::While { turns: Some(_), .. });
                [first, second].into_iter().for_each(|nested| mark_repeats(nested, repeats, segments));
            }
            Step::Check { .. } | Step::ReadSize { .. } | Step::SetSize { .. } => {}
        }
    }
}
