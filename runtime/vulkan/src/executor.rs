//! Records each job once for given dimensions, and submits jobs in batches.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use tosac_manifest::vulkan::Plan;
use tosac_manifest::{Result, Sizes, TensorView, error};

use crate::bindings::Bindings;
use crate::buffer::{Buffer, Span, WORD_BYTES, lay_out};
use crate::commands::{Command, Sequence};
use crate::context::Context;
use crate::heaps::Usage;
use crate::memory::Memory;
use crate::pipeline::Program;
use crate::queue::Queue;
use crate::timer::Timer;

/// The work of one command buffer. Each job that reads something back reads the status too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Job {
    Reset,
    Upload,
    Segment(usize),
    ReadWord(usize),
    Download,
}

struct Recording {
    commands: vk::CommandBuffer,
    /// The dimensions and the generation of buffers that the commands are right for, if any.
    valid_for: Option<(Sizes, u64)>,
    timer: Option<Timer>,
}

/// Host memory for a list of tensors.
struct Staging {
    buffer: Buffer,
    usage: Usage,
    spans: Vec<Span>,
    /// Changes with the buffer.
    generation: u64,
}

impl Staging {
    const PURPOSE: &str = "inputs and outputs";

    fn new(context: &Arc<Context>, usage: Usage) -> Result<Self> {
        Ok(Self { buffer: Buffer::new(context, 0, usage, Self::PURPOSE)?, usage, spans: Vec::new(), generation: 0 })
    }

    /// Makes a span of each length.
    fn prepare(&mut self, context: &Arc<Context>, lengths: impl Iterator<Item = u64> + Clone) -> Result<()> {
        if self.spans.iter().map(|span| span.bytes).eq(lengths.clone()) {
            return Ok(());
        }
        let (offsets, bytes) = lay_out(lengths.clone());
        if bytes > self.buffer.bytes {
            self.buffer = Buffer::grown(context, self.buffer.bytes, bytes, self.usage, Self::PURPOSE)?;
            self.generation += 1;
        }
        let spans = offsets.into_iter().zip(lengths).map(|(offset, bytes)| self.buffer.span(offset, bytes));
        self.spans = spans.collect::<Result<_>>()?;
        Ok(())
    }
}

/// The positions in [`Executor::words`].
const STATUS: usize = 0;
const VALUE: usize = 1;

pub(crate) struct Executor {
    pub queue: Queue,
    recordings: HashMap<Job, Recording>,
    queued: Vec<Job>,
    /// For each segment, the dimensions that its commands depend on, besides the places of buffers.
    segment_dimensions: Vec<Vec<String>>,
    /// During a timed call, the time of each dispatch.
    pub times: Option<Vec<Duration>>,
    bindings: Bindings,
    pub memory: Memory,
    arena_is_for: Option<Sizes>,
    inputs: Staging,
    outputs: Staging,
    words: Staging,
    pub program: Arc<Program>,
}

impl Executor {
    pub fn new(program: Program, weights: File) -> Result<Self> {
        let context = &program.context;
        let (mut queue, mut words) = (Queue::new(context)?, Staging::new(context, Usage::Readback)?);
        words.prepare(context, [WORD_BYTES; 2].into_iter())?;
        let dimensions_of = |segment| program.plan.dimensions_of(segment).into_iter().map(Into::into).collect();
        Ok(Self {
            memory: Memory::new(context, &mut queue, &program.plan, weights)?,
            queue,
            recordings: HashMap::new(),
            queued: Vec::new(),
            segment_dimensions: (0..program.plan.segments.len()).map(dimensions_of).collect(),
            times: None,
            bindings: Bindings::new(&program)?,
            arena_is_for: None,
            inputs: Staging::new(context, Usage::Upload)?,
            outputs: Staging::new(context, Usage::Readback)?,
            words,
            program: Arc::new(program),
        })
    }

    pub fn reset(&mut self) -> Result<()> {
        if self.program.plan.arena.state_bytes == 0 {
            return Ok(());
        }
        self.queued.clear();
        self.queue(Job::Reset, &Sizes::new())?;
        self.submit()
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
        self.queued.clear();
        self.prepare_arena(sizes)?;
        self.inputs.prepare(&self.program.context, inputs.iter().map(|input| input.bytes.len() as u64))?;
        for (input, &span) in inputs.iter().zip(&self.inputs.spans) {
            self.inputs.buffer.host_mut(span).copy_from_slice(input.bytes);
        }
        self.inputs.buffer.flush()?;
        self.queue(Job::Upload, sizes)
    }

    pub fn queue_segment(&mut self, sizes: &Sizes, segment: usize) -> Result<()> {
        self.queue(Job::Segment(segment), sizes)
    }

    /// Runs what is queued, and gives the `i32` at the start of a buffer.
    pub fn read_word(&mut self, sizes: &Sizes, buffer: usize) -> Result<i32> {
        self.queue(Job::ReadWord(buffer), sizes)?;
        self.submit_and_check()?;
        Ok(self.words.buffer.word(self.words.spans[VALUE]))
    }

    /// Runs what is queued, and brings outputs of these lengths to the host.
    pub fn finish(&mut self, sizes: &Sizes, lengths: impl Iterator<Item = u64> + Clone) -> Result<()> {
        self.outputs.prepare(&self.program.context, lengths)?;
        self.queue(Job::Download, sizes)?;
        self.submit_and_check()?;
        self.outputs.buffer.invalidate()
    }

    pub fn output(&self, position: usize) -> &[u8] {
        self.outputs.buffer.host(self.outputs.spans[position])
    }

