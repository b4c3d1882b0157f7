//! Schedules for microcontrollers: one thread, little code and, above all, little memory.
//!
//! Every kernel writes its result from first element to last, so that the planner can lay it over its input.

mod chain;
mod depthwise;
mod dots;
mod layer;
mod panels;
mod taps;

use std::cell::RefCell;
use std::collections::BTreeSet;

use chain::Chain;
use layer::Layer;
use tosac_middle::kernel::{Access, Builder};
use tosac_middle::linalg::Function;
use tosac_middle::program::{BufferId, MemoryPlan, Packing, Program, Role, Step, plan_memory};
use tosac_middle::schedule::{Attention, Point, ProgramBuilder, Scheduled, Scheduler, Stage, Winners, build_program};
use tosac_middle::{Expr, Result, ensure, error};

use crate::Cpu;

/// Each link that is tried schedules the whole model again.
const MOST_LINKS: usize = 8;
/// Chains cost time and code, so they must save one part of the arena in this many.
const WORTHWHILE_PART: u64 = 16;

/// That of the widest element.
const ALIGNMENT: u64 = 8;
/// For the weights, which become text, and for the arena, whose offsets have 32 bits.
const MOST_BYTES: u64 = 64 << 20;

/// The smallest arena.
pub fn plan_firmware_memory(program: &Program) -> Result<MemoryPlan> {
    let plan = plan_memory(program, ALIGNMENT, Packing::Overlapping)?;
    ensure!(
        plan.growing.count() == 0,
        "a size depends on the data and has no bound, but a microcontroller's arena is static"
    );
    let unbounded = || error!("a microcontroller needs a bound on each open dimension: give --shape or --dim");
    for (what, bytes) in [("weights", plan.weights_bytes), ("arena", plan.arena_bytes().ok_or_else(unbounded)?)] {
        ensure!(bytes <= MOST_BYTES, "the {what} would take {bytes} bytes, over a microcontroller's limit of 64 MiB");
    }
    Ok(plan)
}

/// Links the layer that needs most memory to a neighbour, for as long as that helps.
pub fn schedule(function: &Function, cpu: &Cpu) -> Result<Scheduled> {
    let (plain, stages) = build(function, cpu, &BTreeSet::new())?;
    let mut best = Trial::new(plain, BTreeSet::new())?;
    let (possible, mut current) = (possible_links(&best.program, &stages), best.clone());
    for _ in 0..MOST_LINKS {
        let mut trials = Vec::new();
        for link in current.links_at_peak().filter(|link| possible.contains(link)) {
            let links: BTreeSet<usize> = current.links.iter().copied().chain([link]).collect();
            trials.push(Trial::new(build(function, cpu, &links)?.0, links)?);
        }
        match trials.into_iter().min_by_key(Trial::worst_needs) {
            Some(trial) if trial.worst_needs() < current.worst_needs() => current = trial,
            _ => break,
        }
        if current.arena_bytes < best.arena_bytes - best.arena_bytes / WORTHWHILE_PART {
            best = current.clone();
        }
    }
    Ok(Scheduled { program: best.program, decisions: Vec::new() })
}

/// A link `k` chains the dispatches that are numbered `k` and `k + 1` when there are no links.
#[derive(Clone)]
struct Trial {
    program: Program,
    links: BTreeSet<usize>,
    /// For each dispatch.
    needs: Vec<u64>,
    arena_bytes: u64,
}

impl Trial {
    fn new(program: Program, links: BTreeSet<usize>) -> Result<Self> {
        let plan = plan_firmware_memory(&program)?;
        let of_steps = program.steps.iter().zip(plan.needs.into_iter().skip(1));
        let needs = of_steps.filter(|(step, _)| matches!(step, Step::Dispatch(_))).map(|(_, bytes)| bytes).collect();
        Ok(Self { arena_bytes: plan.fixed_bytes, program, links, needs })
    }

