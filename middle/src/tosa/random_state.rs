//! The state from which a model draws random numbers: the low and high words of a seed, and a count of calls.

use super::Module;
use crate::{DType, Tensor};

/// Runtimes find the state by this name, to set its seed.
pub const RANDOM_STATE: &str = "(random numbers)";

/// Before the first call.
pub(super) fn seeded(seed: u64) -> Tensor {
    Tensor::from_vec(vec![3], vec![seed as i32, (seed >> 32) as i32, 0]).expect("three words fill the shape")
}

/// The seed in a state's first value, if it is the state of random numbers.
pub fn seed_in(name: &str, initial: &Tensor) -> Option<u64> {
    let is_it = name == RANDOM_STATE && initial.dtype() == DType::I32 && initial.shape() == [3];
    initial.bytes().first_chunk().filter(|_| is_it).map(|&bytes| u64::from_le_bytes(bytes))
}

impl Module {
    /// Nothing, if the model draws no random numbers.
    pub fn seed(&self) -> Option<u64> {
        self.states.iter().find_map(|state| seed_in(&state.name, &state.initial))
    }

    /// Gives the position of the state that has changed, if any.
    pub fn set_seed(&mut self, seed: u64) -> Option<usize> {
        let position = self.states.iter().position(|state| seed_in(&state.name, &state.initial).is_some())?;
        self.states[position].initial = seeded(seed);
        Some(position)
    }
}
