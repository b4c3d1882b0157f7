//! Schedules for GPUs. They stay within the 128 threads and 16 KiB of shared memory that every device has.

mod attention;
mod contraction;
mod pieces;
mod rows;
pub(crate) mod software;
mod tile;

use tosac_manifest::vulkan::Gpu;
use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Value, Variable};
use tosac_middle::linalg::{self, Attention, Function, FusionPolicy};
use tosac_middle::program::Program;
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{Contraction, ProgramBuilder, Scheduler, Stage, View, build_program, typical_stride};
use tosac_middle::{Expr, Index, Result};

const THREADS: usize = 128;

/// A contraction with fewer rows, columns or terms than this reuses too little to pay for tiles.
const LEAST_TILED_EXTENT: i64 = 4;

/// Besides its operands, a kernel binds its output and perhaps the status.
const OTHER_BINDINGS: u32 = 2;

/// More operands than this gain nothing, and would tie a folder to the few devices that bind so many.
const MOST_OPERANDS: u32 = 14;

pub fn fusion_policy(gpu: &Gpu) -> FusionPolicy {
    let max_operands = gpu.bindings.saturating_sub(OTHER_BINDINGS).min(MOST_OPERANDS) as usize;
    FusionPolicy { guarded_contractions: !gpu.is_software(), row_reductions: true, max_operands }
}

/// Fuses a function, and builds its kernels.
pub fn schedule(mut function: Function, gpu: &Gpu) -> Result<Program> {
    linalg::fuse(&mut function, fusion_policy(gpu));
    let scheduler = GpuScheduler { bindings: gpu.bindings as usize };
    let software = software::SoftwareScheduler::new(gpu, &scheduler);
    let chosen: &dyn Scheduler = if gpu.is_software() { &software } else { &scheduler };
    build_program(&function, &pieces::InPieces::new(chosen, gpu))
}

struct GpuScheduler {
    bindings: usize,
}

impl Scheduler for GpuScheduler {
    fn threads_per_group(&self) -> usize {
        THREADS
    }

    fn most_arguments(&self) -> Option<usize> {
        Some(self.bindings)
    }

    fn generic(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()> {
        // Where open sizes decide between two kernels, both are dispatched, and one has an empty grid.
        let mut is_tiled = Expr::ZERO;
        if let Some(contraction) = Contraction::of(&stage) {
            let least =
                count(&contraction.rows).minimum(count(&contraction.columns)).minimum(count(&contraction.depth));
            is_tiled = (least + 1 - LEAST_TILED_EXTENT).maximum(0).minimum(1);
            if is_tiled != Expr::ZERO {
                contraction::schedule(&stage, contraction, is_tiled, program);
            }
        }
        if is_tiled != Expr::ONE {
            rows::schedule(&stage, Expr::ONE - is_tiled, program);
        }
        Ok(())
    }

    fn attention(&self, attention: &Attention<View>, output: &View, program: &mut ProgramBuilder) -> Result<()> {
        attention::schedule(attention, output, program);
        Ok(())
    }
}

fn extents(indices: &[Index]) -> Vec<Expr> {
    indices.iter().map(|index| index.extent).collect()
}

fn count(indices: &[Index]) -> Expr {
    indices.iter().map(|index| index.extent).product()
}

/// Splits a position that lies within `extents` into an index for each.
fn locate(b: &mut Builder, position: Expr, extents: &[Expr]) -> Vec<Expr> {
    let position = b.let_index(position, extents.iter().copied().product());
    b.unflatten(position, extents)
}

/// As [`locate`], but a position past the end stands for the last one. So a thread that has no work of its own
/// reads real elements, and can keep step with its group.
fn locate_clamped(b: &mut Builder, position: Expr, extents: &[Expr]) -> Vec<Expr> {
    let total: Expr = extents.iter().copied().product();
    locate(b, position.minimum(total - 1), extents)
}

/// Runs `build` at the indices of `position`, if it lies within `extents`.
fn when_inside(b: &mut Builder, position: Expr, extents: &[Expr], build: impl FnOnce(&mut Builder, Vec<Expr>)) {
    b.when(&Guard::below(position, extents.iter().copied().product()), |b| {
        let at = locate(b, position, extents);
        build(b, at);
    });
}

fn accumulate(b: &mut Builder, op: ReduceOp, total: Variable, element: Value) {
    let so_far = b.get(total);
    let next = b.combine(op, so_far, element);
    b.set(total, next);
}

/// How far the stage's loads move, all together, when `index` steps.
fn total_stride(stage: &Stage, index: Index) -> f64 {
    stage.body.loads().map(|(_, load)| typical_stride(load.index[0], index)).sum()
}

/// Puts the indices with the shortest strides last, so that neighbouring threads read neighbouring elements.
fn by_stride(stage: &Stage, mut indices: Vec<Index>) -> Vec<Index> {
    indices.sort_by(|&a, &b| total_stride(stage, b).total_cmp(&total_stride(stage, a)));
    indices
}