    fn queue(&mut self, job: Job, sizes: &Sizes) -> Result<()> {
        let is_timed = self.times.is_some() && matches!(job, Job::Segment(_));
        let is_alike = |recorded: &Sizes| match job {
            Job::Reset | Job::Upload | Job::ReadWord(_) => true,
            Job::Segment(segment) => {
                self.segment_dimensions[segment].iter().all(|name| recorded.get(name) == sizes.get(name))
            }
            Job::Download => recorded == sizes,
        };
        let is_right = |recording: &Recording| {
            recording.timer.is_some() == is_timed
                && recording.valid_for.as_ref().is_some_and(|own| own.1 == self.generation(job) && is_alike(&own.0))
        };
        if !self.recordings.get(&job).is_some_and(is_right) {
            self.make_room(job, sizes)?;
            let generation = self.generation(job);
            self.record(job, sizes, is_timed)?.valid_for = Some((sizes.clone(), generation));
        }
        self.queued.push(job);
        Ok(())
    }

    fn generation(&self, job: Job) -> u64 {
        match job {
            Job::Reset => 0,
            Job::Upload => self.memory.generation + self.inputs.generation,
            Job::Segment(_) | Job::ReadWord(_) => self.memory.generation,
            Job::Download => self.memory.generation + self.outputs.generation,
        }
    }

    /// Enlarges the growing slots that are too small for a job, once what is queued has run.
    fn make_room(&mut self, job: Job, sizes: &Sizes) -> Result<()> {
        let plan = &self.program.plan;
        let shortfalls = match job {
            Job::Segment(segment) => self.memory.shortfalls(plan.arguments_of(segment), sizes)?,
            Job::Download => self.memory.shortfalls(plan.outputs.iter().map(|&output| &plan.buffers[output]), sizes)?,
            Job::Reset | Job::Upload | Job::ReadWord(_) => return Ok(()),
        };
        if !shortfalls.is_empty() && !self.queued.is_empty() {
            self.submit()?;
        }
        for (slot, bytes) in shortfalls {
            self.memory.grow(&self.program.context, slot, bytes, Some(&mut self.queue))?;
        }
        Ok(())
    }

    fn record(&mut self, job: Job, sizes: &Sizes, is_timed: bool) -> Result<&mut Recording> {
        self.recordings.entry(job).and_modify(|recording| recording.valid_for = None);
        let commands = Sequence::new(self.commands(job, sizes)?)?;
        let recording = match self.recordings.entry(job) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Recording { commands: self.queue.command_buffer()?, valid_for: None, timer: None })
            }
        };
        recording.timer =
            is_timed.then(|| Timer::new(&self.program.context, commands.dispatch_positions())).transpose()?;
        // SAFETY: the command buffer is the queue's, and the spans were just taken from live buffers.
        unsafe { self.queue.record(recording.commands, &commands, recording.timer.as_ref()) }?;
        Ok(recording)
    }

    fn submit(&mut self) -> Result<()> {
        // SAFETY: each was recorded for the present buffers. A plan has each segment once, and a loop submits
        // in every turn, so none is there twice.
        unsafe { self.queue.run(self.queued.iter().map(|job| self.recordings[job].commands)) }?;
        for job in self.queued.drain(..) {
            if let Some((timer, times)) = self.recordings[&job].timer.as_ref().zip(self.times.as_mut()) {
                timer.add_to(times)?;
            }
        }
        Ok(())
    }

    fn submit_and_check(&mut self) -> Result<()> {
        self.submit()?;
        check_status(&self.program.plan, &self.words.buffer, self.words.spans[STATUS])
    }

    fn commands(&mut self, job: Job, sizes: &Sizes) -> Result<Vec<Command>> {
        let (plan, memory) = (&self.program.plan, &self.memory);
        let span = |buffer: usize| memory.span(&plan.buffers[buffer], sizes);
        let upload = |(buffer, from): (usize, Span)| Ok(Command::Copy { from, to: span(buffer)?.first(from.bytes)? });
        let download = |(&buffer, &to): (&usize, &Span)| Ok(Command::Copy { from: span(buffer)?.first(to.bytes)?, to });
        let status = plan.status.iter().zip([&self.words.spans[STATUS]]);
        match job {
            Job::Reset => {
                let initial = plan.states.iter().map(|state| upload((state.buffer, span(state.initial)?)));
                [Ok(Command::Fill(memory.state.whole(), 0))].into_iter().chain(initial).collect()
            }
            Job::Upload => {
                let clear = plan.status.map(|status| Ok(Command::Fill(span(status)?.first(WORD_BYTES)?, 0)));
                plan.inputs.iter().copied().zip(self.inputs.spans.iter().copied()).map(upload).chain(clear).collect()
            }
            Job::Segment(segment) => self.bindings.bind(&self.program, memory, segment, sizes),
            Job::ReadWord(buffer) => {
                let word =
                    Command::Copy { from: memory.word(&plan.buffers[buffer], sizes)?, to: self.words.spans[VALUE] };
                status.map(download).chain([Ok(word)]).collect()
            }
            Job::Download => status.chain(plan.outputs.iter().zip(&self.outputs.spans)).map(download).collect(),
        }
    }
}

/// Hands what the device wrote in `words` to the host, and fails if `status` holds a shader's fault.
pub(crate) fn check_status(plan: &Plan, words: &Buffer, status: Span) -> Result<()> {
    words.invalidate()?;
    match plan.status.map_or(0, |_| words.word(status)) {
        0 => Ok(()),
        code => match plan.faults.get((code as usize).wrapping_sub(1)) {
            Some(fault) => Err(error!(Input: "{fault}")),
            None => Err(error!(Input: "a shader reported the unknown fault {code}")),
        },
    }
}
