//! The program: buffers, and the steps that compute them. Drivers and barriers derive from it.

mod describe;
mod ir;
mod memory;
mod parse;
mod print;
#[cfg(test)]
mod tests;
mod usage;
mod verify;
mod weights;

pub use ir::*;
pub use memory::{GrowingSlots, Lifetime, MemoryPlan, Packing, Place, lifetimes, plan_memory};
pub use parse::parse;
pub use usage::Usage;
pub use weights::{PackedAxis, Weights};
