//! Gives every buffer a place in one reused arena, or in the weights file.

mod fixed;
mod lead;
mod liveness;
mod overlapping;
mod slots;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::io::{self, Read, Write};

pub use tosac_manifest::Place;

use super::{BufferId, Program, Role};
use crate::{Expr, Result, Symbol, ensure};
pub use liveness::{Lifetime, lifetimes};
use overlapping::Overlaps;

/// No buffer of constant size is larger, so that sums of sizes stay far from overflow.
const LARGEST_BUFFER_BYTES: u64 = 1 << 40;

/// The arena holds the state, then the other buffers of constant size, then the slots, and then the growing slots.
///
/// An input's place is reused after its last read, and an output's is in use before its first write. So
/// inputs are filled before every call, and outputs are read before the next inputs are filled.
#[derive(Clone, Debug, PartialEq)]
pub struct MemoryPlan {
    /// Every place is a multiple of this.
    pub alignment: u64,
    /// By [`BufferId`].
    pub places: Vec<Place>,
    pub state_bytes: u64,
    /// Where the first slot starts.
    pub fixed_bytes: u64,
    /// Each takes the greatest of its sizes in bytes, rounded up to the alignment.
    pub slots: Vec<Vec<Expr>>,
    pub growing: GrowingSlots,
    /// By [`BufferId`]: the most bytes that it takes in a call, as a formula of what is known as the call starts.
    worst_cases: Vec<Option<Expr>>,
    /// Where the weights file holds the initial value of each of [`Program::states`].
    pub initial_states: Vec<u64>,
    pub weights_bytes: u64,
    /// Only for [`Packing::Overlapping`]: the bytes that must be alive as a call starts, and then at each step.
    pub needs: Vec<u64>,
}

/// The slots of buffers whose sizes depend on data. A driver enlarges one just before a dispatch needs it.
#[derive(Clone, Debug, PartialEq)]
pub struct GrowingSlots {
    /// These come first. Each needs at most the greatest of its sizes, which are known as a call starts.
    pub bounded: Vec<Vec<Expr>>,
    pub unbounded: usize,
}

impl GrowingSlots {
    pub fn count(&self) -> usize {
        self.bounded.len() + self.unbounded
    }
}

/// What the places of buffers with constant sizes aim at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// A small arena.
    Tight,
    /// Buffers that share memory have the same middle. Threads take the halves of each tensor in the same order,
    /// so each then writes over lines that its own side of the machine holds.
    Centred,
    /// The smallest arena. Where the order of a kernel's accesses allows it, its output lies over its input.
    Overlapping,
}

