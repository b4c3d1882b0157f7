//! The kernel IR, which both targets print: structured loops over scalars and vectors.

mod builder;
mod ir;
mod math;
mod parse;
mod print;
#[cfg(test)]
mod tests;
mod verify;
mod work;

pub use builder::{Builder, lanes_of};
pub use ir::*;
pub use math::expand_math;
pub use parse::parse;
pub(crate) use parse::read_kernel;
pub use work::Work;
