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
mod scan;
mod scatter;
mod softmax;
mod sort;
mod stage;
mod tied;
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
pub use scan::Scan;
pub use scatter::Scatter;
pub use softmax::Softmax;
pub use sort::Sort;
pub use stage::{Stage, are_one_index};
pub use tiling::{Tile, Tiling};
pub use view::View;

use crate::tosa::BoxForm;
use crate::{Result, bail};

/// As [`crate::tosa::Suppression`], with its tensors in their places.
pub struct Suppression {
    pub boxes: View,
    pub form: BoxForm,
    pub scores: View,
    pub least_score: View,
    pub keeps_least: bool,
    pub iou_threshold: View,
    pub output: View,
}

/// A target's schedules.
pub trait Scheduler {
    /// The size of a group, for the kernels that all targets share: 1 on a CPU.
    fn threads_per_group(&self) -> usize;

    /// How many buffers one dispatch may bind, if there is a limit.
    fn most_arguments(&self) -> Option<usize> {
        None
    }

    /// Whether the driver must wait for a device to read a size.
    fn waits_to_read(&self) -> bool {
        false
    }

    /// Whether a call fails if it rounds a finite number to a float16 that cannot hold it.
    fn reports_float16_overflow(&self) -> bool {
        false
    }

    /// Whether the arena cannot grow, so that each tensor takes its worst case.
    fn has_static_memory(&self) -> bool {
        false
    }

    /// For a target whose vectors need neighbouring elements, how many they take.
    fn vector_lanes(&self) -> Option<usize> {
        None
    }

    fn math(&self) -> crate::kernel::Math {
        crate::kernel::Math::Exact
    }

    /// Adds the dispatches that compute a stage, which is never statically empty.
    fn generic(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()>;

    /// Computes the first few of some consecutive layers in one dispatch, if that pays, and says how many.
    fn together(&self, _layers: &[Layer], _program: &mut ProgramBuilder) -> Option<usize> {
        None
    }

    /// Whether independent work can run side by side. The copies and fills of a concatenation or a pad are then
    /// among the layers that [`Self::together`] is offered.
    fn shares_dispatches(&self) -> bool {
        false
    }

    /// Adds the dispatches that compute attention.
    fn attention(&self, attention: &Attention, program: &mut ProgramBuilder) -> Result<()>;

    /// Adds the dispatches of a sort, whose result is never statically empty.
    fn sort(&self, sort: &Sort, program: &mut ProgramBuilder) -> Result<()> {
        sort.by_merging(program);
        Ok(())
    }

    /// How many elements of a line one thread should scan, if the lines are too few to keep all busy.
    fn scanned_at_once(&self, _scan: &Scan) -> Option<usize> {
        None
    }

    /// Adds a dispatch that scans each line from end to end.
    fn scan(&self, scan: &Scan, program: &mut ProgramBuilder) {
        scan.line_by_line(program);
    }

    /// The scatters are independent. There is one, unless the target [shares dispatches](Self::shares_dispatches).
    fn scatter(&self, scatters: &[Scatter], program: &mut ProgramBuilder) {
        scatters.iter().for_each(|scatter| scatter.channel_by_channel(program));
    }

    /// For a target that [has it](crate::Backend::takes_composites).
    fn suppress(&self, _suppression: &Suppression, _program: &mut ProgramBuilder) -> Result<()> {
        bail!("this target has no kernel for suppression")
    }
}
