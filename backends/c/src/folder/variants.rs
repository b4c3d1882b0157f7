//! Joins the programs for several processors into one, of which a call follows one stretch.
//!
//! With their steps end to end, one memory plan serves them all. So the arena's size, and the places of inputs and
//! outputs, are the same on every processor, and the variants' scratch overlaps.

use std::collections::HashMap;
use std::io::BufWriter;
use std::ops::Range;

use sha2::{Digest, Sha256};
use tosac_middle::program::{Buffer, BufferId, Dispatch, KernelId, Port, Program, Role, Step};
use tosac_middle::{DType, Result, ensure, error};

use super::Name;
use crate::Cpu;
use tosac_cpu::all_features;
use tosac_manifest::identifier;

/// One processor's part of the joined program.
pub(super) struct Variant {
    pub cpu: Cpu,
    /// Tells its files and its symbols from those of other variants.
    pub suffix: String,
    pub steps: Range<usize>,
    pub kernels: Range<usize>,
    /// Its kernels count their faults from here.
    pub first_fault: usize,
}

impl Variant {
    pub fn needs_features(&self) -> bool {
        !self.cpu.isa.features.is_empty()
    }

    /// The constant in C that says which features its kernels were built with.
    pub fn built_with(&self, name: &Name) -> String {
        format!("{name}_built_with{}", self.suffix)
    }
}

/// What stands for a feature in the driver's sets.
pub(super) fn feature_bit(feature: &str) -> u32 {
    all_features().position(|known| known == feature).map_or(0, |position| 1 << position)
}

pub(super) fn join(programs: Vec<Program>, cpu: &Cpu) -> Result<(Program, Vec<Variant>)> {
    let has_several = programs.len() > 1;
    let (mut joined, mut variants) = (Joined::default(), Vec::new());
    for (program, cpu) in programs.into_iter().zip(cpu.variants()) {
        let Program { steps, kernels, faults, .. } = &joined.program;
        variants.push(Variant {
            suffix: if has_several { format!("_{}", identifier(cpu.isa.name)) } else { String::new() },
            cpu,
            steps: steps.len()..steps.len() + program.steps.len(),
            kernels: kernels.len()..kernels.len() + program.kernels.len(),
            first_fault: faults.len(),
        });
        if variants.len() == 1 {
            joined.program = program;
        } else {
            joined.append(program)?;
        }
    }
    ensure!(!variants.is_empty(), "a folder needs a program");
    Ok((joined.program, variants))
}

type Content = (DType, [u8; 32]);

#[derive(Default)]
struct Joined {
    program: Program,
    constants: HashMap<Content, BufferId>,
}

impl Joined {
    fn append(&mut self, mut other: Program) -> Result<()> {
        ensure!(interface(&self.program) == interface(&other), "the variants disagree about the inputs and outputs");
        if self.constants.is_empty() {
            for (position, buffer) in self.program.buffers.iter().enumerate() {
                self.constants.extend(content(buffer)?.map(|content| (content, BufferId::new(position))));
            }
        }
        let shared = self.shared_buffers(&other);
        let place = |(position, buffer)| match shared.get(&BufferId::new(position)) {
            Some(&own) => Ok(own),
            None => self.add(buffer),
        };
        let places =
            std::mem::take(&mut other.buffers).into_iter().enumerate().map(place).collect::<Result<Vec<_>>>()?;
        let all = &mut self.program;
        other.states.retain(|state| !shared.contains_key(&state.buffer));
        other.visit_buffers(&mut |buffer| *buffer = places[buffer.position()]);
        other.visit_mut(&mut |step| {
            if let Step::Dispatch(Dispatch { kernel, .. }) = step {
                *kernel = KernelId::new(all.kernels.len() + kernel.position());
            }
        });
        all.states.extend(other.states);
        all.status = all.status.or(other.status);
        all.steps.extend(other.steps);
        all.kernels.extend(other.kernels);
        all.faults.extend(other.faults);
        Ok(())
    }

    /// Those of `other` that the joined program already has. An instance stays with one variant, so a state is
    /// shared whatever its layout, if it starts with the same bytes.
    fn shared_buffers(&self, other: &Program) -> HashMap<BufferId, BufferId> {
        let all = &self.program;
        let ports = ports(other).zip(ports(all)).map(|(theirs, own)| (theirs.buffer, own.buffer));
        let states = other.states.iter().zip(&all.states).filter(|(theirs, own)| {
            other.buffer(theirs.buffer) == all.buffer(own.buffer) && theirs.initial.bytes() == own.initial.bytes()
        });
        let states = states.map(|(theirs, own)| (theirs.buffer, own.buffer));
        ports.chain(states).chain(other.status.zip(all.status)).collect()
    }

    fn add(&mut self, buffer: Buffer) -> Result<BufferId> {
        let fresh = BufferId::new(self.program.buffers.len());
        let place = content(&buffer)?.map_or(fresh, |content| *self.constants.entry(content).or_insert(fresh));
        if place == fresh {
            self.program.buffers.push(buffer);
        }
        Ok(place)
    }
}

fn ports(program: &Program) -> impl Iterator<Item = &Port> {
    program.inputs.iter().chain(&program.outputs)
}

fn interface(program: &Program) -> impl PartialEq {
    let ports: Vec<_> = ports(program).map(|port| (&port.name, &port.ty, program.buffer(port.buffer))).collect();
    (ports, &program.carried_sizes)
}

/// A digest of a constant as it is stored.
fn content(buffer: &Buffer) -> Result<Option<Content>> {
    let Role::Constant(weights) = &buffer.role else { return Ok(None) };
    let mut digest = BufWriter::new(Sha256::new());
    let digest = weights.write_to(buffer.dtype, &mut digest).and_then(|()| Ok(digest.into_inner()?));
    let digest = digest.map_err(|cause| error!("cannot arrange the weights: {cause}"))?;
    Ok(Some((buffer.dtype, digest.finalize().into())))
}
