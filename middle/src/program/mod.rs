//! The program: buffers, and the steps that compute them. Drivers and barriers derive from it.

mod describe;
mod ir;
mod memory;
mod print;
mod verify;
mod weights;

pub use ir::*;
pub use memory::{MemoryPlan, Place, plan_memory};
pub use weights::{PackedAxis, Weights};
