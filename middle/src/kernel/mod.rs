//! The kernel IR, which both targets print: structured loops over scalars and vectors.

mod builder;
mod ir;
mod math;
mod print;
mod verify;

pub use builder::{Builder, lanes_of};
pub use ir::*;
pub use math::expand_math;
