//! The kernel IR, which both targets print: structured loops over scalars and vectors.

mod builder;
mod emulate;
mod fold;
mod ir;
mod join_loads;
mod math;
mod matrix;
mod overflow;
mod parse;
mod pass;
mod pool;
mod print;
mod relocate;
mod rewrite;
mod sums;
mod term;
#[cfg(test)]
mod tests;
mod verify;
mod work;

pub use builder::{Builder, lanes_of};
pub use emulate::emulate_types;
pub use fold::fold_masks;
pub use ir::*;
pub use join_loads::join_loads;
pub use math::{Math, expand_math, expand_rough_math, expand_short_math};
pub use matrix::{Fragment, FragmentId, FragmentRole, MatrixLayout, MatrixPlace, MatrixStep};
pub use overflow::BEYOND_FLOAT16;
pub(crate) use overflow::report_float16_overflow;
pub use parse::parse;
pub(crate) use parse::read_kernel;
pub use pass::{Pass, arithmetic_passes};
pub(crate) use pool::read_from_pool;
pub(crate) use relocate::{only_gathers_from, relocate_loads};
pub use sums::{sum_in_blocks, takes_blocks, vector_totals};
pub use work::Work;