pub fn plan_memory(program: &Program, alignment: u64, packing: Packing) -> Result<MemoryPlan> {
    let mut places = vec![Place::Fixed(0); program.buffers.len()];
    let (mut state_bytes, mut weights_bytes) = (0, 0);
    let take = |end: &mut u64, bytes: u64| std::mem::replace(end, (*end + bytes).next_multiple_of(alignment));
    let (mut fixed, mut open, mut bounded, mut unbounded) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let data_symbols: HashSet<Symbol> = program.data_symbols().collect();
    let worst_cases: Vec<_> = program.buffers.iter().map(|buffer| worst_case(buffer.bytes(), &data_symbols)).collect();
    for (position, (buffer, lifetime)) in program.buffers.iter().zip(lifetimes(program)).enumerate() {
        let Some(elements) = buffer.elements.as_constant() else {
            ensure!(buffer.role != Role::State, "a state of {} elements has no fixed capacity", buffer.elements);
            let (requests, bytes) = match worst_cases[position] {
                None => (&mut unbounded, buffer.bytes()),
                Some(bytes) if buffer.elements.mentions_any(&data_symbols) => (&mut bounded, bytes),
                Some(bytes) => (&mut open, bytes),
            };
            requests.extend(lifetime.map(|lifetime| Request { position, lifetime, bytes }));
            continue;
        };
        let bytes = (elements.max(0) as u64).saturating_mul(buffer.dtype.bytes() as u64);
        ensure!(bytes <= LARGEST_BUFFER_BYTES, "a tensor of {elements} elements is over the limit of 1 TiB");
        match &buffer.role {
            Role::Constant(_) => places[position] = Place::Weights(take(&mut weights_bytes, bytes)),
            Role::State => places[position] = Place::Fixed(take(&mut state_bytes, bytes)),
            _ => {
                let bytes = bytes.next_multiple_of(alignment);
                fixed.extend(lifetime.map(|lifetime| Request { position, lifetime, bytes }));
            }
        }
    }
    let initial_states =
        program.states.iter().map(|state| take(&mut weights_bytes, state.initial.bytes().len() as u64)).collect();
    let (fixed_bytes, needs) = if packing == Packing::Overlapping {
        let overlaps = Overlaps::new(program, fixed, alignment);
        (overlaps.pack(state_bytes, alignment, &mut places), overlaps.needs())
    } else {
        (fixed::pack(fixed, state_bytes, packing, alignment, &mut places), Vec::new())
    };
    let slots = slots::share(open, &mut places, Place::Slot);
    let bounded = slots::share(bounded, &mut places, Place::Growing);
    let unbounded = slots::share(unbounded, &mut places, |slot| Place::Growing(bounded.len() + slot)).len();
    let growing = GrowingSlots { bounded, unbounded };
    Ok(MemoryPlan {
        alignment,
        places,
        state_bytes,
        fixed_bytes,
        slots,
        growing,
        worst_cases,
        initial_states,
        weights_bytes,
        needs,
    })
}

/// One that no machine could hold is as good as none.
fn worst_case(bytes: Expr, data_symbols: &HashSet<Symbol>) -> Option<Expr> {
    let is_absurd = |most: &Expr| *most != bytes && most.lower_bound() > Some(LARGEST_BUFFER_BYTES as i64);
    bytes.greatest_over(data_symbols).filter(|most| !is_absurd(most))
}

/// A buffer that needs a place in the arena.
#[derive(Clone)]
struct Request<Bytes> {
    position: usize,
    lifetime: Lifetime,
    bytes: Bytes,
}

impl MemoryPlan {
    pub fn place(&self, buffer: BufferId) -> Place {
        self.places[buffer.position()]
    }

    pub fn worst_case(&self, buffer: BufferId) -> Option<Expr> {
        self.worst_cases[buffer.position()]
    }

    /// Enough for every size in range, unless one is unbounded.
    pub fn arena_bytes(&self) -> Option<u64> {
        self.end_of(&self.growing.bounded, self.arena_start_bytes()?).filter(|_| self.growing.unbounded == 0)
    }

    /// The same without the growing slots.
    pub fn arena_start_bytes(&self) -> Option<u64> {
        self.end_of(&self.slots, self.fixed_bytes)
    }

    fn end_of(&self, slots: &[Vec<Expr>], start: u64) -> Option<u64> {
        slots.iter().try_fold(start, |end, slot| {
            let largest = slot.iter().try_fold(0, |largest, bytes| Some(bytes.upper_bound()?.max(largest)))?;
            end.checked_add(largest as u64)?.checked_next_multiple_of(self.alignment)
        })
    }

    /// Streams the weights file, in small pieces, so `out` should be buffered.
    pub fn write_weights(&self, program: &Program, out: &mut dyn Write) -> io::Result<()> {
        let pad = |bytes: usize, out: &mut dyn Write| {
            let padding = (bytes as u64).next_multiple_of(self.alignment) - bytes as u64;
            io::copy(&mut io::repeat(0).take(padding), out)
        };
        for buffer in &program.buffers {
            if let Role::Constant(weights) = &buffer.role {
                weights.write_to(buffer.dtype, out)?;
                pad(weights.elements() * buffer.dtype.bytes(), out)?;
            }
        }
        for state in &program.states {
            out.write_all(state.initial.bytes())?;
            pad(state.initial.bytes().len(), out)?;
        }
        out.flush()
    }
}