    /// The greatest first, so that lowering one of two equal peaks counts as progress.
    fn worst_needs(&self) -> Vec<u64> {
        let mut needs = self.needs.clone();
        needs.sort_unstable_by(|a, b| b.cmp(a));
        needs
    }

    /// The links that would extend the neediest dispatch at either end.
    fn links_at_peak(&self) -> impl Iterator<Item = usize> {
        let peak = (0..self.needs.len()).max_by_key(|&at| self.needs[at]).unwrap_or(0);
        (0..).filter(|link| !self.links.contains(link)).take(peak + 1).skip(peak.saturating_sub(1))
    }
}

/// Those between neighbours of which the second alone reads what the first alone writes.
fn possible_links(program: &Program, stages: &[(usize, Stage)]) -> BTreeSet<usize> {
    let (mut uses, mut dispatches) = (vec![0; program.buffers.len()], Vec::new());
    for (position, step) in program.steps.iter().enumerate() {
        match step {
            Step::Dispatch(dispatch) => {
                dispatch.arguments.iter().for_each(|buffer| uses[buffer.position()] += 1);
                dispatches.push((position, dispatch));
            }
            Step::Check(_) | Step::SetSize { .. } => {}
            _ => return BTreeSet::new(),
        }
    }
    let is_private = |buffer: BufferId| uses[buffer.position()] == 2 && program.buffer(buffer).role == Role::Temporary;
    let links = stages.windows(2).filter(|pair| {
        let [(first, producer), (second, reader)] = pair else { return false };
        let (position, dispatch) = dispatches[*first];
        let mut arguments = program.kernel(dispatch.kernel).parameters().zip(&dispatch.arguments);
        dispatches[*second].0 == position + 1
            && arguments.all(|((_, access), &buffer)| access != Access::Write || is_private(buffer))
            && Chain::new(&[producer.clone(), reader.clone()]).is_some()
    });
    links.map(|pair| pair[0].0).collect()
}

/// Also returns each stage, with the number that its dispatch has when there are no links.
fn build(function: &Function, cpu: &Cpu, links: &BTreeSet<usize>) -> Result<(Program, Vec<(usize, Stage)>)> {
    let scheduler = Microcontroller { cpu, links, progress: RefCell::default() };
    let program = build_program(function, &scheduler, &Winners::new())?.program;
    Ok((program, scheduler.progress.into_inner().stages))
}

struct Microcontroller<'a> {
    cpu: &'a Cpu,
    links: &'a BTreeSet<usize>,
    progress: RefCell<Progress>,
}

#[derive(Default)]
struct Progress {
    stages: Vec<(usize, Stage)>,
    /// The stages of the chain that is not complete yet.
    waiting: Vec<Stage>,
    /// How many dispatches fewer there are than without links.
    saved: usize,
}

impl Scheduler for Microcontroller<'_> {
    fn threads_per_group(&self) -> usize {
        1
    }

    fn has_static_memory(&self) -> bool {
        true
    }

    fn generic(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()> {
        let mut progress = self.progress.borrow_mut();
        let number = program.dispatches() + progress.saved;
        progress.stages.push((number, stage.clone()));
        progress.waiting.push(stage);
        if self.links.contains(&number) {
            progress.saved += 1;
            return Ok(());
        }
        let stages = std::mem::take(&mut progress.waiting);
        if let Some(chain) = Chain::new(&stages) {
            chain.dispatch(self.cpu, program);
            return Ok(());
        }
        progress.saved -= stages.len() - 1;
        for stage in &stages {
            let (layer, mut b) = (Layer::new(stage, self.cpu, program), Builder::new(Expr::ONE, 1));
            layer.emit(&mut b, &layer.loops(), Point::default());
            program.dispatch(b);
        }
        Ok(())
    }

    fn attention(&self, attention: &Attention, program: &mut ProgramBuilder) -> Result<()> {
        // No microcontroller's vectors hold floats.
        super::attention::schedule(attention, &Cpu::from_name("bare-metal")?, program)
    }
}
