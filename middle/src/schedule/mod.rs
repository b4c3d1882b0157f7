//! From fused linalg to a program: the part of scheduling that all targets share.
//!
//! This module gives each tensor a layout and a place, and hands each generic op to the target's
//! [`Scheduler`] as a [`Stage`]. The target builds the loops, and an [`Emitter`] fills them in.

mod attention;
mod chain;
mod contraction;
mod emit;
mod layout;
mod packing;
mod placement;
mod plan;
mod pool;
mod program_builder;
mod sequential;
mod softmax;
mod sort;
mod stage;
mod tiling;
mod view;
pub mod winograd;

pub use attention::{Attention, Score, Weight};
pub use chain::{Chain, Layer, Link};
pub use contraction::Contraction;
pub use emit::{Emitter, Point, ReductionStyle};
pub use layout::typical_stride;
pub use packing::Packing;
pub use placement::build_program;
pub use plan::{Candidate, Decision, Scheduled, Winners, sizes};
pub use program_builder::{Fault, ProgramBuilder};
pub use softmax::Softmax;
pub use stage::{Stage, are_one_index};
pub use tiling::{Tile, Tiling};
pub use view::View;

use crate::Result;

/// A target's schedules.
pub trait Scheduler {
    /// The size of a group, for the kernels that all targets share: 1 on a CPU.
    fn threads_per_group(&self) -> usize;

    /// How many buffers one dispatch may bind, if there is a limit.
    fn most_arguments(&self) -> Option<usize> {
        None
    }

    /// Whether math functions need only the digits of a float16.
    fn has_rough_math(&self) -> bool {
        false
    }

    /// Adds the dispatches that compute a stage, which is never statically empty.
    fn generic(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()>;

    /// Computes the first few of some consecutive layers in one dispatch, if that pays, and says how many.
    fn together(&self, _layers: &[Layer], _program: &mut ProgramBuilder) -> Option<usize> {
        None
    }

    /// Adds the dispatches that compute attention.
    fn attention(&self, attention: &Attention, program: &mut ProgramBuilder) -> Result<()>;
}
