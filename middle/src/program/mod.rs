//! The program: buffers, and the steps that compute them. Drivers and barriers derive from it.

mod ir;
mod weights;

pub use ir::*;
pub use weights::{PackedAxis, Weights};
